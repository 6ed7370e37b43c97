#include "backend/ref/matrix.h"

#include <stdlib.h>
#include <string.h>

#include "base/checked.h"

static uint32_t strip_rows(const ref_matrix *matrix, uint32_t strip)
{
    return (uint32_t)min_size(TILE_ROWS, matrix->rows - strip * TILE_ROWS);
}

static size_t strip_bf16_bytes(const ref_matrix *matrix, uint32_t strip)
{
    return (size_t)strip_rows(matrix, strip) * matrix->cols * sizeof(uint16_t);
}

bool ref_matrix_store_strip(ref_matrix *matrix, uint32_t strip, const uint16_t *weights)
{
    if (!matrix->strips)
        matrix->strips = calloc(divide_up(matrix->rows, TILE_ROWS), sizeof *matrix->strips);
    size_t bytes = strip_bf16_bytes(matrix, strip);
    if (!matrix->strips || !(matrix->strips[strip] = malloc(bytes)))
        return false;
    memcpy(matrix->strips[strip], weights, bytes);
    matrix->bytes += bytes;
    return true;
}

void ref_matrix_read_strip(const ref_matrix *matrix, uint32_t strip, uint16_t *weights)
{
    memcpy(weights, matrix->strips[strip], strip_bf16_bytes(matrix, strip));
}

void ref_matrix_free(ref_matrix *matrix)
{
    for (size_t strip = 0; matrix->strips && strip < divide_up(matrix->rows, TILE_ROWS); strip++)
        free(matrix->strips[strip]);
    free(matrix->strips);
}
