/* The loops over a row have a fixed length, byte-wide counts and no branches, so that compilers turn them into vector
 * code for any processor. */
#include "codec/tile.h"

#include <string.h>

#include "base/host.h"

/* A row's magnitudes plus one. 0 is a column past the edge. */
typedef struct {
    _Alignas(32) uint8_t of[TILE_COLS];
} levels;

static void read_levels(const uint16_t *restrict weights, uint32_t cols, levels *restrict row)
{
    uint16_t padded[TILE_COLS];
    if (cols < TILE_COLS) {
        memset(padded, 0, sizeof padded);
        weights = memcpy(padded, weights, cols * sizeof *weights);
    }
#pragma GCC unroll 4
    for (int c = 0; c < TILE_COLS; c++)
        row->of[c] = (uint8_t)((weights[c] >> 8 & 127) + 1);
    if (cols < TILE_COLS)
        memset(row->of + cols, 0, TILE_COLS - cols);
}

static uint8_t highest_below(const levels *row, uint8_t limit)
{
    /* Subtracting the limit wraps the levels below it to the top of the byte. */
    uint8_t highest = 0;
#pragma GCC unroll 4
    for (int c = 0; c < TILE_COLS; c++) {
        uint8_t wrapped = (uint8_t)(row->of[c] - limit);
        highest = wrapped > highest ? wrapped : highest;
    }
    return (uint8_t)(highest + limit);
}

static uint8_t count_within(const levels *row, uint8_t first, uint8_t width)
{
    uint8_t count = 0;
#pragma GCC unroll 4
    for (int c = 0; c < TILE_COLS; c++)
        count += (uint8_t)(row->of[c] - first) < width;
    return count;
}

/* Some best window ends on a magnitude that occurs, so those are tried from the top down, until the weights that are
 * left could not beat the best. That is usually after one or two. Returns the misses. */
static uint32_t choose_window(const levels *row, uint32_t cols, uint8_t width, uint8_t *base)
{
    uint32_t best = 0;
    uint8_t top = 129;
    for (uint32_t left = cols; left > best; left -= count_within(row, top, 1)) {
        top = highest_below(row, top);
        uint8_t first = top > width ? (uint8_t)(top - width + 1) : 1;
        uint32_t hits = count_within(row, first, width);
        if (hits > best) {
            best = hits;
            *base = first - 1;
        }
    }
    return cols - best;
}

static tile_choice choose_windows(tile_view tile, tile_mode mode)
{
    tile_choice choice = {.mode = mode};
    for (uint32_t r = 0; mode != TILE_RAW && r < tile.rows; r++) {
        levels row;
        read_levels(tile.weights + r * tile.stride, tile.cols, &row);
        choice.patch_count += choose_window(&row, tile.cols, mode == TILE_11_BIT ? 4 : 8, &choice.base[r]);
    }
    return choice;
}

FOR_AVX2 static tile_choice choose_windows_avx2(tile_view tile, tile_mode mode)
{
    return choose_windows(tile, mode);
}

tile_choice tile_choose_in_mode(tile_view tile, tile_mode mode)
{
    return host_has_avx2() ? choose_windows_avx2(tile, mode) : choose_windows(tile, mode);
}

tile_choice tile_choose(tile_view tile)
{
    tile_choice best = tile_choose_in_mode(tile, TILE_11_BIT);
    for (tile_mode mode = TILE_12_BIT; mode <= TILE_RAW; mode++) {
        size_t best_bytes = tile_payload_bytes(tile, &best);
        if (tile_payload_bytes(tile, &(tile_choice){.mode = mode}) >= best_bytes)
            continue;
        tile_choice other = tile_choose_in_mode(tile, mode);
        if (tile_payload_bytes(tile, &other) < best_bytes)
            best = other;
    }
    return best;
}

size_t tile_payload_bytes(tile_view tile, const tile_choice *choice)
{
    size_t weights = (size_t)tile.rows * tile.cols;
    if (choice->mode == TILE_RAW)
        return 2 * weights;
    size_t code_bits = choice->mode == TILE_11_BIT ? 3 : 4;
    return tile.rows + weights + (weights * code_bits + 7) / 8 + 2 * (size_t)choice->patch_count;
}
