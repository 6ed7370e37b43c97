#include "base/json.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/buffer.h"
#include "base/file.h"

static size_t string_end(const char *text, size_t length, size_t at)
{
    for (at++; at < length && text[at] != '"'; at++)
        at += text[at] == '\\';
    return at < length ? at + 1 : length;
}

static bool is_number_byte(char c)
{
    return (c >= '0' && c <= '9') || c == '-' || c == '+' || c == '.' || c == 'e' || c == 'E';
}

/* `number` ends at a NUL. */
static bool is_oversized_integer(const char *number)
{
    char *end;
    errno = 0;
    (void)strtoll(number, &end, 10);
    return errno == ERANGE && *end == '\0';
}

/* Copies the text, adding ".0" to each integer that Jansson would reject. */
static bool widen_integers(const char *text, size_t length, buffer *out)
{
    for (size_t at = 0, end; at < length; at = end) {
        bool number = is_number_byte(text[at]);
        end = text[at] == '"' ? string_end(text, length, at) : at + 1;
        while (number && end < length && is_number_byte(text[end]))
            end++;
        size_t start = out->length;
        if (!buffer_append(out, text + at, end - at))
            return false;
        if (number && is_oversized_integer(out->data + start) && !buffer_append_text(out, ".0"))
            return false;
    }
    return true;
}

furl_status json_parse(const char *text, size_t length, const char *name, json_t **out, furl_error *error)
{
    static const char git_lfs[] = "version https://git-lfs";
    *out = NULL;
    if (length >= strlen(git_lfs) && memcmp(text, git_lfs, strlen(git_lfs)) == 0)
        return fail(error, FURL_BAD_FILE, "%s is a Git LFS pointer, not the file itself; run `git lfs pull`", name);

    const size_t flags = JSON_DECODE_ANY | JSON_ALLOW_NUL;
    json_error_t problem;
    *out = json_loadb(length > 0 ? text : "", length, flags, &problem);
    if (!*out && json_error_code(&problem) == json_error_numeric_overflow) {
        buffer widened = {0};
        bool copied = widen_integers(text, length, &widened);
        if (copied)
            *out = json_loadb(widened.data, widened.length, flags, &problem);
        buffer_free(&widened);
        if (!copied)
            return fail_memory(error, name);
    }
    if (*out)
        return FURL_OK;
    /* Jansson leaves no message when most of its allocations fail. */
    if (problem.text[0] == '\0' || json_error_code(&problem) == json_error_out_of_memory)
        return fail_memory(error, name);
    return fail(error, FURL_BAD_FILE, "%s is not valid JSON: line %d, column %d: %s", name, problem.line,
                problem.column, problem.text);
}

furl_status json_read_object(const char *folder, const char *name, size_t limit_bytes, json_t **out, furl_error *error)
{
    *out = NULL;
    char *path = path_join(folder, name);
    if (!path)
        return fail_memory(error, name);
    buffer text = {0};
    furl_status status = file_read(path, limit_bytes, &text, error);
    if (status == FURL_OK)
        status = json_parse(text.data, text.length, path, out, error);
    if (status == FURL_OK && !json_is_object(*out)) {
        json_decref(*out);
        *out = NULL;
        status = fail(error, FURL_BAD_FILE, "%s must hold a JSON object", path);
    }
    buffer_free(&text);
    free(path);
    return status;
}
