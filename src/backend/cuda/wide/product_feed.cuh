// The product's feeder warps, which fill its rings and find its norm's scales. Hopper only.
#ifndef FURL_BACKEND_CUDA_WIDE_PRODUCT_FEED_CUH
#define FURL_BACKEND_CUDA_WIDE_PRODUCT_FEED_CUH

#include "backend/cuda/wide/finish.cuh"
#include "backend/cuda/wide/product_block.cuh"

DEVICE void prepare_barriers(control &state, uint32_t groups, bool paired)
{
    const uint32_t n = threadIdx.x;
    if (n < PRODUCT_MAX_GROUPS * PRODUCT_MAX_WEIGHT_SLOTS) {
        barrier_init(&state.weights_full[n / PRODUCT_MAX_WEIGHT_SLOTS][n % PRODUCT_MAX_WEIGHT_SLOTS], GROUP_WARPS);
        barrier_init(&state.weights_empty[n / PRODUCT_MAX_WEIGHT_SLOTS][n % PRODUCT_MAX_WEIGHT_SLOTS], GROUP_WARPS);
    }
    if (n < PRODUCT_INPUT_SLOTS) {
        barrier_init(&state.inputs_full[n], 1);
        barrier_init(&state.inputs_empty[n], (1 + paired) * groups * GROUP_WARPS);
    }
    if (n == 0)
        barrier_init(&state.scales_ready, (GROUP_WARPS - FINDS_SCALES) * 32);
    fence_shared_for_bulk();
    __syncthreads();
    if (paired) {
        cluster_arrive<true>();
        cluster_wait();
    }
}

// The stored tiles between two entries of an index.
struct tile_run {
    uint32_t first_entry = 0;
    uint32_t end_entry = 0;

    DEVICE const uint8_t *start(const device_matrix &matrix) const
    {
        return matrix.tiles + size_t{first_entry >> INDEX_MODE_BITS} * GPU_TILE_UNIT_BYTES;
    }

    DEVICE uint32_t bytes() const
    {
        return ((end_entry >> INDEX_MODE_BITS) - (first_entry >> INDEX_MODE_BITS)) * GPU_TILE_UNIT_BYTES;
    }
};

// Only one tile of each strip: more would slow the blocks of this product that are still at work.
DEVICE tile_run find_next_product(const product_arguments &job)
{
    if (blockIdx.x >= job.next.workers)
        return {};
    const task first(job.next, blockIdx.x);
    if (!first.has_strip(job.next, lane_index()))
        return {};
    const uint32_t *index = first.index(job.next, lane_index());
    return {index[first.first_tile], index[first.first_tile + 1]};
}

// Lane n copies the tile of consumer warp n.
DEVICE void send_tiles(const product_arguments &job, const block_layout &block, ring_place place, tile_run tile,
                       uint64_t policy)
{
    const uint32_t lane = lane_index();
#pragma unroll 1
    for (uint32_t group = 0; group < block.groups; group++) {
        barrier_wait(&block.state->weights_empty[group][place.slot], place.lap ^ 1);
        if (lane / GROUP_WARPS == group) {
            uint64_t *full = &block.state->weights_full[group][place.slot];
            block.state->tile_notes[place.slot][lane] = tile.bytes() | (tile.first_entry & INDEX_MODE_MASK);
            barrier_arrive_expecting(full, tile.bytes());
            if (tile.bytes())
                bulk_copy(block.weights + (place.slot * job.cut.task_strips + lane) * GPU_TILE_RAW_BYTES,
                          tile.start(job.cut.matrix), tile.bytes(), full, policy);
        }
        __syncwarp();
    }
}

// Weights never change, so this does not wait for the kernel ahead.
DEVICE void feed_weights(const product_arguments &job, const block_layout &block)
{
    const uint64_t policy = evict_first_policy();
    ring_place place;
    each_task(job.cut, block.worker, [&](const task &now) {
        const uint32_t *index = now.index(job.cut, lane_index());
        const bool has_strip = now.has_strip(job.cut, lane_index());
        auto entry = [&](uint32_t at) { return has_strip ? index[min(at, now.end_tile)] : 0; };
        tile_run tile = {entry(now.first_tile), entry(now.first_tile + 1)};
#pragma unroll 1
        for (uint32_t at = now.first_tile; at < now.end_tile; at++) {
            const uint32_t after = entry(at + 2);
            send_tiles(job, block, place, tile, policy);
            tile = {tile.end_entry, after};
            place.advance(job.weight_slots);
        }
    });
    const tile_run next_product = find_next_product(job);
    if (next_product.bytes())
        bulk_prefetch(next_product.start(job.next.matrix), next_product.bytes(), evict_normal_policy());
}

// Rows past the batch's end are left as they are in the slot, and their results are dropped.
DEVICE void feed_inputs(const product_arguments &job, const block_layout &block, uint32_t slot_bytes)
{
    if (lane_index() != 0)
        return;
    const uint64_t policy = evict_normal_policy();
    const uint32_t bytes = (block.rows + PIECE_ROWS - 1) / PIECE_ROWS * PIECE_ROWS * STAGED_RUN_COLS * sizeof(uint16_t);
    const uint32_t skipped = works_in_pairs(job.cut) ? block.worker % 2 * bytes / 2 : 0;
    ring_place place;
    each_task(job.cut, block.worker, [&](const task &now) {
        wait_for_kernel_ahead();
        fence_global_for_bulk();
#pragma unroll 1
        for (uint32_t half = 2 * now.first_tile; half < 2 * now.end_tile; half++) {
            uint64_t *full = &block.state->inputs_full[place.slot];
            barrier_wait(&block.state->inputs_empty[place.slot], place.lap ^ 1);
            barrier_arrive_expecting(full, bytes);
            uint8_t *to = block.inputs + place.slot * slot_bytes + skipped;
            const uint8_t *from =
                reinterpret_cast<const uint8_t *>(job.step.staged +
                                                  (size_t{half} * job.input_rows + block.first_row) * STAGED_RUN_COLS) +
                skipped;
            if (works_in_pairs(job.cut))
                bulk_copy_to_pair(to, from, bytes / 2, full);
            else
                bulk_copy(to, from, bytes, full, policy);
            place.advance(PRODUCT_INPUT_SLOTS);
        }
    });
}

DEVICE void feed_scales(const product_arguments &job, const block_layout &block, uint32_t warp)
{
    constexpr uint32_t WARPS = GROUP_WARPS - FINDS_SCALES;
    if (!job.step.squares)
        return;
    wait_for_kernel_ahead();
    if (leaves_partials(job.cut)) {
        find_scales(job.step, 0, job.rows, blockIdx.x * WARPS + warp, gridDim.x * WARPS, job.scales);
        return;
    }
    find_scales(job.step, block.first_row + block.own_first, block.own_end - block.own_first, warp, WARPS,
                block.state->scales);
    barrier_arrive(&block.state->scales_ready);
}

#endif
