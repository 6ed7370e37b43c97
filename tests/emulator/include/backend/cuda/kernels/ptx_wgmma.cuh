// Found before src/backend/cuda/kernels/ptx_wgmma.cuh, which says what each of these means.
#ifndef FURL_BACKEND_CUDA_KERNELS_PTX_WGMMA_CUH
#define FURL_BACKEND_CUDA_KERNELS_PTX_WGMMA_CUH

#include "backend/cuda/kernels/ptx.cuh"

#define HAS_WGMMA HAS_HOPPER

#if HAS_WGMMA

DEVICE uint64_t describe_operand(const void *start, uint32_t k_stride, uint32_t n_stride)
{
    if (shared_address(start) % 16 || k_stride % 16 || n_stride % 16)
        emulator::fault("a wgmma operand's start and strides are not all multiples of 16");
    return shared_address(start) % (1 << 18) / 16 | uint64_t{k_stride / 16} << 16 | uint64_t{n_stride / 16} << 32;
}

template <bool N_MAJOR, uint32_t COUNT>
DEVICE void warpgroup_mma(float (&sum)[COUNT], const uint32_t (&a)[4], uint64_t b, bool adds)
{
    emulator::wgmma_start({sum, COUNT, a, b, N_MAJOR, adds});
}

DEVICE void warpgroup_fence()
{
    emulator::wgmma_fence();
}

DEVICE void warpgroup_commit()
{
    emulator::wgmma_commit();
}

template <uint32_t PENDING>
DEVICE void warpgroup_wait()
{
    emulator::wgmma_wait(PENDING);
}

DEVICE void pin_register(uint32_t &)
{
}

DEVICE void pin_register(float &)
{
}

template <class T>
DEVICE T *in_cluster_block(T *mine, uint32_t rank)
{
    return static_cast<T *>(emulator::peer_address(mine, rank));
}

DEVICE void barrier_arrive_in_block(uint64_t *barrier, uint32_t rank)
{
    emulator::mbarrier_arrive_in_peer(barrier, rank);
}

DEVICE void bulk_copy_to_pair(void *to, const void *from, uint32_t bytes, uint64_t *barrier)
{
    for (uint32_t rank = 0; rank < 2; rank++)
        emulator::start_copy_to_peer(to, from, bytes, barrier, rank);
}

template <bool PUBLISHES>
DEVICE void cluster_arrive()
{
    emulator::arrive_in_cluster();
}

DEVICE void cluster_wait()
{
    emulator::await_cluster();
}

template <uint32_t COUNT>
DEVICE void give_up_registers()
{
    emulator::setmaxnreg();
}

template <uint32_t COUNT>
DEVICE void take_registers()
{
    emulator::setmaxnreg();
}

#endif

#endif
