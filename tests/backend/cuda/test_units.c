#include "support/test.h"

#include <stdlib.h>

#include "backend/cuda/kernels/step_kernel.h"
#include "backend/cuda/loop/units.h"
#include "support/random.h"

enum { MOST_ROWS = 40, MOST_GROUP = 20, MOST_KV_HEADS = 8, TRIALS = 1500, UNIT_MOST_FLOATS = 1024 };

typedef struct {
    unit_policy policy;
    unit_group group;
    device_row rows[MOST_ROWS];
    uint32_t pages[MOST_ROWS];
    uint32_t chosen[MOST_ROWS];
    unit_rows batch;
} problem;

typedef struct {
    attention_unit *items;
    size_t count;
} unit_list;

/* Contexts are of every magnitude up to 128K, half of the rows continue a sequence, and a quarter do not attend. */
static void draw_problem(problem *out, bool reproducible, rng *random)
{
    const uint32_t kv_heads = 1 + rng_below(random, MOST_KV_HEADS);
    out->policy = (unit_policy){.reproducible = reproducible};
    out->group = (unit_group){.index = rng_below(random, PLAN_MAX_GROUPS), .kv_heads = kv_heads};
    out->group.window = rng_below(random, 2) ? 1 + rng_below(random, 2U << rng_below(random, 12)) : 0;
    out->group.query_heads = kv_heads * (1 + rng_below(random, MOST_GROUP));
    out->group.padded_dim = 32U << rng_below(random, 5);
    out->policy.blocks = 1 + rng_below(random, 144);
    out->policy.least_tiles = 2U << rng_below(random, 4);
    out->batch = (unit_rows){.rows = out->rows, .chosen = out->chosen, .round = rng_below(random, 2) * 37};
    const uint32_t row_count = 1 + rng_below(random, rng_below(random, 2) ? 3 : MOST_ROWS);
    bool attends = true;
    for (uint32_t row = 0; row < row_count; row++) {
        const uint32_t limit = 2U << rng_below(random, 17);
        out->rows[row] = (device_row){.position = rng_below(random, limit)};
        out->rows[row].pages[out->group.index] = &out->pages[row];
        if (row > 0 && rng_below(random, 2)) {
            out->rows[row] = out->rows[row - 1];
            out->rows[row].position++;
        }
        attends = out->rows[row].pages[out->group.index] == &out->pages[row] ? rng_below(random, 4) > 0 : attends;
        if (attends || row + 1 == row_count)
            out->chosen[out->batch.chosen_count++] = row;
    }
}

/* The room is twice the bound, so that passing it fails the test rather than the heap. */
static unit_list list_units(const unit_policy *policy, const unit_group *group, const unit_rows *batch)
{
    const size_t bound = units_at_most(policy, group, batch->chosen_count);
    unit_list units = {.items = must_allocate(2 * bound + 1, sizeof *units.items)};
    units.count = units_list(policy, group, batch, units.items);
    assert_true(units.count <= bound);
    return units;
}

static void for_many_problems(void (*check)(const problem *, unit_list))
{
    rng random = {1};
    for (int trial = 0; trial < TRIALS; trial++) {
        problem drawn;
        draw_problem(&drawn, trial % 3 == 0, &random);
        const unit_list units = list_units(&drawn.policy, &drawn.group, &drawn.batch);
        check(&drawn, units);
        free(units.items);
    }
}

static uint32_t tile_of_oldest(const problem *given, uint32_t position)
{
    const int64_t oldest = (int64_t)position - given->group.window + 1;
    return given->group.window == 0 || oldest < 0 ? 0 : (uint32_t)oldest / KV_TILE_TOKENS;
}

/* Each head's runs must follow one another, from the tile of the oldest position that it sees to that of its own. */
static void check_coverage(const problem *given, unit_list units)
{
    const uint32_t group = given->group.query_heads / given->group.kv_heads;
    uint32_t covered[MOST_ROWS][MOST_KV_HEADS * MOST_GROUP] = {0};
    for (const attention_unit *unit = units.items; unit < units.items + units.count; unit++) {
        assert_true(unit->row < MOST_ROWS && unit->tile_count > 0 && unit->head_count > 0);
        assert_true(unit->first_head + unit->head_count <= given->group.query_heads);
        assert_ptr_equal(unit->pages, given->rows[unit->row + unit->row_count - 1].pages[given->group.index]);
        assert_int_equal(unit->position, given->rows[unit->row].position + given->batch.round);
        for (uint32_t head = unit->first_head; head < unit->first_head + unit->head_count; head++) {
            assert_int_equal(unit->kv_head, head / group);
            for (uint32_t n = 0; n < unit->row_count; n++) {
                uint32_t *tiles = &covered[unit->row + n][head];
                assert_int_equal(unit->first_tile, tile_of_oldest(given, unit->position + n) + *tiles);
                *tiles += unit->tile_count;
            }
        }
    }
    uint32_t wanted[MOST_ROWS] = {0};
    for (const uint32_t *row = given->chosen; row < given->chosen + given->batch.chosen_count; row++) {
        const uint32_t position = given->rows[*row].position + given->batch.round;
        wanted[*row] = position / KV_TILE_TOKENS + 1 - tile_of_oldest(given, position);
    }
    for (size_t row = 0; row < MOST_ROWS; row++)
        for (size_t head = 0; head < given->group.query_heads; head++)
            assert_int_equal(covered[row][head], wanted[row]);
}

static void every_tile_of_every_head_is_covered_once(void **state)
{
    (void)state;
    for_many_problems(check_coverage);
}

static void check_stores(const problem *given, unit_list units)
{
    uint32_t stores[MOST_ROWS][MOST_KV_HEADS] = {0};
    for (const attention_unit *unit = units.items; unit < units.items + units.count; unit++)
        for (uint32_t n = 0; n < unit->row_count; n++)
            stores[unit->row + n][unit->kv_head] += unit->stores_kv && unit->split + 1 == unit->split_count;
    for (size_t nth = 0; nth < given->batch.chosen_count; nth++)
        for (size_t head = 0; head < given->group.kv_heads; head++)
            assert_int_equal(stores[given->chosen[nth]][head], 1);
}

static void one_last_split_stores_each_kv_head(void **state)
{
    (void)state;
    for_many_problems(check_stores);
}

static void check_bounds(const problem *given, unit_list units)
{
    const unit_policy *policy = &given->policy;
    const size_t partial_count = units_partials_at_most(policy, &given->group, given->batch.chosen_count);
    bool *is_taken = must_allocate(partial_count, sizeof *is_taken);
    const uint32_t columns = units_columns(&given->group, true);
    const uint32_t warps_to_a_tile = given->group.padded_dim > NARROW_HEAD_DIM ? 2 : 1;
    assert_true(columns <= GROUP_ROWS && columns * given->group.padded_dim <= UNIT_MOST_FLOATS * warps_to_a_tile);
    for (const attention_unit *unit = units.items; unit < units.items + units.count; unit++) {
        assert_true(unit->head_count <= units_columns(&given->group, false));
        assert_true(unit->head_count * unit->row_count <= columns && unit->split < unit->split_count);
        if (unit->split_count == 1)
            continue;
        const attention_unit *first = unit - unit->split;
        assert_true(first >= units.items && first->split == 0 && first->first_head == unit->first_head);
        assert_true(first->first_partial == unit->first_partial && first->split_count == unit->split_count);
        const size_t partial = unit->first_partial + unit->split;
        assert_true(partial < partial_count && !is_taken[partial]);
        is_taken[partial] = true;
        const uint32_t tiles = unit->position / KV_TILE_TOKENS + 1 - first->first_tile;
        assert_true(policy->reproducible || (unit->split_count - 1U) * policy->least_tiles < tiles);
    }
    free(is_taken);
}

static void heads_splits_and_partials_keep_their_bounds(void **state)
{
    (void)state;
    for_many_problems(check_bounds);
}

/* The row goes alone, on another card, with another setting, and with its position reached in the first round. */
static void check_same_alone(const problem *given, unit_list units)
{
    if (!given->policy.reproducible)
        return;
    unit_policy policy = given->policy;
    policy.blocks = 145 - policy.blocks;
    policy.least_tiles = 32 / policy.least_tiles;
    for (size_t done = 0; done < units.count;) {
        const device_row row = {.position = units.items[done].position};
        const unit_list alone = list_units(&policy, &given->group, &(unit_rows){&row, &(uint32_t){0}, 1, 0});
        assert_true(alone.count > 0 && done + alone.count <= units.count);
        for (const attention_unit *unit = alone.items; unit < alone.items + alone.count; unit++) {
            const attention_unit *batched = &units.items[done++];
            assert_true(batched->first_tile == unit->first_tile && batched->tile_count == unit->tile_count);
            assert_true(batched->first_head == unit->first_head && batched->head_count == unit->head_count);
        }
        free(alone.items);
    }
}

static void reproducible_splits_depend_on_the_length_alone(void **state)
{
    (void)state;
    for_many_problems(check_same_alone);
}

static void a_long_context_is_shared_evenly_by_all_blocks(void **state)
{
    (void)state;
    const unit_policy policy = {.blocks = 128, .least_tiles = 4};
    const unit_group group = {.kv_heads = 8, .query_heads = 32, .padded_dim = 128};
    const unit_list units =
        list_units(&policy, &group, &(unit_rows){&(device_row){.position = 32767}, &(uint32_t){0}, 1, 0});
    assert_int_equal(units.count, 128);
    for (size_t i = 0; i < units.count; i++)
        assert_true(units.items[i].tile_count * KV_TILE_TOKENS == 2048 && units.items[i].head_count == 4);
    free(units.items);
}

/* Of 16 rows of one sequence, with 8 KV heads, on 128 blocks. */
static unit_list list_prompt_units(uint32_t query_heads, uint32_t first_position)
{
    static const uint32_t pages[1] = {0};
    const unit_policy policy = {.blocks = 128, .least_tiles = 8};
    const unit_group group = {.kv_heads = 8, .query_heads = query_heads, .padded_dim = 128};
    device_row rows[16];
    uint32_t chosen[16];
    for (uint32_t row = 0; row < 16; row++) {
        rows[row] = (device_row){.pages = {pages}, .position = first_position + row};
        chosen[row] = row;
    }
    return list_units(&policy, &group, &(unit_rows){rows, chosen, 16, 0});
}

static void rows_of_a_sequence_share_their_reads(void **state)
{
    (void)state;
    const unit_list units = list_prompt_units(16, 2000);
    size_t tiles = 0;
    for (size_t i = 0; i < units.count; i++)
        tiles += units.items[i].tile_count;
    assert_int_equal(tiles, 16 / 4 * 8 * 126); /* four rows of two heads fill the eight columns */
    free(units.items);
}

static void a_prompt_that_crosses_into_another_tile_is_still_shared_evenly(void **state)
{
    (void)state;
    const unit_list units = list_prompt_units(32, 3500);
    assert_int_equal(units.count, 128);
    for (size_t i = 0; i < units.count; i++)
        assert_in_range(units.items[i].tile_count, 109, 110);
    free(units.items);
}

static void no_attention_or_no_rows_gives_no_units(void **state)
{
    (void)state;
    const unit_policy policy = {.blocks = 4, .least_tiles = 4};
    const unit_group some = {.kv_heads = 1, .query_heads = 1, .padded_dim = 64};
    assert_int_equal(units_list(&policy, &(unit_group){0}, &(unit_rows){&(device_row){0}, &(uint32_t){0}, 1, 0}, NULL),
                     0);
    assert_int_equal(units_list(&policy, &some, &(unit_rows){0}, NULL), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_tile_of_every_head_is_covered_once),
        cmocka_unit_test(one_last_split_stores_each_kv_head),
        cmocka_unit_test(heads_splits_and_partials_keep_their_bounds),
        cmocka_unit_test(reproducible_splits_depend_on_the_length_alone),
        cmocka_unit_test(a_long_context_is_shared_evenly_by_all_blocks),
        cmocka_unit_test(rows_of_a_sequence_share_their_reads),
        cmocka_unit_test(a_prompt_that_crosses_into_another_tile_is_still_shared_evenly),
        cmocka_unit_test(no_attention_or_no_rows_gives_no_units),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
