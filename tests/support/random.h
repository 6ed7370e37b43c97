/* Seeded random numbers, the same on every machine. Start with `rng random = {seed};`. */
#ifndef FURL_TESTS_SUPPORT_RANDOM_H
#define FURL_TESTS_SUPPORT_RANDOM_H

#include <stdint.h>

typedef struct {
    uint64_t state;
} rng;

/* A 64-bit linear congruential generator with Knuth's multiplier, whose weak low bits are mixed with the high ones. */
static inline uint64_t rng_next(rng *random)
{
    random->state = random->state * 6364136223846793005U + 1442695040888963407U;
    uint64_t mixed = (random->state ^ random->state >> 32) * 0xd6e8feb86659fd93U;
    return mixed ^ mixed >> 32;
}

/* From 0 to limit - 1. */
static inline uint32_t rng_below(rng *random, uint32_t limit)
{
    return (uint32_t)((rng_next(random) >> 32) * limit >> 32);
}

/* In [0, 1). */
static inline float rng_uniform(rng *random)
{
    return (float)(rng_next(random) >> 40) * 0x1p-24F;
}

/* A bell curve with mean 0 and deviation 1: the sum of four uniform draws, so it ends at about 3.5. */
static inline float rng_normal(rng *random)
{
    uint64_t bits = rng_next(random);
    uint64_t sum = (bits & 0xffff) + (bits >> 16 & 0xffff) + (bits >> 32 & 0xffff) + (bits >> 48);
    return ((float)sum - 131070.0F) * (1.7320508F / 65536.0F);
}

#endif
