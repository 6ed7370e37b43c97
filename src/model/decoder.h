/* The pre-norm decoder with rotary attention and a gated MLP, of which each family is a variant. */
#ifndef FURL_MODEL_DECODER_H
#define FURL_MODEL_DECODER_H

#include "base/error.h"
#include "model/config.h"
#include "plan/plan.h"

enum {
    DECODER_MAX_LAYERS = 1024,
    DECODER_MAX_HEADS = 1024,
    DECODER_MAX_WIDTH = 1 << 16,
    DECODER_MAX_MLP_WIDTH = 1 << 20,
    DECODER_MAX_VOCABULARY = 1 << 22,
    DECODER_MAX_CONTEXT = 1 << 24, /* past this, a float no longer holds every position */
};

#define DECODER_EMBEDDING_NAME "model.embed_tokens.weight"
#define DECODER_HEAD_NAME "lm_head.weight"

typedef struct {
    uint32_t vocabulary;
    uint32_t width;
    uint32_t mlp_width;
    uint32_t layers;
    uint32_t query_heads;
    uint32_t kv_heads; /* as a default, 0 means query_heads */
    uint32_t head_dim; /* as a default, 0 means width / query_heads */
    uint32_t context_limit;
    float norm_epsilon;
    bool tied; /* the head is the embedding */
    bool qkv_bias;
    bool output_bias;
    bool mlp_bias;
    bool qk_norm;
    plan_rope rope;
} decoder_shape;

/* Reads the fields that every family spells alike, over the defaults that are in `shape`. */
void decoder_read_shape(const config_fields *config, decoder_shape *shape);

/* Refuses a sliding window that any layer uses. Without layer_types, those are the layers from `first_windowed` on.
 * `window` is 0 for none. */
void decoder_refuse_windows(const config_fields *config, const decoder_shape *shape, uint32_t window,
                            uint32_t first_windowed);

furl_status decoder_build(const decoder_shape *shape, plan *out, furl_error *error);

#endif
