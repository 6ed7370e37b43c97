/* The back end's settings that the tuner may change. Each part of the back end adds its own. */
#ifndef FURL_BACKEND_CUDA_KNOBS_H
#define FURL_BACKEND_CUDA_KNOBS_H

#include "backend/backend.h"

typedef struct {
    uint32_t *setting; /* holds one of the values, and outlives the table */
    uint32_t value_count;
    uint32_t values[KNOB_MAX_CHOICES];
    const char *const *labels; /* or NULL, to show the values */

    /* Times the one product that the setting affects; or NULL. */
    furl_status (*probe)(void *context, double *seconds, furl_error *error);
    void *probe_context;
} knob_binding;

/* Starts zeroed. */
typedef struct {
    backend_knob *knobs;
    knob_binding *bindings;
    size_t count;
    size_t knob_capacity;
    size_t binding_capacity;
    bool out_of_memory; /* in any knobs_add so far */
} knob_table;

void knobs_add(knob_table *table, const char *name, uint32_t rows, bool is_prefill, knob_binding binding);
void knobs_set(knob_table *table, size_t knob, uint32_t choice);
void knobs_free(knob_table *table);

#endif
