#include "engine/sampling.h"

#include <stdlib.h>
#include <sys/random.h>

#include "base/clock.h"

/* 53 bits, so that it survives a reader of JSON that has only doubles. */
static uint64_t random_seed(void)
{
    uint64_t seed;
    if (getrandom(&seed, sizeof seed, GRND_NONBLOCK) != sizeof seed)
        seed = pick_mix((uint64_t)(clock_seconds() * 1e9));
    return seed >> 11;
}

sampling sampling_defaults(const generation_defaults *defaults)
{
    return (sampling){.temperature = defaults->do_sample ? defaults->temperature : 0,
                      .top_k = defaults->top_k,
                      .top_p = defaults->top_p,
                      .min_p = defaults->min_p,
                      .repetition_penalty = defaults->repetition_penalty,
                      .seed = random_seed()};
}

furl_status sampling_check(const sampling *settings, furl_error *error)
{
    if (!(settings->temperature >= 0) || isinf(settings->temperature))
        return fail(error, FURL_BAD_ARGUMENT, "the temperature is %g; it must be 0 or more", settings->temperature);
    if (!(settings->top_p >= 0 && settings->top_p <= 1))
        return fail(error, FURL_BAD_ARGUMENT, "top-p is %g; it must be from 0 to 1", settings->top_p);
    if (!(settings->min_p >= 0 && settings->min_p <= 1))
        return fail(error, FURL_BAD_ARGUMENT, "min-p is %g; it must be from 0 to 1", settings->min_p);
    if (!(settings->repetition_penalty > 0) || isinf(settings->repetition_penalty))
        return fail(error, FURL_BAD_ARGUMENT, "the repetition penalty is %g; it must be above 0, and 1 means none",
                    settings->repetition_penalty);
    return FURL_OK;
}

static int compare_tokens(const void *left, const void *right)
{
    return ((const pick_adjustment *)left)->token - ((const pick_adjustment *)right)->token;
}

bool sampler_open(sampler *self, const sampling *settings, const int32_t *prompt, size_t count, size_t max_length)
{
    *self = (sampler){.pick = {.temperature = settings->temperature,
                               .top_k = settings->top_k,
                               .top_p = settings->top_p,
                               .min_p = settings->min_p,
                               .seed = settings->seed},
                      .penalty = settings->repetition_penalty};
    if (self->penalty == 1)
        return true;
    self->pick.adjustments = self->seen = calloc(max_length, sizeof *self->seen);
    if (!self->seen)
        return false;
    for (size_t i = 0; i < count; i++)
        self->seen[i] = (pick_adjustment){prompt[i], self->penalty, 0};
    qsort(self->seen, count, sizeof *self->seen, compare_tokens);
    uint32_t distinct = 0;
    for (size_t i = 0; i < count; i++)
        if (distinct == 0 || self->seen[i].token != self->seen[distinct - 1].token)
            self->seen[distinct++] = self->seen[i];
    self->pick.adjustment_count = distinct;
    return true;
}

void sampler_close(sampler *self)
{
    free(self->seen);
}

void sampler_note(sampler *self, int32_t token)
{
    if (!self->seen)
        return;
    uint32_t count = self->pick.adjustment_count;
    uint32_t low = 0;
    for (uint32_t high = count; low < high;) {
        uint32_t middle = low + (high - low) / 2;
        if (self->seen[middle].token < token)
            low = middle + 1;
        else
            high = middle;
    }
    if (low < count && self->seen[low].token == token)
        return;
    memmove(&self->seen[low + 1], &self->seen[low], (count - low) * sizeof *self->seen);
    self->seen[low] = (pick_adjustment){token, self->penalty, 0};
    self->pick.adjustment_count++;
}
