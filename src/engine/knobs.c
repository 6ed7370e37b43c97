#include "engine/knobs.h"

#include <stdlib.h>

const backend_knob *knobs_list(const engine *host, size_t *count)
{
    *count = 0;
    return host->device->calls->knobs ? host->device->calls->knobs(host->device, count) : NULL;
}

int knob_find_choice(const backend_knob *knob, const char *name)
{
    for (uint32_t choice = 0; choice < knob->choice_count; choice++)
        if (strcmp(knob->choices[choice], name) == 0)
            return (int)choice;
    return -1;
}

uint32_t *knobs_snapshot(const engine *host)
{
    size_t count;
    const backend_knob *knobs = knobs_list(host, &count);
    uint32_t *choices = calloc(count + 1, sizeof *choices);
    for (size_t i = 0; choices && i < count; i++)
        choices[i] = knobs[i].chosen;
    return choices;
}

furl_status knobs_restore(engine *host, const uint32_t *choices, furl_error *error)
{
    size_t count;
    const backend_knob *knobs = knobs_list(host, &count);
    furl_status status = FURL_OK;
    for (size_t i = 0; i < count && status == FURL_OK; i++)
        if (knobs[i].chosen != choices[i])
            status = host->device->calls->set_knob(host->device, i, choices[i], error);
    return status;
}
