/* Steps 3 to 6 of plan/pick.h for one row, without sorting the vocabulary. */
#ifndef FURL_BACKEND_CPU_DRAW_H
#define FURL_BACKEND_CPU_DRAW_H

#include <stddef.h>

#include "plan/pick.h"

size_t draw_scratch_bytes(size_t vocabulary);

/* The logits are adjusted, hold no NaN, and have a finite largest. */
int32_t draw_token(const float *logits, uint32_t vocabulary, float largest, const pick_settings *settings,
                   uint32_t position, void *scratch);

#endif
