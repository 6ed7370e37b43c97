// mma, ldmatrix and movmatrix, with the fragment layouts of the PTX ISA. All are built of 8 x 8 matrices of 16-bit
// values, of which lane 4g + t holds row g, columns 2t and 2t + 1, with the first in the low half of its register.
#include "emulator/matrix.h"

#include "emulator/machine.h"

namespace emulator
{
namespace
{

struct mma_operands {
    float *sum;
    const uint32_t *a;
    uint32_t b[2];
};

// B is held transposed. The registers of B, and the pairs of the sum, go down.
void perform_mma(void *const *operands, uint32_t)
{
    left_operand a;
    right_operand b;
    for (uint32_t lane = 0; lane < WARP_LANES; lane++) {
        const auto &mine = *static_cast<const mma_operands *>(operands[lane]);
        place_left_fragment(a, lane, mine.a);
#pragma GCC unroll 4
        for (uint32_t n = 0; n < 4; n++)
            b[lane % 4 * 2 + n % 2 + n / 2 * 8][lane / 4] = bf16_at(mine.b[n / 2], n % 2);
    }
    float products[16][8] = {};
    add_16x8(a, b, products[0], 8);
    for (uint32_t lane = 0; lane < WARP_LANES; lane++)
#pragma GCC unroll 4
        for (uint32_t n = 0; n < 4; n++)
            static_cast<mma_operands *>(operands[lane])->sum[n] += products[lane / 4 + n / 2 * 8][lane % 4 * 2 + n % 2];
    note_progress();
}

using small_matrix = uint16_t[8][8];

uint32_t fragment_of(const small_matrix &values, uint32_t lane, bool transposed)
{
    const uint32_t g = lane / 4;
    const uint32_t col = lane % 4 * 2;
    return transposed ? values[col][g] | uint32_t{values[col + 1][g]} << 16
                      : values[g][col] | uint32_t{values[g][col + 1]} << 16;
}

struct ldmatrix_operands {
    uint32_t *out;
    const void *row;
};

template <bool TRANSPOSED>
void perform_ldmatrix(void *const *operands, uint32_t)
{
    small_matrix values[4];
    for (uint32_t lane = 0; lane < WARP_LANES; lane++)
        memcpy(values[lane / 8][lane % 8], static_cast<ldmatrix_operands *>(operands[lane])->row, sizeof values[0][0]);
    for (uint32_t lane = 0; lane < WARP_LANES; lane++)
        for (uint32_t n = 0; n < 4; n++)
            static_cast<ldmatrix_operands *>(operands[lane])->out[n] = fragment_of(values[n], lane, TRANSPOSED);
}

void perform_movmatrix(void *const *operands, uint32_t)
{
    small_matrix values;
    for (uint32_t lane = 0; lane < WARP_LANES; lane++)
        for (uint32_t half = 0; half < 2; half++)
            values[lane / 4][lane % 4 * 2 + half] =
                static_cast<uint16_t>(*static_cast<uint32_t *>(operands[lane]) >> 16 * half);
    for (uint32_t lane = 0; lane < WARP_LANES; lane++)
        *static_cast<uint32_t *>(operands[lane]) = fragment_of(values, lane, true);
}

constexpr collective MMA{"mma", perform_mma};
constexpr collective LDMATRIX{"ldmatrix", perform_ldmatrix<false>};
constexpr collective LDMATRIX_TRANSPOSED{"ldmatrix.trans", perform_ldmatrix<true>};
constexpr collective MOVMATRIX{"movmatrix", perform_movmatrix};

} // namespace

void add_16x8(const left_operand &a, const right_operand &b, float *sums, size_t row_stride)
{
    using four_floats = float __attribute__((vector_size(16), aligned(4)));
    const four_floats *b_halves = reinterpret_cast<const four_floats *>(b);
    for (uint32_t row = 0; row < 16; row++) {
        four_floats halves[2] = {};
#pragma GCC unroll 32
        for (uint32_t n = 0; n < 32; n++)
            halves[n % 2] += a[row][n / 2] * b_halves[n];
        for (uint32_t n = 0; n < 2; n++)
            reinterpret_cast<four_floats *>(sums + row * row_stride)[n] += halves[n];
    }
}

void mma_m16n8k16(float *sum, const uint32_t *a, uint32_t b0, uint32_t b1)
{
    mma_operands operands{sum, a, {b0, b1}};
    gather(MMA, WHOLE_WARP, &operands);
}

void ldmatrix_x4(uint32_t *out, const void *row, bool transposed)
{
    check_shared(row, 16, 16, "a row for ldmatrix");
    ldmatrix_operands operands{out, row};
    gather(transposed ? LDMATRIX_TRANSPOSED : LDMATRIX, WHOLE_WARP, &operands);
}

uint32_t movmatrix(uint32_t fragment)
{
    gather(MOVMATRIX, WHOLE_WARP, &fragment);
    return fragment;
}

} // namespace emulator
