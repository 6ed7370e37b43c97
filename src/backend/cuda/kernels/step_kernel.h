/* What the host and the step kernel agree on. */
#ifndef FURL_BACKEND_CUDA_KERNELS_STEP_KERNEL_H
#define FURL_BACKEND_CUDA_KERNELS_STEP_KERNEL_H

#include "backend/cuda/work.h"

enum {
    CONSUMER_WARPS = 8, /* warp w multiplies a strip's tiles w, w + 8, ...: this fixes each sum's order */
    CONSUMER_THREADS = CONSUMER_WARPS * 32,
    PRODUCER_WARPS = 3, /* one warp cannot issue copies as fast as the bus serves them */
    STEP_THREADS = CONSUMER_THREADS + PRODUCER_WARPS * 32 + 32, /* the last warp prefetches */
    GROUP_ROWS = 8,                                             /* rows of the batch in one tensor-core product */
    PASS_STRIPS = 4,                                            /* strips that share each load of activations */
    PASS_SUMS_STRIDE = PASS_STRIPS * 16 + 4,
    PARTIAL_PADDING = 4,
    BUNDLE_MAX_TILES = 4,
    STEP_STATE_BYTES = 7808,
    RING_ALIGNMENT = 128,
    RELAY_SLOTS = 3,
    RELAY_CHUNK_WORDS = 64, /* a column of tiles, staged */
};

/* One copy into the ring: neighbouring tiles of a strip. Each end is in 16-byte units from the bundle's start, then
 * the tile's mode bits; a short bundle repeats its last.
 *
 * If ends[0] is 0, the block's KV tiles go here instead: `address` is the phase's layer_bytes, and ends[1] its index.
 */
typedef struct {
    uint64_t address;
    uint16_t ends[BUNDLE_MAX_TILES];
} bundle;

typedef struct {
    device_work work;
    kv_layout kv;
    const phase *phases;
    const bundle *schedule;      /* each block's bundles, in the order in which it uses them */
    const uint32_t *schedule_at; /* [block][phase_count + 1] */
    device_span *spans;          /* or NULL */
    uint32_t phase_count;
    uint32_t first_phase;
    uint32_t end_phase;
    uint32_t parts; /* to run in this launch */
    bool loops;     /* through the batch's rounds */

    uint64_t *relay; /* [RELAY_SLOTS][relay_slot_words], or NULL */
    uint32_t relay_slot_words;
    uint32_t first_tag; /* past those of the launch before */

    /* Shared memory holds the state, scratch, overlays and the ring, in that order. */
    uint32_t overlays_at;
    uint32_t ring_at;
    uint32_t ring_bytes;

    uint32_t bundle_shift; /* log2 of the tiles in a bundle */
    uint32_t in_flight_bytes;
    uint32_t prefetch_bundles; /* how far L2 may be filled beyond a full ring */
    uint32_t cycles_per_kib;   /* the pace of that: one block's share of the memory bus */
} step_arguments;

/* They differ in speed alone. */
typedef enum {
    STEP_RELAYED_ROW, /* the loop for one row; see relay.cuh */
    STEP_ONE_GROUP,   /* up to GROUP_ROWS rows */
    STEP_TWO_GROUPS,
} step_variant;

#ifdef __cplusplus
extern "C" {
#endif

const void *step_kernel(step_variant variant, bool bulk);

#ifdef __cplusplus
}
#endif

#endif
