#include "engine/kv/pages.h"

#include <stdlib.h>

#include "base/buffer.h"

void page_pool_open(page_pool *self, page_ledger *ledger, backend *device, plan_id group)
{
    *self =
        (page_pool){.ledger = ledger, .device = device, .group = group, .page_bytes = device->info.page_bytes[group]};
    TAILQ_INIT(&self->spare);
    LIST_INSERT_HEAD(&ledger->pools, self, link);
}

static void free_records(page_pool *self, uint32_t first, uint32_t end)
{
    for (uint32_t slot = first; slot < end; slot++)
        free(self->slots[slot]);
}

void page_pool_close(page_pool *self)
{
    free_records(self, 0, self->reserved);
    free(self->slots);
    LIST_REMOVE(self, link);
}

static furl_status grow(page_pool *self, uint32_t count, furl_error *error)
{
    uint32_t made = self->reserved;
    if (array_reserve(&self->slots, &self->slot_capacity, count, sizeof(kv_page *)))
        while (made < count && (self->slots[made] = malloc(sizeof(kv_page))))
            made++;
    furl_status status = made < count ? fail_memory(error, "page tables")
                                      : self->device->calls->reserve(self->device, self->group, count, error);
    if (status != FURL_OK) {
        free_records(self, self->reserved, made);
        return status;
    }
    for (; self->reserved < count; self->reserved++) {
        kv_page *page = self->slots[self->reserved];
        *page = (kv_page){.pool = self, .slot = self->reserved};
        TAILQ_INSERT_TAIL(&self->spare, page, link);
    }
    return FURL_OK;
}

static bool is_spare(const kv_page *page)
{
    return page->holders == 0 && !page->node;
}

/* The records stay in order whatever the device says, so that a pool can be closed after a fault. */
static furl_status shrink(page_pool *self, uint32_t count, furl_error *error)
{
    furl_status status = FURL_OK;
    uint32_t low = 0;
    for (uint32_t high = count; high < self->reserved; high++) {
        kv_page *page = self->slots[high];
        if (!is_spare(page)) {
            while (!is_spare(self->slots[low]))
                low++;
            if (status == FURL_OK)
                status = self->device->calls->copy_page(self->device, self->group, high, low, error);
            self->slots[high] = self->slots[low];
            self->slots[low] = page;
            page->slot = low;
        }
        TAILQ_REMOVE(&self->spare, self->slots[high], link);
    }
    free_records(self, count, self->reserved);
    self->reserved = count;
    return status == FURL_OK ? self->device->calls->reserve(self->device, self->group, count, error) : status;
}

furl_status page_pool_resize(page_pool *self, uint32_t count, furl_error *error)
{
    if (count == self->reserved)
        return FURL_OK;
    return count > self->reserved ? grow(self, count, error) : shrink(self, count, error);
}

kv_page *page_take(page_pool *from)
{
    kv_page *page = TAILQ_FIRST(&from->spare);
    TAILQ_REMOVE(&from->spare, page, link);
    page->holders = 1;
    page->is_cold = false;
    from->held++;
    return page;
}

static void end_idleness(kv_page *page)
{
    TAILQ_REMOVE(&page->pool->ledger->idle, page, link);
    page->pool->idle--;
}

void page_hold(kv_page *page)
{
    if (page->holders++ > 0)
        return;
    end_idleness(page);
    page->pool->held++;
}

void page_release(kv_page *page, bool is_cold)
{
    if (--page->holders > 0)
        return;
    page_pool *home = page->pool;
    home->held--;
    page->is_cold = is_cold;
    page->is_kept = false;
    home->idle += page->node != NULL;
    page_list *list = page->node ? &home->ledger->idle : &home->spare;
    if (page->node && !is_cold)
        TAILQ_INSERT_TAIL(list, page, link);
    else
        TAILQ_INSERT_HEAD(list, page, link);
}

void page_forget(kv_page *page)
{
    page->node = NULL;
    page->is_kept = false;
    if (page->holders > 0)
        return;
    end_idleness(page);
    TAILQ_INSERT_HEAD(&page->pool->spare, page, link);
}
