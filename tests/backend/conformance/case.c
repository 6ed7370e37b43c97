#include "backend/conformance/case.h"

const toy_decoder tiny_decoder = {.vocabulary = 40, .width = 32, .mlp_width = 24, .layers = 1, .heads = {2, 1, 16}};

const toy_decoder odd_decoder = {
    .vocabulary = 301, .width = 192, .mlp_width = 172, .layers = 2, .heads = {6, 2, 32, .bias = true}};

const toy_decoder broad_decoder = {.vocabulary = 2300,
                                   .width = 576,
                                   .mlp_width = 1100,
                                   .layers = 2,
                                   .heads = {8, 2, 128, .norms = true},
                                   .tied = true};

transcript run_fixture(const target *which, backend_options options, fixture *given)
{
    session *run = session_open(which, options, &given->model, &given->work);
    transcript result = session_run(run, &given->work);
    session_close(run);
    return result;
}

void expect_reference(fixture *self)
{
    static const target reference = {.name = "ref", .open = ref_backend_open};
    self->expected = run_fixture(&reference, (backend_options){.weights = WEIGHTS_BF16}, self);
}

/* Errors of separate steps add as squares. Keys and values are kept as BF16, so even a slight error before attention
 * now and then rounds one of them the other way, by 2^-8 of its size. */
double reference_tolerance(const target *which, const plan *model)
{
    const double kv_error = which->step_error > 0 ? 1e-3 : 0;
    double squares = 0;
    for (size_t i = 0; i < model->step_count; i++) {
        if (model->steps[i].kind == STEP_LINEAR)
            squares += which->step_error * which->step_error;
        if (model->steps[i].kind == STEP_ATTEND)
            squares += 2 * which->step_error * which->step_error + kv_error * kv_error;
    }
    return sqrt(squares);
}

void assert_near_reference(const target *which, const fixture *given, transcript actual, const char *what)
{
    furl_error problem;
    if (!transcript_is_close(actual, given->expected, reference_tolerance(which, &given->model.model), &problem))
        fail_msg("%s, against the reference: %s", what, problem.message);
}

void assert_identical(transcript actual, transcript expected, const char *what)
{
    furl_error problem;
    if (!transcript_is_identical(actual, expected, &problem))
        fail_msg("%s: %s", what, problem.message);
}

void check_both_formats(const target *which, fixture *given)
{
    transcript bf16 = run_fixture(which, (backend_options){.weights = WEIGHTS_BF16}, given);
    assert_near_reference(which, given, bf16, "bf16");
    transcript packed = run_fixture(which, (backend_options){.weights = WEIGHTS_PACKED}, given);
    assert_identical(packed, bf16, "packed, against bf16");
}
