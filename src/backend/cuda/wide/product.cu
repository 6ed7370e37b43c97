// A matrix product for many rows. Tiles stream into shared memory as they are stored, and each consumer warp decodes
// its strip's into wgmma's register operand. The batch's rows are the other operand, which all warps share.
#include "backend/cuda/kernels/tile.cuh"
#include "backend/cuda/wide/finish.cuh"

// As many consumer warpgroups as there are registers for.
template <uint32_t ROWS>
constexpr int MAX_GROUPS = ROWS <= 64    ? 4
                           : ROWS <= 128 ? 3
                                         : 2;

#if HAS_WGMMA

namespace
{

constexpr uint32_t MAX_TILE_ROWS = 256;
constexpr uint32_t MAX_WEIGHT_SLOTS = PRODUCT_MAX_WEIGHT_SLOTS;
constexpr uint32_t HALF_STEPS = TILE_STEPS / 2;
constexpr uint32_t FEEDER_REGISTERS = 56;
constexpr uint32_t NO_RANK = UINT32_MAX;
static_assert(uint32_t{STAGED_RUN_COLS} == GPU_HALF_COLS, "a slot of inputs goes with half of a tile");

enum feeder_warp : uint32_t { FEEDS_WEIGHTS, FEEDS_INPUTS, FINDS_SCALES };

struct control {
    uint64_t weights_full[PRODUCT_MAX_GROUPS][MAX_WEIGHT_SLOTS];
    uint64_t weights_empty[PRODUCT_MAX_GROUPS][MAX_WEIGHT_SLOTS];
    uint64_t inputs_full[PRODUCT_INPUT_SLOTS];
    uint64_t inputs_empty[PRODUCT_INPUT_SLOTS];
    uint64_t scales_ready;
    alignas(8) float scales[MAX_TILE_ROWS];
    uint32_t tile_notes[MAX_WEIGHT_SLOTS][PRODUCT_MAX_GROUPS * GROUP_WARPS]; // bytes | mode, or 0 for no strip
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

DEVICE void prepare_barriers(control &state, uint32_t groups, bool paired)
{
    const uint32_t n = threadIdx.x;
    if (n < PRODUCT_MAX_GROUPS * MAX_WEIGHT_SLOTS) {
        barrier_init(&state.weights_full[n / MAX_WEIGHT_SLOTS][n % MAX_WEIGHT_SLOTS], GROUP_WARPS);
        barrier_init(&state.weights_empty[n / MAX_WEIGHT_SLOTS][n % MAX_WEIGHT_SLOTS], GROUP_WARPS);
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

DEVICE tile_run find_next_product(const product_arguments &job)
{
    if (job.next_tiles == 0 || blockIdx.x >= job.next.workers)
        return {};
    const task first(job.next, blockIdx.x);
    if (!first.has_strip(job.next, lane_index()))
        return {};
    const uint32_t *index = first.index(job.next, lane_index());
    return {index[first.first_tile], index[min(first.first_tile + job.next_tiles, first.end_tile)]};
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
    const uint64_t policy = job.row_tiles.value == 1 ? evict_first_policy() : evict_normal_policy();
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

template <uint32_t ROWS>
struct consumer {
    static constexpr uint32_t PIECES = ROWS / PIECE_ROWS;
    static constexpr uint32_t INPUT_SLOT_BYTES = ROWS * STAGED_RUN_COLS * sizeof(uint16_t);

    const product_arguments &job;
    const block_layout &block;
    const uint32_t warp;
    uint32_t told_rank = NO_RANK; // the block that this lane tells when the warp is done with a slot of inputs
    ring_place weights;
    ring_place inputs;
    float sums[4 * PIECES];

    DEVICE consumer(const product_arguments &arguments, const block_layout &layout, uint32_t number)
        : job(arguments), block(layout), warp(number)
    {
        if (lane_index() <= works_in_pairs(job.cut))
            told_rank = blockIdx.x % job.cut.cluster_blocks ^ lane_index();
    }

    DEVICE uint8_t *overlay() const
    {
        return block.overlays + warp * TILE_WEIGHTS;
    }

    // A warp with no strip multiplies zeros, since its warpgroup cannot go on without it.
    DEVICE void take_tile(uint32_t across_index, tile_fragments &out)
    {
        barrier_wait(&block.state->weights_full[warp / GROUP_WARPS][weights.slot], weights.lap);
        const uint32_t note = uniform(block.state->tile_notes[weights.slot][warp]);
        const stored_tile tile = {block.weights + (weights.slot * job.cut.task_strips + warp) * GPU_TILE_RAW_BYTES,
                                  note & ~uint32_t{INDEX_MODE_MASK}, note & INDEX_MODE_MASK,
                                  tile_is_whole(job.cut.matrix.cols, across_index)};
        if (note)
            decode_tile(tile, overlay(), out);
        else
            clear_steps<0>(out);
        warp_arrive(&block.state->weights_empty[warp / GROUP_WARPS][weights.slot]);
        weights.advance(job.weight_slots);
        if (!tile.whole)
            clear_steps<HALF_STEPS>(out);
    }

    template <uint32_t FIRST>
    static DEVICE void clear_steps(tile_fragments &out)
    {
#pragma unroll
        for (uint32_t n = 4 * FIRST; n < 4 * TILE_STEPS; n++)
            out[n / 4][n % 4] = 0;
        pin_registers(out);
    }

    DEVICE void release_inputs(uint32_t slot) const
    {
        if (told_rank != NO_RANK)
            barrier_arrive_in_block(&block.state->inputs_empty[slot], told_rank);
    }

    DEVICE void multiply(tile_fragments &tile)
    {
        constexpr uint32_t MATRIX_BYTES = 128;
        uint32_t slots[2];
        pin_registers(tile);
#pragma unroll
        for (uint32_t half = 0; half < 2; half++) {
            slots[half] = inputs.slot;
            barrier_wait(&block.state->inputs_full[inputs.slot], inputs.lap);
            const uint64_t operand = describe_operand(block.inputs + inputs.slot * INPUT_SLOT_BYTES, MATRIX_BYTES,
                                                      STAGED_RUN_COLS / 8 * MATRIX_BYTES);
            inputs.advance(PRODUCT_INPUT_SLOTS);
            warpgroup_fence();
#pragma unroll
            for (uint32_t step = 0; step < HALF_STEPS; step++)
                warpgroup_mma<true>(sums, tile[half * HALF_STEPS + step], operand + step * 2 * MATRIX_BYTES / 16, true);
            warpgroup_commit();
        }
        warpgroup_wait<1>();
        release_inputs(slots[0]);
        warpgroup_wait<0>();
        pin_registers(sums);
        release_inputs(slots[1]);
    }

    // Pinned, so that what is worked out from it for the results does not hold registers during the products.
    DEVICE uint32_t first_row() const
    {
        uint32_t row = block.first_row;
        pin_register(row);
        return row;
    }

    DEVICE float4 sums_of(uint32_t n) const
    {
        return make_float4(sums[4 * n], sums[4 * n + 1], sums[4 * n + 2], sums[4 * n + 3]);
    }

    DEVICE void write_partials(const task &now) const
    {
        const uint32_t pieces = (job.rows + PIECE_ROWS - 1) / PIECE_ROWS;
        const size_t strip = size_t{now.split} * job.cut.matrix.strips + now.first_strip + warp;
        float4 *out = reinterpret_cast<float4 *>(job.partials) + (strip * pieces + block.first_row / PIECE_ROWS) * 32;
#pragma unroll
        for (uint32_t n = 0; n < PIECES; n++)
            if (n * PIECE_ROWS < block.rows)
                out[n * 32 + lane_index()] = sums_of(n);
    }

    template <bool GATED>
    DEVICE void write_results(const task &now) const
    {
        constexpr uint32_t BATCH = ROWS > 128 ? 8 : 4; // pieces whose residuals are loaded together
        const strip_finisher<GATED> out(job.step, job.output, now.first_strip + warp, first_row(), job.rows);
        const float *scales = job.step.squares ? block.state->scales : nullptr;
        if (scales)
            barrier_wait(&block.state->scales_ready, 0);
#pragma unroll
        for (uint32_t first = 0; first < PIECES; first += BATCH) {
            piece old[BATCH];
            out.load_residuals(first * PIECE_ROWS, old);
#pragma unroll
            for (uint32_t n = 0; n < BATCH; n++) {
                const uint32_t further = (first + n) * PIECE_ROWS;
                out.write(further, piece_of(sums_of(first + n)), load_pair(scales, further + lane_index() % 4 * 2, 1),
                          old[n]);
            }
        }
    }

    template <bool GATED>
    DEVICE void finish_share(const task &now, const float4 *parked) const
    {
        constexpr uint32_t BATCH = ROWS > 64 ? 4 : 2;
        const strip_finisher<GATED> out(job.step, job.output, now.first_strip + warp, first_row() + block.own_first,
                                        block.first_row + block.own_end);
        const float *scales = job.step.squares ? block.state->scales : nullptr;
        piece old[BATCH];
        out.load_residuals(0, old);
        cluster_wait();
        if (scales)
            barrier_wait(&block.state->scales_ready, 0);
#pragma unroll 1
        for (uint32_t further = 0; block.own_first + further < block.own_end; further += BATCH * PIECE_ROWS) {
            const uint32_t row = block.own_first + further;
            piece all[BATCH];
            const auto find = [&](uint32_t split) { return in_cluster_block(parked + row / PIECE_ROWS * 32, split); };
            sum_splits(job.cut.splits.value, (block.own_end - row + PIECE_ROWS - 1) / PIECE_ROWS, find, all);
#pragma unroll
            for (uint32_t n = 0; n < BATCH; n++) {
                const uint32_t at = further + n * PIECE_ROWS;
                out.write(at, all[n], load_pair(scales, at + lane_index() % 4 * 2, 1), old[n]);
            }
            out.load_residuals(further + BATCH * PIECE_ROWS, old);
        }
    }

    // Each block parks its sums where its rings were, and finishes a share of the rows from all the blocks' sums.
    DEVICE void sum_in_cluster(const task &now) const
    {
        static_assert(MAX_GROUPS<ROWS> * GROUP_WARPS * (int{PIECES * PIECE_BYTES} - 2 * GPU_TILE_RAW_BYTES) <=
                      int{PRODUCT_INPUT_SLOTS * INPUT_SLOT_BYTES});
        float4 *parked = reinterpret_cast<float4 *>(block.weights) + warp * PIECES * 32 + lane_index();
        const bool has_strip = now.has_strip(job.cut, warp);
        meet(1, block.groups * GROUP_THREADS);
#pragma unroll
        for (uint32_t n = 0; n < PIECES; n++)
            if (has_strip)
                parked[n * 32] = sums_of(n);
        cluster_arrive<true>();
        if (!has_strip)
            cluster_wait();
        else if (job.step.finish == LINEAR_GATE_SILU)
            finish_share<true>(now, parked);
        else
            finish_share<false>(now, parked);
    }

    DEVICE void run_task(const task &now)
    {
#pragma unroll
        for (uint32_t n = 0; n < 4 * PIECES; n++)
            sums[n] = 0;
        pin_registers(sums);
#pragma unroll 1
        for (uint32_t at = now.first_tile; at < now.end_tile; at++) {
            tile_fragments tile;
            take_tile(at, tile);
            multiply(tile);
        }
        wait_for_kernel_ahead();
        if (sums_in_cluster(job.cut))
            sum_in_cluster(now);
        else if (!now.has_strip(job.cut, warp))
            return;
        else if (leaves_partials(job.cut))
            write_partials(now);
        else if (job.step.finish == LINEAR_GATE_SILU)
            write_results<true>(now);
        else
            write_results<false>(now);
    }

    DEVICE void run()
    {
        if (warp < job.cut.task_strips)
            clear_overlay(overlay());
        if (job.spans.lanes)
            wait_for_kernel_ahead();
        begin_span(job.spans);
        each_task(job.cut, block.worker, [&](const task &now) { run_task(now); });
        // The rest of a cluster may still use this block's shared memory, which ends with it.
        if (job.cut.cluster_blocks.value > 1) {
            __syncwarp();
            cluster_arrive<false>();
            cluster_wait();
        }
        end_span(job.spans);
    }
};

} // namespace

#endif

template <uint32_t ROWS>
static __global__ __launch_bounds__((MAX_GROUPS<ROWS> + 1) * GROUP_THREADS,
                                    1) void product([[maybe_unused]] const __grid_constant__ product_arguments job)
{
#if HAS_WGMMA
    // What a consumer has once the feeders have given theirs up, or 0 if its even share will do.
    constexpr uint32_t REGISTERS = MAX_GROUPS<ROWS> > 2 ? 0 : 224;
    static_assert(ROWS <= MAX_TILE_ROWS && MAX_GROUPS<ROWS> <= PRODUCT_MAX_GROUPS);
    let_next_kernel_start();
    const block_layout block(job, ROWS);
    prepare_barriers(*block.state, block.groups, works_in_pairs(job.cut));
    const uint32_t warp = warp_index();
    if (warp < block.groups * GROUP_WARPS) {
        if constexpr (REGISTERS != 0)
            take_registers<REGISTERS>();
        consumer<ROWS>(job, block, warp).run();
    } else {
        if constexpr (REGISTERS != 0)
            give_up_registers<FEEDER_REGISTERS>();
        if (warp % GROUP_WARPS == FEEDS_WEIGHTS)
            feed_weights(job, block);
        else if (warp % GROUP_WARPS == FEEDS_INPUTS)
            feed_inputs(job, block, consumer<ROWS>::INPUT_SLOT_BYTES);
        else
            feed_scales(job, block, warp % GROUP_WARPS - FINDS_SCALES);
    }
#else
    __trap();
#endif
}

template <uint32_t ROWS>
static product_variant variant_of()
{
    return {kernel_handle<product<ROWS>>(), ROWS, MAX_GROUPS<ROWS>};
}

product_variant product_kernel(uint32_t variant)
{
    const product_variant variants[PRODUCT_VARIANTS] = {
        variant_of<32>(), variant_of<64>(), variant_of<128>(), variant_of<192>(), variant_of<256>(),
    };
    return variants[variant];
}
