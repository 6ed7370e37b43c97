#include "cli/plan/machine.h"

#include <math.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "backend/sizes.h"
#include "base/checked.h"
#include "base/host.h"
#include "cli/plan/probe.h"
#include "engine/counters.h"

#define MIB ((size_t)1 << 20)

/* docs/plan.md says where each of these comes from. */
#define READ_SHARE 0.95   /* of a GPU's rated bandwidth, for a plain read */
#define DECODE_SHARE 0.96 /* of that, for a product */
#define MOST_DECODE_BYTES_PER_S 3.9e12
#define GPU_STEP_SECONDS 1.5e-6
#define GPU_ROUTE_SECONDS 10e-6
#define GPU_KEEP_SECONDS 22e-6
#define PCIE_SHARE 0.82
#define DISK_BYTES_PER_S 3e9
#define NVLINK_SHARE 0.8
#define NVLINK_LATENCY_SECONDS 3e-6
#define PCIE_LATENCY_SECONDS 10e-6
#define NETWORK_BYTES_PER_S 40e9
#define NETWORK_LATENCY_SECONDS 25e-6

enum { FIRMWARE_MIB = 480, GPUS_IN_A_HOST = 8, PROBE_MIB = 256 };

typedef struct {
    const char *name;
    const char *reported; /* a part of the name that the driver gives */
    size_t mib;           /* as nvidia-smi shows it */
    double gb_per_s;
    int pcie_generation;
    double nvlink_gb_per_s; /* one way, or 0 */
} known_gpu;

static const known_gpu known_gpus[] = {
    {"h100-80g", "H100", 81559, 3350, 5, 450},  {"h200-141g", "H200", 143771, 4800, 5, 450},
    {"a100-80g", "A100", 81920, 2039, 4, 300},  {"a100-40g", "A100", 40960, 1555, 4, 300},
    {"l40s-48g", "L40S", 46068, 864, 4, 0},     {"a10g-24g", "A10G", 23028, 600, 4, 0},
    {"rtx4090-24g", "4090", 24564, 1008, 4, 0},
};

/* Sixteen lanes, one way. */
static double pcie_bytes_per_s(int generation)
{
    return PCIE_SHARE * (generation == 5 ? 63e9 : 31.5e9);
}

static void set_gpu_speeds(machine *self, double read_bytes_per_s, const known_gpu *card)
{
    self->bytes_per_s[TIER_DEVICE] = read_bytes_per_s;
    self->bytes_per_s[TIER_HOST] = pcie_bytes_per_s(card->pcie_generation);
    self->decode_bytes_per_s[WEIGHTS_BF16] = DECODE_SHARE * read_bytes_per_s;
    self->decode_bytes_per_s[WEIGHTS_PACKED] = fmin(DECODE_SHARE * read_bytes_per_s, MOST_DECODE_BYTES_PER_S);
    self->step_seconds = GPU_STEP_SECONDS;
    self->route_seconds = GPU_ROUTE_SECONDS;
    self->keep_seconds = GPU_KEEP_SECONDS;
    self->link = card->nvlink_gb_per_s > 0
                     ? (link_model){NVLINK_LATENCY_SECONDS, NVLINK_SHARE * card->nvlink_gb_per_s * 1e9}
                     : (link_model){PCIE_LATENCY_SECONDS, self->bytes_per_s[TIER_HOST]};
}

void machine_join(machine *self, uint32_t gpus)
{
    if (gpus > GPUS_IN_A_HOST)
        self->link = (link_model){NETWORK_LATENCY_SECONDS, fmin(NETWORK_BYTES_PER_S, self->link.bytes_per_s)};
}

/* A name without its size stands for the first card of that kind. */
static bool is_called(const known_gpu *card, const char *name)
{
    size_t length = strlen(name);
    return strncasecmp(card->name, name, length) == 0 && (card->name[length] == '\0' || card->name[length] == '-');
}

furl_status machine_by_name(const char *name, size_t budget_bytes, machine *out, furl_error *error)
{
    char known[200] = "";
    for (const known_gpu *card = known_gpus; card < known_gpus + COUNT_OF(known_gpus); card++) {
        size_t length = strlen(known);
        (void)snprintf(known + length, sizeof known - length, "%s%s", length > 0 ? ", " : "", card->name);
        if (!is_called(card, name))
            continue;
        *out = (machine){.kind = DEVICE_CUDA, .is_named = true};
        (void)snprintf(out->info.name, sizeof out->info.name, "%s", card->name);
        size_t bytes = min_size((card->mib - FIRMWARE_MIB) * MIB, budget_bytes > 0 ? budget_bytes : SIZE_MAX);
        out->info.context_bytes = (CUDA_CONTEXT_MIB + CUDA_RESERVE_MIB) * MIB;
        out->info.free_bytes = bytes - min_size(out->info.context_bytes, bytes);
        out->bytes_per_s[TIER_DISK] = DISK_BYTES_PER_S;
        set_gpu_speeds(out, READ_SHARE * card->gb_per_s * 1e9, card);
        return FURL_OK;
    }
    return fail(error, FURL_BAD_ARGUMENT, "there is no GPU named \"%.40s\"; use one of %s", name, known);
}

static furl_status measure_gpu(const plan *forward, device_id where, const backend_options *options, machine *self,
                               furl_error *error)
{
    known_gpu found = {.pcie_generation = 4};
    for (const known_gpu *card = known_gpus; card < known_gpus + COUNT_OF(known_gpus); card++)
        if (strstr(self->info.name, card->reported))
            found = *card;
    probe_speeds speeds;
    furl_status status = probe_run(forward, MIB, where, options, true, &speeds, error);
    set_gpu_speeds(self, speeds.read_bytes_per_s, &found);
    return status;
}

static furl_status measure_cpu(const plan *forward, device_id where, backend_options options, machine *self,
                               furl_error *error)
{
    size_t most_bytes = where.kind == DEVICE_REF ? MIB : min_size(PROBE_MIB * MIB, host_available_bytes() / 4);
    size_t bytes = min_size((size_t)counters_unpacked_bytes(forward, 1), most_bytes);
    furl_status status = FURL_OK;
    for (options.weights = WEIGHTS_PACKED; options.weights <= WEIGHTS_BF16 && status == FURL_OK; options.weights++) {
        /* A plain read says nothing of a model that the caches help with. */
        bool times_read = options.weights == WEIGHTS_BF16 && bytes == PROBE_MIB * MIB;
        probe_speeds speeds;
        status = probe_run(forward, bytes, where, &options, times_read, &speeds, error);
        self->decode_bytes_per_s[options.weights] = speeds.product_bytes_per_s;
        self->bytes_per_s[TIER_DEVICE] =
            fmax(self->bytes_per_s[TIER_DEVICE], fmax(speeds.product_bytes_per_s, speeds.read_bytes_per_s));
    }
    return status;
}

static furl_status read_info(device_id *where, backend_options settings, backend_info *out, furl_error *error)
{
    settings.context = 1;
    settings.counts_context = true;
    backend *device;
    furl_status status = device_open(where, settings, &device, error);
    if (status != FURL_OK)
        return status;
    *out = device->info;
    device->calls->close(device);
    return FURL_OK;
}

furl_status machine_here(const engine_options *options, const plan *forward, machine *out, furl_error *error)
{
    *out = (machine){.bytes_per_s[TIER_DISK] = DISK_BYTES_PER_S};
    device_id where = options->where;
    backend_options settings = options->backend;
    furl_status status = read_info(&where, settings, &out->info, error);
    out->kind = where.kind;
    if (status == FURL_OK && where.kind == DEVICE_CUDA && settings.memory_bytes == 0) {
        /* A GPU tells the driver's share only of a budget. */
        settings.memory_bytes = SIZE_MAX / 2;
        status = read_info(&where, settings, &out->info, error);
    }
    if (status != FURL_OK)
        return status;
    return out->kind == DEVICE_CUDA ? measure_gpu(forward, where, &settings, out, error)
                                    : measure_cpu(forward, where, settings, out, error);
}
