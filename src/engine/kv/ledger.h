/* Moves a device's KV memory to the pools that need it. Groups and models differ in their pages' size, so it counts
 * bytes. */
#ifndef FURL_ENGINE_KV_LEDGER_H
#define FURL_ENGINE_KV_LEDGER_H

#include "engine/kv/pages.h"

/* In bytes, over every pool. */
typedef struct {
    size_t reserved;
    size_t held;
    size_t idle;
    size_t wanted;
    size_t lacking; /* wanted, and not among the pool's own spare pages */
} ledger_totals;

/* It starts with no capacity. It must not move, and needs no closing. */
void ledger_open(page_ledger *self);

ledger_totals ledger_count(const page_ledger *self);

/* Gives each pool the spare pages that it wants, and keeps what all reserve within `limit_bytes`, which must cover the
 * held and wanted pages. It evicts idle pages, and shrinks other pools, only if it must. No batch may be running.
 * FURL_OUT_OF_MEMORY means that the device would not give memory that the limit allows. Any other failure
 * may have lost a page, so every later call gives it too. */
furl_status ledger_provide(page_ledger *self, size_t limit_bytes, furl_error *error);

/* The page that ledger_provide would evict first, or NULL. */
kv_page *ledger_next_to_evict(const page_ledger *self, size_t limit_bytes);

/* For an idle device: gives one more spare page to a pool that is in use and has few, if that evicts nothing. Returns
 * whether it did. */
bool ledger_grow_ahead(page_ledger *self);

#endif
