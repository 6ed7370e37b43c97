#include "plan/weights.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "base/bf16.h"
#include "base/checked.h"

static furl_status read_stacked(const plan *model, const tensor_reader *reader, const plan_weight *weight,
                                uint32_t first_row, uint32_t row_count, uint16_t *out, furl_error *error)
{
    for (uint32_t part = 0; part < weight->part_count && row_count > 0; part++) {
        uint32_t part_rows = model->tensors[weight->parts[part]].rows;
        if (first_row >= part_rows) {
            first_row -= part_rows;
            continue;
        }
        uint32_t rows = (uint32_t)min_size(row_count, part_rows - first_row);
        furl_status status = reader->read(reader->context, weight->parts[part], first_row, rows, out, error);
        if (status != FURL_OK)
            return status;
        out += (size_t)rows * weight->cols;
        row_count -= rows;
        first_row = 0;
    }
    return FURL_OK;
}

/* Reads each part in one piece, since a read may be a system call or a request. */
static furl_status read_interleaved(const tensor_reader *reader, const plan_weight *weight, uint32_t first_pair,
                                    uint32_t pairs, uint16_t *out, furl_error *error)
{
    size_t cols = weight->cols;
    uint16_t *part_rows = malloc(pairs * cols * sizeof *part_rows);
    if (!part_rows)
        return fail_memory(error, "rows of a weight");
    furl_status status = FURL_OK;
    for (size_t part = 0; part < 2 && status == FURL_OK; part++) {
        status = reader->read(reader->context, weight->parts[part], first_pair, pairs, part_rows, error);
        for (size_t pair = 0; pair < pairs && status == FURL_OK; pair++)
            memcpy(out + (2 * pair + part) * cols, part_rows + pair * cols, cols * sizeof *out);
    }
    free(part_rows);
    return status;
}

furl_status weight_read_rows(const plan *model, const tensor_reader *reader, const plan_weight *weight,
                             uint32_t first_row, uint32_t row_count, uint16_t *out, furl_error *error)
{
    assert(first_row <= weight->rows && row_count <= weight->rows - first_row);
    if (row_count == 0)
        return FURL_OK;
    if (!weight->interleaved)
        return read_stacked(model, reader, weight, first_row, row_count, out, error);
    assert(first_row % 2 == 0 && row_count % 2 == 0);
    return read_interleaved(reader, weight, first_row / 2, row_count / 2, out, error);
}

furl_status weight_read_vector(const plan *model, const tensor_reader *reader, const plan_weight *vector, float *out,
                               furl_error *error)
{
    uint16_t values[2048] = {0};
    for (uint32_t first = 0; first < vector->rows; first += COUNT_OF(values)) {
        uint32_t count = (uint32_t)min_size(COUNT_OF(values), vector->rows - first);
        furl_status status = weight_read_rows(model, reader, vector, first, count, values, error);
        if (status != FURL_OK)
            return status;
        for (uint32_t i = 0; i < count; i++)
            out[first + i] = bf16_to_float(values[i]);
    }
    return FURL_OK;
}
