// The warp that keeps the ring full. It knows every weight and KV tile that its block will want, so it runs on across
// barriers, layers and tokens.
#ifndef FURL_BACKEND_CUDA_KERNELS_PRODUCER_CUH
#define FURL_BACKEND_CUDA_KERNELS_PRODUCER_CUH

#include "backend/cuda/kernels/block.cuh"
#include "backend/cuda/kernels/head.cuh"
#include "codec/gpu_tile.h"

// A bulk copy needs its issuer's arrival. cp.async needs each lane's, and one more for the item's description.
template <bool BULK>
constexpr uint32_t FULL_ARRIVALS = BULK ? 1 : 33;

struct loaded_bundle {
    uint64_t address;
    uint64_t ends;

    DEVICE bool is_kv() const
    {
        return (ends & 0xffff) == 0;
    }

    DEVICE uint32_t kv_phase() const
    {
        return ends >> 16 & 0xffff;
    }

    DEVICE uint32_t bytes() const
    {
        return static_cast<uint32_t>(ends >> (48 + INDEX_MODE_BITS)) * GPU_TILE_UNIT_BYTES;
    }
};
static_assert(sizeof(loaded_bundle) == sizeof(bundle));

// Walks the block's schedule round and round. The lanes hold the next 33 to 64 entries, so reading one never waits.
class schedule_cursor
{
    const loaded_bundle *entries;
    loaded_bundle near;
    loaded_bundle far;

    DEVICE loaded_bundle load(uint32_t first) const
    {
        return entries[(first + lane_index()) % length];
    }

  public:
    uint32_t length;
    uint32_t at = 0;

    DEVICE schedule_cursor(const bundle *first, uint32_t count)
        : entries(reinterpret_cast<const loaded_bundle *>(first)), length(count)
    {
        near = load(0);
        far = load(32);
    }

    DEVICE loaded_bundle look(uint32_t index) const
    {
        loaded_bundle mine = near;
        if (index / 32 != at / 32)
            mine = far;
        return {__shfl_sync(ALL_LANES, mine.address, index % 32), __shfl_sync(ALL_LANES, mine.ends, index % 32)};
    }

    DEVICE void advance()
    {
        if (++at % 32 != 0)
            return;
        near = far;
        far = load(at + 32);
    }
};

// A unit's KV tiles. Each lane holds one of the next 32 pages.
struct kv_run {
    const uint32_t *pages;
    uint32_t first_tile;
    uint32_t end_tile;
    uint32_t head_bytes;
    uint32_t page;

    static constexpr uint32_t PAGE_TILES = KV_PAGE_TOKENS / KV_TILE_TOKENS;

    DEVICE void load_pages(uint32_t tile)
    {
        page = pages[min(tile / PAGE_TILES + lane_index(), (end_tile - 1) / PAGE_TILES)];
    }

    DEVICE void open(const kv_layout &kv, const attention_unit &unit)
    {
        pages = unit.pages;
        first_tile = unit.first_tile;
        end_tile = first_tile + unit.tile_count;
        head_bytes = kv_head_bytes(kv, unit.kv_head);
        load_pages(first_tile);
    }
};

template <bool BULK>
class producer
{
    const step_arguments &args;
    schedule_cursor cursor;
    const uint64_t policy = evict_first_policy(); // so that activations stay in L2

    // The same in every lane. The running totals wrap harmlessly.
    uint32_t issued = 0;
    uint32_t offset = 0;
    uint32_t travelled = 0; // round the ring, with the gaps
    uint32_t requested = 0;
    uint32_t prefetched = 0; // the cursor's index up to which L2 has been asked
    uint32_t last_request = 0;
    uint32_t request_cycles = 0;

    // About the last item in this lane's slot.
    uint32_t item = 0;
    uint32_t travelled_before = 0;
    uint32_t requested_before = 0;
    bool held = false;
    bool flying = false;

    DEVICE void note_request(uint32_t bytes)
    {
        last_request = cycles();
        request_cycles = bytes * args.cycles_per_kib / 1024;
    }

    // While consumers are held up and the ring is full, the bus can go on into L2. Once begun, this must continue
    // until the ring has caught up, or the bus would idle then instead. A prefetch reports no end, so the clock paces
    // it.
    DEVICE void prefetch(bool ring_is_full)
    {
#if HAS_HOPPER
        if (!BULK || !(ring_is_full || prefetched > cursor.at))
            return;
        uint32_t index = max(prefetched, cursor.at);
        if (index - cursor.at >= args.prefetch_bundles ||
            !__all_sync(ALL_LANES, cycles() - last_request >= request_cycles))
            return;
        loaded_bundle next = cursor.look(index);
        prefetched = index + 1;
        if (next.is_kv())
            return;
        if (lane_index() == 0)
            bulk_prefetch(reinterpret_cast<const void *>(next.address), next.bytes(), policy);
        note_request(next.bytes());
#endif
        (void)ring_is_full;
    }

    // The ring is deep, but little is in flight at once: a long queue would delay the barriers' own traffic.
    DEVICE void wait_for_room(uint32_t span, uint32_t bytes)
    {
        const bool in_the_way =
            held && (travelled + span - travelled_before > args.ring_bytes || issued - item >= RING_MAX_HELD);
        bool waiting = in_the_way || (flying && requested + bytes - requested_before > args.in_flight_bytes);
        held = held && !in_the_way;
        flying = flying && !waiting;
        uint64_t *barrier = (in_the_way ? block().empty : block().full) + lane_index();
        deadline patience;
        for (;;) {
            waiting = waiting && !barrier_test(barrier, item / RING_SLOTS % 2);
            prefetch(__any_sync(ALL_LANES, waiting && in_the_way));
            if (!__any_sync(ALL_LANES, waiting))
                break;
            patience.tick();
        }
        __syncwarp();
    }

    DEVICE void push(uint64_t address, uint32_t bytes, uint64_t ends)
    {
        // A line of global memory lands on one line of shared memory.
        const uint32_t skew = address % RING_ALIGNMENT;
        const uint32_t span = (skew + bytes + RING_ALIGNMENT - 1) / RING_ALIGNMENT * RING_ALIGNMENT;
        if (offset + span > args.ring_bytes) {
            travelled += args.ring_bytes - offset;
            offset = 0;
        }
        wait_for_room(span, bytes);

        const uint32_t slot = issued % RING_SLOTS;
        const uint32_t start = args.ring_at + offset + skew;
        const uint8_t *from = reinterpret_cast<const uint8_t *>(address);
        uint64_t *full = &block().full[slot];
        if (lane_index() == slot) {
            item = issued;
            travelled_before = travelled;
            requested_before = requested;
            held = true;
            flying = true;
            block().items[slot] = {ends, start};
            if (!BULK)
                barrier_arrive(full);
#if HAS_HOPPER
            if (BULK) {
                barrier_arrive_expecting(full, bytes);
                bulk_copy(shared_memory() + start, from, bytes, full, policy);
            }
#endif
        }
        if (!BULK) {
#pragma unroll 4
            for (uint32_t at = lane_index() * 16; at < bytes; at += 32 * 16)
                copy_16_bytes(shared_memory() + start + at, from + at, policy);
            barrier_arrive_after_copies(full);
        }
        issued++;
        offset += span;
        travelled += span;
        requested += bytes;
        if (prefetched <= cursor.at)
            note_request(bytes);
    }

    DEVICE void wait_for_progress(uint32_t mark)
    {
        deadline patience;
        while (!__all_sync(ALL_LANES, load_acquire_shared(&block().progress) >= mark)) {
            prefetch(true);
            patience.tick();
        }
        fence_global_for_bulk();
    }

    DEVICE void push_kv(kv_run run, uint64_t layer_bytes)
    {
        const uint32_t tile_bytes = kv_tile_bytes(args.kv);
        const uint64_t head = reinterpret_cast<uint64_t>(args.kv.pages) + layer_bytes + run.head_bytes;
        for (uint32_t tile = run.first_tile; tile < run.end_tile; tile++) {
            uint32_t nth_page = tile / kv_run::PAGE_TILES - run.first_tile / kv_run::PAGE_TILES;
            uint32_t page = __shfl_sync(ALL_LANES, run.page, nth_page % 32);
            if (nth_page % 32 == 31 && (tile + 1) % kv_run::PAGE_TILES == 0)
                run.load_pages(tile + 1);
            push(head + page * args.kv.page_bytes + tile % kv_run::PAGE_TILES * tile_bytes, tile_bytes, 0);
        }
    }

    DEVICE void push_round(uint32_t round)
    {
        uint32_t unit_begin = 0;
        uint32_t unit_end = 0;
        kv_run first_run = {};
        if (args.parts & 1U << PART_ATTEND) {
            unit_begin = args.work.control->first_unit[round] + blockIdx.x;
            unit_end = args.work.control->first_unit[round + 1];
            if (unit_begin < unit_end)
                first_run.open(args.kv, args.work.units[unit_begin]);
        }
        for (uint32_t n = 0; n < cursor.length; n++, cursor.advance()) {
            const loaded_bundle next = cursor.look(cursor.at);
            if (!next.is_kv()) {
                push(next.address, next.bytes(), next.ends);
                continue;
            }
            if (!attend_stores_kv(args) && unit_begin < unit_end)
                wait_for_progress(progress_mark(args, round, next.kv_phase(), true));
            kv_run run = first_run;
            for (uint32_t unit = unit_begin; unit < unit_end; unit += gridDim.x) {
                if (unit != unit_begin)
                    run.open(args.kv, args.work.units[unit]);
                push_kv(run, next.address);
            }
        }
    }

  public:
    DEVICE producer(const step_arguments &arguments, const bundle *first, uint32_t count)
        : args(arguments), cursor(first, count)
    {
    }

    DEVICE void run()
    {
        for (uint32_t round = 0;; round++) {
            push_round(round);
            if (!args.loops || args.end_phase != args.phase_count)
                break;
            // By the head, this round's KV is stored and it is settled whether another round follows.
            wait_for_progress(progress_mark(args, round, args.phase_count - 2, false));
            if (__any_sync(ALL_LANES, round + 1 >= load_acquire(&args.work.control->rounds)))
                break;
        }
        if (flying)
            barrier_wait(&block().full[lane_index()], item / RING_SLOTS % 2);
    }
};

template <bool BULK>
DEVICE void produce(const step_arguments &args)
{
    if (!(args.parts & (1U << PART_LINEAR | 1U << PART_ATTEND)))
        return;
    const uint32_t *at = args.schedule_at + blockIdx.x * (args.phase_count + 1);
    const uint32_t first = at[args.first_phase];
    const uint32_t count = at[args.end_phase] - first;
    if (count > 0)
        producer<BULK>(args, args.schedule + first, count).run();
}

#endif
