/* The CUDA back end's state. backend.c opens and loads, rounds.c runs batches, and tiers/tiers.c has the rest. */
#ifndef FURL_BACKEND_CUDA_STATE_H
#define FURL_BACKEND_CUDA_STATE_H

#include "backend/cuda/claimed.h"
#include "backend/cuda/graphs.h"
#include "backend/cuda/loop/steps.h"
#include "backend/cuda/tiers/hot_experts.h"
#include "backend/cuda/tiers/page_store.h"
#include "backend/cuda/tiers/parking.h"
#include "backend/cuda/tracer.h"
#include "backend/cuda/upload.h"
#include "backend/cuda/weigher.h"
#include "backend/cuda/wide/wide.h"

typedef enum {
    STRATEGY_AUTO,
    STRATEGY_NCCL, /* the same, but ranks exchange by NCCL alone */
    STRATEGY_LOOP,
    STRATEGY_LOOP_ASYNC,
    STRATEGY_GRAPH,
    STRATEGY_WIDE,
    STRATEGY_CUBLAS,
    STRATEGY_CUBLAS_ASYNC,
    STRATEGY_COUNT
} cuda_strategy;

/* The batch that is running. A strategy other than the loop does one round at a time, and `wait` starts the next. */
typedef struct {
    batch work;      /* its rows are the copy below, and `rounds` counts those not yet sent */
    batch_row *rows; /* [max_rows] */
    uint32_t round;  /* the next to wait for, of those sent */
    bool stop_wanted;
    bool is_new; /* from `submit` until the first `wait` */
} running_batch;

typedef struct {
    backend base;
    backend_options options;
    cuda_strategy strategy;
    gpu *device;
    size_t driver_claim_bytes;
    device_model model;
    disk_feed disk;
    hot_experts experts;
    parking parked;
    page_store saver;
    program narrow; /* for the step kernel's own LINEAR */
    const program *last_program;
    steps *stepper;
    bool loop_fits; /* until a launch says otherwise */
    wide_options wide_wanted;
    wide_runner wide;
    uint32_t narrow_rows; /* a batch with more is the wide runner's */
    uploader sender;
    claimed_region logits;
    claimed_region logits_slice; /* this rank's, if they are gathered */
    rank_links links;
    weigher odds;
    graph_cache graphs;
    uint32_t graph_moves; /* the sender's, when the graphs were recorded */
    knob_table knobs;
    tracer trace;
    running_batch running;
} cuda_backend;

furl_status cuda_submit(backend *base, const batch *work, furl_error *error);
furl_status cuda_wait(backend *base, pick_result *picks, bool *last, furl_error *error);
void cuda_stop(backend *base);

/* The part of `logits` that the running batch uses. */
size_t cuda_logits_bytes(const cuda_backend *self);

/* Once the weights are loaded. It fills in the tiers' part of the info. */
furl_status cuda_open_tiers(cuda_backend *self, furl_error *error);
void cuda_close_tiers(cuda_backend *self);

furl_status cuda_host_allocate(backend *base, size_t bytes, void **out, furl_error *error);
void cuda_host_free(backend *base, void *memory);
furl_status cuda_save_pages(backend *base, saved_page *pages, size_t count, furl_error *error);
furl_status cuda_restore_pages(backend *base, const saved_page *pages, size_t count, furl_error *error);
bool cuda_saves_meanwhile(backend *base);
furl_status cuda_trade_pages(backend *base, saved_page *leaving, const saved_page *coming, furl_error *error);
furl_status cuda_park(backend *base, furl_error *error);
furl_status cuda_wake(backend *base, furl_error *error);
furl_status cuda_link_bandwidth(backend *base, memory_tier tier, double *bytes_per_s, furl_error *error);

#endif
