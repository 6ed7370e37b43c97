/* Launches the product that decodes tiles into wgmma's registers. Hopper only. */
#ifndef FURL_BACKEND_CUDA_WIDE_PRODUCT_H
#define FURL_BACKEND_CUDA_WIDE_PRODUCT_H

#include "backend/cuda/wide/cut.h"
#include "backend/cuda/wide/job.h"

typedef struct {
    product_cut cut;
    uint32_t ring_depth; /* tiles for each strip, if shared memory holds that many */
} product_settings;

typedef struct {
    const device_matrix *matrix; /* or NULL for none */
    uint32_t rows;
    product_cut cut;
} next_product;

/* The job's scratch has cut_scratch_bytes. */
void product_queue(const product_card *card, const linear_job *job, const product_settings *settings,
                   const next_product *next);

#endif
