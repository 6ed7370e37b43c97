#include "backend/cpu/region.h"

#include <sys/mman.h>
#include <unistd.h>

#include "base/checked.h"

/* Older kernels do not align a mapping to a huge page by themselves. */
static uint8_t *map_aligned(size_t bytes)
{
    uint8_t *start =
        mmap(NULL, bytes + HUGE_PAGE_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (start == MAP_FAILED)
        return NULL;
    size_t skipped = -(uintptr_t)start % HUGE_PAGE_BYTES;
    if (skipped > 0)
        munmap(start, skipped);
    munmap(start + skipped + bytes, HUGE_PAGE_BYTES - skipped);
    return start + skipped;
}

bool region_resize(region *memory, size_t bytes)
{
    if (bytes > SIZE_MAX / 2)
        return false;
    bytes = round_up(max_size(bytes, 1), bytes < HUGE_PAGE_BYTES ? (size_t)sysconf(_SC_PAGESIZE) : HUGE_PAGE_BYTES);
    if (bytes <= memory->bytes) {
        if (bytes < memory->bytes)
            munmap(memory->data + bytes, memory->bytes - bytes);
        memory->bytes = bytes;
        return true;
    }
    uint8_t *data = map_aligned(bytes);
    if (!data)
        return false;
    /* This moves page tables and copies nothing, so growing never needs the memory twice. */
    if (memory->data && mremap(memory->data, memory->bytes, bytes, MREMAP_MAYMOVE | MREMAP_FIXED, data) == MAP_FAILED) {
        munmap(data, bytes);
        return false;
    }
    madvise(data, bytes, MADV_HUGEPAGE);
    *memory = (region){data, bytes};
    return true;
}

void region_populate(const region *memory, size_t offset)
{
#ifdef MADV_POPULATE_WRITE
    if (offset + HUGE_PAGE_BYTES <= memory->bytes)
        madvise(memory->data + offset, HUGE_PAGE_BYTES, MADV_POPULATE_WRITE);
#else
    (void)memory;
    (void)offset;
#endif
}

void region_free(region *memory)
{
    if (memory->data)
        munmap(memory->data, memory->bytes);
    *memory = (region){0};
}
