#include "engine/kv/ahead.h"

#include "base/checked.h"
#include "engine/kv/ledger.h"

enum { MOST_MIB = 2048, MOST_PAGES = 4096, TIER_SHARE = 6, IDLE_STEP_PAGES = 4 };

/* A walk over the pages, in about the order in which they will be evicted. */
typedef struct {
    size_t passed_bytes; /* starts with the cache's unused room */
    size_t passed_count;
    size_t wanted_bytes;
} walk;

/* Copies of pages that the device still has take room from others. They must also still be young when their pages are
 * evicted, or they would be made again. */
static size_t most_bytes_ahead(const kv_store *store)
{
    const host_pages *host = &store->host;
    size_t tier_bytes = store_has_host_tier(store) ? host->most_slabs * host->slab_bytes : store->options.disk_bytes;
    return min_size(tier_bytes / TIER_SHARE, (size_t)MOST_MIB << 20);
}

/* It covers at most half of the cache, so one that is mostly unused copies nothing. */
static walk start_walk(const kv_store *store, const page_ledger *ledger)
{
    ledger_totals sum = ledger_count(ledger);
    size_t limit_bytes =
        min_size(ledger->capacity_bytes - min_size(sum.held, ledger->capacity_bytes), ledger->cache_bytes);
    return (walk){.passed_bytes = limit_bytes - min_size(sum.idle, limit_bytes),
                  .wanted_bytes = min_size(limit_bytes / 2, most_bytes_ahead(store))};
}

static bool goes_on(const walk *at)
{
    return at->passed_bytes < at->wanted_bytes && at->passed_count < MOST_PAGES;
}

static void pass(walk *at, const kv_page *page)
{
    at->passed_bytes += page->pool->page_bytes;
    at->passed_count++;
}

bool ahead_while_idle(kv_store *store, const page_ledger *ledger)
{
    store_check_disk(store);
    walk at = start_walk(store, ledger);
    size_t kept_count = 0;
    for (kv_page *page = TAILQ_FIRST(&ledger->idle); page && goes_on(&at); page = TAILQ_NEXT(page, link)) {
        pass(&at, page);
        if (page->is_kept || !page->pool->space->store)
            continue;
        store_keep_patiently(page);
        if (++kept_count == IDLE_STEP_PAGES)
            return true;
    }
    return false;
}

/* Ends the walk once the batch has no more time, or the store would need some. */
static void keep_meanwhile(walk *at, const kv_space *space, kv_page *page)
{
    pass(at, page);
    if (page->is_kept || page->pool->space != space)
        return;
    backend *device = page->pool->device;
    if (!device->calls->saves_meanwhile(device) || !store_keep_promptly(page))
        at->wanted_bytes = 0;
}

/* Those of a window are left out, since most will leave it and never be wanted. */
static void keep_held_pages(walk *at, const kv_space *space)
{
    for (uint32_t group = 0; group < space->group_count; group++) {
        const page_pool *pool = &space->pools[group];
        for (uint32_t slot = 0; space->groups[group].kind == GROUP_FULL && slot < pool->reserved && goes_on(at); slot++)
            if (pool->slots[slot]->holders > 0 && pool->slots[slot]->node)
                keep_meanwhile(at, space, pool->slots[slot]);
    }
}

/* A busy device may have no other chance, so in a small cache the walk goes on to the pages that are still in use. */
void ahead_during_batch(const kv_space *space)
{
    backend *device = space->pools->device;
    if (!space->store || !store_has_host_tier(space->store) || !device->calls->saves_meanwhile)
        return;
    const page_ledger *ledger = space->pools->ledger;
    walk at = start_walk(space->store, ledger);
    if (!goes_on(&at) || !device->calls->saves_meanwhile(device))
        return;
    at.wanted_bytes = most_bytes_ahead(space->store);
    for (kv_page *page = TAILQ_FIRST(&ledger->idle); page && goes_on(&at); page = TAILQ_NEXT(page, link))
        keep_meanwhile(&at, space, page);
    keep_held_pages(&at, space);
}
