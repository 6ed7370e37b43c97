#include "cli/model_flags.h"

#include <stdlib.h>

#include "cli/console.h"
#include "engine/api/handles.h"
#include "engine/locate.h"

static bool read_device(const char *text, void *target)
{
    device_id parsed;
    return device_parse(text, &parsed, NULL) == FURL_OK && text_value.read(text, target);
}

static bool read_weights(const char *text, void *target)
{
    weight_format parsed;
    return weight_format_parse(text, &parsed, NULL) == FURL_OK && text_value.read(text, target);
}

const value_kind device_value = {read_device, "auto, cpu, cuda, cuda:N or ref"};
const value_kind weights_value = {read_weights, "packed or bf16"};

furl_model_options model_flags_options(const model_flags *flags)
{
    furl_model_options options = flags->given;
    options.size = sizeof options;
    options.on_progress = show_progress;
    options.on_warning = print_warning;
    options.flags = flags->reproducible ? FURL_REPRODUCIBLE : 0;
    return options;
}

furl_status model_flags_engine_options(const model_flags *flags, engine_options *out, furl_error *error)
{
    furl_model_options options = model_flags_options(flags);
    return api_engine_options(&options, out, error);
}

int check_model_or_shape(const command *self, const char *name, const char *shape)
{
    if (!name == !shape)
        return usage_error(self, "%s needs either MODEL or --shape CONFIG", self->name);
    return EXIT_SUCCESS;
}

furl_status open_model_or_shape(const char *name, const char *shape, language_model **out, furl_error *error)
{
    if (shape)
        return model_open_shape(shape, out, error);
    char *folder;
    furl_status status = locate_model(name, HUB_WHOLE_MODEL, &(progress){show_progress, NULL}, &folder, error);
    if (status == FURL_OK)
        status = model_open(folder, out, error);
    free(folder);
    return status;
}
