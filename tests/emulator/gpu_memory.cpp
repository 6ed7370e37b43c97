// Stands in for backend/cuda/driver/gpu_memory.c and gpu_pinned.c.
#include <string.h>

#include <algorithm>

#include "emulator/device.h"
#include "emulator/text.h"

using namespace emulator;

namespace
{

constexpr size_t ALLOCATION_ALIGNMENT = 256;

size_t whole_granules(size_t bytes)
{
    return (bytes + REGION_GRANULE_BYTES - 1) / REGION_GRANULE_BYTES * REGION_GRANULE_BYTES;
}

address_space &space_for(gpu *device, memory_kind kind)
{
    return kind == memory_kind::PINNED ? pinned_memory() : device->memory;
}

furl_status allocate(gpu *device, size_t bytes, memory_kind kind, const char *what, void *out, furl_error *error)
{
    auto entry = std::make_unique<allocation>(std::max<size_t>(bytes, 1), kind, what);
    if (!entry->memory.place(bytes, ALLOCATION_ALIGNMENT))
        return fail_memory(error, what);
    memcpy(out, &entry->memory.start, sizeof(void *));
    space_for(device, kind).add(std::move(entry));
    return FURL_OK;
}

// Like cudaFree, it waits for the stream.
size_t deallocate(gpu *device, void *memory, memory_kind kind)
{
    if (!memory)
        return 0;
    device->queue.wait();
    const std::unique_ptr<allocation> entry = space_for(device, kind).remove(memory, kind);
    if (!entry)
        misuse("the wrong call frees " + device->memory.describe(memory));
    return entry->memory.bytes;
}

} // namespace

address_space &emulator::pinned_memory()
{
    static address_space pinned;
    return pinned;
}

furl_status gpu_claim(gpu *device, size_t bytes, const char *what, furl_error *error)
{
    const size_t left_bytes = device->facts.limit_bytes - device->used_bytes;
    if (bytes > left_bytes)
        return fail(
            error, FURL_OUT_OF_MEMORY,
            "out of GPU memory for %s: it needs %zu bytes, and %zu are left; raise --memory or FURL_EMULATED_MIB", what,
            bytes, left_bytes);
    device->used_bytes += bytes;
    return FURL_OK;
}

void gpu_release(gpu *device, size_t bytes)
{
    if (device->used_bytes.fetch_sub(bytes) < bytes)
        misuse("more memory was released than was claimed");
}

size_t gpu_used_bytes(const gpu *device)
{
    return device->used_bytes;
}

size_t gpu_vacant_bytes(gpu *device)
{
    return (device->options.memory_mib << 20) - device->used_bytes;
}

furl_status gpu_allocate(gpu *device, size_t bytes, const char *what, void *out, furl_error *error)
{
    memset(out, 0, sizeof(void *));
    if (const furl_status status = gpu_claim(device, bytes, what, error))
        return status;
    const furl_status status = allocate(device, bytes, memory_kind::DEVICE, what, out, error);
    if (status != FURL_OK)
        gpu_release(device, bytes);
    return status;
}

void gpu_free(gpu *device, void *memory)
{
    if (memory)
        gpu_release(device, deallocate(device, memory, memory_kind::DEVICE));
}

furl_status gpu_allocate_host(gpu *device, size_t bytes, const char *what, void *out, furl_error *error)
{
    memset(out, 0, sizeof(void *));
    return allocate(device, bytes, memory_kind::PINNED, what, out, error);
}

void gpu_free_host(gpu *device, void *memory)
{
    deallocate(device, memory, memory_kind::PINNED);
}

furl_status gpu_region_open(gpu *device, size_t capacity_bytes, gpu_region *out, furl_error *error)
{
    *out = {};
    auto entry = std::make_unique<allocation>(whole_granules(capacity_bytes), memory_kind::DEVICE, "a region");
    if (!entry->memory.start)
        return fail_memory(error, "a range of addresses");
    *out = {entry->memory.start, whole_granules(capacity_bytes), 0};
    device->memory.add(std::move(entry));
    return FURL_OK;
}

furl_status gpu_region_grow(gpu *device, gpu_region *region, size_t bytes, const char *what, furl_error *error)
{
    if (bytes <= region->usable_bytes)
        return FURL_OK;
    const size_t added_bytes = whole_granules(bytes) - region->usable_bytes;
    if (const furl_status status = gpu_claim(device, added_bytes, what, error))
        return status;
    if (bytes > region->capacity_bytes || !device->memory.resize(region->base, whole_granules(bytes), what)) {
        gpu_release(device, added_bytes);
        return fail_memory(error, what);
    }
    region->usable_bytes += added_bytes;
    return FURL_OK;
}

furl_status gpu_region_shrink(gpu *device, gpu_region *region, size_t bytes, furl_error *error)
{
    bytes = whole_granules(bytes);
    if (bytes >= region->usable_bytes)
        return FURL_OK;
    if (!device->memory.resize(region->base, bytes, nullptr))
        return fail_memory(error, "a smaller region");
    gpu_release(device, region->usable_bytes - bytes);
    region->usable_bytes = bytes;
    return FURL_OK;
}

void gpu_region_close(gpu *device, gpu_region *region)
{
    gpu_free(device, region->base);
    *region = {};
}

furl_status gpu_copy_now(gpu *device, void *to, const void *from, size_t bytes, furl_error *error)
{
    if (bytes == 0)
        return FURL_OK;
    const address_space &memory = device->memory;
    if (!memory.holds(to, bytes) && !memory.holds(from, bytes))
        return fail(error, FURL_DEVICE_ERROR, "a copy of %zu bytes from %s to %s is out of bounds", bytes,
                    memory.describe(from).c_str(), memory.describe(to).c_str());
    memcpy(to, from, bytes);
    return FURL_OK;
}

static void queue_copy(gpu *device, void *to, const void *from, size_t bytes, memory_kind source, const char *otherwise)
{
    const address_space &memory = device->memory;
    if (memory.holds(to, bytes, memory_kind::DEVICE) && memory.holds(from, bytes, source))
        device->submit({nullptr, [=] { memcpy(to, from, bytes); }});
    else
        device->queue.set_failure(text("a copy of %zu bytes from %s to %s is not %s", bytes,
                                       memory.describe(from).c_str(), memory.describe(to).c_str(), otherwise));
}

void gpu_upload(gpu *device, void *to, const void *from, size_t bytes)
{
    if (bytes > 0)
        queue_copy(device, to, from, bytes, memory_kind::PINNED, "from pinned to device memory");
}

void gpu_copy_within(gpu *device, void *to, const void *from, size_t bytes)
{
    queue_copy(device, to, from, bytes, memory_kind::DEVICE, "within the device");
}
