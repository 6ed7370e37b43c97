// The warps that keep the ring full. They know every weight and KV tile that their block will want, so they run on
// across barriers, layers and tokens.
#ifndef FURL_BACKEND_CUDA_KERNELS_PRODUCER_CUH
#define FURL_BACKEND_CUDA_KERNELS_PRODUCER_CUH

#include "backend/cuda/kernels/bundles.cuh"
#include "backend/cuda/kernels/head.cuh"
#include "backend/cuda/kernels/ring_filler.cuh"

// What is left of a unit's KV tiles. Each lane holds the page of one of the next 32.
struct kv_run {
    static constexpr uint32_t PAGE_TILES = KV_PAGE_TOKENS / KV_TILE_TOKENS;

    const uint32_t *pages;
    uint32_t first_tile;
    uint32_t end_tile;
    uint32_t head_bytes;
    uint32_t page;

    DEVICE void start_at(uint32_t tile)
    {
        first_tile = tile;
        page = pages[min(tile + lane_index(), end_tile - 1) / PAGE_TILES];
    }

    DEVICE void open(const kv_layout &kv, const attention_unit &unit)
    {
        pages = unit.pages;
        end_tile = unit.first_tile + unit.tile_count;
        head_bytes = kv_head_bytes(kv, unit.kv_head);
        start_at(unit.first_tile);
    }

    DEVICE uint64_t address(const kv_layout &kv, uint64_t layer_bytes) const
    {
        const uint32_t in_head = (first_tile + lane_index()) % PAGE_TILES * kv_tile_bytes(kv);
        return reinterpret_cast<uint64_t>(kv.pages) + page * kv.page_bytes + layer_bytes + head_bytes + in_head;
    }
};

template <bool BULK>
class producer
{
    const step_arguments &args;
    const block_schedule schedule;
    ring_filler<BULK> ring;
    uint32_t at = 0;     // in the schedule, over all rounds
    loaded_bundle ahead; // entry at + lane, asked for well before it is needed

    // This block's units in this round. Every layer has the same, so the first stays open.
    uint32_t unit_begin = 0;
    uint32_t unit_end = 0;
    kv_run first_run = {};

    DEVICE void advance(uint32_t count)
    {
        at += count;
        ahead = schedule[at + lane_index()];
    }

    DEVICE void wait_for_progress(uint32_t mark) const
    {
        constexpr uint32_t NAP_NS = 32;
        deadline patience;
        for (; !__all_sync(ALL_LANES, load_acquire_shared(&block().progress) >= mark); patience.tick())
            nap(NAP_NS);
        fence_global_for_bulk();
    }

    DEVICE void open_units(uint32_t round)
    {
        unit_begin = args.work.control->first_unit[round] + blockIdx.x;
        unit_end = args.work.control->first_unit[round + 1];
        if (unit_begin < unit_end)
            first_run.open(args.kv, args.work.units[unit_begin]);
    }

    DEVICE void push_kv(uint64_t layer_bytes)
    {
        kv_run run = first_run;
        for (uint32_t unit = unit_begin; unit < unit_end;) {
            const ring_copy tiles = {run.address(args.kv, layer_bytes), 0, kv_tile_bytes(args.kv), at};
            const uint32_t count = min(run.end_tile - run.first_tile, 32U);
            if (run.first_tile + count < run.end_tile)
                run.start_at(run.first_tile + count);
            else if ((unit += gridDim.x) < unit_end)
                run.open(args.kv, args.work.units[unit]);
            ring.push(tiles, count);
        }
    }

    DEVICE void push_round(uint32_t round)
    {
        if (args.parts & 1U << PART_ATTEND)
            open_units(round);
        for (const uint32_t end = at + schedule.length; at < end;) {
            const loaded_bundle own = ahead;
            const uint32_t stops = __ballot_sync(ALL_LANES, own.is_kv() || at + lane_index() >= end);
            const uint32_t weights = stops ? __ffs(stops) - 1 : 32;
            const ring_copy bundles = {own.address, own.ends, own.bytes(), at + lane_index() + 1};
            advance(max(weights, 1U));
            if (weights > 0) {
                ring.push(bundles, weights);
                continue;
            }
            if (!attend_stores_kv(args) && unit_begin < unit_end)
                wait_for_progress(progress_mark(args, round, __shfl_sync(ALL_LANES, own.kv_phase(), 0), true));
            push_kv(__shfl_sync(ALL_LANES, own.address, 0));
        }
    }

  public:
    DEVICE producer(const step_arguments &arguments, uint32_t index)
        : args(arguments), schedule(arguments), ring(arguments, index)
    {
    }

    DEVICE void run()
    {
        if (schedule.length == 0)
            return;
        advance(0);
        for (uint32_t round = 0;; round++) {
            push_round(round);
            if (!args.loops || args.end_phase != args.phase_count)
                break;
            // By PICK, every block has stored this round's KV, and it is settled whether another round follows.
            wait_for_progress(progress_mark(args, round, args.phase_count - 1, false));
            if (__any_sync(ALL_LANES, round + 1 >= load_acquire(&args.work.control->rounds)))
                break;
        }
        ring.finish();
    }
};

#endif
