/* What gpu.c and the gpu_*.c files share. No other file includes CUDA's own headers. */
#ifndef FURL_BACKEND_CUDA_DRIVER_GPU_STATE_H
#define FURL_BACKEND_CUDA_DRIVER_GPU_STATE_H

#include <cuda.h>
#include <cuda_runtime_api.h>

#include "backend/cuda/driver/gpu.h"

/* The runtime has no calls for mapping memory. Linking these would stop the binary on a machine with no driver. */
typedef struct {
    void *library;
    __typeof__(cuMemAddressReserve) *reserve;
    __typeof__(cuMemAddressFree) *unreserve;
    __typeof__(cuMemCreate) *create;
    __typeof__(cuMemRelease) *release;
    __typeof__(cuMemMap) *map;
    __typeof__(cuMemUnmap) *unmap;
    __typeof__(cuMemSetAccess) *set_access;
    __typeof__(cuMemGetAllocationGranularity) *granularity;
} driver_calls;

typedef struct {
    void *memory;
    size_t bytes;
} allocation;

typedef struct {
    allocation *items;
    size_t count;
    size_t capacity;
} allocation_list;

struct gpu {
    int index;
    gpu_facts facts;
    bool has_budget;
    bool runs_together;
    uint32_t shares; /* the ranks on this card */
    cudaStream_t stream;
    cudaStream_t side_stream; /* made when it is first used, with the event that ties the two */
    cudaEvent_t crossing;
    cudaStream_t lone_stream; /* likewise made, for gpu_run_now; it waits for neither */
    cudaError_t first_failure;
    driver_calls driver;
    size_t used_bytes;
    allocation_list allocations;
    allocation_list pieces; /* of regions: each was mapped by one call, and can only be unmapped whole */
};

furl_status gpu_memory_open(gpu *device, furl_error *error);
void gpu_memory_close(gpu *device);

furl_status gpu_check(const gpu *device, cudaError_t result, furl_error *error);

#endif
