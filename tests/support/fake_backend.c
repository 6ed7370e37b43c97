#include "support/fake_backend.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/checked.h"
#include "support/files.h"
#include "support/test.h"

fake_card the_fake_card = {.limits = {FAKE_PAGE_TOKENS, 16, 8, 32}, .most_bytes = SIZE_MAX};

enum { MOST_PADDING = 200 };

static const fake_entry NO_PAST = {.hash = 1};

static fake_entry follow(fake_entry past, int32_t token)
{
    return (fake_entry){pick_mix(past.hash + (uint64_t)token), past.length + 1, token};
}

static pick_result pick_after(fake_entry last, uint32_t adjustment_count)
{
    return (pick_result){(int32_t)((last.hash + adjustment_count) % FAKE_VOCABULARY), last.hash};
}

pick_result fake_pick(const int32_t *tokens, size_t count, uint32_t adjustment_count)
{
    fake_entry last = NO_PAST;
    for (size_t i = 0; i < count; i++)
        last = follow(last, tokens[i]);
    return pick_after(last, adjustment_count);
}

float fake_logprob(uint64_t logits_hash, int32_t token)
{
    return -(float)(logits_hash % 1000) / 1024 - (float)token;
}

static fake_backend *idle(backend *base)
{
    assert_true(!the_fake_card.is_running && !((fake_backend *)base)->is_parked);
    return (fake_backend *)base;
}

static furl_status load(backend *base, const plan *model, const tensor_reader *reader, const progress *sink,
                        furl_error *error)
{
    (void)reader, (void)sink, (void)error;
    ((fake_backend *)base)->model = model;
    base->info.weight_bytes = base->info.tier_bytes[TIER_DEVICE] = FAKE_WEIGHT_BYTES;
    the_fake_card.used_bytes += FAKE_WEIGHT_BYTES;
    for (size_t group = 0; group < model->group_count; group++) {
        base->info.page_bytes[group] = (size_t)FAKE_PAGE_BYTES * model->groups[group].layers;
        base->info.saved_page_bytes[group] =
            the_fake_card.limits.page_tokens * sizeof(fake_entry) + 1 + MOST_PADDING + the_fake_card.saved_padding;
    }
    base->info.page_tokens = the_fake_card.limits.page_tokens;
    base->info.max_rows = the_fake_card.limits.max_rows;
    base->info.max_picks = the_fake_card.limits.max_picks;
    base->info.max_rounds = the_fake_card.limits.max_rounds;
    return FURL_OK;
}

static size_t used_bytes(const fake_backend *self)
{
    size_t bytes = self->is_parked ? 0 : self->base.info.weight_bytes;
    for (size_t group = 0; group < PLAN_MAX_GROUPS; group++)
        bytes += self->page_counts[group] * self->base.info.page_bytes[group];
    return bytes;
}

static furl_status reserve(backend *base, plan_id group, uint32_t page_count, furl_error *error)
{
    fake_backend *self = idle(base);
    assert_true((size_t)group < self->model->group_count);
    uint32_t old_count = self->page_counts[group];
    if (page_count > old_count && page_count > self->page_limit)
        return fail_memory(error, "KV");
    size_t page_entries = base->info.page_tokens;
    fake_entry *moved = must_allocate(page_count * page_entries + 1, sizeof *moved);
    if (old_count > 0)
        memcpy(moved, self->kv[group], min_size(old_count, page_count) * page_entries * sizeof *moved);
    free(self->kv[group]);
    self->kv[group] = moved;
    self->shrink_count += page_count < old_count;
    the_fake_card.used_bytes -= used_bytes(self);
    self->page_counts[group] = page_count;
    the_fake_card.used_bytes += used_bytes(self);
    assert_true(used_bytes(self) <= base->info.free_bytes && the_fake_card.used_bytes <= the_fake_card.most_bytes);
    return FURL_OK;
}

static fake_entry *page_at(fake_backend *self, size_t group, uint32_t page)
{
    assert_true(page < self->page_counts[group]);
    return self->kv[group] + (size_t)page * self->base.info.page_tokens;
}

static furl_status copy_page(backend *base, plan_id group, uint32_t from, uint32_t to, furl_error *error)
{
    (void)error;
    fake_backend *self = idle(base);
    assert_true(from != to);
    memcpy(page_at(self, (size_t)group, to), page_at(self, (size_t)group, from),
           base->info.page_tokens * sizeof(fake_entry));
    self->copy_count++;
    return FURL_OK;
}

static furl_status host_allocate(backend *base, size_t bytes, void **out, furl_error *error)
{
    (void)base, (void)error;
    assert_false(the_fake_card.is_running);
    size_t *header = aligned_alloc(SAVED_PAGE_ALIGNMENT, round_up(bytes, SAVED_PAGE_ALIGNMENT) + SAVED_PAGE_ALIGNMENT);
    assert_non_null(header);
    the_fake_card.host_bytes += *header = bytes;
    *out = (uint8_t *)header + SAVED_PAGE_ALIGNMENT;
    return FURL_OK;
}

static void host_free(backend *base, void *memory)
{
    (void)base;
    size_t *header = (size_t *)((uint8_t *)memory - SAVED_PAGE_ALIGNMENT);
    the_fake_card.host_bytes -= *header;
    free(header);
}

/* A saved page is its entries, and then its group's number, as many times as its contents choose. */
static size_t saved_bytes(const backend *base, const saved_page *page)
{
    assert_true((uintptr_t)page->data % SAVED_PAGE_ALIGNMENT == 0);
    return base->info.page_tokens * sizeof(fake_entry) + 1 + page->data[0] % MOST_PADDING + the_fake_card.saved_padding;
}

static bool saves_meanwhile(backend *base)
{
    fake_backend *self = (fake_backend *)base;
    assert_true(the_fake_card.is_running && self->round == 0 && self->end_round > 0);
    return self->saves_in_batch < self->saves_a_batch;
}

static void check_batch_spares(const fake_backend *self, const saved_page *page)
{
    bool is_state = self->model->groups[page->group].kind == GROUP_RECURRENT;
    for (const batch_row *row = self->work.rows; row < self->work.rows + self->work.row_count; row++) {
        const uint32_t *table = self->work.sequences[row->sequence].pages[page->group];
        for (uint32_t position = row->position; position < row->position + self->work.rounds; position++)
            assert_int_not_equal(table[is_state ? 0 : position / self->base.info.page_tokens], page->page);
    }
}

static furl_status save_pages(backend *base, saved_page *pages, size_t count, furl_error *error)
{
    (void)error;
    fake_backend *self = the_fake_card.is_running ? (fake_backend *)base : idle(base);
    size_t bytes = base->info.page_tokens * sizeof(fake_entry);
    for (saved_page *page = pages; page < pages + count; page++) {
        if (the_fake_card.is_running) {
            assert_true(saves_meanwhile(base));
            check_batch_spares(self, page);
            self->saves_in_batch++;
        } else {
            self->waited_saves++;
        }
        memset(page->data, page->group, base->info.saved_page_bytes[page->group]);
        memcpy(page->data, page_at(self, (size_t)page->group, page->page), bytes);
        page->bytes = saved_bytes(base, page);
    }
    return FURL_OK;
}

static furl_status restore_pages(backend *base, const saved_page *pages, size_t count, furl_error *error)
{
    (void)error;
    size_t bytes = base->info.page_tokens * sizeof(fake_entry);
    for (const saved_page *page = pages; page < pages + count; page++) {
        assert_true(page->bytes == saved_bytes(base, page) && page->data[page->bytes - 1] == page->group);
        memcpy(page_at(idle(base), (size_t)page->group, page->page), page->data, bytes);
    }
    return FURL_OK;
}

/* A GPU does both at once, so they may share no memory. */
static furl_status trade_pages(backend *base, saved_page *leaving, const saved_page *coming, furl_error *error)
{
    assert_true(leaving->group != coming->group || leaving->page != coming->page);
    assert_true(leaving->data + base->info.saved_page_bytes[leaving->group] <= coming->data ||
                coming->data + coming->bytes <= leaving->data);
    idle(base)->trade_count++;
    assert_int_equal(save_pages(base, leaving, 1, error), FURL_OK);
    return restore_pages(base, coming, 1, error);
}

static furl_status park(backend *base, furl_error *error)
{
    (void)error;
    fake_backend *self = idle(base);
    assert_int_equal(used_bytes(self), FAKE_WEIGHT_BYTES);
    the_fake_card.used_bytes -= FAKE_WEIGHT_BYTES;
    self->is_parked = true;
    return FURL_OK;
}

static furl_status wake(backend *base, furl_error *error)
{
    fake_backend *self = (fake_backend *)base;
    assert_true(self->is_parked && !the_fake_card.is_running);
    if (self->refuses_waking)
        return fail_memory(error, "the weights");
    self->is_parked = false;
    the_fake_card.used_bytes += FAKE_WEIGHT_BYTES;
    assert_true(the_fake_card.used_bytes <= the_fake_card.most_bytes);
    return FURL_OK;
}

static void check_row(const batch *work, const batch_row *row)
{
    bool follows = row > work->rows && row[-1].sequence == row->sequence;
    assert_true(follows ? row->position == row[-1].position + 1
                        : row->sequence == (row > work->rows ? row[-1].sequence + 1 : 0));
    assert_true(work->rounds == 1 || (!follows && row->pick && !row->pick->adjustment_count && !row->pick->allowed));
    for (uint32_t i = 1; row->pick && i < row->pick->adjustment_count; i++)
        assert_true(row->pick->adjustments[i - 1].token < row->pick->adjustments[i].token);
}

static furl_status submit(backend *base, const batch *work, furl_error *error)
{
    (void)error;
    fake_backend *self = idle(base);
    assert_in_range(work->rounds, 1, base->info.max_rounds);
    assert_in_range(work->row_count, 1, base->info.max_rows);
    assert_int_equal(work->rows[work->row_count - 1].sequence + 1, work->sequence_count);
    for (const batch_row *row = work->rows; row < work->rows + work->row_count; row++)
        check_row(work, row);
    self->work = *work;
    self->round = 0;
    self->saves_in_batch = 0;
    self->end_round = work->rounds;
    self->submit_count++;
    the_fake_card.is_running = true;
    return FURL_OK;
}

static fake_entry *entry_at(fake_backend *self, size_t group, const batch_row *row, uint32_t position)
{
    const uint32_t *table = self->work.sequences[row->sequence].pages[group];
    if (self->model->groups[group].kind == GROUP_RECURRENT)
        return page_at(self, group, table[0]);
    uint32_t page_tokens = self->base.info.page_tokens;
    return page_at(self, group, table[position / page_tokens]) + position % page_tokens;
}

/* Checks that what the row sees of a group is one unbroken history, and gives its end. A window is 2 or more. */
static fake_entry read_past(fake_backend *self, size_t group, const batch_row *row, uint32_t position)
{
    const plan_group *shape = &self->model->groups[group];
    uint32_t window = shape->kind == GROUP_FULL ? UINT32_MAX : shape->kind == GROUP_WINDOWED ? shape->window : 2;
    uint32_t first = position >= window ? position + 1 - window : 0;
    fake_entry past = NO_PAST;
    for (uint32_t at = first; at < position; at++) {
        fake_entry stored = *entry_at(self, group, row, at);
        assert_true(stored.length == at + 1);
        assert_true((at == first && at > 0) || stored.hash == follow(past, stored.token).hash);
        past = stored;
    }
    return past;
}

static fake_entry run_row(fake_backend *self, const batch_row *row, uint32_t position, int32_t token)
{
    fake_entry last = follow(read_past(self, 0, row, position), token);
    for (size_t group = 0; group < self->model->group_count; group++) {
        assert_true(group == 0 || follow(read_past(self, group, row, position), token).hash == last.hash);
        *entry_at(self, group, row, position) = last;
    }
    return last;
}

static int32_t next_allowed(const uint32_t *allowed, int32_t token)
{
    for (int32_t tried = 0; tried < FAKE_VOCABULARY; tried++, token = (token + 1) % FAKE_VOCABULARY)
        if (!allowed || allowed[token / 32] >> token % 32 & 1)
            return token;
    return PICK_NO_TOKEN;
}

static furl_status wait_round(backend *base, pick_result *picks, bool *last, furl_error *error)
{
    fake_backend *self = (fake_backend *)base;
    assert_true(self->round < self->end_round);
    if (self->waits_until_fault-- == 0) {
        self->end_round = self->round;
        the_fake_card.is_running = false;
        return fail(error, FURL_DEVICE_ERROR, "the device has faulted");
    }
    self->pick_count = 0;
    for (uint32_t i = 0; i < self->work.row_count; i++, self->row_count++) {
        const batch_row *row = &self->work.rows[i];
        int32_t token = self->round == 0 ? row->token : self->picked[i];
        fake_entry stored = run_row(self, row, row->position + self->round, token);
        if (!row->pick)
            continue;
        assert_true(self->pick_count < base->info.max_picks);
        self->pick_hashes[self->pick_count++] = stored.hash;
        *picks = pick_after(stored, row->pick->adjustment_count);
        self->picked[i] = picks->token = next_allowed(row->pick->allowed, picks->token);
        if (token == self->poison_token)
            picks->token = PICK_NO_TOKEN;
        picks++;
    }
    *last = ++self->round == self->end_round;
    the_fake_card.is_running = !*last;
    return FURL_OK;
}

static furl_status weigh(backend *base, const pick_query *queries, uint32_t count, pick_odds *out, furl_error *error)
{
    (void)error;
    fake_backend *self = idle(base);
    assert_in_range(count, 1, base->info.max_picks);
    for (uint32_t i = 0; i < count; i++) {
        assert_true(queries[i].pick < self->pick_count);
        uint64_t hash = self->pick_hashes[queries[i].pick];
        out[i] = (pick_odds){.logit = fake_logprob(hash, queries[i].token), .total_mass = pick_mass(0, 0, 1)};
        for (int32_t token = 0; token < (int32_t)queries[i].likeliest_count; token++)
            out[i].likeliest[token] = (pick_candidate){token, fake_logprob(hash, token)};
    }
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
    fake_backend *self = (fake_backend *)base;
    assert_true(!the_fake_card.is_running);
    the_fake_card.used_bytes -= used_bytes(self);
    for (size_t group = 0; group < PLAN_MAX_GROUPS; group++)
        free(self->kv[group]);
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
                                        .copy_page = copy_page,
                                        .submit = submit,
                                        .wait = wait_round,
                                        .stop = stop,
                                        .weigh = weigh,
                                        .close = close_fake,
                                        .host_allocate = host_allocate,
                                        .host_free = host_free,
                                        .save_pages = save_pages,
                                        .restore_pages = restore_pages,
                                        .saves_meanwhile = saves_meanwhile,
                                        .trade_pages = trade_pages,
                                        .park = park,
                                        .wake = wake,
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
                  {.name = "ring", .rows = 1, .choice_count = 3, .choices = {"2", "4", "8"}, .chosen = 1}}};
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
