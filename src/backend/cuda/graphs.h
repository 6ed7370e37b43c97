/* Recorded launches, kept for the batch shapes that come again. */
#ifndef FURL_BACKEND_CUDA_GRAPHS_H
#define FURL_BACKEND_CUDA_GRAPHS_H

#include "backend/cuda/gpu.h"

enum { GRAPH_CACHE_SIZE = 16 };

/* All that the launches depend on, between one graphs_clear and the next. */
typedef struct {
    uint32_t row_count;
    uint32_t pick_count;
    uint32_t parts;
    uint32_t variant;
} graph_key;

/* Starts zeroed. */
typedef struct {
    struct {
        graph_key key;
        gpu_graph *graph; /* NULL if the key has come only once */
        uint64_t last_use;
    } entries[GRAPH_CACHE_SIZE];
    uint64_t uses;
} graph_cache;

/* Queues what `launch` queues. Recording takes longer than launching, so a key is recorded the second time. */
furl_status graphs_run(graph_cache *cache, gpu *device, graph_key key, void (*launch)(void *context), void *context,
                       furl_error *error);
void graphs_clear(graph_cache *cache, gpu *device);

#endif
