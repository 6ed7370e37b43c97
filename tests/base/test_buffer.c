#include <stdlib.h>

#include "base/buffer.h"
#include "support/test.h"

static void appending_nothing_gives_an_empty_string(void **state)
{
    (void)state;
    buffer text = {0};
    assert_true(buffer_append(&text, NULL, 0));
    assert_string_equal(text.data, "");
    buffer_free(&text);
    assert_null(text.data);
    assert_int_equal(text.length + text.capacity, 0);
}

static void bytes_survive_growth_and_end_in_a_nul(void **state)
{
    (void)state;
    buffer bytes = {0};
    for (size_t i = 0; i < 5000; i++) {
        assert_true(buffer_append(&bytes, &(unsigned char){(unsigned char)i}, 1));
        assert_true(bytes.length == i + 1 && bytes.capacity > bytes.length && bytes.data[bytes.length] == '\0');
    }
    for (size_t i = 0; i < 5000; i++)
        assert_int_equal((unsigned char)bytes.data[i], i % 256);
    buffer_free(&bytes);
}

static void printf_appends_text_of_any_length(void **state)
{
    (void)state;
    buffer text = {0};
    assert_true(buffer_append_text(&text, "a"));
    assert_true(buffer_printf(&text, "%s=%3000d", "b", 42));
    assert_int_equal(text.length, 3003);
    assert_memory_equal(text.data, "ab=  ", 5);
    assert_string_equal(text.data + 3000, " 42");
    buffer_free(&text);
}

static void a_size_that_overflows_changes_nothing(void **state)
{
    (void)state;
    buffer text = {0};
    assert_true(buffer_append_text(&text, "kept"));
    buffer before = text;
    assert_false(buffer_reserve(&text, SIZE_MAX - 4));
    assert_memory_equal(&text, &before, sizeof text);
    assert_string_equal(text.data, "kept");
    buffer_free(&text);

    uint64_t *items = NULL;
    size_t capacity = 0;
    assert_false(array_reserve(&items, &capacity, SIZE_MAX / 8 + 1, sizeof *items));
    assert_true(items == NULL && capacity == 0);
}

static void an_array_grows_geometrically(void **state)
{
    (void)state;
    uint64_t *items = NULL;
    size_t capacity = 0;
    size_t growths = 0;
    for (size_t i = 0; i < 100000; i++) {
        growths += i == capacity;
        assert_true(array_reserve(&items, &capacity, i + 1, sizeof *items) && capacity > i);
        items[i] = i * i;
    }
    assert_in_range(growths, 1, 30);
    assert_int_equal(items[777], 777 * 777);
    free(items);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(appending_nothing_gives_an_empty_string),
        cmocka_unit_test(bytes_survive_growth_and_end_in_a_nul),
        cmocka_unit_test(printf_appends_text_of_any_length),
        cmocka_unit_test(a_size_that_overflows_changes_nothing),
        cmocka_unit_test(an_array_grows_geometrically),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
