/* One GPU and one stream on it. Every call into CUDA's runtime and driver is behind this header.
 *
 * Calls that return nothing queue work on the stream. The first of them to fail is remembered, the rest are then
 * skipped, and gpu_poll and gpu_finish report it. */
#ifndef FURL_BACKEND_CUDA_DRIVER_GPU_H
#define FURL_BACKEND_CUDA_DRIVER_GPU_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

typedef struct gpu gpu;

typedef struct {
    char name[128];
    bool is_hopper; /* it runs our sm_90a code: bulk copies, wgmma, overlapped launches */
    uint32_t multiprocessors;
    size_t shared_bytes;    /* the most that one block may have */
    double bytes_per_clock; /* the memory bus's rated speed, in the multiprocessors' clock */
    size_t limit_bytes;     /* what we may allocate in all: the budget, or what was free at the start */
    size_t granule_bytes;   /* regions grow and shrink by these */
    size_t driver_bytes;    /* what the process has on the card besides: the context, and room for code and graphs */
} gpu_facts;

furl_status gpu_open(int index, size_t budget_bytes, gpu **out, furl_error *error);

/* Waits for the stream. Memory, regions and graphs must have been freed. */
void gpu_close(gpu *device);

const gpu_facts *gpu_describe(const gpu *device);

/* Device memory, zeroed. `out` is the address of the pointer to set, and `what` is for the message. */
furl_status gpu_allocate(gpu *device, size_t bytes, const char *what, void *out, furl_error *error);
void gpu_free(gpu *device, void *memory);

/* Pinned host memory, zeroed, which kernels may use at the same address. It does not count against the limit. */
furl_status gpu_allocate_host(gpu *device, size_t bytes, const char *what, void *out, furl_error *error);
void gpu_free_host(gpu *device, void *memory);

/* A range of device addresses that gains memory as it is needed and never moves. New memory holds anything. */
typedef struct {
    uint8_t *base;
    size_t capacity_bytes;
    size_t usable_bytes;
} gpu_region;

furl_status gpu_region_open(gpu *device, size_t capacity_bytes, gpu_region *out, furl_error *error);
furl_status gpu_region_grow(gpu *device, gpu_region *region, size_t bytes, const char *what, furl_error *error);

/* Gives back the granules past `bytes`. The stream must be idle. */
furl_status gpu_region_shrink(gpu *device, gpu_region *region, size_t bytes, furl_error *error);
void gpu_region_close(gpu *device, gpu_region *region);

/* In allocations and regions. */
size_t gpu_used_bytes(const gpu *device);

/* What nobody holds on the card now. It shows what a library has taken. */
size_t gpu_vacant_bytes(gpu *device);

/* Counts memory against the limit, and as used, before it is taken; gpu_release gives such a claim back. */
furl_status gpu_claim(gpu *device, size_t bytes, const char *what, furl_error *error);
void gpu_release(gpu *device, size_t bytes);

/* Copies in either direction and returns when it is done. It ignores the stream, and any thread may call it. */
furl_status gpu_copy_now(gpu *device, void *to, const void *from, size_t bytes, furl_error *error);

/* `from` is pinned, and stays as it is until the stream has passed this point. */
void gpu_upload(gpu *device, void *to, const void *from, size_t bytes);

/* Both ends are on the device, and they do not overlap. */
void gpu_copy_within(gpu *device, void *to, const void *from, size_t bytes);

/* Every kernel takes one struct by value, and has only dynamic shared memory. */
typedef struct {
    const void *kernel; /* from kernel_handle, in kernels/ptx.cuh */
    const void *argument;
    uint32_t blocks;
    uint32_t threads;
    size_t shared_bytes;
    bool overlaps; /* on Hopper it may start before the kernel ahead ends, and so it calls wait_for_kernel_ahead */
    uint32_t cluster_blocks; /* on Hopper, neighbouring blocks that run at once; 0 is as 1 */
} gpu_launch;

enum { GPU_MAX_CLUSTER_BLOCKS = 8 };

/* How many of a launch's clusters the card holds. It differs among cards of one name, and may be 0. */
uint32_t gpu_clusters_at_once(gpu *device, const gpu_launch *launch);

void gpu_run(gpu *device, const gpu_launch *launch);

/* On a cudaStream_t of the caller's. Any thread may call it, its current device stays, and a failure is not kept. */
furl_status gpu_run_on(gpu *device, void *stream, const gpu_launch *launch, furl_error *error);

/* Runs a kernel beside what is queued, as soon as there is room for its blocks, and returns when it is done. */
furl_status gpu_run_now(gpu *device, const gpu_launch *launch, furl_error *error);

/* Starts a kernel after all that is queued, and lets what comes next run beside it, until gpu_rejoin. */
void gpu_run_aside(gpu *device, const gpu_launch *launch);
void gpu_rejoin(gpu *device);

/* The same for a library's work: the cudaStream_t on which to queue it. */
void *gpu_stream_aside(gpu *device);

/* For blocks that wait for each other. Returns false, with nothing queued, if they cannot all be resident at once. */
bool gpu_run_together(gpu *device, const gpu_launch *launch);

/* Between begin and end, gpu_run records its launches and runs nothing. */
typedef struct gpu_graph gpu_graph;
void gpu_record_begin(gpu *device);
furl_status gpu_record_end(gpu *device, gpu_graph **out, furl_error *error);
void gpu_replay(gpu *device, gpu_graph *graph);
void gpu_graph_free(gpu *device, gpu_graph *graph);

/* The cudaStream_t, for libraries that queue work of their own. */
void *gpu_stream(gpu *device);

/* Other ranks. */

/* The same bytes mean the same card, machine or process. */
typedef struct {
    uint8_t card[16];
    char machine[128];
    uint64_t process[2]; /* within the machine */
} gpu_place;

void gpu_locate(gpu *device, gpu_place *out);

/* Keeps to an equal share of a card that has this many ranks, and of its memory unless there is a budget. Call it
 * before anything is allocated. */
void gpu_divide(gpu *device, uint32_t shares);

/* Zeroed device memory that other ranks' kernels may write. */
typedef struct {
    void *memory;
    bool crosses_processes; /* whether the handle is of use */
    uint8_t handle[64];
} gpu_export;

furl_status gpu_export_open(gpu *device, size_t bytes, const char *what, gpu_export *out, furl_error *error);
void gpu_export_close(gpu *device, gpu_export *exported);

/* Its address for our kernels, or NULL if they cannot write whole 64-bit words there. */
void *gpu_import_open(gpu *device, const gpu_place *owner, const gpu_export *exported);
void gpu_import_close(gpu *device, const gpu_place *owner, void *memory);

furl_status gpu_poll(gpu *device, bool *idle, furl_error *error);
furl_status gpu_finish(gpu *device, furl_error *error);

#endif
