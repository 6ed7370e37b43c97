/* The merges that a word may still make, lowest rank first and leftmost among equals.
 *
 * One heap for a very long word would miss the cache at every level. So such a word's merges wait in a list for each
 * rank, and enter the heap only when their rank's turn comes. */
#ifndef FURL_TEXT_TOKENIZER_MERGE_QUEUE_H
#define FURL_TEXT_TOKENIZER_MERGE_QUEUE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
    uint32_t *positions;
    size_t count;
    size_t capacity;
} waiting_list;

/* Starts zeroed, and serves one word after another of one model. */
typedef struct {
    uint64_t *heap; /* a rank above a position, least first */
    size_t heap_count;
    size_t heap_capacity;
    waiting_list *waiting; /* [last_rank + 1], or NULL until a word needs it */
    uint32_t last_rank;
    uint32_t open_rank; /* ranks above this one wait */
    bool out_of_memory; /* some merge was lost */
} merge_queue;

/* The queue must be empty. Ranks run from 1 to `last_rank`. */
void merge_queue_start(merge_queue *self, size_t symbol_count, uint32_t last_rank);
void merge_queue_push(merge_queue *self, uint32_t rank, uint32_t position);

/* Returns false once the queue is empty. */
bool merge_queue_pop(merge_queue *self, uint32_t *rank, uint32_t *position);
void merge_queue_free(merge_queue *self);

#endif
