/* Reading JSON as Python does, on top of Jansson. The caller releases each tree with json_decref. */
#ifndef FURL_BASE_JSON_H
#define FURL_BASE_JSON_H

#include <jansson.h>
#include <stddef.h>

#include "base/error.h"

/* Accepts any value at the top, "\u0000" in strings, and integers past 64 bits, which become reals. `name` is for
 * messages. */
furl_status json_parse(const char *text, size_t length, const char *name, json_t **out, furl_error *error);

/* Reads folder/name, which must hold an object. A missing file is FURL_NOT_FOUND. */
furl_status json_read_object(const char *folder, const char *name, size_t limit_bytes, json_t **out, furl_error *error);

#endif
