/* Finds the fastest choice for each of a back end's knobs. It knows nothing of what a knob means.
 *
 * Knobs that are judged on the same batch form a group. Each is tried in turn, with the earlier winners in place. The
 * group's winners then race its defaults end to end, and are undone unless they win beyond noise. */
#ifndef FURL_ENGINE_TUNER_H
#define FURL_ENGINE_TUNER_H

#include "engine/measure.h"

typedef struct {
    const backend_knob *knob;
    uint32_t default_choice;
    uint32_t best_choice;
    double seconds[KNOB_MAX_CHOICES]; /* medians; 0 for a choice that the back end refused */
} knob_trial;

typedef enum { TUNE_DEFAULTS_BEST, TUNE_WITHIN_NOISE, TUNE_KEPT, TUNE_DOES_NOT_FIT } tune_outcome;

typedef struct {
    uint32_t rows;
    bool is_prefill;
    const knob_trial *trials;
    size_t trial_count;
    tune_outcome outcome;
    double default_seconds; /* medians of the race, for a step or for the prompt; 0 if there was none */
    double tuned_seconds;
} tune_group;

typedef struct {
    const uint32_t *rows; /* tune only the groups of these sizes; all of them if there are none */
    size_t rows_count;
    uint32_t prompt_tokens; /* before decoding; 0 for a few hundred in the whole batch */
    uint32_t steps;

    /* Told of each group as it is finished. */
    furl_status (*report)(void *context, const tune_group *group, furl_error *error);
    void *context;

    /* `measure`, or what stands in for it. */
    furl_status (*measure)(engine *host, const workload *work, measurement *out, furl_error *error);
} tune_options;

/* Leaves the winners set. Knobs outside the chosen groups stay as they are. defaults[knob] is the back end's own. */
furl_status tune(engine *host, const uint32_t *defaults, const tune_options *options, furl_error *error);

#endif
