#include "text/tokenizer/normal_form.h"

#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

/* U+FDFA decomposes into the most characters. */
enum { LONGEST_DECOMPOSITION = 18, COMBINING_CLASSES = 256, HANGUL_TRAILING_BASE = 0x11a7 };

typedef struct {
    int32_t *items;
    size_t count;
    size_t capacity;
} character_list;

static int combining_class(int32_t character)
{
    return utf8proc_get_property(character)->combining_class;
}

static bool decompose(normal_form form, slice text, character_list *list)
{
    utf8proc_option_t options = UTF8PROC_DECOMPOSE | (form.compatible ? UTF8PROC_COMPAT : 0);
    list->count = 0;
    for (size_t at = 0; at < text.length;) {
        if (!array_reserve(&list->items, &list->capacity, list->count + LONGEST_DECOMPOSITION, sizeof *list->items))
            return false;
        list->count += (size_t)utf8proc_decompose_char(character_next(text, &at), list->items + list->count,
                                                       LONGEST_DECOMPOSITION, options, NULL);
    }
    return true;
}

/* A stable counting sort by combining class. */
static bool sort_marks(int32_t *marks, size_t count)
{
    int32_t *sorted = malloc(count * sizeof *sorted);
    if (!sorted)
        return false;
    size_t starts[COMBINING_CLASSES + 1] = {0};
    for (size_t i = 0; i < count; i++)
        starts[combining_class(marks[i]) + 1]++;
    for (size_t i = 1; i < COMBINING_CLASSES; i++)
        starts[i] += starts[i - 1];
    for (size_t i = 0; i < count; i++)
        sorted[starts[combining_class(marks[i])]++] = marks[i];
    memcpy(marks, sorted, count * sizeof *sorted);
    free(sorted);
    return true;
}

static bool order_marks(character_list *list)
{
    for (size_t start = 0, end; start < list->count; start = end + 1) {
        bool ordered = true;
        int previous = 0;
        for (end = start; end < list->count; end++) {
            int current = combining_class(list->items[end]);
            if (current == 0)
                break;
            ordered &= current >= previous;
            previous = current;
        }
        if (!ordered && !sort_marks(list->items + start, end - start))
            return false;
    }
    return true;
}

/* Composing stops before each U+11A7, a vowel that utf8proc 2.8 would swallow into the syllable before it. */
static bool write_characters(normal_form form, character_list *list, buffer *out)
{
    for (size_t start = 0, end; start < list->count; start = end) {
        for (end = start + 1; end < list->count && list->items[end] != HANGUL_TRAILING_BASE;)
            end++;
        utf8proc_ssize_t count = (utf8proc_ssize_t)(end - start);
        if (form.composed)
            count = utf8proc_normalize_utf32(list->items + start, count, UTF8PROC_COMPOSE | UTF8PROC_STABLE);
        for (utf8proc_ssize_t i = 0; i < count; i++)
            if (!character_append(out, list->items[start + (size_t)i]))
                return false;
    }
    return true;
}

/* ASCII is copied as it is, but for a last character that a following mark may join. */
bool normal_form_append(normal_form form, slice text, buffer *out)
{
    character_list list = {0};
    bool good = true;
    for (size_t at = 0, end; good && at < text.length; at = end) {
        size_t start = at;
        while (start < text.length && (uint8_t)text.data[start] < 0x80)
            start++;
        for (end = start; end < text.length && (uint8_t)text.data[end] >= 0x80;)
            end++;
        start -= start > at;
        good = buffer_append(out, text.data + at, start - at) &&
               decompose(form, slice_between(text, start, end), &list) && order_marks(&list) &&
               write_characters(form, &list, out);
    }
    free(list.items);
    return good;
}
