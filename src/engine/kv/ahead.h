/* Has the store copy pages before they are evicted, when that holds nobody up, so that evicting them costs nothing. */
#ifndef FURL_ENGINE_KV_AHEAD_H
#define FURL_ENGINE_KV_AHEAD_H

#include "engine/kv/store.h"

/* For an idle device: copies a few of the pages that will be evicted next. Returns whether there may be more to do. */
bool ahead_while_idle(kv_store *store, const page_ledger *ledger);

/* For a space whose batch has been submitted: copies its pages for as long as the device can save them meanwhile. */
void ahead_during_batch(const kv_space *space);

#endif
