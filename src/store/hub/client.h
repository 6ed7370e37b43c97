/* HTTP for the hub: redirects, retries, and who gets the token. */
#ifndef FURL_STORE_HUB_CLIENT_H
#define FURL_STORE_HUB_CLIENT_H

#include "base/error.h"
#include "base/progress.h"
#include "store/hub/cache.h"

typedef struct hub_client hub_client;

/* Starts zeroed, but for what the caller asks. */
typedef struct hub_request {
    const char *file; /* in the repository's commit; NULL asks for the revision's listing */

    /* Gets each piece of a successful body, which belongs at `offset`. That falls back to 0 if the server does not
     * resume. NULL asks for the headers alone. */
    furl_status (*receive)(const struct hub_request *request, const char *bytes, size_t count, furl_error *error);
    void *context;
    uint64_t offset; /* where to start; it advances as the body arrives */

    uint64_t size;                /* from the headers, or UINT64_MAX; for a body, the caller sets it for progress */
    char etag[SHA256_DIGITS + 8]; /* from the headers, unquoted */
} hub_request;

/* `source` and `sink` must outlive the client. */
furl_status client_open(const repository *source, const progress *sink, hub_client **out, furl_error *error);
void client_close(hub_client *self);

/* No message quotes the server or a URL, since either could hold a secret. */
furl_status client_send(hub_client *self, hub_request *request, furl_error *error);

#endif
