/* Added tokens: spellings that are picked out of the text whole, before BPE sees it. */
#ifndef FURL_TEXT_TOKENIZER_ADDED_H
#define FURL_TEXT_TOKENIZER_ADDED_H

#include "text/tokenizer/normalizer.h"
#include "text/tokenizer/vocabulary.h"

enum { ADDED_SPECIAL = 1, ADDED_NORMALIZED = 2, ADDED_SINGLE_WORD = 4, ADDED_LSTRIP = 8, ADDED_RSTRIP = 16 };

typedef struct trie_node trie_node;

typedef struct {
    uint32_t roots[256]; /* by first byte; node 0 stands for none */
    trie_node *nodes;
    size_t count;
    size_t capacity;
} trie;

/* Starts zeroed. */
typedef struct {
    vocabulary tokens;
    uint8_t *flags; /* [tokens.size], by id; set only for ids that are present */
    size_t flag_capacity;
    vocabulary rewritten; /* the spellings that the normalizer changes, as it leaves them */
    trie raw;             /* sought in the text as it came */
    trie normalized;      /* sought after the normalizer */
    bool split_special;
} added_tokens;

/* Takes tokenizer.json's list, and then what Transformers adds from `config`, which may be NULL. */
furl_status added_read(added_tokens *self, const json_t *list, const json_t *config, const vocabulary *model,
                       const normalizer *rules, furl_error *error);
void added_free(added_tokens *self);

/* The spelling of a token in tokenizer_config.json, where it is a string or an object. */
slice added_content(const json_t *token);

bool added_is_special(const added_tokens *self, int32_t id);

/* Walks a text. The caller sets the first two fields and zeroes the rest. */
typedef struct {
    const trie *sought;
    slice text;
    size_t searched;  /* where the search goes on */
    size_t given;     /* where the text that has not been given out starts */
    size_t space_end; /* the end of the last white space that was stripped */
    bool finished;
} added_walk;

/* Gives the plain text up to the next added token, and that token or NO_TOKEN. Returns false after the last. */
bool added_next(const added_tokens *self, added_walk *walk, slice *plain, int32_t *id);

#endif
