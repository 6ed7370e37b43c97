/* Which KV pages of one group are in use, and by whom. Pages are only numbers here. */
#ifndef FURL_ENGINE_PAGES_H
#define FURL_ENGINE_PAGES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Starts zeroed. A returned page is used again before a new one is, so `issued` is the most ever in use at once. */
typedef struct {
    uint32_t issued; /* pages 0 to issued - 1 need memory behind them */
    uint32_t spare_count;
    uint32_t *spare;
    size_t spare_capacity; /* at least `issued`, so that returning a page cannot fail */
} page_pool;

/* Starts zeroed. */
typedef struct {
    uint32_t *pages;
    uint32_t count;
    size_t capacity;
} page_table;

/* Makes the table hold at least `count` pages. Returns false, and changes nothing, when out of memory. */
bool page_table_grow(page_table *table, page_pool *from, uint32_t count);

/* Returns all but the first `count` pages. At 0 the table is left zeroed. */
void page_table_trim(page_table *table, page_pool *to, uint32_t count);

void page_pool_free(page_pool *pages);

#endif
