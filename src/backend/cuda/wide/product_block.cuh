// One block of the product: its shared memory, and its tasks.
#ifndef FURL_BACKEND_CUDA_WIDE_PRODUCT_BLOCK_CUH
#define FURL_BACKEND_CUDA_WIDE_PRODUCT_BLOCK_CUH

#include "backend/cuda/kernels/tile.cuh"
#include "backend/cuda/wide/block.cuh"

constexpr uint32_t MAX_TILE_ROWS = 256;
static_assert(uint32_t{STAGED_RUN_COLS} == GPU_HALF_COLS, "a slot of inputs goes with half of a tile");

// As many consumer warpgroups as there are registers for.
template <uint32_t ROWS>
constexpr int MAX_GROUPS = 2 + (ROWS <= 128) + (ROWS <= 64);

enum feeder_warp : uint32_t { FEEDS_WEIGHTS, FEEDS_INPUTS, FINDS_SCALES };

struct control {
    uint64_t weights_full[PRODUCT_MAX_GROUPS][PRODUCT_MAX_WEIGHT_SLOTS];
    uint64_t weights_empty[PRODUCT_MAX_GROUPS][PRODUCT_MAX_WEIGHT_SLOTS];
    uint64_t inputs_full[PRODUCT_INPUT_SLOTS];
    uint64_t inputs_empty[PRODUCT_INPUT_SLOTS];
    uint64_t scales_ready;
    alignas(8) float scales[MAX_TILE_ROWS];
    uint32_t tile_notes[PRODUCT_MAX_WEIGHT_SLOTS][PRODUCT_MAX_GROUPS * GROUP_WARPS]; // bytes | mode, or 0 for no strip
};
static_assert(sizeof(control) <= PRODUCT_CONTROL_BYTES);

DEVICE uint32_t operator/(uint32_t dividend, divisor by)
{
    return static_cast<uint32_t>(uint64_t{dividend} * by.reciprocal >> 31);
}

DEVICE uint32_t operator%(uint32_t dividend, divisor by)
{
    return dividend - dividend / by * by.value;
}

DEVICE bool works_in_pairs(const matrix_cut &cut)
{
    return cut.cluster_blocks.value > cut.splits.value;
}

DEVICE bool sums_in_cluster(const matrix_cut &cut)
{
    return cut.cluster_blocks.value > 1 && cut.splits.value > 1;
}

DEVICE bool leaves_partials(const matrix_cut &cut)
{
    return cut.splits.value > cut.cluster_blocks.value;
}

// Shared memory holds the control block, each consumer warp's overlay, the ring of tiles and the ring of inputs.
struct block_layout {
    control *state;
    uint8_t *overlays;
    uint8_t *weights;
    uint8_t *inputs;
    uint32_t groups;
    uint32_t worker;
    uint32_t first_row;
    uint32_t rows;

    // The rows that this block finishes, counted from first_row: in a cluster, a share of the pieces.
    uint32_t own_first;
    uint32_t own_end;

    DEVICE block_layout(const product_arguments &job, uint32_t tile_rows)
        : state(reinterpret_cast<control *>(shared_memory())), overlays(shared_memory() + PRODUCT_CONTROL_BYTES),
          weights(overlays + job.cut.task_strips * TILE_WEIGHTS),
          inputs(weights + job.weight_slots * job.cut.task_strips * GPU_TILE_RAW_BYTES),
          groups(blockDim.x / GROUP_THREADS - 1)
    {
        const uint32_t cluster = blockIdx.x / job.cut.cluster_blocks;
        const uint32_t rank = blockIdx.x % job.cut.cluster_blocks;
        worker = cluster / job.row_tiles * job.cut.cluster_blocks.value + rank;
        first_row = cluster % job.row_tiles * tile_rows;
        rows = min(job.rows - first_row, tile_rows);
        const uint32_t share = ((rows - 1) / PIECE_ROWS / job.cut.cluster_blocks + 1) * PIECE_ROWS;
        own_first = sums_in_cluster(job.cut) ? min(rank * share, rows) : 0;
        own_end = sums_in_cluster(job.cut) ? min(own_first + share, rows) : rows;
    }
};

struct task {
    uint32_t first_strip;
    uint32_t split;
    uint32_t first_tile;
    uint32_t end_tile;

    DEVICE task(const matrix_cut &cut, uint32_t number)
        : first_strip(number / cut.splits * cut.task_strips), split(number % cut.splits),
          first_tile(cut.matrix.across * split / cut.splits), end_tile(cut.matrix.across * (split + 1) / cut.splits)
    {
    }

    DEVICE bool has_strip(const matrix_cut &cut, uint32_t seat) const
    {
        return seat < cut.task_strips && first_strip + seat < cut.matrix.strips;
    }

    DEVICE const uint32_t *index(const matrix_cut &cut, uint32_t seat) const
    {
        return cut.matrix.index + size_t{first_strip + seat} * (cut.matrix.across + 1);
    }
};

// Calls visit(task) for each of a worker's. The second of a pair may end on one that has no strips.
template <class Visit>
DEVICE void each_task(const matrix_cut &cut, uint32_t worker, Visit visit)
{
    const uint32_t second = works_in_pairs(cut) ? worker % 2 : 0;
#pragma unroll 1
    for (uint32_t number = worker - second; number / cut.splits * cut.task_strips < cut.matrix.strips;
         number += cut.workers)
        visit(task(cut, number + second));
}

#endif
