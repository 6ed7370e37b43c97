/* tokenizer.json's "post_processor": the special tokens that go around a text. */
#ifndef FURL_TEXT_TOKENIZER_FRAMING_H
#define FURL_TEXT_TOKENIZER_FRAMING_H

#include "base/json.h"
#include "text/tokenizer.h"

/* Starts zeroed. */
typedef struct {
    token_list before;
    token_list after;
    size_t id_count; /* every id is below this */
    bool is_read;
} framing;

furl_status framing_read(framing *self, const json_t *part, size_t id_count, furl_error *error);
void framing_free(framing *self);

#endif
