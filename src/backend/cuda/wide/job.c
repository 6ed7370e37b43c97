#include "backend/cuda/wide/job.h"

#include "base/checked.h"

void queue_pass(gpu *device, const void *kernel, const void *argument, size_t warps, size_t most_blocks)
{
    gpu_run(device, &(gpu_launch){
                        .kernel = kernel,
                        .argument = argument,
                        .blocks = (uint32_t)min_size(divide_up(warps, PASS_WARPS), most_blocks),
                        .threads = PASS_THREADS,
                        .overlaps = true,
                    });
}

void queue_finish(gpu *device, const linear_job *job, const float *sums, uint32_t first_strip, uint32_t strips,
                  uint32_t splits)
{
    finish_arguments arguments = {
        .step = job->step,
        .output = job->output,
        .sums = sums,
        .scales = job->step.squares ? job->scales : NULL,
        .rows = job->rows,
        .first_strip = first_strip,
        .strips = strips,
        .splits = splits,
        .spans = job->spans,
    };
    const size_t warps = strips * divide_up(job->rows, (size_t)FINISH_PIECES * PIECE_ROWS);
    queue_pass(device, finish_kernel(), &arguments, warps, SIZE_MAX);
}
