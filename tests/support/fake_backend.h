/* A back end with no arithmetic, for testing what drives one. It has rounds and knobs, as a GPU does, fails the test
 * if backend.h's rules are broken, and can be made to go wrong. What it stores for a position is a hash of the
 * sequence so far. Each row checks all that it would read in every group, and picks by that hash. */
#ifndef FURL_TESTS_SUPPORT_FAKE_BACKEND_H
#define FURL_TESTS_SUPPORT_FAKE_BACKEND_H

#include "backend/backend.h"
#include "model/model.h"

enum {
    FAKE_VOCABULARY = 64,
    FAKE_STOP_TOKEN = 7,
    FAKE_CONTEXT = 1024,
    FAKE_PAGE_TOKENS = 4,
    FAKE_PAGE_BYTES = 1 << 16, /* for each layer of a group */
    FAKE_WEIGHT_BYTES = 1 << 20,
    FAKE_KNOBS = 3,
    FAKE_MAX_ROWS = 64,
};

typedef struct {
    uint32_t page_tokens;
    uint32_t max_rows;
    uint32_t max_picks;
    uint32_t max_rounds;
} fake_limits;

/* What all the fakes of a test program share, as back ends on one card do. */
typedef struct {
    fake_limits limits; /* for those that load from now on */
    size_t used_bytes;
    size_t most_bytes; /* `reserve` fails the test past this */
    bool is_running;
    size_t host_bytes;    /* from host_allocate */
    size_t saved_padding; /* bytes added to each saved page, which is otherwise tiny */
} fake_card;

extern fake_card the_fake_card;

typedef struct {
    uint64_t hash;
    uint32_t length;
    int32_t token;
} fake_entry;

/* A test may set the fields from `late_rounds` to `refused_choice`, and read the rest. */
typedef struct {
    backend base;
    uint32_t late_rounds;     /* how many more it runs after `stop` */
    uint32_t page_limit;      /* `reserve` fails past this */
    int32_t poison_token;     /* a row with this token picks PICK_NO_TOKEN */
    size_t waits_until_fault; /* then `wait` fails */
    double probe_seconds[KNOB_MAX_CHOICES];
    bool refuses_waking;
    uint32_t saves_a_batch;  /* the pages that it can save while one runs */
    uint32_t refused_choice; /* of the first knob */

    backend_knob knobs[FAKE_KNOBS]; /* "split" (probed) and "ring" for 1 row, and "panel" for a prompt of 32 */
    size_t submit_count;
    size_t row_count;
    size_t copy_count;
    size_t shrink_count;
    size_t trade_count;
    size_t waited_saves; /* those between batches */
    uint32_t saves_in_batch;
    bool is_parked;
    const plan *model;
    uint32_t page_counts[PLAN_MAX_GROUPS];
    fake_entry *kv[PLAN_MAX_GROUPS]; /* [page][position in it]; a state is its page's first entry */
    batch work;
    uint32_t round;
    uint32_t end_round;
    int32_t picked[FAKE_MAX_ROWS];
    uint64_t pick_hashes[FAKE_MAX_ROWS];
    uint32_t pick_count;
} fake_backend;

furl_status fake_backend_open(const backend_options *options, backend **out, furl_error *error);

/* What it picks after these tokens, where `adjustment_count` is that of the row's pick_settings. Under a mask it
 * takes the next token that is allowed. */
pick_result fake_pick(const int32_t *tokens, size_t count, uint32_t adjustment_count);

/* The logprob that `weigh` gives a token, in a row with this hash. The likeliest are tokens 0, 1, 2 and so on. */
float fake_logprob(uint64_t logits_hash, int32_t token);

/* A tiny model with the vocabulary, stop token and context above. */
language_model *fake_model_open(uint32_t hidden_size);

#endif
