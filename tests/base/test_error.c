#include <string.h>

#include "base/error.h"
#include "support/test.h"

static void fail_records_and_returns_the_status(void **state)
{
    (void)state;
    furl_error error;
    assert_int_equal(fail(&error, FURL_TOO_LARGE, "%s has %d", "it", 3), FURL_TOO_LARGE);
    assert_int_equal(error.status, FURL_TOO_LARGE);
    assert_string_equal(error.message, "it has 3");
    assert_fails(fail_memory(&error, "the weights"), &error, FURL_OUT_OF_MEMORY, "the weights");
}

static void a_null_error_is_accepted(void **state)
{
    (void)state;
    error_prefix(NULL, "context");
    assert_int_equal(fail(NULL, FURL_BAD_FILE, "text"), FURL_BAD_FILE);
}

static void control_characters_become_spaces(void **state)
{
    (void)state;
    furl_error error;
    error_set(&error, FURL_BAD_FILE, "%s", "a\nb\r\x1b[2J\x7f\té");
    assert_string_equal(error.message, "a b  [2J  é");
}

static void prefixes_nest_and_keep_the_status_and_any_percent_signs(void **state)
{
    (void)state;
    furl_error error;
    error_set(&error, FURL_UNSUPPORTED, "%s", "100%s");
    error_prefix(&error, "layer %d", 2);
    error_prefix(&error, "%s", "a%n\n.json");
    assert_int_equal(error.status, FURL_UNSUPPORTED);
    assert_string_equal(error.message, "a%n .json: layer 2: 100%s");
}

static void a_long_message_is_cut_between_characters(void **state)
{
    (void)state;
    const char *wide = "\xf0\x9f\x98\x80";
    for (size_t lead = 0; lead < 4; lead++) {
        char text[2048] = {0};
        memset(text, 'x', lead);
        for (size_t i = 0; i < 2000; i++)
            text[lead + i] = wide[i % 4];
        furl_error errors[2];
        error_set(&errors[0], FURL_BAD_FILE, "%s", text);
        error_set(&errors[1], FURL_BAD_FILE, "cause");
        error_prefix(&errors[1], "%s", text);
        for (size_t i = 0; i < 2; i++) {
            size_t length = strlen(errors[i].message);
            assert_in_range(length, sizeof errors[i].message - 5, sizeof errors[i].message - 1);
            assert_int_equal((length - lead) % 4, 0);
            assert_memory_equal(errors[i].message, text, length);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(fail_records_and_returns_the_status),
        cmocka_unit_test(a_null_error_is_accepted),
        cmocka_unit_test(control_characters_become_spaces),
        cmocka_unit_test(prefixes_nest_and_keep_the_status_and_any_percent_signs),
        cmocka_unit_test(a_long_message_is_cut_between_characters),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
