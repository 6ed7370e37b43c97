#include "support/test.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

void fail_at(const char *file, int line, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    print_error("ERROR: ");
    vprint_error(format, arguments);
    print_error("\n");
    va_end(arguments);
    _fail(file, line);
    abort();
}

void skip_because(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    print_message("skipped: ");
    vprint_message(format, arguments);
    print_message("\n");
    va_end(arguments);
    skip();
    abort();
}

void *must_allocate(size_t count, size_t item_bytes)
{
    void *memory = calloc(count > 0 ? count : 1, item_bytes);
    if (!memory)
        fail_msg("out of memory for %zu items of %zu bytes", count, item_bytes);
    return memory;
}

void check_contains(const char *text, const char *part, const char *file, int line)
{
    if (!text || !strstr(text, part))
        fail_at(file, line, "\"%s\" does not contain \"%s\"", text ? text : "(null)", part);
}

void check_failure(furl_status returned, const furl_error *error, furl_status expected, const char *text,
                   const char *file, int line)
{
    if (returned == FURL_OK)
        fail_at(file, line, "the call succeeded, and should have failed with \"%s\"", text);
    if (returned != expected || error->status != expected)
        fail_at(file, line, "the call returned status %d and recorded %d, not %d: %s", returned, error->status,
                expected, error->message);
    if (strchr(error->message, '\n'))
        fail_at(file, line, "the message has more than one line: %s", error->message);
    check_contains(error->message, text, file, line);
}

void check_close(double actual, double expected, double tolerance, const char *file, int line)
{
    if (!(fabs(actual - expected) <= tolerance))
        fail_at(file, line, "%.9g is not within %.3g of %.9g", actual, tolerance, expected);
}
