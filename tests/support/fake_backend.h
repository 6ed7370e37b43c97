/* A back end with no arithmetic, for testing what drives one. It has rounds and knobs, as a GPU does, fails the test
 * if backend.h's rules are broken, and can be made to go wrong. Its KV holds tokens, and what it picks is a hash of
 * the sequence as read through the page table. */
#ifndef FURL_TESTS_SUPPORT_FAKE_BACKEND_H
#define FURL_TESTS_SUPPORT_FAKE_BACKEND_H

#include "backend/backend.h"
#include "model/model.h"

enum {
    FAKE_VOCABULARY = 64,
    FAKE_STOP_TOKEN = 7,
    FAKE_CONTEXT = 1024,
    FAKE_PAGE_TOKENS = 4,
    FAKE_PAGE_BYTES = 1 << 16,
    FAKE_WEIGHT_BYTES = 1 << 20,
    FAKE_KNOBS = 3,
};

/* A test may set the fields from `late_rounds` to `refused_choice`, and read the rest. */
typedef struct {
    backend base;
    uint32_t late_rounds;     /* how many more it runs after `stop` */
    uint32_t page_limit;      /* `reserve` fails past this */
    int32_t poison_token;     /* a row with this token picks PICK_NO_TOKEN */
    size_t waits_until_fault; /* then `wait` fails */
    double probe_seconds[KNOB_MAX_CHOICES];
    uint32_t refused_choice; /* of the first knob */

    backend_knob knobs[FAKE_KNOBS]; /* "split" (probed) and "ring" for 1 row, and "panel" for a prompt of 32 */
    size_t submit_count;
    size_t row_count;
    uint32_t page_count;
    int32_t *kv;
    batch work;
    uint32_t round;
    uint32_t end_round;
    int32_t picked[64];
} fake_backend;

furl_status fake_backend_open(const backend_options *options, backend **out, furl_error *error);

/* What it picks after these tokens, where `adjustment_count` is that of the row's pick_settings. */
pick_result fake_pick(const int32_t *tokens, size_t count, uint32_t adjustment_count);

/* A tiny model with the vocabulary, stop token and context above. */
language_model *fake_model_open(uint32_t hidden_size);

#endif
