#include "engine/kv/recall.h"

#include <math.h>
#include <stdlib.h>

#include "base/checked.h"
#include "engine/kv/ledger.h"

/* Anything quicker is restored without comparing, since a short prompt never runs at a model's best rate. */
#define TRIFLING_SECONDS 0.02

/* A tier that is never used is never timed, so each time that it is passed over it is taken to be a little quicker. */
#define FORGIVEN_SHARE 0.9

enum { READ_AHEAD_PAGES = 8 };

/* One page that the hit needs. */
typedef struct {
    plan_id group;
    uint32_t end; /* the position after its last token */
    memory_tier tier;
    kv_page *page; /* held, once there is one */
    bool is_whole;
} need;

typedef struct {
    kv_space *space;
    kv_store *store;
    page_origin sequence; /* all but a page's own fields */
    uint64_t *chains;     /* [i] is of the first i pages */
    cache_node **nodes;   /* likewise, or NULL where the tree has none */
    cache_node *last;     /* entered, once the path is made */
    need *needs;
    size_t need_count;
} recall;

static uint32_t page_start(const recall *self, uint32_t end)
{
    return end - 1 - (end - 1) % self->space->page_tokens;
}

static page_origin origin_of(const recall *self, plan_id group, uint32_t end)
{
    uint32_t start = page_start(self, end);
    page_origin origin = self->sequence;
    uint64_t chain = record_chain(self->chains[start / self->space->page_tokens], origin.tokens + start, end - start);
    origin.key = record_key(chain, group);
    origin.group = group;
    origin.token_count = end;
    return origin;
}

static cache_node *node_of(const recall *self, uint32_t end)
{
    uint32_t start = page_start(self, end);
    const cache_node *parent = self->nodes[start / self->space->page_tokens];
    return parent ? cache_child(parent, self->sequence.tokens + start, (end - start) * sizeof(int32_t)) : NULL;
}

/* TIER_COUNT if none has it. */
static memory_tier find_tier(const recall *self, plan_id group, uint32_t end)
{
    const cache_node *node = node_of(self, end);
    if (node && node->pages[group])
        return TIER_DEVICE;
    page_origin origin = origin_of(self, group, end);
    if (host_pages_find(&self->store->host, &origin))
        return TIER_HOST;
    return self->store->disk && disk_pages_has(self->store->disk, &origin) ? TIER_DISK : TIER_COUNT;
}

/* Whether every group of this kind has the page that ends there. */
static bool has_pages(const recall *self, group_kind kind, uint32_t end)
{
    for (plan_id group = 0; (uint32_t)group < self->space->group_count; group++)
        if (self->space->groups[group].kind == kind && find_tier(self, group, end) == TIER_COUNT)
            return false;
    return true;
}

/* Follows the tokens for as long as the full groups' pages are unbroken, and returns where that ends. */
static uint32_t follow(recall *self, uint32_t most)
{
    uint32_t step = self->space->page_tokens;
    uint32_t start = 0;
    for (; start + step <= most && has_pages(self, GROUP_FULL, start + step); start += step) {
        self->nodes[start / step + 1] = node_of(self, start + step);
        self->chains[start / step + 1] = record_chain(self->chains[start / step], self->sequence.tokens + start, step);
    }
    return start;
}

static bool add_need(recall *self, plan_id group, uint32_t end)
{
    memory_tier tier = find_tier(self, group, end);
    self->needs[self->need_count++] = (need){.group = group, .end = end, .tier = tier};
    return tier != TIER_COUNT;
}

/* Lists, from the last backwards, what a sequence must have to go on from `length`. Returns whether it is all there. */
static bool list_needs(recall *self, uint32_t length)
{
    const kv_space *space = self->space;
    self->need_count = 0;
    for (uint32_t end = length; end > 0; end = page_start(self, end)) {
        for (plan_id group = 0; (uint32_t)group < space->group_count; group++) {
            const plan_group *shape = &space->groups[group];
            bool is_read = shape->kind != GROUP_RECURRENT && end > kv_first_visible(shape, length);
            if ((is_read || end == length) && !add_need(self, group, end))
                return false;
        }
    }
    return true;
}

/* The longest that is above `least` and at most `most`, or 0. */
static uint32_t choose_length(recall *self, uint32_t least, uint32_t most)
{
    for (uint32_t length = most; length > least;) {
        uint32_t start = page_start(self, length);
        /* This saves a look-up for each token where no full group has bounded the search. */
        bool may_hit = start == 0 || has_pages(self, GROUP_WINDOWED, start);
        for (; length > max_size(start, least); length--)
            if ((may_hit || length % self->space->page_tokens == 0) && list_needs(self, length))
                return length;
    }
    return 0;
}

static size_t bytes_in(const recall *self, memory_tier tier)
{
    size_t bytes = 0;
    for (const need *each = self->needs; each < self->needs + self->need_count; each++)
        bytes += each->tier == tier ? self->space->pools[each->group].page_bytes : 0;
    return bytes;
}

static bool beats_computing(const recall *self, uint32_t gained_tokens)
{
    double *rates = self->store->seconds_per_byte;
    double seconds = 0;
    for (memory_tier tier = TIER_HOST; tier < TIER_COUNT; tier++)
        seconds += (double)bytes_in(self, tier) * rates[tier];
    double row_seconds = self->space->row_seconds;
    if (row_seconds == 0 || seconds <= fmax(gained_tokens * row_seconds, TRIFLING_SECONDS))
        return true;
    for (memory_tier tier = TIER_HOST; tier < TIER_COUNT; tier++)
        rates[tier] *= bytes_in(self, tier) > 0 ? FORGIVEN_SHARE : 1;
    self->store->counts.declined_tokens += gained_tokens;
    return false;
}

/* Each node keeps those before it in being. */
static bool make_path(recall *self, uint32_t length)
{
    uint32_t step = self->space->page_tokens;
    for (uint32_t start = 0; start < length; start += step) {
        cache_node *parent = self->nodes[start / step] = self->last;
        cache_node *child =
            cache_enter(parent, self->sequence.tokens + start, min_size(length - start, step) * sizeof(int32_t));
        if (!child)
            return false;
        self->last = child;
        cache_leave(parent);
    }
    return true;
}

/* As each page is evicted to make room, one comes from host memory into room that was made before. */
static void trade_pages(recall *self)
{
    page_pool *pools = self->space->pools;
    const page_ledger *ledger = pools->ledger;
    need *next = self->needs;
    for (kv_page *leaving; (leaving = ledger_next_to_evict(ledger, ledger->capacity_bytes)); cache_drop(leaving)) {
        while (next < self->needs + self->need_count && next->tier != TIER_HOST)
            next++;
        if (next == self->needs + self->need_count || TAILQ_EMPTY(&pools[next->group].spare)) {
            store_keep(leaving);
            continue;
        }
        pools[next->group].wanted--;
        next->page = page_take(&pools[next->group]);
        page_origin origin = origin_of(self, next->group, next->end);
        next->is_whole = store_trade(leaving, &origin, next->page);
        next++;
    }
}

/* Holds the pages that the device has, and takes spare ones for the rest. */
static bool take_pages(recall *self)
{
    page_pool *pools = self->space->pools;
    for (need *each = self->needs; each < self->needs + self->need_count; each++) {
        if (each->tier == TIER_DEVICE)
            page_hold(each->page = node_of(self, each->end)->pages[each->group]);
        else
            pools[each->group].wanted++;
    }
    page_ledger *ledger = pools->ledger;
    ledger_totals sum = ledger_count(ledger);
    bool has_room = sum.held + sum.wanted <= ledger->capacity_bytes;
    if (has_room)
        trade_pages(self);
    has_room = has_room && ledger_provide(ledger, ledger->capacity_bytes, NULL) == FURL_OK;
    for (uint32_t group = 0; group < self->space->group_count; group++)
        pools[group].wanted = 0;
    for (need *each = self->needs; has_room && each < self->needs + self->need_count; each++)
        if (!each->page)
            each->page = page_take(&pools[each->group]);
    return has_room;
}

/* Making room on the device may have pushed some on to the disk. This and the next return the bytes that they tried. */
static size_t restore_from_host(recall *self)
{
    saved_page *pages = calloc(self->need_count, sizeof *pages);
    size_t count = 0;
    size_t bytes = 0;
    for (need *each = self->needs; pages && each < self->needs + self->need_count; each++) {
        if (each->tier != TIER_HOST || each->is_whole)
            continue;
        page_origin origin = origin_of(self, each->group, each->end);
        const host_entry *entry = host_pages_find(&self->store->host, &origin);
        if (entry) {
            pages[count++] = record_page(entry->write.record, each->page->slot);
            bytes += each->page->pool->page_bytes;
        } else {
            each->tier = TIER_DISK;
        }
    }
    backend *device = self->space->pools->device;
    bool is_restored = count > 0 && device->calls->restore_pages(device, pages, count, NULL) == FURL_OK;
    for (need *each = self->needs; each < self->needs + self->need_count; each++)
        each->is_whole |= is_restored && each->tier == TIER_HOST;
    free(pages);
    return bytes;
}

static size_t restore_from_disk(recall *self)
{
    kv_store *store = self->store;
    backend *device = self->space->pools->device;
    size_t bytes = bytes_in(self, TIER_DISK);
    kv_record *record = store->disk && bytes > 0 ? store_room(store, device) : NULL;
    const need *ahead = self->needs;
    for (need *each = self->needs; record && each < self->needs + self->need_count; each++) {
        for (; ahead < self->needs + self->need_count && ahead - each < READ_AHEAD_PAGES; ahead++) {
            page_origin origin = origin_of(self, ahead->group, ahead->end);
            if (ahead->tier == TIER_DISK)
                disk_pages_prefetch(store->disk, &origin);
        }
        if (each->tier != TIER_DISK)
            continue;
        page_origin origin = origin_of(self, each->group, each->end);
        disk_page_outcome outcome = disk_pages_read(store->disk, &origin, record, store->options.most_record_bytes);
        store->counts.damaged_pages += outcome == DISK_PAGE_DAMAGED;
        if (outcome != DISK_PAGE_READ)
            continue;
        saved_page page = record_page(record, each->page->slot);
        each->is_whole = device->calls->restore_pages(device, &page, 1, NULL) == FURL_OK;
    }
    return bytes;
}

static void restore_timed(recall *self, memory_tier tier)
{
    kv_store *store = self->store;
    double start = store->clock();
    size_t bytes = (tier == TIER_HOST ? restore_from_host : restore_from_disk)(self);
    double *rate = &store->seconds_per_byte[tier];
    double latest = bytes > 0 ? (store->clock() - start) / (double)bytes : *rate;
    *rate = *rate > 0 ? (*rate + latest) / 2 : latest;
}

/* From the last backwards, so that a page is evicted before those that it is of no use without. */
static void publish(recall *self)
{
    for (const need *each = self->needs; each < self->needs + self->need_count; each++) {
        if (each->is_whole) {
            cache_offer(node_of(self, each->end), each->page);
            self->store->counts.restored_pages[each->tier]++;
        }
        if (each->page)
            page_release(each->page, false);
    }
}

static uint32_t search_and_restore(recall *self, uint32_t had, uint32_t most)
{
    uint32_t unbroken = follow(self, most);
    uint32_t length = choose_length(self, had, (uint32_t)min_size(unbroken + self->space->page_tokens - 1, most));
    if (length == 0 || !beats_computing(self, length - had) || !make_path(self, length))
        return unbroken;
    if (take_pages(self)) {
        restore_timed(self, TIER_HOST);
        restore_timed(self, TIER_DISK);
    }
    publish(self);
    uint32_t reached = cache_find(self->space, self->nodes[0], self->sequence.tokens, most).length;
    self->space->restored_tokens += reached - min_size(had, reached);
    return unbroken;
}

static bool has_full_group(const kv_space *space)
{
    for (uint32_t group = 0; group < space->group_count; group++)
        if (space->groups[group].kind == GROUP_FULL)
            return true;
    return false;
}

uint32_t recall_pages(kv_space *space, const char *salt, size_t salt_bytes, const int32_t *tokens, uint32_t most)
{
    recall self = {.space = space,
                   .store = space->store,
                   .sequence = {{space->identity[0], space->identity[1]},
                                .salt = salt,
                                .salt_bytes = salt_bytes,
                                .tokens = tokens},
                   .last = cache_enter(space->root, salt, salt_bytes)};
    size_t page_count = most / space->page_tokens + 1;
    self.chains = calloc(page_count, sizeof *self.chains);
    self.nodes = calloc(page_count, sizeof(cache_node *));
    self.needs = calloc(page_count * space->group_count, sizeof *self.needs);
    uint32_t unbroken = 0;
    if (self.last && self.chains && self.nodes && self.needs) {
        store_check_disk(self.store);
        self.chains[0] = record_chain_start(space->identity, salt, salt_bytes);
        self.nodes[0] = self.last;
        unbroken = search_and_restore(&self, cache_find(space, self.last, tokens, most).length, most);
    }
    cache_leave(self.last);
    free(self.chains);
    free(self.nodes);
    free(self.needs);
    return has_full_group(space) ? unbroken : 0;
}
