#include "backend/cuda/claimed.h"

furl_status claimed_open(gpu *device, size_t capacity_bytes, const char *what, claimed_region *out, furl_error *error)
{
    *out = (claimed_region){.what = what};
    furl_status status = gpu_region_open(device, capacity_bytes, &out->region, error);
    if (status == FURL_OK)
        status = gpu_claim(device, out->region.capacity_bytes, what, error);
    if (status == FURL_OK)
        out->claim_bytes = out->region.capacity_bytes;
    else
        claimed_close(device, out);
    return status;
}

furl_status claimed_grow(gpu *device, claimed_region *memory, size_t bytes, furl_error *error)
{
    if (bytes <= memory->region.usable_bytes)
        return FURL_OK;
    gpu_release(device, memory->claim_bytes);
    furl_status status = gpu_region_grow(device, &memory->region, bytes, memory->what, error);
    memory->claim_bytes = memory->region.capacity_bytes - memory->region.usable_bytes;
    (void)gpu_claim(device, memory->claim_bytes, memory->what, NULL);
    return status;
}

void claimed_close(gpu *device, claimed_region *memory)
{
    gpu_release(device, memory->claim_bytes);
    gpu_region_close(device, &memory->region);
    *memory = (claimed_region){0};
}
