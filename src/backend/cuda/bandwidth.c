#include "backend/cuda/bandwidth.h"

#include "backend/cuda/kernels/read_kernel.h"
#include "base/checked.h"
#include "base/clock.h"

enum { TRIES = 4, SWEEPS = 16, SPARE_BYTES_PER_MULTIPROCESSOR = 8 << 20 };

static const char WHAT[] = "measuring bandwidth";

furl_status measure_bandwidth(const device_model *model, double *bytes_per_s, furl_error *error)
{
    gpu *device = model->device;
    const gpu_facts *facts = gpu_describe(device);
    const size_t wanted = (size_t)facts->multiprocessors * SPARE_BYTES_PER_MULTIPROCESSOR;
    const size_t spare_bytes = min_size(wanted, (facts->limit_bytes - gpu_used_bytes(device)) / 2);
    const size_t bytes = max_size(model->weight_bytes, spare_bytes);
    uint8_t *spare = NULL;
    read_arguments args = {.memory_blocks = (uint32_t)(bytes / READ_BLOCK_BYTES)};
    furl_status status = gpu_allocate(device, sizeof *args.sink, WHAT, &args.sink, error);
    if (status == FURL_OK && bytes > model->weight_bytes)
        status = gpu_allocate(device, bytes, WHAT, &spare, error);
    args.memory = spare ? spare : model->weight_memory.base;

    /* Long enough that the launch does not count. */
    const gpu_launch launch = {.kernel = read_kernel(),
                               .argument = &args,
                               .blocks = args.memory_blocks *
                                         (uint32_t)min_size(divide_up(2 * SWEEPS * wanted, bytes), SWEEPS),
                               .threads = READ_THREADS};
    *bytes_per_s = 0;
    for (int try = 0; status == FURL_OK && launch.blocks > 0 && try < TRIES; try++) {
        const double start = clock_seconds();
        gpu_run(device, &launch);
        status = gpu_finish(device, error);
        const double speed = (double)launch.blocks * READ_BLOCK_BYTES / (clock_seconds() - start);
        *bytes_per_s = speed > *bytes_per_s ? speed : *bytes_per_s;
    }
    gpu_free(device, spare);
    gpu_free(device, args.sink);
    return status;
}
