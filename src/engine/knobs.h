/* A back end's knobs, whether or not it has any. No request may be live while one is set. */
#ifndef FURL_ENGINE_KNOBS_H
#define FURL_ENGINE_KNOBS_H

#include "engine/engine.h"

const backend_knob *knobs_list(const engine *host, size_t *count);

/* The index of the knob's choice of that name, or -1. */
int knob_find_choice(const backend_knob *knob, const char *name);

/* Each knob's present choice, for the caller to free. NULL when out of memory. */
uint32_t *knobs_snapshot(const engine *host);

/* Sets every knob that differs from choices[knob]. */
furl_status knobs_restore(engine *host, const uint32_t *choices, furl_error *error);

#endif
