// The 16 x 16 by 16 x 8 product that both mma and wgmma are made of.
#ifndef FURL_TESTS_EMULATOR_MATRIX_H
#define FURL_TESTS_EMULATOR_MATRIX_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

namespace emulator
{

using left_operand = float[16][16];
using right_operand = float[16][8];

inline float bf16_at(uint32_t pair, uint32_t half)
{
    const uint32_t bits = half ? pair & 0xffff0000 : pair << 16;
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

// A lane's four registers go down, and then across.
inline void place_left_fragment(left_operand &a, uint32_t lane, const uint32_t *registers)
{
#pragma GCC unroll 8
    for (uint32_t n = 0; n < 8; n++)
        a[lane / 4 + n / 2 % 2 * 8][lane % 4 * 2 + n % 2 + n / 4 * 8] = bf16_at(registers[n / 2], n % 2);
}

void add_16x8(const left_operand &a, const right_operand &b, float *sums, size_t row_stride);

} // namespace emulator

#endif
