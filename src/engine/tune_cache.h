/* The tuner's winners, kept in one file for each processor, model shape and way of running it. */
#ifndef FURL_ENGINE_TUNE_CACHE_H
#define FURL_ENGINE_TUNE_CACHE_H

#include "engine/engine.h"

/* Under $XDG_CACHE_HOME/bitfurl, or ~/.cache/bitfurl. The caller frees it. With no home it is FURL_NOT_FOUND. */
furl_status tune_cache_path(const engine *host, char **path, furl_error *error);

/* Sets the knobs that the cache names, and returns how many. A cache that is damaged or stale sets none, with a
 * warning. */
size_t tune_cache_apply(engine *host, const warning_sink *on_warning);

/* Records each knob that is not at defaults[knob]. A reader sees the old file or the new one, never a part. */
furl_status tune_cache_save(const engine *host, const uint32_t *defaults, furl_error *error);

#endif
