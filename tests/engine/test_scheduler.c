/* Random traffic through the scheduler, with an array standing in for KV: each slot holds the token written there. */
#include <stdlib.h>

#include "base/checked.h"
#include "engine/scheduler.h"
#include "support/random.h"
#include "support/test.h"

enum { SEQUENCES = 24, MAX_LENGTH = 48, MAX_SLOTS = 512 };

static const pick_settings greedy = {.top_p = 1};

typedef struct {
    sequence line;
    int32_t tokens[MAX_LENGTH + 1];
    uint32_t stops_at; /* the length at which it picks a stop token */
    uint32_t picked_rows;
    bool is_added;
    bool has_ended;
} client;

typedef struct {
    rng random;
    scheduler schedule;
    client clients[SEQUENCES];
    size_t arrived;
    size_t ended;
    int32_t kv[PLAN_MAX_GROUPS][MAX_SLOTS];
    size_t reused_tokens;
    size_t long_batches;
    size_t mixed_batches;
} world;

static void arrive(world *at)
{
    client *new = &at->clients[at->arrived++];
    const scheduler_limits *limits = &at->schedule.limits;
    uint32_t longest = (uint32_t)min_size(MAX_LENGTH, (size_t)limits->page_count * limits->page_tokens);
    uint32_t row_limit = 1 + rng_below(&at->random, longest);
    uint32_t length = 1 + rng_below(&at->random, row_limit);
    /* Mostly zeros, so that prefixes often match. */
    for (uint32_t i = 0; i < length; i++)
        new->tokens[i] = rng_below(&at->random, 8) == 0 ? (int32_t)at->arrived : 0;
    new->line = (sequence){.tokens = new->tokens,
                           .length = length,
                           .first_pick = rng_below(&at->random, 6) == 0 ? 0 : length - 1,
                           .row_limit = row_limit,
                           .pick = &greedy,
                           .single_round = rng_below(&at->random, 6) == 0,
                           .shares_kv = rng_below(&at->random, 3) > 0};
    new->stops_at = length + 1 + rng_below(&at->random, MAX_LENGTH);
    new->is_added = true;
    scheduler_add(&at->schedule, &new->line);
}

static void leave(world *at, client *old)
{
    at->reused_tokens += old->line.reused;
    scheduler_remove(&at->schedule, &old->line);
    old->is_added = false;
    at->ended++;
}

static int32_t *slot(world *at, const batch_sequence *tables, uint32_t group, uint32_t position)
{
    uint32_t page_tokens = at->schedule.limits.page_tokens;
    uint32_t page = tables->pages[group][position / page_tokens];
    assert_true(page < at->schedule.pools[group].issued);
    return &at->kv[group][page * page_tokens + position % page_tokens];
}

static void check_batch(world *at)
{
    const scheduler *schedule = &at->schedule;
    const batch *work = &schedule->work;
    assert_in_range(work->row_count, 1, schedule->limits.max_rows);
    assert_in_range(work->rounds, 1, schedule->limits.max_rounds);
    uint32_t picks = 0;
    const batch_row *row = work->rows;
    for (uint32_t i = 0; i < work->sequence_count; i++) {
        const batch_share *share = &schedule->shares[i];
        const sequence *line = share->owner;
        assert_true(work->rounds == 1 || (share->row_count == 1 && share->pick_count == 1 && !line->single_round));
        assert_true(line->computed + share->row_count + work->rounds - 1 <= line->row_limit);
        for (uint32_t j = 0; j < share->row_count; j++, row++) {
            assert_int_equal(row->sequence, i);
            assert_int_equal(row->position, line->computed + j);
            assert_int_equal(row->token, line->tokens[row->position]);
            assert_int_equal(row->pick != NULL, row->position >= line->first_pick);
            assert_int_equal(row->pick != NULL, j >= share->row_count - share->pick_count);
        }
        picks += share->pick_count;
    }
    assert_int_equal(row - work->rows, work->row_count);
    assert_true(picks <= schedule->limits.max_picks);
    for (uint32_t group = 0; group < schedule->limits.group_count; group++)
        assert_true(schedule->pools[group].issued <= schedule->limits.page_count);
    at->long_batches += work->rounds > 1;
    at->mixed_batches += work->sequence_count > 1 && work->row_count > work->sequence_count;
}

static void run_share(world *at, uint32_t index)
{
    const batch_share *share = &at->schedule.shares[index];
    const batch_sequence *tables = &at->schedule.work.sequences[index];
    client *owner = (client *)share->owner;
    sequence *line = share->owner;
    if (owner->has_ended)
        return;
    for (uint32_t group = 0; group < at->schedule.limits.group_count; group++) {
        for (uint32_t position = 0; position < line->computed; position++)
            assert_int_equal(*slot(at, tables, group, position), line->tokens[position]);
        for (uint32_t position = line->computed; position < line->computed + share->row_count; position++)
            *slot(at, tables, group, position) = line->tokens[position];
    }
    scheduler_advance(share);
    owner->picked_rows += share->pick_count;
    if (line->computed < line->length)
        return;
    line->tokens[line->length++] = (int32_t)rng_below(&at->random, 1000);
    owner->has_ended = line->length == owner->stops_at || line->computed == line->row_limit;
    assert_int_equal(owner->picked_rows, line->computed - line->first_pick);
}

static void run_batch(world *at)
{
    furl_error error;
    assert_ok(scheduler_plan(&at->schedule, &error), &error);
    check_batch(at);
    const batch *work = &at->schedule.work;
    for (uint32_t rounds = 1 + rng_below(&at->random, work->rounds); rounds > 0; rounds--)
        for (uint32_t i = 0; i < work->sequence_count; i++)
            run_share(at, i);
    for (client *each = at->clients; each < at->clients + at->arrived; each++)
        if (each->is_added && (each->has_ended || rng_below(&at->random, 200) == 0))
            leave(at, each);
}

static void run_world(world *at)
{
    scheduler_limits limits = {.group_count = 1 + rng_below(&at->random, 2),
                               .page_tokens = 1 + rng_below(&at->random, 8),
                               .page_count = 1 + rng_below(&at->random, 60),
                               .max_rows = 1 + rng_below(&at->random, 20),
                               .max_picks = 1 + rng_below(&at->random, 8),
                               .max_rounds = 1 + rng_below(&at->random, 9)};
    furl_error error;
    assert_ok(scheduler_open(&at->schedule, limits, &error), &error);
    at->schedule.prompts_first = rng_below(&at->random, 4) == 0;
    for (size_t batches = 0; at->ended < SEQUENCES; batches++) {
        assert_true(batches <= (size_t)SEQUENCES * MAX_LENGTH);
        while (at->arrived < SEQUENCES && (at->arrived == at->ended || rng_below(&at->random, 5) == 0))
            arrive(at);
        run_batch(at);
    }
    assert_int_equal(at->schedule.claimed_pages, 0);
    for (uint32_t group = 0; group < limits.group_count; group++)
        assert_int_equal(at->schedule.pools[group].spare_count + at->schedule.kept.tables[group].count,
                         at->schedule.pools[group].issued);
    scheduler_close(&at->schedule);
}

static void every_sequence_ends_with_its_own_kv_and_no_page_leaks(void **state)
{
    (void)state;
    size_t reused_tokens = 0;
    size_t long_batches = 0;
    size_t mixed_batches = 0;
    for (uint64_t seed = 0; seed < 500; seed++) {
        world *at = must_allocate(1, sizeof *at);
        at->random = (rng){seed};
        run_world(at);
        reused_tokens += at->reused_tokens;
        long_batches += at->long_batches;
        mixed_batches += at->mixed_batches;
        free(at);
    }
    assert_true(reused_tokens > 1000 && long_batches > 1000 && mixed_batches > 1000);
}

static void a_long_prompt_is_cut_up_and_does_not_hold_up_decoding(void **state)
{
    (void)state;
    int32_t tokens[100] = {0};
    sequence talker = {.tokens = tokens, .length = 1, .row_limit = 90, .pick = &greedy};
    sequence reader = {.tokens = tokens, .length = 20, .first_pick = 19, .row_limit = 90, .pick = &greedy};
    scheduler schedule;
    furl_error error;
    assert_ok(scheduler_open(&schedule, (scheduler_limits){1, 4, 100, 8, 8, 16}, &error), &error);
    scheduler_add(&schedule, &reader);
    scheduler_add(&schedule, &talker);
    const uint32_t expected_rows[][2] = {{8, 0}, {8, 0}, {4, 1}, {1, 1}};
    for (size_t i = 0; i < COUNT_OF(expected_rows); i++) {
        assert_ok(scheduler_plan(&schedule, &error), &error);
        assert_int_equal(schedule.work.row_count, expected_rows[i][0] + expected_rows[i][1]);
        assert_int_equal(schedule.work.rounds, i == 3 ? 16 : 1);
        /* Pages follow the positions, and not the limits. */
        assert_int_equal(schedule.pools[0].issued, ((uint32_t[]){2, 4, 6, 14})[i]);
        for (uint32_t j = 0; j < schedule.work.sequence_count; j++) {
            scheduler_advance(&schedule.shares[j]);
            schedule.shares[j].owner->length += schedule.shares[j].pick_count;
        }
    }
    sequence late = {.tokens = tokens, .length = 50, .first_pick = 49, .row_limit = 90, .pick = &greedy};
    scheduler_add(&schedule, &late);
    assert_ok(scheduler_plan(&schedule, &error), &error);
    assert_int_equal(schedule.work.sequence_count, 3);
    assert_int_equal(schedule.shares[2].row_count, 6);
    scheduler_remove(&schedule, &late);
    scheduler_remove(&schedule, &reader);
    scheduler_remove(&schedule, &talker);
    scheduler_close(&schedule);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_sequence_ends_with_its_own_kv_and_no_page_leaks),
        cmocka_unit_test(a_long_prompt_is_cut_up_and_does_not_hold_up_decoding),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
