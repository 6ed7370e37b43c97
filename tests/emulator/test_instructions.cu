// Correct kernels, whose results are known without the emulator. nvcc builds this file too, to run on a card.
#include "backend/cuda/kernels/ptx_wgmma.cuh"
#include "emulator/rig.h"

extern "C" {
#include "base/bf16.h"
}

namespace
{

// Small whole numbers, so that every sum is exact in any order.
int left_value(uint32_t row, uint32_t k)
{
    return static_cast<int>((row * 37 + k * k * 5 + row * k) % 31) - 15;
}

int right_value(uint32_t k, uint32_t col)
{
    return static_cast<int>((k * 11 + col * col * 3 + k * col * 7) % 29) - 14;
}

uint16_t bf16_of(int value)
{
    return bf16_from_float(static_cast<float>(value));
}

void assert_product(const uint32_t *out, uint32_t rows, uint32_t cols, int times)
{
    for (uint32_t row = 0; row < rows; row++)
        for (uint32_t col = 0; col < cols; col++) {
            int sum = 0;
            for (uint32_t k = 0; k < 16; k++)
                sum += left_value(row, k) * right_value(k, col);
            assert_close(reinterpret_cast<const float *>(out)[row * cols + col], times * sum, 0);
        }
}

DEVICE void fill_shared(const uint32_t *from, uint32_t words)
{
    for (uint32_t at = threadIdx.x; at < words; at += blockDim.x)
        shared_at<uint32_t>(0)[at] = from[at];
    fence_shared_for_bulk();
    __syncthreads();
}

// From rows of 16 values.
DEVICE void load_left(uint32_t (&a)[4], uint32_t first_byte)
{
    load_matrices(a, shared_memory() + first_byte + lane_index() % 16 * 32 + lane_index() / 16 * 16);
}

DEVICE void store_sums(uint32_t *out, uint32_t cols, uint32_t first_col, const float *sum)
{
#pragma unroll
    for (uint32_t n = 0; n < 4; n++) {
        const uint32_t row = threadIdx.x / 32 * 16 + lane_index() / 4 + n / 2 * 8;
        out[row * cols + first_col + lane_index() % 4 * 2 + n % 2] = __float_as_uint(sum[n]);
    }
}

// Both inputs are 16 x 16 in rows. B is loaded in both ways, so the product is counted twice.
__global__ void multiply(const buffers memory)
{
    fill_shared(memory.in, 256);
    uint32_t a[4];
    uint32_t b[4];
    uint32_t transposed[4];
    load_left(a, 0);
    load_left(b, 512);
    load_matrices_transposed(transposed, shared_memory() + 512 + lane_index() % 16 * 32 + lane_index() / 16 * 16);
#pragma unroll
    for (uint32_t half = 0; half < 2; half++) {
        float sum[4] = {};
        mma_bf16(sum, a, transposed[2 * half], transposed[2 * half + 1]);
        mma_bf16(sum, a, transpose_matrix(b[2 * half]), transpose_matrix(b[2 * half + 1]));
        store_sums(memory.out, 16, 8 * half, sum);
    }
}

void mma_multiplies_what_ldmatrix_and_movmatrix_give(void **state)
{
    rig &bench = rig_of(state);
    uint16_t *values = reinterpret_cast<uint16_t *>(bench.memory.in);
    for (uint32_t at = 0; at < 256; at++) {
        values[at] = bf16_of(left_value(at / 16, at % 16));
        values[256 + at] = bf16_of(right_value(at / 16, at % 16));
    }
    bench.run<multiply>(1, 32);
    assert_product(bench.memory.out, 16, 16, 2);
}

constexpr uint32_t RIGHT_AT = 2048;
constexpr uint32_t K_STRIDE = 640;
constexpr uint32_t N_STRIDE = 128;

template <bool N_MAJOR>
__global__ void multiply_by_warpgroup([[maybe_unused]] const buffers memory)
{
#if HAS_WGMMA
    fill_shared(memory.in, 1024);
    uint32_t a[4];
    load_left(a, threadIdx.x / 32 * 512);
    float sum[16];
#pragma unroll
    for (float &one : sum) {
        one = 1000;
        pin_register(one);
    }
    const uint64_t b = describe_operand(shared_memory() + RIGHT_AT, K_STRIDE, N_STRIDE);
    warpgroup_fence();
    warpgroup_mma<N_MAJOR>(sum, a, b, false);
    warpgroup_commit();
    warpgroup_mma<N_MAJOR>(sum, a, b, true);
    warpgroup_commit();
    warpgroup_wait<0>();
#pragma unroll
    for (float &one : sum)
        pin_register(one);
#pragma unroll
    for (uint32_t n = 0; n < 4; n++)
        store_sums(memory.out, 32, 8 * n, sum + 4 * n);
#endif
}

template <bool N_MAJOR>
void wgmma_multiplies(void **state)
{
    rig &bench = rig_of(state);
    if (!gpu_describe(bench.device)->is_hopper)
        skip_because("wgmma needs Hopper");
    uint16_t *values = reinterpret_cast<uint16_t *>(bench.memory.in);
    for (uint32_t at = 0; at < 64 * 16; at++)
        values[at] = bf16_of(left_value(at / 16, at % 16));
    for (uint32_t k = 0; k < 16; k++)
        for (uint32_t col = 0; col < 32; col++) {
            const uint32_t core_byte = RIGHT_AT + k / 8 * K_STRIDE + col / 8 * N_STRIDE;
            values[core_byte / 2 + (N_MAJOR ? k % 8 * 8 + col % 8 : col % 8 * 8 + k % 8)] =
                bf16_of(right_value(k, col));
        }
    bench.run<multiply_by_warpgroup<N_MAJOR>>(1, 128);
    assert_product(bench.memory.out, 64, 32, 2);
}

__global__ void use_builtins(const buffers memory)
{
    const uint32_t lane = lane_index();
    const uint32_t results[] = {
        static_cast<uint32_t>(lanes_sum(static_cast<unsigned long long>(lane) << 32) >> 32),
        __shfl_sync(ALL_LANES, lane, 35),
        __shfl_sync(ALL_LANES, lane, 1, 4),
        __shfl_up_sync(ALL_LANES, lane, 3),
        __shfl_down_sync(ALL_LANES, lane, 30),
        __ballot_sync(ALL_LANES, lane % 8 == 1),
        __byte_perm(0x33221100, 0x77665544, memory.in[0]),
        select_bits(0xff00ff00, 0x12345678, memory.in[0]),
        pack_bf16(__uint_as_float(memory.in[1]), __uint_as_float(memory.in[2])),
        pack_bf16(__uint_as_float(memory.in[3]), max(__uint_as_float(memory.in[3]), -2.0f)),
    };
#pragma unroll
    for (uint32_t n = 0; n < sizeof results / sizeof *results; n++)
        memory.out[lane * 16 + n] = results[n];
}

void builtins_give_what_cuda_documents(void **state)
{
    rig &bench = rig_of(state);
    const uint32_t inputs[] = {0x5172, 0x3f808000, 0x3f818000, 0xffffffff}; // a selector, two ties and a NaN
    memcpy(bench.memory.in, inputs, sizeof inputs);
    bench.run<use_builtins>(1, 32);
    const uint32_t lane_6[] = {496, 3, 5, 3, 6, 0x02020202, 0x55117722, 0x12005672, 0x3f823f80, 0xc0007fff};
    assert_memory_equal(bench.memory.out + 6 * 16, lane_6, sizeof lane_6);
}

constexpr uint32_t SLOTS = 4;
constexpr uint32_t ITEMS = RIG_WORDS / 128;

template <bool BULK>
DEVICE void send_item(const uint32_t *from, uint32_t *slot, uint64_t *full)
{
#if HAS_HOPPER
    if (BULK && lane_index() == 0) {
        barrier_arrive_expecting(full, 512);
        bulk_copy(slot, from, 512, full, evict_first_policy());
    }
#endif
    if (!BULK) {
        copy_16_bytes(slot + 4 * lane_index(), from + 4 * lane_index(), evict_first_policy());
        barrier_arrive_after_copies(full);
    }
}

// Four warps sum what a fifth sends them.
template <bool BULK>
__global__ void sum_through_ring(const buffers memory)
{
    uint64_t *full = shared_at<uint64_t>(0);
    uint64_t *empty = full + SLOTS;
    if (threadIdx.x < SLOTS) {
        barrier_init(full + threadIdx.x, BULK ? 1 : 32);
        barrier_init(empty + threadIdx.x, 128);
        fence_shared_for_bulk();
    }
    __syncthreads();
    uint32_t sum = 0;
    for (uint32_t item = 0; item < ITEMS; item++) {
        uint32_t *slot = shared_at<uint32_t>(128 + item % SLOTS * 512);
        if (threadIdx.x < 128) {
            barrier_wait(full + item % SLOTS, item / SLOTS % 2);
            sum += slot[threadIdx.x];
            barrier_arrive(empty + item % SLOTS);
        } else {
            barrier_wait(empty + item % SLOTS, (item / SLOTS + 1) % 2);
            __syncwarp();
            send_item<BULK>(memory.in + item * 128, slot, full + item % SLOTS);
        }
    }
    if (threadIdx.x < 128)
        memory.out[blockIdx.x * 128 + threadIdx.x] = sum;
}

template <bool BULK>
void a_ring_delivers_every_item(void **state)
{
    rig &bench = rig_of(state);
    if (BULK && !gpu_describe(bench.device)->is_hopper)
        skip_because("bulk copies need Hopper");
    for (uint32_t at = 0; at < RIG_WORDS; at++)
        bench.memory.in[at] = at;
    bench.run<sum_through_ring<BULK>>(20, 160);
    for (uint32_t at = 0; at < 20 * 128; at++)
        assert_int_equal(bench.memory.out[at], ITEMS * (at % 128) + 128 * ITEMS * (ITEMS - 1) / 2);
}

// Runs until the host, having seen 50 rounds, says to stop.
__global__ void count_until_stopped(const buffers memory)
{
    deadline patience;
    for (uint32_t round = 1; !load_from_host(memory.in); round++) {
        if (round <= 50)
            store_release_to_host(memory.out, round);
        patience.tick();
    }
    memory.out[1] = 1;
}

void the_host_runs_beside_a_kernel(void **state)
{
    rig &bench = rig_of(state);
    bench.start<count_until_stopped>(1, 1);
    bool idle = false;
    while (!idle && __atomic_load_n(bench.memory.out, __ATOMIC_ACQUIRE) < 50)
        assert_ok(gpu_poll(bench.device, &idle, &bench.error), &bench.error);
    assert_false(idle);
    __atomic_store_n(bench.memory.in, 1, __ATOMIC_RELEASE);
    assert_ok(gpu_finish(bench.device, &bench.error), &bench.error);
    assert_int_equal(bench.memory.out[1], 1);
}

__global__ void add_one_in_turn(const buffers memory)
{
    let_next_kernel_start();
    wait_for_kernel_ahead();
    const uint32_t before = memory.out[0];
    __syncthreads();
    memory.out[0] = before + 1;
}

void a_graph_of_overlapped_launches_runs_in_order(void **state)
{
    rig &bench = rig_of(state);
    gpu_graph *graph;
    gpu_record_begin(bench.device);
    for (uint32_t n = 0; n < 10; n++)
        bench.start<add_one_in_turn>(1, 64, n > 0);
    assert_ok(gpu_record_end(bench.device, &graph, &bench.error), &bench.error);
    gpu_replay(bench.device, graph);
    gpu_replay(bench.device, graph);
    assert_ok(gpu_finish(bench.device, &bench.error), &bench.error);
    gpu_graph_free(bench.device, graph);
    assert_int_equal(bench.memory.out[0], 20);
}

__global__ void tell_build(const buffers memory)
{
    memory.out[0] = 100 + HAS_HOPPER;
}

void a_card_runs_its_own_build(void **state)
{
    rig &bench = rig_of(state);
    bench.run<tell_build>(1, 1);
    assert_int_equal(bench.memory.out[0], 100 + gpu_describe(bench.device)->is_hopper);
}

} // namespace

int main()
{
    const CMUnitTest tests[] = {
        rig_test(mma_multiplies_what_ldmatrix_and_movmatrix_give),
        rig_test(wgmma_multiplies<false>),
        rig_test(wgmma_multiplies<true>),
        rig_test(builtins_give_what_cuda_documents),
        rig_test(a_ring_delivers_every_item<false>),
        rig_test(a_ring_delivers_every_item<true>),
        rig_test(the_host_runs_beside_a_kernel),
        rig_test(a_graph_of_overlapped_launches_runs_in_order),
        rig_test(a_card_runs_its_own_build),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
