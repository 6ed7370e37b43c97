/* A request's sampling settings, as the PICK step wants them. */
#ifndef FURL_ENGINE_SAMPLING_H
#define FURL_ENGINE_SAMPLING_H

#include "base/error.h"
#include "model/generation.h"
#include "plan/pick.h"

typedef struct {
    float temperature;
    uint32_t top_k;
    float top_p;
    float min_p;
    float repetition_penalty;
    uint64_t seed;
} sampling;

#define SAMPLING_GREEDY ((sampling){.top_p = 1, .repetition_penalty = 1})

/* The model's own settings, with a fresh random seed. */
sampling sampling_defaults(const generation_defaults *defaults);

furl_status sampling_check(const sampling *settings, furl_error *error);

typedef struct {
    pick_settings pick;
    float penalty;
    pick_adjustment *seen; /* one for each token of the sequence so far, or NULL with no penalty */
} sampler;

/* The sequence will never be longer than `max_length`. Returns false when out of memory. */
bool sampler_open(sampler *self, const sampling *settings, const int32_t *prompt, size_t count, size_t max_length);
void sampler_close(sampler *self);

/* Records that the sequence has grown by a token. */
void sampler_note(sampler *self, int32_t token);

#endif
