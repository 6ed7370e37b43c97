/* The back end's calls for the slower tiers. docs/gpu-tiers.md is the overview. */
#include <math.h>

#include "backend/cuda/state.h"
#include "base/checked.h"
#include "base/clock.h"

enum { LINK_BYTES = 32 << 20, LINK_COPIES = 8, LINK_TRIES = 3, MOST_STAGE_BYTES = 16 << 20 };

furl_status cuda_open_tiers(cuda_backend *self, furl_error *error)
{
    const weight_placement *placement = self->options.placement;
    furl_status status = disk_feed_open(&self->disk, &self->model, placement ? placement->ring_bytes : 0, error);
    if (status == FURL_OK)
        status = hot_experts_open(&self->experts, &self->model, error);
    if (status == FURL_OK)
        status = page_store_open(&self->saver, &self->model, error);
    backend_info *info = &self->base.info;
    for (size_t tier = 0; tier < TIER_COUNT; tier++)
        info->tier_bytes[tier] = self->model.tier_bytes[tier];
    info->host_bytes = info->tier_bytes[TIER_HOST] + self->disk.pinned_bytes;
    for (size_t group = 0; group < self->model.plan->group_count; group++)
        info->saved_page_bytes[group] = saved_page_most_bytes(&self->model.kv[group]);
    return status;
}

void cuda_close_tiers(cuda_backend *self)
{
    disk_feed_close(&self->disk);
    hot_experts_close(&self->experts);
    page_store_close(&self->saver);
    parking_close(&self->parked, self->device);
}

furl_status cuda_host_allocate(backend *base, size_t bytes, void **out, furl_error *error)
{
    return gpu_allocate_host(((cuda_backend *)base)->device, bytes, "KV in host memory", (void *)out, error);
}

void cuda_host_free(backend *base, void *memory)
{
    gpu_free_host(((cuda_backend *)base)->device, memory);
}

/* Where pages are packed during a batch: the room of the logits that it does not pick. It is empty for the loop, which
 * lets no other kernel in, and if weights need the link. */
static size_t find_stage(const cuda_backend *self, size_t *offset)
{
    const size_t *tier_bytes = self->base.info.tier_bytes;
    *offset = round_up(cuda_logits_bytes(self), gpu_describe(self->device)->granule_bytes);
    if (!self->running.is_new || self->last_program != &self->wide.code ||
        tier_bytes[TIER_HOST] + tier_bytes[TIER_DISK] > 0)
        return 0;
    return min_size(self->logits.region.capacity_bytes - *offset, MOST_STAGE_BYTES);
}

bool cuda_saves_meanwhile(backend *base)
{
    cuda_backend *self = (cuda_backend *)base;
    size_t offset;
    bool is_idle;
    return find_stage(self, &offset) > 0 && gpu_poll(self->device, &is_idle, NULL) == FURL_OK && !is_idle;
}

furl_status cuda_save_pages(backend *base, saved_page *pages, size_t count, furl_error *error)
{
    cuda_backend *self = (cuda_backend *)base;
    size_t offset;
    const size_t stage_bytes = find_stage(self, &offset);
    if (stage_bytes == 0)
        return page_store_move(&self->saver, pages, NULL, count, error);
    furl_status status = FURL_OK;
    for (saved_page *page = pages; status == FURL_OK && page < pages + count; page++) {
        const size_t used_bytes = min_size(stage_bytes, base->info.page_bytes[page->group]);
        status = claimed_grow(self->device, &self->logits, offset + used_bytes, error);
        if (status == FURL_OK)
            status = page_store_save_now(&self->saver, page, self->logits.region.base + offset, stage_bytes, error);
    }
    return status;
}

furl_status cuda_restore_pages(backend *base, const saved_page *pages, size_t count, furl_error *error)
{
    return page_store_move(&((cuda_backend *)base)->saver, NULL, pages, count, error);
}

furl_status cuda_trade_pages(backend *base, saved_page *leaving, const saved_page *coming, furl_error *error)
{
    return page_store_move(&((cuda_backend *)base)->saver, leaving, coming, 1, error);
}

furl_status cuda_park(backend *base, furl_error *error)
{
    cuda_backend *self = (cuda_backend *)base;
    return parking_park(&self->parked, &self->model, error);
}

furl_status cuda_wake(backend *base, furl_error *error)
{
    cuda_backend *self = (cuda_backend *)base;
    return parking_wake(&self->parked, &self->model, error);
}

/* KV may have taken all the other memory, so it copies the first of the weights over themselves. */
static furl_status measure_host_link(cuda_backend *self, double *bytes_per_s, furl_error *error)
{
    gpu *device = self->device;
    const size_t bytes = min_size(self->model.weight_bytes, LINK_BYTES);
    uint8_t *on_device = self->model.weight_memory.base;
    uint8_t *pinned = NULL;
    furl_status status = gpu_allocate_host(device, bytes, "measuring bandwidth", &pinned, error);
    if (status == FURL_OK)
        status = gpu_copy_now(device, pinned, on_device, bytes, error);
    for (int try = 0; status == FURL_OK && try < LINK_TRIES; try++) {
        const double start = clock_seconds();
        for (int n = 0; n < LINK_COPIES; n++)
            gpu_upload(device, on_device, pinned, bytes);
        status = gpu_finish(device, error);
        *bytes_per_s = fmax(*bytes_per_s, (double)bytes * LINK_COPIES / (clock_seconds() - start));
    }
    gpu_free_host(device, pinned);
    return status;
}

furl_status cuda_link_bandwidth(backend *base, memory_tier tier, double *bytes_per_s, furl_error *error)
{
    cuda_backend *self = (cuda_backend *)base;
    *bytes_per_s = 0;
    if (tier == TIER_HOST)
        return measure_host_link(self, bytes_per_s, error);
    return tier == TIER_DISK ? disk_feed_measure(&self->disk, bytes_per_s, error) : FURL_OK;
}
