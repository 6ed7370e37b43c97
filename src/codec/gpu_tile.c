#include "codec/gpu_tile.h"

#include <string.h>

#include "base/checked.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "bytes are gathered in 64-bit words");

enum { LANES = 32, LANE_WEIGHTS = 16, RUN = 8, PATCHES_PER_UNIT = GPU_TILE_UNIT_BYTES / 2 };

static const uint64_t EACH_BYTE = 0x0101010101010101;

static size_t half_bytes(tile_mode mode)
{
    if (mode == TILE_RAW)
        return GPU_HALF_RAW_BYTES;
    return mode == TILE_12_BIT ? GPU_HALF_12_BIT_BYTES : GPU_HALF_11_BIT_BYTES;
}

size_t gpu_tile_bytes(tile_view tile, const tile_choice *choice)
{
    size_t halves = divide_up(tile.cols, GPU_HALF_COLS) * half_bytes(choice->mode);
    if (choice->mode == TILE_RAW)
        return halves;
    return TILE_ROWS + halves + 2 * round_up(choice->patch_count, PATCHES_PER_UNIT);
}

tile_choice gpu_tile_choose(tile_view tile)
{
    const tile_choice raw = {.mode = TILE_RAW};
    tile_choice choice = tile_choose(tile);
    return gpu_tile_bytes(tile, &choice) < gpu_tile_bytes(tile, &raw) ? choice : raw;
}

/* One row of a half. Past the edge it has the bottom of the row's window, which needs no patch. */
static const uint16_t *half_row(tile_view tile, size_t half, size_t row, uint8_t base, uint16_t spare[GPU_HALF_COLS])
{
    size_t first = half * GPU_HALF_COLS;
    size_t count = row < tile.rows ? min_size(tile.cols - first, GPU_HALF_COLS) : 0;
    if (count == GPU_HALF_COLS)
        return tile.weights + row * tile.stride + first;
    for (size_t col = 0; col < GPU_HALF_COLS; col++)
        spare[col] = col < count ? tile.weights[row * tile.stride + first + col] : (uint16_t)(base << 8);
    return spare;
}

static void encode_raw_row(const uint16_t *weights, size_t row, uint8_t *half)
{
    for (size_t t = 0; t < 4; t++)
        for (size_t j = 0; j < 4; j++) {
            const uint16_t *four = weights + j / 2 * 32 + t * RUN + j % 2 * 4;
            uint8_t *fragment = half + (j * LANES + row / 2 * 4 + t) * 16 + row % 2 * 4;
            memcpy(fragment, four, 4);
            memcpy(fragment + 8, four + 2, 4);
        }
}

static uint64_t load_run(const uint8_t *bytes)
{
    uint64_t run;
    memcpy(&run, bytes, sizeof run);
    return run;
}

/* Takes `width` low bits from each of a lane's 16 bytes, and lays the four steps side by side in each of 4 bytes. */
static uint32_t gather_steps(const uint64_t runs[2], unsigned width)
{
    uint64_t mask = EACH_BYTE * ((1U << width) - 1);
    uint64_t both = (runs[0] & mask) | (runs[1] & mask) << 2 * width;
    return (uint32_t)both | (uint32_t)(both >> 32) << width;
}

/* Signs run the other way, so that a left shift, which the multiplier can do, brings each to the top of its byte. */
static uint32_t gather_signs(const uint64_t runs[2])
{
    uint64_t both = (runs[0] & EACH_BYTE << 7) | (runs[1] & EACH_BYTE << 7) >> 2;
    return (uint32_t)both | (uint32_t)(both >> 32) >> 1;
}

static void merge_word(uint8_t *at, uint32_t bits)
{
    uint32_t word;
    memcpy(&word, at, sizeof word);
    word |= bits;
    memcpy(at, &word, sizeof word);
}

typedef struct {
    tile_mode mode;
    uint8_t *half;
    size_t first_place;
    uint8_t *next_patch;
} half_writer;

static void write_patches(half_writer *out, size_t place, uint64_t offsets)
{
    uint64_t outside = offsets & EACH_BYTE * (out->mode == TILE_12_BIT ? 0x78 : 0x7c);
    while (outside) {
        unsigned byte = (unsigned)__builtin_ctzll(outside) / 8;
        uint16_t patch = (uint16_t)((out->first_place + place + byte) << 5 | (offsets >> 8 * byte & 0x7f) >> 2);
        memcpy(out->next_patch, &patch, sizeof patch);
        out->next_patch += sizeof patch;
        outside &= ~((uint64_t)0xff << 8 * byte);
    }
}

static void encode_packed_row(const uint16_t *weights, size_t row, uint8_t base, half_writer *out)
{
    uint8_t low[GPU_HALF_COLS];
    uint8_t high[GPU_HALF_COLS]; /* the sign, and the offset */
    for (size_t col = 0; col < GPU_HALF_COLS; col++) {
        uint8_t byte = (uint8_t)(weights[col] >> 8);
        low[col] = (uint8_t)weights[col];
        high[col] = (uint8_t)((byte & 0x80) | ((byte - base) & 0x7f));
    }
    size_t r = row % 2;
    for (size_t t = 0; t < 4; t++) {
        size_t lane = row / 2 * 4 + t;
        size_t place = (r * LANES + lane) * LANE_WEIGHTS;
        uint64_t runs[2];
        for (size_t n = 0; n < 2; n++) {
            memcpy(out->half + place + n * RUN, low + n * 32 + t * RUN, RUN);
            runs[n] = load_run(high + n * 32 + t * RUN);
            write_patches(out, place + n * RUN, runs[n]);
        }
        merge_word(out->half + GPU_HALF_OFFSETS_AT + (lane * 2 + r) * 4, gather_steps(runs, 2));
        merge_word(out->half + GPU_HALF_SIGNS_AT + lane * 4, gather_signs(runs) >> 4 * r);
        if (out->mode == TILE_12_BIT) {
            const uint64_t thirds[2] = {runs[0] >> 2, runs[1] >> 2};
            merge_word(out->half + GPU_HALF_THIRD_BITS_AT + lane * 4, gather_steps(thirds, 1) << 4 * r);
        }
    }
}

size_t gpu_tile_encode(tile_view tile, const tile_choice *choice, uint8_t *out)
{
    size_t halves = divide_up(tile.cols, GPU_HALF_COLS);
    size_t bytes = gpu_tile_bytes(tile, choice);
    size_t stride = half_bytes(choice->mode);
    uint16_t spare[GPU_HALF_COLS];
    if (choice->mode == TILE_RAW) {
        for (size_t half = 0; half < halves; half++)
            for (size_t row = 0; row < TILE_ROWS; row++)
                encode_raw_row(half_row(tile, half, row, 0, spare), row, out + half * stride);
        return bytes;
    }

    memcpy(out, choice->base, TILE_ROWS);
    half_writer writer = {.mode = choice->mode, .next_patch = out + TILE_ROWS + halves * stride};
    for (size_t half = 0; half < halves; half++) {
        writer.half = out + TILE_ROWS + half * stride;
        writer.first_place = half * GPU_HALF_WEIGHTS;
        memset(writer.half + GPU_HALF_OFFSETS_AT, 0, stride - GPU_HALF_OFFSETS_AT);
        for (size_t row = 0; row < TILE_ROWS; row++)
            encode_packed_row(half_row(tile, half, row, choice->base[row], spare), row, choice->base[row], &writer);
    }
    for (; writer.next_patch < out + bytes; writer.next_patch += 2)
        memcpy(writer.next_patch, writer.next_patch - 2, 2);
    return bytes;
}

void gpu_tile_decode(const uint8_t *tile, size_t bytes, tile_mode mode, uint32_t cols,
                     uint16_t out[TILE_ROWS][TILE_COLS])
{
    size_t halves = divide_up(cols, GPU_HALF_COLS);
    size_t first_half = mode == TILE_RAW ? 0 : TILE_ROWS;
    uint8_t overlay[TILE_WEIGHTS] = {0};
    for (size_t at = first_half + halves * half_bytes(mode); at < bytes; at += 2) {
        unsigned patch = tile[at] | (unsigned)tile[at + 1] << 8;
        overlay[patch >> 5] = (uint8_t)((patch & 31) << 2);
    }
    for (size_t place = 0; place < halves * GPU_HALF_WEIGHTS; place++) {
        const uint8_t *half = tile + first_half + place / GPU_HALF_WEIGHTS * half_bytes(mode);
        size_t r = place / (GPU_HALF_WEIGHTS / 2) % 2;
        size_t lane = place / LANE_WEIGHTS % LANES;
        size_t j = place / 4 % 4;
        size_t b = place % 4;
        size_t row = lane / 4 * 2 + r;
        uint16_t *weight =
            &out[row][place / GPU_HALF_WEIGHTS * GPU_HALF_COLS + j / 2 * 32 + lane % 4 * RUN + j % 2 * 4 + b];
        if (mode == TILE_RAW) {
            memcpy(weight, half + (j * LANES + lane) * 16 + b / 2 * 8 + r * 4 + b % 2 * 2, 2);
            continue;
        }
        unsigned offset = (half[GPU_HALF_OFFSETS_AT + (lane * 2 + r) * 4 + b] >> 2 * j & 3) | overlay[place];
        if (mode == TILE_12_BIT)
            offset |= (half[GPU_HALF_THIRD_BITS_AT + lane * 4 + b] >> (4 * r + j) & 1) << 2;
        unsigned sign = half[GPU_HALF_SIGNS_AT + lane * 4 + b] >> (7 - 4 * r - j) & 1;
        *weight = (uint16_t)(sign << 15 | ((tile[row] + offset) & 0x7f) << 8 | half[place % GPU_HALF_WEIGHTS]);
    }
}
