/* What a back end is: something that loads a plan's weights and runs the plan on a batch. One thread at a time. */
#ifndef FURL_BACKEND_BACKEND_H
#define FURL_BACKEND_BACKEND_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "backend/peers.h"
#include "base/error.h"
#include "base/progress.h"
#include "plan/pick.h"
#include "plan/placement.h"
#include "plan/plan.h"
#include "plan/weights.h"

typedef enum { WEIGHTS_PACKED, WEIGHTS_BF16 } weight_format;

typedef struct {
    int device_index;
    size_t threads; /* 0 for every core */
    weight_format weights;
    bool reproducible;    /* a row's logits must not depend on the rest of the batch, or on how a prompt was cut up */
    const char *strategy; /* NULL or "auto" for the best; an unknown name is refused with a list of the known ones */
    size_t memory_bytes;  /* for weights, scratch and KV together; 0 for whatever the device has free */
    uint32_t context;     /* positions are below this */
    bool counts_context;  /* on a GPU, the driver's own memory for this process comes out of memory_bytes */

    /* NULL puts every matrix on the device. Otherwise the caller fills it in between open and load, and an `order`
     * that is still NULL means the same. It and the folder outlive the back end. */
    const weight_placement *placement;
    const char *cache_folder; /* tiles go in a folder below it; set whenever the disk has an allowance */

    /* NULL unless it will load one rank's plan. It outlives the back end. `memory_bytes` and `threads` are this rank's
     * own. Where ranks share a device, memory_bytes of 0 stands for an equal share of what is free. */
    rank_peers *peers;
} backend_options;

typedef struct {
    uint32_t sequence; /* an index into the batch's sequences */
    uint32_t position;
    int32_t token;
    const pick_settings *pick; /* NULL if the row wants no logits */
    uint32_t adapter;          /* for KEEP: from 1, or 0 for none. It holds through all rounds. */
} batch_row;

/* Position p of a group lies in pages[group][p / page_tokens]. A page may hold anything before it is written.
 * Sequences may share a page that none of them writes. In a windowed group, an entry wholly before the window of the
 * sequence's first row is never used, and may be any number. A recurrent group has one entry, the state, which rows
 * update in place and a row at position 0 starts afresh. */
typedef struct {
    const uint32_t *pages[PLAN_MAX_GROUPS];
} batch_sequence;

/* The rows of one sequence are adjacent, at consecutive positions. All of it stays valid until the last wait.
 *
 * With rounds above 1, each sequence has one row, which picks and has no adjustments or mask. After each round the
 * row moves on one position and takes the token that it picked, and the page tables reach far enough for that. */
typedef struct {
    const batch_row *rows;
    const batch_sequence *sequences;
    uint32_t row_count;
    uint32_t sequence_count;
    uint32_t rounds;
    bool trace; /* record the first round, for the `trace` call */
} batch;

/* `name`, `strategy` and `free_bytes` are known once it is open, and the rest once it is loaded. */
typedef struct {
    char name[128];       /* of the processor; tuning is cached under it */
    const char *strategy; /* the one in use */
    size_t free_bytes;    /* what it may use in all */
    size_t context_bytes; /* the driver's, if they were counted; they are not among the free bytes */
    size_t weight_bytes;  /* on the device: matrices with their indexes, and vectors */
    size_t scratch_bytes; /* on the CPU, the disk's ring too */

    /* Matrices' own bytes. One that is on the disk and also kept on the device counts in both. */
    size_t tier_bytes[TIER_COUNT];
    size_t host_bytes; /* all that it holds beside the device: offloaded matrices, and a GPU's ring */

    uint32_t page_tokens;
    size_t page_bytes[PLAN_MAX_GROUPS];
    size_t saved_page_bytes[PLAN_MAX_GROUPS]; /* the most that a saved page can take */
    uint32_t max_rows;
    uint32_t max_picks; /* rows of one batch that may pick; before loading, a bound on that, or 0 */
    uint32_t max_rounds;

    uint32_t rank_count;      /* 0 unless it is made of ranks */
    size_t rank_weight_bytes; /* the most of weight_bytes that one of them holds */
} backend_info;

/* One span of a traced round. Spans of one lane (a thread, a multiprocessor) do not overlap. */
typedef struct {
    const char *name;
    uint32_t lane;
    double start_us;
    double duration_us;
} trace_span;

enum { KNOB_MAX_CHOICES = 8 };

/* A setting that changes speed, and that the tuner may try. */
typedef struct {
    char name[64];   /* unique, and stable across runs, such as "rows=64 4096x12288 split" */
    uint32_t rows;   /* the batch on which to judge it */
    bool is_prefill; /* those rows are one prompt, not one token each of many sequences */
    bool has_probe;  /* `probe` can time the one matrix product that it affects */
    uint32_t choice_count;
    char choices[KNOB_MAX_CHOICES][16];
    uint32_t chosen;
} backend_knob;

enum { SAVED_PAGE_ALIGNMENT = 64 };

/* A page outside the device, losslessly packed. The bytes do not depend on where they or the page lie, so they suit any
 * back end of the same kind, release and plan. The caller sees to it that they are undamaged. */
typedef struct {
    plan_id group;
    uint32_t page;
    uint8_t *data; /* in memory from host_allocate, at a multiple of SAVED_PAGE_ALIGNMENT */
    size_t bytes;
} saved_page;

typedef struct backend backend;

typedef struct {
    /* Called once. The plan outlives the back end. So does the reader's context if the disk has an allowance, since a
     * damaged block is packed again; otherwise it need not. */
    furl_status (*load)(backend *self, const plan *model, const tensor_reader *reader, const progress *sink,
                        furl_error *error);

    /* Makes pages 0 to page_count - 1 of a group usable, so that KV takes memory only as it is needed. A smaller count
     * than before gives the rest back to the device, and the pages that stay keep their contents. Failing with
     * FURL_OUT_OF_MEMORY changes nothing. No batch may be running. */
    furl_status (*reserve)(backend *self, plan_id group, uint32_t page_count, furl_error *error);

    /* Copies one usable page over another, before any later batch or call. No batch may be running. */
    furl_status (*copy_page)(backend *self, plan_id group, uint32_t from, uint32_t to, furl_error *error);

    furl_status (*submit)(backend *self, const batch *work, furl_error *error);

    /* Waits for the next round, and gives one result for each row that picks, in order. Call it until `last` is set. */
    furl_status (*wait)(backend *self, pick_result *picks, bool *last, furl_error *error);

    /* Asks a running batch to end soon. The rounds that it still does must be waited for. NULL if max_rounds is 1.
     * Among ranks only rank 0 is asked, and all must end after the same round. */
    void (*stop)(backend *self);

    /* Copies one row of a buffer as the last round left it. It works for the logits, unadjusted, and for the
     * buffers that the first EMBED and ROUTE write; a back end may keep the others in a form of its own. */
    furl_status (*peek)(backend *self, plan_id buffer, uint32_t row, float *out, furl_error *error);

    /* Answers up to max_picks queries about the logits that the last round left. No batch may be running. */
    furl_status (*weigh)(backend *self, const pick_query *queries, uint32_t count, pick_odds *out, furl_error *error);

    void (*close)(backend *self);

    /* The slower tiers. No batch may be running, and each call returns when its work is done. */

    /* Memory that the device reaches at the link's full speed. It is slow to get, so ask for slabs. Any open back end
     * on the same device may use it and free it. Both are NULL if ordinary memory serves. */
    furl_status (*host_allocate)(backend *self, size_t bytes, void **out, furl_error *error);
    void (*host_free)(backend *self, void *memory);

    /* Each `data` has room for saved_page_bytes, and this sets `bytes`. A page may be partly unwritten. Both are NULL
     * if pages cannot be saved. */
    furl_status (*save_pages)(backend *self, saved_page *pages, size_t count, furl_error *error);
    furl_status (*restore_pages)(backend *self, const saved_page *pages, size_t count, furl_error *error);

    /* Between `submit` and the first `wait`: whether the batch is still at work, and would hardly be slowed if a page
     * were saved now. Unless this is NULL, save_pages may be called then, for a page that neither the batch nor a
     * copy_page since the last batch writes. */
    bool (*saves_meanwhile)(backend *self);

    /* Saves one page while it restores another. It is NULL unless that is quicker than one after the other. */
    furl_status (*trade_pages)(backend *self, saved_page *leaving, const saved_page *coming, furl_error *error);

    /* Moves info.weight_bytes off the device, into as much host memory, which it may then keep until it is closed. The
     * scratch and `info` stay. The caller has reserved no pages, and until it is woken only wakes or closes it, or
     * calls host_allocate or host_free. Failing with FURL_OUT_OF_MEMORY changes nothing. Both may be NULL. */
    furl_status (*park)(backend *self, furl_error *error);
    furl_status (*wake)(backend *self, furl_error *error);

    /* The rest measure, and any may be NULL. */

    /* The speed of a plain read of memory far larger than the caches. */
    furl_status (*read_bandwidth)(backend *self, double *bytes_per_s, furl_error *error);

    /* The speed of a plain transfer from TIER_HOST or TIER_DISK, or 0 if it has no such link or nothing on the disk. */
    furl_status (*link_bandwidth)(backend *self, memory_tier tier, double *bytes_per_s, furl_error *error);

    /* The spans of the last traced batch, valid until the next submit. */
    furl_status (*trace)(backend *self, const trace_span **spans, size_t *count, furl_error *error);

    /* Valid from load until close. Under `reproducible`, no knob changes a result. */
    const backend_knob *(*knobs)(backend *self, size_t *count);
    furl_status (*set_knob)(backend *self, size_t knob, uint32_t choice, furl_error *error);
    furl_status (*probe)(backend *self, size_t knob, double *seconds, furl_error *error);
} backend_calls;

/* The first member of each back end's own state. */
struct backend {
    const backend_calls *calls;
    backend_info info;
};

typedef furl_status (*backend_opener)(const backend_options *options, backend **out, furl_error *error);

furl_status ref_backend_open(const backend_options *options, backend **out, furl_error *error);
furl_status cpu_backend_open(const backend_options *options, backend **out, furl_error *error);

/* FURL_DEVICE_ERROR, with the reason, if there is no such GPU, no driver, or no CUDA code in this build. */
furl_status cuda_backend_open(const backend_options *options, backend **out, furl_error *error);

#endif
