/* Holds measured runs to the promise that the same arithmetic gives the same logits. */
#ifndef FURL_ENGINE_EXACTNESS_H
#define FURL_ENGINE_EXACTNESS_H

#include "backend/backend.h"

/* Of one run. Runs of one batch size had the same requests. */
typedef struct {
    uint32_t batch;
    weight_format weights;
    char strategy[32];
    size_t knob_setting; /* equal numbers mean equal settings */
    bool is_tuned;
    bool reproducible;
    uint64_t logits_hash;
} run_record;

/* Starts zeroed. The owner frees `runs`. */
typedef struct {
    run_record *runs;
    size_t count;
    size_t capacity;
    furl_error breach; /* the first, if its status is not FURL_OK */
} run_history;

/* Returns false when out of memory. */
bool run_history_add(run_history *self, const run_record *run);

#endif
