#include "model/family.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/checked.h"

static const model_family *const families[] = {&llama_family, &qwen2_family, &qwen3_family};

static void refuse_quantized(const config_fields *config)
{
    static const char advice[] = "the checkpoint is quantized, so use the BF16 model that it was made from";
    /* The second is an older name of compressed-tensors, and the third is MLX's. */
    static const char *const keys[] = {"quantization_config", "compression_config", "quantization"};
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        config_fields section = config_section(config, keys[i]);
        if (config_get(&section, "quant_method"))
            config_refuse(&section, FURL_UNSUPPORTED, "quant_method", "%s", advice);
        else if (json_object_size(section.object) > 0)
            config_refuse(config, FURL_UNSUPPORTED, keys[i], "%s", advice);
    }
}

static void refuse_model_type(const config_fields *config)
{
    char known[300] = "";
    for (size_t i = 0; i < COUNT_OF(families); i++) {
        size_t length = strlen(known);
        (void)snprintf(known + length, sizeof known - length, "%s%s", i ? ", " : "", families[i]->model_type);
    }
    const char *architecture = json_string_value(json_array_get(config_get(config, "architectures"), 0));
    config_refuse(config, FURL_UNSUPPORTED, "model_type", "bitfurl cannot run %.80s, so choose a model of these: %s",
                  architecture ? architecture : "this architecture", known);
}

/* A classifier or an embedding model has its family's model_type, but no head that predicts tokens. */
static void check_architecture(const config_fields *config, const model_family *family)
{
    const json_t *listed = config_get(config, "architectures");
    bool found = !listed;
    for (size_t i = 0; i < json_array_size(listed); i++) {
        const char *name = json_string_value(json_array_get(listed, i));
        found = found || (name && strcasecmp(name, family->architecture) == 0);
    }
    if (!found)
        config_refuse(config, FURL_UNSUPPORTED, "architectures", "of this family bitfurl runs %s",
                      family->architecture);
}

const model_family *family_find(const config_fields *config)
{
    refuse_quantized(config);
    const char *model_type = config_text(config, "model_type", "");
    for (size_t i = 0; i < COUNT_OF(families); i++) {
        if (strcmp(model_type, families[i]->model_type) == 0) {
            check_architecture(config, families[i]);
            return config_failed(config) ? NULL : families[i];
        }
    }
    refuse_model_type(config);
    return NULL;
}
