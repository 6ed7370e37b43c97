/* Saves pages of KV to pinned host memory and restores them. The card packs and unpacks; see kernels/page_kernels.h. */
#ifndef FURL_BACKEND_CUDA_TIERS_PAGE_STORE_H
#define FURL_BACKEND_CUDA_TIERS_PAGE_STORE_H

#include "backend/cuda/weights/device_model.h"

/* Starts zeroed. */
typedef struct {
    const device_model *model;
    uint32_t *lines_used; /* two counters on the device: each page is saved with one, and clears the other */
    size_t saved_count;
} page_store;

furl_status page_store_open(page_store *out, const device_model *model, furl_error *error);
void page_store_close(page_store *self);

size_t saved_page_most_bytes(const kv_layout *kv);

/* Saves the `count` pages that are leaving, and restores as many that are coming. Either list may be NULL. */
furl_status page_store_move(page_store *self, saved_page *leaving, const saved_page *coming, size_t count,
                            furl_error *error);

/* Saves a page beside the queued work, none of which may write it. A kernel that waited on the link would keep that
 * work off the multiprocessors, so the page is packed into `stage`, on the device, and a copy engine takes it from
 * there. A stage that is smaller than the page must be a whole number of chunks. */
furl_status page_store_save_now(page_store *self, saved_page *page, uint8_t *stage, size_t stage_bytes,
                                furl_error *error);

#endif
