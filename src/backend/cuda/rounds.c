/* Starts a batch, and hands over its tokens as the GPU publishes them. */
#include <sched.h>
#include <string.h>

#include "backend/cuda/state.h"
#include "base/checked.h"
#include "base/clock.h"

enum {
    LOOKS_PER_POLL = 512,
    /* Rows share their reads, and find most in L2. So the loop gets through about this much on each multiprocessor,
     * counted once for each row, in the time that a launch costs. */
    LAUNCH_COST_BYTES = 448 << 10,
};

size_t cuda_logits_bytes(const cuda_backend *self)
{
    return (size_t)self->narrow.buffers[self->narrow.logits_buffer].stride * self->sender.work.pick_count *
           sizeof(float);
}

/* Logits for hundreds of picks would be most of the scratch, so they take memory only once they are needed. */
static furl_status reserve_logits(cuda_backend *self, furl_error *error)
{
    const program *code = &self->narrow;
    const size_t column_bytes = self->sender.work.pick_count * sizeof(float);
    furl_status status = claimed_grow(self->device, &self->logits, cuda_logits_bytes(self), error);
    if (status == FURL_OK && code->head_buffer != code->logits_buffer)
        status = claimed_grow(self->device, &self->logits_slice, code->buffers[code->head_buffer].stride * column_bytes,
                              error);
    return status;
}

static furl_status send(cuda_backend *self, uint32_t rounds, prompt_handling prompts, furl_error *error)
{
    batch work = self->running.work;
    work.rounds = rounds;
    self->sender.policy.blocks = steps_blocks(self->stepper);
    furl_status status = uploader_send(&self->sender, &work, prompts, error);
    if (self->graph_moves != self->sender.moves)
        graphs_clear(&self->graphs, self->device);
    self->graph_moves = self->sender.moves;
    return status == FURL_OK ? reserve_logits(self, error) : status;
}

static device_span *spans_wanted(const cuda_backend *self)
{
    return self->running.work.trace ? self->trace.times : NULL;
}

static void launch_each_phase(void *context)
{
    cuda_backend *self = context;
    const device_work *work = &self->sender.work;
    const uint32_t end = program_end_phase(&self->narrow, work->pick_count);
    for (uint32_t index = 0; index < end; index++)
        steps_run_phase(self->stepper, &self->narrow, index, work, spans_wanted(self));
}

/* For when the host has work between the launches. */
static furl_status launch_one_by_one(cuda_backend *self, furl_error *error)
{
    const device_work *work = &self->sender.work;
    const uint32_t end = program_end_phase(&self->narrow, work->pick_count);
    disk_feed_begin(&self->disk, &self->narrow, &self->running.work);
    for (uint32_t index = 0; index < end; index++) {
        const phase *step = &self->narrow.phases[index];
        furl_status status = disk_feed_supply(&self->disk, index, error);
        if (status == FURL_OK && step->parts & 1U << PART_EXCHANGE)
            status = exchange_queue(&self->links, step, work, error);
        if (status != FURL_OK) {
            (void)gpu_finish(self->device, NULL);
            return status;
        }
        steps_run_phase(self->stepper, &self->narrow, index, work, spans_wanted(self));
    }
    return FURL_OK;
}

static furl_status start_wide_round(cuda_backend *self, furl_error *error)
{
    self->last_program = &self->wide.code;
    self->running.work.rounds--;
    const furl_status status = send(self, 1, (prompt_handling){false, 1}, error);
    const wide_round round = {&self->running.work, &self->sender.work, self->stepper,     &self->graphs,
                              &self->disk,         &self->links,       spans_wanted(self)};
    return status == FURL_OK ? wide_run(&self->wide, &round, error) : status;
}

/* The loop reads a context again for each row of a prompt. */
static size_t reread_bytes(const cuda_backend *self)
{
    const batch *work = &self->running.work;
    const plan *source = self->model.plan;
    size_t bytes = 0;
    for (uint32_t row = 1; row < work->row_count; row++)
        for (size_t id = 0; work->rows[row].sequence == work->rows[row - 1].sequence && id < source->group_count;
             id++) {
            const plan_group *group = &source->groups[id];
            const size_t seen =
                min_size(work->rows[row].position, group->kind == GROUP_WINDOWED ? group->window : SIZE_MAX);
            bytes += seen * plan_kv_bytes_per_token(group);
        }
    return bytes;
}

/* A short prompt on a long context is worth the wide path's launches, though not cuBLAS's unpacking. */
static bool goes_wide(const cuda_backend *self)
{
    const size_t launch_bytes = (size_t)LAUNCH_COST_BYTES * gpu_describe(self->device)->multiprocessors;
    return self->running.work.row_count > self->narrow_rows ||
           (self->wide_wanted.strategy == PRODUCTS_AUTO &&
            reread_bytes(self) > launch_bytes * self->narrow.phase_count);
}

/* If the card cannot hold the loop, it clears loop_fits and starts nothing. */
static furl_status start_loop(cuda_backend *self, furl_error *error)
{
    /* Experts change places only between launches. */
    const uint32_t rounds = self->experts.model ? 1 : self->running.work.rounds;
    furl_status status = send(self, rounds, (prompt_handling){true, steps_most_fresh_rows(self->stepper)}, error);
    if (status == FURL_OK)
        status = exchange_meet(&self->links, false, error);
    if (status != FURL_OK)
        return status;
    self->loop_fits = steps_run_loop(self->stepper, &self->narrow, &self->sender.work, spans_wanted(self));
    status = exchange_meet(&self->links, self->loop_fits, error);
    if (self->loop_fits) {
        self->running.work.rounds -= rounds;
        return status;
    }
    self->base.info.strategy = "graph";
    return status == FURL_OK ? gpu_finish(self->device, error) : status;
}

static furl_status start_phases(cuda_backend *self, furl_error *error)
{
    const device_work *work = &self->sender.work;
    self->running.work.rounds--;
    const furl_status status = send(self, 1, (prompt_handling){true, 1}, error);
    if (status != FURL_OK)
        return status;
    if (self->disk.ring || self->links.peers || self->running.work.trace)
        return launch_one_by_one(self, error);
    const graph_key key = {work->row_count, work->pick_count, work->parts, 0};
    return graphs_run(&self->graphs, self->device, key, launch_each_phase, self, error);
}

/* Sends as many of the remaining rounds as the strategy can take, unless any rank has been asked to stop. */
static furl_status start_rounds(cuda_backend *self, bool *started, furl_error *error)
{
    launch_terms terms = {.goes_on = !self->running.stop_wanted,
                          .goes_wide = goes_wide(self),
                          .loops = self->loop_fits && !self->disk.ring};
    furl_status status = exchange_agree(&self->links, &terms, error);
    *started = status == FURL_OK && terms.goes_on;
    if (!*started)
        return status;
    self->running.round = 0;
    if (terms.goes_wide)
        return start_wide_round(self, error);
    self->last_program = &self->narrow;
    if (terms.loops)
        status = start_loop(self, error);
    return status != FURL_OK || (terms.loops && self->loop_fits) ? status : start_phases(self, error);
}

furl_status cuda_submit(backend *base, const batch *work, furl_error *error)
{
    cuda_backend *self = (cuda_backend *)base;
    running_batch *running = &self->running;
    if (self->parked.is_parked)
        return fail(error, FURL_BAD_ARGUMENT, "the model is parked; wake it first");
    memcpy(running->rows, work->rows, work->row_count * sizeof *work->rows);
    running->work = *work;
    running->work.rows = running->rows;
    running->work.rounds = (uint32_t)max_size(work->rounds, 1);
    running->stop_wanted = false;
    furl_status status = FURL_OK;
    if (work->trace)
        status = tracer_begin(&self->trace, &self->narrow, steps_blocks(self->stepper), error);
    bool started;
    if (status == FURL_OK)
        status = start_rounds(self, &started, error);
    running->is_new = status == FURL_OK;
    return status;
}

static furl_status await_result(cuda_backend *self, const published_pick *result, furl_error *error)
{
    const double start = self->links.peers ? clock_seconds() : 0;
    bool idle = false;
    for (uint32_t looks = 1; __atomic_load_n(&result->state, __ATOMIC_ACQUIRE) == RESULT_PENDING; looks++) {
        if (idle)
            return fail(error, FURL_DEVICE_ERROR, "the GPU ended a step without a token; restart bitfurl");
        furl_status status = looks % LOOKS_PER_POLL == 0 ? gpu_poll(self->device, &idle, error) : FURL_OK;
        if (status == FURL_OK && looks % LOOKS_PER_POLL == 0)
            status = links_watch(&self->links, start, error);
        if (status != FURL_OK)
            return status;
        sched_yield();
    }
    return FURL_OK;
}

furl_status cuda_wait(backend *base, pick_result *picks, bool *last, furl_error *error)
{
    cuda_backend *self = (cuda_backend *)base;
    running_batch *running = &self->running;
    const uint32_t pick_count = self->sender.work.pick_count;
    const published_pick *results = self->sender.work.results + (size_t)running->round++ * pick_count;
    running->is_new = false;
    *last = true;
    for (uint32_t i = 0; i < pick_count; i++) {
        furl_status status = await_result(self, &results[i], error);
        if (status != FURL_OK)
            return status;
        picks[i] = (pick_result){results[i].token, results[i].logits_hash};
    }
    if (pick_count > 0 && results[0].state != RESULT_LAST) {
        *last = false;
        return FURL_OK;
    }
    furl_status status = exchange_finish(&self->links, error);
    if (status == FURL_OK)
        status = hot_experts_review(&self->experts, self->last_program, running->work.row_count, error);
    if (status != FURL_OK || running->work.rounds == 0)
        return status;

    for (uint32_t row = 0; row < pick_count; row++) {
        running->rows[row].position++;
        running->rows[row].token = picks[row].token == PICK_NO_TOKEN ? 0 : picks[row].token;
    }
    running->work.trace = false;
    bool started;
    status = start_rounds(self, &started, error);
    *last = status != FURL_OK || !started;
    return status;
}

void cuda_stop(backend *base)
{
    cuda_backend *self = (cuda_backend *)base;
    self->running.stop_wanted = true;
    if (self->sender.stop)
        __atomic_store_n(self->sender.stop, 1, __ATOMIC_RELAXED);
}
