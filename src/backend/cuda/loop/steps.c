#include "backend/cuda/loop/steps.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "backend/cuda/loop/schedule.h"
#include "base/checked.h"
#include "codec/gpu_tile.h"

enum {
    KIB = 1024,
    BATCH_CLASSES = 3,
    DECODED_BYTES_PER_CLOCK = 16,   /* about what one block keeps up with, over a whole layer */
    SMALL_SHARED_BYTES = 128 * KIB, /* below this a ring is too short for bundles of four */
    LEAST_RING_BYTES = 33 * KIB,    /* for the largest item, whatever the knobs say */
};

/* The largest batch of each class that has settings of its own. */
static const uint32_t CLASS_ROWS[BATCH_CLASSES] = {1, GROUP_ROWS, STEPS_MAX_ROWS};

typedef struct {
    uint32_t shared_kib;
    uint32_t in_flight_kib;
    uint32_t prefetch_kib;
    uint32_t prefetch_percent; /* of the bus's rated speed */
} ring_settings;

struct steps {
    const device_model *model;
    const program *code;
    rank_links *links;
    bool bulk;
    uint32_t blocks;
    uint32_t bundle_tiles;
    uint32_t most_fresh_rows;
    ring_settings rings[BATCH_CLASSES];
    schedule copies;
    uint32_t relays;       /* a knob, so 0 or 1 */
    uint64_t *relay;       /* NULL if the plan cannot use it */
    uint32_t widest_input; /* of any LINEAR, with its padding */
    uint32_t most_slots;   /* of any ROUTE */
    uint32_t next_tag;
};

static void add_ring_knobs(steps *runner, knob_table *knobs, size_t batch_class)
{
    ring_settings *ring = &runner->rings[batch_class];
    const gpu_facts *facts = gpu_describe(runner->model->device);
    /* With the driver's 1 KiB, each choice is one of the sizes that can be taken from the L1 cache. */
    const uint32_t most_kib = (uint32_t)(facts->shared_bytes / KIB);
    const struct {
        const char *name;
        knob_binding binding;
    } all[] = {
        {"in_flight_kib", {.setting = &ring->in_flight_kib, 8, {24, 36, 48, 60, 72, 84, 96, 256}}},
        {"shared_kib", {.setting = &ring->shared_kib, most_kib > 195 ? 4 : 0, {131, 163, 195, most_kib}}},
        {"prefetch_kib", {.setting = &ring->prefetch_kib, runner->bulk ? 5 : 0, {0, 48, 96, 144, 192}}},
        {"prefetch_percent", {.setting = &ring->prefetch_percent, runner->bulk ? 5 : 0, {80, 88, 95, 105, 120}}},
    };
    /* Barriers wait for the copies in flight and the relay does not, so one row can afford more. Where the bus outruns
     * the decoding, the ring is always full and prefetching only crowds L2. With experts it fills just before ROUTE,
     * when the bus should be kept clear, and a short queue lets the first of their small packed tiles land sooner. */
    const bool bus_outruns =
        runner->model->packed && facts->bytes_per_clock > DECODED_BYTES_PER_CLOCK * facts->multiprocessors;
    const uint32_t one_row_kib = runner->most_slots > 0 && runner->model->packed ? 36 : 60;
    const rank_peers *peers = runner->links->peers;
    const uint32_t prefetch_kib = batch_class == 0 && peers && peers->count > 2 ? 192 : 96; /* they wait longer */
    *ring = (ring_settings){.shared_kib = most_kib,
                            .in_flight_kib = batch_class == 0 ? one_row_kib : 48,
                            .prefetch_kib = runner->bulk && !bus_outruns && runner->most_slots == 0 ? prefetch_kib : 0,
                            .prefetch_percent = 95};
    for (size_t i = 0; i < COUNT_OF(all); i++) {
        char name[sizeof knobs->knobs->name];
        (void)snprintf(name, sizeof name, "rows=%u loop %s", CLASS_ROWS[batch_class], all[i].name);
        if (all[i].binding.value_count > 0)
            knobs_add(knobs, name, CLASS_ROWS[batch_class], false, all[i].binding);
    }
}

static void add_knobs(steps *runner, knob_table *knobs)
{
    const gpu_facts *facts = gpu_describe(runner->model->device);
    const uint32_t all = facts->multiprocessors;
    const uint32_t even = all / 16 * 16; /* the usual heights divide by it */
    runner->blocks = all;
    if (even > 0 && even < all) {
        runner->blocks = even * 20 >= all * 19 ? even : all;
        knobs_add(knobs, "loop blocks", 1, false, (knob_binding){.setting = &runner->blocks, 2, {even, all}});
    }
    runner->bundle_tiles = facts->shared_bytes < SMALL_SHARED_BYTES ? 2 : BUNDLE_MAX_TILES;
    knobs_add(knobs, "loop bundle_tiles", 1, false,
              (knob_binding){.setting = &runner->bundle_tiles, 2, {2, BUNDLE_MAX_TILES}});
    runner->most_fresh_rows = facts->shared_bytes < SMALL_SHARED_BYTES ? 1 : GROUP_ROWS;
    if (runner->most_fresh_rows > 1)
        knobs_add(knobs, "attention fresh_rows", GROUP_ROWS, true,
                  (knob_binding){.setting = &runner->most_fresh_rows, 2, {1, GROUP_ROWS}});
    for (size_t batch_class = 0; batch_class < BATCH_CLASSES; batch_class++)
        add_ring_knobs(runner, knobs, batch_class);
}

/* A LINEAR's relayed input in shared memory, after its sums: BF16 values and a square for each 16, in whole chunks. */
static size_t relay_scratch_bytes(const steps *runner)
{
    const size_t words = runner->widest_input / 2 + round_up(runner->widest_input / 16, RELAY_CHUNK_WORDS);
    return ((size_t)CONSUMER_WARPS * RELAY_PASSES * PASS_SUMS_STRIDE + words) * sizeof(uint32_t);
}

static furl_status open_relay(steps *runner, knob_table *knobs, furl_error *error)
{
    const program *code = runner->code;
    if (code->relay_words == 0 || !(runner->bulk || code->is_plain) ||
        relay_scratch_bytes(runner) > gpu_describe(code->device)->shared_bytes / 3)
        return FURL_OK;
    static const char *const labels[] = {"barriers", "relay"};
    runner->relays = 1;
    runner->next_tag = 1;
    knobs_add(knobs, "rows=1 loop handover", 1, false, (knob_binding){.setting = &runner->relays, 2, {0, 1}, labels});
    return gpu_allocate(code->device, sizeof *runner->relay * code->relay_words, "activations", &runner->relay, error);
}

static void measure_phases(steps *runner)
{
    for (const phase *step = runner->code->phases; step < runner->code->phases + runner->code->phase_count; step++) {
        if (step->parts & 1U << PART_LINEAR)
            runner->widest_input = (uint32_t)max_size(runner->widest_input, step->linear.input_stride);
        if (step->parts & 1U << PART_ROUTE)
            runner->most_slots = (uint32_t)max_size(runner->most_slots, step->output.width / 2);
    }
}

furl_status steps_open(const device_model *model, const program *code, rank_links *links, bool bulk, knob_table *knobs,
                       steps **out, furl_error *error)
{
    steps *runner = calloc(1, sizeof *runner);
    *out = runner;
    if (!runner)
        return fail_memory(error, "the step kernel's settings");
    *runner = (steps){.model = model, .code = code, .links = links, .bulk = bulk};
    measure_phases(runner);
    add_knobs(runner, knobs);
    furl_status status = open_relay(runner, knobs, error);
    return status == FURL_OK ? steps_refresh(runner, error) : status;
}

void steps_close(steps *runner)
{
    if (!runner)
        return;
    schedule_free(&runner->copies, runner->model->device);
    gpu_free(runner->model->device, runner->relay);
    free(runner);
}

furl_status steps_refresh(steps *runner, furl_error *error)
{
    const schedule *old = &runner->copies;
    const bool holds_weights = !runner->links->overlaps;
    if (old->blocks == runner->blocks && old->bundle_tiles == runner->bundle_tiles &&
        old->holds_weights == holds_weights)
        return FURL_OK;
    return schedule_build(&runner->copies, runner->code, runner->blocks, runner->bundle_tiles, holds_weights, error);
}

uint32_t steps_blocks(const steps *runner)
{
    return runner->copies.blocks;
}

uint32_t steps_most_fresh_rows(const steps *runner)
{
    return runner->most_fresh_rows;
}

size_t steps_schedule_bytes(const steps *runner)
{
    return runner->copies.bytes;
}

/* A partial result from each warp, or each pair of warps. */
static size_t attention_floats(const step_arguments *args)
{
    size_t most = 0;
    for (size_t group = 0; group < PLAN_MAX_GROUPS; group++) {
        const size_t dims = args->kv[group].padded_dim;
        const size_t partials = dims > NARROW_HEAD_DIM ? CONSUMER_WARPS / 2 : CONSUMER_WARPS;
        most = max_size(most, partials * args->work.unit_columns[group] * (dims + PARTIAL_PADDING));
    }
    return most;
}

static size_t fresh_kv_bytes(const step_arguments *args)
{
    size_t dims = 0;
    for (size_t group = 0; group < PLAN_MAX_GROUPS; group++)
        dims = max_size(dims, args->kv[group].padded_dim);
    return sizeof(uint16_t) * 2 * dims * args->work.fresh_rows;
}

static size_t scratch_bytes(const steps *runner, const step_arguments *args)
{
    const size_t rows = args->parts & 1U << PART_LINEAR ? args->work.row_count : 0;
    size_t bytes = max_size(CONSUMER_WARPS * rows * PASS_SUMS_STRIDE, attention_floats(args)) * sizeof(float);
    bytes = max_size(bytes, runner->code->is_plain ? SELECT_BINS * sizeof(uint64_t) : SCAN_PART_SCRATCH_BYTES);
    return round_up(max_size(bytes, args->relay ? relay_scratch_bytes(runner) : 0), RING_ALIGNMENT);
}

static size_t expert_table_bytes(const steps *runner, const step_arguments *args)
{
    if (!(args->parts & 1U << PART_LINEAR) || runner->most_slots == 0)
        return 0;
    const size_t experts = (size_t)args->work.row_count * runner->most_slots;
    return round_up(offsetof(expert_table, slots) + experts * STEPS_MAX_ROWS, RING_ALIGNMENT);
}

static void lay_out_ring(const steps *runner, step_arguments *args)
{
    size_t batch_class = 0;
    while (batch_class + 1 < BATCH_CLASSES && args->work.row_count > CLASS_ROWS[batch_class])
        batch_class++;
    const ring_settings *ring = &runner->rings[batch_class];
    const bool decodes = runner->model->packed && args->parts & (1U << PART_LINEAR | 1U << PART_EMBED);
    const bool streams = args->parts & (1U << PART_LINEAR | 1U << PART_ATTEND);
    args->fresh_kv_at = (uint32_t)(STEP_STATE_BYTES + scratch_bytes(runner, args));
    args->experts_at = args->fresh_kv_at + (uint32_t)fresh_kv_bytes(args);
    args->overlays_at = args->experts_at + (uint32_t)expert_table_bytes(runner, args);
    args->ring_at = args->overlays_at + (decodes ? CONSUMER_WARPS * TILE_WEIGHTS : 0);
    const size_t wanted_bytes = max_size((size_t)ring->shared_kib * KIB, args->ring_at + LEAST_RING_BYTES);
    const size_t shared_bytes = min_size(wanted_bytes, gpu_describe(runner->model->device)->shared_bytes);
    args->ring_bytes = streams ? (uint32_t)shared_bytes - args->ring_at : 0;

    const uint32_t tiles = runner->copies.bundle_tiles;
    const uint32_t bundle_kib = tiles * (runner->model->packed ? 3 : 4);
    const double bytes_per_clock = gpu_describe(runner->model->device)->bytes_per_clock * ring->prefetch_percent / 100;
    args->bundle_shift = (uint32_t)__builtin_ctz(tiles);
    args->in_flight_bytes = ring->in_flight_kib * KIB;
    const bool prefetches =
        args->end_phase - args->first_phase > 1 && !runner->model->reads_host && !args->holds_weights;
    /* Rows of one sequence share their KV, so the bus idles for longer during their attention. */
    const bool shares_kv = batch_class == 1 ? args->work.fresh_rows > 1 : args->work.parts & 1U << PART_STORE_KV;
    const uint32_t prefetch_kib = ring->prefetch_kib * (shares_kv ? 2 : 1);
    args->prefetch_bundles = prefetches ? prefetch_kib / bundle_kib : 0;
    args->cycles_per_kib = bytes_per_clock > 1 ? (uint32_t)(KIB * runner->copies.blocks / bytes_per_clock) : 0;
}

static gpu_launch prepare(const steps *runner, const program *code, step_arguments *args)
{
    memcpy(args->kv, runner->model->kv, sizeof args->kv);
    args->phases = code->device_phases;
    args->phase_count = code->phase_count;
    args->schedule = runner->copies.bundles;
    args->schedule_at = runner->copies.starts;
    lay_out_ring(runner, args);
    const bool two_groups = args->parts & 1U << PART_LINEAR && args->work.row_count > GROUP_ROWS;
    const step_variant by_rows = two_groups ? STEP_TWO_GROUPS : STEP_ONE_GROUP;
    const step_variant variant = args->relay ? STEP_RELAYED_ROW : by_rows;
    return (gpu_launch){.kernel = (code->is_plain ? plain_step_kernel : general_step_kernel)(variant, runner->bulk),
                        .argument = args,
                        .blocks = runner->copies.blocks,
                        .threads = STEP_THREADS,
                        .shared_bytes = args->ring_at + args->ring_bytes,
                        .overlaps = !args->loops};
}

bool steps_run_loop(steps *runner, const program *code, const device_work *work, device_span *spans)
{
    step_arguments args = {.work = *work,
                           .spans = spans,
                           .end_phase = program_end_phase(code, work->pick_count),
                           .parts = work->parts,
                           .loops = true,
                           .links = exchange_claim_tags(runner->links, MAX_ROUNDS * code->round_exchanges),
                           .round_exchanges = code->round_exchanges,
                           .holds_weights = runner->copies.holds_weights};
    if (runner->relays && work->row_count == 1) {
        args.relay = runner->relay;
        args.first_tag = runner->next_tag;
        args.first_relayed = code->first_relayed;
        runner->next_tag += MAX_ROUNDS * code->phase_count;
    }
    const gpu_launch launch = prepare(runner, code, &args);
    return gpu_run_together(code->device, &launch);
}

void steps_run_phase(steps *runner, const program *code, uint32_t phase_index, const device_work *work,
                     device_span *spans)
{
    const phase *step = &code->phases[phase_index];
    if (step->parts & 1U << PART_EXCHANGE && step->sharing.gathers)
        return;
    for (uint32_t parts = step->parts & work->parts; parts != 0; parts &= parts - 1) {
        step_arguments args = {.work = *work,
                               .spans = spans,
                               .first_phase = phase_index,
                               .end_phase = phase_index + 1,
                               .parts = parts & -parts};
        const gpu_launch launch = prepare(runner, code, &args);
        gpu_run(code->device, &launch);
    }
}
