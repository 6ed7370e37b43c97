/* Byte-pair encoding: one word to its ids. */
#ifndef FURL_TEXT_TOKENIZER_BPE_H
#define FURL_TEXT_TOKENIZER_BPE_H

#include "text/tokenizer/document.h"
#include "text/tokenizer/merge_queue.h"
#include "text/tokenizer/vocabulary.h"

/* Covers the byte alphabet. */
enum { DIRECT_CHARACTERS = 0x180 };

typedef struct merge_rule merge_rule;
typedef struct bpe_symbol bpe_symbol;

/* Starts zeroed. */
typedef struct {
    vocabulary tokens;
    merge_rule *rules; /* [1 << rule_bits], by the hash of their pair */
    unsigned rule_bits;
    uint32_t rule_count;
    uint64_t multiplier;
    uint64_t *seams; /* a filter of the pairs of characters that some rule joins */
    int32_t character_ids[DIRECT_CHARACTERS];
    int32_t byte_ids[256]; /* of "<0x00>" and so on; all NO_TOKEN without byte fallback */
    int32_t unknown;
    bool fuse_unknown;
    bool ignore_merges;
} bpe;

/* One thread's working memory. Starts zeroed. */
typedef struct {
    bpe_symbol *symbols;
    size_t symbol_count;
    size_t symbol_capacity;
    merge_queue queue;
} bpe_scratch;

furl_status bpe_read(bpe *self, const document *file, furl_error *error);
void bpe_free(bpe *self);

/* Returns false when out of memory. */
bool bpe_encode(const bpe *self, slice word, bpe_scratch *scratch, token_list *out);
void bpe_scratch_free(bpe_scratch *scratch);

#endif
