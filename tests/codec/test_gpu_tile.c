#include "support/test.h"

#include <stdlib.h>
#include <string.h>

#include "base/bf16.h"
#include "codec/gpu_tile.h"
#include "support/random.h"

enum { STRIDE = TILE_COLS + 3, PATTERNS = 1 << 16, EXPONENT = 0x7f80, SIGN = 0x8000 };

typedef enum { ZERO, CONSTANT, TRAINED, OUTLIERS, WIDE_RANGE, TOP_OF_RANGE, KINDS } weight_kind;

/* What lies around the view is NaN, so that reading it shows in the padding. */
typedef struct {
    uint16_t weights[TILE_ROWS][STRIDE];
    tile_view view;
} sample;

static void start_sample(sample *out, uint32_t rows, uint32_t cols)
{
    memset(out->weights, 0xff, sizeof out->weights);
    out->view = (tile_view){out->weights[0], STRIDE, rows, cols};
}

static uint16_t draw_weight(weight_kind kind, uint16_t constant, rng *random)
{
    if (kind == ZERO || kind == CONSTANT)
        return kind == ZERO ? 0 : constant;
    if (kind == TOP_OF_RANGE)
        return (uint16_t)rng_next(random) | 0x7e00;
    if (kind == WIDE_RANGE || (kind == OUTLIERS && rng_below(random, 8) == 0))
        return (uint16_t)rng_next(random);
    return bf16_from_float(0.02F * rng_normal(random));
}

static void draw_sample(sample *out, uint32_t rows, uint32_t cols, weight_kind kind, rng *random)
{
    const uint16_t constant = (uint16_t)rng_next(random);
    start_sample(out, rows, cols);
    for (size_t row = 0; row < rows; row++)
        for (size_t col = 0; col < cols; col++)
            out->weights[row][col] = draw_weight(kind, constant, random);
}

static void check_decoded(tile_view tile, uint16_t decoded[TILE_ROWS][TILE_COLS])
{
    const size_t filled_cols = tile.cols > 64 ? 128 : 64;
    for (size_t row = 0; row < TILE_ROWS; row++)
        for (size_t col = 0; col < filled_cols; col++) {
            const uint16_t found = decoded[row][col];
            bool is_right = (found & EXPONENT) != EXPONENT;
            if (row >= tile.rows)
                is_right = found == 0;
            else if (col < tile.cols)
                is_right = found == tile.weights[row * tile.stride + col];
            if (!is_right)
                fail_msg("a tile of %u by %u has 0x%04x at row %zu, column %zu", tile.rows, tile.cols, found, row, col);
        }
}

/* Encodes over zeros and over ones, which gives the same bytes only if every one is written. */
static size_t check_round_trip(tile_view tile, tile_choice choice)
{
    const size_t bytes = gpu_tile_bytes(tile, &choice);
    assert_int_equal(bytes % 16, 0);
    uint8_t *over_zeros = must_allocate(bytes + 1, 1);
    uint8_t *over_ones = memset(must_allocate(bytes + 1, 1), 0xff, bytes + 1);
    assert_int_equal(gpu_tile_encode(tile, &choice, over_zeros), bytes);
    assert_int_equal(gpu_tile_encode(tile, &choice, over_ones), bytes);
    assert_memory_equal(over_zeros, over_ones, bytes);
    assert_true(over_zeros[bytes] == 0 && over_ones[bytes] == 0xff);

    uint16_t decoded[TILE_ROWS][TILE_COLS];
    memset(decoded, 0xff, sizeof decoded);
    gpu_tile_decode(over_ones, bytes, choice.mode, tile.cols, decoded);
    check_decoded(tile, decoded);
    free(over_zeros);
    free(over_ones);
    return bytes;
}

static void check_every_mode(tile_view tile)
{
    for (tile_mode mode = TILE_11_BIT; mode <= TILE_RAW; mode++)
        check_round_trip(tile, tile_choose_in_mode(tile, mode));
    assert_true(check_round_trip(tile, gpu_tile_choose(tile)) <= (tile.cols > 64 ? 4096U : 2048U));
}

/* An odd step visits every pattern. With 1 each lies in its row's window, and with the others most need a patch. */
static void every_pattern_round_trips_in_every_mode(void **state)
{
    (void)state;
    static const uint32_t steps[] = {1, 5, 257, 40503};
    sample tile;
    start_sample(&tile, TILE_ROWS, TILE_COLS);
    for (size_t step = 0; step < sizeof steps / sizeof *steps; step++)
        for (uint32_t first = 0; first < PATTERNS; first += TILE_WEIGHTS) {
            for (uint32_t i = 0; i < TILE_WEIGHTS; i++)
                tile.weights[i / TILE_COLS][i % TILE_COLS] = (uint16_t)((first + i) * steps[step]);
            check_every_mode(tile.view);
        }
}

static void every_shape_round_trips_with_harmless_padding(void **state)
{
    (void)state;
    rng random = {1};
    sample tile;
    for (uint32_t rows = 1; rows <= TILE_ROWS; rows++)
        for (uint32_t cols = 1; cols <= TILE_COLS; cols++) {
            draw_sample(&tile, rows, cols, (rows + cols) % KINDS, &random);
            check_every_mode(tile.view);
        }
}

static void every_kind_of_weights_round_trips_in_a_whole_tile(void **state)
{
    (void)state;
    rng random = {2};
    sample tile;
    for (uint32_t trial = 0; trial < 40 * KINDS; trial++) {
        draw_sample(&tile, TILE_ROWS, TILE_COLS, trial % KINDS, &random);
        check_every_mode(tile.view);
    }
}

static void a_lone_patch_reaches_every_place(void **state)
{
    (void)state;
    rng random = {3};
    sample tile;
    draw_sample(&tile, TILE_ROWS, TILE_COLS, ZERO, &random);
    for (size_t i = 0; i < TILE_WEIGHTS; i++) {
        uint16_t *weight = &tile.weights[i / TILE_COLS][i % TILE_COLS];
        *weight = (uint16_t)rng_next(&random) | 0x1000;
        assert_int_equal(check_round_trip(tile.view, gpu_tile_choose(tile.view)), 2832 + 16);
        *weight = 0;
    }
}

/* From the table in gpu_tile.h: 16 bases, 1408 or 1536 bytes a half, and patches in eights. */
static void sizes_follow_the_layout(void **state)
{
    (void)state;
    static const struct {
        uint32_t rows, cols;
        tile_mode mode;
        uint32_t patches;
        size_t bytes;
    } cases[] = {
        {16, 128, TILE_11_BIT, 0, 2832}, {16, 128, TILE_11_BIT, 1, 2848}, {16, 128, TILE_11_BIT, 8, 2848},
        {16, 128, TILE_11_BIT, 9, 2864}, {16, 128, TILE_12_BIT, 0, 3088}, {16, 128, TILE_12_BIT, 17, 3136},
        {16, 128, TILE_RAW, 0, 4096},    {16, 64, TILE_11_BIT, 0, 1424},  {1, 1, TILE_12_BIT, 0, 1552},
        {3, 65, TILE_11_BIT, 0, 2832},   {5, 64, TILE_RAW, 0, 2048},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        const tile_choice choice = {.mode = cases[i].mode, .patch_count = cases[i].patches};
        const tile_view tile = {.rows = cases[i].rows, .cols = cases[i].cols};
        assert_int_equal(gpu_tile_bytes(tile, &choice), cases[i].bytes);
    }
}

static void the_mode_follows_the_range_of_the_weights(void **state)
{
    (void)state;
    rng random = {4};
    sample tile;
    draw_sample(&tile, TILE_ROWS, TILE_COLS, WIDE_RANGE, &random);
    assert_int_equal(gpu_tile_choose(tile.view).mode, TILE_RAW);
    for (size_t i = 0; i < TILE_WEIGHTS; i++)
        tile.weights[i / TILE_COLS][i % TILE_COLS] = (uint16_t)((0x38 + i % 8) << 8 | (i % 3 == 0 ? SIGN : 0));
    assert_int_equal(gpu_tile_choose(tile.view).mode, TILE_12_BIT);
    draw_sample(&tile, TILE_ROWS, TILE_COLS, TRAINED, &random);
    assert_int_equal(gpu_tile_choose(tile.view).mode, TILE_11_BIT);
}

/* The round trips would pass if both directions moved a field alike. Row 5, column 64 + 45 is, by gpu_tile.h, in
 * half 1 at lane 9, with r = 1, i = 13, j = 3 and b = 1. */
static void a_weight_lies_where_the_header_says(void **state)
{
    (void)state;
    rng random = {5};
    sample tile;
    draw_sample(&tile, TILE_ROWS, TILE_COLS, ZERO, &random);
    tile.weights[5][64 + 45] = SIGN | 0x2600 | 0xab;

    uint8_t found[GPU_TILE_RAW_BYTES];
    uint8_t expected[GPU_TILE_RAW_BYTES] = {0};
    uint8_t *half = expected + 16 + 1536;
    const size_t place = (32 + 9) * 16 + 13;
    const size_t patch = (1024 + place) << 5 | 0x26 >> 2;
    half[place] = 0xab;
    half[1024 + (9 * 2 + 1) * 4 + 1] = 2 << 6;
    half[1280 + 9 * 4 + 1] = 1 << 0;
    half[1408 + 9 * 4 + 1] = 1 << 7;
    for (size_t i = 0; i < 16; i++)
        half[1536 + i] = (uint8_t)(patch >> i % 2 * 8);
    assert_int_equal(gpu_tile_encode(tile.view, &(tile_choice){.mode = TILE_12_BIT, .patch_count = 1}, found), 3104);
    assert_memory_equal(found, expected, 3104);

    uint16_t raw[TILE_WEIGHTS] = {0};
    raw[1024 + (3 * 32 + 9) * 8 + 2 + 1] = tile.weights[5][64 + 45];
    assert_int_equal(gpu_tile_encode(tile.view, &(tile_choice){.mode = TILE_RAW}, found), sizeof raw);
    assert_memory_equal(found, raw, sizeof raw);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_pattern_round_trips_in_every_mode),
        cmocka_unit_test(every_shape_round_trips_with_harmless_padding),
        cmocka_unit_test(every_kind_of_weights_round_trips_in_a_whole_tile),
        cmocka_unit_test(a_lone_patch_reaches_every_place),
        cmocka_unit_test(sizes_follow_the_layout),
        cmocka_unit_test(the_mode_follows_the_range_of_the_weights),
        cmocka_unit_test(a_weight_lies_where_the_header_says),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
