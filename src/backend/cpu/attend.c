/* ATTEND. The context is cut into tiles at fixed positions. Each tile gives a query a sum of its own, and those are
 * merged in order, as an online softmax. When a batch has too few queries to keep every thread busy, tiles go to
 * different threads and are merged afterwards, in the same order and so to the same bits. */
#include <math.h>
#include <string.h>

#include "backend/cpu/state.h"

enum { ITEMS_PER_THREAD = 4 };

typedef struct {
    cpu_backend *self;
    const plan_step *step;
    const plan_group *group;
    uint32_t sharers; /* query heads for each KV head */
    size_t block_count;
    size_t piece_count; /* the tiles of all blocks, for one KV head */
    size_t widest_block;
} attend_job;

static uint32_t row_of(const attend_job *job, const query_block *block, size_t query)
{
    return block->row + (uint32_t)((block->first + query) / job->sharers);
}

static uint32_t length_of(const attend_job *job, const query_block *block, size_t query)
{
    return job->self->work.rows[row_of(job, block, query)].position + 1;
}

static float *head_of(const attend_job *job, plan_id buffer, const query_block *block, size_t head, size_t query)
{
    size_t query_head = head * job->sharers + (block->first + query) % job->sharers;
    return cpu_buffer_row(job->self, buffer, row_of(job, block, query)) + query_head * job->group->head_dim;
}

/* The first query of the block that sees any of a tile. */
static size_t first_to_see(const attend_job *job, const query_block *block, size_t tile)
{
    size_t query = 0;
    while (length_of(job, block, query) <= tile * KV_TILE_TOKENS)
        query++;
    return query;
}

static void list_blocks(attend_job *job)
{
    const batch *work = &job->self->work;
    for (uint32_t row = 0, end; row < work->row_count; row = end) {
        for (end = row + 1; end < work->row_count && work->rows[end].sequence == work->rows[row].sequence;)
            end++;
        uint32_t queries = (end - row) * job->sharers;
        for (uint32_t first = 0; first < queries; first += ATTENTION_BLOCK_SUMS) {
            query_block *block = &job->self->scratch.blocks[job->block_count++];
            *block = (query_block){row, first, (uint32_t)min_size(ATTENTION_BLOCK_SUMS, queries - first), 0,
                                   job->piece_count};
            block->tiles = (uint32_t)divide_up(length_of(job, block, block->count - 1), KV_TILE_TOKENS);
            job->piece_count += block->tiles;
            job->widest_block = max_size(job->widest_block, block->count);
        }
    }
}

static void merge(attention_sum *restrict into, const attention_sum *restrict next, size_t head_dim)
{
    bool rises = next->largest > into->largest;
    float fade = expf(rises ? into->largest - next->largest : next->largest - into->largest);
    float old_share = rises ? fade : 1;
    float new_share = rises ? 1 : fade;
    for (size_t chunk = 0; chunk < head_dim; chunk += VALUE_CHUNK_DIMS)
        for (size_t i = 0; i < VALUE_CHUNK_DIMS; i++)
            into->sums[chunk + i] = into->sums[chunk + i] * old_share + next->sums[chunk + i] * new_share;
    into->total = into->total * old_share + next->total * new_share;
    into->largest = rises ? next->largest : into->largest;
}

/* Sets sums[query] from one tile, or merges the tile into them, for the queries that see it. */
static void attend_tile(const attend_job *job, const query_block *block, size_t head, size_t tile, bool merges,
                        attention_sum *sums)
{
    const cpu_backend *self = job->self;
    const attention_step *step = &job->step->attention;
    kv_tile pages = {.head_dim = job->group->head_dim, .scale = step->scale};
    size_t last_page = (length_of(job, block, block->count - 1) - 1) / PAGE_TOKENS;
    for (size_t i = 0; i < COUNT_OF(pages.pages); i++)
        pages.pages[i] =
            cpu_kv_head(self, step, &self->work.rows[block->row], min_size(tile * KV_TILE_PAGES + i, last_page), head);

    for (size_t first = first_to_see(job, block, tile); first < block->count; first += MAX_QUERIES) {
        size_t count = min_size(MAX_QUERIES, block->count - first);
        tile_query queries[MAX_QUERIES];
        attention_sum fresh[MAX_QUERIES];
        for (size_t i = 0; i < count; i++) {
            size_t length = min_size(KV_TILE_TOKENS, length_of(job, block, first + i) - tile * KV_TILE_TOKENS);
            queries[i] = (tile_query){head_of(job, job->step->input, block, head, first + i), (uint32_t)length};
        }
        self->kernels->attend(&pages, queries, count, merges ? fresh : sums + first);
        for (size_t i = 0; merges && i < count; i++)
            merge(&sums[first + i], &fresh[i], pages.head_dim);
    }
}

static void write_outputs(const attend_job *job, const query_block *block, size_t head, attention_sum *sums)
{
    size_t head_dim = job->group->head_dim;
    for (size_t query = 0; query < block->count; query++) {
        float total = sums[query].total;
        for (size_t chunk = 0; chunk < head_dim; chunk += VALUE_CHUNK_DIMS)
            for (size_t i = 0; i < VALUE_CHUNK_DIMS; i++)
                sums[query].sums[chunk + i] /= total;
        memcpy(head_of(job, job->step->output, block, head, query), sums[query].sums, head_dim * sizeof(float));
    }
}

static void attend_block(void *context, size_t item, size_t thread)
{
    const attend_job *job = context;
    const cpu_scratch *scratch = &job->self->scratch;
    const query_block *block = &scratch->blocks[item % job->block_count];
    _Static_assert(ATTENTION_BLOCK_SUMS * sizeof(attention_sum) <=
                       sizeof(float) * MAX_PANEL_STRIPS * TILE_ROWS * SPAN_COLS,
                   "the sums borrow the thread's panel");
    attention_sum *sums = (attention_sum *)(scratch->panels + thread * scratch->panel_floats);
    for (size_t tile = 0; tile < block->tiles; tile++)
        attend_tile(job, block, item / job->block_count, tile, tile > 0, sums);
    write_outputs(job, block, item / job->block_count, sums);
}

static attention_sum *piece_sums(const attend_job *job, const query_block *block, size_t head, size_t tile)
{
    return job->self->scratch.pieces + (head * job->piece_count + block->first_piece + tile) * job->widest_block;
}

static void attend_piece(void *context, size_t item, size_t thread)
{
    (void)thread;
    const attend_job *job = context;
    size_t head = item / job->piece_count;
    size_t piece = item % job->piece_count;
    const query_block *block = job->self->scratch.blocks;
    while (piece >= block->first_piece + block->tiles)
        block++;
    size_t tile = piece - block->first_piece;
    attend_tile(job, block, head, tile, false, piece_sums(job, block, head, tile));
}

static void merge_pieces(void *context, size_t item, size_t thread)
{
    (void)thread;
    const attend_job *job = context;
    const query_block *block = &job->self->scratch.blocks[item % job->block_count];
    size_t head = item / job->block_count;
    attention_sum *sums = piece_sums(job, block, head, 0);
    for (size_t tile = 1; tile < block->tiles; tile++)
        for (size_t query = first_to_see(job, block, tile); query < block->count; query++)
            merge(&sums[query], &piece_sums(job, block, head, tile)[query], job->group->head_dim);
    write_outputs(job, block, head, sums);
}

void cpu_attend(cpu_backend *self, const plan_step *step)
{
    attend_job job = {.self = self, .step = step, .group = &self->model->groups[step->attention.group]};
    size_t heads = job.group->kv_heads;
    size_t threads = pool_threads(self->team);
    job.sharers = step->attention.query_heads / job.group->kv_heads;
    list_blocks(&job);
    bool splits = threads > 1 && heads * job.block_count < ITEMS_PER_THREAD * threads &&
                  job.piece_count > job.block_count &&
                  heads * job.piece_count * job.widest_block <= self->scratch.piece_count;
    if (splits) {
        cpu_spread(self, "attend", heads * job.piece_count, attend_piece, &job);
        cpu_spread(self, "merge", heads * job.block_count, merge_pieces, &job);
    } else {
        cpu_spread(self, "attend", heads * job.block_count, attend_block, &job);
    }
}
