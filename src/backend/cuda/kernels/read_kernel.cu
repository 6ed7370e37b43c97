#include "backend/cuda/kernels/read_kernel.h"

#include "backend/cuda/kernels/ptx.cuh"

namespace
{

__global__ __launch_bounds__(READ_THREADS) void read_memory(const __grid_constant__ read_arguments args)
{
    const size_t first_byte = static_cast<size_t>(blockIdx.x % args.memory_blocks) * READ_BLOCK_BYTES;
    const uint4 *words = reinterpret_cast<const uint4 *>(args.memory + first_byte) + threadIdx.x;
    uint32_t mixed = 0;
#pragma unroll
    for (uint32_t n = 0; n < READ_THREAD_LOADS; n++) {
        const uint4 four = __ldcs(words + n * READ_THREADS);
        mixed ^= four.x ^ four.y ^ four.z ^ four.w;
    }
    if (mixed == 0x9e3779b9)
        *args.sink = mixed;
}

} // namespace

const void *read_kernel(void)
{
    return kernel_handle<read_memory>();
}
