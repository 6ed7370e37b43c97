#include "base/buffer.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/checked.h"

bool array_reserve(void *array, size_t *capacity, size_t count, size_t item_bytes)
{
    if (count <= *capacity)
        return true;
    size_t grown = max_size(max_size(count, 8), *capacity + *capacity / 2);
    size_t bytes;
    if (!checked_multiply(grown, item_bytes, &bytes))
        return false;
    void *items;
    memcpy(&items, array, sizeof items);
    items = realloc(items, bytes);
    if (!items)
        return false;
    memcpy(array, &items, sizeof items);
    *capacity = grown;
    return true;
}

bool buffer_reserve(buffer *out, size_t more)
{
    size_t needed;
    return checked_add(out->length + 1, more, &needed) && array_reserve(&out->data, &out->capacity, needed, 1);
}

bool buffer_append(buffer *out, const void *bytes, size_t count)
{
    if (!buffer_reserve(out, count))
        return false;
    if (count > 0)
        memcpy(out->data + out->length, bytes, count);
    out->length += count;
    out->data[out->length] = '\0';
    return true;
}

bool buffer_append_text(buffer *out, const char *text)
{
    return buffer_append(out, text, strlen(text));
}

bool buffer_printf(buffer *out, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    if (length < 0 || !buffer_reserve(out, (size_t)length))
        return false;
    va_start(arguments, format);
    (void)vsnprintf(out->data + out->length, (size_t)length + 1, format, arguments);
    va_end(arguments);
    out->length += (size_t)length;
    return true;
}

void buffer_free(buffer *out)
{
    free(out->data);
    *out = (buffer){0};
}
