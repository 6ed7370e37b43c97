#include "backend/cuda/tiers/page_store.h"

#include <string.h>

#include "backend/cuda/kernels/page_kernels.h"
#include "base/checked.h"

furl_status page_store_open(page_store *out, const device_model *model, furl_error *error)
{
    *out = (page_store){.model = model};
    return gpu_allocate(model->device, 2 * sizeof *out->lines_used, "saving KV", &out->lines_used, error);
}

void page_store_close(page_store *self)
{
    if (self->model)
        gpu_free(self->model->device, self->lines_used);
    *self = (page_store){0};
}

static size_t chunk_count(const kv_layout *kv)
{
    return divide_up(kv->page_bytes, PAGE_CHUNK_BYTES);
}

static size_t places_bytes(const kv_layout *kv)
{
    return round_up(chunk_count(kv) * sizeof(chunk_place), PAGE_LINE_BYTES);
}

size_t saved_page_most_bytes(const kv_layout *kv)
{
    return places_bytes(kv) + kv->page_bytes;
}

/* Where the last chunk ends, or SIZE_MAX if a place is not one that saving could have written. */
static size_t saved_bytes(const kv_layout *kv, const uint8_t *data)
{
    const chunk_place *places = (const chunk_place *)data;
    size_t end = 0;
    for (size_t n = 0; n < chunk_count(kv); n++) {
        if (places[n].bytes > min_size(kv->page_bytes - n * PAGE_CHUNK_BYTES, PAGE_CHUNK_BYTES) ||
            places[n].bytes % PAGE_LINE_BYTES != 0)
            return SIZE_MAX;
        end = max_size(end, (size_t)places[n].start * PAGE_LINE_BYTES + places[n].bytes);
    }
    return places_bytes(kv) + end;
}

static page_ends ends_of(const page_store *self, const saved_page *page)
{
    const kv_layout *kv = &self->model->kv[page->group];
    return (page_ends){kv->pages + page->page * kv->page_bytes, (chunk_place *)page->data,
                       page->data + places_bytes(kv), kv->page_bytes};
}

static void queue_pair(page_store *self, const saved_page *leaving, const saved_page *coming)
{
    page_arguments arguments = {0};
    if (leaving) {
        memset(leaving->data, 0, places_bytes(&self->model->kv[leaving->group]));
        arguments.leaving = ends_of(self, leaving);
        arguments.lines_used = self->lines_used + self->saved_count++ % 2;
        arguments.next_lines_used = self->lines_used + self->saved_count % 2;
    }
    if (coming)
        arguments.coming = ends_of(self, coming);
    const size_t most_bytes = max_size(arguments.leaving.page_bytes, arguments.coming.page_bytes);
    gpu_run(self->model->device, &(gpu_launch){.kernel = move_pages_kernel(),
                                               .argument = &arguments,
                                               .blocks = 2 * (uint32_t)divide_up(most_bytes, PAGE_CHUNK_BYTES),
                                               .threads = PAGE_THREADS,
                                               .shared_bytes = PAGE_SHARED_BYTES});
}

furl_status page_store_move(page_store *self, saved_page *leaving, const saved_page *coming, size_t count,
                            furl_error *error)
{
    for (size_t n = 0; coming && n < count; n++) {
        const kv_layout *kv = &self->model->kv[coming[n].group];
        if (coming[n].bytes < places_bytes(kv) || saved_bytes(kv, coming[n].data) != coming[n].bytes)
            return fail(error, FURL_BAD_ARGUMENT, "these %zu bytes are not a page that the GPU saved for this model",
                        coming[n].bytes);
    }
    for (size_t n = 0; n < count; n++)
        queue_pair(self, leaving ? &leaving[n] : NULL, coming ? &coming[n] : NULL);
    const furl_status status = gpu_finish(self->model->device, error);
    for (size_t n = 0; status == FURL_OK && leaving && n < count; n++)
        leaving[n].bytes = saved_bytes(&self->model->kv[leaving[n].group], leaving[n].data);
    return status;
}
