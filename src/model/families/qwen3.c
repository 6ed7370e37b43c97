/* Dense Qwen3: each query and key head is normed before it is turned. */
#include "model/family.h"

static void read_qwen3(const config_fields *config, decoder_shape *shape)
{
    qwen_read_common(config, 128, shape);
    shape->qkv_bias = config_flag(config, "attention_bias", false);
    shape->output_bias = shape->qkv_bias;
    shape->qk_norm = true;
}

const model_family qwen3_family = {.model_type = "qwen3", .architecture = "Qwen3ForCausalLM", .read = read_qwen3};
