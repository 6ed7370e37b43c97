#include "engine/pages.h"

#include <stdlib.h>

#include "base/buffer.h"

bool page_table_grow(page_table *table, page_pool *from, uint32_t count)
{
    if (count <= table->count)
        return true;
    size_t most_issued = (size_t)from->issued + count - table->count;
    if (!array_reserve(&table->pages, &table->capacity, count, sizeof *table->pages) ||
        !array_reserve(&from->spare, &from->spare_capacity, most_issued, sizeof *from->spare))
        return false;
    while (table->count < count)
        table->pages[table->count++] = from->spare_count > 0 ? from->spare[--from->spare_count] : from->issued++;
    return true;
}

void page_table_trim(page_table *table, page_pool *to, uint32_t count)
{
    while (table->count > count)
        to->spare[to->spare_count++] = table->pages[--table->count];
    if (count == 0) {
        free(table->pages);
        *table = (page_table){0};
    }
}

void page_pool_free(page_pool *pages)
{
    free(pages->spare);
    *pages = (page_pool){0};
}
