/* One prompt, and the tokens that follow it. engine/step.h makes them. */
#ifndef FURL_ENGINE_REQUEST_H
#define FURL_ENGINE_REQUEST_H

#include "engine/engine.h"
#include "engine/sampling.h"

typedef struct {
    sampling sample;
    uint32_t max_tokens; /* 0 to go on until the context is full */
    bool ignore_eos;
    int32_t extra_stop; /* a stop token besides the model's own, or a negative number */
    bool shares_kv;     /* see `sequence` */
    bool prompt_logits; /* call on_logits at every position of the prompt too */
    bool (*on_logits)(void *context, uint32_t position, const float *logits, size_t count);
    void *context;
} request_options;

typedef enum { REQUEST_LIVE, REQUEST_STOPPED, REQUEST_FULL, REQUEST_FAILED } request_state;

/* Outside src/engine, the fields are for reading. */
typedef struct {
    sequence line; /* first, so that a share's owner is the request. Its tokens are the prompt, then the reply. */
    engine *host;
    request_options options;
    sampler sample;
    uint32_t prompt_count;
    uint64_t logits_hash; /* a chain over every row that has picked */
    uint64_t *hashes;     /* the chain as it stood at each token of the reply */
    request_state state;
    bool is_scheduled; /* an ended request stays so until its batch's last round */
    furl_error failure;
} request;

/* Whether a prompt can run within this context. It needs no loaded weights, so a front end can ask first. */
furl_status request_check_prompt(const language_model *model, uint32_t context, const int32_t *prompt, size_t count,
                                 furl_error *error);

furl_status request_start(engine *host, const int32_t *prompt, size_t count, const request_options *options,
                          request **out, furl_error *error);

/* Cancels it too, if it is live. Accepts NULL. */
void request_free(request *self);

static inline uint32_t request_reply_count(const request *self)
{
    return self->line.length - self->prompt_count;
}

/* Adds one more hash to a chain, which starts at 0. The order matters. */
static inline uint64_t hash_chain(uint64_t chain, uint64_t next)
{
    return pick_mix(chain + 0x9e3779b97f4a7c15U) ^ next;
}

#endif
