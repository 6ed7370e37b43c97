#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/checked.h"
#include "base/file.h"
#include "support/files.h"
#include "support/test.h"

static void joining_puts_one_slash_between(void **state)
{
    (void)state;
    const char *cases[][2] = {{"a", "a/b"}, {"a/", "a/b"}, {"/", "/b"}, {"", "b"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        char *path = path_join(cases[i][0], "b");
        assert_string_equal(path, cases[i][1]);
        free(path);
    }
}

static void kinds_of_path_are_told_apart_through_links(void **state)
{
    (void)state;
    test_path folder = temp_folder();
    test_path file = write_test_text(folder.text, "file", "");
    test_path link = test_path_join(folder.text, "link");
    assert_int_equal(symlink("file", link.text), 0);
    assert_true(path_is_folder(folder.text) && !path_is_file(folder.text));
    assert_true(path_is_file(link.text) && !path_is_folder(link.text));
    assert_int_equal(unlink(file.text), 0);
    assert_true(!path_is_file(link.text) && !path_is_folder(link.text));
}

static void reading_appends_every_byte(void **state)
{
    (void)state;
    test_path folder = temp_folder();
    buffer bytes = {0};
    furl_error error;
    assert_ok(file_read(write_test_text(folder.text, "empty", "").text, 0, &bytes, &error), &error);
    assert_string_equal(bytes.data, "");
    test_path file = write_test_file(folder.text, "file", "a\0\xff", 3);
    assert_ok(file_read(file.text, 3, &bytes, &error), &error);
    assert_ok(file_read(file.text, 3, &bytes, &error), &error);
    assert_int_equal(bytes.length, 6);
    assert_memory_equal(bytes.data, ((const uint8_t[]){'a', 0, 0xff, 'a', 0, 0xff, 0}), 7);
    buffer_free(&bytes);
}

static void what_cannot_be_read_is_refused_by_name(void **state)
{
    (void)state;
    test_path folder = temp_folder();
    test_path file = write_test_text(folder.text, "file", "four");
    test_path fifo = test_path_join(folder.text, "fifo");
    test_path loop = test_path_join(folder.text, "loop");
    assert_int_equal(mkfifo(fifo.text, 0600), 0);
    assert_int_equal(symlink("loop", loop.text), 0);
    buffer bytes = {0};
    furl_error error;
    assert_fails(file_read(file.text, 3, &bytes, &error), &error, FURL_TOO_LARGE, "file has 4 bytes");
    assert_fails(file_read(test_path_join(folder.text, "gone").text, 9, &bytes, &error), &error, FURL_NOT_FOUND,
                 "gone");
    assert_fails(file_read(test_path_join(file.text, "in").text, 9, &bytes, &error), &error, FURL_NOT_FOUND, "file/in");
    assert_fails(file_read(folder.text, 9, &bytes, &error), &error, FURL_BAD_FILE, "not a regular file");
    assert_fails(file_read(fifo.text, 9, &bytes, &error), &error, FURL_BAD_FILE, "fifo is not a regular file");
    assert_fails(file_read(loop.text, 9, &bytes, &error), &error, FURL_IO_ERROR, "loop");
    assert_null(bytes.data);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(joining_puts_one_slash_between),
        cmocka_unit_test(kinds_of_path_are_told_apart_through_links),
        cmocka_unit_test(reading_appends_every_byte),
        cmocka_unit_test(what_cannot_be_read_is_refused_by_name),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
