/* The families that bitfurl runs. A new one is a file in model/families, a line here and a line in family.c. */
#ifndef FURL_MODEL_FAMILY_H
#define FURL_MODEL_FAMILY_H

#include "model/config.h"
#include "model/decoder.h"

typedef struct {
    const char *model_type;
    const char *architecture;
    /* Fills all of `shape`, with the defaults of Transformers' config class where the config is silent. */
    void (*read)(const config_fields *config, decoder_shape *shape);
} model_family;

extern const model_family llama_family;
extern const model_family qwen2_family;
extern const model_family qwen3_family;

/* Returns NULL, with the failure in `config`, for a model of no known family and for a quantized one. */
const model_family *family_find(const config_fields *config);

/* What Qwen3 keeps from Qwen2. `head_dim` is the default. */
void qwen_read_common(const config_fields *config, uint32_t head_dim, decoder_shape *shape);

#endif
