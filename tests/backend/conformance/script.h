/* A script is the batches to run, and a transcript is what came of them. Both live in the arena. */
#ifndef FURL_TESTS_CONFORMANCE_SCRIPT_H
#define FURL_TESTS_CONFORMANCE_SCRIPT_H

#include "backend/backend.h"

enum { SCRIPT_MAX_SEQUENCES = 512 };

/* In place of a token: one that depends only on the sequence and the position. */
enum { ANY_TOKEN = -1 };

/* In place of a spacing of picks. */
enum { PICK_NONE = 0, PICK_ALL = 1, PICK_LAST = 1 << 30 };

typedef struct {
    batch_row row; /* its sequence is numbered for the whole script */
    bool ends_batch;
} script_row;

/* Starts zeroed. */
typedef struct {
    script_row *rows;
    size_t row_count;
    size_t capacity;
    uint32_t lengths[SCRIPT_MAX_SEQUENCES]; /* the positions for which each sequence needs pages */
} script;

extern const pick_settings greedy;

void script_add_row(script *self, batch_row row);

/* Adds `count` positions from `first`. The last picks greedily, and so does every `pick_spacing`th before it. */
void script_add_span(script *self, uint32_t sequence, uint32_t first, uint32_t count, uint32_t pick_spacing);

/* The same, from where the sequence has got to. */
void script_extend(script *self, uint32_t sequence, uint32_t count, uint32_t pick_spacing);

void script_end_batch(script *self);

typedef struct {
    uint32_t sequence;
    uint32_t position;
    pick_result result;
    float *logits;
} outcome;

/* One outcome for each row that picked. */
typedef struct {
    outcome *outcomes;
    size_t count;
    uint32_t vocabulary;
} transcript;

/* Both hold each outcome of `actual` to that of the same sequence and position in `expected`, and return false after
 * writing the first difference to `problem`. A row's RMS error may be `tolerance` times the RMS of its expected
 * logits, and one logit's error a few times that. A NaN is never close. */
bool transcript_is_close(transcript actual, transcript expected, double tolerance, furl_error *problem);
bool transcript_is_identical(transcript actual, transcript expected, furl_error *problem);

#endif
