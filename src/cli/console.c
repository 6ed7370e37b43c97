#include "cli/console.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"

enum { BAR_CELLS = 20, BAR_LABEL_BYTES = 32, READ_BYTES = 1 << 16 };

#define BAR_INTERVAL_SECONDS 0.1

/* When the bar was last drawn, or 0 if it is not showing. */
static double bar_drawn_at;

void print_note(const char *format, ...)
{
    furl_error line;
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(line.message, sizeof line.message, format, arguments);
    va_end(arguments);
    error_set(&line, FURL_OK, "%s", line.message);
    clear_progress();
    (void)fprintf(stderr, "bitfurl: %s\n", line.message);
}

void print_warning(void *context, const char *message)
{
    (void)context;
    print_note("warning: %s", message);
}

bool show_progress(void *context, const char *what, uint64_t done_bytes, uint64_t total_bytes)
{
    (void)context;
    double now = clock_seconds();
    if (total_bytes > 0 && done_bytes >= total_bytes) {
        clear_progress();
    } else if (now - bar_drawn_at >= BAR_INTERVAL_SECONDS && isatty(STDERR_FILENO)) {
        furl_error label;
        error_set(&label, FURL_OK, "%.*s", BAR_LABEL_BYTES, what);
        int filled = total_bytes > 0 ? (int)((double)done_bytes / (double)total_bytes * BAR_CELLS) : 0;
        (void)fprintf(stderr, "\r%s [%-*.*s] %.0f of %.0f MB\033[K", label.message, BAR_CELLS, filled,
                      "####################", (double)done_bytes / 1e6, (double)total_bytes / 1e6);
        bar_drawn_at = now;
    }
    return true;
}

void clear_progress(void)
{
    if (bar_drawn_at > 0)
        (void)fputs("\r\033[K", stderr);
    bar_drawn_at = 0;
}

static furl_status flush_output(furl_error *error)
{
    if (fflush(stdout) != 0 || ferror(stdout))
        return fail(error, FURL_IO_ERROR, "cannot write to standard output: %s", strerror(errno));
    return FURL_OK;
}

/* The length of the C0 or C1 control character that starts the UTF-8 text, or 0. Tab and newline do not count. */
static size_t control_length(const unsigned char *text, size_t length)
{
    if ((text[0] < 0x20 && text[0] != '\n' && text[0] != '\t') || text[0] == 0x7f)
        return 1;
    return length > 1 && text[0] == 0xc2 && text[1] < 0xa0 ? 2 : 0;
}

furl_status print_untrusted(const char *text, size_t length, furl_error *error)
{
    bool is_terminal = isatty(STDOUT_FILENO);
    for (size_t at = 0; at < length;) {
        size_t skipped = is_terminal ? control_length((const unsigned char *)text + at, length - at) : 0;
        if (skipped == 0)
            (void)putchar_unlocked(text[at++]);
        at += skipped;
    }
    return flush_output(error);
}

furl_status print_json(json_t *value, furl_error *error)
{
    char *text = value ? json_dumps(value, JSON_REAL_PRECISION(7)) : NULL;
    json_decref(value);
    if (!text)
        return fail_memory(error, "the results");
    (void)puts(text);
    free(text);
    return flush_output(error);
}

json_t *json_hash(uint64_t hash)
{
    return json_sprintf("%016" PRIx64, hash);
}

json_t *json_figure(double value)
{
    return value > 0 && isfinite(value) ? json_real(value) : json_null();
}

furl_status read_standard_input(size_t limit_bytes, buffer *out, furl_error *error)
{
    for (size_t count = 1; count > 0;) {
        if (!buffer_reserve(out, READ_BYTES))
            return fail_memory(error, "standard input");
        count = fread(out->data + out->length, 1, READ_BYTES, stdin);
        out->length += count;
        out->data[out->length] = '\0';
        if (out->length > limit_bytes)
            return fail(error, FURL_TOO_LARGE, "standard input is past the limit of %zu MiB; give less at a time",
                        limit_bytes >> 20);
    }
    return ferror(stdin) ? fail(error, FURL_IO_ERROR, "cannot read standard input: %s", strerror(errno)) : FURL_OK;
}

int finish_command(furl_status status, furl_error *error)
{
    clear_progress();
    furl_status flushed = flush_output(status == FURL_OK ? error : NULL);
    if (status == FURL_OK && flushed == FURL_OK)
        return EXIT_SUCCESS;
    print_note("%s", error->message);
    return EXIT_FAILURE;
}
