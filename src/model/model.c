#include "model/model.h"

#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/json.h"
#include "model/binding.h"
#include "model/family.h"
#include "model/synthetic.h"
#include "store/checkpoint.h"

enum { CONFIG_MAX_BYTES = 4 << 20 };

typedef struct {
    language_model opened;
    decoder_shape shape;
    checkpoint *weights; /* NULL if they are synthetic */
} model_state;

static furl_status read_shape(model_state *self, const json_t *config, const char *path, furl_error *error)
{
    furl_error failure = {0};
    config_fields fields = {.object = config, .failure = &failure};
    const model_family *family = family_find(&fields);
    if (family) {
        family->read(&fields, &self->shape);
        self->opened.family = family->model_type;
        self->opened.context_limit = self->shape.context_limit;
    }
    /* Transformers would load that file in place of the usual ones. */
    const char *weights_name = config_text(&fields, "transformers_weights", "model.safetensors");
    if (strcmp(weights_name, "model.safetensors") != 0 && strcmp(weights_name, "model.safetensors.index.json") != 0)
        config_refuse(&fields, FURL_UNSUPPORTED, "transformers_weights",
                      "rename that file to model.safetensors, and remove this field");
    return config_failed(&fields) ? fail(error, failure.status, "%s: %s", path, failure.message) : FURL_OK;
}

/* `folder` is where generation_config.json may be, or NULL. */
static furl_status read_configs(model_state *self, const char *path, const char *folder, furl_error *error)
{
    json_t *config = NULL;
    json_t *generation = NULL;
    furl_status status = json_read_object("", path, CONFIG_MAX_BYTES, &config, error);
    if (status == FURL_OK)
        status = read_shape(self, config, path, error);
    if (status == FURL_OK && folder) {
        furl_error cause;
        status = json_read_object(folder, "generation_config.json", CONFIG_MAX_BYTES, &generation, &cause);
        status = status == FURL_OK || status == FURL_NOT_FOUND ? FURL_OK : fail(error, status, "%s", cause.message);
    }
    if (status == FURL_OK)
        status = generation_defaults_read(config, generation, &self->opened.generation, error);
    json_decref(config);
    json_decref(generation);
    return status;
}

static furl_status read_configs_in(model_state *self, const char *folder, furl_error *error)
{
    char *path = path_join(folder, "config.json");
    furl_status status = path ? read_configs(self, path, folder, error) : fail_memory(error, folder);
    free(path);
    return status;
}

/* A GGUF or an adapter comes with no config.json, and the store has better advice for those. */
static furl_status explain_missing_config(const char *path, furl_error *error)
{
    checkpoint *weights;
    furl_status status = checkpoint_open(path, &weights, error);
    checkpoint_close(weights);
    if (status == FURL_UNSUPPORTED)
        return status;
    if (path_is_folder(path))
        return fail(error, FURL_NOT_FOUND, "%s has no config.json; give the folder of a Hugging Face model", path);
    if (path_is_file(path))
        return fail(error, FURL_BAD_ARGUMENT, "%s is a file; give the model's folder, which has config.json", path);
    return fail(error, FURL_NOT_FOUND, "there is no folder %s; check the path", path);
}

static furl_status open_stored(model_state *self, const char *folder, furl_error *error)
{
    furl_status status = read_configs_in(self, folder, error);
    if (status == FURL_NOT_FOUND)
        return explain_missing_config(folder, error);
    if (status == FURL_OK)
        status = checkpoint_open(folder, &self->weights, error);
    if (status == FURL_OK && self->shape.tied)
        status = binding_check_tie(self->weights, &self->shape.tied, error);
    if (status == FURL_OK)
        status = decoder_build(&self->shape, &self->opened.forward, error);
    if (status != FURL_OK)
        return status;
    status = binding_open(&self->opened.forward, self->weights, self->shape.tied, &self->opened.reader, error);
    if (status != FURL_OK)
        error_prefix(error, "%s", folder);
    return status;
}

static furl_status open_synthetic(model_state *self, const char *path, furl_error *error)
{
    furl_status status =
        path_is_folder(path) ? read_configs_in(self, path, error) : read_configs(self, path, NULL, error);
    if (status == FURL_OK)
        status = decoder_build(&self->shape, &self->opened.forward, error);
    return status == FURL_OK ? synthetic_open(&self->opened.forward, &self->opened.reader, error) : status;
}

static furl_status open_with(furl_status (*fill)(model_state *, const char *, furl_error *), const char *path,
                             language_model **out, furl_error *error)
{
    *out = NULL;
    if (path[0] == '\0')
        return fail(error, FURL_BAD_ARGUMENT, "the model's path is empty; give its folder");
    model_state *self = calloc(1, sizeof *self);
    if (!self)
        return fail_memory(error, path);
    furl_status status = fill(self, path, error);
    if (status == FURL_OK)
        *out = &self->opened;
    else
        model_close(&self->opened);
    return status;
}

furl_status model_open(const char *folder, language_model **out, furl_error *error)
{
    return open_with(open_stored, folder, out, error);
}

furl_status model_open_shape(const char *path, language_model **out, furl_error *error)
{
    return open_with(open_synthetic, path, out, error);
}

void model_close(language_model *opened)
{
    if (!opened)
        return;
    model_state *self = (model_state *)opened;
    if (self->weights)
        binding_close(&opened->reader);
    else
        synthetic_close(&opened->reader);
    checkpoint_close(self->weights);
    plan_free(&opened->forward);
    free(self);
}
