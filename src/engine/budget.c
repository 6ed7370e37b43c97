#include "engine/budget.h"

#include <stdlib.h>

#include "base/checked.h"
#include "codec/tile.h"

#define MIB ((size_t)1 << 20)

enum {
    LEAST_PACKED_BITS = 11,
    SAMPLED_STRIPS = 61, /* a prime, so that samples do not fall on the same part of every layer */
    /* Bounds on what a back end chooses, for the estimate that is made before it has chosen. */
    MOST_PAGE_TOKENS = 256,
    MOST_ROWS = 2048,
    MOST_PICKS = 256,
    GPU_HEAD_UNIT = 64, /* a GPU pads each head to a multiple of this */
    /* When memory is short, the back ends that use the host's keep their batches within these. */
    HOST_ROWS = 256,
    HOST_PICKS = 64,
};

static size_t weight_count(const plan_weight *matrix)
{
    return (size_t)matrix->rows * matrix->cols;
}

/* Packs the strip that holds a row. If that cannot be read, the BF16 size is a safe answer. */
static double sample_bytes_per_weight(const language_model *model, const plan_weight *matrix, size_t row)
{
    uint32_t first_row = (uint32_t)(row - row % TILE_ROWS);
    uint32_t rows = (uint32_t)min_size(TILE_ROWS, matrix->rows - first_row);
    size_t count = (size_t)rows * matrix->cols;
    uint16_t *strip = malloc(count * sizeof *strip);
    size_t bytes = count * sizeof *strip;
    if (strip && weight_read_rows(&model->forward, &model->reader, matrix, first_row, rows, strip, NULL) == FURL_OK) {
        bytes = 0;
        for (uint32_t col = 0; col < matrix->cols; col += TILE_COLS) {
            tile_view tile = {strip + col, matrix->cols, rows, (uint32_t)min_size(TILE_COLS, matrix->cols - col)};
            tile_choice choice = tile_choose(tile);
            bytes += tile_payload_bytes(tile, &choice);
        }
    }
    free(strip);
    return (double)bytes / (double)count;
}

/* From evenly spaced samples, so that a refusal is quick however large the model is. */
static double estimate_packed_bytes_per_weight(const language_model *model)
{
    const plan *forward = &model->forward;
    size_t total = 0;
    for (size_t i = 0; i < forward->matrix_count; i++)
        total += weight_count(&forward->matrices[i]);
    const plan_weight *matrix = forward->matrices;
    size_t passed = 0;
    double sum = 0;
    for (size_t sample = 0; sample < SAMPLED_STRIPS; sample++) {
        size_t at = total / SAMPLED_STRIPS * sample + total / SAMPLED_STRIPS / 2;
        while (at - passed >= weight_count(matrix))
            passed += weight_count(matrix++);
        sum += sample_bytes_per_weight(model, matrix, (at - passed) / matrix->cols);
    }
    return sum / SAMPLED_STRIPS;
}

/* With 3% for indexes, alignment and the error of sampling. */
static size_t estimate_weight_bytes(const budget *self)
{
    double each = self->weights == WEIGHTS_PACKED ? estimate_packed_bytes_per_weight(self->model) : sizeof(uint16_t);
    return (size_t)((double)plan_parameter_count(&self->model->forward) * each * 1.03);
}

static size_t estimate_scratch_bytes(const budget *self)
{
    const plan *forward = &self->model->forward;
    size_t rows = self->is_gpu ? MOST_ROWS : HOST_ROWS;
    size_t picks = self->is_gpu ? MOST_PICKS : HOST_PICKS;
    size_t width = 0;
    for (size_t i = 0; i < forward->buffer_count; i++)
        width += forward->buffers[i].width;
    size_t vocabulary = plan_vocabulary(forward);
    return ((width - vocabulary) * rows + vocabulary * picks) * sizeof(float) + 16 * MIB;
}

static size_t kv_bytes(const plan *forward, size_t tokens)
{
    size_t bytes = 0;
    for (size_t group = 0; group < forward->group_count; group++)
        bytes += plan_kv_bytes_per_token(&forward->groups[group]) * tokens;
    return bytes;
}

static const char *other_remedy(const budget *self, size_t model_bytes)
{
    if (model_bytes < self->device->info.free_bytes)
        return "a shorter --context";
    return self->weights == WEIGHTS_BF16 ? "packed weights" : "a smaller model";
}

/* `model_bytes` is for weights and scratch. A back end may take more scratch when it is given more memory, so the size
 * that is named leaves a margin. */
static furl_status refuse(const budget *self, size_t model_bytes, size_t context_bytes, furl_error *error)
{
    size_t enough_mib = divide_up(model_bytes + context_bytes + context_bytes / 2, MIB);
    double free_mib = (double)self->device->info.free_bytes / MIB;
    const char *other_way = other_remedy(self, model_bytes);
    if (self->asked_bytes > 0 && self->asked_bytes <= self->device->info.free_bytes)
        return fail(error, FURL_OUT_OF_MEMORY,
                    "the memory budget of %.1f MiB is too small for the model and %u tokens of context; "
                    "use --memory %zuMiB, or %s",
                    free_mib, self->least_context, enough_mib, other_way);
    return fail(error, FURL_OUT_OF_MEMORY,
                "too little memory: %s has %.1f MiB free, and %zu MiB would hold the model and %u tokens of context; "
                "free some, or use %s",
                self->device->info.name, free_mib, enough_mib, self->least_context, other_way);
}

static size_t estimate_model_bytes(const budget *self)
{
    return estimate_weight_bytes(self) + estimate_scratch_bytes(self);
}

static size_t estimate_context_bytes(const budget *self)
{
    const plan *forward = &self->model->forward;
    size_t token_bytes = 0;
    for (size_t i = 0; i < forward->group_count; i++) {
        plan_group stored = forward->groups[i];
        stored.head_dim = (uint32_t)round_up(stored.head_dim, self->is_gpu ? GPU_HEAD_UNIT : 1);
        token_bytes += plan_kv_bytes_per_token(&stored);
    }
    return token_bytes * round_up(self->least_context, MOST_PAGE_TOKENS);
}

static size_t least_weight_bytes(const budget *self)
{
    return plan_parameter_count(&self->model->forward) / 8 * (self->weights == WEIGHTS_PACKED ? LEAST_PACKED_BITS : 16);
}

furl_status budget_check_early(const budget *self, furl_error *error)
{
    if (least_weight_bytes(self) + kv_bytes(&self->model->forward, self->least_context) <=
        self->device->info.free_bytes)
        return FURL_OK;
    return refuse(self, estimate_model_bytes(self), estimate_context_bytes(self), error);
}

furl_status budget_check_batch(const budget *self, uint32_t sequences, size_t tokens, furl_error *error)
{
    const backend_info *info = &self->device->info;
    if (info->max_picks > 0 && sequences > info->max_picks)
        return fail(error, FURL_TOO_LARGE, "a batch of %u is past this device's limit; use --batch %u or less",
                    sequences, info->max_picks);
    if (sequences > MOST_PICKS)
        return fail(error, FURL_TOO_LARGE,
                    "a batch of %u is too large, since no device runs more than %d; lower --batch", sequences,
                    MOST_PICKS);
    if (least_weight_bytes(self) + kv_bytes(&self->model->forward, tokens) * sequences > info->free_bytes)
        return fail(error, FURL_OUT_OF_MEMORY,
                    "there is too little memory for the KV of a batch of %u; lower --batch, --prompt or -n", sequences);
    return FURL_OK;
}

void budget_explain_failed_load(const budget *self, furl_error *error)
{
    size_t model_bytes = estimate_model_bytes(self);
    if (model_bytes > self->device->info.free_bytes)
        (void)refuse(self, model_bytes, estimate_context_bytes(self), error);
}

size_t budget_page_bytes(const backend_info *info, const plan *forward)
{
    size_t bytes = 0;
    for (size_t group = 0; group < forward->group_count; group++)
        bytes += info->page_bytes[group];
    return bytes;
}

furl_status budget_count_pages(const budget *self, uint32_t *page_count, furl_error *error)
{
    const backend_info *info = &self->device->info;
    size_t page_bytes = max_size(budget_page_bytes(info, &self->model->forward), 1);
    size_t used_bytes = info->weight_bytes + info->scratch_bytes;
    size_t context_bytes = divide_up(self->least_context, info->page_tokens) * page_bytes;
    if (used_bytes + context_bytes > info->free_bytes)
        return refuse(self, used_bytes, context_bytes, error);
    *page_count = (uint32_t)min_size((info->free_bytes - used_bytes) / page_bytes, UINT32_MAX / 2);
    return FURL_OK;
}
