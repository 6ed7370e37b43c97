// A chunk is put together in shared memory, so that only whole lines cross the link.
#include "backend/cuda/kernels/page_kernels.h"

#include "backend/cuda/kernels/warp.cuh"

namespace
{

constexpr uint32_t WARPS = PAGE_THREADS / 32;
constexpr uint32_t MOST_RUNS = PAGE_CHUNK_BYTES / PAGE_RUN_BYTES;
constexpr uint32_t WARP_RUNS = MOST_RUNS / WARPS;
constexpr uint32_t ESCAPE = 7;

struct alignas(16) chunk_memory {
    uint8_t tops[MOST_RUNS];
    uint16_t escapes_before[MOST_RUNS];
    uint8_t rest[PAGE_CHUNK_BYTES - 3 * MOST_RUNS];
    uint32_t escape_counts[MOST_RUNS]; // these two are not saved
    chunk_place place;
};
static_assert(sizeof(chunk_memory) <= PAGE_SHARED_BYTES && MOST_RUNS == 32);

DEVICE uint32_t chunk_index()
{
    return blockIdx.x / 2;
}

// This block's chunk. A lane has eight neighbouring values of a run.
struct chunk {
    chunk_memory &memory = *reinterpret_cast<chunk_memory *>(shared_memory());
    uint4 *values;
    uint32_t raw_bytes;
    uint32_t runs;

    DEVICE explicit chunk(const page_ends &ends)
    {
        const uint64_t first = uint64_t{chunk_index()} * PAGE_CHUNK_BYTES;
        values = reinterpret_cast<uint4 *>(ends.page + first);
        raw_bytes = static_cast<uint32_t>(min(ends.page_bytes - first, uint64_t{PAGE_CHUNK_BYTES}));
        runs = raw_bytes / PAGE_RUN_BYTES;
    }

    DEVICE uint2 &low_bytes(uint32_t run) const
    {
        return reinterpret_cast<uint2 *>(memory.rest)[run * 32 + lane_index()];
    }

    DEVICE uint32_t &codes(uint32_t run) const
    {
        return reinterpret_cast<uint32_t *>(memory.rest + runs * 256)[run * 32 + lane_index()];
    }

    // Even a damaged chunk stays within its memory.
    DEVICE uint8_t &escape(uint32_t n) const
    {
        return memory.rest[min(runs * 384 + n, uint32_t{sizeof memory.rest - 1})];
    }

    DEVICE uint32_t packed_bytes(uint32_t escapes) const
    {
        return (3 * MOST_RUNS + runs * 384 + escapes + PAGE_LINE_BYTES - 1) / PAGE_LINE_BYTES * PAGE_LINE_BYTES;
    }
};

DEVICE void copy_by_block(void *to, const void *from, uint32_t bytes)
{
    uint4 held[PAGE_CHUNK_BYTES / 16 / PAGE_THREADS] = {};
#pragma unroll
    for (uint32_t n = 0; n < sizeof held / 16; n++)
        if ((n * PAGE_THREADS + threadIdx.x) * 16 < bytes)
            held[n] = static_cast<const uint4 *>(from)[n * PAGE_THREADS + threadIdx.x];
#pragma unroll
    for (uint32_t n = 0; n < sizeof held / 16; n++)
        if ((n * PAGE_THREADS + threadIdx.x) * 16 < bytes)
            static_cast<uint4 *>(to)[n * PAGE_THREADS + threadIdx.x] = held[n];
}

DEVICE uint32_t count_escapes(uint32_t codes)
{
    return __popc(codes & codes >> 1 & codes >> 2 & 0x11111111);
}

// A lane's share of a run.
struct split_values {
    uint2 low;
    uint64_t high;
    uint32_t top;
    uint32_t codes;

    DEVICE uint32_t magnitude(uint32_t n) const
    {
        return static_cast<uint32_t>(high >> 8 * n) & 0x7f;
    }

    DEVICE void split(uint4 values)
    {
        low = make_uint2(__byte_perm(values.x, values.y, 0x6420), __byte_perm(values.z, values.w, 0x6420));
        high = uint64_t{__byte_perm(values.z, values.w, 0x7531)} << 32 | __byte_perm(values.x, values.y, 0x7531);
        top = 0;
#pragma unroll
        for (uint32_t n = 0; n < 8; n++)
            top = max(top, magnitude(n));
        top = lanes_max(top);
        codes = 0;
#pragma unroll
        for (uint32_t n = 0; n < 8; n++)
            codes |= (min(top - magnitude(n), ESCAPE) | (static_cast<uint32_t>(high >> (8 * n + 4)) & 8)) << 4 * n;
    }

    DEVICE void write(const chunk &own, uint32_t run, uint32_t escapes_before) const
    {
        own.low_bytes(run) = low;
        own.codes(run) = codes;
        own.memory.tops[run] = static_cast<uint8_t>(top);
        own.memory.escapes_before[run] = static_cast<uint16_t>(escapes_before);
        uint32_t next = escapes_before + lanes_running_sum(count_escapes(codes)) - count_escapes(codes);
#pragma unroll
        for (uint32_t n = 0; n < 8; n++)
            if ((codes >> 4 * n & 7) == ESCAPE)
                own.escape(next++) = static_cast<uint8_t>(magnitude(n));
    }
};

DEVICE uint4 join_values(const chunk &own, uint32_t run)
{
    const uint32_t codes = own.codes(run);
    uint32_t next = own.memory.escapes_before[run] + lanes_running_sum(count_escapes(codes)) - count_escapes(codes);
    uint32_t high[2] = {};
#pragma unroll
    for (uint32_t n = 0; n < 8; n++) {
        const uint32_t code = codes >> 4 * n & 15;
        const uint32_t magnitude = code % 8 == ESCAPE ? own.escape(next++) : own.memory.tops[run] - code % 8;
        high[n / 4] |= ((magnitude & 0x7f) | (code & 8) << 4) << n % 4 * 8;
    }
    const uint2 low = own.low_bytes(run);
    return make_uint4(__byte_perm(low.x, high[0], 0x5140), __byte_perm(low.x, high[0], 0x7362),
                      __byte_perm(low.y, high[1], 0x5140), __byte_perm(low.y, high[1], 0x7362));
}

DEVICE void save_chunk(const page_arguments &args)
{
    const chunk own(args.leaving);
    const uint32_t first_run = warp_index() * WARP_RUNS;
    // The padding is saved too, and must not hold what another kernel left here.
    for (uint32_t at = threadIdx.x; at < PAGE_CHUNK_BYTES / 16; at += PAGE_THREADS)
        reinterpret_cast<uint4 *>(&own.memory)[at] = make_uint4(0, 0, 0, 0);
    split_values parts[WARP_RUNS];
#pragma unroll
    for (uint32_t n = 0; n < WARP_RUNS; n++) {
        const uint32_t run = first_run + n;
        parts[n].split(run < own.runs ? own.values[run * 32 + lane_index()] : make_uint4(0, 0, 0, 0));
        own.memory.escape_counts[run] = lanes_sum(count_escapes(parts[n].codes));
    }
    __syncthreads();

    const uint32_t count = own.memory.escape_counts[lane_index()];
    const uint32_t through = lanes_running_sum(count);
    const uint32_t bytes = min(own.packed_bytes(__shfl_sync(ALL_LANES, through, 31)), own.raw_bytes);
    if (threadIdx.x == 0) {
        own.memory.place = {atomicAdd(args.lines_used, bytes / PAGE_LINE_BYTES), bytes};
        args.leaving.places[chunk_index()] = own.memory.place;
        if (chunk_index() == 0)
            *args.next_lines_used = 0;
    }
#pragma unroll
    for (uint32_t n = 0; n < WARP_RUNS; n++)
        if (bytes < own.raw_bytes && first_run + n < own.runs)
            parts[n].write(own, first_run + n, __shfl_sync(ALL_LANES, through - count, first_run + n));
    __syncthreads();
    uint8_t *to = args.leaving.chunks + uint64_t{own.memory.place.start} * PAGE_LINE_BYTES;
    if (bytes < own.raw_bytes)
        copy_by_block(to, &own.memory, bytes);
    else
        copy_by_block(to, own.values, bytes);
}

DEVICE void restore_chunk(const page_ends &ends)
{
    const chunk own(ends);
    if (threadIdx.x == 0)
        own.memory.place = ends.places[chunk_index()];
    __syncthreads();
    const uint8_t *from = ends.chunks + uint64_t{own.memory.place.start} * PAGE_LINE_BYTES;
    const uint32_t bytes = own.memory.place.bytes;
    if (bytes == own.raw_bytes) {
        copy_by_block(own.values, from, bytes);
        return;
    }
    copy_by_block(&own.memory, from, bytes);
    __syncthreads();
    for (uint32_t run = warp_index(); run < own.runs; run += WARPS)
        own.values[run * 32 + lane_index()] = join_values(own, run);
}

__global__ __launch_bounds__(PAGE_THREADS) void move_pages(const __grid_constant__ page_arguments args)
{
    const uint64_t first = uint64_t{chunk_index()} * PAGE_CHUNK_BYTES;
    if (blockIdx.x % 2 == 0 && first < args.leaving.page_bytes)
        save_chunk(args);
    else if (blockIdx.x % 2 == 1 && first < args.coming.page_bytes)
        restore_chunk(args.coming);
}

} // namespace

const void *move_pages_kernel(void)
{
    return kernel_handle<move_pages>();
}
