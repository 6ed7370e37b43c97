/* KV in host memory and on disk, on the fake card, which checks every position that a row reads. */
#include <dirent.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/checked.h"
#include "engine/kv/store.h"
#include "engine/kv_tiers.h"
#include "support/fake_requests.h"
#include "support/files.h"
#include "support/test.h"

enum {
    CONTEXT = 64,
    PROMPT = 42,
    WHOLE = PROMPT - PROMPT % FAKE_PAGE_TOKENS,
    MARK = PROMPT - 8, /* where a recurrent state is kept */
    WINDOW = 10,
    AMPLE = 1 << 20,
    MOST_FILES = 256,
};

static language_model *model;
static engine *host;
static test_path folder;
static furl_error error;
static char warning[600];
static size_t warning_count;

static void note_warning(void *context, const char *message)
{
    (void)context;
    (void)snprintf(warning, sizeof warning, "%s", message);
    warning_count++;
}

/* The device has room for one context in each group. */
static void start(size_t host_bytes, size_t disk_bytes)
{
    engine_options options = {.open_with = fake_backend_open,
                              .untuned = true,
                              .backend.context = CONTEXT,
                              .host_bytes = host_bytes,
                              .disk_bytes = disk_bytes,
                              .cache_folder = folder.text,
                              .on_warning.say = note_warning};
    options.backend.memory_bytes =
        FAKE_WEIGHT_BYTES + model->forward.group_count * CONTEXT / FAKE_PAGE_TOKENS * FAKE_PAGE_BYTES;
    engine_close(host);
    assert_ok(engine_open(model, &options, &host, &error), &error);
}

static void stop(void)
{
    engine_close(host);
    host = NULL;
}

static const store_counts *counts(void)
{
    return &host->shared->store->counts;
}

static uint32_t ask_with_salt(uint32_t seed, const char *salt)
{
    int32_t prompt[PROMPT];
    fill_prompt(prompt, PROMPT, seed);
    request_options options = greedy_options(3);
    options.salt = salt;
    options.salt_bytes = strlen(salt);
    return run_and_check(start_with(host, prompt, PROMPT, options));
}

/* Returns the count of cached tokens. */
static uint32_t ask(uint32_t seed)
{
    return ask_with_salt(seed, "");
}

static void crowd_out(void)
{
    static size_t serial;
    char salt[24];
    (void)snprintf(salt, sizeof salt, "%zu", serial++);
    for (uint32_t seed = 0; seed < 16; seed++)
        (void)ask_with_salt(seed, salt);
}

static size_t list_files(test_path *files, size_t *bytes)
{
    test_path blocks = test_path_join(folder.text, "cache-1/blocks");
    DIR *listing = opendir(blocks.text);
    assert_non_null(listing);
    size_t count = *bytes = 0;
    for (const struct dirent *entry; (entry = readdir(listing));) {
        struct stat found;
        test_path path = test_path_join(blocks.text, entry->d_name);
        if (stat(path.text, &found) != 0 || !S_ISREG(found.st_mode))
            continue;
        assert_true(count < MOST_FILES && (found.st_mode & 077) == 0);
        files[count++] = path;
        *bytes += (size_t)found.st_size;
    }
    closedir(listing);
    return count;
}

static void an_evicted_prefix_comes_back_from_each_tier_for_each_kind_of_group(void **state)
{
    (void)state;
    static const struct {
        group_kind kinds[2];
        size_t count;
        uint32_t hit;
    } cases[] = {{{GROUP_FULL}, 1, WHOLE},
                 {{GROUP_WINDOWED}, 1, WHOLE},
                 {{GROUP_WINDOWED, GROUP_FULL}, 2, WHOLE},
                 {{GROUP_RECURRENT, GROUP_FULL}, 2, MARK},
                 {{GROUP_RECURRENT}, 1, MARK}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        set_fake_groups(model, cases[i].kinds, cases[i].count, WINDOW);
        for (memory_tier tier = TIER_DEVICE; tier < TIER_COUNT; tier++) {
            folder = temp_folder();
            start(tier == TIER_HOST ? AMPLE : 0, tier == TIER_DISK ? 4 * AMPLE : 0);
            assert_int_equal(ask(1), 0);
            crowd_out();
            assert_int_equal(ask(1), tier == TIER_DEVICE ? 0 : cases[i].hit);
            assert_true(tier == TIER_DEVICE ? !host->shared->store : counts()->restored_pages[tier] > 0);
            stop();
        }
    }
}

static void pages_come_back_while_those_that_they_displace_are_saved(void **state)
{
    (void)state;
    start(AMPLE, 0);
    (void)ask(1);
    crowd_out();
    (void)ask(2);
    assert_int_equal(ask(1), WHOLE);
    assert_int_equal(counts()->restored_pages[TIER_HOST], WHOLE / FAKE_PAGE_TOKENS);
    /* The first to leave has no room to offer yet. */
    assert_int_equal(((fake_backend *)host->device)->trade_count, WHOLE / FAKE_PAGE_TOKENS - 1);
    assert_int_equal(ask(2), WHOLE);
}

static void the_host_keeps_the_most_recent_within_its_budget(void **state)
{
    (void)state;
    enum { BUDGET = 24000 };
    start(BUDGET, 0);
    for (uint32_t seed = 0; seed < 20; seed++)
        (void)ask(seed);
    assert_in_range(the_fake_card.host_bytes, BUDGET / 2, BUDGET);
    assert_int_equal(ask(17), WHOLE);
    assert_int_equal(ask(0), 0);
}

static void the_disk_outlives_the_engine_and_serves_only_the_same_salt_model_and_arithmetic(void **state)
{
    (void)state;
    start(AMPLE, AMPLE);
    (void)ask_with_salt(1, "a");
    start(0, AMPLE);
    assert_int_equal(ask_with_salt(1, "b"), 0);
    assert_int_equal(ask(1), 0);
    assert_int_equal(ask_with_salt(1, "a"), WHOLE);

    model->config_hash[1]++;
    start(0, AMPLE);
    assert_int_equal(ask_with_salt(1, "a"), 0);
    model->config_hash[1]--;
    the_fake_card.limits.page_tokens *= 2;
    start(0, AMPLE);
    the_fake_card.limits.page_tokens /= 2;
    assert_int_equal(ask_with_salt(1, "a"), 0);

    struct stat found;
    assert_int_equal(stat(test_path_join(folder.text, "cache-1").text, &found), 0);
    assert_int_equal(found.st_mode & 0777, 0700);
}

typedef enum { FLIP_CHECKSUM, FLIP_SIZE, FLIP_TOKEN, FLIP_PAGE, CUT_SHORT, EMPTY, SWAP, DAMAGE_COUNT } damage;

static void spoil(const test_path *files, size_t count, damage how)
{
    buffer first = read_test_file(files[0].text);
    for (size_t i = 0; i < count; i++) {
        buffer bytes = how == SWAP && i + 1 == count ? first : read_test_file(files[i + (how == SWAP)].text);
        size_t end = record_bytes((const kv_record *)bytes.data);
        const size_t places[] = {0, offsetof(kv_record, page_bytes) + 3, sizeof(kv_record), end - 1};
        if (how <= FLIP_PAGE)
            bytes.data[places[how]] ^= 1;
        FILE *file = fopen(files[i].text, "wb");
        size_t length = how == EMPTY ? 0 : how == CUT_SHORT ? end - 1 : bytes.length;
        assert_true(file && fwrite(bytes.data, 1, length, file) == length && fclose(file) == 0);
        buffer_free(&bytes);
    }
    if (how != SWAP)
        buffer_free(&first);
}

static void a_damaged_or_misplaced_entry_is_never_used_and_is_written_again(void **state)
{
    (void)state;
    static test_path files[MOST_FILES];
    for (damage how = 0; how < DAMAGE_COUNT; how++) {
        folder = temp_folder();
        start(0, AMPLE);
        (void)ask(1);
        stop();
        spoil(files, list_files(files, &(size_t){0}), how);
        start(0, AMPLE);
        assert_int_equal(ask(1), 0);
        assert_int_equal(counts()->damaged_pages, WHOLE / FAKE_PAGE_TOKENS);
        start(0, AMPLE);
        assert_int_equal(ask(1), WHOLE);
    }
    assert_int_equal(warning_count, 0);
}

static void the_disk_keeps_the_most_recent_within_its_budget(void **state)
{
    (void)state;
    static test_path files[MOST_FILES];
    enum { BUDGET = 40 * 4096 };
    start(0, BUDGET);
    for (uint32_t seed = 0; seed < 12; seed++)
        (void)ask(seed);
    start(0, BUDGET);
    size_t bytes;
    (void)list_files(files, &bytes);
    assert_in_range(bytes, BUDGET * 3 / 4, BUDGET);
    assert_int_equal(ask(11), WHOLE);
    assert_int_equal(ask(0), 0);
}

static void a_full_disk_turns_that_tier_off_with_one_warning(void **state)
{
    (void)state;
    start(AMPLE, AMPLE);
    struct rlimit before;
    assert_true(signal(SIGXFSZ, SIG_IGN) != SIG_ERR && getrlimit(RLIMIT_FSIZE, &before) == 0);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){100, before.rlim_max}), 0);
    (void)ask(1);
    crowd_out();
    if (host->shared->store->disk)
        disk_pages_wait(host->shared->store->disk, host->shared->store->last_write, 60);
    uint32_t hit = ask(1);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &before), 0);
    assert_int_equal(hit, WHOLE);
    assert_int_equal(kv_tiers_capacity(host, TIER_DISK), 0);
    stop();
    assert_true(warning_count == 1 && strstr(warning, "the disk cache is off") && strstr(warning, folder.text));
}

static void a_folder_that_cannot_be_made_turns_the_disk_off_at_once(void **state)
{
    (void)state;
    folder = write_test_text(folder.text, "file", "");
    start(0, AMPLE);
    assert_int_equal(warning_count, 1);
    (void)ask(1);
    crowd_out();
    assert_int_equal(ask(1), 0);
}

static double slow_clock(void)
{
    return 1000 * fake_clock();
}

static void a_tier_that_is_slower_than_computing_is_passed_over_but_tried_again(void **state)
{
    (void)state;
    start(AMPLE, 0);
    host->shared->clock = fake_clock;
    host->shared->store->clock = slow_clock;
    (void)ask(1);
    crowd_out();
    assert_int_equal(ask(1), WHOLE);
    size_t declined = 0;
    for (crowd_out(); ask(1) == 0; crowd_out())
        assert_true(++declined < 100);
    assert_true(declined > 0 && counts()->declined_tokens >= WHOLE);
}

static void work_done_while_idle_spares_the_next_request_its_evictions(void **state)
{
    (void)state;
    start(4 * AMPLE, 0);
    (void)ask(1);
    (void)ask(2);
    while (kv_tiers_work_ahead(host))
        continue;
    uint64_t saved = counts()->saved_pages;
    int32_t prompt[CONTEXT / 2];
    fill_prompt(prompt, COUNT_OF(prompt), 3);
    (void)run_and_check(start_greedy(host, prompt, COUNT_OF(prompt), 1));
    assert_int_equal(counts()->saved_pages, saved);
    assert_int_equal(ask(1), WHOLE);
}

/* Saved pages are as large as a GPU's, all host memory is pinned, and a batch has time for more pages than it makes. */
static void start_saving_meanwhile(size_t host_bytes)
{
    the_fake_card.saved_padding = FAKE_PAGE_BYTES * 3 / 4;
    start(host_bytes, 0);
    while (host_pages_grow(&host->shared->store->host, host->device))
        continue;
    fake_of(host)->saves_a_batch = FAKE_MAX_ROWS / FAKE_PAGE_TOKENS + 1;
}

/* A request's last page enters the cache after its last batch, so that one may have to wait. */
static void a_busy_device_saves_during_its_batches(void **state)
{
    (void)state;
    start_saving_meanwhile((size_t)32 * AMPLE);
    enum { PROMPTS = 12 };
    for (uint32_t turn = 0; turn < 2 * PROMPTS; turn++) {
        size_t waited = fake_of(host)->waited_saves;
        assert_int_equal(ask(turn % PROMPTS), turn < PROMPTS ? 0 : WHOLE);
        assert_true(fake_of(host)->waited_saves - waited <= 1);
    }
}

static void saving_ahead_into_a_small_tier_copies_no_page_twice(void **state)
{
    (void)state;
    enum { PROMPTS = 50, PAGES = (PROMPT + 2) / FAKE_PAGE_TOKENS };
    for (size_t host_bytes = AMPLE; host_bytes <= (size_t)4 * AMPLE; host_bytes *= 2) {
        start_saving_meanwhile(host_bytes);
        for (uint32_t seed = 0; seed < PROMPTS; seed++)
            assert_int_equal(ask(seed), 0);
        assert_in_range(counts()->saved_pages, fake_of(host)->waited_saves + 1, PROMPTS * PAGES);
    }
}

static void a_cache_that_is_mostly_unused_saves_nothing_ahead(void **state)
{
    (void)state;
    start_saving_meanwhile((size_t)32 * AMPLE);
    int32_t prompt[CONTEXT / 8];
    for (uint32_t seed = 0; seed < 2; seed++) {
        fill_prompt(prompt, COUNT_OF(prompt), seed);
        (void)run_and_check(start_greedy(host, prompt, COUNT_OF(prompt), 1));
    }
    assert_int_equal(counts()->saved_pages, 0);
}

static void an_idle_device_maps_a_few_spare_pages_but_evicts_nothing_for_them(void **state)
{
    (void)state;
    enum { PAGES = CONTEXT / FAKE_PAGE_TOKENS, USED = (PROMPT + 2) / FAKE_PAGE_TOKENS };
    start(0, 0);
    assert_false(kv_tiers_work_ahead(host));
    (void)ask(1);
    fake_of(host)->page_limit = USED;
    assert_false(kv_tiers_work_ahead(host));
    fake_of(host)->page_limit = UINT32_MAX;
    while (kv_tiers_work_ahead(host))
        continue;
    assert_int_equal(fake_of(host)->page_counts[0], USED + 4);
    assert_int_equal(ask(1), PROMPT - 1);
    assert_int_equal(fake_of(host)->page_counts[0], USED + 4);
    (void)ask(2);
    assert_false(kv_tiers_work_ahead(host));
    assert_int_equal(host->schedule.space.pools[0].idle, PAGES);
}

static int set_up(void **state)
{
    (void)state;
    model = fake_model_open(16);
    set_fake_groups(model, (group_kind[]){GROUP_FULL}, 1, 0);
    folder = temp_folder();
    warning_count = the_fake_card.saved_padding = 0;
    return 0;
}

static int tear_down(void **state)
{
    (void)state;
    stop();
    model_close(model);
    return the_fake_card.host_bytes != 0;
}

#define STORE_TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        STORE_TEST(an_evicted_prefix_comes_back_from_each_tier_for_each_kind_of_group),
        STORE_TEST(pages_come_back_while_those_that_they_displace_are_saved),
        STORE_TEST(the_host_keeps_the_most_recent_within_its_budget),
        STORE_TEST(the_disk_outlives_the_engine_and_serves_only_the_same_salt_model_and_arithmetic),
        STORE_TEST(a_damaged_or_misplaced_entry_is_never_used_and_is_written_again),
        STORE_TEST(the_disk_keeps_the_most_recent_within_its_budget),
        STORE_TEST(a_full_disk_turns_that_tier_off_with_one_warning),
        STORE_TEST(a_folder_that_cannot_be_made_turns_the_disk_off_at_once),
        STORE_TEST(a_tier_that_is_slower_than_computing_is_passed_over_but_tried_again),
        STORE_TEST(an_idle_device_maps_a_few_spare_pages_but_evicts_nothing_for_them),
        STORE_TEST(work_done_while_idle_spares_the_next_request_its_evictions),
        STORE_TEST(a_busy_device_saves_during_its_batches),
        STORE_TEST(saving_ahead_into_a_small_tier_copies_no_page_twice),
        STORE_TEST(a_cache_that_is_mostly_unused_saves_nothing_ahead),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
