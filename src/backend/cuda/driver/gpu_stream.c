/* The device's streams: launches, graphs, and waiting for them. */
#include "backend/cuda/driver/gpu_state.h"

enum { DEFAULT_SHARED_BYTES = 48 << 10 };

static bool succeeds(gpu *device, cudaError_t result)
{
    if (device->first_failure == cudaSuccess)
        device->first_failure = result;
    return device->first_failure == cudaSuccess;
}

/* The current device belongs to the calling thread, which may differ from call to call. */
static bool can_queue(gpu *device)
{
    return succeeds(device, cudaSetDevice(device->index));
}

void *gpu_stream(gpu *device)
{
    (void)can_queue(device);
    return device->stream;
}

void gpu_upload(gpu *device, void *to, const void *from, size_t bytes)
{
    if (can_queue(device))
        succeeds(device, cudaMemcpyAsync(to, from, bytes, cudaMemcpyHostToDevice, device->stream));
}

void gpu_copy_within(gpu *device, void *to, const void *from, size_t bytes)
{
    if (can_queue(device))
        succeeds(device, cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, device->stream));
}

typedef struct {
    cudaLaunchConfig_t config;
    cudaLaunchAttribute attributes[2];
} launch_settings;

static cudaError_t configure(gpu *device, cudaStream_t stream, const gpu_launch *launch, bool together,
                             launch_settings *out)
{
    cudaLaunchAttribute *next = out->attributes;
    if (launch->cluster_blocks > 1)
        *next++ = (cudaLaunchAttribute){.id = cudaLaunchAttributeClusterDimension,
                                        .val.clusterDim = {launch->cluster_blocks, 1, 1}};
    if (together)
        *next++ = (cudaLaunchAttribute){.id = cudaLaunchAttributeCooperative, .val.cooperative = 1};
    else if (launch->overlaps && device->facts.is_hopper)
        *next++ = (cudaLaunchAttribute){.id = cudaLaunchAttributeProgrammaticStreamSerialization,
                                        .val.programmaticStreamSerializationAllowed = 1};
    out->config = (cudaLaunchConfig_t){
        .gridDim = {launch->blocks, 1, 1},
        .blockDim = {launch->threads, 1, 1},
        .dynamicSmemBytes = launch->shared_bytes,
        .stream = stream,
        .attrs = out->attributes,
        .numAttrs = (unsigned)(next - out->attributes),
    };
    if (launch->shared_bytes <= DEFAULT_SHARED_BYTES)
        return cudaSuccess;
    return cudaFuncSetAttribute(launch->kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                (int)device->facts.shared_bytes);
}

static cudaError_t start_kernel(gpu *device, cudaStream_t stream, const gpu_launch *launch, bool together)
{
    launch_settings settings;
    const cudaError_t result = configure(device, stream, launch, together, &settings);
    void *arguments[] = {(void *)launch->argument};
    return result == cudaSuccess ? cudaLaunchKernelExC(&settings.config, launch->kernel, arguments) : result;
}

uint32_t gpu_clusters_at_once(gpu *device, const gpu_launch *launch)
{
    launch_settings settings;
    int count = 0;
    if (device->facts.is_hopper && can_queue(device) &&
        configure(device, device->stream, launch, false, &settings) == cudaSuccess &&
        cudaOccupancyMaxActiveClusters(&count, launch->kernel, &settings.config) == cudaSuccess)
        return (uint32_t)count / device->shares;
    (void)cudaGetLastError();
    return 0;
}

void gpu_run(gpu *device, const gpu_launch *launch)
{
    if (can_queue(device))
        succeeds(device, start_kernel(device, device->stream, launch, false));
}

furl_status gpu_run_on(gpu *device, void *stream, const gpu_launch *launch, furl_error *error)
{
    int current = device->index;
    cudaError_t result = cudaGetDevice(&current);
    if (result == cudaSuccess && current != device->index)
        result = cudaSetDevice(device->index);
    if (result == cudaSuccess)
        result = start_kernel(device, stream, launch, false);
    if (current != device->index)
        (void)cudaSetDevice(current);
    if (result == cudaSuccess)
        return FURL_OK;
    (void)cudaGetLastError();
    return fail(error, FURL_DEVICE_ERROR, "GPU %d refused a kernel: %s", device->index, cudaGetErrorString(result));
}

static bool follow(gpu *device, cudaStream_t follower, cudaStream_t leader)
{
    return succeeds(device, cudaEventRecord(device->crossing, leader)) &&
           succeeds(device, cudaStreamWaitEvent(follower, device->crossing, 0));
}

/* What runs on it is small, and would otherwise wait behind every block of a product. */
static bool make_urgent_stream(gpu *device, cudaStream_t *out)
{
    int urgent = 0;
    return succeeds(device, cudaDeviceGetStreamPriorityRange(NULL, &urgent)) &&
           succeeds(device, cudaStreamCreateWithPriority(out, cudaStreamNonBlocking, urgent));
}

furl_status gpu_run_now(gpu *device, const gpu_launch *launch, furl_error *error)
{
    if (can_queue(device) && (device->lone_stream || make_urgent_stream(device, &device->lone_stream)) &&
        succeeds(device, start_kernel(device, device->lone_stream, launch, false)))
        succeeds(device, cudaStreamSynchronize(device->lone_stream));
    return gpu_check(device, device->first_failure, error);
}

void *gpu_stream_aside(gpu *device)
{
    if (can_queue(device) && !device->side_stream && make_urgent_stream(device, &device->side_stream))
        succeeds(device, cudaEventCreateWithFlags(&device->crossing, cudaEventDisableTiming));
    if (can_queue(device))
        follow(device, device->side_stream, device->stream);
    return device->side_stream;
}

void gpu_run_aside(gpu *device, const gpu_launch *launch)
{
    cudaStream_t stream = gpu_stream_aside(device);
    if (can_queue(device))
        succeeds(device, start_kernel(device, stream, launch, false));
}

void gpu_rejoin(gpu *device)
{
    if (can_queue(device))
        follow(device, device->stream, device->side_stream);
}

bool gpu_run_together(gpu *device, const gpu_launch *launch)
{
    if (!device->runs_together)
        return false;
    if (!can_queue(device))
        return true;
    /* Cooperative launches may be made to take turns. The shares add up to the card, so plain ones fit side by side. */
    cudaError_t result = start_kernel(device, device->stream, launch, device->shares == 1);
    if (result == cudaErrorCooperativeLaunchTooLarge) {
        (void)cudaGetLastError();
        return false;
    }
    succeeds(device, result);
    return true;
}

void gpu_record_begin(gpu *device)
{
    if (can_queue(device))
        succeeds(device, cudaStreamBeginCapture(device->stream, cudaStreamCaptureModeRelaxed));
}

furl_status gpu_record_end(gpu *device, gpu_graph **out, furl_error *error)
{
    cudaGraph_t recorded = NULL;
    cudaGraphExec_t runnable = NULL;
    if (succeeds(device, cudaStreamEndCapture(device->stream, &recorded)))
        succeeds(device, cudaGraphInstantiateWithFlags(&runnable, recorded, 0));
    if (recorded)
        (void)cudaGraphDestroy(recorded);
    *out = (gpu_graph *)runnable;
    return gpu_check(device, device->first_failure, error);
}

void gpu_replay(gpu *device, gpu_graph *graph)
{
    if (can_queue(device))
        succeeds(device, cudaGraphLaunch((cudaGraphExec_t)graph, device->stream));
}

void gpu_graph_free(gpu *device, gpu_graph *graph)
{
    (void)device;
    if (graph)
        (void)cudaGraphExecDestroy((cudaGraphExec_t)graph);
}

furl_status gpu_poll(gpu *device, bool *idle, furl_error *error)
{
    cudaError_t result = cudaStreamQuery(device->stream);
    *idle = result != cudaErrorNotReady;
    if (*idle)
        succeeds(device, result);
    return gpu_check(device, device->first_failure, error);
}

furl_status gpu_finish(gpu *device, furl_error *error)
{
    succeeds(device, cudaStreamSynchronize(device->stream));
    return gpu_check(device, device->first_failure, error);
}
