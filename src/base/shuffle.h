#ifndef FURL_BASE_SHUFFLE_H
#define FURL_BASE_SHUFFLE_H

/* Picks lanes of two integer vectors by constant indexes, which count on from the first into the second. */
#ifdef __clang__
#define SHUFFLE __builtin_shufflevector
#else
#define SHUFFLE(first, second, ...) __builtin_shuffle(first, second, (__typeof__(first)){__VA_ARGS__})
#endif

#endif
