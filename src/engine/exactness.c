#include "engine/exactness.h"

#include <inttypes.h>

#include "base/buffer.h"
#include "engine/device.h"

/* Outside reproducible mode a knob may change the order of sums, and each format is tuned apart. */
static bool must_match(const run_record *a, const run_record *b)
{
    if (a->batch != b->batch || strcmp(a->strategy, b->strategy) != 0)
        return false;
    bool tuned_alike = a->weights == b->weights || (!a->is_tuned && !b->is_tuned);
    return a->reproducible || (a->knob_setting == b->knob_setting && tuned_alike);
}

bool run_history_add(run_history *self, const run_record *run)
{
    for (size_t i = 0; i < self->count && self->breach.status == FURL_OK; i++) {
        const run_record *earlier = &self->runs[i];
        if (earlier->logits_hash != run->logits_hash && must_match(earlier, run))
            error_set(&self->breach, FURL_DEVICE_ERROR,
                      "two runs at batch %u gave different logits, %016" PRIx64 " from %s weights and %016" PRIx64
                      " from %s; please report this bug",
                      run->batch, earlier->logits_hash, weight_format_name(earlier->weights), run->logits_hash,
                      weight_format_name(run->weights));
    }
    if (!array_reserve(&self->runs, &self->capacity, self->count + 1, sizeof *self->runs))
        return false;
    self->runs[self->count++] = *run;
    return true;
}
