/* From what a user calls a model to the folder that holds it. */
#ifndef FURL_ENGINE_LOCATE_H
#define FURL_ENGINE_LOCATE_H

#include "store/hub.h"

/* `name` is a folder, or else a hub name, of which `files` are fetched if the cache lacks them. The caller frees
 * `folder`. */
furl_status locate_model(const char *name, hub_files files, const progress *sink, char **folder, furl_error *error);

#endif
