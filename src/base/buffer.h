/* Growing memory: a run of bytes, and arrays of any type. Each call returns false, and changes nothing, when out of
 * memory. */
#ifndef FURL_BASE_BUFFER_H
#define FURL_BASE_BUFFER_H

#include <stdbool.h>
#include <stddef.h>

/* Starts zeroed. Once anything has been appended, even nothing, data[length] is a NUL. */
typedef struct {
    char *data;
    size_t length;
    size_t capacity;
} buffer;

/* Makes room for `more` bytes and the NUL after them. */
bool buffer_reserve(buffer *out, size_t more);
bool buffer_append(buffer *out, const void *bytes, size_t count);
bool buffer_append_text(buffer *out, const char *text);
bool buffer_printf(buffer *out, const char *format, ...) __attribute__((format(printf, 2, 3)));
void buffer_free(buffer *out);

/* Makes a malloc'd array hold at least `count` items. `array` is the address of the pointer to it. */
bool array_reserve(void *array, size_t *capacity, size_t count, size_t item_bytes);

#endif
