/* Little plans built by hand, with seeded weights. */
#ifndef FURL_TESTS_CONFORMANCE_TOY_H
#define FURL_TESTS_CONFORMANCE_TOY_H

#include "plan/build.h"
#include "plan/weights.h"
#include "support/random.h"

enum { TOY_MAX_TENSORS = 64 };

typedef enum {
    FILL_NORMAL,
    FILL_ZERO,
    FILL_CONSTANT,
    FILL_WIDE,    /* magnitudes spread evenly over 40 octaves */
    FILL_AWKWARD, /* neighbouring tiles differ in mode, and in patches from none to over a hundred */
} fill_kind;

/* Starts zeroed. `model` is valid after toy_finish, and the weights may be changed until it is loaded. */
typedef struct {
    plan_builder builder;
    plan model;
    rng random;
    uint16_t *tensors[TOY_MAX_TENSORS];
    uint32_t vocabulary;
    plan_id embedding; /* a matrix */
    plan_id head;      /* a matrix */
    plan_id hidden;    /* the buffer that EMBED writes */
    plan_id logits;
    plan_id qkv; /* this, `attended` and `rope` serve every layer; 0 before the first */
    plan_id attended;
    plan_id rope;
} toy;

typedef struct {
    uint32_t rows; /* of the matrix */
    fill_kind fill;
    linear_finish finish; /* LINEAR_ADD adds to `hidden` */
    bool norm;
    bool bias;
    plan_id output; /* a buffer to use again, or 0 for a new one */
} toy_linear;

typedef struct {
    uint32_t query_heads;
    uint32_t kv_heads;
    uint32_t head_dim;
    bool norms; /* of queries and keys */
    bool bias;
} toy_heads;

typedef struct {
    uint32_t vocabulary;
    uint32_t width;
    uint32_t mlp_width;
    uint32_t layers;
    toy_heads heads;
    fill_kind fill;
    bool tied;
    bool group_for_each_layer; /* rather than one KV group for all */
} toy_decoder;

void toy_add_embed(toy *self, uint32_t vocabulary, uint32_t width, fill_kind fill);

/* Both return the buffer that they write. Attention includes the product that makes its heads from `hidden`. */
plan_id toy_add_linear(toy *self, plan_id input, toy_linear linear);
plan_id toy_add_attention(toy *self, toy_heads heads, fill_kind fill, plan_id group, uint32_t layer);
plan_id toy_add_group(toy *self, toy_heads heads, uint32_t layers);

/* Adds the head, of which `rows` and `finish` are ignored, and PICK. */
void toy_finish(toy *self, plan_id input, toy_linear head);

/* All of the above, as a real model has them. */
void toy_make_decoder(toy *self, const toy_decoder *shape);

/* The [rows][cols] weights of a finished toy's `embedding` or `head`. */
uint16_t *toy_weights(const toy *self, plan_id matrix);

/* Scripts never use the last token. This makes its embedding NaNs, and returns it. */
int32_t toy_poison_last_token(toy *self);

tensor_reader toy_reader(toy *self);
void toy_free(toy *self);

/* In fill.c. The weights have an RMS of about `scale`. */
void fill_weights(uint16_t *out, uint32_t rows, uint32_t cols, fill_kind fill, float scale, rng *random);

#endif
