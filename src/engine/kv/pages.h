/* KV pages, the pools that they come from, and the ledger of bytes on which all of a device's pools draw.
 *
 * A page is held (by sequences), idle (only the prefix cache has it) or spare. Everything refers to a page by its
 * address, and only a batch by its slot, so a page can move to another slot between batches. */
#ifndef FURL_ENGINE_KV_PAGES_H
#define FURL_ENGINE_KV_PAGES_H

#include <sys/queue.h>

#include "backend/backend.h"

typedef struct page_pool page_pool;

typedef struct kv_page {
    page_pool *pool;
    uint32_t slot; /* its number on the device */
    uint32_t holders;
    bool is_cold;            /* as it was last released */
    bool is_kept;            /* the store has been offered it since then, and it is in the cache */
    struct cache_node *node; /* its place in the prefix cache. Without one it has at most one holder, who may write. */
    TAILQ_ENTRY(kv_page) link;
} kv_page;

typedef TAILQ_HEAD(page_list, kv_page) page_list;

typedef struct {
    size_t capacity_bytes;
    size_t cache_bytes; /* no pool grows while idle pages take more than this */
    LIST_HEAD(, page_pool) pools;
    furl_error fault; /* the device's, once it has failed to move a page */
    page_list idle;   /* of every pool; the first is the next to be evicted */
} page_ledger;

/* The pages of one group of one model. */
struct page_pool {
    page_ledger *ledger;
    struct kv_space *space;
    backend *device;
    plan_id group;
    size_t page_bytes;
    uint32_t reserved; /* slots with memory behind them */
    uint32_t held;
    uint32_t idle;
    uint32_t wanted; /* spare pages that the next batch will take; see ledger.h */
    kv_page **slots; /* [reserved] */
    size_t slot_capacity;
    page_list spare;
    LIST_ENTRY(page_pool) link;
};

/* A pool must not move once it is open. It closes with only spare pages, and leaves the device alone. */
void page_pool_open(page_pool *self, page_ledger *ledger, backend *device, plan_id group);
void page_pool_close(page_pool *self);

/* There must be room for its held and idle pages, which move down if need be. No batch may be running. Failing to grow
 * changes nothing. */
furl_status page_pool_resize(page_pool *self, uint32_t count, furl_error *error);

/* The pool must have a spare page. */
kv_page *page_take(page_pool *from);

/* For a page of the cache. */
void page_hold(kv_page *page);

/* A page that becomes idle is the last to be evicted. If it `is_cold` it is the first, and goes to no slower tier. */
void page_release(kv_page *page, bool is_cold);

/* For the cache, when it lets go of a page. */
void page_forget(kv_page *page);

#endif
