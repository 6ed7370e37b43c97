/* Where a device's evicted prefix pages go: host memory, and behind that the disk. It is only a cache, so nothing here
 * fails: a page that cannot be kept is computed again. recall.h brings pages back. docs/tiers.md has the policy. */
#ifndef FURL_ENGINE_KV_STORE_H
#define FURL_ENGINE_KV_STORE_H

#include "engine/kv/cache.h"
#include "engine/kv/host_pages.h"

typedef struct {
    size_t host_bytes;  /* with less than host_pages_least_bytes it takes that much, and only as a way to the disk */
    size_t disk_bytes;  /* or 0 */
    const char *folder; /* for the disk */
    size_t most_record_bytes;
    uint32_t most_tokens;
    void (*on_disk_failure)(void *context, const furl_error *cause); /* called once; the disk is then off */
    void *context;
} store_options;

typedef struct {
    uint64_t saved_pages;
    uint64_t restored_pages[TIER_COUNT];
    uint64_t declined_tokens; /* that it had, but that were quicker to compute */
    uint64_t damaged_pages;
} store_counts;

/* Outside this folder, the fields other than `clock` are for reading. */
typedef struct kv_store {
    store_options options;
    host_pages host;
    disk_pages *disk; /* NULL when it is off */
    uint64_t last_write;
    int32_t *tokens; /* [most_tokens], for the page that is being saved */

    double (*clock)(void);               /* in seconds */
    double patience_seconds;             /* for which it may still hold up the device */
    double patience_at;                  /* when that was last topped up */
    double seconds_per_byte[TIER_COUNT]; /* of a page that is restored; 0 until it is measured */
    store_counts counts;
} kv_store;

/* Returns NULL when out of memory. A space uses it once its `store` and `identity` are set. */
kv_store *store_open(const store_options *options);

/* Waits a while for the disk. `device` is any back end of the one device. Accepts NULL. */
void store_close(kv_store *self, backend *device);

/* Whether host memory keeps pages, and does not just pass them on. */
bool store_has_host_tier(const kv_store *self);

/* As store_keep, during a batch of the page's own back end, if that `saves_meanwhile`. The page has a store, with a
 * host tier. Returns false, with nothing done, if finding room would take time. */
bool store_keep_promptly(kv_page *page);

/* No batch may be running during the calls below. */

/* Copies a page of the cache, if its space has a store and the page is likely to be of use. */
void store_keep(kv_page *page);

/* As store_keep, for a device that has nothing else to do, and a page that has a store. */
void store_keep_patiently(kv_page *page);

/* As store_keep. If that has to copy the page, and the device can meanwhile restore `wanted` from host memory into
 * `coming`, it does, and returns true. */
bool store_trade(kv_page *leaving, const page_origin *wanted, const kv_page *coming);

/* Writes a space's idle pages to the disk, the most recent first, for as long as a user will wait. */
void store_flush(kv_space *space);

/* For recall.c: room for the largest record, valid until the next call, or NULL. */
kv_record *store_room(kv_store *self, backend *device);

/* Turns the disk off if it has failed. */
void store_check_disk(kv_store *self);

#endif
