/* What Transformers does to a conversation before and after the template sees it. */
#ifndef FURL_TEXT_CHAT_TEMPLATE_REQUEST_H
#define FURL_TEXT_CHAT_TEMPLATE_REQUEST_H

#include <jansson.h>

#include "base/buffer.h"
#include "base/error.h"
#include "text/jinja/jinja.h"

/* `special_tokens` is an object of strings, each a variable unless the request has its own. Neither tree is changed. */
furl_status chat_request_render(const jinja_template *compiled, const json_t *special_tokens, const json_t *request,
                                buffer *out, furl_error *error);

#endif
