#include "backend/conformance/arena.h"

#include <stdlib.h>

#include "base/buffer.h"
#include "support/test.h"

static void **blocks;
static size_t block_count;
static size_t block_capacity;

void *arena_allocate(size_t count, size_t item_bytes)
{
    assert_true(array_reserve(&blocks, &block_capacity, block_count + 1, sizeof *blocks));
    void *block = must_allocate(count, item_bytes);
    blocks[block_count++] = block;
    return block;
}

size_t arena_mark(void)
{
    return block_count;
}

void arena_release(size_t mark)
{
    while (block_count > mark)
        free(blocks[--block_count]);
}
