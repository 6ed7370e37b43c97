// The CUDA back end on cards that are hard to come by.
#include <stdlib.h>

#define _Noreturn __attribute__((noreturn))
extern "C" {
#include "backend/conformance/case.h"
#include "emulator/cards.h"
}

namespace
{

fixture given;

int prepare(void **)
{
    toy_make_decoder(&given.model, &odd_decoder);
    script_extend(&given.work, 0, 5, PICK_ALL);
    script_end_batch(&given.work);
    script_extend(&given.work, 0, 1, PICK_ALL);
    script_extend(&given.work, 1, 2, PICK_LAST);
    script_end_batch(&given.work);
    expect_reference(&given);
    return 0;
}

int forget(void **)
{
    sessions_close_all();
    arena_release(0);
    toy_free(&given.model);
    return 0;
}

target loop_on(backend_opener open)
{
    return {"the emulated card", open, "loop", nullptr, BF16_STEP_ERROR, 1, nullptr};
}

// Checks the logits against the reference's, and which strategy was in use at the end.
transcript run_loop(backend_opener open, const char *strategy_used)
{
    const target card = loop_on(open);
    session *run = session_open(&card, {}, &given.model, &given.work);
    const transcript result = session_run(run, &given.work);
    assert_string_equal(run->device->info.strategy, strategy_used);
    session_close(run);
    assert_near_reference(&card, &given, result, "packed");
    return result;
}

void a_loop_that_cannot_be_resident_falls_back_to_the_graph(void **)
{
    assert_identical(run_loop(open_crowded_card, "graph"), run_loop(cuda_backend_open, "loop"), "the fallback");
}

void an_older_card_runs_the_loop(void **)
{
    run_loop(open_older_card, "loop");
}

void any_number_of_multiprocessors_will_do(void **)
{
    static const char *count;
    const auto open = [](const backend_options *options, backend **out, furl_error *error) {
        return open_card_with("FURL_EMULATED_SMS", count, options, out, error);
    };
    const char *const counts[] = {"1", "7", "132"};
    for (const char *next : counts) {
        count = next;
        run_loop(open, "loop");
    }
}

void the_order_of_warps_changes_no_bit(void **)
{
    const auto open = [](const backend_options *options, backend **out, furl_error *error) {
        return open_card_with("FURL_EMULATED_SEED", "271828", options, out, error);
    };
    assert_identical(run_loop(open, "loop"), run_loop(cuda_backend_open, "loop"), "another seed");
}

void a_card_with_too_little_memory_refuses_the_model(void **)
{
    const target card = loop_on([](const backend_options *options, backend **out, furl_error *error) {
        return open_card_with("FURL_EMULATED_MIB", "1", options, out, error);
    });
    backend_options options = {};
    options.context = 64;
    options.weights = WEIGHTS_BF16;
    session *run;
    furl_error error;
    assert_fails(session_try_load(&card, options, &given.model, nullptr, &run, &error), &error, FURL_OUT_OF_MEMORY,
                 "out of GPU memory");
}

} // namespace

int main()
{
    const CMUnitTest tests[] = {
        cmocka_unit_test(a_loop_that_cannot_be_resident_falls_back_to_the_graph),
        cmocka_unit_test(an_older_card_runs_the_loop),
        cmocka_unit_test(any_number_of_multiprocessors_will_do),
        cmocka_unit_test(the_order_of_warps_changes_no_bit),
        cmocka_unit_test(a_card_with_too_little_memory_refuses_the_model),
    };
    return cmocka_run_group_tests(tests, prepare, forget);
}
