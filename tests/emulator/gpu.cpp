// Stands in for backend/cuda/driver/gpu.c and gpu_stream.c.
#include <stdlib.h>
#include <string.h>

#include "emulator/device.h"
#include "emulator/text.h"

using namespace emulator;

namespace
{

constexpr uint32_t MAX_BLOCK_THREADS = 1024;
constexpr size_t DRIVER_BYTES = 1 << 20;
constexpr size_t MAX_ARGUMENT_BYTES = 4096;

std::atomic<size_t> open_devices{0};

std::vector<std::unique_ptr<kernel>> &known_kernels()
{
    static std::vector<std::unique_ptr<kernel>> kernels;
    return kernels;
}

const kernel *build_for(const settings &options, const kernel &named)
{
    if (named.is_hopper == options.is_hopper())
        return &named;
    for (const auto &code : known_kernels())
        if (code->is_hopper == options.is_hopper() && !strcmp(code->signature, named.signature) &&
            !strcmp(code->source, named.source))
            return code.get();
    return nullptr;
}

// Fails the stream, and returns nullptr, for what a card would refuse.
std::shared_ptr<const launch> checked_launch(gpu *device, const gpu_launch &asked)
{
    const kernel &named = *static_cast<const kernel *>(asked.kernel);
    const kernel *code = build_for(device->options, named);
    if (!code) {
        device->queue.set_failure(kernel_name(named) + " has no code for this card");
        return nullptr;
    }
    if (!asked.blocks || asked.blocks > INT32_MAX || !asked.threads || asked.threads > MAX_BLOCK_THREADS ||
        asked.shared_bytes > device->facts.shared_bytes || code->argument_bytes > MAX_ARGUMENT_BYTES) {
        device->queue.set_failure(text("%s cannot be launched with %u blocks of %u threads, %zu bytes of shared memory "
                                       "and an argument of %zu bytes",
                                       kernel_name(named).c_str(), asked.blocks, asked.threads, asked.shared_bytes,
                                       code->argument_bytes));
        return nullptr;
    }
    const uint32_t cluster = asked.cluster_blocks ? asked.cluster_blocks : 1;
    if (cluster > 1 && (asked.blocks % cluster || !gpu_clusters_at_once(device, &asked))) {
        device->queue.set_failure(text("%s cannot be launched with %u blocks in clusters of %u",
                                       kernel_name(named).c_str(), asked.blocks, cluster));
        return nullptr;
    }
    const uint8_t *argument = static_cast<const uint8_t *>(asked.argument);
    return std::make_shared<launch>(launch{code, std::vector<uint8_t>(argument, argument + code->argument_bytes),
                                           asked.blocks, asked.threads, asked.shared_bytes,
                                           asked.overlaps && device->facts.is_hopper, cluster});
}

furl_status stream_status(gpu *device, furl_error *error)
{
    const std::string failure = device->queue.failure();
    return failure.empty() ? FURL_OK : fail(error, FURL_DEVICE_ERROR, "the emulated GPU failed: %s", failure.c_str());
}

} // namespace

const kernel *emulator::register_kernel(const kernel &entry)
{
    return known_kernels().emplace_back(std::make_unique<kernel>(entry)).get();
}

void emulator::misuse(const std::string &message)
{
    fprintf(stderr, "emulated GPU: %s\n", message.c_str());
    abort();
}

void gpu::submit(const operation &work)
{
    if (recording)
        recording->operations.push_back(work);
    else
        queue.push({work});
}

furl_status gpu_open(int index, size_t budget_bytes, gpu **out, furl_error *error)
{
    *out = nullptr;
    settings options;
    if (const furl_status status = settings_read(options, error))
        return status;
    if (index < 0 || static_cast<uint64_t>(index) >= options.cards)
        return fail(error, FURL_DEVICE_ERROR, "there is no GPU %d; raise FURL_EMULATED_CARDS", index);
    gpu *device = new gpu(options);
    device->index = index;
    gpu_facts &facts = device->facts;
    snprintf(facts.name, sizeof facts.name, "Emulated sm_%u", static_cast<unsigned>(options.architecture));
    facts.is_hopper = options.is_hopper();
    facts.multiprocessors = static_cast<uint32_t>(options.multiprocessors);
    facts.shared_bytes = options.block_shared_bytes();
    facts.bytes_per_clock = 12.8 * facts.multiprocessors; // an H100's share for each
    facts.driver_bytes = DRIVER_BYTES;
    facts.granule_bytes = REGION_GRANULE_BYTES;
    facts.limit_bytes = options.memory_mib << 20;
    device->has_budget = budget_bytes && budget_bytes <= facts.limit_bytes;
    if (device->has_budget)
        facts.limit_bytes = budget_bytes;
    open_devices++;
    *out = device;
    return FURL_OK;
}

void gpu_close(gpu *device)
{
    if (!device)
        return;
    device->queue.wait();
    if (const std::string name = device->memory.any_name(); !name.empty())
        misuse("the device was closed before " + name + " was freed");
    if (const std::string name = pinned_memory().any_name(); --open_devices == 0 && !name.empty())
        misuse("the last device was closed before " + name + " was freed");
    if (device->graph_count)
        misuse("the device was closed before its graphs were freed");
    delete device;
}

const gpu_facts *gpu_describe(const gpu *device)
{
    return &device->facts;
}

void gpu_run(gpu *device, const gpu_launch *launch)
{
    if (auto request = checked_launch(device, *launch))
        device->submit({request, {}});
}

// The only streams are those of gpu_stream, each with its own device's memory.
furl_status gpu_run_on(gpu *device, void *stream, const gpu_launch *launch, furl_error *error)
{
    gpu *owner = stream ? static_cast<gpu *>(stream) : device;
    gpu_run(owner, launch);
    return stream_status(owner, error);
}

uint32_t gpu_clusters_at_once(gpu *device, const gpu_launch *launch)
{
    const bool exists = device->facts.is_hopper && launch->cluster_blocks <= GPU_MAX_CLUSTER_BLOCKS;
    return exists ? device->facts.multiprocessors / launch->cluster_blocks : 0;
}

// With one stream, it waits for the work that it would run beside.
furl_status gpu_run_now(gpu *device, const gpu_launch *launch, furl_error *error)
{
    gpu_run(device, launch);
    return gpu_finish(device, error);
}

// One stream holds it all, so the kernel ends before the work that would run beside it starts.
void gpu_run_aside(gpu *device, const gpu_launch *launch)
{
    gpu_run(device, launch);
}

void gpu_rejoin(gpu *)
{
}

void *gpu_stream_aside(gpu *device)
{
    return device;
}

bool gpu_run_together(gpu *device, const gpu_launch *launch)
{
    const auto request = checked_launch(device, *launch);
    if (!request)
        return true;
    const bool fits =
        device->options.cooperative &&
        request->blocks <= device->facts.multiprocessors * blocks_per_multiprocessor(device->options, *request);
    if (fits)
        device->submit({request, {}});
    return fits;
}

void gpu_record_begin(gpu *device)
{
    if (device->recording)
        misuse("a graph is already being recorded");
    device->recording = std::make_unique<gpu_graph>();
}

furl_status gpu_record_end(gpu *device, gpu_graph **out, furl_error *error)
{
    *out = nullptr;
    std::unique_ptr<gpu_graph> graph = std::move(device->recording);
    if (!graph)
        misuse("no graph is being recorded");
    if (const furl_status status = stream_status(device, error))
        return status;
    device->graph_count++;
    *out = graph.release();
    return FURL_OK;
}

void gpu_replay(gpu *device, gpu_graph *graph)
{
    device->submit({nullptr, [] {}}); // a graph's first kernel overlaps nothing
    for (const operation &work : graph->operations)
        device->submit(work);
}

void gpu_graph_free(gpu *device, gpu_graph *graph)
{
    if (graph)
        device->graph_count--;
    delete graph;
}

void *gpu_stream(gpu *device)
{
    return device;
}

furl_status gpu_poll(gpu *device, bool *idle, furl_error *error)
{
    if (device->recording)
        misuse("the stream was polled while a graph was being recorded");
    *idle = device->queue.wait_briefly();
    return stream_status(device, error);
}

furl_status gpu_finish(gpu *device, furl_error *error)
{
    if (device->recording)
        misuse("the stream was awaited while a graph was being recorded");
    device->queue.wait();
    return stream_status(device, error);
}
