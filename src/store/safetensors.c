#include "store/safetensors.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/buffer.h"
#include "base/checked.h"
#include "base/json.h"

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "stored numbers are used as they are, so the machine must be little-endian"
#endif

enum { LENGTH_BYTES = 8 };

#define fail_entry(error, tensor, format, ...)                                                                         \
    fail(error, FURL_BAD_FILE, "%s: tensor '%.200s' " format "; the header is damaged, so download the file again",    \
         (tensor)->source->name, (tensor)->name, ##__VA_ARGS__)

static bool read_sizes(const json_t *array, uint64_t *out)
{
    for (size_t i = 0; i < json_array_size(array); i++) {
        const json_t *item = json_array_get(array, i);
        if (!json_is_integer(item) || json_integer_value(item) < 0)
            return false;
        out[i] = (uint64_t)json_integer_value(item);
    }
    return json_is_array(array);
}

static furl_status read_type(const json_t *type, tensor_info *tensor, furl_error *error)
{
    const char *name = json_string_value(type);
    if (!name || strlen(name) != json_string_length(type))
        return fail_entry(error, tensor, "has no dtype");
    if (!dtype_from_name(name, &tensor->type))
        return fail(error, FURL_UNSUPPORTED, "%s: tensor '%.200s' has the unknown dtype \"%.40s\"; use a BF16 copy",
                    tensor->source->name, tensor->name, name);
    return FURL_OK;
}

/* Sets the rank, the shape and both sizes. */
static furl_status read_shape(const json_t *shape, tensor_info *tensor, furl_error *error)
{
    if (json_array_size(shape) > TENSOR_MAX_RANK)
        return fail(error, FURL_TOO_LARGE, "%s: tensor '%.200s' has %zu dimensions, and the limit is %d",
                    tensor->source->name, tensor->name, json_array_size(shape), TENSOR_MAX_RANK);
    if (!read_sizes(shape, tensor->shape))
        return fail_entry(error, tensor, "has no valid shape");
    tensor->rank = (uint32_t)json_array_size(shape);

    size_t elements = 1;
    size_t bits = 0;
    bool fits = true;
    for (uint32_t axis = 0; axis < tensor->rank; axis++)
        fits = fits && checked_multiply(elements, tensor->shape[axis], &elements);
    if (!fits || !checked_multiply(elements, dtype_bits(tensor->type), &bits))
        return fail_entry(error, tensor, "has a shape too large to address");
    if (bits % 8 != 0)
        return fail_entry(error, tensor, "ends in the middle of a byte");
    tensor->element_count = elements;
    tensor->size_bytes = bits / 8;
    return FURL_OK;
}

static furl_status read_offsets(const json_t *offsets, uint64_t data_start, tensor_info *tensor, furl_error *error)
{
    uint64_t range[2] = {0};
    if (json_array_size(offsets) != 2 || !read_sizes(offsets, range) || range[0] > range[1])
        return fail_entry(error, tensor, "has no valid data_offsets");
    char shape[TENSOR_SHAPE_TEXT_BYTES];
    if (range[1] - range[0] != tensor->size_bytes)
        return fail_entry(error, tensor, "has %" PRIu64 " bytes, but %s %s takes %" PRIu64, range[1] - range[0],
                          dtype_name(tensor->type), tensor_shape_text(tensor, shape), tensor->size_bytes);
    tensor->offset = data_start + range[0];
    return FURL_OK;
}

static furl_status append_entry(const char *name, const json_t *entry, const byte_source *source, uint64_t data_start,
                                tensor_list *tensors, furl_error *error)
{
    if (!array_reserve(&tensors->items, &tensors->capacity, tensors->count + 1, sizeof(tensor_info)))
        return fail_memory(error, source->name);
    tensor_info *tensor = &tensors->items[tensors->count];
    *tensor = (tensor_info){.name = strdup(name), .source = source};
    if (!tensor->name)
        return fail_memory(error, source->name);
    tensors->count++;
    furl_status status = read_type(json_object_get(entry, "dtype"), tensor, error);
    if (status == FURL_OK)
        status = read_shape(json_object_get(entry, "shape"), tensor, error);
    if (status == FURL_OK)
        status = read_offsets(json_object_get(entry, "data_offsets"), data_start, tensor, error);
    return status;
}

static furl_status check_metadata(json_t *metadata, const byte_source *source, furl_error *error)
{
    bool valid = json_is_object(metadata) || json_is_null(metadata);
    for (void *item = json_object_iter(metadata); item; item = json_object_iter_next(metadata, item))
        valid = valid && json_is_string(json_object_iter_value(item));
    if (!valid)
        return fail(error, FURL_BAD_FILE, "%s: __metadata__ must map names to strings; download the file again",
                    source->name);
    return FURL_OK;
}

/* An empty tensor comes before the one that starts where it does. */
static int compare_places(const void *left, const void *right)
{
    const tensor_info *a = left;
    const tensor_info *b = right;
    if (a->offset != b->offset)
        return a->offset < b->offset ? -1 : 1;
    return (a->size_bytes > b->size_bytes) - (a->size_bytes < b->size_bytes);
}

static furl_status check_coverage(const byte_source *source, uint64_t data_start, tensor_list *tensors, size_t first,
                                  furl_error *error)
{
    if (tensors->count > first)
        qsort(tensors->items + first, tensors->count - first, sizeof(tensor_info), compare_places);
    uint64_t end = data_start;
    for (size_t i = first; i < tensors->count; i++) {
        const tensor_info *tensor = &tensors->items[i];
        if (tensor->offset != end)
            return fail_entry(error, tensor, "%s", tensor->offset < end ? "overlaps another" : "follows a gap");
        end += tensor->size_bytes;
    }
    if (end != source->size_bytes)
        return fail(error, FURL_BAD_FILE,
                    "%s is %s: it has %" PRIu64 " bytes, and its header describes %" PRIu64 "; download it again",
                    source->name, end > source->size_bytes ? "truncated" : "too long", source->size_bytes, end);
    return FURL_OK;
}

static furl_status read_header_length(const byte_source *source, uint64_t *header_bytes, furl_error *error)
{
    char start[LENGTH_BYTES + 1];
    furl_status status = source_read(source, 0, sizeof start, start, error);
    if (status != FURL_OK)
        return status;
    memcpy(header_bytes, start, LENGTH_BYTES);
    if (start[LENGTH_BYTES] == '\0' || !strchr("{ \t\r\n", start[LENGTH_BYTES]))
        return fail(error, FURL_BAD_FILE, "%s is not a safetensors file; check the path, or download it again",
                    source->name);
    if (*header_bytes > source->size_bytes - LENGTH_BYTES)
        return fail(error, FURL_BAD_FILE,
                    "%s is truncated: it has %" PRIu64 " bytes, and its header alone claims %" PRIu64
                    "; download it again",
                    source->name, source->size_bytes, *header_bytes);
    if (*header_bytes > SAFETENSORS_MAX_HEADER_BYTES)
        return fail(error, FURL_TOO_LARGE,
                    "%s has a header of %" PRIu64 " bytes, and the limit is %d; save the model in smaller shards",
                    source->name, *header_bytes, SAFETENSORS_MAX_HEADER_BYTES);
    return FURL_OK;
}

static furl_status parse_header(const byte_source *source, size_t header_bytes, json_t **out, furl_error *error)
{
    char *text = malloc(header_bytes + 1);
    if (!text)
        return fail_memory(error, source->name);
    furl_status status = source_read(source, LENGTH_BYTES, header_bytes, text, error);
    if (status == FURL_OK) {
        furl_error cause;
        status = json_parse(text, header_bytes, "its header", out, &cause);
        if (status != FURL_OK)
            error_set(error, status, "%s: %s%s", source->name, cause.message,
                      status == FURL_OUT_OF_MEMORY ? "" : "; download the file again");
    }
    free(text);
    if (status == FURL_OK && !json_is_object(*out))
        return fail(error, FURL_BAD_FILE, "%s: its header is not a JSON object; download the file again", source->name);
    return status;
}

furl_status safetensors_list(const byte_source *source, tensor_list *tensors, furl_error *error)
{
    uint64_t header_bytes = 0;
    json_t *header = NULL;
    furl_status status = read_header_length(source, &header_bytes, error);
    if (status == FURL_OK)
        status = parse_header(source, header_bytes, &header, error);

    size_t first = tensors->count;
    uint64_t data_start = LENGTH_BYTES + header_bytes;
    for (void *item = json_object_iter(header); item && status == FURL_OK; item = json_object_iter_next(header, item)) {
        const char *name = json_object_iter_key(item);
        if (strcmp(name, "__metadata__") == 0)
            status = check_metadata(json_object_iter_value(item), source, error);
        else
            status = append_entry(name, json_object_iter_value(item), source, data_start, tensors, error);
    }
    json_decref(header);
    return status == FURL_OK ? check_coverage(source, data_start, tensors, first, error) : status;
}
