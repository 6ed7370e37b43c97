/* ROPE_KV and ATTEND, with the head straight after them so that no residual dilutes an error. Every session's page
 * tables are shuffled. A name gives query heads, KV heads and head_dim. */
#include "backend/conformance/case.h"

/* Poisoning needs a context of at least a page. */
enum { MAX_SEQUENCES = 16, POISON_CONTEXT = 512 };

typedef struct {
    toy_heads heads;
    uint32_t prompts[MAX_SEQUENCES]; /* their lengths, or 0 */
} attention;

/* All prompts but the last, then the last amid a token of each other sequence, then a token of each, then one alone. */
static void write_script(script *work, const uint32_t *prompts)
{
    uint32_t count = 0;
    while (count < MAX_SEQUENCES && prompts[count] > 0)
        count++;
    for (uint32_t i = 0; i + 1 < count; i++)
        script_extend(work, i, prompts[i], 1 + prompts[i] / 8);
    script_end_batch(work);
    for (uint32_t i = 0; i < count; i++) {
        uint32_t sequence = (i + count / 2) % count;
        uint32_t rows = sequence + 1 == count ? prompts[sequence] : 1;
        script_extend(work, sequence, rows, 1 + rows / 8);
    }
    script_end_batch(work);
    for (uint32_t i = count; i-- > 0;)
        script_extend(work, i, 1, PICK_ALL);
    script_end_batch(work);
    script_extend(work, 0, 1, PICK_ALL);
}

static void prepare(fixture *out)
{
    const attention *shape = out->settings;
    toy *model = &out->model;
    toy_add_embed(model, 200, 32, FILL_NORMAL);
    plan_id group = toy_add_group(model, shape->heads, 1);
    toy_finish(model, toy_add_attention(model, shape->heads, FILL_NORMAL, group, 0), (toy_linear){0});
    toy_poison_last_token(model);
    write_script(&out->work, shape->prompts);
    expect_reference(out);
}

static void check_stale_pages(const target *which, fixture *given)
{
    session *run = session_open(which, (backend_options){.context = POISON_CONTEXT}, &given->model, &given->work);
    session_poison_pages(run, toy_poison_last_token(&given->model));
    assert_near_reference(which, given, session_run(run, &given->work), "on pages that held NaNs");
}

/* A device may move its pages when it gets more. */
static void check_reserving_more(const target *which, fixture *given)
{
    session *run = session_open(which, (backend_options){0}, &given->model, &given->work);
    script first = given->work;
    script rest = given->work;
    first.row_count = given->work.row_count / 2;
    rest.rows += first.row_count;
    rest.row_count -= first.row_count;
    session_run(run, &first);
    furl_error error;
    size_t more_pages = divide_up(8 << 20, run->device->info.page_bytes[0]);
    assert_ok(run->device->calls->reserve(run->device, 0, run->page_count + (uint32_t)more_pages, &error), &error);
    assert_near_reference(which, given, session_run(run, &rest), "after reserving more pages");
}

#define CASE(name, check, queries, kv, dim, norms, ...)                                                                \
    {                                                                                                                  \
        name "-" #queries "x" #kv "x" #dim, prepare, check,                                                            \
            &(const attention){{queries, kv, dim, norms, .bias = !(norms)}, {__VA_ARGS__}},                            \
    }
#define SMALL(queries, kv, dim, norms)                                                                                 \
    CASE("small/attention/heads", check_both_formats, queries, kv, dim, norms, 3, 1, 2)
#define LARGE(queries, kv, dim, norms)                                                                                 \
    CASE("large/attention/heads", check_both_formats, queries, kv, dim, norms, 150, 1, 31, 63, 70)

const conformance_case attention_cases[] = {
    SMALL(1, 1, 16, false),
    SMALL(4, 2, 32, true),
    SMALL(3, 1, 64, false),
    SMALL(2, 1, 128, true),
    SMALL(16, 1, 16, true),
    SMALL(1, 1, 256, true),
    CASE("small/attention/past-a-page", check_both_formats, 2, 1, 16, false, 67, 15),
    CASE("small/attention/stale-pages", check_stale_pages, 2, 1, 16, false, 5, 2),
    CASE("small/attention/reserving-more", check_reserving_more, 2, 1, 16, true, 6, 2),

    LARGE(8, 8, 16, true),
    LARGE(14, 2, 32, false),
    LARGE(10, 2, 48, true),
    LARGE(9, 3, 64, false),
    LARGE(4, 2, 80, false),
    LARGE(6, 1, 96, true),
    LARGE(32, 8, 128, true),
    LARGE(16, 1, 128, false),
    LARGE(24, 2, 64, true),
    LARGE(4, 2, 256, true),
    CASE("large/attention/ragged", check_both_formats, 2, 1, 64, false, 2100, 1, 14, 15, 16, 62, 63, 64, 126, 127, 128,
         254, 255, 256, 511, 600),
    CASE("large/attention/long", check_both_formats, 2, 2, 16, true, 4200, 1023, 5),
    CASE("large/attention/long", check_both_formats, 4, 1, 128, true, 1100, 2),
    CASE("large/attention/stale-pages", check_stale_pages, 8, 2, 64, true, 300, 1, 15, 33, 65, 130),
    CASE("large/attention/stale-pages", check_stale_pages, 2, 2, 128, false, 3, 257, 20),
    {0},
};
