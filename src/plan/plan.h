/* A model's forward pass as plain data: a flat list of fused steps over numbered buffers and weights.
 * backend/ref is the definition of each step's arithmetic. */
#ifndef FURL_PLAN_PLAN_H
#define FURL_PLAN_PLAN_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* An index into one of the plan's arrays. */
typedef int32_t plan_id;

enum { PLAN_NONE = -1, PLAN_MAX_PARTS = 3, PLAN_MAX_GROUPS = 4, PLAN_MAX_HEAD_DIM = 256 };

/* A BF16 tensor of the checkpoint. A vector has one column. */
typedef struct {
    char *name;
    uint32_t rows;
    uint32_t cols;
} plan_tensor;

/* A matrix or a vector as a step sees it: one tensor, or several of one width joined by rows. */
typedef struct {
    uint32_t rows;
    uint32_t cols;
    uint32_t part_count;
    plan_id parts[PLAN_MAX_PARTS]; /* tensors */
    bool interleaved;              /* two parts of one height take turns, row by row; otherwise parts are stacked */
} plan_weight;

/* Holds `width` floats for each row of the batch. */
typedef struct {
    uint32_t width;
} plan_buffer;

/* Layers whose KV has one shape and one lifetime, and so one page table. A page holds all of the group's layers. */
typedef struct {
    uint32_t layers;
    uint32_t kv_heads;
    uint32_t head_dim; /* even */
} plan_group;

/* Dimensions i and i + pair_count of a head turn together, by the float product position * frequencies[i]. */
typedef struct {
    uint32_t pair_count; /* head_dim / 2 */
    float frequencies[PLAN_MAX_HEAD_DIM / 2];
} plan_rope;

typedef enum { STEP_EMBED, STEP_LINEAR, STEP_ROPE_KV, STEP_ATTEND, STEP_PICK } step_kind;

typedef enum {
    LINEAR_STORE,     /* output = y */
    LINEAR_ADD,       /* output += y */
    LINEAR_GATE_SILU, /* output[i] = silu(y[2i]) * y[2i + 1] */
} linear_finish;

/* output = the matrix's row for the token. */
typedef struct {
    plan_id matrix;
} embed_step;

/* y = matrix * rms_norm(input) + bias. The input and output are different buffers. */
typedef struct {
    plan_id matrix;
    plan_id norm; /* a vector of gains, or PLAN_NONE for no norm */
    float norm_epsilon;
    plan_id bias; /* a vector, or PLAN_NONE */
    linear_finish finish;
    bool picked_only; /* runs on the rows that pick; its output has one row for each of them, in order */
} linear_step;

/* The input holds the query heads, then the key heads, then the value heads.
 * ROPE_KV norms and turns queries and keys, leaves the queries in place, and stores keys and values as BF16.
 * ATTEND follows it at once, with the same fields, and writes one head for each query head. A row attends to every
 * position of its sequence up to its own. Query head h uses KV head h / (query_heads / kv_heads). */
typedef struct {
    plan_id group;
    uint32_t layer; /* within the group */
    uint32_t query_heads;
    plan_id rope;
    plan_id query_norm; /* vectors of head_dim gains, or PLAN_NONE */
    plan_id key_norm;
    float norm_epsilon;
    float scale; /* of the scores */
} attention_step;

/* PICK has no fields of its own. Its input is the logits, from a picked_only LINEAR; see plan/pick.h. */
typedef struct {
    step_kind kind;
    plan_id input; /* buffers, or PLAN_NONE */
    plan_id output;
    union {
        embed_step embed;
        linear_step linear;
        attention_step attention;
    };
} plan_step;

/* Starts zeroed, and is filled through plan/build.h. It begins with EMBED, and ends with the head and PICK. */
typedef struct {
    plan_step *steps;
    plan_tensor *tensors;
    plan_weight *matrices; /* a tied embedding is one matrix that two steps name */
    plan_weight *vectors;
    plan_buffer *buffers;
    plan_rope *ropes;
    plan_group groups[PLAN_MAX_GROUPS];
    size_t step_count;
    size_t tensor_count;
    size_t matrix_count;
    size_t vector_count;
    size_t buffer_count;
    size_t rope_count;
    size_t group_count;
} plan;

void plan_free(plan *model);

/* In matrices and vectors together. */
uint64_t plan_parameter_count(const plan *model);

size_t plan_kv_bytes_per_token(const plan_group *group);

/* The width of the logits. */
uint32_t plan_vocabulary(const plan *model);

#endif
