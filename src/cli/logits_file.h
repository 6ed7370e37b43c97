/* `run --logits`: a safetensors file of one float32 tensor, written a row at a time. */
#ifndef FURL_CLI_LOGITS_FILE_H
#define FURL_CLI_LOGITS_FILE_H

#include <stdbool.h>
#include <stdint.h>

#include "engine/draft_file.h"

/* Starts zeroed, and is released by draft_close. */
typedef struct {
    draft_file file;
    size_t rows;
    size_t width;
} logits_file;

furl_status logits_file_open(logits_file *self, const char *path, furl_error *error);

/* An on_logits callback, whose context is the logits_file. It returns false once a write has failed. */
bool logits_file_add(void *context, uint32_t position, const float *logits, size_t count);

furl_status logits_file_commit(logits_file *self, furl_error *error);

#endif
