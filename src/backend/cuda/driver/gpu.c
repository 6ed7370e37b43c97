/* Finding a device, and opening and closing it. */
#include <stdio.h>
#include <stdlib.h>

#include "backend/cuda/driver/gpu_state.h"
#include "backend/cuda/kernels/read_kernel.h"
#include "backend/sizes.h"
#include "base/checked.h"

enum {
    OLDEST_MAJOR = 8,
    HOPPER_VERSION = 90,
    THREAD_STACK_BYTES = 1 << 10,
    CONTEXT_BYTES = 320 << 20,                     /* without the stacks */
    DRIVER_RESERVE_BYTES = CUDA_RESERVE_MIB << 20, /* left free for kernels' code, graphs and cuBLAS */
};

furl_status gpu_check(const gpu *device, cudaError_t result, furl_error *error)
{
    if (result == cudaSuccess)
        return FURL_OK;
    if (result == cudaErrorMemoryAllocation)
        return fail(error, FURL_OUT_OF_MEMORY, "GPU %d is out of memory; free some, or use --device cpu",
                    device->index);
    return fail(error, FURL_DEVICE_ERROR, "GPU %d failed: %s; restart bitfurl, or use --device cpu", device->index,
                cudaGetErrorString(result));
}

static furl_status find_device(int index, furl_error *error)
{
    int driver = 0;
    int count = 0;
    (void)cudaDriverGetVersion(&driver);
    if (driver == 0)
        return fail(error, FURL_DEVICE_ERROR,
                    "no GPU found: there is no NVIDIA driver; install one, or use --device cpu");
    cudaError_t result = cudaGetDeviceCount(&count);
    if (result == cudaErrorInsufficientDriver)
        return fail(error, FURL_DEVICE_ERROR,
                    "the NVIDIA driver is for CUDA %d.%d and this build needs %d; update it, or use --device cpu",
                    driver / 1000, driver % 1000 / 10, CUDART_VERSION / 1000);
    if (result != cudaSuccess)
        return fail(error, FURL_DEVICE_ERROR, "no GPU found: %s; check nvidia-smi, or use --device cpu",
                    cudaGetErrorString(result));
    if (index < 0 || index >= count)
        return fail(error, FURL_DEVICE_ERROR,
                    "there is no GPU %d; use --device cuda:N with N below %d, and at most a rank for each GPU", index,
                    count);
    return FURL_OK;
}

static double attribute(const gpu *device, enum cudaDeviceAttr which)
{
    int value = 0;
    (void)cudaDeviceGetAttribute(&value, which, device->index);
    return value;
}

static furl_status learn_facts(gpu *device, size_t budget_bytes, furl_error *error)
{
    struct cudaDeviceProp properties;
    furl_status status = gpu_check(device, cudaGetDeviceProperties(&properties, device->index), error);
    if (status != FURL_OK)
        return status;
    if (properties.major < OLDEST_MAJOR)
        return fail(error, FURL_DEVICE_ERROR,
                    "%s has compute capability %d.%d, and BF16 tensor cores need 8.0 or later; use --device cpu",
                    properties.name, properties.major, properties.minor);
    size_t free_bytes = 0;
    size_t total_bytes = 0;
    status = gpu_check(device, cudaSetDevice(device->index), error);
    if (status == FURL_OK)
        status = gpu_check(device, cudaMemGetInfo(&free_bytes, &total_bytes), error);
    /* What is in use now is our context, unless the card is shared. Then it is an estimate. */
    const size_t threads = (size_t)properties.multiProcessorCount * (size_t)properties.maxThreadsPerMultiProcessor;
    const size_t context_bytes = min_size(total_bytes - free_bytes, threads * THREAD_STACK_BYTES + CONTEXT_BYTES);
    free_bytes = free_bytes > DRIVER_RESERVE_BYTES ? free_bytes - DRIVER_RESERVE_BYTES : 0;

    /* It is the code that was loaded that counts: a Hopper may be running the PTX for older cards. */
    struct cudaFuncAttributes loaded = {0};
    if (status == FURL_OK && cudaFuncGetAttributes(&loaded, read_kernel()) != cudaSuccess)
        return fail(error, FURL_DEVICE_ERROR,
                    "this build has no code for %s; build it without CUDA_ARCHS, or use --device cpu", properties.name);

    gpu_facts *facts = &device->facts;
    (void)snprintf(facts->name, sizeof facts->name, "%.127s", properties.name);
    facts->is_hopper = loaded.ptxVersion == HOPPER_VERSION;
    facts->multiprocessors = (uint32_t)properties.multiProcessorCount;
    facts->driver_bytes = context_bytes + DRIVER_RESERVE_BYTES;
    facts->shared_bytes = properties.sharedMemPerBlockOptin;
    facts->bytes_per_clock = 2 * attribute(device, cudaDevAttrMemoryClockRate) *
                             attribute(device, cudaDevAttrGlobalMemoryBusWidth) / 8 /
                             attribute(device, cudaDevAttrClockRate);
    device->has_budget = budget_bytes > 0 && budget_bytes <= free_bytes;
    facts->limit_bytes = device->has_budget ? budget_bytes : free_bytes;
    device->runs_together = properties.cooperativeLaunch;
    return status;
}

furl_status gpu_open(int index, size_t budget_bytes, gpu **out, furl_error *error)
{
    *out = NULL;
    furl_status status = find_device(index, error);
    if (status != FURL_OK)
        return status;
    gpu *device = calloc(1, sizeof *device);
    if (!device)
        return fail_memory(error, "the GPU's state");
    device->index = index;
    device->shares = 1;
    status = learn_facts(device, budget_bytes, error);
    if (status == FURL_OK)
        status = gpu_check(device, cudaStreamCreateWithFlags(&device->stream, cudaStreamNonBlocking), error);
    if (status == FURL_OK)
        status = gpu_memory_open(device, error);
    if (status == FURL_OK)
        *out = device;
    else
        gpu_close(device);
    return status;
}

void gpu_close(gpu *device)
{
    if (!device)
        return;
    if (device->stream) {
        (void)gpu_finish(device, NULL);
        (void)cudaStreamDestroy(device->stream);
    }
    if (device->side_stream)
        (void)cudaStreamDestroy(device->side_stream);
    if (device->lone_stream)
        (void)cudaStreamDestroy(device->lone_stream);
    if (device->crossing)
        (void)cudaEventDestroy(device->crossing);
    gpu_memory_close(device);
    free(device);
}

const gpu_facts *gpu_describe(const gpu *device)
{
    return &device->facts;
}
