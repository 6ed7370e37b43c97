#include "plan/plan.h"

#include <stdlib.h>

void plan_free(plan *model)
{
    for (size_t i = 0; i < model->tensor_count; i++)
        free(model->tensors[i].name);
    free(model->steps);
    free(model->tensors);
    free(model->matrices);
    free(model->vectors);
    free(model->buffers);
    free(model->ropes);
    *model = (plan){0};
}

static uint64_t count_elements(const plan_weight *weights, size_t count)
{
    uint64_t total = 0;
    for (size_t i = 0; i < count; i++)
        total += (uint64_t)weights[i].rows * weights[i].cols;
    return total;
}

uint64_t plan_parameter_count(const plan *model)
{
    return count_elements(model->matrices, model->matrix_count) + count_elements(model->vectors, model->vector_count);
}

size_t plan_kv_bytes_per_token(const plan_group *group)
{
    return (size_t)group->layers * group->kv_heads * group->head_dim * 2 * sizeof(uint16_t);
}

uint32_t plan_vocabulary(const plan *model)
{
    return model->buffers[model->steps[model->step_count - 1].input].width;
}
