/* What every tile order shares: the shape, the modes, and the choice of mode and windows. See docs/tile.md.
 *
 * A weight's high byte is its sign and a 7-bit magnitude. Each row has a window of magnitudes that starts at its base.
 * A weight stores its low byte, its sign and its offset into the window. One whose offset, (magnitude - base) modulo
 * 128, lies outside the window also has a two-byte patch. */
#ifndef FURL_CODEC_TILE_H
#define FURL_CODEC_TILE_H

#include <stddef.h>
#include <stdint.h>

enum { TILE_ROWS = 16, TILE_COLS = 128, TILE_WEIGHTS = TILE_ROWS * TILE_COLS };

typedef enum {
    TILE_11_BIT, /* a window of four */
    TILE_12_BIT, /* a window of eight */
    TILE_RAW,
} tile_mode;

/* Up to TILE_ROWS by TILE_COLS weights of a row-major BF16 matrix. */
typedef struct {
    const uint16_t *weights;
    size_t stride; /* in weights */
    uint32_t rows;
    uint32_t cols;
} tile_view;

typedef struct {
    tile_mode mode;
    uint32_t patch_count;
    uint8_t base[TILE_ROWS]; /* the window never passes 127; rows past the edge have 0 */
} tile_choice;

/* Picks the smallest mode, and for it each row's window. */
tile_choice tile_choose(tile_view tile);

/* The same for a given mode, however many patches that takes. */
tile_choice tile_choose_in_mode(tile_view tile, tile_mode mode);

/* Bases, planes and patches, without the few bytes of alignment and index that an order adds. */
size_t tile_payload_bytes(tile_view tile, const tile_choice *choice);

#endif
