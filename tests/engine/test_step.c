/* Requests through the engine's loop, on a back end that runs many rounds at once and heeds `stop` late. */
#include "engine/measure.h"
#include "engine/step.h"
#include "support/fake_backend.h"
#include "support/random.h"
#include "support/test.h"

static language_model *model;
static furl_error error;
static const int32_t short_prompt[] = {3, 1, 4, 1, 5};

static engine *open_engine(size_t page_count)
{
    engine_options options = {.open_with = fake_backend_open, .untuned = true};
    options.backend.memory_bytes = FAKE_WEIGHT_BYTES + page_count * FAKE_PAGE_BYTES;
    options.backend.context = 128;
    engine *host;
    assert_ok(engine_open(model, &options, &host, &error), &error);
    return host;
}

static fake_backend *fake_of(engine *host)
{
    return (fake_backend *)host->device;
}

static request *start(engine *host, const int32_t *prompt, size_t count, uint32_t max_tokens)
{
    request_options options = {
        .sample = SAMPLING_GREEDY, .max_tokens = max_tokens, .ignore_eos = true, .shares_kv = true};
    request *item;
    assert_ok(request_start(host, prompt, count, &options, &item, &error), &error);
    return item;
}

static void finish(request *item)
{
    while (item->state == REQUEST_LIVE)
        assert_ok(engine_step(item->host, &error), &error);
}

static uint32_t count_distinct(const int32_t *tokens, size_t count)
{
    uint64_t seen = 0;
    for (size_t i = 0; i < count; i++)
        seen |= (uint64_t)1 << tokens[i];
    return (uint32_t)__builtin_popcountll(seen);
}

/* The reply so far is what the prompt gives alone, one token at a time, and it ended exactly where it should. */
static void check_reply(const request *item)
{
    const request_options *options = &item->options;
    const int32_t *tokens = item->line.tokens;
    uint64_t chain = 0;
    request_state expected = REQUEST_LIVE;
    for (uint32_t at = item->prompt_count; at < item->line.length; at++) {
        assert_int_equal(expected, REQUEST_LIVE);
        pick_result pick =
            fake_pick(tokens, at, options->sample.repetition_penalty != 1 ? count_distinct(tokens, at) : 0);
        chain = hash_chain(chain, pick.logits_hash);
        assert_int_equal(tokens[at], pick.token);
        assert_int_equal(item->hashes[at - item->prompt_count], chain);
        if (!options->ignore_eos && (pick.token == FAKE_STOP_TOKEN || pick.token == options->extra_stop))
            expected = REQUEST_STOPPED;
        else if (at + 1 == item->host->context || at + 1 - item->prompt_count == options->max_tokens)
            expected = REQUEST_FULL;
    }
    assert_int_equal(item->state, expected);
}

static request *start_random(engine *host, rng *random)
{
    int32_t prompt[40];
    size_t count = 1 + rng_below(random, 40);
    for (size_t i = 0; i < count; i++)
        prompt[i] = rng_below(random, 8) == 0 ? (int32_t)rng_below(random, FAKE_VOCABULARY) : 9;
    request_options options = {.sample = SAMPLING_GREEDY,
                               .max_tokens = rng_below(random, 50),
                               .ignore_eos = rng_below(random, 4) == 0,
                               .extra_stop = (int32_t)rng_below(random, 4) - 1,
                               .shares_kv = rng_below(random, 2)};
    options.sample.repetition_penalty = rng_below(random, 10) == 0 ? 1.5F : 1;
    request *item;
    assert_ok(request_start(host, prompt, count, &options, &item, &error), &error);
    return item;
}

static void replies_do_not_depend_on_arrivals_cancellations_or_rounds(void **state)
{
    (void)state;
    size_t finished = 0;
    for (uint64_t seed = 0; seed < 60; seed++) {
        rng random = {seed};
        engine *host = open_engine(32 + rng_below(&random, 200));
        fake_of(host)->late_rounds = rng_below(&random, 5);
        request *items[12] = {0};
        uint32_t slots = 1 + rng_below(&random, 12);
        for (size_t step = 0; step < 600; step++) {
            request **item = &items[rng_below(&random, slots)];
            if (*item && ((*item)->state != REQUEST_LIVE || rng_below(&random, 60) == 0)) {
                check_reply(*item);
                finished += (*item)->state != REQUEST_LIVE;
                request_free(*item);
                *item = NULL;
            } else if (!*item && rng_below(&random, 3) == 0) {
                *item = start_random(host, &random);
            }
            assert_ok(engine_step(host, &error), &error);
        }
        for (uint32_t i = 0; i < slots; i++)
            request_free(items[i]);
        assert_int_equal(host->schedule.claimed_pages, 0);
        engine_close(host);
    }
    assert_true(finished > 1000);
}

static void decoding_is_submitted_many_rounds_at_once_and_streams(void **state)
{
    (void)state;
    engine *host = open_engine(100);
    request *item = start(host, short_prompt, 5, 65);
    for (uint32_t count = 1; count <= 65; count++) {
        assert_ok(engine_step(host, &error), &error);
        assert_int_equal(request_reply_count(item), count);
    }
    assert_int_equal(fake_of(host)->submit_count, 3);
    assert_int_equal(engine_kv_bytes(host), 18 * FAKE_PAGE_BYTES);
    request_free(item);
    engine_close(host);
}

static void an_arrival_does_not_wait_for_the_remaining_rounds(void **state)
{
    (void)state;
    engine *host = open_engine(100);
    request *early = start(host, short_prompt, 5, 100);
    for (int i = 0; i < 3; i++)
        assert_ok(engine_step(host, &error), &error);
    request *late = start(host, short_prompt, 4, 1);
    finish(late);
    assert_int_equal(request_reply_count(early), 5);
    request_free(late);
    request_free(early);
    engine_close(host);
}

static void a_second_turn_computes_only_what_is_new(void **state)
{
    (void)state;
    engine *host = open_engine(100);
    request *first = start(host, short_prompt, 5, 10);
    finish(first);
    int32_t longer[18] = {0};
    memcpy(longer, first->line.tokens, 15 * sizeof *longer);
    request_free(first);
    fake_of(host)->row_count = 0;
    request *second = start(host, longer, 18, 1);
    finish(second);
    check_reply(second);
    assert_int_equal(second->line.reused, 14);
    assert_int_equal(fake_of(host)->row_count, 4);
    request_free(second);
    engine_close(host);
}

static void logits_that_are_not_finite_fail_that_request_alone(void **state)
{
    (void)state;
    engine *host = open_engine(100);
    fake_of(host)->poison_token = 5;
    request *bad = start(host, short_prompt, 5, 3);
    request *good = start(host, short_prompt, 4, 1);
    finish(bad);
    assert_int_equal(bad->state, REQUEST_FAILED);
    assert_int_equal(request_reply_count(bad), 0);
    assert_contains(bad->failure.message, "not finite");
    finish(good);
    check_reply(good);
    request_free(bad);
    request_free(good);
    engine_close(host);
}

static void kv_that_cannot_be_reserved_fails_the_request_and_not_the_engine(void **state)
{
    (void)state;
    engine *host = open_engine(100);
    fake_of(host)->page_limit = 5;
    request *large = start(host, short_prompt, 5, 100);
    finish(large);
    assert_int_equal(large->failure.status, FURL_OUT_OF_MEMORY);
    request *small = start(host, short_prompt, 5, 10);
    finish(small);
    check_reply(small);
    request_free(large);
    request_free(small);
    engine_close(host);
}

static void a_device_fault_fails_every_request_and_every_later_call(void **state)
{
    (void)state;
    engine *host = open_engine(32);
    fake_of(host)->waits_until_fault = 1;
    request *running = start(host, short_prompt, 5, 0);
    request *waiting = start(host, short_prompt, 5, 0);
    assert_ok(engine_step(host, &error), &error);
    assert_fails(engine_step(host, &error), &error, FURL_DEVICE_ERROR, "faulted");
    assert_int_equal(running->failure.status, FURL_DEVICE_ERROR);
    assert_int_equal(waiting->failure.status, FURL_DEVICE_ERROR);
    request *later;
    assert_fails(request_start(host, short_prompt, 5, &running->options, &later, &error), &error, FURL_DEVICE_ERROR,
                 "faulted");
    request_free(running);
    request_free(waiting);
    engine_close(host);
}

static void a_default_context_shrinks_to_fit_and_a_stated_one_is_refused(void **state)
{
    (void)state;
    engine_options options = {.open_with = fake_backend_open, .untuned = true};
    options.backend.memory_bytes = FAKE_WEIGHT_BYTES + 150 * FAKE_PAGE_BYTES;
    engine *host;
    assert_ok(engine_open(model, &options, &host, &error), &error);
    assert_int_equal(host->context, 600);
    engine_close(host);
    options.backend.context = 1024;
    assert_fails(engine_open(model, &options, &host, &error), &error, FURL_OUT_OF_MEMORY, "use --memory 25MiB");
}

static void a_measured_batch_reads_every_prompt_and_then_decodes_in_step(void **state)
{
    (void)state;
    engine *host = open_engine(100);
    workload work = {.batch = 4, .prompt_tokens = 12, .steps = 20, .sample = SAMPLING_GREEDY};
    measurement first;
    measurement second;
    assert_ok(measure(host, &work, &first, &error), &error);
    assert_int_equal(fake_of(host)->submit_count, 3 + 1);
    assert_int_equal(fake_of(host)->work.row_count, 4);
    assert_ok(measure(host, &work, &second, &error), &error);
    assert_int_equal(fake_of(host)->row_count, 2 * 4 * (12 + 20));
    assert_int_equal(first.logits_hash, second.logits_hash);
    work.batch = 9;
    assert_fails(measure(host, &work, &first, &error), &error, FURL_TOO_LARGE, "--batch 8");
    work.steps = 100;
    assert_fails(measure(host, &work, &first, &error), &error, FURL_OUT_OF_MEMORY, "--batch 3");
    engine_close(host);
}

static int open_model(void **state)
{
    (void)state;
    model = fake_model_open(16);
    return 0;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(replies_do_not_depend_on_arrivals_cancellations_or_rounds),
        cmocka_unit_test(decoding_is_submitted_many_rounds_at_once_and_streams),
        cmocka_unit_test(an_arrival_does_not_wait_for_the_remaining_rounds),
        cmocka_unit_test(a_second_turn_computes_only_what_is_new),
        cmocka_unit_test(logits_that_are_not_finite_fail_that_request_alone),
        cmocka_unit_test(kv_that_cannot_be_reserved_fails_the_request_and_not_the_engine),
        cmocka_unit_test(a_device_fault_fails_every_request_and_every_later_call),
        cmocka_unit_test(a_default_context_shrinks_to_fit_and_a_stated_one_is_refused),
        cmocka_unit_test(a_measured_batch_reads_every_prompt_and_then_decodes_in_step),
    };
    int failed = cmocka_run_group_tests(tests, open_model, NULL);
    model_close(model);
    return failed;
}
