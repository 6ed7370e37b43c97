/* Matrix products, in the order that kernels.h sets. A vector's lanes are rows of the matrix, and inputs are broadcast.
 */
#ifndef FURL_BACKEND_CPU_KERNEL_LINEAR_H
#define FURL_BACKEND_CPU_KERNEL_LINEAR_H

#include "backend/cpu/kernel_unpack.h"

enum {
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

KERNEL_INLINE void multiply_pair(const words pair[PARTS], const float *input, int rows, floats (*sums)[PARTS])
{
    UNROLLED
    for (int col = 0; col < 2; col++) {
        UNROLLED
        for (int row = 0; row < rows; row++) {
            floats value = broadcast(input[row * CPU_LINE_COLS + col]);
            UNROLLED
            for (int part = 0; part < PARTS; part++)
                accumulate(&sums[row][part], widen(pair[part], col), value);
        }
    }
}

/* One group's pass over a tile. */
typedef struct {
    open_tile tile;
    const float *input; /* of the first chain */
    uintptr_t ahead;
    size_t fetch_step; /* for each line */
    uint8_t *kept;     /* receives the tile, raw, for the groups that follow */
} tile_pass;

typedef enum { READ_RAW, READ_PACKED, READ_PACKED_AND_KEEP } tile_reading;

KERNEL_INLINE void multiply_line(const tile_pass *pass, tile_reading how, size_t line, const float *input, int rows,
                                 floats (*sums)[PARTS])
{
    prefetch(pass->ahead);
    if (how == READ_RAW)
        prefetch(pass->ahead + CACHE_LINE_BYTES);
    UNROLLED
    for (int which = 0; which < 2; which++) {
        words pair[PARTS];
        load_pair(pass->tile, how == READ_RAW, line, which, pair);
        UNROLLED
        for (int part = 0; part < PARTS; part++)
            if (how == READ_PACKED_AND_KEEP)
                store_floats((float *)(pass->kept + (2 * line + which) * CPU_LINE_WEIGHTS) + part * LANES,
                             (floats)pair[part]);
        multiply_pair(pair, input + 2 * which, rows, sums);
    }
}

/* Adds a tile to a group's chains, running as many of them side by side as the registers hold. */
KERNEL_INLINE void multiply_tile(tile_pass pass, tile_reading how, int rows, chain_sums *saved)
{
    const int fit = STREAM_SUMS / (rows * PARTS);
    const int together = fit >= 4 ? 4 : fit >= 2 ? 2 : 1;
    for (int first = 0; first < CHAINS; first += together) {
        floats sums[CHAINS * STREAM_GROUP_ROWS][PARTS];
        UNROLLED
        for (int i = 0; i < together * rows * PARTS; i++)
            sums[i / PARTS][i % PARTS] = saved[i / PARTS % rows].of[first + i / PARTS / rows][i % PARTS];
        const float *input = pass.input + first * CHAIN_COLS * rows;
        size_t line = (size_t)first;
        do {
            UNROLLED
            for (int i = 0; i < together; i++, pass.ahead += pass.fetch_step)
                multiply_line(&pass, how, line + i, input + i * CHAIN_COLS * rows, rows, sums + i * rows);
            input += rows * CPU_LINE_COLS;
            line += CHAINS;
        } while (line < pass.tile.cols / CPU_LINE_COLS);
        UNROLLED
        for (int i = 0; i < together * rows * PARTS; i++)
            saved[i / PARTS % rows].of[first + i / PARTS / rows][i % PARTS] = sums[i / PARTS][i % PARTS];
    }
}

/* Later groups read the tile raw, from L1, and all share its prefetches. */
KERNEL_INLINE void multiply_groups(tile_pass pass, size_t group_stride, int rows, size_t groups, chain_sums *chains)
{
    pass.fetch_step = groups == 1 ? pass.fetch_step : (pass.fetch_step + groups - 1) / groups;
    for (size_t group = 0; group < groups; group++, chains += rows, pass.input += group_stride) {
        if (!pass.tile.high) {
            multiply_tile(pass, READ_RAW, rows, chains);
        } else if (groups == 1) {
            multiply_tile(pass, READ_PACKED, rows, chains);
        } else {
            multiply_tile(pass, READ_PACKED_AND_KEEP, rows, chains);
            pass.tile = (open_tile){pass.kept, NULL, pass.tile.cols};
        }
        pass.ahead += pass.tile.cols / CPU_LINE_COLS * pass.fetch_step;
    }
}

/* memset would become a string instruction, which is slow to start. */
KERNEL_INLINE void clear_chains(chain_sums *chains)
{
    UNROLLED
    for (int i = 0; i < CHAINS * PARTS; i++)
        chains->of[i / PARTS][i % PARTS] = broadcast(0);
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
KERNEL_INLINE void stream_groups(strip weights, const staged_input *input, int rows, size_t prefetch_bytes, float *sums)
{
    /* Groups are as few as may be, so one that is no more than half full is alone. */
    size_t groups = 2 * rows <= STREAM_GROUP_ROWS ? 1 : input->groups;
    tile_space spaces[3];
    chain_sums chains[MAX_STREAM_INPUTS];
    uintptr_t ahead = (uintptr_t)weights.data + prefetch_bytes;
    open_tile next = open_next_tile(&weights, &ahead, &spaces[0]);
    for (size_t span = 0; span < input->cols; span += SPAN_COLS) {
        size_t span_cols = min_size(SPAN_COLS, input->cols - span);
        const float *values = staged_chain(input, 0, span, 0);
        for (size_t row = 0; row < groups * rows; row++)
            clear_chains(&chains[row]);
        for (size_t col = 0; col < span_cols; col += TILE_COLS, values += TILE_COLS / CHAINS * rows) {
            open_tile tile = next;
            if (weights.cols > 0)
                next = open_next_tile(&weights, &ahead, &spaces[(col / TILE_COLS + 1) % 2]);
            size_t line_bytes = tile.high ? CPU_LINE_WEIGHTS : 2 * CPU_LINE_WEIGHTS;
            tile_pass pass = {tile, values, ahead, line_bytes, spaces[2].bytes};
            multiply_groups(pass, staged_group_floats(input), rows, groups, chains);
            ahead += tile.cols / CPU_LINE_COLS * line_bytes;
        }
        add_chains(chains, groups * rows, span == 0, sums);
    }
}

/* Clang unrolls inner loops first, so a loop over the cases would make the rows constant too late. */
#define STREAM_CASE(rows)                                                                                              \
    if ((rows) <= STREAM_GROUP_ROWS && input->group_rows == (rows))                                                    \
    stream_groups(weights, input, rows, prefetch_bytes, sums)

static void stream_strip(strip weights, const staged_input *input, size_t prefetch_bytes, float *sums)
{
    _Static_assert(STREAM_GROUP_ROWS <= 8, "each size needs a case");
    STREAM_CASE(1);
    STREAM_CASE(2);
    STREAM_CASE(3);
    STREAM_CASE(4);
    STREAM_CASE(5);
    STREAM_CASE(6);
    STREAM_CASE(7);
    STREAM_CASE(8);
}

/* Writes a strip's next span into its rows of a panel, which is [chain][column][PANEL_ROWS]. */
static void unpack_span(strip *weights, size_t span_cols, size_t chain_stride, float *panel)
{
    tile_space space;
    uintptr_t ahead = (uintptr_t)weights->data + PANEL_PREFETCH_BYTES;
    for (size_t col = 0; col < span_cols; col += TILE_COLS) {
        open_tile tile = open_next_tile(weights, &ahead, &space);
        for (size_t line = 0; line < tile.cols / CPU_LINE_COLS; line++) {
            words pairs[2][PARTS];
            prefetch(ahead);
            prefetch(ahead + CACHE_LINE_BYTES);
            ahead += tile.high ? CPU_LINE_WEIGHTS : 2 * CPU_LINE_WEIGHTS;
            load_pair(tile, !tile.high, line, 0, pairs[0]);
            load_pair(tile, !tile.high, line, 1, pairs[1]);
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
            floats weights[PANEL_VECTORS];
            UNROLLED
            for (int i = 0; i < PANEL_VECTORS; i++)
                weights[i] = load_floats(panel + i * LANES);
            UNROLLED
            for (int row = 0; row < PANEL_GROUP_ROWS; row++) {
                floats value = broadcast(input[row * CPU_LINE_COLS + col]);
                UNROLLED
                for (int i = 0; i < PANEL_VECTORS; i++)
                    accumulate(&sums[row][i], weights[i], value);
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
    size_t group_bytes = sizeof(float) * staged_group_floats(input);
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
        floats growth = choose(gate < -88.0F, broadcast(INFINITY), exponential(-gate));
        store_floats(y + i, gate / (1 + growth) * load_floats(values + i));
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
