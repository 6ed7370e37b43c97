/* Large memory, on huge pages where the system gives them. It reads as zeros, and is taken only once touched. */
#ifndef FURL_BACKEND_CPU_REGION_H
#define FURL_BACKEND_CPU_REGION_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { HUGE_PAGE_BYTES = 2 << 20 };

/* Starts zeroed. */
typedef struct {
    uint8_t *data;
    size_t bytes;
} region;

/* Keeps the contents. Growing may move them, and shrinking does not. On failure nothing changes. */
bool region_resize(region *memory, size_t bytes);

/* Takes the huge page at this offset now, if there is one, without writing to it. */
void region_populate(const region *memory, size_t offset);

void region_free(region *memory);

#endif
