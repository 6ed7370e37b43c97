/* Bringing one file into the cache, whole and verified or not at all. */
#ifndef FURL_STORE_HUB_BLOB_H
#define FURL_STORE_HUB_BLOB_H

#include "store/hub/client.h"

/* A file that the snapshot already has, at the right size, is left alone. */
furl_status blob_fetch(hub_client *client, const repository *source, const char *file, const progress *sink,
                       furl_error *error);

#endif
