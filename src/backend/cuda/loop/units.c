#include "backend/cuda/loop/units.h"

#include "backend/cuda/kernels/step_kernel.h"
#include "base/checked.h"

enum {
    UNIT_MAX_FLOATS = 1024, /* columns times dimensions, which bounds a warp's scratch */
    FIXED_RUN_TILES = 8,
    FIXED_MAX_SPLITS = 16,
    MAX_WAVES = 4,
    RAISE_SHARE = 16,
    UNIT_COST_TILES = 8, /* a unit's start and end take about as long as reading this many */
};

static uint32_t most_columns(const unit_group *group)
{
    return (uint32_t)min_size(GROUP_ROWS, UNIT_MAX_FLOATS / min_size(group->padded_dim, NARROW_HEAD_DIM));
}

static uint32_t most_heads(const unit_group *group)
{
    return (uint32_t)min_size(group->query_heads / group->kv_heads, most_columns(group));
}

uint32_t units_columns(const unit_group *group, bool has_prompts)
{
    if (group->kv_heads == 0)
        return 0;
    return most_heads(group) * (has_prompts ? most_columns(group) / most_heads(group) : 1);
}

/* The units of a row whose context is not split. */
static size_t row_units(const unit_group *group, uint32_t heads)
{
    return group->kv_heads * divide_up(group->query_heads / group->kv_heads, heads);
}

size_t units_partials_at_most(const unit_policy *policy, const unit_group *group, uint32_t rows)
{
    if (group->kv_heads == 0)
        return 0;
    if (policy->reproducible)
        return rows * row_units(group, most_heads(group)) * FIXED_MAX_SPLITS;
    return (size_t)MAX_WAVES * policy->blocks;
}

size_t units_at_most(const unit_policy *policy, const unit_group *group, uint32_t rows)
{
    if (group->kv_heads == 0)
        return 0;
    return rows * row_units(group, most_heads(group)) + units_partials_at_most(policy, group, rows);
}

static uint32_t position_of(const unit_rows *batch, size_t nth)
{
    return batch->rows[batch->chosen[nth]].position + batch->round;
}

static uint32_t first_tile(const unit_group *group, uint32_t position)
{
    return group->window > 0 && position >= group->window ? (position + 1 - group->window) / KV_TILE_TOKENS : 0;
}

static size_t context_tiles(const unit_group *group, uint32_t position)
{
    return position / KV_TILE_TOKENS + 1 - first_tile(group, position);
}

typedef struct {
    const unit_policy *policy;
    const unit_group *group;
    const unit_rows *batch;
    uint32_t heads;   /* in a unit */
    size_t all_tiles; /* that all units read */
} division;

/* How many rows, from the nth on, share their units. Each still meets the tiles and splits that it would alone. */
static size_t rows_together(const division *self, size_t nth)
{
    const unit_rows *batch = self->batch;
    const uint32_t *pages = batch->rows[batch->chosen[nth]].pages[self->group->index];
    const uint32_t position = position_of(batch, nth);
    const size_t most = min_size(most_columns(self->group) / self->heads, batch->chosen_count - nth);
    uint32_t count = 1;
    while (count < most && batch->rows[batch->chosen[nth + count]].pages[self->group->index] == pages &&
           (position + count) % KV_TILE_TOKENS != 0 &&
           first_tile(self->group, position + count) == first_tile(self->group, position))
        count++;
    return count;
}

static uint8_t fresh_rows(const division *self, size_t last)
{
    const unit_rows *batch = self->batch;
    const uint32_t *pages = batch->rows[batch->chosen[last]].pages[self->group->index];
    uint8_t count = 1;
    while (count <= last && count < STEPS_MAX_ROWS &&
           batch->rows[batch->chosen[last - count]].pages[self->group->index] == pages)
        count++;
    return count;
}

/* A warp prepares each head, and two more the new key and value. Where blocks would idle, smaller units save a turn. */
static uint32_t heads_in_unit(const unit_policy *policy, const unit_group *group, const unit_rows *batch)
{
    const uint32_t heads = most_heads(group);
    if (policy->reproducible || batch->chosen_count > 1 || heads + 2 <= CONSUMER_WARPS)
        return heads;
    const size_t splits = divide_up(context_tiles(group, position_of(batch, 0)), policy->least_tiles);
    return splits * row_units(group, GROUP_ROWS / 2) <= policy->blocks ? GROUP_ROWS / 2 : heads;
}

/* Each context gets its share of `target_units`. */
static size_t split_count(const division *self, size_t tiles, size_t target_units)
{
    if (self->policy->reproducible)
        return min_size(divide_up(tiles, FIXED_RUN_TILES), FIXED_MAX_SPLITS);
    return max_size(1, min_size(tiles * target_units / self->all_tiles, divide_up(tiles, self->policy->least_tiles)));
}

/* In tiles, for the block that ends last; SIZE_MAX if there would be more than `most_units`. */
static size_t cost_of(const division *self, size_t target_units, size_t most_units)
{
    size_t listed = 0;
    size_t longest = 0;
    for (size_t nth = 0; nth < self->batch->chosen_count; nth += rows_together(self, nth)) {
        const size_t tiles = context_tiles(self->group, position_of(self->batch, nth));
        const size_t splits = split_count(self, tiles, target_units);
        listed += splits * row_units(self->group, self->heads);
        longest = max_size(longest, divide_up(tiles, splits));
    }
    return listed > most_units ? SIZE_MAX : divide_up(listed, self->policy->blocks) * (longest + UNIT_COST_TILES);
}

/* One unit for each block is best when that divides evenly, and otherwise a few each may end sooner. Shares round down,
 * so a context just shorter than the rest would lose a split, unless the target is raised a little. */
static size_t best_target(const division *self)
{
    size_t best = 0;
    size_t best_cost = SIZE_MAX;
    for (size_t waves = 1; waves <= MAX_WAVES; waves++) {
        const size_t units = waves * self->policy->blocks;
        const size_t raised = units + units / RAISE_SHARE;
        const size_t plain_cost = cost_of(self, units, SIZE_MAX);
        const size_t cost = min_size(plain_cost, cost_of(self, raised, units));
        if (cost < best_cost) {
            best_cost = cost;
            best = cost < plain_cost ? raised : units;
        }
    }
    return best;
}

static void split_context(attention_unit whole, size_t splits, attention_unit *out)
{
    for (size_t split = 0; split < splits; split++) {
        out[split] = whole;
        const uint32_t before = (uint32_t)(whole.tile_count * split / splits);
        out[split].first_tile += before;
        out[split].tile_count = (uint32_t)(whole.tile_count * (split + 1) / splits) - before;
        out[split].split = (uint16_t)split;
        out[split].split_count = (uint16_t)splits;
    }
}

size_t units_list(const unit_policy *policy, const unit_group *group, const unit_rows *batch, attention_unit *out)
{
    if (group->kv_heads == 0 || batch->chosen_count == 0)
        return 0;
    division self = {policy, group, batch, heads_in_unit(policy, group, batch), 0};
    for (size_t nth = 0; nth < batch->chosen_count; nth += rows_together(&self, nth))
        self.all_tiles += context_tiles(group, position_of(batch, nth)) * row_units(group, self.heads);
    const size_t target_units = best_target(&self);
    const uint32_t sharing = group->query_heads / group->kv_heads;
    size_t count = 0;
    size_t partials = 0;
    for (size_t nth = 0; nth < batch->chosen_count; nth += rows_together(&self, nth)) {
        const device_row *row = &batch->rows[batch->chosen[nth]];
        const size_t tiles = context_tiles(group, position_of(batch, nth));
        const size_t splits = split_count(&self, tiles, target_units);
        for (uint32_t head = 0; head < group->query_heads;) {
            const attention_unit whole = {.pages = row->pages[group->index],
                                          .row = batch->chosen[nth],
                                          .position = position_of(batch, nth),
                                          .first_tile = first_tile(group, position_of(batch, nth)),
                                          .tile_count = (uint32_t)tiles,
                                          .first_partial = (uint32_t)partials,
                                          .kv_head = (uint16_t)(head / sharing),
                                          .first_head = (uint16_t)head,
                                          .head_count = (uint8_t)min_size(self.heads, sharing - head % sharing),
                                          .row_count = (uint8_t)rows_together(&self, nth),
                                          .fresh_rows = fresh_rows(&self, nth + rows_together(&self, nth) - 1),
                                          .stores_kv = head % sharing == 0};
            split_context(whole, splits, out + count);
            count += splits;
            partials += splits > 1 ? splits : 0;
            head += whole.head_count;
        }
    }
    return count;
}
