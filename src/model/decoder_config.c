/* From a config's fields to a decoder_shape. */
#include "model/decoder.h"

#include <string.h>

#include "base/checked.h"
#include "model/rope.h"

static void read_heads(const config_fields *config, decoder_shape *shape)
{
    static const char kv_key[] = "num_key_value_heads";
    shape->query_heads = config_count(config, "num_attention_heads", shape->query_heads, 1, DECODER_MAX_HEADS);
    /* Null differs from absent: it means no grouping, whatever the family's default. */
    if (shape->kv_heads == 0 || json_is_null(json_object_get(config->object, kv_key)))
        shape->kv_heads = shape->query_heads;
    shape->kv_heads = config_count(config, kv_key, shape->kv_heads, 1, DECODER_MAX_HEADS);
    if (shape->query_heads % shape->kv_heads != 0)
        config_refuse(config, FURL_BAD_FILE, "num_attention_heads", "it must be a multiple of %s, which is %u", kv_key,
                      shape->kv_heads);

    if (shape->head_dim == 0)
        shape->head_dim = shape->width / shape->query_heads;
    shape->head_dim = config_count(config, "head_dim", shape->head_dim, 1, INT32_MAX);
    if (shape->head_dim == 0 || shape->head_dim % 2 != 0 || shape->head_dim > PLAN_MAX_HEAD_DIM)
        config_refuse(config, FURL_UNSUPPORTED, "head_dim",
                      "heads would be %u wide, and bitfurl runs even widths from 2 to %d", shape->head_dim,
                      PLAN_MAX_HEAD_DIM);
}

static void refuse_variants(const config_fields *config)
{
    const char *activation = config_text(config, "hidden_act", "silu");
    if (strcmp(activation, "silu") != 0 && strcmp(activation, "swish") != 0)
        config_refuse(config, FURL_UNSUPPORTED, "hidden_act", "bitfurl runs models that use \"silu\"");
    if (!config_flag(config, "is_causal", true))
        config_refuse(config, FURL_UNSUPPORTED, "is_causal", "bitfurl runs causal models");
    if (config_get(config, "attention_chunk_size"))
        config_refuse(config, FURL_UNSUPPORTED, "attention_chunk_size", "bitfurl runs models with full attention");
    if (json_object_size(config_section(config, "per_layer_config").object) > 0)
        config_refuse(config, FURL_UNSUPPORTED, "per_layer_config", "bitfurl runs models whose layers are all alike");
}

void decoder_read_shape(const config_fields *config, decoder_shape *shape)
{
    refuse_variants(config);
    shape->vocabulary = config_count(config, "vocab_size", shape->vocabulary, 1, DECODER_MAX_VOCABULARY);
    shape->width = config_count(config, "hidden_size", shape->width, 1, DECODER_MAX_WIDTH);
    shape->mlp_width = config_count(config, "intermediate_size", shape->mlp_width, 1, DECODER_MAX_MLP_WIDTH);
    shape->layers = config_count(config, "num_hidden_layers", shape->layers, 1, DECODER_MAX_LAYERS);
    shape->norm_epsilon = (float)config_number(config, "rms_norm_eps", shape->norm_epsilon, 0, 1);
    shape->tied = config_flag(config, "tie_word_embeddings", shape->tied);
    read_heads(config, shape);

    uint32_t positions = config_count(config, "max_position_embeddings", shape->context_limit, 1, INT32_MAX);
    shape->context_limit = (uint32_t)min_size(positions, DECODER_MAX_CONTEXT);
    if (!config_failed(config))
        rope_read(config, shape->head_dim, positions, &shape->rope);
}

static bool layer_types_slide(const config_fields *config, const json_t *types, uint32_t layers)
{
    if (json_array_size(types) != layers)
        config_refuse(config, FURL_BAD_FILE, "layer_types", "it must list each of the %u layers", layers);
    bool slides = false;
    for (size_t layer = 0; layer < json_array_size(types); layer++) {
        const char *type = json_string_value(json_array_get(types, layer));
        if (type && strcmp(type, "sliding_attention") == 0)
            slides = true;
        else if (!type || (strcmp(type, "full_attention") != 0 && strcmp(type, "attention") != 0))
            config_refuse(config, FURL_UNSUPPORTED, "layer_types",
                          "layer %zu is \"%.40s\", and bitfurl runs models with full attention", layer,
                          type ? type : "");
    }
    return slides;
}

void decoder_refuse_windows(const config_fields *config, const decoder_shape *shape, uint32_t window,
                            uint32_t first_windowed)
{
    const json_t *types = config_get(config, "layer_types");
    bool slides =
        types ? layer_types_slide(config, types, shape->layers) : window > 0 && first_windowed < shape->layers;
    if (slides && window == 0)
        config_refuse(config, FURL_BAD_FILE, "layer_types", "it has sliding_attention, but no window is switched on");
    /* A window as long as the context hides nothing. */
    if (slides && window < shape->context_limit)
        config_refuse(config, FURL_UNSUPPORTED, "sliding_window",
                      "layers use a window of %u tokens, and bitfurl runs models with full attention; lower "
                      "max_position_embeddings to that to run this one",
                      window);
}
