/* The standard streams. Results go to standard output, and everything else to standard error. */
#ifndef FURL_CLI_CONSOLE_H
#define FURL_CLI_CONSOLE_H

#include <jansson.h>
#include <stdint.h>

#include "base/buffer.h"
#include "base/error.h"

/* One line on standard error, with control characters made harmless. */
void print_note(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Callbacks for the library. Neither uses its context. The bar shows only on a terminal. */
void print_warning(void *context, const char *message);
bool show_progress(void *context, const char *what, uint64_t done_bytes, uint64_t total_bytes);
void clear_progress(void);

/* Writes and flushes text from a model or its files. A terminal is spared the control characters that drive it. */
furl_status print_untrusted(const char *text, size_t length, furl_error *error);

/* Prints one line and releases the value. NULL stands for having run out of memory. */
furl_status print_json(json_t *value, furl_error *error);

/* Sixteen hex digits. */
json_t *json_hash(uint64_t hash);

/* Null where there is no figure, which is to say not above 0 or not finite. */
json_t *json_figure(double value);

/* Appends all of standard input, and leaves out->data set. */
furl_status read_standard_input(size_t limit_bytes, buffer *out, furl_error *error);

/* Flushes the results, prints the error if there is one, and returns the exit code. */
int finish_command(furl_status status, furl_error *error);

#endif
