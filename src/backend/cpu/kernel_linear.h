/* Matrix products, in the order that kernels.h sets. A vector's lanes are rows of the matrix, and inputs are broadcast.
 */
#ifndef FURL_BACKEND_CPU_KERNEL_LINEAR_H
#define FURL_BACKEND_CPU_KERNEL_LINEAR_H

#include "backend/cpu/kernel_unpack.h"

enum {
    ROUND_COLS = CHAINS * CPU_LINE_COLS, /* one line for each chain */
    PANEL_ROWS = PANEL_STRIP_UNIT * TILE_ROWS,
    PANEL_VECTORS = PANEL_ROWS / LANES,
    PANEL_PREFETCH_BYTES = 3072,
};

_Static_assert(MAX_STREAM_INPUTS % STREAM_GROUP_ROWS == 0, "the last group is filled out");
_Static_assert(MAX_PANEL_STRIPS % PANEL_STRIP_UNIT == 0, "the last unit is filled out");

/* The chains of one row of input. */
typedef struct {
    floats of[CHAINS][PARTS];
} chain_sums;

KERNEL_INLINE void multiply_line(words pairs[2][PARTS], const float *input, int rows, floats (*sums)[PARTS])
{
    UNROLLED
    for (int col = 0; col < CPU_LINE_COLS; col++) {
        UNROLLED
        for (int row = 0; row < rows; row++) {
            floats value = broadcast(input[row * CPU_LINE_COLS + col]);
            UNROLLED
            for (int part = 0; part < PARTS; part++)
                sums[row][part] = multiply_add(widen(pairs[col / 2][part], col % 2), value, sums[row][part]);
        }
    }
}

/* Adds a tile to one group's chains, running as many of them side by side as the registers hold. */
KERNEL_INLINE void multiply_tile(open_tile tile, bool raw, const float *input, size_t chain_stride, int rows,
                                 size_t prefetch_bytes, chain_sums *saved)
{
    const int fit = STREAM_SUMS / (rows * PARTS);
    const int together = fit >= 4 ? 4 : fit >= 2 ? 2 : 1;
    for (int first = 0; first < CHAINS; first += together) {
        floats sums[CHAINS * STREAM_GROUP_ROWS][PARTS];
        UNROLLED
        for (int i = 0; i < together * rows * PARTS; i++)
            sums[i / PARTS][i % PARTS] = saved[i / PARTS % rows].of[first + i / PARTS / rows][i % PARTS];
        for (size_t round = 0; round < tile.cols / ROUND_COLS; round++) {
            UNROLLED
            for (int i = 0; i < together; i++) {
                words pairs[2][PARTS];
                load_line(tile, raw, round * CHAINS + first + i, prefetch_bytes, pairs);
                multiply_line(pairs, input + (first + i) * chain_stride + round * rows * CPU_LINE_COLS, rows,
                              sums + i * rows);
            }
        }
        UNROLLED
        for (int i = 0; i < together * rows * PARTS; i++)
            saved[i / PARTS % rows].of[first + i / PARTS / rows][i % PARTS] = sums[i / PARTS][i % PARTS];
    }
}

KERNEL_INLINE void add_chains(const chain_sums *chains, size_t count, bool first_span, float *sums)
{
    for (size_t row = 0; row < count; row++) {
        UNROLLED
        for (int part = 0; part < PARTS; part++) {
            float *at = sums + row * TILE_ROWS + part * LANES;
            floats total = first_span ? broadcast(0) : load_floats(at);
            UNROLLED
            for (int chain = 0; chain < CHAINS; chain++)
                total += chains[row].of[chain][part];
            store_floats(at, total);
        }
    }
}

/* Tiles are opened one ahead, since a vector load cannot be served from a patch's byte store that is still pending. */
KERNEL_INLINE void stream_groups(strip weights, const staged_input *input, int rows, size_t groups,
                                 size_t prefetch_bytes, float *sums)
{
    tile_space spaces[2];
    chain_sums chains[MAX_STREAM_INPUTS];
    open_tile next = open_next_tile(&weights, prefetch_bytes, &spaces[0]);
    for (size_t span = 0; span < input->cols; span += SPAN_COLS) {
        size_t span_cols = min_size(SPAN_COLS, input->cols - span);
        memset(chains, 0, groups * rows * sizeof *chains);
        for (size_t col = 0; col < span_cols; col += TILE_COLS) {
            open_tile tile = next;
            if (weights.cols > 0)
                next = open_next_tile(&weights, prefetch_bytes, &spaces[(col / TILE_COLS + 1) % 2]);
            for (size_t group = 0; group < groups; group++) {
                const float *values = staged_chain(input, group, span, 0) + col / CHAINS * rows;
                size_t stride = span_cols / CHAINS * rows;
                if (tile.high)
                    multiply_tile(tile, false, values, stride, rows, prefetch_bytes, chains + group * rows);
                else
                    multiply_tile(tile, true, values, stride, rows, prefetch_bytes, chains + group * rows);
            }
        }
        add_chains(chains, groups * rows, span == 0, sums);
    }
}

static void stream_strip(strip weights, const staged_input *input, size_t prefetch_bytes, float *sums)
{
    /* Groups are made as large as they may be, so rows that come singly come alone. */
    if (input->group_rows == 1)
        stream_groups(weights, input, 1, 1, prefetch_bytes, sums);
    UNROLLED
    for (int rows = 2; rows <= STREAM_GROUP_ROWS; rows++)
        if (input->group_rows == (uint32_t)rows)
            stream_groups(weights, input, rows, input->groups, prefetch_bytes, sums);
}

/* Writes a strip's next span into its rows of a panel, which is [chain][column][PANEL_ROWS]. */
static void unpack_span(strip *weights, size_t span_cols, size_t chain_stride, float *panel)
{
    tile_space space;
    for (size_t col = 0; col < span_cols; col += TILE_COLS) {
        open_tile tile = open_next_tile(weights, PANEL_PREFETCH_BYTES, &space);
        for (size_t line = 0; line < tile.cols / CPU_LINE_COLS; line++) {
            words pairs[2][PARTS];
            load_line(tile, !tile.high, line, PANEL_PREFETCH_BYTES, pairs);
            float *out =
                panel + line % CHAINS * chain_stride + (col / CHAINS + line / CHAINS * CPU_LINE_COLS) * PANEL_ROWS;
            UNROLLED
            for (int i = 0; i < CPU_LINE_COLS * PARTS; i++)
                store_floats(out + i / PARTS * PANEL_ROWS + i % PARTS * LANES,
                             widen(pairs[i / PARTS / 2][i % PARTS], i / PARTS % 2));
        }
    }
}

/* One chain of PANEL_ROWS rows of the matrix, for one group. */
KERNEL_INLINE void multiply_chain(const float *panel, const float *input, size_t cols, size_t input_ahead_bytes,
                                  float *totals, size_t height)
{
    floats sums[PANEL_GROUP_ROWS][PANEL_VECTORS] = {0};
    for (const float *end = input + cols * PANEL_GROUP_ROWS; input < end; input += CPU_LINE_COLS * PANEL_GROUP_ROWS) {
        UNROLLED
        for (size_t at = 0; at < sizeof(float) * CPU_LINE_COLS * PANEL_GROUP_ROWS; at += CACHE_LINE_BYTES)
            __builtin_prefetch((const void *)((uintptr_t)input + input_ahead_bytes + at), 0, 2);
        UNROLLED
        for (int col = 0; col < CPU_LINE_COLS; col++, panel += PANEL_ROWS) {
            UNROLLED
            for (int row = 0; row < PANEL_GROUP_ROWS; row++) {
                floats value = broadcast(input[row * CPU_LINE_COLS + col]);
                UNROLLED
                for (int i = 0; i < PANEL_VECTORS; i++)
                    sums[row][i] = multiply_add(load_floats(panel + i * LANES), value, sums[row][i]);
            }
        }
    }
    UNROLLED
    for (int row = 0; row < PANEL_GROUP_ROWS; row++, totals += height) {
        UNROLLED
        for (int i = 0; i < PANEL_VECTORS; i++)
            store_floats(totals + i * LANES, load_floats(totals + i * LANES) + sums[row][i]);
    }
}

/* A group's share of a chain stays in L1 while the panel passes it from L2, and the next group's is fetched. */
static void multiply_panel(strip *weights, size_t count, const staged_input *input, float *panel, float *sums)
{
    size_t height = round_up(count, PANEL_STRIP_UNIT) * TILE_ROWS;
    size_t group_bytes = sizeof(float) * PANEL_GROUP_ROWS * input->cols;
    memset(sums, 0, sizeof *sums * input->groups * PANEL_GROUP_ROWS * height);
    for (size_t span = 0; span < input->cols; span += SPAN_COLS) {
        size_t cols = min_size(SPAN_COLS, input->cols - span) / CHAINS;
        for (size_t i = 0; i < count; i++)
            unpack_span(&weights[i], cols * CHAINS, cols * height,
                        panel + i / PANEL_STRIP_UNIT * PANEL_ROWS * cols + i % PANEL_STRIP_UNIT * TILE_ROWS);
        for (size_t chain = 0; chain < CHAINS; chain++)
            for (size_t group = 0; group < input->groups; group++)
                for (size_t row = 0; row < height; row += PANEL_ROWS)
                    multiply_chain(panel + (chain * height + row) * cols, staged_chain(input, group, span, chain), cols,
                                   group_bytes, sums + group * PANEL_GROUP_ROWS * height + row, height);
    }
}

/* Turns a strip's gates and values, which alternate, into half as many results. */
KERNEL_INLINE void gate_silu(float y[TILE_ROWS])
{
    enum { PAIRS = TILE_ROWS / 2 };
    float gates[TILE_ROWS] = {0};
    float values[TILE_ROWS] = {0};
    for (int i = 0; i < PAIRS; i++) {
        gates[i] = y[2 * i];
        values[i] = y[2 * i + 1];
    }
    UNROLLED
    for (int i = 0; i < PAIRS; i += LANES) {
        floats gate = load_floats(gates + i);
        store_floats(y + i, gate / (1 + exponential(-gate)) * load_floats(values + i));
    }
}

KERNEL_INLINE void finish_strip(linear_finish how, const float *sums, const float *bias, size_t count, float *out)
{
    float y[TILE_ROWS];
    UNROLLED
    for (int i = 0; i < TILE_ROWS; i += LANES)
        store_floats(y + i, bias ? load_floats(sums + i) + load_floats(bias + i) : load_floats(sums + i));
    if (how == LINEAR_GATE_SILU) {
        gate_silu(y);
        memcpy(out, y, count / 2 * sizeof *y);
    } else if (how == LINEAR_ADD) {
        for (size_t i = 0; i < count; i++)
            out[i] += y[i];
    } else {
        memcpy(out, y, count * sizeof *y);
    }
}

static void finish_sums(linear_finish how, const float *sums, const float *bias, size_t count, float *out)
{
    for (size_t done = 0; done < count; done += TILE_ROWS) {
        float *to = out + (how == LINEAR_GATE_SILU ? done / 2 : done);
        if (count - done >= TILE_ROWS)
            finish_strip(how, sums + done, bias ? bias + done : NULL, TILE_ROWS, to);
        else
            finish_strip(how, sums + done, bias ? bias + done : NULL, count - done, to);
    }
}

#endif
