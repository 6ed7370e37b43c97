/* Writes the files of a model. In the JSON given here, ' stands for ". */
#ifndef FURL_TESTS_SUPPORT_STORED_H
#define FURL_TESTS_SUPPORT_STORED_H

#include <stddef.h>

#include "support/files.h"

/* `json` is a printf format. */
test_path write_test_json(const char *folder, const char *name, const char *json, ...)
    __attribute__((format(printf, 3, 4)));

/* The header's length, the header as it is, and the data. */
test_path write_test_safetensors(const char *folder, const char *name, const char *header, const void *data,
                                 size_t data_bytes);

#endif
