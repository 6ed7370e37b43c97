/* The conformance suite meets only the cuts that suit its card. These tests force each kind. They run on a GPU, and,
 * linked with the emulator's targets, without one. */
#include <stdio.h>
#include <string.h>

#include "backend/conformance/case.h"
#include "backend/cuda/state.h"

/* Widths that end in half of a tile, and in part of a whole one; strips that fill no task evenly. */
static const toy_decoder decoder = {.vocabulary = 70,
                                    .width = 300,
                                    .mlp_width = 364,
                                    .layers = 1,
                                    .heads = {5, 1, 64, .bias = true},
                                    .fill = FILL_AWKWARD};

static fixture given;

static int prepare(void **state)
{
    (void)state;
    toy_make_decoder(&given.model, &decoder);
    script_extend(&given.work, 0, 137, 4);
    script_extend(&given.work, 1, 1, PICK_ALL);
    script_end_batch(&given.work);
    expect_reference(&given);
    return 0;
}

static int close_sessions(void **state)
{
    (void)state;
    sessions_close_all();
    return 0;
}

static int forget(void **state)
{
    (void)state;
    arena_release(0);
    toy_free(&given.model);
    return 0;
}

static const target *find_target(const char *name)
{
    const target *which = targets;
    while (strcmp(which->name, name) != 0)
        assert_true(++which < targets + target_count);
    backend *device = NULL;
    furl_error error;
    const furl_status status = which->open(&(backend_options){.strategy = which->strategy}, &device, &error);
    if (status != FURL_OK && which->is_absent(&error))
        skip_because("%s", error.message);
    assert_ok(status, &error);
    device->calls->close(device);
    return which;
}

typedef void (*settings_change)(class_settings *settings, const void *how);

static transcript run_changed(const target *which, weight_format format, settings_change change, const void *how)
{
    session *run = session_open(which, (backend_options){.weights = format}, &given.model, &given.work);
    const wide_tuning *tuning = &((cuda_backend *)run->device)->wide.linear.tuning;
    for (size_t i = 0; i < tuning->shape_count * ROW_CLASSES; i++)
        change(&tuning->shapes[i / ROW_CLASSES].classes[i % ROW_CLASSES], how);
    /* Setting any knob makes the back end look at them all. */
    const backend_calls *calls = run->device->calls;
    size_t count;
    furl_error error;
    assert_ok(calls->set_knob(run->device, 0, calls->knobs(run->device, &count)->chosen, &error), &error);
    const transcript result = session_run(run, &given.work);
    session_close(run);
    return result;
}

static void check_changed(const char *target_name, settings_change change, const void *how, const char *what)
{
    const target *which = find_target(target_name);
    const transcript raw = run_changed(which, WEIGHTS_BF16, change, how);
    assert_near_reference(which, &given, raw, what);
    assert_identical(run_changed(which, WEIGHTS_PACKED, change, how), raw, what);
}

static void force_cut(class_settings *settings, const void *how)
{
    settings->cut_choice = 1;
    settings->cuts[0] = *(const product_cut *)how;
    settings->ring_depth = 2 + settings->cuts[0].variant % 3;
}

static void check_each_variant(uint32_t splits, bool clustered)
{
    static const uint32_t STRIPS[PRODUCT_VARIANTS] = {14, 16, 10, 2, 8};
    for (uint32_t variant = 0; variant < PRODUCT_VARIANTS; variant++) {
        char what[32];
        (void)snprintf(what, sizeof what, "with variant %u", variant);
        check_changed("cuda-wide", force_cut, &(product_cut){variant, STRIPS[variant], splits, clustered}, what);
    }
}

static void a_block_finishes_its_own_results(void **state)
{
    (void)state;
    check_each_variant(1, false);
}

static void a_pair_of_blocks_shares_its_inputs(void **state)
{
    (void)state;
    check_each_variant(1, true);
}

static void splits_are_summed_by_a_later_kernel(void **state)
{
    (void)state;
    check_each_variant(3, false);
}

static void splits_are_summed_in_a_cluster(void **state)
{
    (void)state;
    check_each_variant(3, true);
}

static void unpack_ahead(class_settings *settings, const void *how)
{
    (void)how;
    settings->unpackers = 1;
}

static void panels_are_unpacked_ahead_from_one_matrix_to_the_next(void **state)
{
    (void)state;
    check_changed("cuda-cublas", unpack_ahead, NULL, "unpacking ahead");
}

/* The matrices that widen go to cuBLAS, and the others do not. */
static void mix_strategies(class_settings *settings, const void *how)
{
    (void)how;
    settings->unpackers = 1;
    settings->uses_cublas = settings->shape && settings->shape->matrix.rows > settings->shape->matrix.cols;
}

static void each_shape_may_have_its_own_strategy(void **state)
{
    (void)state;
    find_target("cuda-cublas");
    find_target("cuda-wide");
    check_changed("cuda-auto", mix_strategies, NULL, "with both strategies");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(a_block_finishes_its_own_results, close_sessions),
        cmocka_unit_test_teardown(a_pair_of_blocks_shares_its_inputs, close_sessions),
        cmocka_unit_test_teardown(splits_are_summed_by_a_later_kernel, close_sessions),
        cmocka_unit_test_teardown(splits_are_summed_in_a_cluster, close_sessions),
        cmocka_unit_test_teardown(panels_are_unpacked_ahead_from_one_matrix_to_the_next, close_sessions),
        cmocka_unit_test_teardown(each_shape_may_have_its_own_strategy, close_sessions),
    };
    return cmocka_run_group_tests(tests, prepare, forget);
}
