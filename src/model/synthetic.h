/* Made-up weights that pack as a trained model's do, awkward tensors included, for timing a model without its files. */
#ifndef FURL_MODEL_SYNTHETIC_H
#define FURL_MODEL_SYNTHETIC_H

#include "base/error.h"
#include "plan/plan.h"
#include "plan/weights.h"

/* Works for any plan, since a tensor's statistics follow from the step that uses it. Each weight is a pure function of
 * the plan, its tensor, its row and its column. The reader keeps no pointer to the plan. */
furl_status synthetic_open(const plan *model, tensor_reader *out, furl_error *error);

/* Accepts a zeroed reader. */
void synthetic_close(tensor_reader *reader);

#endif
