// Kernels with one bug each, which the emulator must catch or expose.
#include "backend/cuda/kernels/ptx_wgmma.cuh"
#include "emulator/rig.h"

namespace
{

template <auto KERNEL>
void assert_faults(void **state, uint32_t blocks, uint32_t threads, const char *message)
{
    rig &bench = rig_of(state);
    bench.start<KERNEL>(blocks, threads);
    assert_fails(gpu_finish(bench.device, &bench.error), &bench.error, FURL_DEVICE_ERROR, message);
}

// Defines a test, and then the kernel that fails it.
#define FAULT(name, blocks, threads, message)                                                                          \
    __global__ void name##_kernel(buffers memory);                                                                     \
    void name(void **state)                                                                                            \
    {                                                                                                                  \
        assert_faults<name##_kernel>(state, blocks, threads, message);                                                 \
    }                                                                                                                  \
    __global__ void name##_kernel([[maybe_unused]] const buffers memory)

DEVICE uint64_t *new_barrier(uint32_t arrivals)
{
    if (threadIdx.x == 0)
        barrier_init(shared_at<uint64_t>(0), arrivals);
    __syncthreads();
    return shared_at<uint64_t>(0);
}

FAULT(a_shuffle_by_half_a_warp, 1, 32, "threads 0-15 wait at a shuffle for lanes 0xffff0000, of which some have exited")
{
    if (lane_index() < 16)
        lanes_sum(1);
}

FAULT(lanes_at_different_collectives, 1, 32, "is at a vote")
{
    if (lane_index() == 7)
        __any_sync(ALL_LANES, true);
    else
        __syncwarp();
}

FAULT(warps_at_different_barriers, 1, 64, "threads 32-63 wait at block barrier 2")
{
    meet(1 + warp_index(), 64);
}

FAULT(a_missing_arrival, 1, 32, "parity 0, short of 1 of 33 arrivals and 0 bytes")
{
    uint64_t *barrier = new_barrier(33);
    barrier_arrive(barrier);
    barrier_wait(barrier, 0);
}

FAULT(an_extra_arrival, 1, 1, "more arrivals than its phase expects")
{
    uint64_t *barrier = new_barrier(1);
    barrier_arrive_expecting(barrier, 16);
    barrier_arrive(barrier);
}

FAULT(a_barrier_without_init, 1, 1, "never initialized")
{
    barrier_arrive(shared_at<uint64_t>(0));
}

FAULT(too_few_bytes, 1, 1, "short of 0 of 1 arrivals and 16 bytes")
{
    uint64_t *barrier = new_barrier(1);
    barrier_arrive_expecting(barrier, 48);
    bulk_copy(shared_memory() + 16, memory.in, 32, barrier, 0);
    barrier_wait(barrier, 0);
}

FAULT(a_grid_barrier_for_blocks_that_are_not_resident, 100, 1,
      "poll byte 0 of the output (65536 bytes), which holds 16")
{
    add_release(memory.out, 1);
    while (load_acquire(memory.out) < gridDim.x) {
    }
}

FAULT(an_exit_with_a_copy_in_flight, 1, 1, "exited with copies")
{
    copy_16_bytes(shared_memory(), memory.in, 0);
}

FAULT(a_write_under_a_copy, 1, 1, "written while a copy to them was in flight")
{
    uint64_t *barrier = new_barrier(1);
    copy_16_bytes(shared_memory() + 16, memory.in, 0);
    shared_memory()[20] = 1;
    barrier_arrive_after_copies(barrier);
    barrier_wait(barrier, 0);
}

FAULT(a_misaligned_copy, 1, 1, "from byte 8 of the input (65536 bytes) is not in whole, aligned units")
{
    copy_16_bytes(shared_memory(), memory.in + 2, 0);
}

FAULT(a_copy_from_past_the_end, 1, 1, "32 bytes from byte 65520 of the input (65536 bytes) is out of bounds")
{
    bulk_copy(shared_memory() + 16, memory.in + RIG_WORDS - 4, 32, new_barrier(1), 0);
}

FAULT(a_copy_to_past_the_end, 1, 1, "outside the block's shared memory")
{
    copy_16_bytes(shared_memory() + RIG_SHARED_BYTES, memory.in, 0);
}

FAULT(a_misaligned_ldmatrix, 1, 32, "not aligned to 16 bytes")
{
    uint32_t out[4];
    load_matrices(out, shared_memory() + 8 * lane_index());
}

FAULT(a_read_past_an_allocation, 1, 64, "thread 40: it reads or writes byte 65536 of the input")
{
    memory.out[0] = memory.in[threadIdx.x == 40 ? RIG_WORDS : 0];
}

FAULT(a_write_past_shared_memory, 1, 1, "byte 16384 of shared memory")
{
    shared_memory()[RIG_SHARED_BYTES] = 1;
}

FAULT(a_trap, 1, 1, "a_trap_kernel, block 0, thread 0: it trapped")
{
    __trap();
}

FAULT(too_many_threads, 1, 1056, "cannot be launched")
{
}

DEVICE void start_product(float (&sum)[16])
{
    const uint32_t a[4] = {};
    warpgroup_fence();
    warpgroup_mma<false>(sum, a, describe_operand(shared_memory(), 128, 256), false);
    warpgroup_commit();
}

FAULT(a_wgmma_that_is_not_awaited, 1, 128, "exited with a wgmma in flight")
{
    float sum[16] = {};
    start_product(sum);
    warpgroup_wait<1>();
}

FAULT(a_write_under_a_wgmma, 1, 128, "changed while it was in flight")
{
    float sum[16] = {};
    start_product(sum);
    shared_memory()[1000] = 0;
    warpgroup_wait<0>();
}

FAULT(a_wgmma_by_three_warps, 1, 128, "only some of the four warps")
{
    if (warp_index() == 2)
        return;
    float sum[16] = {};
    start_product(sum);
    warpgroup_wait<0>();
}

__global__ void read_too_early(const buffers memory)
{
    uint64_t *barrier = new_barrier(128);
    uint32_t *landing = shared_at<uint32_t>(1024 + 16 * threadIdx.x);
    memory.out[0] = *landing;
    *landing = 1;
    copy_16_bytes(landing, memory.in, 0);
    memory.out[1] = *landing;
    barrier_arrive_after_copies(barrier);
    barrier_wait(barrier, 0);

    float sum[16] = {};
    start_product(sum);
    memory.out[2] = __float_as_uint(sum[0]);
    warpgroup_wait<0>();
}

void what_is_not_yet_written_reads_as_nan(void **state)
{
    rig &bench = rig_of(state);
    bench.run<read_too_early>(1, 128);
    gpu_region region;
    assert_ok(gpu_region_open(bench.device, 1 << 20, &region, &bench.error), &bench.error);
    assert_ok(gpu_region_grow(bench.device, &region, 4, "a test", &bench.error), &bench.error);
    assert_ok(gpu_copy_now(bench.device, bench.memory.out + 3, region.base, 4, &bench.error), &bench.error);
    gpu_region_close(bench.device, &region);
    for (uint32_t n = 0; n < 4; n++)
        assert_true(isnan(__uint_as_float(bench.memory.out[n])));
}

// A block's thread 0 writes, and the other thread reads with no barrier between.
template <uint32_t READER>
__global__ void race(const buffers memory)
{
    __syncthreads();
    if (threadIdx.x == 0)
        *shared_at<uint32_t>(0) = 1;
    if (threadIdx.x == READER && *shared_at<uint32_t>(0) == 1)
        atomicAdd(memory.out, 1);
}

template <uint32_t READER>
void a_race_goes_both_ways(void **state)
{
    rig &bench = rig_of(state);
    bench.run<race<READER>>(100, 64);
    assert_in_range(bench.memory.out[0], 10, 90);
}

__global__ void write_late(const buffers memory)
{
    let_next_kernel_start();
    for (uint32_t n = 0; n < 1000; n++)
        __syncthreads();
    memory.out[0] = 1;
}

__global__ void read_around_the_wait(const buffers memory)
{
    memory.out[1] = memory.out[0];
    wait_for_kernel_ahead();
    memory.out[2] = memory.out[0];
}

void an_overlapped_launch_starts_early(void **state)
{
    rig &bench = rig_of(state);
    gpu_graph *graph;
    gpu_record_begin(bench.device);
    bench.start<write_late>(1, 1);
    bench.start<read_around_the_wait>(1, 1, true);
    assert_ok(gpu_record_end(bench.device, &graph, &bench.error), &bench.error);
    gpu_replay(bench.device, graph);
    assert_ok(gpu_finish(bench.device, &bench.error), &bench.error);
    gpu_graph_free(bench.device, graph);
    assert_int_equal(bench.memory.out[1], 0);
    assert_int_equal(bench.memory.out[2], 1);
}

__global__ void note_order(const buffers memory)
{
    memory.out[1 + atomicAdd(memory.out, 1)] = blockIdx.x * blockDim.x + threadIdx.x;
}

void the_seed_decides_the_order(void **)
{
    uint32_t orders[3][8 * 64];
    for (uint32_t n = 0; n < 3; n++) {
        setenv("FURL_EMULATED_SEED", n < 2 ? "5" : "6", 1);
        void *state;
        open_rig(&state);
        rig_of(&state).run<note_order>(8, 64);
        memcpy(orders[n], rig_of(&state).memory.out + 1, sizeof orders[n]);
        close_rig(&state);
    }
    assert_memory_equal(orders[0], orders[1], sizeof orders[0]);
    assert_memory_not_equal(orders[0], orders[2], sizeof orders[0]);
}

} // namespace

int main()
{
    setenv("FURL_EMULATED_ARCH", "90", 1);
    setenv("FURL_EMULATED_SMS", "4", 1);
    setenv("FURL_EMULATED_QUIET", "1", 0);
    const CMUnitTest tests[] = {
        rig_test(a_shuffle_by_half_a_warp),
        rig_test(lanes_at_different_collectives),
        rig_test(warps_at_different_barriers),
        rig_test(a_missing_arrival),
        rig_test(an_extra_arrival),
        rig_test(a_barrier_without_init),
        rig_test(too_few_bytes),
        rig_test(a_grid_barrier_for_blocks_that_are_not_resident),
        rig_test(an_exit_with_a_copy_in_flight),
        rig_test(a_write_under_a_copy),
        rig_test(a_misaligned_copy),
        rig_test(a_copy_from_past_the_end),
        rig_test(a_copy_to_past_the_end),
        rig_test(a_misaligned_ldmatrix),
        rig_test(a_read_past_an_allocation),
        rig_test(a_write_past_shared_memory),
        rig_test(a_trap),
        rig_test(too_many_threads),
        rig_test(a_wgmma_that_is_not_awaited),
        rig_test(a_write_under_a_wgmma),
        rig_test(a_wgmma_by_three_warps),
        rig_test(what_is_not_yet_written_reads_as_nan),
        rig_test(a_race_goes_both_ways<1>),
        rig_test(a_race_goes_both_ways<32>),
        rig_test(an_overlapped_launch_starts_early),
        cmocka_unit_test(the_seed_decides_the_order),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
