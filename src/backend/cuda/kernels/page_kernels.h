/* Packs a page of KV into host memory while it unpacks another from there, since the link runs both ways at once. Even
 * blocks each save a chunk, and odd ones each restore one.
 *
 * A saved page is a place for each chunk, and then the chunks in any order. A chunk that packing would not shrink is
 * stored as it is, and known by its size. Any other has up to 32 runs of 256 values of 16 bits:
 *
 *   bytes       hold
 *   32          each run's top: the largest of its high bytes, without their signs
 *   64          for each run, how many escapes come before its own
 *   256 a run   the low bytes
 *   128 a run   four bits for each value: its sign, and how far its high byte lies below the top, or 7 for an escape
 *   1 each      the high bytes of the escapes, without their signs */
#ifndef FURL_BACKEND_CUDA_KERNELS_PAGE_KERNELS_H
#define FURL_BACKEND_CUDA_KERNELS_PAGE_KERNELS_H

#include <stdint.h>

enum {
    PAGE_THREADS = 256,
    PAGE_RUN_BYTES = 512, /* a page is a whole number of runs */
    PAGE_CHUNK_BYTES = 32 * PAGE_RUN_BYTES,
    PAGE_LINE_BYTES = 128, /* places and sizes are multiples of this, which suits the link */
    PAGE_SHARED_BYTES = PAGE_CHUNK_BYTES + 256,
};

typedef struct {
    uint32_t start; /* in lines, from the first chunk */
    uint32_t bytes;
} chunk_place;

typedef struct {
    uint8_t *page;
    chunk_place *places;
    uint8_t *chunks;
    uint64_t page_bytes; /* 0 if no page goes this way */
} page_ends;

typedef struct {
    page_ends leaving;
    page_ends coming;
    uint32_t *lines_used;      /* for saving: on the device, and 0 at the start */
    uint32_t *next_lines_used; /* is cleared, for the next page that is saved */
} page_arguments;

#ifdef __cplusplus
extern "C" {
#endif

const void *move_pages_kernel(void);

#ifdef __cplusplus
}
#endif

#endif
