/* The compiler's own 16-byte vectors, which become SSE2, NEON or scalar code. */
#include "backend/cpu/kernels.h"

enum {
    VECTOR_BYTES = 16,
    STREAM_GROUP_ROWS = 2,
    STREAM_SUMS = 8,
    PANEL_GROUP_ROWS = 2,
    PANEL_STRIP_UNIT = 1,
    PREFETCH_LOCALITY = 3, /* into L1 */
    PREFETCH_BYTES = 4096,
    BF16_ROW_PREFETCH_BYTES = 2048,
};

#include "backend/cpu/vector.h"

KERNEL_INLINE floats broadcast(float value)
{
    return (floats){value, value, value, value};
}

KERNEL_INLINE floats multiply_add(floats a, floats b, floats addend)
{
    return a * b + addend;
}

KERNEL_INLINE bytes look_up(const uint8_t table[16], bytes indexes)
{
    bytes values = {0};
    UNROLLED
    for (int i = 0; i < VECTOR_BYTES; i++)
        values[i] = table[indexes[i]];
    return values;
}

KERNEL_INLINE words interleave(bytes low, bytes high, int half)
{
    int i = 8 * half;
    return (words)(bytes){low[i],     high[i],     low[i + 1], high[i + 1], low[i + 2], high[i + 2],
                          low[i + 3], high[i + 3], low[i + 4], high[i + 4], low[i + 5], high[i + 5],
                          low[i + 6], high[i + 6], low[i + 7], high[i + 7]};
}

#include "backend/cpu/kernel_set.h"

const cpu_kernels cpu_portable_kernels = KERNEL_SET;
