/* The choice of windows, against an exhaustive search, and the CPU's order, against the weights that went in. */
#include <stdlib.h>
#include <string.h>

#include "base/bf16.h"
#include "base/checked.h"
#include "codec/cpu_tile.h"
#include "support/random.h"
#include "support/test.h"

enum { STRIDE = TILE_COLS + 3, RANDOM_TILES = 600 };

typedef enum { ZEROS, CONSTANT, TRAINED, OUTLIERS, TWO_SCALES, WIDE, ANY_BITS, KIND_COUNT } weight_kind;

static uint16_t draw_weight(rng *random, weight_kind kind, uint16_t constant)
{
    switch (kind) {
    case ZEROS:
        return 0;
    case CONSTANT:
        return constant;
    case TRAINED:
        return bf16_from_float(rng_normal(random) * 0.02F);
    case OUTLIERS:
        return bf16_from_float(rng_normal(random) * (rng_below(random, 40) ? 0.02F : 1e6F));
    case TWO_SCALES:
        return bf16_from_float(rng_normal(random) * (rng_below(random, 2) ? 0.02F : 1e-4F));
    case WIDE:
        return (uint16_t)(constant + rng_below(random, 3000));
    default:
        return (uint16_t)rng_next(random);
    }
}

/* Half of the shapes are regular. What lies outside the view is not zero, so that reading it would show. */
static tile_view draw_tile(rng *random, int number, uint16_t weights[TILE_ROWS * STRIDE])
{
    uint16_t constant = (uint16_t)rng_next(random);
    bool regular = rng_below(random, 2);
    tile_view tile = {weights, STRIDE, regular ? TILE_ROWS : 1 + rng_below(random, TILE_ROWS),
                      regular ? CPU_BLOCK_COLS * (1 + rng_below(random, 4)) : 1 + rng_below(random, TILE_COLS)};
    for (uint32_t i = 0; i < TILE_ROWS * STRIDE; i++) {
        bool inside = i / STRIDE < tile.rows && i % STRIDE < tile.cols;
        weights[i] = draw_weight(random, inside ? (weight_kind)(number % KIND_COUNT) : ANY_BITS, constant);
    }
    return tile;
}

static uint32_t count_misses(tile_view tile, uint32_t row, uint32_t base, uint32_t width)
{
    uint32_t misses = 0;
    for (uint32_t col = 0; col < tile.cols; col++) {
        uint32_t magnitude = tile.weights[row * tile.stride + col] >> 8 & 127;
        misses += magnitude < base || magnitude >= base + width;
    }
    return misses;
}

static void check_windows(tile_view tile, const tile_choice *choice, uint32_t width)
{
    uint32_t total = 0;
    for (uint32_t row = 0; row < tile.rows; row++) {
        size_t fewest = tile.cols;
        for (uint32_t base = 0; base + width <= 128; base++)
            fewest = min_size(fewest, count_misses(tile, row, base, width));
        assert_true(choice->base[row] + width <= 128);
        assert_int_equal(count_misses(tile, row, choice->base[row], width), fewest);
        total += fewest;
    }
    for (uint32_t row = tile.rows; row < TILE_ROWS; row++)
        assert_int_equal(choice->base[row], 0);
    assert_int_equal(choice->patch_count, total);
}

static void each_row_gets_its_best_window_and_each_tile_its_smallest_mode(void **state)
{
    (void)state;
    rng random = {1};
    int wins[3] = {0};
    for (int i = 0; i < RANDOM_TILES / 3; i++) {
        uint16_t weights[TILE_ROWS * STRIDE];
        tile_view tile = draw_tile(&random, i, weights);
        tile_choice narrow = tile_choose_in_mode(tile, TILE_11_BIT);
        tile_choice wide = tile_choose_in_mode(tile, TILE_12_BIT);
        check_windows(tile, &narrow, 4);
        check_windows(tile, &wide, 8);
        tile_choice best = tile_choose(tile);
        size_t packed = min_size(tile_payload_bytes(tile, &narrow), tile_payload_bytes(tile, &wide));
        assert_int_equal(tile_payload_bytes(tile, &best), min_size(packed, 2 * (size_t)tile.rows * tile.cols));
        wins[best.mode]++;
    }
    assert_true(wins[TILE_11_BIT] > 0 && wins[TILE_12_BIT] > 0 && wins[TILE_RAW] > 0);
}

static void check_decodes_to(cpu_tile encoded, tile_view source)
{
    for (uint32_t row = 0; row < encoded.rows; row++) {
        uint16_t decoded[TILE_COLS];
        cpu_tile_decode_row(encoded, row, decoded);
        for (uint32_t col = 0; col < encoded.cols; col++)
            assert_int_equal(decoded[col],
                             row < source.rows && col < source.cols ? source.weights[row * source.stride + col] : 0);
    }
}

/* The memory is exactly the measured size, so that a sanitizer sees any byte past it. */
static void check_round_trips(tile_view tile)
{
    for (tile_mode mode = TILE_11_BIT; mode <= TILE_RAW; mode++) {
        tile_choice choice = tile_choose_in_mode(tile, mode);
        size_t bytes = cpu_tile_bytes(cpu_tile_measure(tile, &choice));
        assert_in_range(bytes - tile_payload_bytes(tile, &choice), 0, 2 * (CPU_PATCH_GROUP - 1));
        uint8_t *memory = memset(must_allocate(bytes, 1), 0xa5, bytes);
        cpu_tile encoded = cpu_tile_encode(tile, &choice, memory);
        assert_int_equal(cpu_tile_mode(encoded), mode);
        assert_int_equal(cpu_tile_bytes(encoded), bytes);
        check_decodes_to(encoded, tile);

        uint8_t space[2 * TILE_WEIGHTS];
        cpu_tile regular = cpu_tile_make_regular(encoded, space);
        assert_true(cpu_tile_is_regular(regular.rows, regular.cols));
        check_decodes_to(regular, tile);
        free(memory);
    }
}

/* In rising order nearly every pattern lies in its window, and in a scattered order nearly every one is patched. */
static void every_pattern_round_trips_in_every_mode(void **state)
{
    (void)state;
    static const uint32_t widths[] = {TILE_COLS, 43};
    static const uint32_t steps[] = {1, 7, 40503};
    for (size_t i = 0; i < COUNT_OF(widths) * COUNT_OF(steps); i++) {
        uint32_t cols = widths[i % COUNT_OF(widths)];
        for (uint32_t first = 0; first < 65536; first += TILE_ROWS * cols) {
            uint16_t weights[TILE_WEIGHTS];
            for (uint32_t at = 0; at < TILE_WEIGHTS; at++)
                weights[at] = (uint16_t)((first + at) * steps[i / COUNT_OF(widths)]);
            check_round_trips((tile_view){weights, cols, TILE_ROWS, cols});
        }
    }
}

static void random_tiles_of_every_shape_round_trip(void **state)
{
    (void)state;
    rng random = {2};
    for (int i = 0; i < RANDOM_TILES; i++) {
        uint16_t weights[TILE_ROWS * STRIDE];
        check_round_trips(draw_tile(&random, i, weights));
    }
}

static void edge_tiles_store_no_padding(void **state)
{
    (void)state;
    static const uint16_t zeros[TILE_WEIGHTS];
    static const struct {
        uint32_t rows, cols, bytes;
    } cases[] = {{16, 128, 16 + 768 + 2048}, {16, 64, 16 + 384 + 1024}, {12, 44, 12 + 198 + 528}, {1, 1, 2}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        tile_view tile = {zeros, TILE_COLS, cases[i].rows, cases[i].cols};
        tile_choice choice = tile_choose(tile);
        assert_int_equal(cpu_tile_bytes(cpu_tile_measure(tile, &choice)), cases[i].bytes);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_row_gets_its_best_window_and_each_tile_its_smallest_mode),
        cmocka_unit_test(every_pattern_round_trips_in_every_mode),
        cmocka_unit_test(random_tiles_of_every_shape_round_trip),
        cmocka_unit_test(edge_tiles_store_no_padding),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
