/* What a tokenizer is made of, in the order in which a text meets it. */
#ifndef FURL_TEXT_TOKENIZER_PARTS_H
#define FURL_TEXT_TOKENIZER_PARTS_H

#include "text/tokenizer/added.h"
#include "text/tokenizer/bpe.h"
#include "text/tokenizer/decoder.h"
#include "text/tokenizer/framing.h"
#include "text/tokenizer/normalizer.h"
#include "text/tokenizer/splitter.h"

struct tokenizer {
    added_tokens added;
    normalizer normalizer;
    splitter splitter;
    bpe model;
    framing framing;
    decoder decoder;
    int32_t eos;
};

#endif
