/* A plain read of memory, to measure what the bus can do. */
#ifndef FURL_BACKEND_CUDA_KERNELS_READ_KERNEL_H
#define FURL_BACKEND_CUDA_KERNELS_READ_KERNEL_H

#include <stdint.h>

enum { READ_THREADS = 256, READ_THREAD_LOADS = 4, READ_BLOCK_BYTES = READ_THREADS * READ_THREAD_LOADS * 16 };

typedef struct {
    const uint8_t *memory;
    uint32_t memory_blocks; /* blocks past these start over */
    uint32_t *sink;         /* almost never written; it keeps the loads alive */
} read_arguments;

#ifdef __cplusplus
extern "C" {
#endif

const void *read_kernel(void);

#ifdef __cplusplus
}
#endif

#endif
