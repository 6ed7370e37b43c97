#include "model/binding.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "base/checked.h"
#include "model/decoder.h"

enum { COMPARE_BYTES = 256 << 10 };

static const char *const quantized_names[] = {"*.qweight", "*.weight_packed", "*.weight_scale*",
                                              "*.scales",  "*.SCB",           "*.absmax"};

/* Whatever else a checkpoint holds (a value head, a vision tower) has no part in the logits. */
static const char *const decoder_names[] = {"model.*", "lm_head.*", "layers.*", "norm.*", "embed_tokens.*"};

/* Older checkpoints store what Transformers now computes from the config. */
static const char recomputed_name[] = "*rotary_emb.inv_freq";

static bool matches_any(const char *name, const char *const *patterns, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (fnmatch(patterns[i], name, 0) == 0)
            return true;
    return false;
}

/* A decoder that was saved without its head has no "model." before its names. */
static const tensor_info *find_stored(const checkpoint *weights, const char *name)
{
    static const char prefix[] = "model.";
    const tensor_info *tensor = checkpoint_find(weights, name);
    if (!tensor && strncmp(name, prefix, strlen(prefix)) == 0)
        tensor = checkpoint_find(weights, name + strlen(prefix));
    return tensor;
}

static furl_status compare_tensors(const tensor_info *a, const tensor_info *b, bool *same, furl_error *error)
{
    *same = a->type == b->type && a->rank == b->rank && memcmp(a->shape, b->shape, sizeof a->shape) == 0;
    char *bytes = malloc((size_t)2 * COMPARE_BYTES);
    if (!bytes)
        return fail_memory(error, a->name);
    furl_status status = FURL_OK;
    for (uint64_t offset = 0; *same && offset < a->size_bytes; offset += COMPARE_BYTES) {
        size_t count = min_size(COMPARE_BYTES, a->size_bytes - offset);
        status = tensor_read(a, offset, count, bytes, error);
        if (status == FURL_OK)
            status = tensor_read(b, offset, count, bytes + count, error);
        *same = status == FURL_OK && memcmp(bytes, bytes + count, count) == 0;
    }
    free(bytes);
    return status;
}

furl_status binding_check_tie(const checkpoint *weights, bool *tied, furl_error *error)
{
    const tensor_info *embedding = find_stored(weights, DECODER_EMBEDDING_NAME);
    const tensor_info *head = find_stored(weights, DECODER_HEAD_NAME);
    *tied = true;
    return embedding && head ? compare_tensors(embedding, head, tied, error) : FURL_OK;
}

static furl_status refuse_quantized(const checkpoint *weights, furl_error *error)
{
    size_t count;
    const tensor_info *stored = checkpoint_tensors(weights, &count);
    for (size_t i = 0; i < count; i++)
        if (matches_any(stored[i].name, quantized_names, COUNT_OF(quantized_names)))
            return fail(error, FURL_UNSUPPORTED,
                        "tensor '%.200s' shows that the checkpoint is quantized; use the BF16 model it was made from",
                        stored[i].name);
    return FURL_OK;
}

static furl_status check_stored(const plan_tensor *wanted, const tensor_info *stored, furl_error *error)
{
    if (!stored)
        return fail(error, FURL_BAD_FILE,
                    "tensor '%s' is missing; check that config.json and the weights belong to one model", wanted->name);
    if (stored->type != DTYPE_BF16)
        return fail(error, FURL_UNSUPPORTED,
                    "tensor '%s' is %s; bitfurl runs BF16 weights and never rounds, so use a BF16 copy of the model",
                    stored->name, dtype_name(stored->type));
    tensor_info expected = {.rank = wanted->cols == 1 && stored->rank != 2 ? 1 : 2};
    expected.shape[0] = wanted->rows;
    expected.shape[1] = wanted->cols;
    if (stored->rank == expected.rank && memcmp(stored->shape, expected.shape, expected.rank * sizeof(uint64_t)) == 0)
        return FURL_OK;
    char found[TENSOR_SHAPE_TEXT_BYTES];
    char implied[TENSOR_SHAPE_TEXT_BYTES];
    return fail(error, FURL_BAD_FILE,
                "tensor '%s' has the shape %s, but config.json implies %s; check that they belong to one model",
                stored->name, tensor_shape_text(stored, found), tensor_shape_text(&expected, implied));
}

static furl_status refuse_unused(const checkpoint *weights, const tensor_info *const *bound, size_t bound_count,
                                 furl_error *error)
{
    size_t count;
    const tensor_info *stored = checkpoint_tensors(weights, &count);
    bool *used = calloc(count, sizeof *used);
    if (!used)
        return fail_memory(error, "the model's tensors");
    for (size_t i = 0; i < bound_count; i++)
        used[bound[i] - stored] = true;
    furl_status status = FURL_OK;
    for (size_t i = 0; i < count && status == FURL_OK; i++) {
        const char *name = stored[i].name;
        /* The plan leaves out a stored head only if it is a copy of the embedding. */
        bool harmless = strcmp(name, DECODER_HEAD_NAME) == 0 || fnmatch(recomputed_name, name, 0) == 0;
        if (!used[i] && !harmless && matches_any(name, decoder_names, COUNT_OF(decoder_names)))
            status = fail(error, FURL_UNSUPPORTED,
                          "tensor '%.200s' has no place in the model that config.json describes, and leaving it out "
                          "could change the answers; check that they belong to one model",
                          name);
    }
    free(used);
    return status;
}

static furl_status read_rows(void *context, plan_id tensor, uint32_t first_row, uint32_t row_count, uint16_t *out,
                             furl_error *error)
{
    const tensor_info *stored = ((const tensor_info **)context)[tensor];
    size_t row_bytes = stored->size_bytes / stored->shape[0];
    return tensor_read(stored, first_row * row_bytes, row_count * row_bytes, out, error);
}

furl_status binding_open(const plan *model, const checkpoint *weights, bool tied, tensor_reader *out, furl_error *error)
{
    const tensor_info **bound = calloc(model->tensor_count, sizeof(const tensor_info *));
    if (!bound)
        return fail_memory(error, "the model's tensors");
    furl_status status = refuse_quantized(weights, error);
    for (size_t i = 0; i < model->tensor_count && status == FURL_OK; i++) {
        const plan_tensor *wanted = &model->tensors[i];
        bound[i] = find_stored(weights, wanted->name);
        if (!bound[i] && tied && strcmp(wanted->name, DECODER_EMBEDDING_NAME) == 0)
            bound[i] = find_stored(weights, DECODER_HEAD_NAME);
        status = check_stored(wanted, bound[i], error);
    }
    if (status == FURL_OK)
        status = refuse_unused(weights, bound, model->tensor_count, error);
    if (status != FURL_OK) {
        free(bound);
        return status;
    }
    *out = (tensor_reader){.read = read_rows, .context = bound};
    return FURL_OK;
}

void binding_close(tensor_reader *reader)
{
    free(reader->context);
    *reader = (tensor_reader){0};
}
