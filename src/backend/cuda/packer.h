/* Turns a plan's matrices into tiles on the host's cores, and appends them to the model's weight memory. */
#ifndef FURL_BACKEND_CUDA_PACKER_H
#define FURL_BACKEND_CUDA_PACKER_H

#include "backend/cuda/device_model.h"

/* Fills in model->matrices. */
furl_status pack_matrices(device_model *model, size_t threads, const tensor_reader *reader, const progress *sink,
                          furl_error *error);

/* No matrix, with its index, takes more. */
size_t matrix_bytes_at_most(const plan_weight *matrix);

/* Appends host bytes to the weight memory. `out` is the address of the pointer to set. */
furl_status append_weights(device_model *model, const void *bytes, size_t count, void *out, furl_error *error);

#endif
