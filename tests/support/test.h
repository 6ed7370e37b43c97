/* What every C test includes: cmocka, and assertions about statuses and floats. */
#ifndef FURL_TESTS_SUPPORT_TEST_H
#define FURL_TESTS_SUPPORT_TEST_H

#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

/* cmocka has a `fail` of its own. Ours stays, for tests that stand in for a callee; fail a test with fail_msg. */
#pragma push_macro("fail")
#undef fail
#include <cmocka.h>
#undef fail
#pragma pop_macro("fail")

_Noreturn void fail_at(const char *file, int line, const char *format, ...) __attribute__((format(printf, 3, 4)));
#undef fail_msg
#define fail_msg(...) fail_at(__FILE__, __LINE__, __VA_ARGS__)

/* Prints the reason, and skips the running test. */
_Noreturn void skip_because(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* cmocka's own forms do not tell the compiler or the analyzer that a failure ends the test. */
#undef assert_true
#define assert_true(condition) ((condition) ? (void)0 : fail_msg("false: %s", #condition))
#undef assert_non_null
#define assert_non_null(pointer) ((pointer) != NULL ? (void)0 : fail_msg("NULL: %s", #pointer))

/* `error` is the furl_error * that the call was given. A failure shows its message. */
#define assert_ok(call, error)                                                                                         \
    ((call) == FURL_OK ? (void)0 : fail_msg("%s failed: %s", #call, (const char *)(error)->message))

/* The call fails with `status`, and leaves it in `error` with a one-line message that contains `text`. */
#define assert_fails(call, error, status, text) check_failure(call, error, status, text, __FILE__, __LINE__)

#define assert_contains(text, part) check_contains(text, part, __FILE__, __LINE__)

/* A NaN on either side fails. */
#define assert_close(actual, expected, tolerance) check_close(actual, expected, tolerance, __FILE__, __LINE__)

/* Zeroed, and never NULL. Release it with free. */
void *must_allocate(size_t count, size_t item_bytes) __attribute__((malloc, returns_nonnull));

void check_failure(furl_status returned, const furl_error *error, furl_status expected, const char *text,
                   const char *file, int line);
void check_contains(const char *text, const char *part, const char *file, int line);
void check_close(double actual, double expected, double tolerance, const char *file, int line);

#endif
