/* The tuner and its cache, with times that are made up from the knobs' positions. */
#include <stdlib.h>

#include "base/checked.h"
#include "bitfurl.h"
#include "engine/tune_cache.h"
#include "engine/tuner.h"
#include "support/fake_backend.h"
#include "support/files.h"
#include "support/random.h"
#include "support/test.h"

enum { SPLIT, PANEL, RING };

static const uint32_t defaults[FAKE_KNOBS] = {0, 0, 1};

typedef struct {
    language_model *model;
    engine *host;
    fake_backend *fake;
    double cost[FAKE_KNOBS][3]; /* what each choice adds to a run of one second */
    double noise;
    rng random;
    tune_outcome outcomes[2]; /* of decoding, and of prefill */
    size_t group_count;
    size_t warning_count;
    furl_error error;
} fixture;

static fixture now;

static void note_warning(void *context, const char *message)
{
    (void)context;
    assert_contains(message, "bitfurl tune");
    now.warning_count++;
}

static void reopen(weight_format weights, uint32_t hidden_size)
{
    engine_close(now.host);
    model_close(now.model);
    now.model = fake_model_open(hidden_size);
    engine_options options = {
        .open_with = fake_backend_open, .backend.weights = weights, .on_warning.say = note_warning};
    assert_ok(engine_open(now.model, &options, &now.host, &now.error), &now.error);
    now.fake = (fake_backend *)now.host->device;
}

static int set_up(void **state)
{
    (void)state;
    now = (fixture){0};
    assert_int_equal(setenv("XDG_CACHE_HOME", temp_folder().text, 1), 0);
    reopen(WEIGHTS_PACKED, 16);
    memcpy(now.fake->probe_seconds, (double[]){3, 2, 1}, 3 * sizeof(double));
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    engine_close(now.host);
    model_close(now.model);
    return 0;
}

static furl_status made_up_times(engine *host, const workload *work, measurement *out, furl_error *error)
{
    (void)host, (void)error;
    double seconds = 1 + now.noise * rng_uniform(&now.random);
    for (size_t knob = 0; knob < FAKE_KNOBS; knob++)
        seconds += now.cost[knob][now.fake->knobs[knob].chosen];
    *out = (measurement){.prefill_seconds = seconds, .decode_seconds = seconds * work->steps};
    return FURL_OK;
}

static furl_status note_group(void *context, const tune_group *group, furl_error *error)
{
    (void)context, (void)error;
    now.outcomes[group->is_prefill] = group->outcome;
    now.group_count++;
    return FURL_OK;
}

static void run_tuner(const uint32_t *rows, size_t rows_count)
{
    tune_options options = {
        .rows = rows, .rows_count = rows_count, .steps = 4, .report = note_group, .measure = made_up_times};
    assert_ok(tune(now.host, defaults, &options, &now.error), &now.error);
}

static void assert_choices(uint32_t split, uint32_t panel, uint32_t ring)
{
    assert_int_equal(now.fake->knobs[SPLIT].chosen, split);
    assert_int_equal(now.fake->knobs[PANEL].chosen, panel);
    assert_int_equal(now.fake->knobs[RING].chosen, ring);
}

static void winners_that_hold_end_to_end_are_kept(void **state)
{
    (void)state;
    now.cost[SPLIT][2] = now.cost[RING][0] = -0.1;
    now.cost[PANEL][1] = 0.1;
    now.noise = 0.02;
    run_tuner(NULL, 0);
    assert_choices(2, 0, 0);
    assert_int_equal(now.outcomes[0], TUNE_KEPT);
    assert_int_equal(now.outcomes[1], TUNE_DEFAULTS_BEST);
}

static void a_probes_winner_that_loses_end_to_end_is_undone(void **state)
{
    (void)state;
    now.cost[SPLIT][2] = 0.05;
    run_tuner(NULL, 0);
    assert_choices(0, 0, 1);
    assert_int_equal(now.outcomes[0], TUNE_WITHIN_NOISE);
}

static void noise_alone_seldom_wins(void **state)
{
    (void)state;
    now.noise = 0.3;
    size_t kept = 0;
    for (int i = 0; i < 200; i++) {
        run_tuner((uint32_t[]){1}, 1);
        kept += now.outcomes[0] == TUNE_KEPT;
    }
    assert_true(kept <= 10);
}

static void a_refused_choice_is_passed_over_and_other_batches_are_left(void **state)
{
    (void)state;
    now.fake->refused_choice = 2;
    now.cost[SPLIT][1] = now.cost[PANEL][1] = -0.1;
    run_tuner((uint32_t[]){1}, 1);
    assert_choices(1, 0, 1);
    assert_int_equal(now.group_count, 1);
}

static void save_some_choices(void)
{
    now.fake->knobs[SPLIT].chosen = 2;
    now.fake->knobs[RING].chosen = 0;
    assert_ok(tune_cache_save(now.host, defaults, &now.error), &now.error);
}

static void the_cache_applies_to_the_same_shape_and_format_alone(void **state)
{
    (void)state;
    save_some_choices();
    reopen(WEIGHTS_PACKED, 16);
    assert_choices(2, 0, 0);
    assert_int_equal(now.host->tuned_knobs, 2);
    assert_int_equal(now.fake->submit_count, 0);
    reopen(WEIGHTS_BF16, 16);
    assert_choices(0, 0, 1);
    reopen(WEIGHTS_PACKED, 32);
    assert_choices(0, 0, 1);
    assert_int_equal(now.warning_count, 0);
}

#define RECORD(format, version, processor, knobs)                                                                      \
    "{\"format\": " format ", \"version\": \"" version "\", \"processor\": \"" processor "\", \"knobs\": " knobs "}"

static void a_damaged_or_stale_cache_sets_nothing_and_warns(void **state)
{
    (void)state;
    static const char *const bad[] = {
        "",
        "{\"format\": 1, \"kno",
        "[]",
        RECORD("2", FURL_VERSION, "fake", "{\"ring\": \"8\"}"),
        RECORD("1", "0.0.0", "fake", "{\"ring\": \"8\"}"),
        RECORD("1", FURL_VERSION, "other", "{\"ring\": \"8\"}"),
        RECORD("1", FURL_VERSION, "fake", "{\"ring\": \"8\", \"gone\": \"1\"}"),
        RECORD("1", FURL_VERSION, "fake", "{\"ring\": \"8\", \"split\": \"3\"}"),
        RECORD("1", FURL_VERSION, "fake", "{\"ring\": 8}"),
    };
    save_some_choices();
    char *path;
    assert_ok(tune_cache_path(now.host, &path, &now.error), &now.error);
    char *name = strrchr(path, '/');
    *name++ = '\0';
    for (size_t i = 0; i < COUNT_OF(bad); i++) {
        write_test_text(path, name, bad[i]);
        reopen(WEIGHTS_PACKED, 16);
        assert_choices(0, 0, 1);
        assert_int_equal(now.warning_count, i + 1);
    }
    write_test_text(path, name, RECORD("1", FURL_VERSION, "fake", "{\"ring\": \"8\"}"));
    reopen(WEIGHTS_PACKED, 16);
    assert_choices(0, 0, 2);
    free(path);
}

int main(void)
{
#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)
    const struct CMUnitTest tests[] = {
        TEST(winners_that_hold_end_to_end_are_kept),
        TEST(a_probes_winner_that_loses_end_to_end_is_undone),
        TEST(noise_alone_seldom_wins),
        TEST(a_refused_choice_is_passed_over_and_other_batches_are_left),
        TEST(the_cache_applies_to_the_same_shape_and_format_alone),
        TEST(a_damaged_or_stale_cache_sets_nothing_and_warns),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
