/* Seeded random traffic, for up to three models with any groups on one fake card, with or without slower tiers for KV
 * and parking. The card checks that every row reads exactly its own history, and that the budget is never passed. */
#include <stdlib.h>
#include <string.h>

#include "base/checked.h"
#include "engine/counters.h"
#include "engine/kv/store.h"
#include "engine/kv_tiers.h"
#include "engine/step.h"
#include "support/fake_guesses.h"
#include "support/fake_requests.h"
#include "support/files.h"
#include "support/random.h"
#include "support/test.h"

enum { WORLDS = 600, MODELS = 3, CLIENTS = 30, CONTEXT = 48 };

static language_model *models[MODELS + 1];
static furl_error error;

typedef struct {
    request *item; /* NULL once it has left */
    const engine *host;
    request_options options;
    int32_t tokens[CONTEXT];
    uint32_t length;
} client;

typedef struct {
    rng random;
    engine *hosts[MODELS + 1];
    uint32_t host_count;
    bool guesses;
    bool has_draft; /* after the hosts, and for the first */
    size_t host_bytes;
    size_t disk_bytes;
    test_path folder;
    client clients[CLIENTS];
    uint32_t arrived;
    uint32_t left;
} world;

/* So that the test knows that it has met each case. */
static struct {
    size_t finished, preemptions, shrinks, copies, long_batches, wakes;
    size_t restored_pages[TIER_COUNT];
    size_t restored_tokens[3];
    size_t hits[3];     /* by the kind of the model's first group */
    size_t right[2][3]; /* guesses, by whether there is a draft, and then likewise */
    size_t wrong[2][3];
} seen;

static void choose_groups(plan *forward, rng *random)
{
    forward->group_count = 1 + rng_below(random, 3);
    for (plan_group *group = forward->groups; group < forward->groups + forward->group_count; group++)
        *group = (plan_group){.layers = 1 + rng_below(random, 3),
                              .kind = (group_kind)rng_below(random, 3),
                              .window = 2 + rng_below(random, 20),
                              .taps = 1};
}

static void start_guessing(world *at)
{
    rng *random = &at->random;
    fake_wrong_percent = rng_below(random, 50);
    uint32_t count = 1 + rng_below(random, MAX_GUESSES);
    if (at->has_draft)
        guess_by_draft(at->hosts[0], at->hosts[at->host_count],
                       (guess_options){.by_lookup = rng_below(random, 2), .count = rng_below(random, 2) ? count : 0});
    for (uint32_t i = at->has_draft; i < at->host_count; i++)
        guess_by_foresight(at->hosts[i], count);
}

static void open_with_budget(world *at, size_t kv_bytes)
{
    engine_options options = {.open_with = fake_backend_open, .untuned = true, .backend = {.context = CONTEXT}};
    options.host_bytes = at->host_bytes;
    options.disk_bytes = at->disk_bytes;
    options.cache_folder = at->folder.text;
    size_t count = at->host_count + at->has_draft;
    options.backend.memory_bytes = the_fake_card.most_bytes = count * FAKE_WEIGHT_BYTES + kv_bytes;
    assert_ok(engine_open_all(models, count, &options, at->hosts, &error), &error);
    if (at->guesses)
        start_guessing(at);
}

static void close_all(world *at)
{
    for (uint32_t i = 0; i < at->host_count; i++)
        engine_close(at->hosts[i]);
    assert_int_equal(the_fake_card.used_bytes + the_fake_card.host_bytes, 0);
}

/* Often with the least budget that is accepted. */
static void open_world(world *at)
{
    rng *random = &at->random;
    the_fake_card.limits = (fake_limits){1 + rng_below(random, 8), 1 + rng_below(random, 24), 1 + rng_below(random, 8),
                                         1 + rng_below(random, 12)};
    at->host_count = 1 + rng_below(random, MODELS);
    at->has_draft = at->guesses && rng_below(random, 2);
    for (uint32_t i = 0; i < at->host_count + at->has_draft; i++)
        choose_groups(&models[i]->forward, random);
    open_with_budget(at, 1 << 30);
    size_t least = 0;
    for (uint32_t i = 0; i < at->host_count + at->has_draft; i++)
        least = max_size(least, scheduler_sequence_bytes(&at->hosts[i]->schedule, CONTEXT));
    close_all(at);
    least *= at->guesses && rng_below(random, 2) ? 4 : 1;
    at->host_bytes = rng_below(random, 2) ? rng_below(random, 200000) : 0;
    if (rng_below(random, 16) == 0) {
        at->disk_bytes = rng_below(random, 1 << 20);
        at->host_bytes /= 8;
        at->folder = temp_folder();
    }
    open_with_budget(at, least + least * rng_below(random, 3) * rng_below(random, 100) / 50);
    shared_device *shared = at->hosts[0]->shared;
    shared->clock = fake_clock;
    if (rng_below(random, 6) == 0)
        shared->schedules.ledger.cache_bytes = least / 2;
    if (at->host_count > 1 && !at->has_draft && rng_below(random, 3) == 0)
        make_fakes_take_turns(at->hosts, at->host_count, 1 + rng_below(random, at->host_count - 1));
    for (uint32_t i = 0; i < at->host_count; i++) {
        fake_of(at->hosts[i])->late_rounds = rng_below(random, 4);
        fake_of(at->hosts[i])->saves_a_batch = rng_below(random, 4);
    }
}

static request_options choose_options(rng *random)
{
    static const int32_t stops[] = {11, 12};
    request_options options = greedy_options(rng_below(random, CONTEXT));
    options.ignore_eos = rng_below(random, 2);
    options.extra_stop = (int32_t)rng_below(random, 4) - 1;
    options.stop_tokens = stops;
    options.stop_token_count = rng_below(random, 3);
    options.shares_kv = rng_below(random, 6) > 0;
    options.salt = "\0\0";
    options.salt_bytes = rng_below(random, 5) == 0 ? 1 + rng_below(random, 2) : 0;
    options.no_reply = rng_below(random, 15) == 0;
    options.logprobs = rng_below(random, 12) == 0;
    options.prompt_logprobs = rng_below(random, 12) == 0;
    options.likeliest_count = rng_below(random, 3);
    options.sample.repetition_penalty = rng_below(random, 20) == 0 ? 1.5F : 1;
    options.sample.frequency_penalty = rng_below(random, 20) == 0 ? 0.5F : 0;
    return options;
}

/* Most prompts begin with some or all of an earlier prompt and its reply. */
static void arrive(world *at)
{
    rng *random = &at->random;
    const client *earlier = &at->clients[rng_below(random, at->arrived + 1)];
    client *new = &at->clients[at->arrived++];
    uint32_t kept = rng_below(random, 2) ? earlier->length : rng_below(random, earlier->length + 1);
    kept = kept > CONTEXT / 2 && rng_below(random, 4) > 0 ? kept / 4 : kept;
    new->length = (uint32_t)min_size(max_size(kept + rng_below(random, 12), 1), CONTEXT - 1);
    for (uint32_t i = 0; i < new->length; i++)
        new->tokens[i] = i < kept ? earlier->tokens[i] : (int32_t)rng_below(random, 3);
    engine *host = at->hosts[rng_below(random, 2) ? 0 : rng_below(random, at->host_count)];
    new->host = host;
    new->options = choose_options(random);
    new->item = start_with(host, new->tokens, new->length, new->options);
}

static void note_tokens(client *each)
{
    each->length = each->item->line.length;
    memcpy(each->tokens, each->item->line.tokens, each->length * sizeof *each->tokens);
}

/* Some other request of the same model and salt has had those tokens. */
static void check_hit(const world *at, const client *old)
{
    uint32_t reused = old->item->line.reused;
    assert_true(reused < old->item->prompt_count);
    assert_true(reused == 0 || (old->options.shares_kv && !old->options.prompt_logprobs));
    bool has_source = reused == 0;
    for (const client *other = at->clients; other < at->clients + at->arrived; other++)
        has_source |= other != old && other->host == old->host && other->options.shares_kv &&
                      other->options.salt_bytes == old->options.salt_bytes &&
                      memcmp(other->tokens, old->tokens, min_size(reused, other->length) * sizeof *old->tokens) == 0 &&
                      other->length + the_fake_card.limits.max_rounds >= reused;
    assert_true(has_source);
    seen.hits[old->host->model->forward.groups[0].kind] += reused > 0;
}

static void check_tally(const request *item)
{
    guess_tally tally = request_tally(item, request_reply_count(item));
    assert_true(tally.accepted <= tally.guessed && (tally.accepted < request_reply_count(item) || tally.guessed == 0));
    bool has_draft = item->host->guesser && item->host->guesser->draft;
    const engine *host = has_draft ? item->host->guesser->draft : item->host;
    seen.right[has_draft][host->model->forward.groups[0].kind] += tally.accepted;
    seen.wrong[has_draft][host->model->forward.groups[0].kind] += tally.guessed - tally.accepted;
}

static void leave(world *at, client *old)
{
    check_fake_reply(old->item);
    check_hit(at, old);
    check_tally(old->item);
    seen.finished += old->item->state != REQUEST_LIVE;
    request_free(old->item);
    old->item = NULL;
    at->left++;
}

static void step(world *at)
{
    assert_ok(engine_step(at->hosts[rng_below(&at->random, at->host_count)], &error), &error);
    seen.long_batches += the_fake_card.is_running;
    if (rng_below(&at->random, 16) == 0)
        (void)kv_tiers_work_ahead(at->hosts[0]);
    const kv_store *store = at->hosts[0]->shared->store;
    size_t staged_bytes = at->disk_bytes > 0 && store ? host_pages_least_bytes(store->options.most_record_bytes) : 0;
    assert_true(the_fake_card.host_bytes <= max_size(at->host_bytes, staged_bytes));
    for (client *each = at->clients; each < at->clients + at->arrived; each++)
        if (each->item)
            note_tokens(each);
    for (client *each = at->clients; each < at->clients + at->arrived; each++)
        if (each->item && (each->item->state != REQUEST_LIVE || rng_below(&at->random, 1500) == 0))
            leave(at, each);
}

static void check_nothing_is_held(const engine *host)
{
    engine_counters counts = engine_count(host);
    assert_int_equal(counts.running + counts.waiting + counts.kv_used_bytes, 0);
    const kv_space *space = &host->schedule.space;
    for (const page_pool *each = space->pools; each < space->pools + space->group_count; each++) {
        size_t spare_count = 0;
        for (const kv_page *page = TAILQ_FIRST(&each->spare); page; page = TAILQ_NEXT(page, link))
            spare_count++;
        assert_int_equal(spare_count + each->idle, each->reserved);
    }
    seen.preemptions += counts.preemptions;
    seen.wakes += counts.wakes;
    seen.restored_tokens[space->groups[0].kind] += counts.restored_tokens;
    seen.shrinks += fake_of(host)->shrink_count;
    seen.copies += fake_of(host)->copy_count;
}

/* With every page evicted, no node is left. */
static void check_the_trees_empty(world *at)
{
    page_list *idle = &at->hosts[0]->shared->schedules.ledger.idle;
    while (!TAILQ_EMPTY(idle))
        cache_drop(TAILQ_FIRST(idle));
    for (uint32_t i = 0; i < at->host_count + at->has_draft; i++)
        assert_int_equal(at->hosts[i]->schedule.space.root->child_count, 0);
}

static void run_world(world *at)
{
    open_world(at);
    uint32_t gap = 1 + rng_below(&at->random, 12);
    for (size_t steps = 0; at->left < CLIENTS; steps++) {
        assert_true(steps < (size_t)3 * CLIENTS * CONTEXT);
        while (at->arrived < CLIENTS && (at->arrived == at->left || rng_below(&at->random, 1 + gap) == 0))
            arrive(at);
        step(at);
    }
    for (uint32_t i = 0; i < at->host_count + at->has_draft; i++)
        check_nothing_is_held(at->hosts[i]);
    const kv_store *store = at->hosts[0]->shared->store;
    for (memory_tier tier = TIER_HOST; store && tier < TIER_COUNT; tier++)
        seen.restored_pages[tier] += store->counts.restored_pages[tier];
    assert_true(!store || store->counts.damaged_pages == 0);
    check_the_trees_empty(at);
    close_all(at);
}

static void run_worlds(bool guesses)
{
    memset(&seen, 0, sizeof seen);
    for (uint64_t seed = 0; seed < WORLDS; seed++) {
        world *at = must_allocate(1, sizeof *at);
        at->random = (rng){seed};
        at->guesses = guesses;
        run_world(at);
        free(at);
    }
    assert_true(seen.finished > WORLDS * CLIENTS * 3 / 4);
    assert_true(seen.preemptions > WORLDS / 2 && seen.shrinks > WORLDS && seen.copies > WORLDS &&
                seen.long_batches > WORLDS);
    assert_true(seen.hits[GROUP_FULL] > 100 && seen.hits[GROUP_WINDOWED] > 100 && seen.hits[GROUP_RECURRENT] > 100);
    assert_true(seen.restored_pages[TIER_HOST] > WORLDS && seen.restored_pages[TIER_DISK] > 100 && seen.wakes > WORLDS);
    for (size_t kind = 0; kind < COUNT_OF(seen.restored_tokens); kind++)
        assert_true(seen.restored_tokens[kind] > 100);
}

static void every_request_ends_with_the_reply_that_it_gives_alone_and_no_page_leaks(void **state)
{
    (void)state;
    run_worlds(false);
}

static void the_same_holds_whatever_is_guessed(void **state)
{
    (void)state;
    run_worlds(true);
    for (size_t has_draft = 0; has_draft < 2; has_draft++)
        for (size_t kind = 0; kind < 3; kind++)
            assert_true(seen.right[has_draft][kind] > WORLDS && seen.wrong[has_draft][kind] > WORLDS);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_request_ends_with_the_reply_that_it_gives_alone_and_no_page_leaks),
        cmocka_unit_test(the_same_holds_whatever_is_guessed),
    };
    for (size_t i = 0; i < COUNT_OF(models); i++) {
        models[i] = fake_model_open(16);
        models[i]->config_hash[0] += i;
    }
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    for (size_t i = 0; i < COUNT_OF(models); i++)
        model_close(models[i]);
    return failed;
}
