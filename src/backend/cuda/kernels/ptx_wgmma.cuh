// Hopper's warpgroup and cluster instructions. A warpgroup is four warps from a multiple of four, and all of it makes
// each call that names it.
#ifndef FURL_BACKEND_CUDA_KERNELS_PTX_WGMMA_CUH
#define FURL_BACKEND_CUDA_KERNELS_PTX_WGMMA_CUH

#include "backend/cuda/kernels/ptx.cuh"

// Whether this pass of the compiler has them. PTX for newer cards does not.
#if defined(__CUDA_ARCH__) && !defined(__CUDA_ARCH_FEAT_SM90_ALL)
#define HAS_WGMMA 0
#else
#define HAS_WGMMA 1
#endif

#if HAS_WGMMA

// A 16 x n operand in shared memory, made of unswizzled 8 x 8 matrices of 128 bytes. The strides, in bytes, lead to
// the next such matrix along k and along n. Adding bytes / 16 to a descriptor moves its start.
DEVICE uint64_t describe_operand(const void *start, uint32_t k_stride, uint32_t n_stride)
{
    return shared_address(start) % (1 << 18) / 16 | uint64_t{k_stride / 16} << 16 | uint64_t{n_stride / 16} << 32;
}

#define SUMS_16 "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15"
#define SUMS_32 SUMS_16 ",%16,%17,%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31"
#define SUMS_48 SUMS_32 ",%32,%33,%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47"
#define SUMS_64 SUMS_48 ",%48,%49,%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63"
#define SUMS_80 SUMS_64 ",%64,%65,%66,%67,%68,%69,%70,%71,%72,%73,%74,%75,%76,%77,%78,%79"
#define SUMS_96 SUMS_80 ",%80,%81,%82,%83,%84,%85,%86,%87,%88,%89,%90,%91,%92,%93,%94,%95"
#define SUMS_112 SUMS_96 ",%96,%97,%98,%99,%100,%101,%102,%103,%104,%105,%106,%107,%108,%109,%110,%111"
#define SUMS_128 SUMS_112 ",%112,%113,%114,%115,%116,%117,%118,%119,%120,%121,%122,%123,%124,%125,%126,%127"
#define TIE_4(at) "+f"(sum[at]), "+f"(sum[(at) + 1]), "+f"(sum[(at) + 2]), "+f"(sum[(at) + 3])
#define TIE_16(at) TIE_4(at), TIE_4((at) + 4), TIE_4((at) + 8), TIE_4((at) + 12)
#define TIE_32(at) TIE_16(at), TIE_16((at) + 16)
#define WGMMA(n, sums, operands, adds_at, major_at, ...)                                                               \
    asm volatile("{ .reg .pred p; setp.ne.u32 p, " adds_at ", 0; wgmma.mma_async.sync.aligned.m64n" n                  \
                 "k16.f32.bf16.bf16 {" sums "}, " operands ", p, 1, 1, " major_at "; }"                                \
                 : __VA_ARGS__                                                                                         \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "r"(uint32_t{adds}), "n"(int{N_MAJOR}))

// Starts sum (64 x n) = a (64 x 16) * b (16 x n), plus the old sum if it `adds`, where n is 2 * COUNT. Each warp has
// 16 rows: `a` as for mma_bf16, and sum[4i] to sum[4i + 3] as its result for columns 8i to 8i + 7.
// The 16 bytes of a row of b's 8 x 8 matrices run along n if N_MAJOR, and else along k.
template <bool N_MAJOR, uint32_t COUNT>
DEVICE void warpgroup_mma(float (&sum)[COUNT], const uint32_t (&a)[4], uint64_t b, bool adds)
{
    static_assert(COUNT == 16 || (COUNT % 32 == 0 && COUNT <= 128));
    if constexpr (COUNT == 16)
        WGMMA("32", SUMS_16, "{%16,%17,%18,%19}, %20", "%21", "%22", TIE_16(0));
    else if constexpr (COUNT == 32)
        WGMMA("64", SUMS_32, "{%32,%33,%34,%35}, %36", "%37", "%38", TIE_32(0));
    else if constexpr (COUNT == 64)
        WGMMA("128", SUMS_64, "{%64,%65,%66,%67}, %68", "%69", "%70", TIE_32(0), TIE_32(32));
    else if constexpr (COUNT == 96)
        WGMMA("192", SUMS_96, "{%96,%97,%98,%99}, %100", "%101", "%102", TIE_32(0), TIE_32(32), TIE_32(64));
    else if constexpr (COUNT == 128)
        WGMMA("256", SUMS_128, "{%128,%129,%130,%131}, %132", "%133", "%134", TIE_32(0), TIE_32(32), TIE_32(64),
              TIE_32(96));
}

// Comes between other instructions' writes to the registers of warpgroup_mma, and that call.
DEVICE void warpgroup_fence()
{
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

// Closes a group of the products started so far.
DEVICE void warpgroup_commit()
{
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Until no more than the latest PENDING groups still read their operands and write their sums.
template <uint32_t PENDING>
DEVICE void warpgroup_wait()
{
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

// These emit nothing. They keep the compiler from moving a register's writes or reads across a fence or a wait.
DEVICE void pin_register(uint32_t &value)
{
    asm volatile("" : "+r"(value)::"memory");
}

DEVICE void pin_register(float &value)
{
    asm volatile("" : "+f"(value)::"memory");
}

// A cluster's blocks run at once, and may use each other's shared memory. This is the same place in one of them.
template <class T>
DEVICE T *in_cluster_block(T *mine, uint32_t rank)
{
    T *theirs;
    asm("mapa.u64 %0, %1, %2;" : "=l"(theirs) : "l"(mine), "r"(rank));
    return theirs;
}

DEVICE void barrier_arrive_in_block(uint64_t *barrier, uint32_t rank)
{
    asm volatile("{ .reg .b32 theirs; mapa.shared::cluster.u32 theirs, %0, %1; mbarrier.arrive.shared::cluster.b64 _, "
                 "[theirs]; }" ::"r"(shared_address(barrier)),
                 "r"(rank)
                 : "memory");
}

// bulk_copy to the same place in both blocks of a cluster of two, for one read of L2. Each one's barrier counts it.
DEVICE void bulk_copy_to_pair(void *to, const void *from, uint32_t bytes, uint64_t *barrier)
{
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%0], [%1], %2, "
                 "[%3], %4;" ::"r"(shared_address(to)),
                 "l"(from), "r"(bytes), "r"(shared_address(barrier)), "h"(uint16_t{3})
                 : "memory");
}

// A barrier for the cluster's warps that have not exited, in two halves. One that PUBLISHES lets the others see what
// this thread wrote to its own block's shared memory.
template <bool PUBLISHES>
DEVICE void cluster_arrive()
{
#if __CUDACC_VER_MAJOR__ >= 13
    // The general fence also waits for L2.
    if constexpr (PUBLISHES)
        asm volatile("fence.release.sync_restrict::shared::cta.cluster;" ::: "memory");
#else
    if constexpr (PUBLISHES)
        asm volatile("fence.acq_rel.cluster;" ::: "memory");
#endif
    asm volatile("barrier.cluster.arrive.relaxed.aligned;" ::: "memory");
}

DEVICE void cluster_wait()
{
    asm volatile("barrier.cluster.wait.acquire.aligned;" ::: "memory");
}

// Sets how many registers each thread of the warpgroup has. What one gives up, another of the block may take.
template <uint32_t COUNT>
DEVICE void give_up_registers()
{
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(COUNT));
}

template <uint32_t COUNT>
DEVICE void take_registers()
{
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(COUNT));
}

#endif

#endif
