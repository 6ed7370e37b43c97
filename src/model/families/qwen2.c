/* Qwen1.5, Qwen2 and Qwen2.5: queries, keys and values always have a bias. */
#include "model/family.h"

void qwen_read_common(const config_fields *config, uint32_t head_dim, decoder_shape *shape)
{
    *shape = (decoder_shape){
        .vocabulary = 151936,
        .width = 4096,
        .mlp_width = 22016,
        .layers = 32,
        .query_heads = 32,
        .kv_heads = 32,
        .head_dim = head_dim,
        .context_limit = 32768,
        .norm_epsilon = 1e-6F,
    };
    decoder_read_shape(config, shape);

    uint32_t window = 0;
    if (config_flag(config, "use_sliding_window", false) &&
        !json_is_null(json_object_get(config->object, "sliding_window")))
        window = config_count(config, "sliding_window", 4096, 1, INT32_MAX);
    decoder_refuse_windows(config, shape, window, config_count(config, "max_window_layers", 28, 0, INT32_MAX));
}

static void read_qwen2(const config_fields *config, decoder_shape *shape)
{
    qwen_read_common(config, 0, shape);
    shape->qkv_bias = true;
}

const model_family qwen2_family = {.model_type = "qwen2", .architecture = "Qwen2ForCausalLM", .read = read_qwen2};
