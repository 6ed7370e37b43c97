#include "backend/cuda/device_model.h"

#include <stdlib.h>

#include "backend/cuda/packer.h"
#include "base/checked.h"
#include "codec/gpu_tile.h"

enum { HEAD_PADDING = 64 };

static size_t vector_bytes(const plan_weight *vector)
{
    return round_up(vector->rows, TILE_COLS) * sizeof(float);
}

static size_t weight_bytes_at_most(const plan *source)
{
    size_t bytes = source->rope_count * sizeof source->ropes->frequencies;
    for (size_t i = 0; i < source->matrix_count; i++)
        bytes += matrix_bytes_at_most(&source->matrices[i]) + GPU_TILE_UNIT_BYTES;
    for (size_t i = 0; i < source->vector_count; i++)
        bytes += vector_bytes(&source->vectors[i]);
    return bytes;
}

static furl_status load_vector(device_model *model, const tensor_reader *reader, size_t id, furl_error *error)
{
    const plan_weight *vector = &model->plan->vectors[id];
    float *values = calloc(1, vector_bytes(vector));
    if (!values)
        return fail_memory(error, "a vector of weights");
    furl_status status = weight_read_vector(model->plan, reader, vector, values, error);
    if (status == FURL_OK)
        status = append_weights(model, values, vector_bytes(vector), &model->vectors[id], error);
    free(values);
    return status;
}

static furl_status open_kv(device_model *model, furl_error *error)
{
    if (model->plan->group_count == 0)
        return FURL_OK;
    const plan_group *group = &model->plan->groups[0];
    const size_t padded_dim = round_up(group->head_dim, HEAD_PADDING);
    furl_status status =
        gpu_region_open(model->device, gpu_describe(model->device)->limit_bytes, &model->kv_memory, error);
    model->kv = (kv_layout){
        .pages = model->kv_memory.base,
        .page_bytes = padded_dim * 2 * sizeof(uint16_t) * KV_PAGE_TOKENS * group->kv_heads * group->layers,
        .kv_heads = group->kv_heads,
        .head_dim = group->head_dim,
        .padded_dim = (uint32_t)padded_dim,
    };
    return status;
}

furl_status device_model_load(device_model *model, gpu *device, const plan *source, const backend_options *options,
                              const tensor_reader *reader, const progress *sink, furl_error *error)
{
    model->device = device;
    model->plan = source;
    model->packed = options->weights == WEIGHTS_PACKED;
    model->matrices = calloc(source->matrix_count + 1, sizeof *model->matrices);
    model->vectors = calloc(source->vector_count + 1, sizeof *model->vectors);
    model->frequencies = calloc(source->rope_count + 1, sizeof *model->frequencies);
    if (!model->matrices || !model->vectors || !model->frequencies)
        return fail_memory(error, "the list of weights");

    furl_status status = gpu_region_open(device, weight_bytes_at_most(source), &model->weight_memory, error);
    for (size_t i = 0; status == FURL_OK && i < source->vector_count; i++)
        status = load_vector(model, reader, i, error);
    for (size_t i = 0; status == FURL_OK && i < source->rope_count; i++)
        status = append_weights(model, source->ropes[i].frequencies, sizeof source->ropes[i].frequencies,
                                &model->frequencies[i], error);
    if (status == FURL_OK)
        status = pack_matrices(model, options->threads, reader, sink, error);
    return status == FURL_OK ? open_kv(model, error) : status;
}

void device_model_close(device_model *model)
{
    gpu_region_close(model->device, &model->kv_memory);
    gpu_region_close(model->device, &model->weight_memory);
    free(model->matrices);
    free((void *)model->vectors);
    free((void *)model->frequencies);
    *model = (device_model){0};
}
