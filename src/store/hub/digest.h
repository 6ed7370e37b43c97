/* SHA-1 and SHA-256, by which the hub names files. */
#ifndef FURL_STORE_HUB_DIGEST_H
#define FURL_STORE_HUB_DIGEST_H

#include <stddef.h>
#include <stdint.h>

enum { SHA1_DIGITS = 40, SHA256_DIGITS = 64, DIGEST_BLOCK_BYTES = 64 };

typedef enum { DIGEST_SHA1, DIGEST_SHA256 } digest_kind;

typedef struct {
    digest_kind kind;
    uint32_t state[8];
    uint8_t block[DIGEST_BLOCK_BYTES];
    uint64_t total_bytes;
} digest;

digest digest_start(digest_kind kind);
void digest_add(digest *self, const void *bytes, size_t count);

/* Writes lower-case digits and a NUL. The digest takes no more bytes after this. */
void digest_finish(digest *self, char hex[SHA256_DIGITS + 1]);

#endif
