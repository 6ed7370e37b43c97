#include "text/tokenizer/vocabulary.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "base/checked.h"
#include "base/clock.h"

uint64_t hash_seed(const void *table)
{
    double now = clock_seconds();
    return XXH3_64bits_withSeed(&now, sizeof now, (uintptr_t)table);
}

int quoted_bytes(slice spelling)
{
    return (int)valid_prefix_bytes((slice){spelling.data, min_size(spelling.length, 80)});
}

bool vocabulary_has(const vocabulary *self, int32_t id)
{
    return id >= 0 && (size_t)id < self->size && self->entries[id].present;
}

slice vocabulary_spelling(const vocabulary *self, int32_t id)
{
    return (slice){self->spellings.data + self->entries[id].offset, self->entries[id].length};
}

/* The slot that holds the spelling, or the empty one where it belongs. */
static int32_t *find_slot(const vocabulary *self, slice spelling)
{
    for (uint64_t hash = XXH3_64bits_withSeed(spelling.data, spelling.length, self->seed);; hash++) {
        int32_t *slot = &self->slots[hash & (self->slot_count - 1)];
        if (*slot == NO_TOKEN)
            return slot;
        slice held = vocabulary_spelling(self, *slot);
        if (held.length == spelling.length && memcmp(held.data, spelling.data, held.length) == 0)
            return slot;
    }
}

int32_t vocabulary_find(const vocabulary *self, slice spelling)
{
    return self->slots ? *find_slot(self, spelling) : NO_TOKEN;
}

static bool grow_slots(vocabulary *self)
{
    size_t slot_count = max_size(1024, 4 * self->slot_count);
    int32_t *slots = malloc(slot_count * sizeof *slots);
    if (!slots)
        return false;
    memset(slots, 0xff, slot_count * sizeof *slots);
    free(self->slots);
    self->slots = slots;
    self->slot_count = slot_count;
    self->seed = hash_seed(self);
    for (int32_t id = 0; (size_t)id < self->size; id++)
        if (self->entries[id].present)
            *find_slot(self, vocabulary_spelling(self, id)) = id;
    return true;
}

furl_status vocabulary_add(vocabulary *self, slice spelling, size_t id, furl_error *error)
{
    if (id >= ID_LIMIT)
        return fail(error, FURL_TOO_LARGE, "a token has the id %zu, and ids must be below %d", id, ID_LIMIT);
    if ((2 * self->count >= self->slot_count && !grow_slots(self)) ||
        !array_reserve(&self->entries, &self->entry_capacity, id + 1, sizeof *self->entries))
        return fail_memory(error, "the vocabulary");
    int32_t *slot = find_slot(self, spelling);
    if (*slot != NO_TOKEN || vocabulary_has(self, (int32_t)id))
        return fail(error, FURL_BAD_FILE, "the token \"%.*s\" or its id, %zu, is given twice", quoted_bytes(spelling),
                    spelling.data, id);
    size_t offset = self->spellings.length;
    if (!buffer_append(&self->spellings, spelling.data, spelling.length))
        return fail_memory(error, "the vocabulary");
    while (self->size <= id)
        self->entries[self->size++] = (vocabulary_entry){0};
    self->entries[id] = (vocabulary_entry){(uint32_t)offset, (uint32_t)spelling.length, true};
    self->count++;
    *slot = (int32_t)id;
    return FURL_OK;
}

void vocabulary_free(vocabulary *self)
{
    buffer_free(&self->spellings);
    free(self->entries);
    free(self->slots);
    *self = (vocabulary){0};
}
