#include "engine/tuner.h"

#include <stdlib.h>

#include "base/checked.h"
#include "engine/knobs.h"

enum {
    PROBE_RUNS = 5,
    END_TO_END_RUNS = 3,
    /* Two equal sides give this many wins one time in fifty. */
    RACE_RUNS = 9,
    RACE_WINS = 8,
};

/* A smaller gain is not worth leaving a default for. */
#define LEAST_GAIN 0.01

typedef struct {
    engine *host;
    const tune_options *options;
    workload work;
} bench_rig;

static workload workload_for(const backend_knob *knob, const tune_options *options)
{
    if (knob->is_prefill)
        return (workload){.batch = 1, .prompt_tokens = knob->rows, .sample = SAMPLING_GREEDY};
    uint32_t prompt_tokens = (uint32_t)min_size(64, divide_up(256, knob->rows));
    return (workload){.batch = knob->rows,
                      .prompt_tokens = options->prompt_tokens > 0 ? options->prompt_tokens : prompt_tokens,
                      .steps = options->steps,
                      .sample = SAMPLING_GREEDY};
}

static furl_status time_end_to_end(const bench_rig *rig, double *seconds, furl_error *error)
{
    measurement result;
    furl_status status = rig->options->measure(rig->host, &rig->work, &result, error);
    *seconds = rig->work.steps > 0 ? result.decode_seconds / rig->work.steps : result.prefill_seconds;
    return status;
}

/* The choices take turns, so that a drift in the machine's speed falls on all alike. */
static furl_status try_choices(const bench_rig *rig, size_t index, knob_trial *trial, furl_error *error)
{
    backend *device = rig->host->device;
    bool probes = trial->knob->has_probe && device->calls->probe;
    size_t runs = probes ? PROBE_RUNS : END_TO_END_RUNS;
    double samples[KNOB_MAX_CHOICES][PROBE_RUNS] = {0};
    for (size_t run = 0; run < runs; run++) {
        for (uint32_t choice = 0; choice < trial->knob->choice_count; choice++) {
            furl_status status = device->calls->set_knob(device, index, choice, error);
            if (status != FURL_OK && status != FURL_DEVICE_ERROR)
                continue;
            if (status == FURL_OK)
                status = probes ? device->calls->probe(device, index, &samples[choice][run], error)
                                : time_end_to_end(rig, &samples[choice][run], error);
            if (status != FURL_OK)
                return status;
        }
    }
    for (uint32_t choice = 0; choice < trial->knob->choice_count; choice++)
        trial->seconds[choice] = summarize(samples[choice], runs).median;
    return FURL_OK;
}

static uint32_t fastest_choice(const knob_trial *trial)
{
    uint32_t best = trial->default_choice;
    double to_beat = trial->seconds[best] * (1 - LEAST_GAIN);
    for (uint32_t choice = 0; choice < trial->knob->choice_count; choice++) {
        if (trial->seconds[choice] > 0 && trial->seconds[choice] < to_beat) {
            best = choice;
            to_beat = trial->seconds[choice];
        }
    }
    return best;
}

/* sides[0] is the defaults, and sides[1] the winners. They swap places each run, in case going first matters. */
static furl_status race(const bench_rig *rig, uint32_t *const sides[2], tune_group *group, furl_error *error)
{
    double seconds[2][RACE_RUNS];
    size_t wins = 0;
    for (size_t run = 0; run < RACE_RUNS; run++) {
        for (size_t turn = 0; turn < 2; turn++) {
            size_t side = (run + turn) % 2;
            furl_status status = knobs_restore(rig->host, sides[side], error);
            if (status == FURL_OK)
                status = time_end_to_end(rig, &seconds[side][run], error);
            if (status != FURL_OK)
                return status;
        }
        wins += seconds[1][run] < seconds[0][run];
    }
    group->default_seconds = summarize(seconds[0], RACE_RUNS).median;
    group->tuned_seconds = summarize(seconds[1], RACE_RUNS).median;
    bool wins_clearly = wins >= RACE_WINS && group->tuned_seconds < group->default_seconds * (1 - LEAST_GAIN);
    group->outcome = wins_clearly ? TUNE_KEPT : TUNE_WITHIN_NOISE;
    return knobs_restore(rig->host, sides[wins_clearly], error);
}

static furl_status tune_trials(const bench_rig *rig, knob_trial *trials, tune_group *group, furl_error *error)
{
    size_t count;
    const backend_knob *knobs = knobs_list(rig->host, &count);
    uint32_t *const sides[2] = {knobs_snapshot(rig->host), knobs_snapshot(rig->host)};
    furl_status status = sides[0] && sides[1] ? FURL_OK : fail_memory(error, "tuning");
    for (size_t i = 0; i < group->trial_count && status == FURL_OK; i++)
        sides[0][trials[i].knob - knobs] = sides[1][trials[i].knob - knobs] = trials[i].default_choice;
    if (status == FURL_OK)
        status = knobs_restore(rig->host, sides[0], error);
    double warm_up_seconds;
    if (status == FURL_OK)
        status = time_end_to_end(rig, &warm_up_seconds, error);
    bool has_winner = false;
    for (size_t i = 0; i < group->trial_count && status == FURL_OK; i++) {
        size_t index = (size_t)(trials[i].knob - knobs);
        status = try_choices(rig, index, &trials[i], error);
        sides[1][index] = trials[i].best_choice = fastest_choice(&trials[i]);
        has_winner |= trials[i].best_choice != trials[i].default_choice;
        if (status == FURL_OK)
            status = knobs_restore(rig->host, sides[1], error);
    }
    if (status == FURL_OK && has_winner)
        status = race(rig, sides, group, error);
    free(sides[0]);
    free(sides[1]);
    return status;
}

static bool same_group(const backend_knob *a, const backend_knob *b)
{
    return a->rows == b->rows && a->is_prefill == b->is_prefill;
}

static bool starts_wanted_group(const backend_knob *knobs, size_t index, const tune_options *options)
{
    for (size_t i = 0; i < index; i++)
        if (same_group(&knobs[i], &knobs[index]))
            return false;
    bool wanted = options->rows_count == 0;
    for (size_t i = 0; i < options->rows_count; i++)
        wanted |= options->rows[i] == knobs[index].rows;
    return wanted;
}

furl_status tune(engine *host, const uint32_t *defaults, const tune_options *options, furl_error *error)
{
    size_t count;
    const backend_knob *knobs = knobs_list(host, &count);
    knob_trial *trials = calloc(count + 1, sizeof *trials);
    furl_status status = trials ? FURL_OK : fail_memory(error, "tuning");
    for (size_t first = 0; first < count && status == FURL_OK; first++) {
        if (!starts_wanted_group(knobs, first, options))
            continue;
        bench_rig rig = {host, options, workload_for(&knobs[first], options)};
        tune_group group = {.rows = knobs[first].rows, .is_prefill = knobs[first].is_prefill, .trials = trials};
        if (measure_check(host, &rig.work, NULL) == FURL_OK) {
            for (size_t i = first; i < count; i++)
                if (same_group(&knobs[first], &knobs[i]))
                    trials[group.trial_count++] = (knob_trial){.knob = &knobs[i], .default_choice = defaults[i]};
            status = tune_trials(&rig, trials, &group, error);
        } else {
            group.outcome = TUNE_DOES_NOT_FIT;
        }
        if (status == FURL_OK)
            status = options->report(options->context, &group, error);
    }
    free(trials);
    return status;
}
