#include "store/hub/digest.h"

#include <stdio.h>
#include <string.h>

#include "base/checked.h"

/* The names of the working variables, and all the constants, are those of FIPS 180-4. */
static const uint32_t sha256_constants[64] = {
    0x428a2f98, 0x71374491, 0xb5c0fbcf, 0xe9b5dba5, 0x3956c25b, 0x59f111f1, 0x923f82a4, 0xab1c5ed5,
    0xd807aa98, 0x12835b01, 0x243185be, 0x550c7dc3, 0x72be5d74, 0x80deb1fe, 0x9bdc06a7, 0xc19bf174,
    0xe49b69c1, 0xefbe4786, 0x0fc19dc6, 0x240ca1cc, 0x2de92c6f, 0x4a7484aa, 0x5cb0a9dc, 0x76f988da,
    0x983e5152, 0xa831c66d, 0xb00327c8, 0xbf597fc7, 0xc6e00bf3, 0xd5a79147, 0x06ca6351, 0x14292967,
    0x27b70a85, 0x2e1b2138, 0x4d2c6dfc, 0x53380d13, 0x650a7354, 0x766a0abb, 0x81c2c92e, 0x92722c85,
    0xa2bfe8a1, 0xa81a664b, 0xc24b8b70, 0xc76c51a3, 0xd192e819, 0xd6990624, 0xf40e3585, 0x106aa070,
    0x19a4c116, 0x1e376c08, 0x2748774c, 0x34b0bcb5, 0x391c0cb3, 0x4ed8aa4a, 0x5b9cca4f, 0x682e6ff3,
    0x748f82ee, 0x78a5636f, 0x84c87814, 0x8cc70208, 0x90befffa, 0xa4506ceb, 0xbef9a3f7, 0xc67178f2,
};

static uint32_t rotate_right(uint32_t word, int bits)
{
    return word >> bits | word << (32 - bits);
}

static void read_words(const uint8_t *block, uint32_t *words)
{
    for (int i = 0; i < 16; i++, block += 4)
        words[i] = (uint32_t)block[0] << 24 | (uint32_t)block[1] << 16 | (uint32_t)block[2] << 8 | block[3];
}

static void sha1_block(uint32_t *state, const uint8_t *block)
{
    uint32_t w[80];
    read_words(block, w);
    uint32_t a = state[0], b = state[1], c = state[2], d = state[3], e = state[4];
    for (int t = 0; t < 80; t++) {
        if (t >= 16)
            w[t] = rotate_right(w[t - 3] ^ w[t - 8] ^ w[t - 14] ^ w[t - 16], 31);
        uint32_t mixed = t < 20   ? ((b & c) ^ (~b & d)) + 0x5a827999
                         : t < 40 ? (b ^ c ^ d) + 0x6ed9eba1
                         : t < 60 ? ((b & c) ^ (b & d) ^ (c & d)) + 0x8f1bbcdc
                                  : (b ^ c ^ d) + 0xca62c1d6;
        mixed += rotate_right(a, 27) + e + w[t];
        e = d;
        d = c;
        c = rotate_right(b, 2);
        b = a;
        a = mixed;
    }
    const uint32_t results[] = {a, b, c, d, e};
    for (size_t i = 0; i < COUNT_OF(results); i++)
        state[i] += results[i];
}

static void sha256_block(uint32_t *state, const uint8_t *block)
{
    uint32_t w[64];
    read_words(block, w);
    uint32_t a = state[0], b = state[1], c = state[2], d = state[3];
    uint32_t e = state[4], f = state[5], g = state[6], h = state[7];
#pragma GCC unroll 64
    for (int t = 0; t < 64; t++) {
        if (t >= 16)
            w[t] = (rotate_right(w[t - 2], 17) ^ rotate_right(w[t - 2], 19) ^ w[t - 2] >> 10) + w[t - 7] +
                   (rotate_right(w[t - 15], 7) ^ rotate_right(w[t - 15], 18) ^ w[t - 15] >> 3) + w[t - 16];
        uint32_t t1 = h + (rotate_right(e, 6) ^ rotate_right(e, 11) ^ rotate_right(e, 25)) + ((e & f) ^ (~e & g)) +
                      sha256_constants[t] + w[t];
        uint32_t t2 = (rotate_right(a, 2) ^ rotate_right(a, 13) ^ rotate_right(a, 22)) + ((a & b) ^ (a & c) ^ (b & c));
        h = g;
        g = f;
        f = e;
        e = d + t1;
        d = c;
        c = b;
        b = a;
        a = t1 + t2;
    }
    const uint32_t results[] = {a, b, c, d, e, f, g, h};
    for (size_t i = 0; i < COUNT_OF(results); i++)
        state[i] += results[i];
}

digest digest_start(digest_kind kind)
{
    if (kind == DIGEST_SHA1)
        return (digest){.kind = kind, .state = {0x67452301, 0xefcdab89, 0x98badcfe, 0x10325476, 0xc3d2e1f0}};
    return (digest){
        .kind = kind,
        .state = {0x6a09e667, 0xbb67ae85, 0x3c6ef372, 0xa54ff53a, 0x510e527f, 0x9b05688c, 0x1f83d9ab, 0x5be0cd19}};
}

void digest_add(digest *self, const void *bytes, size_t count)
{
    for (size_t done = 0, taken; done < count; done += taken) {
        size_t held = self->total_bytes % DIGEST_BLOCK_BYTES;
        taken = min_size(count - done, DIGEST_BLOCK_BYTES - held);
        const uint8_t *block = (const uint8_t *)bytes + done;
        if (taken < DIGEST_BLOCK_BYTES) {
            memcpy(self->block + held, block, taken);
            block = self->block;
        }
        self->total_bytes += taken;
        if (held + taken == DIGEST_BLOCK_BYTES)
            (self->kind == DIGEST_SHA1 ? sha1_block : sha256_block)(self->state, block);
    }
}

void digest_finish(digest *self, char hex[SHA256_DIGITS + 1])
{
    uint8_t length[8];
    for (int i = 0; i < 8; i++)
        length[i] = (uint8_t)(self->total_bytes * 8 >> (56 - 8 * i));
    digest_add(self, "\x80", 1);
    while (self->total_bytes % DIGEST_BLOCK_BYTES != DIGEST_BLOCK_BYTES - sizeof length)
        digest_add(self, "", 1);
    digest_add(self, length, sizeof length);
    for (size_t i = 0; i < (self->kind == DIGEST_SHA1 ? SHA1_DIGITS : SHA256_DIGITS) / 8; i++)
        (void)snprintf(hex + 8 * i, 9, "%08x", (unsigned)self->state[i]);
}
