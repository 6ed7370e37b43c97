/* Weights that steer the encoder into each of its modes. test_conformance_parts.c checks that they do. */
#include <math.h>

#include "backend/conformance/toy.h"
#include "base/bf16.h"
#include "codec/tile.h"

/* A random sign and low byte, under a high byte whose magnitude is `below` steps under `top`. A step is a factor of 4.
 */
static uint16_t weight_below(uint32_t top, uint32_t below, rng *random)
{
    return (uint16_t)((rng_next(random) & 0x80ff) | (top - below) << 8);
}

/* The strays are larger than the rest, so that a lost patch changes the product. */
static uint16_t awkward_weight(uint32_t top, uint32_t row, uint32_t col, rng *random)
{
    static const struct {
        uint32_t spread;
        uint32_t strays; /* in a tile, on average */
    } kinds[] = {{4, 100}, {4, 0}, {8, 90}, {24, 0}, {4, 30}, {8, 0}, {4, 2}};
    uint32_t kind = (row / TILE_ROWS * 3 + col / TILE_COLS) % 7;
    if (rng_below(random, TILE_WEIGHTS) < kinds[kind].strays)
        return weight_below(top, rng_below(random, 4) > 0 ? 0 : 12 + rng_below(random, top - 11), random);
    return weight_below(top, 1 + row % 2 + rng_below(random, kinds[kind].spread), random);
}

void fill_weights(uint16_t *out, uint32_t rows, uint32_t cols, fill_kind fill, float scale, rng *random)
{
    uint32_t top = (bf16_from_float(scale) >> 8) + 1;
    for (uint32_t row = 0; row < rows; row++) {
        for (uint32_t col = 0; col < cols; col++, out++) {
            switch (fill) {
            case FILL_NORMAL:
                *out = bf16_from_float(scale * rng_normal(random));
                break;
            case FILL_ZERO:
                *out = 0;
                break;
            case FILL_CONSTANT:
                *out = bf16_from_float(-scale);
                break;
            case FILL_WIDE:
                *out = weight_below(top, rng_below(random, 20), random);
                break;
            case FILL_AWKWARD:
                *out = awkward_weight(top, row, col, random);
                break;
            }
        }
    }
}
