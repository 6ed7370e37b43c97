/* The CPU's order for a tile's bytes, in which a vector's lanes are the tile's rows. See docs/cpu.md.
 *
 * A packed tile is its bases, its codes, its patches and its low bytes, in that order, with no alignment. A weight's
 * high byte is the sum, modulo 256, of its row's base, its code's value and, if it has a patch, patch << 2. A patch's
 * upper 11 bits are its position, whose lowest bit thus lands on the sign; the code's sign allows for that.
 *
 * A regular tile has all its rows and whole blocks of columns. A line is four columns. Within one, positions run so
 * that interleaving low and high bytes within 16-byte lanes, as x86 does, gives two vectors of column pairs with a
 * row in each 32-bit lane. A raw tile stores those pairs.
 *
 * Any other tile is ragged: its positions are row-major, and its codes are a plain string of bits. */
#ifndef FURL_CODEC_CPU_TILE_H
#define FURL_CODEC_CPU_TILE_H

#include <stdbool.h>

#include "codec/tile.h"

enum {
    CPU_LINE_COLS = 4,
    CPU_LINE_WEIGHTS = CPU_LINE_COLS * TILE_ROWS,
    CPU_BLOCK_LINES = 8,
    CPU_BLOCK_COLS = CPU_BLOCK_LINES * CPU_LINE_COLS,
    CPU_PATCH_GROUP = 4, /* a regular tile's patches are filled up to a multiple of this with zeros */
    CPU_PATCH_POSITION_SHIFT = 5,
};

/* A block's codes are nibbles in planes of CPU_LINE_WEIGHTS bytes. Line i of the block has the low nibbles of plane i,
 * and line i + 4 its high nibbles. An 11-bit tile does not store plane 3: it is the exclusive or of the other three,
 * each of which has one spare bit, in a different place, to make that so. These give a nibble's value. */
static const uint8_t CPU_11_BIT_VALUES[4][16] = {
    {0, 0, 2, 2, 128, 128, 130, 130, 1, 1, 3, 3, 129, 129, 131, 131},
    {0, 1, 0, 1, 128, 129, 128, 129, 2, 3, 2, 3, 130, 131, 130, 131},
    {0, 1, 2, 3, 0, 1, 2, 3, 128, 129, 130, 131, 128, 129, 130, 131},
    {0, 1, 2, 3, 128, 129, 130, 131, 0, 1, 2, 3, 128, 129, 130, 131},
};
static const uint8_t CPU_12_BIT_VALUES[16] = {0, 1, 2, 3, 4, 5, 6, 7, 128, 129, 130, 131, 132, 133, 134, 135};

/* The row of each position in a line. */
static const uint8_t CPU_LINE_ROWS[CPU_LINE_WEIGHTS] = {
    0,  0,  1,  1,  2,  2,  3,  3,  0,  0,  1,  1,  2,  2,  3,  3,  4,  4,  5,  5,  6, 6,
    7,  7,  4,  4,  5,  5,  6,  6,  7,  7,  8,  8,  9,  9,  10, 10, 11, 11, 8,  8,  9, 9,
    10, 10, 11, 11, 12, 12, 13, 13, 14, 14, 15, 15, 12, 12, 13, 13, 14, 14, 15, 15,
};

/* All that a reader must keep beside a tile's bytes and shape: the mode, and above it the number of stored patches. */
typedef uint16_t cpu_tile_tag;

typedef struct {
    const uint8_t *data;
    cpu_tile_tag tag;
    uint32_t rows;
    uint32_t cols;
} cpu_tile;

static inline tile_mode cpu_tile_mode(cpu_tile tile)
{
    return (tile_mode)(tile.tag & 3);
}

static inline size_t cpu_tile_patch_count(cpu_tile tile)
{
    return tile.tag >> 2;
}

static inline bool cpu_tile_is_regular(uint32_t rows, uint32_t cols)
{
    return rows == TILE_ROWS && cols % CPU_BLOCK_COLS == 0;
}

/* Of a packed tile. */
static inline size_t cpu_tile_patch_offset(cpu_tile tile)
{
    return tile.rows + ((size_t)tile.rows * tile.cols * (cpu_tile_mode(tile) == TILE_11_BIT ? 3 : 4) + 7) / 8;
}

static inline size_t cpu_tile_low_offset(cpu_tile tile)
{
    return cpu_tile_patch_offset(tile) + 2 * cpu_tile_patch_count(tile);
}

static inline size_t cpu_tile_bytes(cpu_tile tile)
{
    size_t weights = (size_t)tile.rows * tile.cols;
    return cpu_tile_mode(tile) == TILE_RAW ? 2 * weights : cpu_tile_low_offset(tile) + weights;
}

/* What encoding will give, with no data yet. */
cpu_tile cpu_tile_measure(tile_view source, const tile_choice *choice);

/* Writes exactly cpu_tile_bytes. */
cpu_tile cpu_tile_encode(tile_view source, const tile_choice *choice, uint8_t *out);

/* Fills out[cols]. Plain scalar code: the definition of the order. */
void cpu_tile_decode_row(cpu_tile tile, uint32_t row, uint16_t *out);

/* Rewrites a ragged tile as a raw regular one, filled out with zeros. */
cpu_tile cpu_tile_make_regular(cpu_tile tile, uint8_t out[2 * TILE_WEIGHTS]);

#endif
