#include "engine/engine.h"

#include <stdlib.h>

#include "base/checked.h"
#include "base/clock.h"
#include "engine/budget.h"
#include "engine/tune_cache.h"

enum {
    /* When no context is asked for, it shrinks to fit the memory, but not below this. */
    LEAST_DEFAULT_CONTEXT = 512,
    MAX_THREADS = 1024,
};

furl_status engine_context_limit(const language_model *model, uint32_t asked, uint32_t *limit, furl_error *error)
{
    *limit = asked > 0 ? asked : model->context_limit;
    if (asked > model->context_limit)
        return fail(error, FURL_TOO_LARGE, "a context of %u tokens is past the model's limit; use --context %u or less",
                    asked, model->context_limit);
    return FURL_OK;
}

static furl_status open_device(engine *self, const engine_options *options, furl_error *error)
{
    backend_options settings = options->backend;
    if (settings.threads > MAX_THREADS)
        return fail(error, FURL_BAD_ARGUMENT, "%zu threads are too many; use at most %d", settings.threads,
                    MAX_THREADS);
    furl_status status = engine_context_limit(self->model, settings.context, &self->context, error);
    if (status != FURL_OK)
        return status;
    settings.context = self->context;
    status = options->open_with ? options->open_with(&settings, &self->device, error)
                                : device_open(&self->where, settings, &self->device, error);
    self->reproducible = settings.reproducible || self->where.kind != DEVICE_CUDA;
    return status;
}

static furl_status load(engine *self, const engine_options *options, uint32_t *page_count, furl_error *error)
{
    uint32_t least_context =
        options->backend.context > 0 ? self->context : (uint32_t)min_size(self->context, LEAST_DEFAULT_CONTEXT);
    budget memory = {.model = self->model,
                     .device = self->device,
                     .is_gpu = self->where.kind == DEVICE_CUDA,
                     .weights = self->weights,
                     .asked_bytes = options->backend.memory_bytes,
                     .least_context = least_context};
    furl_status status = budget_check_early(&memory, error);
    if (status == FURL_OK)
        status = budget_check_batch(&memory, options->least_batch, options->least_batch_tokens, error);
    if (status != FURL_OK)
        return status;
    double start = clock_seconds();
    status = self->device->calls->load(self->device, &self->model->forward, &self->model->reader, &options->on_progress,
                                       error);
    self->load_seconds = clock_seconds() - start;
    if (status == FURL_OUT_OF_MEMORY)
        budget_explain_failed_load(&memory, error);
    return status == FURL_OK ? budget_count_pages(&memory, page_count, error) : status;
}

static furl_status prepare_batches(engine *self, uint32_t page_count, furl_error *error)
{
    const backend_info *info = &self->device->info;
    self->context = (uint32_t)min_size(self->context, (size_t)page_count * info->page_tokens);
    self->picks = calloc(info->max_picks, sizeof *self->picks);
    self->logits = calloc(plan_vocabulary(&self->model->forward), sizeof *self->logits);
    if (!self->picks || !self->logits)
        return fail_memory(error, "logits");
    scheduler_limits limits = {.group_count = (uint32_t)self->model->forward.group_count,
                               .page_tokens = info->page_tokens,
                               .page_count = page_count,
                               .max_rows = info->max_rows,
                               .max_picks = info->max_picks,
                               .max_rounds = info->max_rounds};
    return scheduler_open(&self->schedule, limits, error);
}

furl_status engine_open(const language_model *model, const engine_options *options, engine **out, furl_error *error)
{
    *out = NULL;
    engine *self = calloc(1, sizeof *self);
    if (!self)
        return fail_memory(error, "the engine");
    self->model = model;
    self->where = options->where;
    self->weights = options->backend.weights;
    self->threads = options->backend.threads;
    uint32_t page_count = 0;
    furl_status status = open_device(self, options, error);
    if (status == FURL_OK)
        status = load(self, options, &page_count, error);
    if (status == FURL_OK)
        status = prepare_batches(self, page_count, error);
    if (status != FURL_OK) {
        engine_close(self);
        return status;
    }
    if (!options->untuned)
        self->tuned_knobs = tune_cache_apply(self, &options->on_warning);
    *out = self;
    return FURL_OK;
}

void engine_close(engine *self)
{
    if (!self)
        return;
    if (self->device)
        self->device->calls->close(self->device);
    scheduler_close(&self->schedule);
    free(self->picks);
    free(self->logits);
    free(self);
}

size_t engine_kv_bytes(const engine *self)
{
    size_t bytes = 0;
    for (size_t group = 0; group < self->model->forward.group_count; group++)
        bytes += self->reserved_pages[group] * self->device->info.page_bytes[group];
    return bytes;
}

double engine_bits_per_weight(const engine *self)
{
    return 8.0 * (double)self->device->info.weight_bytes / (double)plan_parameter_count(&self->model->forward);
}
