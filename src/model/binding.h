/* Matches a plan's tensors with a checkpoint's, and reads them from there. */
#ifndef FURL_MODEL_BINDING_H
#define FURL_MODEL_BINDING_H

#include <stdbool.h>

#include "base/error.h"
#include "plan/plan.h"
#include "plan/weights.h"
#include "store/checkpoint.h"

/* For a config that ties the head to the embedding. As in Transformers, the tie holds unless both are stored and they
 * differ, so this may read both. */
furl_status binding_check_tie(const checkpoint *weights, bool *tied, furl_error *error);

/* Fails if a tensor is missing, misshapen or not BF16, or if the decoder has one that the plan leaves out. The
 * checkpoint must outlive the reader. */
furl_status binding_open(const plan *model, const checkpoint *weights, bool tied, tensor_reader *out,
                         furl_error *error);

/* Accepts a zeroed reader. */
void binding_close(tensor_reader *reader);

#endif
