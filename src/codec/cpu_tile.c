/* As in tile.c, the loops over a line are written for the compiler to vectorize. */
#include "codec/cpu_tile.h"

#include <string.h>
#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "base/checked.h"
#include "base/host.h"
#include "base/shuffle.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "tiles are little-endian");

enum { LINE = CPU_LINE_WEIGHTS, BLOCK_WEIGHTS = CPU_BLOCK_LINES * LINE };

static uint32_t position_of(cpu_tile tile, uint32_t row, uint32_t col)
{
    if (!cpu_tile_is_regular(tile.rows, tile.cols))
        return row * tile.cols + col;
    if (cpu_tile_mode(tile) == TILE_RAW)
        return col / 2 * 2 * TILE_ROWS + row * 2 + col % 2;
    return col / CPU_LINE_COLS * LINE + row / 4 * 16 + col / 2 % 2 * 8 + row % 4 * 2 + col % 2;
}

static uint32_t offset_bits(tile_mode mode)
{
    return mode == TILE_11_BIT ? 2 : 3;
}

/* The bits of a difference, high byte less base, that a code cannot hold. */
static uint8_t patch_mask(tile_mode mode)
{
    return mode == TILE_11_BIT ? 0x7c : 0x78;
}

cpu_tile cpu_tile_measure(tile_view source, const tile_choice *choice)
{
    size_t patches = round_up(choice->patch_count, cpu_tile_is_regular(source.rows, source.cols) ? CPU_PATCH_GROUP : 1);
    return (cpu_tile){NULL, (cpu_tile_tag)(patches << 2 | choice->mode), source.rows, source.cols};
}

/* Writes the patch, and mends the sign that it will disturb. Returns where the next goes. */
static uint8_t *put_patch(uint8_t *out, uint32_t position, uint8_t *difference, uint8_t mask)
{
    uint16_t patch = (uint16_t)(position << CPU_PATCH_POSITION_SHIFT | (*difference & mask) >> 2);
    *difference -= (uint8_t)(patch << 2);
    memcpy(out, &patch, sizeof patch);
    return out + sizeof patch;
}

static void encode_ragged(tile_view source, const tile_choice *choice, cpu_tile tile, uint8_t *out)
{
    uint8_t *codes = out + tile.rows;
    uint8_t *patches = out + cpu_tile_patch_offset(tile);
    uint8_t *low = out + cpu_tile_low_offset(tile);
    uint32_t bits = offset_bits(choice->mode) + 1;
    memset(codes, 0, (size_t)(patches - codes));
    for (uint32_t position = 0; position < tile.rows * tile.cols; position++) {
        uint16_t weight = source.weights[position / tile.cols * source.stride + position % tile.cols];
        uint8_t difference = (uint8_t)((weight >> 8) - choice->base[position / tile.cols]);
        if (difference & patch_mask(choice->mode))
            patches = put_patch(patches, position, &difference, patch_mask(choice->mode));
        uint32_t code = (difference & 7U) | (uint32_t)(difference >> 7) << (bits - 1);
        for (uint32_t bit = 0, at = position * bits; bit < bits; bit++, at++)
            codes[at / 8] |= (uint8_t)((code >> bit & 1) << at % 8);
        low[position] = (uint8_t)weight;
    }
}

typedef uint32_t four_pairs __attribute__((vector_size(16)));

/* Turns four rows of four column pairs into four pairs of four rows, which go to out[0], out[near], out[far] and
 * out[far + near]. */
static inline void transpose_pairs(const uint16_t *from, size_t stride, uint8_t *out, size_t near, size_t far)
{
    four_pairs a;
    four_pairs b;
    four_pairs c;
    four_pairs d;
    memcpy(&a, from, sizeof a);
    memcpy(&b, from + stride, sizeof b);
    memcpy(&c, from + 2 * stride, sizeof c);
    memcpy(&d, from + 3 * stride, sizeof d);
    four_pairs ab_low = SHUFFLE(a, b, 0, 4, 1, 5);
    four_pairs ab_high = SHUFFLE(a, b, 2, 6, 3, 7);
    four_pairs cd_low = SHUFFLE(c, d, 0, 4, 1, 5);
    four_pairs cd_high = SHUFFLE(c, d, 2, 6, 3, 7);
    a = SHUFFLE(ab_low, cd_low, 0, 1, 4, 5);
    b = SHUFFLE(ab_low, cd_low, 2, 3, 6, 7);
    c = SHUFFLE(ab_high, cd_high, 0, 1, 4, 5);
    d = SHUFFLE(ab_high, cd_high, 2, 3, 6, 7);
    memcpy(out, &a, sizeof a);
    memcpy(out + near, &b, sizeof b);
    memcpy(out + far, &c, sizeof c);
    memcpy(out + far + near, &d, sizeof d);
}

/* Writes a regular tile's weights whole, in order of position. */
static void arrange(tile_view source, bool raw, uint8_t *out)
{
    /* Rows go outermost, since sixteen that lie a power of two apart would not fit in one set of the cache. */
    for (size_t row = 0; row < TILE_ROWS; row += 4)
        for (size_t col = 0; col < source.cols; col += 8)
            transpose_pairs(source.weights + row * source.stride + col, source.stride,
                            out + col * TILE_ROWS * 2 + row * (raw ? 4 : 8), raw ? LINE : 16, 2 * (size_t)LINE);
}

static void split_line(const uint16_t *restrict weights, const uint8_t *restrict bases, uint8_t *restrict low,
                       uint8_t *restrict differences)
{
    for (int i = 0; i < LINE; i++) {
        low[i] = (uint8_t)weights[i];
        differences[i] = (uint8_t)((uint8_t)(weights[i] >> 8) - bases[i]);
    }
}

typedef int8_t sixteen_bytes __attribute__((vector_size(16)));

/* One bit from each byte of a comparison's result. */
static uint64_t gather_bits(sixteen_bytes flags)
{
#ifdef __SSE2__
    return (uint32_t)_mm_movemask_epi8((__m128i)flags);
#else
    uint64_t halves[2];
    flags &= 1;
    memcpy(halves, &flags, sizeof halves);
    return halves[0] * 0x0102040810204080U >> 56 | halves[1] * 0x0102040810204080U >> 56 << 8;
#endif
}

/* Bit i is set if position i needs a patch. */
static uint64_t find_misses(const uint8_t *differences, uint8_t mask)
{
    uint64_t hits = 0;
#pragma GCC unroll 4
    for (int i = 0; i < LINE; i += 16) {
        sixteen_bytes some;
        memcpy(&some, differences + i, sizeof some);
        hits |= gather_bits((some & (int8_t)mask) == 0) << i;
    }
    return ~hits;
}

static void pack_12_bit_block(const uint8_t *restrict values, uint8_t *restrict planes)
{
    for (int i = 0; i < 4 * LINE; i++) {
        uint8_t first = values[i];
        uint8_t second = values[i + 4 * LINE];
        planes[i] = (uint8_t)((first & 7) | (first & 128) >> 4 | (second & 7) << 4 | (second & 128));
    }
}

static void pack_11_bit_block(const uint8_t *restrict values, uint8_t *restrict planes)
{
    uint8_t codes[4 * LINE];
    for (int i = 0; i < 4 * LINE; i++) {
        uint8_t first = values[i];
        uint8_t second = values[i + 4 * LINE];
        codes[i] = (uint8_t)((first & 3) | (first & 128) >> 5 | (second & 3) << 4 | (second & 128) >> 1);
    }
    /* In plane p, bit p of the code moves to bit 3, which leaves bit p spare. */
    for (int i = 0; i < LINE; i++) {
        uint8_t a = (uint8_t)((codes[i] & 0x66) | (codes[i] & 0x11) << 3);
        uint8_t b = (uint8_t)((codes[i + LINE] & 0x55) | (codes[i + LINE] & 0x22) << 2);
        uint8_t c = (uint8_t)((codes[i + 2 * LINE] & 0x33) | (codes[i + 2 * LINE] & 0x44) << 1);
        uint8_t spare = a ^ b ^ c ^ codes[i + 3 * LINE];
        planes[i] = a | (spare & 0x11);
        planes[i + LINE] = b | (spare & 0x22);
        planes[i + 2 * LINE] = c | (spare & 0x44);
    }
}

static void encode_regular(tile_view source, const tile_choice *choice, cpu_tile tile, uint8_t *out)
{
    _Alignas(64) uint16_t weights[TILE_WEIGHTS];
    _Alignas(64) uint8_t differences[TILE_WEIGHTS];
    uint64_t misses[TILE_WEIGHTS / LINE];
    uint8_t bases[LINE];
    uint32_t count = TILE_ROWS * tile.cols;
    uint8_t mask = patch_mask(choice->mode);
    uint8_t *patches = out + cpu_tile_patch_offset(tile);
    uint8_t *low = out + cpu_tile_low_offset(tile);

    arrange(source, false, (uint8_t *)weights);
    for (int i = 0; i < LINE; i++)
        bases[i] = choice->base[CPU_LINE_ROWS[i]];
    for (uint32_t at = 0; at < count; at += LINE) {
        split_line(weights + at, bases, low + at, differences + at);
        misses[at / LINE] = find_misses(differences + at, mask);
    }
    for (uint32_t at = 0; at < count; at += LINE) {
        for (uint64_t left = misses[at / LINE]; left; left &= left - 1) {
            uint32_t position = at + (uint32_t)__builtin_ctzll(left);
            patches = put_patch(patches, position, &differences[position], mask);
        }
    }
    memset(patches, 0, (size_t)(low - patches));
    for (uint32_t at = 0; at < count; at += BLOCK_WEIGHTS) {
        if (choice->mode == TILE_11_BIT)
            pack_11_bit_block(differences + at, out + TILE_ROWS + at / 8 * 3);
        else
            pack_12_bit_block(differences + at, out + TILE_ROWS + at / 2);
    }
}

FOR_AVX2 static void encode_regular_avx2(tile_view source, const tile_choice *choice, cpu_tile tile, uint8_t *out)
{
    encode_regular(source, choice, tile, out);
}

cpu_tile cpu_tile_encode(tile_view source, const tile_choice *choice, uint8_t *out)
{
    cpu_tile tile = cpu_tile_measure(source, choice);
    tile.data = out;
    bool regular = cpu_tile_is_regular(tile.rows, tile.cols);
    if (choice->mode != TILE_RAW) {
        memcpy(out, choice->base, tile.rows);
        if (!regular)
            encode_ragged(source, choice, tile, out);
        else if (host_has_avx2())
            encode_regular_avx2(source, choice, tile, out);
        else
            encode_regular(source, choice, tile, out);
    } else if (regular) {
        arrange(source, true, out);
    } else {
        for (size_t row = 0; row < tile.rows; row++)
            memcpy(out + 2 * row * tile.cols, source.weights + row * source.stride, 2 * (size_t)tile.cols);
    }
    return tile;
}

static uint8_t code_value(cpu_tile tile, uint32_t position)
{
    const uint8_t *codes = tile.data + tile.rows;
    bool narrow = cpu_tile_mode(tile) == TILE_11_BIT;
    uint32_t bits = narrow ? 3 : 4;
    if (!cpu_tile_is_regular(tile.rows, tile.cols)) {
        /* A low byte always follows the codes, so the second byte is within the tile. */
        uint32_t at = position * bits;
        uint32_t code = (uint32_t)(codes[at / 8] | codes[at / 8 + 1] << 8) >> at % 8 & 15;
        return narrow ? CPU_11_BIT_VALUES[3][code] : CPU_12_BIT_VALUES[code];
    }
    const uint8_t *planes = codes + position / BLOCK_WEIGHTS * bits * LINE + position % LINE;
    uint32_t line = position / LINE % CPU_BLOCK_LINES;
    uint32_t plane = line % 4;
    uint32_t both = plane < bits ? planes[plane * LINE] : planes[0] ^ planes[LINE] ^ planes[2 * LINE];
    uint32_t nibble = both >> (line / 4 * 4) & 15;
    return narrow ? CPU_11_BIT_VALUES[plane][nibble] : CPU_12_BIT_VALUES[nibble];
}

void cpu_tile_decode_row(cpu_tile tile, uint32_t row, uint16_t *out)
{
    if (cpu_tile_mode(tile) == TILE_RAW) {
        for (uint32_t col = 0; col < tile.cols; col++)
            memcpy(&out[col], tile.data + 2 * position_of(tile, row, col), sizeof *out);
        return;
    }
    uint8_t added[TILE_WEIGHTS] = {0};
    for (size_t i = 0; i < cpu_tile_patch_count(tile); i++) {
        uint16_t patch;
        memcpy(&patch, tile.data + cpu_tile_patch_offset(tile) + 2 * i, sizeof patch);
        added[patch >> CPU_PATCH_POSITION_SHIFT] += (uint8_t)(patch << 2);
    }
    const uint8_t *low = tile.data + cpu_tile_low_offset(tile);
    for (uint32_t col = 0; col < tile.cols; col++) {
        uint32_t position = position_of(tile, row, col);
        uint8_t high = (uint8_t)(tile.data[row] + code_value(tile, position) + added[position]);
        out[col] = (uint16_t)(high << 8 | low[position]);
    }
}

cpu_tile cpu_tile_make_regular(cpu_tile tile, uint8_t out[2 * TILE_WEIGHTS])
{
    uint16_t weights[TILE_WEIGHTS] = {0};
    for (uint32_t row = 0; row < tile.rows; row++)
        cpu_tile_decode_row(tile, row, weights + row * TILE_COLS);
    tile_view filled = {weights, TILE_COLS, TILE_ROWS, (uint32_t)round_up(tile.cols, CPU_BLOCK_COLS)};
    return cpu_tile_encode(filled, &(tile_choice){.mode = TILE_RAW}, out);
}
