/* Memory that is freed in bulk, since a failing or skipping test leaves by a long jump. */
#ifndef FURL_TESTS_CONFORMANCE_ARENA_H
#define FURL_TESTS_CONFORMANCE_ARENA_H

#include <stddef.h>

/* Zeroed. Each piece is a block of its own, so that the sanitizers see its ends. */
void *arena_allocate(size_t count, size_t item_bytes) __attribute__((returns_nonnull));

/* Releasing frees all that was allocated since the mark was taken. The first mark is 0. */
size_t arena_mark(void);
void arena_release(size_t mark);

#endif
