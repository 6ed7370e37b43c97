/* The CUDA back end: opening, loading, and the calls that only pass through. docs/gpu.md is the overview. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "backend/cuda/bandwidth.h"
#include "backend/cuda/program/flow.h"
#include "backend/cuda/state.h"
#include "base/checked.h"

static const char *const STRATEGY_NAMES[STRATEGY_COUNT] = {"auto",  "nccl", "loop",   "loop-async",
                                                           "graph", "wide", "cublas", "cublas-async"};

static furl_status open_logits(cuda_backend *self, logits_memory *out, furl_error *error)
{
    const plan *source = self->model.plan;
    const size_t column_bytes = self->base.info.max_picks * sizeof(float);
    const plan_step *head = plan_head(source);
    furl_status status = claimed_open(self->device, program_stride(plan_vocabulary(source)) * column_bytes,
                                      "the logits", &self->logits, error);
    if (status == FURL_OK && head[1].kind == STEP_GATHER)
        status = claimed_open(self->device, program_stride(source->buffers[head->output].width) * column_bytes,
                              "the logits", &self->logits_slice, error);
    *out = (logits_memory){(float *)self->logits.region.base, (float *)self->logits_slice.region.base};
    return status;
}

static furl_status open_runners(cuda_backend *self, furl_error *error)
{
    backend_info *info = &self->base.info;
    const bool bulk = gpu_describe(self->device)->is_hopper && self->strategy != STRATEGY_LOOP_ASYNC &&
                      self->strategy != STRATEGY_CUBLAS_ASYNC;
    info->max_rows = STEPS_MAX_ROWS;
    info->max_picks = STEPS_MAX_ROWS;
    if (self->wide_wanted.strategy != PRODUCTS_NONE) {
        self->wide_wanted.hopper = bulk;
        self->wide_wanted.max_rows = disk_feed_max_rows(&self->disk);
        wide_choose_limits(&self->model, &self->wide_wanted);
        info->max_rows = self->wide_wanted.max_rows;
        info->max_picks = self->wide_wanted.max_picks;
    }
    logits_memory logits;
    furl_status status = open_logits(self, &logits, error);
    if (status == FURL_OK)
        status = program_open(&self->narrow, &self->model, STEPS_MAX_ROWS, logits, error);
    if (status == FURL_OK)
        status = links_connect(&self->links, &self->narrow, info->max_rows > STEPS_MAX_ROWS, &self->knobs, error);
    if (status == FURL_OK)
        status = steps_open(&self->model, &self->narrow, &self->links, bulk, &self->knobs, &self->stepper, error);
    if (status == FURL_OK)
        status = uploader_open(&self->sender, &self->model, &self->options, info->max_rows, info->max_picks, error);
    if (status == FURL_OK)
        status = weigher_open(&self->odds, self->device, info->max_picks, error);
    if (status == FURL_OK && self->wide_wanted.strategy != PRODUCTS_NONE)
        status = wide_open(&self->wide, &self->model, &self->wide_wanted, logits, &self->knobs, error);
    if (status != FURL_OK)
        return status;
    if (self->strategy <= STRATEGY_NCCL && self->wide_wanted.strategy != PRODUCTS_NONE)
        knobs_add(&self->knobs, "loop most_rows", STEPS_MAX_ROWS, false,
                  (knob_binding){.setting = &self->narrow_rows, 2, {STEPS_MAX_ROWS / 2, STEPS_MAX_ROWS}});
    if (!self->options.reproducible)
        knobs_add(&self->knobs, "attention least_tiles", 1, false,
                  (knob_binding){.setting = &self->sender.policy.least_tiles, 4, {2, 4, 8, 16}});
    self->running.rows = calloc(info->max_rows, sizeof *self->running.rows);
    return self->running.rows && !self->knobs.out_of_memory ? FURL_OK : fail_memory(error, "the GPU's settings");
}

/* KV is mapped in whole granules. What is left after the last can hold none, and each group's last may be nearly empty.
 */
static size_t unusable_bytes(const cuda_backend *self)
{
    const gpu_facts *facts = gpu_describe(self->device);
    const size_t left_bytes = facts->limit_bytes - gpu_used_bytes(self->device);
    const size_t more_groups = max_size(self->model.plan->group_count, 1) - 1;
    return min_size(left_bytes % facts->granule_bytes + more_groups * facts->granule_bytes, left_bytes);
}

static furl_status load(backend *base, const plan *model, const tensor_reader *reader, const progress *sink,
                        furl_error *error)
{
    cuda_backend *self = (cuda_backend *)base;
    const rank_peers *peers = self->options.peers;
    if (model->rank_count != (peers ? peers->count : 0))
        return fail(error, FURL_BAD_ARGUMENT, "the plan is for %u ranks, and the GPU was opened for another number",
                    model->rank_count);
    furl_status status = flow_check(model, error);
    if (status == FURL_OK)
        status = device_model_load(&self->model, self->device, model, &self->options, reader, sink, error);
    if (status == FURL_OK)
        status = cuda_open_tiers(self, error);
    if (status == FURL_OK)
        status = open_runners(self, error);
    if (status != FURL_OK)
        return status;
    self->last_program = &self->narrow;
    base->info.weight_bytes = self->model.weight_bytes + steps_schedule_bytes(self->stepper);
    base->info.scratch_bytes =
        gpu_used_bytes(self->device) - self->driver_claim_bytes - base->info.weight_bytes + unusable_bytes(self);
    base->info.page_tokens = KV_PAGE_TOKENS;
    for (size_t group = 0; group < model->group_count; group++)
        base->info.page_bytes[group] = self->model.kv[group].page_bytes;
    base->info.max_rounds = MAX_ROUNDS;
    return FURL_OK;
}

static furl_status reserve(backend *base, plan_id group, uint32_t page_count, furl_error *error)
{
    cuda_backend *self = (cuda_backend *)base;
    gpu_region *memory = &self->model.kv_memory[group];
    const size_t bytes = page_count * base->info.page_bytes[group];
    if (bytes >= memory->usable_bytes)
        return gpu_region_grow(self->device, memory, bytes, "KV", error);
    /* A page may still be on its way out of what is given back. */
    const furl_status status = gpu_finish(self->device, error);
    return status == FURL_OK ? gpu_region_shrink(self->device, memory, bytes, error) : status;
}

static furl_status copy_page(backend *base, plan_id group, uint32_t from, uint32_t to, furl_error *error)
{
    cuda_backend *self = (cuda_backend *)base;
    const kv_layout *kv = &self->model.kv[group];
    if (from != to)
        gpu_copy_within(self->device, kv->pages + to * kv->page_bytes, kv->pages + from * kv->page_bytes,
                        kv->page_bytes);
    return gpu_poll(self->device, &(bool){false}, error);
}

static furl_status peek(backend *base, plan_id buffer, uint32_t row, float *out, furl_error *error)
{
    cuda_backend *self = (cuda_backend *)base;
    const phase_output *values = &self->last_program->buffers[buffer];
    const bool is_logits = plan_holds_logits(self->model.plan, buffer);
    if (!values->floats || row >= (is_logits ? self->sender.work.pick_count : self->sender.work.row_count))
        return fail(error, FURL_BAD_ARGUMENT, "the GPU keeps no row %u of buffer %d as floats", row, buffer);
    return gpu_copy_now(self->device, out, values->floats + (size_t)row * values->stride, values->width * sizeof *out,
                        error);
}

static furl_status weigh(backend *base, const pick_query *queries, uint32_t count, pick_odds *out, furl_error *error)
{
    cuda_backend *self = (cuda_backend *)base;
    const phase_output *logits = &self->narrow.buffers[self->narrow.logits_buffer];
    return weigher_answer(&self->odds, logits, self->sender.work.pick_count, queries, count, out, error);
}

static void close_backend(backend *base)
{
    cuda_backend *self = (cuda_backend *)base;
    cuda_stop(base);
    links_abandon(&self->links);
    (void)gpu_finish(self->device, NULL);
    links_close(&self->links);
    graphs_clear(&self->graphs, self->device);
    tracer_close(&self->trace, self->device);
    weigher_close(&self->odds);
    uploader_close(&self->sender);
    wide_close(&self->wide);
    steps_close(self->stepper);
    program_close(&self->narrow);
    claimed_close(self->device, &self->logits);
    claimed_close(self->device, &self->logits_slice);
    cuda_close_tiers(self);
    if (self->model.device)
        device_model_close(&self->model);
    gpu_close(self->device);
    knobs_free(&self->knobs);
    free(self->running.rows);
    free(self);
}

static furl_status read_bandwidth(backend *base, double *bytes_per_s, furl_error *error)
{
    return measure_bandwidth(&((cuda_backend *)base)->model, bytes_per_s, error);
}

static furl_status trace(backend *base, const trace_span **spans, size_t *count, furl_error *error)
{
    cuda_backend *self = (cuda_backend *)base;
    return tracer_collect(&self->trace, &self->narrow, spans, count, error);
}

static const backend_knob *knobs(backend *base, size_t *count)
{
    cuda_backend *self = (cuda_backend *)base;
    *count = self->knobs.count;
    return self->knobs.knobs;
}

static furl_status set_knob(backend *base, size_t knob, uint32_t choice, furl_error *error)
{
    cuda_backend *self = (cuda_backend *)base;
    const uint32_t before = self->knobs.knobs[knob].chosen;
    knobs_set(&self->knobs, knob, choice);
    graphs_clear(&self->graphs, self->device);
    furl_status status = steps_refresh(self->stepper, error);
    if (status == FURL_OK)
        status = products_refresh(&self->wide.linear, error);
    if (status != FURL_OK)
        knobs_set(&self->knobs, knob, before);
    return status;
}

static furl_status probe(backend *base, size_t knob, double *seconds, furl_error *error)
{
    const knob_binding *binding = &((cuda_backend *)base)->knobs.bindings[knob];
    return binding->probe(binding->probe_context, seconds, error);
}

static const backend_calls CALLS = {
    .load = load,
    .reserve = reserve,
    .copy_page = copy_page,
    .submit = cuda_submit,
    .wait = cuda_wait,
    .stop = cuda_stop,
    .peek = peek,
    .weigh = weigh,
    .close = close_backend,
    .host_allocate = cuda_host_allocate,
    .host_free = cuda_host_free,
    .save_pages = cuda_save_pages,
    .restore_pages = cuda_restore_pages,
    .saves_meanwhile = cuda_saves_meanwhile,
    .trade_pages = cuda_trade_pages,
    .park = cuda_park,
    .wake = cuda_wake,
    .read_bandwidth = read_bandwidth,
    .link_bandwidth = cuda_link_bandwidth,
    .trace = trace,
    .knobs = knobs,
    .set_knob = set_knob,
    .probe = probe,
};

static furl_status find_strategy(const char *name, cuda_strategy *out, furl_error *error)
{
    char known[128] = "";
    for (*out = 0; *out < STRATEGY_COUNT; ++*out) {
        if (!name || strcmp(name, STRATEGY_NAMES[*out]) == 0)
            return FURL_OK;
        const size_t length = strlen(known);
        (void)snprintf(known + length, sizeof known - length, "%s%s", length > 0 ? ", " : "", STRATEGY_NAMES[*out]);
    }
    return fail(error, FURL_BAD_ARGUMENT, "the GPU has no strategy \"%s\"; use one of %s", name, known);
}

/* Decides how batches of many rows are multiplied, so that what is missing is known before any weight is loaded. */
static furl_status choose_products(cuda_backend *self, bool reproducible, furl_error *error)
{
    const gpu_facts *facts = gpu_describe(self->device);
    const bool is_forced = self->strategy >= STRATEGY_WIDE;
    self->narrow_rows = is_forced ? 0 : STEPS_MAX_ROWS;
    if (is_forced && reproducible)
        return fail(
            error, FURL_UNSUPPORTED,
            "strategy \"%s\" sums in an order that depends on the batch; drop --reproducible, or use --strategy auto",
            STRATEGY_NAMES[self->strategy]);
    if (reproducible || (!is_forced && self->strategy > STRATEGY_NCCL))
        return FURL_OK;
    if (self->strategy <= STRATEGY_WIDE && facts->is_hopper) {
        self->wide_wanted.strategy = is_forced ? PRODUCTS_WGMMA : PRODUCTS_AUTO;
        return FURL_OK;
    }
    if (self->strategy == STRATEGY_WIDE)
        return fail(error, FURL_UNSUPPORTED, "strategy \"wide\" needs a Hopper card, not %s; use --strategy auto",
                    facts->name);
    blas *library = NULL;
    const furl_status status = blas_open(self->device, &library, error);
    blas_close(library);
    self->wide_wanted.strategy = status == FURL_OK ? PRODUCTS_CUBLAS : PRODUCTS_NONE;
    return is_forced ? status : FURL_OK;
}

/* A budget that is more than the card has may cover some or all of the driver's memory at no cost to ours. */
static void count_context(cuda_backend *self)
{
    const gpu_facts *facts = gpu_describe(self->device);
    const size_t budget_bytes = self->options.memory_bytes;
    backend_info *info = &self->base.info;
    info->free_bytes = facts->limit_bytes;
    if (!self->options.counts_context || budget_bytes == 0)
        return;
    info->context_bytes = facts->driver_bytes;
    info->free_bytes = min_size(facts->limit_bytes, budget_bytes - min_size(budget_bytes, facts->driver_bytes));
    self->driver_claim_bytes = facts->limit_bytes - info->free_bytes;
    (void)gpu_claim(self->device, self->driver_claim_bytes, "the driver", NULL);
}

furl_status cuda_backend_open(const backend_options *options, backend **out, furl_error *error)
{
    *out = NULL;
    cuda_backend *self = calloc(1, sizeof *self);
    if (!self)
        return fail_memory(error, "the GPU's state");
    furl_status status = gpu_open(options->device_index, options->memory_bytes, &self->device, error);
    if (status == FURL_OK)
        status = find_strategy(options->strategy, &self->strategy, error);
    if (status == FURL_OK)
        status = links_open(&self->links, self->device, options->peers, self->strategy == STRATEGY_NCCL, error);
    if (status == FURL_OK)
        status = choose_products(self, options->reproducible, error);
    if (status != FURL_OK) {
        gpu_close(self->device);
        free(self);
        return status;
    }
    const gpu_facts *facts = gpu_describe(self->device);
    self->options = *options;
    self->options.strategy = NULL;
    self->loop_fits = self->strategy != STRATEGY_GRAPH;
    self->base.calls = &CALLS;
    (void)snprintf(self->base.info.name, sizeof self->base.info.name, "%s", facts->name);
    self->base.info.strategy = STRATEGY_NAMES[self->strategy];
    count_context(self);
    *out = &self->base;
    return FURL_OK;
}
