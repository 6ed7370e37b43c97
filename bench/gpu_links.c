/* Times what crosses the GPU's links, at the back end itself, with synthetic weights.
 *
 *     gpu_links CONFIG [FOLDER]
 *
 * It prints a line of JSON for each part. With all the weights on the card: a prompt of 4,000 tokens computed, saved,
 * restored, and both at once, and the model parked and woken. Then, with room on the card for half of the packed
 * weights: decoding and a prompt's batch, packed and in BF16, with the rest in host memory, or on disk under FOLDER.
 * Each is the best of three. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "backend/backend.h"
#include "base/checked.h"
#include "base/clock.h"
#include "model/model.h"

enum { TRIES = 3, PROMPT = 4000, CONTEXT = 4096, MOST_PAGES = 256, RING_BYTES = 256 << 20 };

typedef struct {
    language_model *model;
    backend *device;
    uint32_t pages[MOST_PAGES];
    saved_page saved[PLAN_MAX_GROUPS * MOST_PAGES];
    size_t saved_count;
    furl_error error;
} bench;

static void require(const bench *self, furl_status status)
{
    if (status == FURL_OK)
        return;
    (void)fprintf(stderr, "gpu_links: %s\n", self->error.message);
    exit(1);
}

static uint32_t page_count(const bench *self, size_t group)
{
    const bool is_state = self->model->forward.groups[group].kind == GROUP_RECURRENT;
    return is_state ? 1 : (uint32_t)divide_up(PROMPT, self->device->info.page_tokens);
}

static void load(bench *self, backend_options options)
{
    const plan *forward = &self->model->forward;
    options.context = CONTEXT;
    require(self, cuda_backend_open(&options, &self->device, &self->error));
    require(self, self->device->calls->load(self->device, forward, &self->model->reader, NULL, &self->error));
    for (size_t group = 0; group < forward->group_count; group++)
        require(self,
                self->device->calls->reserve(self->device, (plan_id)group, page_count(self, group), &self->error));
}

/* Returns the hash of the last row's logits. */
static uint64_t run_rows(bench *self, uint32_t count)
{
    static const pick_settings greedy = {.top_p = 1};
    static batch_row rows[PROMPT];
    const batch_sequence sequence = {{self->pages, self->pages, self->pages, self->pages}};
    for (uint32_t row = 0; row < count; row++)
        rows[row] = (batch_row){.position = row,
                                .token = (int32_t)((row * 7919 + 1) % plan_vocabulary(&self->model->forward)),
                                .pick = row + 1 == count ? &greedy : NULL};
    pick_result result = {0};
    for (uint32_t first = 0; first < count; first += self->device->info.max_rows) {
        const batch work = {
            rows + first, &sequence, (uint32_t)min_size(count - first, self->device->info.max_rows), 1, 1, false};
        require(self, self->device->calls->submit(self->device, &work, &self->error));
        require(self, self->device->calls->wait(self->device, &result, &(bool){false}, &self->error));
    }
    return result.logits_hash;
}

static void run_one_row(bench *self)
{
    (void)run_rows(self, 1);
}

static void run_one_batch(bench *self)
{
    (void)run_rows(self, self->device->info.max_rows);
}

static void run_prompt(bench *self)
{
    (void)run_rows(self, PROMPT);
}

static void save(bench *self)
{
    require(self, self->device->calls->save_pages(self->device, self->saved, self->saved_count, &self->error));
}

static void restore(bench *self)
{
    require(self, self->device->calls->restore_pages(self->device, self->saved, self->saved_count, &self->error));
}

/* Each page leaves while the one that left before it comes back. */
static void trade(bench *self)
{
    for (size_t n = 0; n < self->saved_count; n++) {
        const saved_page *coming = &self->saved[(n + self->saved_count - 1) % self->saved_count];
        require(self, self->device->calls->trade_pages(self->device, &self->saved[n], coming, &self->error));
    }
}

static void park(bench *self)
{
    require(self, self->device->calls->park(self->device, &self->error));
}

static void wake(bench *self)
{
    require(self, self->device->calls->wake(self->device, &self->error));
}

static double best_ms(bench *self, void (*before)(bench *), void (*timed)(bench *))
{
    double best = INFINITY;
    for (int try = 0; try < TRIES; try++) {
        if (before)
            before(self);
        const double start = clock_seconds();
        timed(self);
        best = fmin(best, (clock_seconds() - start) * 1e3);
    }
    return best;
}

static double link_gb_per_s(bench *self, memory_tier tier)
{
    double bytes_per_s = 0;
    require(self, self->device->calls->link_bandwidth(self->device, tier, &bytes_per_s, &self->error));
    return bytes_per_s / 1e9;
}

static void time_pages(bench *self)
{
    const backend_info *info = &self->device->info;
    size_t room_bytes = 0;
    for (size_t group = 0; group < self->model->forward.group_count; group++)
        room_bytes += page_count(self, group) * info->saved_page_bytes[group];
    void *slab = NULL;
    require(self, self->device->calls->host_allocate(self->device, room_bytes, &slab, &self->error));
    uint8_t *next = slab;
    for (size_t group = 0; group < self->model->forward.group_count; group++)
        for (uint32_t page = 0; page < page_count(self, group); page++, next += info->saved_page_bytes[group])
            self->saved[self->saved_count++] = (saved_page){(plan_id)group, page, next, 0};
    const double prompt_ms = best_ms(self, NULL, run_prompt);
    const double save_ms = best_ms(self, NULL, save);
    const double restore_ms = best_ms(self, NULL, restore);
    const double trade_ms = best_ms(self, NULL, trade);
    size_t bytes = 0;
    for (size_t n = 0; n < self->saved_count; n++)
        bytes += self->saved[n].bytes;
    printf("{\"part\": \"kv\", \"prompt_ms\": %.2f, \"save_ms\": %.2f, \"restore_ms\": %.2f, \"trade_ms\": %.2f, "
           "\"saved_share\": %.3f, \"restore_gb_per_s\": %.1f, \"link_gb_per_s\": %.1f}\n",
           prompt_ms, save_ms, restore_ms, trade_ms, (double)bytes / (double)room_bytes,
           (double)bytes / restore_ms / 1e6, link_gb_per_s(self, TIER_HOST));
    self->device->calls->host_free(self->device, slab);
}

static void time_parking(bench *self)
{
    const uint64_t hash = run_rows(self, 1);
    const double start = clock_seconds();
    park(self);
    const double park_ms = (clock_seconds() - start) * 1e3;
    const double wake_ms = best_ms(self, park, wake);
    printf("{\"part\": \"parking\", \"first_park_ms\": %.1f, \"wake_ms\": %.1f, \"wake_gb_per_s\": %.1f, "
           "\"link_gb_per_s\": %.1f, \"same_logits\": %s}\n",
           park_ms, wake_ms, (double)self->device->info.weight_bytes / wake_ms / 1e6, link_gb_per_s(self, TIER_HOST),
           run_rows(self, 1) == hash ? "true" : "false");
}

/* The bytes that cross are worked out from the placement, with every matrix packed alike. */
static void time_offload(bench *self, weight_format format, size_t packed_bytes, uint64_t hash, const char *folder)
{
    const plan *forward = &self->model->forward;
    const memory_tier tier = folder ? TIER_DISK : TIER_HOST;
    weight_placement placement;
    require(self, placement_open(forward, &placement, &self->error));
    placement.allowances[TIER_DEVICE] = packed_bytes / 2;
    placement.allowances[tier] = 2 * packed_bytes;
    placement.ring_bytes = folder ? RING_BYTES : 0;
    load(self, (backend_options){.weights = format, .placement = &placement, .cache_folder = folder});
    const double step_ms = best_ms(self, NULL, run_one_row);
    const double batch_ms = best_ms(self, NULL, run_one_batch);
    placement.allowances[TIER_DEVICE] = self->device->info.tier_bytes[TIER_DEVICE];
    const double share = format == WEIGHTS_PACKED ? (double)packed_bytes / (double)plan_unpacked_bytes(forward) : 1;
    const double bytes = placement_simulate(&placement, forward, share, 1).read_bytes[tier];
    printf("{\"part\": \"offload\", \"weights\": \"%s\", \"tier\": \"%s\", \"step_ms\": %.2f, \"step_gb_per_s\": %.2f, "
           "\"link_gb_per_s\": %.2f, \"batch_rows\": %u, \"batch_ms\": %.1f, \"same_logits\": %s}\n",
           format == WEIGHTS_PACKED ? "packed" : "bf16", folder ? "disk" : "host", step_ms, bytes / step_ms / 1e6,
           link_gb_per_s(self, tier), self->device->info.max_rows, batch_ms,
           run_rows(self, 1) == hash ? "true" : "false");
    (void)fflush(stdout);
    self->device->calls->close(self->device);
    placement_close(&placement);
}

int main(int argc, char **argv)
{
    if (argc < 2 || argc > 3) {
        (void)fputs("usage: gpu_links CONFIG [FOLDER]\n", stderr);
        return 2;
    }
    static bench self;
    for (uint32_t page = 0; page < MOST_PAGES; page++)
        self.pages[page] = page;
    require(&self, model_open_shape(argv[1], &self.model, &self.error));
    load(&self, (backend_options){0});
    const size_t packed_bytes = self.device->info.tier_bytes[TIER_DEVICE];
    const uint64_t hash = run_rows(&self, 1);
    time_pages(&self);
    time_parking(&self);
    (void)fflush(stdout);
    self.device->calls->close(self.device);
    for (weight_format format = WEIGHTS_PACKED; format <= WEIGHTS_BF16; format++)
        time_offload(&self, format, packed_bytes, hash, argc > 2 ? argv[2] : NULL);
    model_close(self.model);
    return 0;
}
