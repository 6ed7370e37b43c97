#include "backend/cuda/wide/cut.h"

#include <math.h>

#include "base/checked.h"
#include "codec/gpu_tile.h"

enum { MAX_SPLITS = 16, MAX_SCRATCH_BYTES = 32 << 20, MAX_RANKED = 64 };

/* Costs on an H100, in a multiprocessor's cycles. */
static const double PACKED_TILE_BYTES = 2930;
static const double DECODE_CYCLES = 80;        /* of shared memory's time, for one tile */
static const double WARP_CYCLES = 700;         /* from a tile's arrival until its warp can multiply */
static const double L2_BYTES_PER_CYCLE = 32;   /* into each multiprocessor, when all are reading */
static const double TASK_CYCLES = 1500;        /* to start one, and to write its results */
static const double SPLIT_CYCLES = 4000;       /* for the kernel that sums the splits */
static const double SPLIT_BYTES_PER_CYCLE = 8; /* for each multiprocessor, written and read back */

uint32_t cut_row_tiles(product_cut cut, uint32_t rows)
{
    return (uint32_t)divide_up(rows, product_kernel(cut.variant).tile_rows);
}

static size_t task_count(const device_matrix *matrix, product_cut cut)
{
    return divide_up(matrix->strips, cut.task_strips) * cut.splits;
}

matrix_cut cut_matrix(const gpu_facts *facts, const device_matrix *matrix, product_cut cut, uint32_t rows)
{
    size_t most_workers = max_size(facts->multiprocessors / cut_row_tiles(cut, rows), 1);
    return (matrix_cut){*matrix, cut.task_strips, cut.splits,
                        (uint32_t)min_size(task_count(matrix, cut), most_workers)};
}

size_t cut_scratch_bytes(const device_matrix *matrix, product_cut cut, uint32_t rows)
{
    return cut.splits == 1 ? 0 : divide_up(rows, PIECE_ROWS) * cut.splits * matrix->strips * PIECE_BYTES;
}

size_t cut_most_scratch_bytes(const device_matrix *matrix, uint32_t rows)
{
    const product_cut finest = {.splits = (uint32_t)min_size(matrix->across, MAX_SPLITS)};
    return min_size(cut_scratch_bytes(matrix, finest, rows), MAX_SCRATCH_BYTES);
}

/* For one tile of each of a task's strips: the busiest of the tensor cores, shared memory, L2 and a single warp. */
static double stage_cycles(product_cut cut, uint32_t rows)
{
    double tile_rows = product_kernel(cut.variant).tile_rows;
    double input_bytes = fmin(tile_rows, rows) * TILE_COLS * sizeof(uint16_t);
    double tensor = tile_rows * (double)round_up(cut.task_strips, GROUP_WARPS);
    double shared = tensor / 2 + DECODE_CYCLES * cut.task_strips + input_bytes / 128;
    double l2 = (PACKED_TILE_BYTES * cut.task_strips + input_bytes) / L2_BYTES_PER_CYCLE;
    return fmax(fmax(tensor, shared), fmax(l2, WARP_CYCLES + tile_rows * GROUP_WARPS));
}

static double cut_cycles(const gpu_facts *facts, const device_matrix *matrix, product_cut cut, uint32_t rows)
{
    size_t workers = cut_matrix(facts, matrix, cut, rows).workers;
    size_t waves = divide_up(task_count(matrix, cut), workers) *
                   divide_up(workers * cut_row_tiles(cut, rows), facts->multiprocessors);
    double task = (double)divide_up(matrix->across, cut.splits) * stage_cycles(cut, rows) + TASK_CYCLES;
    double work = (double)waves * task;
    double stream = PACKED_TILE_BYTES * matrix->strips * matrix->across / facts->bytes_per_clock;
    /* A block that is quicker than the stream still gains a little, as it catches up on what waits in L2. */
    double cycles = 0.75 * fmax(work, stream) + 0.25 * work;
    if (cut.splits == 1)
        return cycles;
    double split_bytes = (double)cut_scratch_bytes(matrix, cut, rows) / facts->multiprocessors;
    return cycles + SPLIT_CYCLES + split_bytes / SPLIT_BYTES_PER_CYCLE;
}

typedef struct {
    product_cut *cuts;
    double cycles[MAX_RANKED];
    size_t count;
    size_t most;
} ranking;

static void offer(ranking *best, product_cut cut, double cycles)
{
    if (best->count == best->most && cycles >= best->cycles[best->count - 1])
        return;
    best->count = min_size(best->count + 1, best->most);
    size_t at = best->count - 1;
    for (; at > 0 && best->cycles[at - 1] > cycles; at--) {
        best->cuts[at] = best->cuts[at - 1];
        best->cycles[at] = best->cycles[at - 1];
    }
    best->cuts[at] = cut;
    best->cycles[at] = cycles;
}

size_t cut_rank(const gpu_facts *facts, const device_matrix *matrix, uint32_t rows, product_cut *out, size_t most)
{
    ranking best = {.cuts = out, .most = min_size(most, MAX_RANKED)};
    for (uint32_t variant = 0; variant < PRODUCT_VARIANTS; variant++) {
        product_variant kernel = product_kernel(variant);
        for (uint32_t strips = 2; strips <= kernel.max_groups * GROUP_WARPS; strips += 2)
            for (uint32_t splits = 1; splits <= min_size(matrix->across, MAX_SPLITS); splits++) {
                product_cut cut = {variant, strips, splits};
                if (cut_scratch_bytes(matrix, cut, rows) <= MAX_SCRATCH_BYTES)
                    offer(&best, cut, cut_cycles(facts, matrix, cut, rows));
            }
        if (kernel.tile_rows >= rows)
            break;
    }
    return best.count;
}
