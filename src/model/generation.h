/* How a model's authors mean it to be sampled, and where it stops. */
#ifndef FURL_MODEL_GENERATION_H
#define FURL_MODEL_GENERATION_H

#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"

enum { GENERATION_MAX_STOP_TOKENS = 64 };

/* A field that the files leave out has Transformers' default, given here. */
typedef struct {
    bool do_sample;           /* false: greedy, unless the user asks for a temperature */
    float temperature;        /* 1 */
    uint32_t top_k;           /* 50; 0 for no limit */
    float top_p;              /* 1 */
    float min_p;              /* 0 */
    float repetition_penalty; /* 1; it applies to greedy decoding too */
    uint32_t stop_token_count;
    int32_t stop_tokens[GENERATION_MAX_STOP_TOKENS]; /* eos_token_id of both files, each once */
} generation_defaults;

struct json_t;

/* From the trees of config.json and generation_config.json. The second may be NULL, and then the first gives all. */
furl_status generation_defaults_read(const struct json_t *config, const struct json_t *generation,
                                     generation_defaults *out, furl_error *error);

#endif
