#include "engine/kv/ledger.h"

#include "base/checked.h"
#include "engine/kv/store.h"

/* Shrinking copies pages and unmaps memory, so it frees this share of the limit more than is needed just now. */
enum { SHRINK_SHARE = 64 };

/* Mapping a page can take longer than a step, and a request that hits the cache needs only so many. */
enum { SPARES_AHEAD = 4 };

void ledger_open(page_ledger *self)
{
    *self = (page_ledger){.cache_bytes = SIZE_MAX};
    TAILQ_INIT(&self->idle);
}

static uint32_t pages_needed(const page_pool *each)
{
    return each->held + each->idle + each->wanted;
}

ledger_totals ledger_count(const page_ledger *self)
{
    ledger_totals sum = {0};
    for (const page_pool *each = LIST_FIRST(&self->pools); each; each = LIST_NEXT(each, link)) {
        sum.reserved += each->reserved * each->page_bytes;
        sum.held += each->held * each->page_bytes;
        sum.idle += each->idle * each->page_bytes;
        sum.wanted += each->wanted * each->page_bytes;
        sum.lacking += (max_size(pages_needed(each), each->reserved) - each->reserved) * each->page_bytes;
    }
    return sum;
}

/* The limit, or less if the cache has one of its own. */
static size_t usable_bytes(const page_ledger *self, size_t limit_bytes)
{
    ledger_totals sum = ledger_count(self);
    return min_size(limit_bytes, sum.held + sum.wanted + min_size(self->cache_bytes, limit_bytes));
}

/* NULL once no pool lacks anything, or all that is needed fits in `bytes`. */
static kv_page *next_to_evict(const page_ledger *self, size_t bytes)
{
    ledger_totals sum = ledger_count(self);
    return sum.lacking == 0 || sum.held + sum.idle + sum.wanted <= bytes ? NULL : TAILQ_FIRST(&self->idle);
}

kv_page *ledger_next_to_evict(const page_ledger *self, size_t limit_bytes)
{
    return self->fault.status == FURL_OK ? next_to_evict(self, usable_bytes(self, limit_bytes)) : NULL;
}

/* Returns whether the pools would then pass `bytes` by growing, with none shrunk. */
static bool evict(page_ledger *self, size_t bytes)
{
    for (kv_page *page; (page = next_to_evict(self, bytes)); cache_drop(page))
        store_keep(page);
    ledger_totals sum = ledger_count(self);
    return sum.lacking > 0 && sum.reserved + sum.lacking > bytes;
}

static furl_status resize_pools(page_ledger *self, bool growing, furl_error *error)
{
    furl_status status = FURL_OK;
    for (page_pool *each = LIST_FIRST(&self->pools); each && status == FURL_OK; each = LIST_NEXT(each, link))
        if ((pages_needed(each) > each->reserved) == growing)
            status = page_pool_resize(each, pages_needed(each), error);
    return status;
}

static furl_status provide(page_ledger *self, size_t limit_bytes, furl_error *error)
{
    size_t limit = usable_bytes(self, limit_bytes);
    furl_status status = FURL_OK;
    if (evict(self, limit) && evict(self, limit - limit / SHRINK_SHARE))
        status = resize_pools(self, false, error);
    return status == FURL_OK ? resize_pools(self, true, error) : status;
}

furl_status ledger_provide(page_ledger *self, size_t limit_bytes, furl_error *error)
{
    furl_error cause = self->fault;
    furl_status status = cause.status == FURL_OK ? provide(self, limit_bytes, &cause) : cause.status;
    if (status != FURL_OK && status != FURL_OUT_OF_MEMORY)
        self->fault = cause;
    return status == FURL_OK ? FURL_OK : fail(error, status, "%s", cause.message);
}

/* A pool with no pages may be that of a parked model. */
bool ledger_grow_ahead(page_ledger *self)
{
    size_t limit_bytes = min_size(self->capacity_bytes, self->cache_bytes);
    size_t room_bytes = limit_bytes - min_size(ledger_count(self).reserved, limit_bytes);
    for (page_pool *each = LIST_FIRST(&self->pools); each; each = LIST_NEXT(each, link))
        if (each->reserved > 0 && each->reserved < pages_needed(each) + SPARES_AHEAD && each->page_bytes <= room_bytes)
            return page_pool_resize(each, each->reserved + 1, NULL) == FURL_OK;
    return false;
}
