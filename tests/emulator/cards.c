#include "emulator/cards.h"

#include <stdio.h>
#include <stdlib.h>

furl_status open_card_with(const char *variable, const char *value, const backend_options *options, backend **out,
                           furl_error *error)
{
    const char *found = getenv(variable);
    char before[32]; /* empty means the default */
    (void)snprintf(before, sizeof before, "%s", found ? found : "");
    setenv(variable, value, 1);
    furl_status status = cuda_backend_open(options, out, error);
    setenv(variable, before, 1);
    return status;
}

furl_status open_older_card(const backend_options *options, backend **out, furl_error *error)
{
    return open_card_with("FURL_EMULATED_ARCH", "89", options, out, error);
}

furl_status open_crowded_card(const backend_options *options, backend **out, furl_error *error)
{
    return open_card_with("FURL_EMULATED_COOPERATIVE", "0", options, out, error);
}
