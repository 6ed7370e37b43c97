/* A config's rotary settings, in the spelling of Transformers 4 or 5, as frequencies. */
#ifndef FURL_MODEL_ROPE_H
#define FURL_MODEL_ROPE_H

#include "model/config.h"
#include "plan/plan.h"

/* `head_dim` is even and at most PLAN_MAX_HEAD_DIM. */
void rope_read(const config_fields *config, uint32_t head_dim, uint32_t max_positions, plan_rope *out);

#endif
