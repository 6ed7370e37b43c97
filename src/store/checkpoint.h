/* A model's named tensors, in however many files they lie. */
#ifndef FURL_STORE_CHECKPOINT_H
#define FURL_STORE_CHECKPOINT_H

#include <stddef.h>

#include "base/error.h"
#include "store/tensor.h"

enum { CHECKPOINT_MAX_SHARDS = 1000, CHECKPOINT_MAX_TENSORS = 500000, CHECKPOINT_MAX_INDEX_BYTES = 32 << 20 };

typedef struct checkpoint checkpoint;

/* `path` is one safetensors file, or a folder with model.safetensors or, failing that, model.safetensors.index.json.
 * Only headers are read. For weights of another kind (GGUF, PyTorch, a LoRA adapter) the error says what to do. */
furl_status checkpoint_open(const char *path, checkpoint **out, furl_error *error);

/* Accepts NULL. */
void checkpoint_close(checkpoint *weights);

/* In strcmp order of their names, and valid until it is closed. Read one with tensor_read. */
const tensor_info *checkpoint_tensors(const checkpoint *weights, size_t *count);

/* NULL if there is none of that name. */
const tensor_info *checkpoint_find(const checkpoint *weights, const char *name);

#endif
