#include "text/tokenizer/merge_queue.h"

#include <stdlib.h>

#include "base/buffer.h"

/* A word uses the lists only if it is long enough to pay for a walk over them all. */
enum { RANKS_PER_SYMBOL = 16 };

static void heap_push(merge_queue *self, uint64_t key)
{
    if (self->heap_count == self->heap_capacity &&
        !array_reserve(&self->heap, &self->heap_capacity, self->heap_count + 1, sizeof key)) {
        self->out_of_memory = true;
        return;
    }
    size_t at = self->heap_count++;
    for (; at > 0 && self->heap[(at - 1) / 2] > key; at = (at - 1) / 2)
        self->heap[at] = self->heap[(at - 1) / 2];
    self->heap[at] = key;
}

static uint64_t heap_pop(merge_queue *self)
{
    uint64_t *heap = self->heap;
    uint64_t least = heap[0];
    uint64_t key = heap[--self->heap_count];
    size_t at = 0;
    for (size_t child = 1; child < self->heap_count; at = child, child = 2 * at + 1) {
        child += child + 1 < self->heap_count && heap[child + 1] < heap[child];
        if (heap[child] >= key)
            break;
        heap[at] = heap[child];
    }
    heap[at] = key;
    return least;
}

void merge_queue_start(merge_queue *self, size_t symbol_count, uint32_t last_rank)
{
    bool is_long = symbol_count > last_rank / RANKS_PER_SYMBOL;
    if (is_long && !self->waiting)
        self->waiting = calloc((size_t)last_rank + 1, sizeof *self->waiting);
    self->last_rank = last_rank;
    self->open_rank = is_long && self->waiting ? 0 : last_rank;
}

void merge_queue_push(merge_queue *self, uint32_t rank, uint32_t position)
{
    if (rank <= self->open_rank) {
        heap_push(self, (uint64_t)rank << 32 | position);
        return;
    }
    waiting_list *list = &self->waiting[rank];
    if (array_reserve(&list->positions, &list->capacity, list->count + 1, sizeof position))
        list->positions[list->count++] = position;
    else
        self->out_of_memory = true;
}

bool merge_queue_pop(merge_queue *self, uint32_t *rank, uint32_t *position)
{
    while (self->heap_count == 0 && self->open_rank < self->last_rank) {
        waiting_list *list = &self->waiting[++self->open_rank];
        for (size_t i = 0; i < list->count; i++)
            heap_push(self, (uint64_t)self->open_rank << 32 | list->positions[i]);
        list->count = 0;
    }
    if (self->heap_count == 0)
        return false;
    uint64_t key = heap_pop(self);
    *rank = (uint32_t)(key >> 32);
    *position = (uint32_t)key;
    return true;
}

void merge_queue_free(merge_queue *self)
{
    for (size_t rank = 0; self->waiting && rank <= self->last_rank; rank++)
        free(self->waiting[rank].positions);
    free(self->waiting);
    free(self->heap);
}
