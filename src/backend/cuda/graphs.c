#include "backend/cuda/graphs.h"

#include <string.h>

furl_status graphs_run(graph_cache *cache, gpu *device, graph_key key, void (*launch)(void *context), void *context,
                       furl_error *error)
{
    size_t oldest = 0;
    for (size_t i = 0; i < GRAPH_CACHE_SIZE; i++) {
        if (cache->entries[i].last_use < cache->entries[oldest].last_use)
            oldest = i;
        if (cache->entries[i].last_use == 0 || memcmp(&cache->entries[i].key, &key, sizeof key) != 0)
            continue;
        cache->entries[i].last_use = ++cache->uses;
        if (!cache->entries[i].graph) {
            gpu_record_begin(device);
            launch(context);
            furl_status status = gpu_record_end(device, &cache->entries[i].graph, error);
            if (status != FURL_OK)
                return status;
        }
        gpu_replay(device, cache->entries[i].graph);
        return FURL_OK;
    }
    if (cache->entries[oldest].graph)
        gpu_graph_free(device, cache->entries[oldest].graph);
    cache->entries[oldest].key = key;
    cache->entries[oldest].graph = NULL;
    cache->entries[oldest].last_use = ++cache->uses;
    launch(context);
    return FURL_OK;
}

void graphs_clear(graph_cache *cache, gpu *device)
{
    for (size_t i = 0; i < GRAPH_CACHE_SIZE; i++)
        if (cache->entries[i].graph)
            gpu_graph_free(device, cache->entries[i].graph);
    *cache = (graph_cache){0};
}
