/* The definition of PICK, against Transformers' logits processors. make_samplers.py writes the fixture. */
#include "backend/ref/pick.h"
#include "base/checked.h"
#include "base/json.h"
#include "support/test.h"

enum { VOCABULARY = 24, DRAWS = 8000 };

typedef struct {
    pick_settings settings;
    pick_adjustment adjustments[VOCABULARY];
    float logits[VOCABULARY];
    double chances[VOCABULARY];
} sampler;

static sampler samplers[36];

static float number(const json_t *object, const char *key)
{
    return (float)json_number_value(json_object_get(object, key));
}

static void read_sampler(const json_t *entry, const json_t *penalized, sampler *out)
{
    out->settings = (pick_settings){
        .temperature = number(entry, "temperature"),
        .top_k = (uint32_t)number(entry, "top_k"),
        .top_p = number(entry, "top_p"),
        .min_p = number(entry, "min_p"),
        .adjustments = out->adjustments,
        .adjustment_count = (uint32_t)json_array_size(penalized),
    };
    for (size_t i = 0; i < json_array_size(penalized); i++)
        out->adjustments[i] =
            (pick_adjustment){(int32_t)json_integer_value(json_array_get(penalized, i)), number(entry, "penalty"), 0};
    for (size_t i = 0; i < VOCABULARY; i++) {
        out->logits[i] = (float)json_number_value(json_array_get(json_object_get(entry, "logits"), i));
        out->chances[i] = json_number_value(json_array_get(json_object_get(entry, "chances"), i));
    }
}

static int read_samplers(void **state)
{
    (void)state;
    json_t *root;
    furl_error error;
    assert_ok(json_read_object("tests/backend/ref", "samplers.json", 1 << 20, &root, &error), &error);
    const json_t *cases = json_object_get(root, "cases");
    assert_int_equal(json_array_size(cases), COUNT_OF(samplers));
    for (size_t i = 0; i < COUNT_OF(samplers); i++)
        read_sampler(json_array_get(cases, i), json_object_get(root, "penalized"), &samplers[i]);
    json_decref(root);
    return 0;
}

static void the_kept_tokens_are_those_of_transformers(void **state)
{
    (void)state;
    for (size_t i = 0; i < COUNT_OF(samplers); i++) {
        ref_candidate candidates[VOCABULARY];
        uint32_t kept = ref_keep(samplers[i].logits, VOCABULARY, &samplers[i].settings, candidates);
        for (uint32_t rank = 0; rank < VOCABULARY; rank++)
            if ((samplers[i].chances[candidates[rank].token] > 0) != (rank < kept))
                fail_msg("sampler %zu is wrong about token %d", i, candidates[rank].token);
    }
}

static int32_t pick(const float *logits, uint32_t count, pick_settings settings, uint32_t position)
{
    ref_candidate scratch[VOCABULARY];
    return ref_pick(logits, count, &settings, position, scratch).token;
}

/* Pearson's statistic over every sampler together, which has a mean of `freedom` and a variance of twice that. Tokens
 * too rare for it are only held to a loose bound. */
static void check_frequencies(bool varies_seed)
{
    double statistic = 0;
    double freedom = 0;
    for (uint32_t i = 0; i < COUNT_OF(samplers); i++) {
        uint32_t counts[VOCABULARY] = {0};
        pick_settings settings = samplers[i].settings;
        for (uint32_t draw = 0; draw < DRAWS; draw++) {
            settings.seed = varies_seed ? draw : i;
            counts[pick(samplers[i].logits, VOCABULARY, settings, varies_seed ? i : draw)]++;
        }
        freedom--;
        for (size_t token = 0; token < VOCABULARY; token++) {
            double expected = DRAWS * samplers[i].chances[token];
            assert_close(counts[token], expected, expected > 0 ? 3 + 5 * sqrt(expected) : 0);
            if (expected >= 5) {
                statistic += (counts[token] - expected) * (counts[token] - expected) / expected;
                freedom++;
            }
        }
    }
    assert_close(statistic, freedom, 4 * sqrt(2 * freedom));
}

static void consecutive_positions_draw_with_the_chances_of_transformers(void **state)
{
    (void)state;
    check_frequencies(false);
}

static void consecutive_seeds_draw_with_the_chances_of_transformers(void **state)
{
    (void)state;
    check_frequencies(true);
}

static void greedy_takes_the_lowest_of_equal_tokens(void **state)
{
    (void)state;
    const pick_settings greedy = {.top_p = 1};
    assert_int_equal(pick((const float[]){1, 3, 2, 3}, 4, greedy, 0), 1);
    assert_int_equal(pick((const float[]){-1, -0.0F, 0.0F, -INFINITY}, 4, greedy, 0), 1);
}

static void top_p_keeps_all_of_equal_tokens(void **state)
{
    (void)state;
    ref_candidate candidates[5];
    pick_settings settings = {.temperature = 1, .top_p = 0.3F};
    assert_int_equal(ref_keep((const float[]){2, 2, 0, 2, 2}, 5, &settings, candidates), 4);
}

static void there_is_no_token_without_a_finite_largest_logit(void **state)
{
    (void)state;
    const pick_settings settings = {.temperature = 1, .top_p = 1};
    assert_int_equal(pick((const float[]){5, NAN}, 2, settings, 0), PICK_NO_TOKEN);
    assert_int_equal(pick((const float[]){5, INFINITY}, 2, settings, 0), PICK_NO_TOKEN);
    assert_int_equal(pick((const float[]){-INFINITY, -INFINITY}, 2, settings, 0), PICK_NO_TOKEN);
    assert_int_equal(pick((const float[]){-INFINITY, -1e30F}, 2, settings, 0), 1);
}

static void the_hash_sees_order_and_every_bit_but_no_adjustment(void **state)
{
    (void)state;
    ref_candidate scratch[2];
    const pick_settings plain = {.top_p = 1};
    const pick_settings biased = {.top_p = 1, .adjustments = &(pick_adjustment){0, 1, 5}, .adjustment_count = 1};
    pick_result first = ref_pick((const float[]){0, 1}, 2, &plain, 0, scratch);
    pick_result adjusted = ref_pick((const float[]){0, 1}, 2, &biased, 0, scratch);
    assert_true(first.token == 1 && adjusted.token == 0 && first.logits_hash == adjusted.logits_hash);
    assert_true(ref_pick((const float[]){1, 0}, 2, &plain, 0, scratch).logits_hash != first.logits_hash);
    assert_true(ref_pick((const float[]){-0.0F, 1}, 2, &plain, 0, scratch).logits_hash != first.logits_hash);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_kept_tokens_are_those_of_transformers),
        cmocka_unit_test(consecutive_positions_draw_with_the_chances_of_transformers),
        cmocka_unit_test(consecutive_seeds_draw_with_the_chances_of_transformers),
        cmocka_unit_test(greedy_takes_the_lowest_of_equal_tokens),
        cmocka_unit_test(top_p_keeps_all_of_equal_tokens),
        cmocka_unit_test(there_is_no_token_without_a_finite_largest_logit),
        cmocka_unit_test(the_hash_sees_order_and_every_bit_but_no_adjustment),
    };
    return cmocka_run_group_tests(tests, read_samplers, NULL);
}
