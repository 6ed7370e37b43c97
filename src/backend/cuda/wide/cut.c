#include "backend/cuda/wide/cut.h"

#include <math.h>

#include "base/checked.h"
#include "codec/gpu_tile.h"

enum { MAX_SPLITS = 16, MAX_SCRATCH_BYTES = 32 << 20, MAX_RANKED = 64 };

/* Costs on an H100, in a multiprocessor's cycles. */
static const double PACKED_TILE_BYTES = 2930;
static const double STAGE_CYCLES[2] = {800, 2.2}; /* for a tile of each strip: fixed, and for each row of the batch */
static const double GROUP_CYCLES[2] = {190, 1.4}; /* on top of that, for each warpgroup */
static const double FEEDER_CYCLES = 550;          /* to send a warpgroup its tiles */
static const double L2_BYTES_PER_CYCLE = 36;      /* into each multiprocessor, when all are reading */
static const double L2_WEIGHT = 0.1;              /* its traffic costs power and delay even below that limit */
static const double PAIR_CYCLES = 800;            /* for two blocks to start together */
static const double TASK_CYCLES = 1500;           /* to start one, and to write its results */
static const double SPLIT_CYCLES = 2000;          /* to have splits at all */
static const double SUM_CYCLES[2] = {500, 1800};  /* to sum them: in a kernel of their own, and in a cluster */
static const double SPLIT_BYTES_PER_CYCLE[2] = {7, 20}; /* likewise, for each multiprocessor */

product_card cut_survey(gpu *device)
{
    product_card card = {device, gpu_describe(device), {0}};
    card.clusters[1] = card.facts->multiprocessors;
    for (uint32_t size = 2; size <= GPU_MAX_CLUSTER_BLOCKS; size++)
        card.clusters[size] = gpu_clusters_at_once(device, &(gpu_launch){.kernel = product_kernel(0).kernel,
                                                                         .blocks = size,
                                                                         .threads = GROUP_THREADS,
                                                                         .shared_bytes = card.facts->shared_bytes,
                                                                         .cluster_blocks = size});
    return card;
}

divisor make_divisor(size_t value)
{
    return (divisor){(uint32_t)value, (uint32_t)((1U << 31) / value + 1)};
}

uint32_t cut_row_tiles(product_cut cut, uint32_t rows)
{
    return (uint32_t)divide_up(rows, product_kernel(cut.variant).tile_rows);
}

static uint32_t cut_cluster_blocks(product_cut cut)
{
    return cut.clustered ? (uint32_t)max_size(cut.splits, 2) : 1;
}

static size_t task_count(const device_matrix *matrix, product_cut cut)
{
    return divide_up(matrix->strips, cut.task_strips) * cut.splits;
}

matrix_cut cut_matrix(const product_card *card, const device_matrix *matrix, product_cut cut, uint32_t rows)
{
    const uint32_t size = cut_cluster_blocks(cut);
    size_t clusters = max_size(divide_up(task_count(matrix, cut), size), 1);
    if (!cut.clustered || cut.splits == 1)
        clusters = min_size(clusters, max_size(card->clusters[size] / cut_row_tiles(cut, rows), 1));
    return (matrix_cut){*matrix, cut.task_strips, make_divisor(cut.splits), size * (uint32_t)clusters,
                        make_divisor(size)};
}

static size_t partial_bytes(const device_matrix *matrix, product_cut cut, uint32_t rows)
{
    return divide_up(rows, PIECE_ROWS) * cut.splits * matrix->strips * PIECE_BYTES;
}

size_t cut_scratch_bytes(const device_matrix *matrix, product_cut cut, uint32_t rows)
{
    return cut.splits == 1 || cut.clustered ? 0 : partial_bytes(matrix, cut, rows);
}

size_t cut_most_scratch_bytes(const device_matrix *matrix, uint32_t rows)
{
    const product_cut finest = {.splits = (uint32_t)min_size(matrix->across, MAX_SPLITS)};
    return min_size(cut_scratch_bytes(matrix, finest, rows), MAX_SCRATCH_BYTES);
}

/* For one tile of each of a task's strips: the slowest of the consumers, their feeder and L2. */
static double stage_cycles(product_cut cut, uint32_t rows)
{
    const double tile_rows = product_kernel(cut.variant).tile_rows;
    const double groups = (double)divide_up(cut.task_strips, GROUP_WARPS);
    /* A warp with no strip still multiplies, but it does not decode. */
    const double busy_groups = (groups + (double)cut.task_strips / GROUP_WARPS) / 2;
    const double consumers =
        STAGE_CYCLES[0] + STAGE_CYCLES[1] * tile_rows + busy_groups * (GROUP_CYCLES[0] + GROUP_CYCLES[1] * tile_rows);
    const double readers = cut.clustered && cut.splits == 1 ? 2 : 1; /* of each copy of the inputs */
    const double bytes =
        PACKED_TILE_BYTES * cut.task_strips + fmin(tile_rows, rows) * TILE_COLS * sizeof(uint16_t) / readers;
    const double l2 = bytes / L2_BYTES_PER_CYCLE;
    return (1 - L2_WEIGHT) * fmax(consumers, fmax(groups * FEEDER_CYCLES, l2)) + L2_WEIGHT * l2;
}

static double cut_cycles(const product_card *card, const device_matrix *matrix, product_cut cut, uint32_t rows)
{
    const matrix_cut shared = cut_matrix(card, matrix, cut, rows);
    const size_t clusters = (size_t)shared.workers / shared.cluster_blocks.value * cut_row_tiles(cut, rows);
    const size_t waves = divide_up(task_count(matrix, cut), shared.workers) *
                         divide_up(clusters, card->clusters[shared.cluster_blocks.value]);
    const double task = (double)divide_up(matrix->across, cut.splits) * stage_cycles(cut, rows) + TASK_CYCLES;
    const double work = (double)waves * task;
    const double stream = PACKED_TILE_BYTES * matrix->strips * matrix->across / card->facts->bytes_per_clock;
    /* A block that is quicker than the stream still gains a little, as it catches up on what waits in L2. */
    const double cycles = 0.75 * fmax(work, stream) + 0.25 * work;
    if (cut.splits == 1)
        return cycles + cut.clustered * PAIR_CYCLES;
    const double split_bytes = (double)partial_bytes(matrix, cut, rows) / card->facts->multiprocessors;
    const size_t sums = cut.clustered ? waves * divide_up(cut.splits, SPLITS_TOGETHER) : 1;
    return cycles + SPLIT_CYCLES + (double)sums * SUM_CYCLES[cut.clustered] +
           split_bytes / SPLIT_BYTES_PER_CYCLE[cut.clustered];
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

size_t cut_rank(const product_card *card, const device_matrix *matrix, uint32_t rows, product_cut *out, size_t most)
{
    ranking best = {.cuts = out, .most = min_size(most, MAX_RANKED)};
    for (uint32_t variant = 0; variant < PRODUCT_VARIANTS; variant++) {
        product_variant kernel = product_kernel(variant);
        for (uint32_t strips = 2; strips <= kernel.max_groups * GROUP_WARPS; strips += 2)
            for (uint32_t splits = 1; splits <= min_size(matrix->across, MAX_SPLITS); splits++) {
                product_cut cut = {variant, strips, splits, false};
                if (cut_scratch_bytes(matrix, cut, rows) <= MAX_SCRATCH_BYTES)
                    offer(&best, cut, cut_cycles(card, matrix, cut, rows));
                cut.clustered = true;
                if (splits <= GPU_MAX_CLUSTER_BLOCKS && card->clusters[cut_cluster_blocks(cut)] > 0)
                    offer(&best, cut, cut_cycles(card, matrix, cut, rows));
            }
        if (kernel.tile_rows >= rows)
            break;
    }
    return best.count;
}
