#include "engine/step.h"

static request *request_of(sequence *line)
{
    return (request *)line;
}

static void unschedule(engine *self, request *item)
{
    if (item->state == REQUEST_FAILED)
        item->line.shares_kv = false;
    scheduler_remove(&self->schedule, &item->line);
    item->is_scheduled = false;
}

static void fail_requests(engine *self, bool waiting_too, const furl_error *cause)
{
    sequence *line;
    while ((line = TAILQ_FIRST(&self->schedule.queue)) && (waiting_too || line->is_running)) {
        request *item = request_of(line);
        if (item->state == REQUEST_LIVE) {
            item->state = REQUEST_FAILED;
            item->failure = *cause;
        }
        unschedule(self, item);
    }
}

static void stop_soon(engine *self)
{
    if (self->is_running && !self->is_stopping && self->schedule.work.rounds > 1)
        self->device->calls->stop(self->device);
    self->is_stopping = true;
}

static furl_status reserve_pages(engine *self, furl_error *error)
{
    for (uint32_t group = 0; group < self->schedule.limits.group_count; group++) {
        uint32_t needed = self->schedule.pools[group].issued;
        if (needed <= self->reserved_pages[group])
            continue;
        furl_status status = self->device->calls->reserve(self->device, (plan_id)group, needed, error);
        if (status != FURL_OK)
            return status;
        self->reserved_pages[group] = needed;
    }
    return FURL_OK;
}

static furl_status submit(engine *self, furl_error *error)
{
    furl_status status = scheduler_plan(&self->schedule, error);
    if (status == FURL_OK)
        status = reserve_pages(self, error);
    if (status == FURL_OUT_OF_MEMORY) {
        /* Something else has taken memory that the budget counted on. Later requests may fare better. */
        fail_requests(self, false, error);
        scheduler_reset_pages(&self->schedule);
        return FURL_OK;
    }
    if (status != FURL_OK || self->schedule.work.row_count == 0)
        return status;
    self->schedule.work.trace = self->is_tracing;
    status = self->device->calls->submit(self->device, &self->schedule.work, error);
    self->is_running = status == FURL_OK;
    self->is_stopping = false;
    return status;
}

static bool is_stop_token(const request *item, int32_t token)
{
    const generation_defaults *generation = &item->host->model->generation;
    bool found = token == item->options.extra_stop;
    for (uint32_t i = 0; i < generation->stop_token_count; i++)
        found |= token == generation->stop_tokens[i];
    return found && !item->options.ignore_eos;
}

static void append_token(request *item, int32_t token)
{
    item->hashes[request_reply_count(item)] = item->logits_hash;
    item->line.tokens[item->line.length++] = token;
    sampler_note(&item->sample, token);
    if (is_stop_token(item, token))
        item->state = REQUEST_STOPPED;
    else if (item->line.length > item->line.row_limit)
        item->state = REQUEST_FULL;
}

static furl_status show_logits(engine *self, request *item, uint32_t pick, uint32_t position, furl_error *error)
{
    const plan *forward = &self->model->forward;
    plan_id logits = forward->steps[forward->step_count - 1].input;
    furl_status status = self->device->calls->peek(self->device, logits, pick, self->logits, error);
    if (status == FURL_OK &&
        !item->options.on_logits(item->options.context, position, self->logits, plan_vocabulary(forward))) {
        error_set(&item->failure, FURL_CANCELLED, "the logits callback ended the request");
        item->state = REQUEST_FAILED;
    }
    return status;
}

static furl_status take_pick(engine *self, request *item, uint32_t pick, uint32_t position, furl_error *error)
{
    pick_result result = self->picks[pick];
    if (result.token < 0 || (uint32_t)result.token >= plan_vocabulary(&self->model->forward)) {
        error_set(&item->failure, FURL_BAD_FILE,
                  "the logits at position %u are not finite; the weights may be damaged, so download them again",
                  position);
        item->state = REQUEST_FAILED;
        return FURL_OK;
    }
    item->logits_hash = hash_chain(item->logits_hash, result.logits_hash);
    furl_status status = item->options.on_logits ? show_logits(self, item, pick, position, error) : FURL_OK;
    if (status == FURL_OK && item->state == REQUEST_LIVE && position + 1 == item->line.length)
        append_token(item, result.token);
    return status;
}

/* The device may run an ended request for a few more rounds before it heeds `stop`. Those rounds are dropped. */
static furl_status take_share(engine *self, const batch_share *share, uint32_t first_pick, furl_error *error)
{
    request *item = request_of(share->owner);
    if (item->state == REQUEST_LIVE)
        scheduler_advance(share);
    furl_status status = FURL_OK;
    for (uint32_t i = 0; i < share->pick_count && item->state == REQUEST_LIVE && status == FURL_OK; i++)
        status = take_pick(self, item, first_pick + i, item->line.computed - share->pick_count + i, error);
    if (item->state == REQUEST_LIVE)
        return status;
    if (self->is_running)
        stop_soon(self);
    else
        unschedule(self, item);
    return status;
}

static furl_status collect(engine *self, furl_error *error)
{
    bool last = true;
    furl_status status = self->device->calls->wait(self->device, self->picks, &last, error);
    self->is_running = status == FURL_OK && !last;
    const scheduler *schedule = &self->schedule;
    for (uint32_t i = 0, pick = 0; i < schedule->work.sequence_count && status == FURL_OK; i++) {
        status = take_share(self, &schedule->shares[i], pick, error);
        pick += schedule->shares[i].pick_count;
    }
    return status;
}

furl_status engine_health(const engine *self, furl_error *error)
{
    return self->fault.status == FURL_OK ? FURL_OK : fail(error, self->fault.status, "%s", self->fault.message);
}

furl_status engine_step(engine *self, furl_error *error)
{
    if (self->fault.status != FURL_OK)
        return engine_health(self, error);
    furl_error cause;
    furl_status status = self->is_running ? FURL_OK : submit(self, &cause);
    if (status == FURL_OK && self->is_running)
        status = collect(self, &cause);
    if (status != FURL_OK) {
        self->fault = cause;
        fail_requests(self, true, &cause);
    }
    return engine_health(self, error);
}

void engine_enter(engine *self, request *item)
{
    scheduler_add(&self->schedule, &item->line);
    item->is_scheduled = true;
    stop_soon(self);
}

void engine_leave(engine *self, request *item)
{
    if (item->line.is_running) {
        stop_soon(self);
        while (self->is_running)
            (void)engine_step(self, NULL);
    }
    if (item->is_scheduled)
        unschedule(self, item);
}
