#include <stdlib.h>

#include "base/checked.h"
#include "engine/exactness.h"
#include "support/test.h"

static void different_logits_are_a_breach_only_where_the_arithmetic_was_the_same(void **state)
{
    (void)state;
    static const struct {
        run_record second;
        bool is_breach;
    } cases[] = {
        {{1, WEIGHTS_BF16, "loop", .logits_hash = 7}, false},
        {{1, WEIGHTS_BF16, "loop", .logits_hash = 8}, true},
        {{1, WEIGHTS_PACKED, "loop", .logits_hash = 8}, true},
        {{2, WEIGHTS_BF16, "loop", .logits_hash = 8}, false},
        {{1, WEIGHTS_BF16, "graph", .logits_hash = 8}, false},
        {{1, WEIGHTS_BF16, "loop", .knob_setting = 1, .logits_hash = 8}, false},
        {{1, WEIGHTS_BF16, "loop", .is_tuned = true, .logits_hash = 8}, false},
        {{1, WEIGHTS_BF16, "loop", .knob_setting = 1, .is_tuned = true, .reproducible = true, .logits_hash = 8}, true},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        run_history history = {0};
        run_record first = {1, WEIGHTS_PACKED, "loop", .reproducible = cases[i].second.reproducible, .logits_hash = 7};
        assert_true(run_history_add(&history, &first) && run_history_add(&history, &cases[i].second));
        assert_int_equal(history.breach.status != FURL_OK, cases[i].is_breach);
        free(history.runs);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(different_logits_are_a_breach_only_where_the_arithmetic_was_the_same),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
