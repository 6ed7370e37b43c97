/* The back ends and strategies that the suite holds to the reference. */
#ifndef FURL_TESTS_CONFORMANCE_TARGET_H
#define FURL_TESTS_CONFORMANCE_TARGET_H

#include "backend/backend.h"

/* Summing in floats costs about 3e-7 a step. Rounding a step's input to BF16 costs about 1.7e-3. */
#define FLOAT_STEP_ERROR 1e-5
#define BF16_STEP_ERROR 6e-3

typedef struct {
    const char *name;
    backend_opener open;
    const char *strategy;
    /* Asked after a failure to open: is the cause that this machine, or this build, lacks the target? */
    bool (*is_absent)(const furl_error *error);
    /* The RMS error that one product or attention may add, relative to the RMS of its result. */
    double step_error;
    /* How often to run a batch when looking for races. */
    uint32_t repeats;
    /* Globs for the only cases that it runs, or NULL for all. */
    const char *cases;
} target;

extern const target targets[];
extern const size_t target_count;

#endif
