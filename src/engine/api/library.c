/* The calls of bitfurl.h that need no handle. */
#include <stdlib.h>

#include "bitfurl.h"
#include "store/hub.h"

const char *furl_version(void)
{
    return FURL_VERSION;
}

void furl_free(void *memory)
{
    free(memory);
}

furl_status furl_pull(const char *name, furl_progress on_progress, void *context, char **folder, furl_error *error)
{
    *folder = NULL;
    return hub_pull(name ? name : "", HUB_WHOLE_MODEL, &(progress){on_progress, context}, folder, error);
}
