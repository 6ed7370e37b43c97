#include "backend/cuda/knobs.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/buffer.h"

void knobs_add(knob_table *table, const char *name, uint32_t rows, bool is_prefill, knob_binding binding)
{
    if (!array_reserve(&table->knobs, &table->knob_capacity, table->count + 1, sizeof *table->knobs) ||
        !array_reserve(&table->bindings, &table->binding_capacity, table->count + 1, sizeof *table->bindings)) {
        table->out_of_memory = true;
        return;
    }
    backend_knob *knob = &table->knobs[table->count];
    table->bindings[table->count++] = binding;
    *knob = (backend_knob){.rows = rows,
                           .is_prefill = is_prefill,
                           .has_probe = binding.probe != NULL,
                           .choice_count = binding.value_count};
    (void)snprintf(knob->name, sizeof knob->name, "%s", name);
    for (uint32_t i = 0; i < binding.value_count; i++) {
        if (binding.labels)
            (void)snprintf(knob->choices[i], sizeof knob->choices[i], "%s", binding.labels[i]);
        else
            (void)snprintf(knob->choices[i], sizeof knob->choices[i], "%u", binding.values[i]);
        if (binding.values[i] == *binding.setting)
            knob->chosen = i;
    }
}

void knobs_set(knob_table *table, size_t knob, uint32_t choice)
{
    table->knobs[knob].chosen = choice;
    *table->bindings[knob].setting = table->bindings[knob].values[choice];
}

void knobs_free(knob_table *table)
{
    free(table->knobs);
    free(table->bindings);
    *table = (knob_table){0};
}
