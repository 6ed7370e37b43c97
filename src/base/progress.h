#ifndef FURL_BASE_PROGRESS_H
#define FURL_BASE_PROGRESS_H

#include <stdbool.h>
#include <stdint.h>

/* Told of long work, always on the thread that started it. `report` may be NULL, and returns false to cancel. */
typedef struct {
    bool (*report)(void *context, const char *what, uint64_t done_bytes, uint64_t total_bytes);
    void *context;
} progress;

static inline bool progress_report(const progress *sink, const char *what, uint64_t done_bytes, uint64_t total_bytes)
{
    return !sink || !sink->report || sink->report(sink->context, what, done_bytes, total_bytes);
}

#endif
