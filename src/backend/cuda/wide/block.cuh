// What the blocks of these kernels share: rings of slots, and trace spans.
#ifndef FURL_BACKEND_CUDA_WIDE_BLOCK_CUH
#define FURL_BACKEND_CUDA_WIDE_BLOCK_CUH

#include "backend/cuda/kernels/ptx_wgmma.cuh"
#include "backend/cuda/kernels/warp.cuh"
#include "backend/cuda/wide/kernels.h"

// A slot's `full` barrier is waited for with `lap`, and its `empty` one with lap ^ 1, which passes at once at first.
struct ring_place {
    uint32_t slot = 0;
    uint32_t lap = 0;

    DEVICE void advance(uint32_t slots)
    {
        if (++slot == slots) {
            slot = 0;
            lap ^= 1;
        }
    }
};

// For a value that every lane has: the shuffle lets the compiler keep it, and loops over it, in uniform registers.
DEVICE uint32_t uniform(uint32_t value)
{
    return __shfl_sync(ALL_LANES, value, 0);
}

DEVICE void warp_arrive(uint64_t *barrier)
{
    if (lane_index() == 0)
        barrier_arrive(barrier);
}

#if HAS_WGMMA
template <class T, uint32_t COUNT>
DEVICE void pin_registers(T (&values)[COUNT])
{
#pragma unroll
    for (uint32_t n = 0; n < COUNT; n++)
        if constexpr (sizeof(T) == sizeof(uint32_t))
            pin_register(values[n]);
        else
            pin_registers(values[n]);
}
#endif

// For kernels whose warps share nothing.
DEVICE uint32_t grid_warp()
{
    return blockIdx.x * (blockDim.x / 32) + warp_index();
}

DEVICE uint32_t grid_warps()
{
    return gridDim.x * (blockDim.x / 32);
}

// A span lasts until the last block that shares its lane has ended, in this kernel or in a later one of the step.
DEVICE void end_span(const span_row &spans)
{
    if (spans.lanes && threadIdx.x == 0)
        atomicMax(reinterpret_cast<unsigned long long *>(&spans.lanes[blockIdx.x % spans.lane_count].end),
                  static_cast<unsigned long long>(nanoseconds()));
}

DEVICE void begin_span(const span_row &spans)
{
    if (spans.lanes && threadIdx.x == 0 && blockIdx.x < spans.lane_count && spans.lanes[blockIdx.x].start == 0) {
        spans.lanes[blockIdx.x].start = nanoseconds();
        end_span(spans);
    }
}

#endif
