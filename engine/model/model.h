/* model.h: a model of any architecture: read its header, plan and load it onto devices, and run ragged batches.
 * Slots, pages and steps are the same however many ranks there are. The thread that owns the devices calls everything
 * but model_read, model_info and model_budget. */
#pragma once

#include <stdatomic.h>

#include "engine/backend/team.h"
#include "engine/gguf/gguf.h"
#include "engine/gguf/mapping.h"

#define MODEL_MAX_CONTEXT (1 << 24)
#define MODEL_MAX_BLOCK 15  /* tokens that a drafter guesses at once */
#define MODEL_MAX_REWIND 15 /* positions at the end of a slot's last step that may be run again, with other tokens */

struct model;

/* What the header says. */
struct model_info {
    const struct gguf *file;
    const char *architecture;
    char name[128];
    int layers, width, vocabulary, max_context;
    uint64_t weight_bytes; /* what a device must hold */
    struct stretch table;  /* Engram, which stays in the file */
    uint64_t decode_bytes; /* weights read for one decoded token */
    uint64_t layer_macs;   /* multiply-adds of the weights for one token through every layer, without the head */
    int boundary;          /* the last layer that writes history; no row stops below it */
    const char *no_replay; /* why a span's `floor` would be refused, as a user should hear it; or NULL */
    int window;            /* positions that a layer's own window holds; 0 if layers see everything */
    int draft_block;       /* tokens that its drafter guesses at once; 0 if it has none */
};

/* Reads headers only, and adds all that is wrong to `findings`. NULL if there is any error. Borrows `file`. */
struct model *model_read(const struct gguf *file, struct findings *findings);
/* Before planning. Its weights then count among the model's, and the plan needs draft_rows for one block at least.
 * False if `findings` has any error, new or not; the model is then only good for freeing. Borrows `file`. */
bool model_add_drafter(struct model *model, const struct gguf *file, struct findings *findings);
void model_free(struct model *model); /* NULL is fine */
const struct model_info *model_info(const struct model *model);

/* ---- Memory */

#define HOST_AUTO (-1)
#define HOST_ALL INT32_MAX

/* Which routed experts are *hosted*: kept in the host's memory, for its processor to compute while the cards do the
 * rest. It means nothing to a model without experts, or to one on the CPU. */
struct hosting {
    int layers;           /* the last so many; HOST_AUTO: none if all fits, and otherwise what does not */
    bool fixed;           /* no expert ever changes its device, so there is no cache and no streaming */
    uint64_t cache_bytes; /* the most that a rank spends on much used experts; 0: none, or with HOST_AUTO its spare */
    int stream_rows;      /* so many rows or more take a layer's experts to the cards; 0: never */
    uint64_t host_bytes;  /* that are free; 0: plenty */
    struct device_options cpu; /* the processor's arithmetic and threads */
    int timeout_ms;            /* for a card's wait for it */
};

struct model_plan {
    enum kv_type kv;
    int slots;
    int chunk;            /* most rows in a step, beside one for each slot */
    int draft_rows;       /* and those that verify drafts, for all slots together */
    int context;          /* 0: the model's, or the most that fits */
    int history_tokens;   /* for all slots; 0: what they and `spare_bytes` could use, or the most that fits */
    uint64_t spare_bytes; /* history worth keeping beyond what the slots need */
    struct hosting hosting;
    /* Filled in by model_plan: */
    struct mesh mesh;
    int pages;
    int page_tokens;
    int max_rows, max_draws;    /* in one step */
    int max_passes, pass_rows;  /* a step goes through the stages in passes, which overlap */
    size_t page_bytes;          /* on all ranks together */
    bool paged_weights;         /* they do not fit in memory, and are read from their file as steps need them */
    int first_hosted_layer;     /* the number of layers if there is none */
    uint64_t hosted_bytes;      /* of those layers' experts, which no rank counts among its weights */
    uint64_t hosted_read_bytes; /* of them, for one decoded token; the host reads what the cache does not have */
    uint64_t hosted_macs;       /* their part of layer_macs */
    uint64_t cache_bytes;       /* of all ranks */
};

/* One rank's part of a plan. */
struct budget {
    char device[DEVICE_NAME_BYTES];
    int first_layer, end_layer;
    uint64_t free_bytes;
    uint64_t weight_bytes, window_bytes, array_bytes, scratch_bytes, rounding_bytes;
    uint64_t cache_bytes, stream_bytes; /* for hosted experts that stay a while, and for those that pass through */
    uint64_t page_bytes;                /* for each page of history */
    uint64_t expert_bytes;              /* the routed experts among the weights */
    uint64_t read_bytes;                /* weights that it reads for one decoded token */
    uint64_t paced_bytes;               /* the same with the largest share of each, which is what its stage waits for */
};

/* Chooses what `plan` leaves open, or refuses with sizes. Reads no weights. Borrows the team, or the one device. */
bool model_plan_team(struct model *model, const struct team *team, struct model_plan *plan, struct error *err);
bool model_plan(struct model *model, struct device *dev, struct model_plan *plan, struct error *err);
const struct budget *model_budget(const struct model *model, int rank);
/* Appends all that the devices and the placement do to the bits of results. */
void model_arithmetic(const struct model *model, struct buf *out);
/* Reserves all memory and loads the weights. `progress`, if given, hears how far that has got, from 0 to the model's
 * weight_bytes, and ends the load by returning false. */
bool model_load(struct model *model, bool (*progress)(void *user, uint64_t bytes), void *user, struct error *err);

/* ---- Steps */

/* A run of consecutive positions of one sequence. All earlier ones are in its slot and pages. */
struct model_span {
    int slot;
    const int32_t *tokens; /* the sequence from position 0 */
    int first, n;
    /* The next position that must pass through every layer. Rows before it stop as low as they can without changing
     * its result, or that of any later one. */
    int landing;
    int floor;   /* not 0: approximate; rows before it stop at the boundary, and layers from there on ignore them */
    int n_draws; /* the last rows of the span, which must not be before `landing`, get logits */
    const struct draw *draws; /* in host memory, as their masks and biases are */
    struct drawn *drawn;      /* out */
    float *logits;            /* out: [n_draws, vocabulary]; or NULL */
    int n_known;              /* if `tokens` goes on past the span, its length: what is to come is read ahead */
};

/* Runs the spans, of which a slot may have several that follow each other, as one batch. A failure is final. */
bool model_step(struct model *model, const struct model_span spans[], int n_spans, struct error *err);
/* Once *abandon is set, from any thread, a step stops at the next layer or pass. It then has no results, and has spoilt
 * nothing: the same positions can run again. */
void model_watch(struct model *model, const atomic_bool *abandon);
bool model_abandoned(const struct model *model); /* the last step */
/* The layers that a row completes when the landing is `distance` positions after it. */
int model_depth(const struct model *model, int distance);
/* From this distance on, rows stop at the boundary. */
int model_tail(const struct model *model);
/* The `floor` of an approximate prefill whose first logits follow position `first_draw`; 0 if it would skip nothing. */
int model_floor(const struct model *model, int first_draw);

/* Routes to hosted experts so far: those that a card's cache served, those that the host did, and those of streamed
 * prompts; and the experts that have moved into the cache. */
struct expert_counts {
    uint64_t hits, misses, streamed, moves;
};

struct expert_counts model_expert_counts(const struct model *model); /* from any thread */

/* ---- Drafts */

/* The drafter's guess at what follows a token that is yet to run. All positions before it have. */
struct model_guess {
    int slot, position;
    int32_t token;
    float *logits; /* out: [draft_block, vocabulary]; or NULL */
    int n;         /* out, like the rest: draft_block, unless the drafter's numbers were not finite */
    int32_t tokens[MODEL_MAX_BLOCK];
    float chances[MODEL_MAX_BLOCK]; /* that each is right, if those before it are */
};

/* At most one guess for each slot. It changes no result of any step. A failure is final. */
bool model_draft(struct model *model, struct model_guess guesses[], int n_guesses, struct error *err);

/* ---- State. Transfers are ordered with steps, and have ended after model_finish or the next step. */

/* Positions from index × page_tokens on of the slot live in `page`. */
void model_map_page(struct model *model, int slot, int index, int page);
void model_copy_page(struct model *model, int to, int from);
/* A page's first n_tokens positions, packed. */
size_t model_page_bytes(const struct model *model, int n_tokens);
void model_save_page(struct model *model, void *to, int page, int n_tokens);
void model_restore_page(struct model *model, int page, const void *from, int n_tokens);
/* What a slot holds beside its pages after n tokens, on the way to `landing`: windows and pending state. A model that
 * has none can resume from any prefix of its history. Right after a step, n may lie anywhere in it; after another step,
 * only within MODEL_MAX_REWIND of the slot's end. */
size_t model_window_bytes(const struct model *model, int n, int landing);
/* The same without the drafter's context, which comes last. Restoring does without that, or with another drafter's. */
size_t model_least_window_bytes(const struct model *model, int n, int landing);
void model_save_windows(struct model *model, void *to, int slot, int n, int landing);
void model_restore_windows(struct model *model, int slot, const void *from, size_t bytes, int n, int landing);
bool model_finish(struct model *model, struct error *err);
