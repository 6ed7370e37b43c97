/* The GPU's own ways with the slower tiers, which the conformance suite cannot see. These tests run on a GPU, and,
 * linked with the emulator's targets, without one. */
#include <string.h>

#include "backend/cuda/find_target.h"
#include "backend/cuda/kernels/page_kernels.h"
#include "backend/cuda/state.h"
#include "support/files.h"

/* A build without CUDA lacks these, and skips every test before it would call one. */
#pragma weak strip_raw_bytes
#pragma weak disk_feed_max_rows
#pragma weak device_model_find
#pragma weak page_store_save_now

enum { PLENTY_BYTES = 256 << 20 };

static fixture given;
static weight_placement placement;

static int clean_up(void **state)
{
    (void)state;
    sessions_close_all();
    placement_close(&placement);
    toy_free(&given.model);
    arena_release(0);
    given = (fixture){0};
    return 0;
}

static cuda_backend *state_of(const session *run)
{
    return (cuda_backend *)run->device;
}

static session *open_placed(const target *which, size_t device_bytes, size_t host_bytes, const char *folder)
{
    furl_error error;
    assert_ok(placement_open(&given.model.model, &placement, &error), &error);
    placement.allowances[TIER_DEVICE] = device_bytes;
    placement.allowances[TIER_HOST] = host_bytes;
    placement.allowances[TIER_DISK] = folder ? PLENTY_BYTES : 0;
    placement.ring_bytes = folder ? 64 << 10 : 0;
    const backend_options options = {.placement = &placement, .cache_folder = folder};
    return session_open(which, options, &given.model, &given.work);
}

static void write_prompt_and_rows(uint32_t prompt, uint32_t rows)
{
    script_extend(&given.work, 0, prompt, 9);
    script_end_batch(&given.work);
    for (uint32_t n = 0; n < rows; n++) {
        script_extend(&given.work, 0, 1, PICK_ALL);
        script_end_batch(&given.work);
    }
    expect_reference(&given);
}

static void many_rows_take_a_hosts_matrix_a_panel_at_a_time(void **state)
{
    (void)state;
    const target *which = find_target("cuda-auto");
    toy_add_embed(&given.model, 300, 140, FILL_AWKWARD);
    toy_finish(&given.model, given.model.hidden, (toy_linear){.fill = FILL_AWKWARD, .norm = true});
    write_prompt_and_rows(20, 1);
    session *run = open_placed(which, 0, PLENTY_BYTES, NULL);
    assert_int_equal(run->device->info.tier_bytes[TIER_DEVICE], 0);
    state_of(run)->model.landing_bytes /= 2;
    assert_near_reference(which, &given, session_run(run, &given.work), "from the host");
}

/* The embedding is many times the landing's size, and each of the prompt's rows may need a strip of its own. */
static void only_the_rows_own_strips_and_experts_come_from_disk(void **state)
{
    (void)state;
    const target *which = find_target("cuda-auto");
    given.model.steady_routes = true;
    toy_add_embed(&given.model, 3000, 32, FILL_NORMAL);
    const toy_experts experts = {.count = 4, .chosen = 2, .mlp_width = 20};
    toy_finish(&given.model, toy_add_experts(&given.model, experts, (toy_linear){0}), (toy_linear){0});
    write_prompt_and_rows(33, 1);
    session *run = open_placed(which, 0, 0, temp_folder().text);
    cuda_backend *self = state_of(run);
    self->model.landing_bytes = 32 * strip_raw_bytes(&given.model.model.matrices[given.model.embedding]);
    run->device->info.max_rows = disk_feed_max_rows(&self->disk);
    assert_int_equal(run->device->info.max_rows, 32);
    assert_near_reference(which, &given, session_run(run, &given.work), "from disk");

    script one_row = {0};
    script_add_row(&one_row, (batch_row){.token = 2999, .pick = &greedy});
    session_run(run, &one_row);
    const phase *spread = &self->narrow.phases[3];
    const uint32_t block_strips =
        self->model.distant[device_model_find(&self->model, &spread->linear.matrix)].block_strips;
    assert_int_equal(self->disk.block_counts[0], 1);
    assert_int_equal(self->disk.block_counts[3] * block_strips, experts.chosen * spread->linear.experts.strips);
}

static uint32_t resident_choices(session *run, const plan_step *step)
{
    const device_model *model = &state_of(run)->model;
    const float *choices = session_peek(run, step->linear.route, 0);
    uint32_t count = 0;
    for (size_t slot = 0; slot < 2; slot++) {
        const uint8_t *tiles = model->distant[step->linear.matrix].expert_tiles[(size_t)choices[slot]];
        count += (uintptr_t)tiles - (uintptr_t)model->weight_memory.base < model->weight_bytes;
    }
    return count;
}

static void hot_experts_move_to_the_device_and_change_no_bit(void **state)
{
    (void)state;
    const target *which = find_target("cuda-auto");
    given.model.steady_routes = true;
    toy_add_embed(&given.model, 16, 64, FILL_NORMAL);
    const toy_experts experts = {.count = 12, .chosen = 2, .mlp_width = 64};
    toy_finish(&given.model, toy_add_experts(&given.model, experts, (toy_linear){0}), (toy_linear){0});
    for (uint32_t row = 0; row < 17; row++)
        script_add_row(&given.work, (batch_row){.position = row, .token = 3, .pick = row == 0 ? &greedy : NULL});
    expect_reference(&given);
    script one_row = {0};
    script_add_row(&one_row, given.work.rows[0].row);

    const plan *model = &given.model.model;
    const plan_step *spread = &model->steps[model->step_count - 4];
    furl_error error;
    assert_ok(placement_open(model, &placement, &error), &error);
    placement.allowances[TIER_DEVICE] = plan_unpacked_bytes(model) / 3;
    placement.allowances[TIER_HOST] = PLENTY_BYTES;
    const backend_options options = {.weights = WEIGHTS_BF16, .placement = &placement};
    session *run = session_open(which, options, &given.model, &given.work);
    const transcript first = session_run(run, &one_row);
    assert_true(resident_choices(run, spread) < 2);
    for (int n = 0; n < 2; n++)
        assert_near_reference(which, &given, session_run(run, &given.work), "while experts move");
    assert_identical(session_run(run, &one_row), first, "after experts have moved");
    assert_int_equal(resident_choices(run, spread), 2);
}

/* With nothing written, a page of the emulator's holds NaNs, and a card's anything. */
static void saved_pages_are_smaller_and_come_back_exactly(void **state)
{
    (void)state;
    const target *which = find_target("cuda-auto");
    const toy_decoder shape = {
        .vocabulary = 70, .width = 64, .mlp_width = 16, .pattern = "as", .heads = {1, 1, 64}, .scan = {1, 8, 1, 8, 2}};
    toy_make_decoder(&given.model, &shape);
    const int32_t poison = toy_poison_last_token(&given.model);
    script_extend(&given.work, 0, 70, PICK_LAST);
    session *run = session_open(which, (backend_options){0}, &given.model, &given.work);
    session_run(run, &given.work);
    backend *device = run->device;
    const uint32_t *const *tables = run->sequences[0].pages;
    saved_page pages[] = {{0, tables[0][0], NULL, 0}, {0, tables[0][1], NULL, 0}, {1, tables[1][0], NULL, 0}};
    const size_t room = max_size(device->info.saved_page_bytes[0], device->info.saved_page_bytes[1]);
    furl_error error;
    void *slab;
    assert_ok(device->calls->host_allocate(device, 2 * COUNT_OF(pages) * room, &slab, &error), &error);
    saved_page again[COUNT_OF(pages)];
    for (size_t n = 0; n < COUNT_OF(pages); n++)
        pages[n].data = (uint8_t *)slab + n * room;
    assert_ok(device->calls->save_pages(device, pages, COUNT_OF(pages), &error), &error);
    assert_true(pages[0].bytes < device->info.page_bytes[0] * 78 / 100);

    script next = {0};
    script_add_span(&next, 0, 70, 1, PICK_ALL);
    const transcript expected = session_run(run, &next);
    for (size_t n = 0; n < COUNT_OF(pages); n++) {
        again[n] = pages[n];
        again[n].data = memcpy(pages[n].data + COUNT_OF(pages) * room, pages[n].data, pages[n].bytes);
    }
    session_poison_pages(run, poison);
    assert_ok(device->calls->restore_pages(device, again, COUNT_OF(again), &error), &error);
    assert_identical(session_run(run, &next), expected, "after restoring");

    /* Each comes back while the one before it, which may be of another size, leaves. */
    session_poison_pages(run, poison);
    assert_ok(device->calls->restore_pages(device, again, 1, &error), &error);
    for (size_t n = 0; n < COUNT_OF(pages); n++) {
        memset(pages[n].data, 0xa5, room);
        assert_ok(device->calls->trade_pages(device, &pages[n], &again[(n + 1) % COUNT_OF(pages)], &error), &error);
        assert_int_equal(pages[n].bytes, again[n].bytes);
    }
    assert_identical(session_run(run, &next), expected, "on pages that were traded in");
    session_poison_pages(run, poison);
    assert_ok(device->calls->restore_pages(device, pages, COUNT_OF(pages), &error), &error);
    assert_identical(session_run(run, &next), expected, "on pages that were traded out");

    again[0].bytes -= 128;
    assert_fails(device->calls->restore_pages(device, again, 1, &error), &error, FURL_BAD_ARGUMENT, "not a page");
    device->calls->host_free(device, slab);
}

/* A page is five chunks. One is saved during another sequence's prompt, and one through the least stage. */
static void pages_that_are_saved_during_a_batch_come_back_exactly(void **state)
{
    (void)state;
    enum { LENGTH = 64, OTHER_ROWS = 40 };
    const toy_decoder shape = {.vocabulary = 2100, .width = 32, .mlp_width = 16, .pattern = "a", .heads = {5, 5, 64}};
    toy_make_decoder(&given.model, &shape);
    const int32_t poison = toy_poison_last_token(&given.model);
    script_extend(&given.work, 0, LENGTH + 1, PICK_LAST);
    script_end_batch(&given.work);
    script_extend(&given.work, 1, OTHER_ROWS, PICK_LAST);
    session *run = session_open(find_target("cuda-auto"), (backend_options){0}, &given.model, &given.work);
    const outcome other = session_run(run, &given.work).outcomes[1];
    script next = {0};
    script_add_span(&next, 0, LENGTH, 1, PICK_ALL);
    const transcript expected = session_run(run, &next);

    backend *device = run->device;
    const size_t room = device->info.saved_page_bytes[0];
    furl_error error;
    void *slab;
    assert_ok(device->calls->host_allocate(device, 2 * room, &slab, &error), &error);
    const uint32_t *table = run->sequences[0].pages[0];
    saved_page pages[] = {{0, table[0], slab, 0}, {0, table[1], (uint8_t *)slab + room, 0}};
    batch_row rows[OTHER_ROWS];
    for (size_t n = 0; n < OTHER_ROWS; n++)
        rows[n] = given.work.rows[LENGTH + 1 + n].row;
    const batch prompt = session_make_batch(run, rows, OTHER_ROWS, 1);
    gpu_region *logits = &state_of(run)->logits.region;
    const size_t unstaged_bytes = logits->usable_bytes;
    pick_result pick;
    bool had_time = false;
    for (int try = 0; !had_time; try++) { /* so short a batch may be over before it is asked */
        assert_true(try < 1000);
        session_submit(run, &prompt);
        had_time = device->calls->saves_meanwhile(device);
        assert_ok(device->calls->save_pages(device, pages, 1, &error), &error);
        assert_true(session_wait(run, &pick));
    }
    assert_int_equal(pick.logits_hash, other.result.logits_hash);
    assert_memory_equal(session_peek(run, given.model.logits, 0), other.logits, shape.vocabulary * sizeof(float));
    assert_true(logits->usable_bytes > unstaged_bytes && !device->calls->saves_meanwhile(device));
    assert_ok(page_store_save_now(&state_of(run)->saver, &pages[1], logits->base, PAGE_CHUNK_BYTES, &error), &error);

    session_poison_pages(run, poison);
    assert_ok(device->calls->restore_pages(device, pages, COUNT_OF(pages), &error), &error);
    assert_identical(session_run(run, &next), expected, "after restoring");
    device->calls->host_free(device, slab);
}

static void a_parked_model_holds_no_weights_on_the_card(void **state)
{
    (void)state;
    const target *which = find_target("cuda-auto");
    toy_make_decoder(&given.model, &tiny_decoder);
    script_extend(&given.work, 0, 2, PICK_ALL);
    session *run = session_open(which, (backend_options){0}, &given.model, &given.work);
    const transcript before = session_run(run, &given.work);
    backend *device = run->device;
    furl_error error;
    for (int n = 0; n < 2; n++) {
        assert_ok(device->calls->park(device, &error), &error);
        assert_int_equal(state_of(run)->model.weight_memory.usable_bytes, 0);
        const batch work = session_make_batch(run, &given.work.rows[0].row, 1, 1);
        assert_fails(device->calls->submit(device, &work, &error), &error, FURL_BAD_ARGUMENT, "parked");
        assert_ok(device->calls->wake(device, &error), &error);
        assert_identical(session_run(run, &given.work), before, "after waking");
    }
}

static void the_drivers_memory_comes_out_of_a_budget(void **state)
{
    (void)state;
    const size_t budget_bytes = (size_t)1500 << 20;
    toy_make_decoder(&given.model, &tiny_decoder);
    script_extend(&given.work, 0, 1, PICK_ALL);
    const backend_options options = {.memory_bytes = budget_bytes, .counts_context = true};
    backend *device = session_open(find_target("cuda-auto"), options, &given.model, &given.work)->device;
    const backend_info *info = &device->info;
    assert_true(info->context_bytes > 0);
    assert_int_equal(info->free_bytes + info->context_bytes, budget_bytes);
    const size_t pages = (info->free_bytes - info->weight_bytes - info->scratch_bytes) / info->page_bytes[0];
    furl_error error;
    assert_fails(device->calls->reserve(device, 0, (uint32_t)pages + 1, &error), &error, FURL_OUT_OF_MEMORY, "KV");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(many_rows_take_a_hosts_matrix_a_panel_at_a_time, clean_up),
        cmocka_unit_test_teardown(only_the_rows_own_strips_and_experts_come_from_disk, clean_up),
        cmocka_unit_test_teardown(hot_experts_move_to_the_device_and_change_no_bit, clean_up),
        cmocka_unit_test_teardown(saved_pages_are_smaller_and_come_back_exactly, clean_up),
        cmocka_unit_test_teardown(pages_that_are_saved_during_a_batch_come_back_exactly, clean_up),
        cmocka_unit_test_teardown(a_parked_model_holds_no_weights_on_the_card, clean_up),
        cmocka_unit_test_teardown(the_drivers_memory_comes_out_of_a_budget, clean_up),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
