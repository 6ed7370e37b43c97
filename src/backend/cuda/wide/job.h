/* One LINEAR phase on one batch, as each way of multiplying takes it. */
#ifndef FURL_BACKEND_CUDA_WIDE_JOB_H
#define FURL_BACKEND_CUDA_WIDE_JOB_H

#include "backend/cuda/gpu.h"
#include "backend/cuda/wide/kernels.h"

typedef struct {
    linear_phase step;
    phase_output output;
    uint32_t rows;
    uint32_t input_rows; /* the input's staged_rows */
    float *scales;       /* room for input_rows */
    uint8_t *scratch;
    span_row spans;
} linear_job;

/* Queues a kernel whose warps share nothing. It walks `warps` tasks, on no more blocks than `most_blocks`. */
void queue_pass(gpu *device, const void *kernel, const void *argument, size_t warps, size_t most_blocks);

/* Queues the finish of some of the job's strips; see finish_arguments. */
void queue_finish(gpu *device, const linear_job *job, const float *sums, uint32_t first_strip, uint32_t strips,
                  uint32_t splits);

#endif
