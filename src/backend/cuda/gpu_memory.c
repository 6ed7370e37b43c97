/* The device's memory, and the count of it against the limit. */
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "backend/cuda/gpu_state.h"
#include "base/buffer.h"
#include "base/checked.h"

enum { ALLOCATION_UNIT_BYTES = 512 };

static const double MIB = 1 << 20;

static bool find_call(void *library, const char *name, void *call)
{
    void *address = dlsym(library, name);
    memcpy(call, &address, sizeof address);
    return address != NULL;
}

static CUmemAllocationProp device_memory(const gpu *device)
{
    return (CUmemAllocationProp){.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                 .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device->index}};
}

furl_status gpu_memory_open(gpu *device, furl_error *error)
{
    driver_calls *driver = &device->driver;
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    driver->library = library;
    const CUmemAllocationProp kind = device_memory(device);
    if (library && find_call(library, "cuMemAddressReserve", &driver->reserve) &&
        find_call(library, "cuMemAddressFree", &driver->unreserve) &&
        find_call(library, "cuMemCreate", &driver->create) && find_call(library, "cuMemRelease", &driver->release) &&
        find_call(library, "cuMemMap", &driver->map) && find_call(library, "cuMemUnmap", &driver->unmap) &&
        find_call(library, "cuMemSetAccess", &driver->set_access) &&
        find_call(library, "cuMemGetAllocationGranularity", &driver->granularity) &&
        driver->granularity(&device->granule_bytes, &kind, CU_MEM_ALLOC_GRANULARITY_RECOMMENDED) == CUDA_SUCCESS)
        return FURL_OK;
    return fail(error, FURL_DEVICE_ERROR, "the driver of GPU %d has no virtual memory management; use --device cpu",
                device->index);
}

void gpu_memory_close(gpu *device)
{
    if (device->driver.library)
        dlclose(device->driver.library);
    free(device->allocations);
}

size_t gpu_used_bytes(const gpu *device)
{
    return device->used_bytes;
}

furl_status gpu_claim(gpu *device, size_t bytes, const char *what, furl_error *error)
{
    if (bytes <= device->facts.limit_bytes - device->used_bytes) {
        device->used_bytes += bytes;
        return FURL_OK;
    }
    return fail(error, FURL_OUT_OF_MEMORY,
                "out of GPU memory for %s: it needs %.1f MiB more, and %.1f MiB of the %.1f MiB %s are taken; %s", what,
                (double)bytes / MIB, (double)device->used_bytes / MIB, (double)device->facts.limit_bytes / MIB,
                device->has_budget ? "allowed" : "available",
                device->has_budget ? "raise --memory" : "free some, or use --device cpu");
}

void gpu_release(gpu *device, size_t bytes)
{
    device->used_bytes -= bytes;
}

static furl_status refused(const gpu *device, size_t bytes, const char *what, furl_error *error)
{
    return fail(error, FURL_OUT_OF_MEMORY,
                "GPU %d would not give %.1f MiB for %s; free some of its memory, or use --device cpu", device->index,
                (double)bytes / MIB, what);
}

furl_status gpu_allocate(gpu *device, size_t bytes, const char *what, void *out, furl_error *error)
{
    void *memory = NULL;
    memcpy(out, &memory, sizeof memory);
    if (!array_reserve(&device->allocations, &device->allocation_capacity, device->allocation_count + 1,
                       sizeof *device->allocations))
        return fail_memory(error, what);
    bytes = round_up(max_size(bytes, 1), ALLOCATION_UNIT_BYTES);
    furl_status status = gpu_claim(device, bytes, what, error);
    if (status != FURL_OK)
        return status;
    (void)cudaSetDevice(device->index);
    cudaError_t result = cudaMalloc(&memory, bytes);
    if (result != cudaSuccess) {
        gpu_release(device, bytes);
        (void)cudaGetLastError();
        return result == cudaErrorMemoryAllocation ? refused(device, bytes, what, error)
                                                   : gpu_check(device, result, error);
    }
    device->allocations[device->allocation_count++] = (allocation){memory, bytes};
    result = cudaMemsetAsync(memory, 0, bytes, cudaStreamPerThread);
    status = gpu_check(device, result == cudaSuccess ? cudaStreamSynchronize(cudaStreamPerThread) : result, error);
    if (status == FURL_OK)
        memcpy(out, &memory, sizeof memory);
    else
        gpu_free(device, memory);
    return status;
}

void gpu_free(gpu *device, void *memory)
{
    for (size_t i = 0; memory && i < device->allocation_count; i++)
        if (device->allocations[i].memory == memory) {
            (void)cudaSetDevice(device->index);
            (void)cudaFree(memory);
            gpu_release(device, device->allocations[i].bytes);
            device->allocations[i] = device->allocations[--device->allocation_count];
            return;
        }
}

furl_status gpu_allocate_host(gpu *device, size_t bytes, const char *what, void *out, furl_error *error)
{
    void *memory = NULL;
    (void)cudaSetDevice(device->index);
    cudaError_t result = cudaHostAlloc(&memory, max_size(bytes, 1), cudaHostAllocMapped);
    if (result == cudaSuccess)
        memset(memory, 0, bytes);
    else
        memory = NULL;
    memcpy(out, &memory, sizeof memory);
    return result == cudaErrorMemoryAllocation ? fail_memory(error, what) : gpu_check(device, result, error);
}

void gpu_free_host(gpu *device, void *memory)
{
    (void)device;
    if (memory)
        (void)cudaFreeHost(memory);
}

furl_status gpu_region_open(gpu *device, size_t capacity_bytes, gpu_region *out, furl_error *error)
{
    CUdeviceptr base = 0;
    capacity_bytes = round_up(max_size(capacity_bytes, 1), device->granule_bytes);
    *out = (gpu_region){0};
    (void)cudaSetDevice(device->index);
    if (device->driver.reserve(&base, capacity_bytes, 0, 0, 0) != CUDA_SUCCESS)
        return fail(error, FURL_OUT_OF_MEMORY, "cannot reserve %.0f MiB of addresses for the GPU; raise `ulimit -v`",
                    (double)capacity_bytes / MIB);
    memcpy(&out->base, &base, sizeof base);
    out->capacity_bytes = capacity_bytes;
    return FURL_OK;
}

static bool map_memory(gpu *device, CUdeviceptr at, size_t bytes)
{
    const driver_calls *driver = &device->driver;
    const CUmemAllocationProp kind = device_memory(device);
    const CUmemAccessDesc access = {.location = kind.location, .flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUmemGenericAllocationHandle memory;
    (void)cudaSetDevice(device->index);
    if (driver->create(&memory, bytes, &kind, 0) != CUDA_SUCCESS)
        return false;
    bool mapped = driver->map(at, bytes, 0, memory, 0) == CUDA_SUCCESS;
    bool usable = mapped && driver->set_access(at, bytes, &access, 1) == CUDA_SUCCESS;
    if (mapped && !usable)
        (void)driver->unmap(at, bytes);
    (void)driver->release(memory); /* it lasts until it is unmapped */
    return usable;
}

furl_status gpu_region_grow(gpu *device, gpu_region *region, size_t bytes, const char *what, furl_error *error)
{
    if (bytes <= region->usable_bytes)
        return FURL_OK;
    size_t more = round_up(bytes, device->granule_bytes) - region->usable_bytes;
    furl_status status = gpu_claim(device, more, what, error);
    if (status != FURL_OK)
        return status;
    if (bytes > region->capacity_bytes || !map_memory(device, (uintptr_t)region->base + region->usable_bytes, more)) {
        gpu_release(device, more);
        return refused(device, more, what, error);
    }
    region->usable_bytes += more;
    return FURL_OK;
}

void gpu_region_close(gpu *device, gpu_region *region)
{
    if (!region->base)
        return;
    (void)cudaSetDevice(device->index);
    if (region->usable_bytes > 0)
        (void)device->driver.unmap((uintptr_t)region->base, region->usable_bytes);
    (void)device->driver.unreserve((uintptr_t)region->base, region->capacity_bytes);
    gpu_release(device, region->usable_bytes);
    *region = (gpu_region){0};
}

furl_status gpu_copy_now(gpu *device, void *to, const void *from, size_t bytes, furl_error *error)
{
    cudaError_t result = cudaSetDevice(device->index);
    if (result == cudaSuccess)
        result = cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, cudaStreamPerThread);
    if (result == cudaSuccess)
        result = cudaStreamSynchronize(cudaStreamPerThread);
    return gpu_check(device, result, error);
}
