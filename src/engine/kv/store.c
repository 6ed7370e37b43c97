#include "engine/kv/store.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/checked.h"
#include "base/clock.h"

/* Pinning memory and waiting for the disk may take this share of the time, and this much at once. Past that, old pages
 * are lost, since the requests of the moment matter more. */
#define PATIENT_SHARE 0.1
#define MOST_PATIENCE_SECONDS 2.0

#define CLOSING_SECONDS 10.0

enum { STAMP_STEP_NS = 1000 };

typedef enum {
    KEEP_ON_DISK,
    KEEP_IN_HOST,
    KEEP_UNLESS_OLD, /* in host memory, but a page with an old copy there is left for later */
} keeping;

/* A page that may be restored while another is saved. */
typedef struct {
    const page_origin *origin;
    uint32_t slot;
    bool is_restored;
} arrival;

kv_store *store_open(const store_options *options)
{
    kv_store *self = calloc(1, sizeof *self);
    if (!self)
        return NULL;
    *self = (kv_store){.options = *options,
                       .tokens = calloc(options->most_tokens, sizeof *self->tokens),
                       .clock = clock_seconds,
                       .patience_seconds = MOST_PATIENCE_SECONDS};
    size_t bytes = max_size(options->host_bytes, host_pages_least_bytes(options->most_record_bytes));
    if (!host_pages_open(&self->host, bytes, options->most_record_bytes) || !self->tokens) {
        store_close(self, NULL);
        return NULL;
    }
    furl_error cause;
    if (options->disk_bytes > 0 &&
        disk_pages_open(options->folder, options->disk_bytes, &self->disk, &cause) != FURL_OK)
        options->on_disk_failure(options->context, &cause);
    return self;
}

void store_check_disk(kv_store *self)
{
    furl_error cause;
    if (!self->disk || disk_pages_health(self->disk, &cause) == FURL_OK)
        return;
    disk_pages_close(self->disk);
    self->disk = NULL;
    self->options.on_disk_failure(self->options.context, &cause);
}

void store_close(kv_store *self, backend *device)
{
    if (!self)
        return;
    if (self->disk)
        disk_pages_wait(self->disk, self->last_write, CLOSING_SECONDS);
    store_check_disk(self);
    disk_pages_close(self->disk);
    host_pages_close(&self->host, device);
    free(self->tokens);
    free(self);
}

bool store_has_host_tier(const kv_store *self)
{
    return self->options.host_bytes >= host_pages_least_bytes(self->options.most_record_bytes);
}

static bool is_written(const kv_store *self, const host_slab *slab)
{
    return !self->disk || disk_pages_is_done(self->disk, slab->last_write);
}

/* Prefers a slab that holds nothing, then a new one, and then the oldest. */
static void begin_slab(kv_store *self, backend *device)
{
    double start = clock_seconds();
    if (self->patience_seconds < MOST_PATIENCE_SECONDS)
        self->patience_seconds =
            fmin(self->patience_seconds + (start - self->patience_at) * PATIENT_SHARE, MOST_PATIENCE_SECONDS);
    host_slab *slab = host_pages_oldest(&self->host);
    bool is_free = slab && slab->live_count == 0 && is_written(self, slab);
    host_slab *fresh = !slab || (!is_free && self->patience_seconds > 0) ? host_pages_grow(&self->host, device) : NULL;
    slab = fresh ? fresh : slab;
    if (slab && self->disk)
        disk_pages_wait(self->disk, slab->last_write, self->patience_seconds);
    if (slab)
        host_pages_begin(&self->host, slab);
    self->patience_at = clock_seconds();
    self->patience_seconds -= self->patience_at - start;
}

static kv_record *find_room(kv_store *self, backend *device, size_t bytes)
{
    if (bytes > self->options.most_record_bytes)
        return NULL;
    if (!host_pages_next(&self->host, bytes))
        begin_slab(self, device);
    return host_pages_next(&self->host, bytes);
}

/* Whether find_room would neither pin memory nor wait for the disk. */
static bool has_room_at_once(const kv_store *self)
{
    if (host_pages_next(&self->host, self->options.most_record_bytes))
        return true;
    const host_slab *slab = host_pages_oldest(&self->host);
    return slab && is_written(self, slab) && (slab->live_count == 0 || self->host.slab_count == self->host.most_slabs);
}

kv_record *store_room(kv_store *self, backend *device)
{
    return find_room(self, device, self->options.most_record_bytes);
}

/* Gathers the page's tokens from its place in the tree. */
static page_origin find_origin(kv_store *self, const kv_page *page)
{
    const kv_space *space = page->pool->space;
    int32_t *end = self->tokens + self->options.most_tokens;
    int32_t *tokens = end;
    const cache_node *node = page->node;
    for (; node->parent != space->root; node = node->parent) {
        tokens -= node->key_bytes / sizeof *tokens;
        memcpy(tokens, node->key, node->key_bytes);
    }
    uint64_t chain = record_chain_start(space->identity, (const char *)node->key, node->key_bytes);
    uint32_t count = (uint32_t)(end - tokens);
    for (uint32_t start = 0; start < count; start += space->page_tokens)
        chain = record_chain(chain, tokens + start, (uint32_t)min_size(count - start, space->page_tokens));
    return (page_origin){.model = {space->identity[0], space->identity[1]},
                         .key = record_key(chain, page->pool->group),
                         .group = page->pool->group,
                         .salt = (const char *)node->key,
                         .salt_bytes = node->key_bytes,
                         .tokens = tokens,
                         .token_count = count};
}

static int64_t calendar_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

/* The arrival is looked up only now, since finding room for `leaving` may have emptied its slab. */
static bool move_pages(const kv_store *self, backend *device, saved_page *leaving, arrival *coming)
{
    const host_entry *entry = coming ? host_pages_find(&self->host, coming->origin) : NULL;
    if (!entry)
        return device->calls->save_pages(device, leaving, 1, NULL) == FURL_OK;
    saved_page wanted = record_page(entry->write.record, coming->slot);
    coming->is_restored = device->calls->trade_pages(device, leaving, &wanted, NULL) == FURL_OK;
    return coming->is_restored;
}

/* Whatever enters host memory starts for the disk at once, so that it is there by the time that its slab is needed. */
static void save(kv_store *self, const kv_page *page, const page_origin *origin, int64_t used_at_ns, arrival *coming)
{
    backend *device = page->pool->device;
    size_t most_bytes = device->info.saved_page_bytes[origin->group];
    kv_record *record = find_room(self, device, record_size(origin->salt_bytes, origin->token_count, most_bytes));
    if (!record)
        return;
    record_begin(record, origin);
    saved_page saved = record_page(record, page->slot);
    if (!move_pages(self, device, &saved, coming) || saved.bytes > most_bytes)
        return;
    record->page_bytes = saved.bytes;
    host_entry *entry = host_pages_add(&self->host);
    entry->write.used_at_ns = used_at_ns;
    if (self->disk)
        self->last_write = entry->slab->last_write = disk_pages_write(self->disk, &entry->write);
    self->counts.saved_pages++;
}

/* An old copy in host memory is made anew, or it would be lost before the later pages that are no use without it. */
static void keep(kv_store *self, kv_page *page, keeping aim, int64_t used_at_ns, arrival *coming)
{
    store_check_disk(self);
    page->is_kept = true;
    if (page->is_cold || (aim == KEEP_ON_DISK && !self->disk))
        return;
    page_origin origin = find_origin(self, page);
    const host_entry *entry = host_pages_find(&self->host, &origin);
    bool is_old = entry && !host_pages_is_young(&self->host, entry);
    if (is_old && aim == KEEP_UNLESS_OLD) {
        page->is_kept = false;
        return;
    }
    bool is_on_disk = self->disk && disk_pages_touch(self->disk, &origin, used_at_ns);
    bool is_on_its_way = entry && !is_written(self, entry->slab);
    if (aim == KEEP_ON_DISK ? !is_on_disk && !is_on_its_way : !entry || is_old)
        save(self, page, &origin, used_at_ns, coming);
}

static keeping usual_aim(const kv_store *self)
{
    return store_has_host_tier(self) ? KEEP_IN_HOST : KEEP_ON_DISK;
}

void store_keep(kv_page *page)
{
    kv_store *self = page->pool->space->store;
    if (self)
        keep(self, page, usual_aim(self), calendar_ns(), NULL);
}

void store_keep_patiently(kv_page *page)
{
    page->pool->space->store->patience_seconds = MOST_PATIENCE_SECONDS;
    store_keep(page);
}

/* An old copy is left as it is: pages in constant use would otherwise age each other's copies without end. */
bool store_keep_promptly(kv_page *page)
{
    kv_store *self = page->pool->space->store;
    if (!has_room_at_once(self))
        return false;
    keep(self, page, KEEP_UNLESS_OLD, calendar_ns(), NULL);
    return true;
}

bool store_trade(kv_page *leaving, const page_origin *wanted, const kv_page *coming)
{
    kv_store *self = leaving->pool->space->store;
    const backend *device = leaving->pool->device;
    bool can_trade = device == coming->pool->device && device->calls->trade_pages;
    arrival trip = {wanted, coming->slot, false};
    if (self)
        keep(self, leaving, usual_aim(self), calendar_ns(), can_trade ? &trip : NULL);
    return trip.is_restored;
}

void store_flush(kv_space *space)
{
    kv_store *self = space->store;
    if (!self || !self->disk)
        return;
    double deadline = clock_seconds() + CLOSING_SECONDS;
    int64_t used_at_ns = calendar_ns();
    size_t bytes = 0;
    kv_page *page = TAILQ_LAST(&space->pools[0].ledger->idle, page_list);
    for (; page && bytes < self->options.disk_bytes; page = TAILQ_PREV(page, page_list, link)) {
        self->patience_seconds = deadline - clock_seconds();
        if (self->patience_seconds <= 0)
            break;
        if (page->pool->space != space)
            continue;
        keep(self, page, KEEP_ON_DISK, used_at_ns -= STAMP_STEP_NS, NULL);
        bytes += page->is_cold ? 0 : page->pool->device->info.saved_page_bytes[page->pool->group];
    }
}
