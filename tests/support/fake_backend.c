#include "support/fake_backend.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/checked.h"
#include "support/files.h"
#include "support/test.h"

pick_result fake_pick(const int32_t *tokens, size_t count, uint32_t adjustment_count)
{
    uint64_t hash = 1;
    for (size_t i = 0; i < count; i++)
        hash = pick_mix(hash + (uint64_t)tokens[i]);
    return (pick_result){(int32_t)((hash + adjustment_count) % FAKE_VOCABULARY), hash};
}

static fake_backend *idle(backend *base)
{
    fake_backend *self = (fake_backend *)base;
    assert_int_equal(self->round, self->end_round);
    return self;
}

static furl_status load(backend *base, const plan *model, const tensor_reader *reader, const progress *sink,
                        furl_error *error)
{
    (void)model, (void)reader, (void)sink, (void)error;
    base->info.weight_bytes = FAKE_WEIGHT_BYTES;
    base->info.page_tokens = FAKE_PAGE_TOKENS;
    base->info.page_bytes[0] = FAKE_PAGE_BYTES;
    base->info.max_rows = 16;
    base->info.max_picks = 8;
    base->info.max_rounds = 32;
    return FURL_OK;
}

static furl_status reserve(backend *base, plan_id group, uint32_t page_count, furl_error *error)
{
    fake_backend *self = idle(base);
    assert_int_equal(group, 0);
    assert_true(FAKE_WEIGHT_BYTES + (size_t)page_count * FAKE_PAGE_BYTES <= base->info.free_bytes);
    if (page_count > self->page_limit)
        return fail_memory(error, "KV");
    self->page_count = page_count;
    return FURL_OK;
}

static furl_status submit(backend *base, const batch *work, furl_error *error)
{
    (void)error;
    fake_backend *self = idle(base);
    assert_in_range(work->rounds, 1, base->info.max_rounds);
    for (const batch_row *row = work->rows; row < work->rows + work->row_count; row++) {
        assert_true(work->rounds == 1 || (row->pick && row->pick->adjustment_count == 0));
        for (uint32_t i = 1; row->pick && i < row->pick->adjustment_count; i++)
            assert_true(row->pick->adjustments[i - 1].token < row->pick->adjustments[i].token);
    }
    self->work = *work;
    self->round = 0;
    self->end_round = work->rounds;
    self->submit_count++;
    return FURL_OK;
}

static int32_t *slot(fake_backend *self, const batch_row *row, uint32_t position)
{
    uint32_t page = self->work.sequences[row->sequence].pages[0][position / FAKE_PAGE_TOKENS];
    assert_true(page < self->page_count);
    return &self->kv[page * FAKE_PAGE_TOKENS + position % FAKE_PAGE_TOKENS];
}

static furl_status wait_round(backend *base, pick_result *picks, bool *last, furl_error *error)
{
    fake_backend *self = (fake_backend *)base;
    assert_true(self->round < self->end_round);
    if (self->waits_until_fault-- == 0) {
        self->end_round = self->round;
        return fail(error, FURL_DEVICE_ERROR, "the device has faulted");
    }
    for (uint32_t i = 0; i < self->work.row_count; i++, self->row_count++) {
        const batch_row *row = &self->work.rows[i];
        uint32_t position = row->position + self->round;
        int32_t token = self->round == 0 ? row->token : self->picked[i];
        *slot(self, row, position) = token;
        if (!row->pick)
            continue;
        int32_t tokens[FAKE_CONTEXT];
        for (uint32_t at = 0; at <= position; at++)
            tokens[at] = *slot(self, row, at);
        *picks = fake_pick(tokens, position + 1, row->pick->adjustment_count);
        self->picked[i] = picks->token;
        if (token == self->poison_token)
            picks->token = PICK_NO_TOKEN;
        picks++;
    }
    *last = ++self->round == self->end_round;
    return FURL_OK;
}

static void stop(backend *base)
{
    fake_backend *self = (fake_backend *)base;
    assert_true(self->round < self->end_round);
    self->end_round = (uint32_t)min_size(self->end_round, self->round + 1 + self->late_rounds);
}

static void close_fake(backend *base)
{
    free(idle(base)->kv);
    free(base);
}

static const backend_knob *list_knobs(backend *base, size_t *count)
{
    *count = FAKE_KNOBS;
    return ((fake_backend *)base)->knobs;
}

static furl_status set_knob(backend *base, size_t knob, uint32_t choice, furl_error *error)
{
    fake_backend *self = idle(base);
    assert_true(knob < FAKE_KNOBS && choice < self->knobs[knob].choice_count);
    if (knob == 0 && choice == self->refused_choice)
        return fail(error, FURL_UNSUPPORTED, "that choice does not fit");
    self->knobs[knob].chosen = choice;
    return FURL_OK;
}

static furl_status probe(backend *base, size_t knob, double *seconds, furl_error *error)
{
    (void)error;
    fake_backend *self = idle(base);
    assert_true(self->knobs[knob].has_probe);
    *seconds = self->probe_seconds[self->knobs[knob].chosen];
    return FURL_OK;
}

furl_status fake_backend_open(const backend_options *options, backend **out, furl_error *error)
{
    (void)error;
    static const backend_calls calls = {.load = load,
                                        .reserve = reserve,
                                        .submit = submit,
                                        .wait = wait_round,
                                        .stop = stop,
                                        .close = close_fake,
                                        .knobs = list_knobs,
                                        .set_knob = set_knob,
                                        .probe = probe};
    size_t free_bytes = options->memory_bytes > 0 ? options->memory_bytes : (size_t)1 << 28;
    fake_backend *self = must_allocate(1, sizeof *self);
    *self = (fake_backend){
        .base = {&calls, {.name = "fake", .strategy = "plain", .free_bytes = free_bytes}},
        .page_limit = UINT32_MAX,
        .poison_token = -1,
        .waits_until_fault = SIZE_MAX,
        .refused_choice = UINT32_MAX,
        .knobs = {{.name = "split", .rows = 1, .has_probe = true, .choice_count = 3, .choices = {"1", "2", "4"}},
                  {.name = "panel", .rows = 32, .is_prefill = true, .choice_count = 2, .choices = {"thin", "wide"}},
                  {.name = "ring", .rows = 1, .choice_count = 3, .choices = {"2", "4", "8"}, .chosen = 1}},
        .kv = must_allocate(free_bytes / FAKE_PAGE_BYTES * FAKE_PAGE_TOKENS + 1, sizeof *self->kv)};
    *out = &self->base;
    return FURL_OK;
}

language_model *fake_model_open(uint32_t hidden_size)
{
    char config[512];
    (void)snprintf(config, sizeof config,
                   "{\"model_type\": \"llama\", \"hidden_size\": %u, \"intermediate_size\": 32,"
                   "\"num_hidden_layers\": 1, \"num_attention_heads\": 2, \"vocab_size\": %d,"
                   "\"eos_token_id\": %d, \"max_position_embeddings\": %d}",
                   hidden_size, FAKE_VOCABULARY, FAKE_STOP_TOKEN, FAKE_CONTEXT);
    language_model *model;
    furl_error error;
    assert_ok(model_open_shape(write_test_text(temp_folder().text, "config.json", config).text, &model, &error),
              &error);
    return model;
}
