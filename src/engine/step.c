#include "engine/step.h"

#include "engine/counters.h"
#include "engine/guess/guesser.h"
#include "engine/kv/ahead.h"
#include "engine/kv/recall.h"
#include "engine/parking.h"
#include "engine/picks.h"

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

static void fail_requests(engine *self, sequence_queue *queue, const furl_error *cause)
{
    while (queue->count > 0) {
        request *item = request_of(TAILQ_FIRST(&queue->list));
        if (item->state == REQUEST_LIVE) {
            item->state = REQUEST_FAILED;
            item->failure = *cause;
        }
        unschedule(self, item);
    }
}

static void fail_device(shared_device *shared, const furl_error *cause)
{
    shared->fault = *cause;
    shared->running = NULL;
    for (engine *each = LIST_FIRST(&shared->engines); each; each = LIST_NEXT(each, link)) {
        fail_requests(each, &each->schedule.running, cause);
        fail_requests(each, &each->schedule.waiting, cause);
    }
}

static void stop_soon(shared_device *shared)
{
    if (shared->running && !shared->is_stopping && shared->running->schedule.work.rounds > 1)
        shared->running->device->calls->stop(shared->running->device);
    shared->is_stopping = true;
}

static furl_status submit(engine *self, furl_error *error)
{
    furl_status status = scheduler_plan(&self->schedule, error);
    if (status == FURL_OUT_OF_MEMORY) {
        fail_requests(self, &self->schedule.running, error);
        return FURL_OK;
    }
    if (status != FURL_OK || self->schedule.work.row_count == 0)
        return status;
    self->schedule.work.trace = self->is_tracing;
    shared_device *shared = self->shared;
    shared->round_began_at = shared->clock();
    shared->is_stopping = false;
    if (self->guesser)
        status = guesser_propose(self->guesser, error);
    if (status == FURL_OK)
        status = scheduler_commit(&self->schedule, error);
    if (status == FURL_OK)
        status = self->device->calls->submit(self->device, &self->schedule.work, error);
    shared->running = status == FURL_OK ? self : NULL;
    if (shared->running)
        ahead_during_batch(&self->schedule.space);
    return status;
}

/* Of those with work, the one that has had the least of the device's time. */
static engine *next_in_turn(const shared_device *shared)
{
    engine *next = NULL;
    for (engine *each = LIST_FIRST(&shared->engines); each; each = LIST_NEXT(each, link))
        if (!each->has_passed && !each->is_parked && each->schedule.running.count + each->schedule.waiting.count > 0 &&
            (!next || each->turn_seconds <= next->turn_seconds))
            next = each;
    return next;
}

static furl_status take_turn(shared_device *shared, furl_error *error)
{
    engine *refused = NULL;
    furl_status status = parking_rotate(shared, &refused, error);
    if (status == FURL_OUT_OF_MEMORY) {
        fail_requests(refused, &refused->schedule.waiting, error);
        status = FURL_OK;
    }
    for (engine *next; status == FURL_OK && !shared->running && (next = next_in_turn(shared));) {
        status = submit(next, error);
        next->has_passed = true;
    }
    /* One that cannot run saves up no time, with which it could later keep the others waiting. */
    for (engine *each = LIST_FIRST(&shared->engines); each; each = LIST_NEXT(each, link)) {
        each->has_passed = false;
        if (shared->running)
            each->turn_seconds = fmax(each->turn_seconds, shared->running->turn_seconds);
    }
    return status;
}

static void count_round(engine *self)
{
    shared_device *shared = self->shared;
    double now = shared->clock();
    recall_note_round(&self->schedule.space, self->schedule.work.row_count, now - shared->round_began_at);
    self->busy_seconds += now - shared->round_began_at;
    self->turn_seconds += now - shared->round_began_at;
    if (self->guesser)
        guesser_note_round(self->guesser, now - shared->round_began_at);
    shared->round_began_at = now;
    counters_add_round(self);
}

static furl_status collect(engine *self, furl_error *error)
{
    scheduler *schedule = &self->schedule;
    bool last = true;
    furl_status status = self->device->calls->wait(self->device, self->picks, &last, error);
    if (status != FURL_OK)
        return status;
    count_round(self);
    status = picks_take(self, error);
    if (status == FURL_OK && last && self->watcher.look)
        status = self->watcher.look(self->watcher.context, self->device, schedule->work.row_count, error);
    if (status != FURL_OK)
        return status;
    if (last) {
        self->shared->running = NULL;
        scheduler_settle(schedule);
    }
    for (uint32_t i = 0; i < schedule->work.sequence_count; i++) {
        request *item = request_of(schedule->shares[i].owner);
        if (item->state != REQUEST_LIVE && last)
            unschedule(self, item);
        else if (item->state != REQUEST_LIVE)
            stop_soon(self->shared);
    }
    if (!last && self->guesser && !self->shared->is_stopping && guesser_has_guesses(self->guesser))
        stop_soon(self->shared);
    return FURL_OK;
}

furl_status engine_health(const engine *self, furl_error *error)
{
    const furl_error *fault = &self->shared->fault;
    if (fault->status != FURL_OK)
        return fail(error, fault->status, "%s (the model has stopped, and must be loaded again)", fault->message);
    return FURL_OK;
}

furl_status engine_step(engine *self, furl_error *error)
{
    shared_device *shared = self->shared;
    if (shared->fault.status != FURL_OK)
        return engine_health(self, error);
    furl_error cause;
    furl_status status = shared->running ? FURL_OK : take_turn(shared, &cause);
    if (status == FURL_OK && shared->running)
        status = collect(shared->running, &cause);
    if (status != FURL_OK)
        fail_device(shared, &cause);
    return engine_health(self, error);
}

furl_status engine_enter(engine *self, request *item, furl_error *error)
{
    furl_status status = scheduler_add(&self->schedule, &item->line, error);
    item->is_scheduled = status == FURL_OK;
    if (item->is_scheduled)
        stop_soon(self->shared);
    return status;
}

void engine_leave(engine *self, request *item)
{
    if (!item->is_scheduled)
        return;
    /* Even if the batch does not hold it, its going may let another start. */
    stop_soon(self->shared);
    while (item->line.is_running && self->shared->running == self)
        (void)engine_step(self, NULL);
    if (item->is_scheduled)
        unschedule(self, item);
}
