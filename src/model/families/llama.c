/* Llama 1 to 3, and the many models in their layout, such as SmolLM2 and TinyLlama. */
#include "model/family.h"

static void read_llama(const config_fields *config, decoder_shape *shape)
{
    *shape = (decoder_shape){
        .vocabulary = 32000,
        .width = 4096,
        .mlp_width = 11008,
        .layers = 32,
        .query_heads = 32,
        .context_limit = 2048,
        .norm_epsilon = 1e-6F,
    };
    decoder_read_shape(config, shape);
    shape->qkv_bias = config_flag(config, "attention_bias", false);
    shape->output_bias = shape->qkv_bias;
    shape->mlp_bias = config_flag(config, "mlp_bias", false);
    /* The family has no window, but Transformers' KV cache obeys one in any config. */
    decoder_refuse_windows(config, shape, config_count(config, "sliding_window", 0, 0, INT32_MAX), 0);
}

const model_family llama_family = {.model_type = "llama", .architecture = "LlamaForCausalLM", .read = read_llama};
