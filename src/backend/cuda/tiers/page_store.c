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

/* An end with no bytes is left out. The launch points into `arguments`. */
static gpu_launch prepare_launch(page_store *self, page_ends leaving, page_ends coming, page_arguments *arguments)
{
    *arguments = (page_arguments){.leaving = leaving, .coming = coming};
    if (leaving.page_bytes > 0) {
        arguments->lines_used = self->lines_used + self->saved_count++ % 2;
        arguments->next_lines_used = self->lines_used + self->saved_count % 2;
    }
    return (gpu_launch){.kernel = move_pages_kernel(),
                        .argument = arguments,
                        .blocks =
                            2 * (uint32_t)divide_up(max_size(leaving.page_bytes, coming.page_bytes), PAGE_CHUNK_BYTES),
                        .threads = PAGE_THREADS,
                        .shared_bytes = PAGE_SHARED_BYTES};
}

static page_ends begin_saving(const page_store *self, const saved_page *page)
{
    memset(page->data, 0, places_bytes(&self->model->kv[page->group]));
    return ends_of(self, page);
}

static void queue_pair(page_store *self, const saved_page *leaving, const saved_page *coming)
{
    const page_ends none = {0};
    page_arguments arguments;
    const gpu_launch launch = prepare_launch(self, leaving ? begin_saving(self, leaving) : none,
                                             coming ? ends_of(self, coming) : none, &arguments);
    gpu_run(self->model->device, &launch);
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

/* Moves a piece's places on by so many bytes, and returns the bytes of its chunks. */
static size_t shift_places(const page_ends *piece, size_t shift_bytes)
{
    size_t bytes = 0;
    for (size_t n = 0; n < divide_up(piece->page_bytes, PAGE_CHUNK_BYTES); n++) {
        piece->places[n].start += (uint32_t)(shift_bytes / PAGE_LINE_BYTES);
        bytes += piece->places[n].bytes;
    }
    return bytes;
}

furl_status page_store_save_now(page_store *self, saved_page *page, uint8_t *stage, size_t stage_bytes,
                                furl_error *error)
{
    gpu *device = self->model->device;
    const page_ends whole = begin_saving(self, page);
    size_t done_bytes = 0;
    furl_status status = FURL_OK;
    for (size_t first = 0; status == FURL_OK && first < whole.page_bytes; first += stage_bytes) {
        const page_ends piece = {whole.page + first, whole.places + first / PAGE_CHUNK_BYTES, stage,
                                 min_size(whole.page_bytes - first, stage_bytes)};
        page_arguments arguments;
        const gpu_launch launch = prepare_launch(self, piece, (page_ends){0}, &arguments);
        status = gpu_run_now(device, &launch, error);
        if (status != FURL_OK)
            return status;
        const size_t bytes = shift_places(&piece, done_bytes);
        status = gpu_copy_now(device, whole.chunks + done_bytes, stage, bytes, error);
        done_bytes += bytes;
    }
    page->bytes = places_bytes(&self->model->kv[page->group]) + done_bytes;
    return status;
}
