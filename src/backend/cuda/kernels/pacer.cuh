// One thread in each block lets the schedule's entries go by the clock, at just under the speed of the bus.
//
// Left to race, blocks drift apart at random and every barrier waits for the unluckiest; and their copies queue at the
// memory, in front of the barriers' own traffic. On a common clock they stay together and the queues stay short.
//
// While consumers are held up and the ring is full, entries that fall due are fetched into L2, so the bus goes on.
#ifndef FURL_BACKEND_CUDA_KERNELS_PACER_CUH
#define FURL_BACKEND_CUDA_KERNELS_PACER_CUH

#include "backend/cuda/kernels/bundles.cuh"

#if HAS_HOPPER

DEVICE void pace(const step_arguments &args)
{
    constexpr uint32_t NAP_NS = 40;
    const block_schedule schedule(args);
    if (args.ns_per_mib == 0 || schedule.length == 0)
        return;
    const uint64_t policy = evict_first_policy();
    uint32_t permitted = 0;
    uint32_t fetched = 0;
    loaded_bundle entry = schedule[0];
    loaded_bundle after = schedule[1];
    uint32_t due = static_cast<uint32_t>(nanoseconds());
    deadline patience;
    for (;; patience.tick()) {
        const uint32_t copied = atomicMax(&block().copied_through, 0U);
        const bool ring_is_full = atomicMax(&block().blocked_at, 0U) > copied;
        const uint32_t now = static_cast<uint32_t>(nanoseconds());
        if (copied == UINT32_MAX)
            return;
        const bool has_credit = permitted < copied + args.credit_bundles;
        if (!has_credit)
            due = now;
        if (!has_credit || static_cast<int32_t>(now - due) < 0) {
            nap(NAP_NS);
            continue;
        }
        // Once begun, fetching goes on until the ring has caught up, or the bus would idle then instead.
        if (args.prefetches && (ring_is_full || fetched > copied) && permitted > copied) {
            if (!entry.is_kv())
                bulk_prefetch(args.weights + entry.offset(), entry.bytes(), policy);
            fetched = permitted + 1;
        }
        atomicMax(&block().permitted, ++permitted);
        const uint64_t share = entry.is_kv() ? args.work.kv_share_bytes : entry.share_bytes();
        due += static_cast<uint32_t>(share * args.ns_per_mib >> 20);
        entry = after;
        after = schedule[permitted + 1];
        patience = {};
    }
}

#endif

#endif
