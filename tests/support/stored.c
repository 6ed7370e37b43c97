#include "support/stored.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "support/test.h"

static void swap_quotes(char *text, size_t length)
{
    for (size_t i = 0; i < length; i++)
        if (text[i] == '\'')
            text[i] = '"';
}

test_path write_test_json(const char *folder, const char *name, const char *json, ...)
{
    char *text;
    va_list arguments;
    va_start(arguments, json);
    int length = vasprintf(&text, json, arguments);
    va_end(arguments);
    assert_true(length >= 0);
    swap_quotes(text, (size_t)length);
    test_path path = write_test_text(folder, name, text);
    free(text);
    return path;
}

test_path write_test_safetensors(const char *folder, const char *name, const char *header, const void *data,
                                 size_t data_bytes)
{
    uint64_t header_bytes = strlen(header);
    buffer file = {0};
    assert_true(buffer_append(&file, &header_bytes, sizeof header_bytes) && buffer_append_text(&file, header) &&
                buffer_append(&file, data, data_bytes));
    swap_quotes(file.data + sizeof header_bytes, header_bytes);
    test_path path = write_test_file(folder, name, file.data, file.length);
    buffer_free(&file);
    return path;
}
