/* Times the memory tiers through the engine, with synthetic weights, and prints one JSON object. tiers.py runs it.
 *
 *     tiers_engine decode|restore|wake CONFIG DEVICE WEIGHTS MEMORY HOST DISK CONTEXT PROMPT STEPS
 *
 * The budgets are in bytes, with 0 for the default. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/checked.h"
#include "base/clock.h"
#include "engine/budget.h"
#include "engine/kv/store.h"
#include "engine/kv_tiers.h"
#include "engine/measure.h"
#include "engine/step.h"

enum { REPEATS = 3, ARGUMENTS = 11, SHORT_PROMPT = 1 };

typedef struct {
    engine_options options;
    language_model *models[2];
    engine *hosts[2];
    uint32_t prompt_tokens;
    uint32_t steps;
    furl_error error;
} bench;

static void require(const bench *self, furl_status status)
{
    if (status == FURL_OK)
        return;
    (void)fprintf(stderr, "tiers_engine: %s\n", self->error.message);
    exit(1);
}

static void put_summary(const char *name, double *values, double scale)
{
    summary found = summarize(values, REPEATS);
    printf("\"%s\": %.4f, \"%s_spread\": %.4f, ", name, found.median * scale, name, found.spread);
}

static double link_speed(bench *self, const engine *host, memory_tier tier)
{
    double bytes_per_s = 0;
    if (host->device->calls->link_bandwidth)
        require(self, host->device->calls->link_bandwidth(host->device, tier, &bytes_per_s, &self->error));
    return bytes_per_s;
}

/* What a tier holds, less the embeddings and experts that a token does not read. */
static double step_bytes(const bench *self, memory_tier tier)
{
    const engine *host = self->hosts[0];
    if (!host->placement.order)
        return 0;
    budget memory = budget_make(&self->options, &host->model, 1, host->where.kind, host->device);
    double share = fit_sample_share(host->model, host->where.kind, &self->options.backend);
    fit_question asked = budget_question(&memory, host->model, share);
    placement_outcome outcome = fit_outcome(&asked, &host->placement, 1);
    return (double)host->device->info.tier_bytes[tier] - ((double)outcome.bytes[tier] - outcome.read_bytes[tier]);
}

static void run_until(bench *self, const request *item, uint32_t reply_count)
{
    while (item->state == REQUEST_LIVE && request_reply_count(item) < reply_count)
        require(self, engine_step(item->host, &self->error));
    self->error = item->failure;
    require(self, item->failure.status);
}

/* Each seed has a prompt of its own. */
static request *start_request(bench *self, engine *host, uint32_t count, uint64_t seed, uint32_t max_tokens)
{
    int32_t *prompt = calloc(count, sizeof *prompt);
    require(self, prompt ? FURL_OK : fail_memory(&self->error, "a prompt"));
    for (uint32_t i = 0; i < count; i++)
        prompt[i] = (int32_t)(pick_mix(seed << 32 | i) % plan_vocabulary(&host->model->forward));
    request_options options = {
        .sample = SAMPLING_GREEDY, .max_tokens = max_tokens, .ignore_eos = true, .shares_kv = max_tokens == 1};
    request *item;
    require(self, request_start(host, prompt, count, &options, &item, &self->error));
    free(prompt);
    return item;
}

/* From a request's start to its first token. */
static double time_request(bench *self, engine *host, uint32_t count, uint64_t seed, uint32_t *cached)
{
    double start = clock_seconds();
    request *item = start_request(self, host, count, seed, 1);
    run_until(self, item, 1);
    double seconds = clock_seconds() - start;
    *cached = item->line.reused;
    request_free(item);
    return seconds;
}

/* The steps are timed at the context's start. A long prompt then runs once, so that its memory is seen from outside. */
static void time_decoding(bench *self)
{
    engine *host = self->hosts[0];
    memory_tier tier = host->device->info.tier_bytes[TIER_DISK] > 0 ? TIER_DISK : TIER_HOST;
    double seconds[REPEATS];
    double links[REPEATS];
    request *item = start_request(self, host, SHORT_PROMPT, 0, 1 + REPEATS * self->steps);
    run_until(self, item, 1);
    for (uint32_t i = 0; i < REPEATS; i++) {
        double start = clock_seconds();
        run_until(self, item, 1 + (i + 1) * self->steps);
        seconds[i] = (clock_seconds() - start) / self->steps;
    }
    uint64_t logits_hash = item->logits_hash;
    request_free(item);
    /* Not before, when a disk that is still taking in the load would seem slow. */
    for (size_t i = 0; i < REPEATS; i++)
        links[i] = host->placement.order ? link_speed(self, host, tier) : 0;
    if (self->prompt_tokens > SHORT_PROMPT)
        (void)time_request(self, host, self->prompt_tokens, 0, &(uint32_t){0});
    put_summary("step_ms", seconds, 1e3);
    if (links[0] > 0)
        put_summary("link_gb_per_s", links, 1e-9);
    printf("\"link_bytes\": %.0f, \"logits_hash\": \"%016llx\", ", step_bytes(self, tier),
           (unsigned long long)logits_hash);
}

/* The baseline is a prompt computed in an empty cache, which has nothing to save. The device's cache holds two prompts,
 * so after that every request evicts as much as it adds. Three prompts take turns: with the pauses of a server that is
 * sometimes idle, and with none. The host's memory is pinned beforehand, as in a server that has been up for a while.
 */
static void time_restoring(bench *self)
{
    engine *host = self->hosts[0];
    page_ledger *ledger = &host->shared->schedules.ledger;
    ledger->capacity_bytes = ledger->cache_bytes =
        min_size(ledger->capacity_bytes, 2 * scheduler_sequence_bytes(&host->schedule, self->prompt_tokens));
    kv_store *store = host->shared->store;
    require(self, store ? FURL_OK : fail_memory(&self->error, "KV in host memory"));
    while (host_pages_grow(&store->host, host->device))
        continue;
    double seconds[REPEATS];
    uint32_t cached;
    for (uint64_t i = 0; i < 1 + REPEATS; i++) {
        while (!TAILQ_EMPTY(&ledger->idle))
            cache_drop(TAILQ_FIRST(&ledger->idle));
        seconds[i % REPEATS] = time_request(self, host, self->prompt_tokens, REPEATS, &cached);
    }
    put_summary("recompute_ms", seconds, 1e3);
    for (uint64_t i = 0; i < 2 * (uint64_t)REPEATS; i++) {
        while (kv_tiers_work_ahead(host))
            continue;
        seconds[i % REPEATS] = time_request(self, host, self->prompt_tokens, i % REPEATS, &cached);
    }
    put_summary("restore_ms", seconds, 1e3);
    /* The timed one evicts the new prompt, which there has been no pause to copy. */
    for (uint64_t i = 0; i < REPEATS; i++) {
        (void)time_request(self, host, self->prompt_tokens, REPEATS + 1 + i, &cached);
        (void)time_request(self, host, self->prompt_tokens, 2 * i % REPEATS, &cached);
        seconds[i] = time_request(self, host, self->prompt_tokens, (2 * i + 1) % REPEATS, &cached);
    }
    put_summary("busy_restore_ms", seconds, 1e3);
    uint32_t restored = cached;
    /* After the first two, each new prompt evicts another. */
    for (uint64_t i = 0; i < 2 + REPEATS; i++)
        seconds[i % REPEATS] = time_request(self, host, self->prompt_tokens, 2 * REPEATS + 1 + i, &cached);
    put_summary("busy_recompute_ms", seconds, 1e3);
    printf("\"cached_tokens\": %u, \"restored_tokens\": %llu, ", restored,
           (unsigned long long)host->schedule.space.restored_tokens);
}

/* What a request waits for beyond its own work: parking the other model, and waking its own. */
static void time_waking(bench *self)
{
    double seconds[REPEATS];
    double links[REPEATS];
    uint32_t cached;
    for (size_t i = 0; i < 2 + REPEATS; i++) {
        engine *host = self->hosts[i % 2];
        double parked = time_request(self, host, SHORT_PROMPT, i, &cached);
        double awake = time_request(self, host, SHORT_PROMPT, i, &cached);
        if (i >= 2) {
            seconds[i - 2] = parked - awake;
            links[i - 2] = link_speed(self, host, TIER_HOST);
        }
    }
    put_summary("wake_ms", seconds, 1e3);
    if (links[0] > 0)
        put_summary("link_gb_per_s", links, 1e-9);
    printf("\"wakes\": %llu, ", (unsigned long long)(self->hosts[0]->wakes + self->hosts[1]->wakes));
}

static size_t number(const char *text)
{
    return strtoull(text, NULL, 10);
}

int main(int argc, char **argv)
{
    if (argc != ARGUMENTS) {
        (void)fputs(
            "usage: tiers_engine decode|restore|wake CONFIG DEVICE WEIGHTS MEMORY HOST DISK CONTEXT PROMPT STEPS\n",
            stderr);
        return 2;
    }
    bench self = {.options = {.backend = {.memory_bytes = number(argv[5]), .context = (uint32_t)number(argv[8])},
                              .host_bytes = number(argv[6]),
                              .disk_bytes = number(argv[7])},
                  .prompt_tokens = (uint32_t)number(argv[9]),
                  .steps = (uint32_t)number(argv[10])};
    size_t count = strcmp(argv[1], "wake") == 0 ? 2 : 1;
    require(&self, device_parse(argv[3], &self.options.where, &self.error));
    require(&self, weight_format_parse(argv[4], &self.options.backend.weights, &self.error));
    for (size_t i = 0; i < count; i++)
        require(&self, model_open_shape(argv[2], &self.models[i], &self.error));
    double start = clock_seconds();
    require(&self, engine_open_all(self.models, count, &self.options, self.hosts, &self.error));
    const backend_info *info = &self.hosts[0]->device->info;
    double open_seconds = clock_seconds() - start;
    (void)fprintf(stderr, "  loaded in %.1f s\n", open_seconds);
    printf("{\"open_seconds\": %.2f, ", open_seconds);
    (count == 2 ? time_waking : strcmp(argv[1], "restore") == 0 ? time_restoring : time_decoding)(&self);
    printf("\"counted_bytes\": %zu, ", info->weight_bytes + info->scratch_bytes + engine_kv_bytes(self.hosts[0]));
    printf("\"processor\": \"%s\", \"weight_bytes\": %zu, \"host_weight_bytes\": %zu, \"disk_weight_bytes\": %zu}\n",
           info->name, info->weight_bytes, info->tier_bytes[TIER_HOST], info->tier_bytes[TIER_DISK]);
    for (size_t i = 0; i < count; i++) {
        engine_close(self.hosts[i]);
        model_close(self.models[i]);
    }
    return 0;
}
