/* Whether a model and its KV fit in a device's memory, and what to tell the user when they do not. */
#ifndef FURL_ENGINE_BUDGET_H
#define FURL_ENGINE_BUDGET_H

#include "backend/backend.h"
#include "model/model.h"

typedef struct {
    const language_model *model;
    const backend *device;
    bool is_gpu;
    weight_format weights;
    size_t asked_bytes;     /* the user's budget, or 0 */
    uint32_t least_context; /* KV must have room for one sequence this long */
} budget;

/* Before loading: refuses what could not fit however well it packed. */
furl_status budget_check_early(const budget *self, furl_error *error);

/* Before loading: refuses a batch whose sequences, of so many tokens each, could not all run at once. */
furl_status budget_check_batch(const budget *self, uint32_t sequences, size_t tokens, furl_error *error);

/* After a load that ran out of memory: rewrites the error to name a size that works, if the budget was the cause. */
void budget_explain_failed_load(const budget *self, furl_error *error);

/* After loading: the number of pages that each KV group may have. */
furl_status budget_count_pages(const budget *self, uint32_t *page_count, furl_error *error);

/* One page of every group. */
size_t budget_page_bytes(const backend_info *info, const plan *forward);

#endif
