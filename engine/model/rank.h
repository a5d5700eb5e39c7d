/* rank.h: a model is a number of ranks, each with a network and what that declared. Private to this folder.
 *
 * Every rank has the same declarations in the same order, for all layers. They differ in their shares, and a rank holds
 * only those of its stage. During a step each rank belongs to its thread of the team. */
#pragma once

#include "base/arena.h"
#include "engine/model/feed.h"
#include "engine/model/network.h"
#include "engine/model/placement.h"

#define MAX_REPLAYS 64                        /* two for each doubling of an int */
#define UNSPILLED_ROWS (1 + MODEL_MAX_REWIND) /* the most that a slot writes to its pending rings in one step */

/* A rank's n of `of` equal units, from `first` on. It may be empty. No rank has more than `most`. */
struct share {
    int first, n, most, of;
};

/* A tensor of the file, and where its place on the device is to be recorded: `weight` or `vector`. */
struct binding {
    struct binding *next;
    const struct gguf_tensor *tensor;
    struct weight *weight;
    enum weight_use use;
    const float **vector;
    int layer;           /* negative: before all layers if it is a table, and after them otherwise */
    uint64_t read_bytes; /* of the whole tensor, for one token */
    struct share share;  /* of each matrix's rows, or of each row's columns */
    bool by_columns;
    bool of_drafter; /* after all layers, even if it is a table */
};

/* A store: a part of each history page, or a ring. */
struct state {
    struct state *next;
    const struct state *peer; /* the same in the next rank */
    struct store *store;
    int dim;                /* of each head in a row */
    struct share heads;     /* those that the store has */
    bool is_split;          /* or else all ranks of a stage have them all */
    enum store_type packed; /* as in struct row_shape */
    int layer, last_reader; /* the first writes it; later stages that read it keep a mirror */
    bool is_ring;
    int reach;         /* a ring's earlier positions that a row can need */
    int pending_ratio; /* not 0: an F32 ring of a pooling with this ratio, which has a spill area (spill.c) */
    bool of_drafter;   /* a ring of its context */
};

/* Device memory with a row for each row of a pass. */
struct array {
    struct array *next;
    void *pointer; /* the address of the network's pointer to it */
    size_t row_bytes;
    struct feed feed; /* for inputs, which the host computes before the step; otherwise zeroed */
    bool carried;     /* from one layer to the next, and so between stages */
    int first_reader; /* of a carried one: it does not go to a stage that starts before this layer */
    bool is_local;    /* an input that only first_reader reads */
    bool of_drafter;  /* has only the rows of its passes */
    void *memory;
};

#define FFN_PARTS 3 /* gate, up and down */

/* A layer's routed experts, whole. If they are hosted they are not split: a rank has all of an expert or nothing. */
struct routed {
    struct routed *next; /* in the next layer that has any */
    struct rank *rank;
    int layer, used;
    const struct gguf_tensor *tensors[FFN_PARTS];
    struct weight parts[FFN_PARTS];
    float limit;
    int n_slots;        /* of their size, in the rank's cache */
    const void **table; /* [FFN_PARTS, count], within the depot's */
};

/* What a rank has for hosted experts. */
struct depot {
    char *cache, *window;
    const void **table, **mirror; /* where each part of each expert is, or NULL; the mirror is pinned */
    bool is_stale;                /* the table is behind its mirror */
    int32_t *kept;                /* routes to the experts at hand */
    struct device *side;          /* fills the cache, if there is one */
    struct mailbox box;           /* of a stage's first rank */
};

/* A recorded pass of n_rows rows that all draw. */
struct replay {
    int n_rows;
    const struct recording *recording;
};

struct rank {
    struct model *model;
    int stage, index; /* its place in the mesh */
    void *network;
    const struct dspark *drafter; /* or NULL */
    struct binding *bindings;
    struct state *states;
    struct array *arrays;
    struct routed *routed;
    struct budget budget;

    struct device *dev;
    struct replay replays[MAX_REPLAYS];                 /* with ever more rows, up to one that has no recording */
    const struct recording *draft_replays[MAX_REPLAYS]; /* for 1, 2, 3... guesses */
    struct depot depot;
    /* The rest is device memory. */
    char *pool;     /* the history pages */
    int32_t *pages; /* the page table */
    char *inbox;
    struct row *rows; /* these two in the inbox */
    struct draw *draws;
    void *parcel;        /* what is packed for another rank, or comes from one */
    struct drawn *drawn; /* these three on the root alone */
    float *logits;
    char *draws_room;
};

struct page_table {
    int32_t *entries; /* [slots, per_slot] */
    int per_slot;
    int *stale_from, *stale_to; /* for each slot, the entries that the devices lack */
};

/* A slot's positions that a step has written to the spill areas, from row `at` of each. There are none if n is 0. */
struct spill {
    int first, n, at;
};

/* Rows of a step that go through the stages together. While one stage has a pass, the one before has the next. */
struct pass {
    struct batch batch;
    int first_draw, n_draws; /* among the step's; the batch may have more, and more rows, to fill a replay */
    char *inbox;             /* on the host */
};

struct model {
    struct model_info info;
    struct arena arena;
    const struct architecture *architecture;
    const struct gguf *drafter_file; /* or NULL */
    uint64_t drafter_identity;
    int longest_group; /* the most positions that one row of history stands for */

    struct model_plan plan;
    struct rank *ranks;
    const struct team *team;
    struct team alone; /* the team, if it is one device that the caller keeps */

    const atomic_bool *abandon;
    atomic_int gates; /* step.c */
    struct page_table pages;
    struct spill *spills, *settling; /* for each slot: those of the latest step, and of the one before */
    int *context_starts;             /* for each slot, the first position that has a row of the drafter's context */
    struct drafting *drafting;
    struct offload *offload; /* NULL unless experts are hosted */
    struct {
        _Atomic uint64_t hits, misses, streamed, moves;
    } expert_counts;
    struct pass *passes;
    struct feeder *feeder;
    struct row *host_rows; /* these two for one pass, */
    const int32_t **row_tokens;
    struct draw *host_draws; /* and these three for each draw of a step */
    struct drawn *host_drawn;
    float **logits_to;
};

#define EACH_RANK(rank, model) \
    for (struct rank * (rank) = (model)->ranks; (rank) < (model)->ranks + mesh_ranks((model)->plan.mesh); (rank)++)

static inline int rank_number(const struct rank *rank)
{
    return (int)(rank - rank->model->ranks);
}

static inline bool rank_is_last(const struct rank *rank)
{
    return rank->stage == rank->model->plan.mesh.stages - 1;
}

static inline bool rank_is_root(const struct rank *rank)
{
    return rank_is_last(rank) && rank->index == 0;
}

/* For the thread that calls model.h, between steps. */
static inline struct device *rank_device(const struct rank *rank)
{
    return team_device(rank->model->team, rank_number(rank));
}

/* ---- model.c */

/* Reads the header into a rank whose model and place are set. */
void rank_read(struct rank *rank, int tp, struct findings *findings);
/* The same into one that has everything, from which model->info is worked out. */
struct rank model_read_whole(struct model *model, struct findings *findings);

/* ---- split.c */

/* The share of the rank at `index`. What does not divide goes to the ranks from `turn` on. */
struct share share_deal(int units, int tp, int index, int turn);

/* ---- budget.c */

bool rank_has_layer(const struct rank *rank, int layer);
bool rank_holds_weight(const struct rank *rank, const struct binding *binding);
bool rank_holds_state(const struct rank *rank, const struct state *state);
/* Its new rows go from the stage that ends before this layer to the one that starts with it. */
bool state_crosses(const struct state *state, int layer);
int array_rows(const struct array *array, const struct model_plan *plan);
uint64_t binding_bytes(const struct binding *binding);
uint64_t binding_macs(const struct binding *binding); /* of the whole tensor, for one token */
size_t store_ring_bytes(const struct store *store);
/* Of a ring for each slot, and the spill area if there is one. */
size_t state_rings_bytes(const struct state *state, const struct model_plan *plan);
size_t store_page_bytes(const struct store *store, const struct model_plan *plan);
size_t rank_parcel_bytes(const struct rank *rank);
/* Gives a rank these layers, and works out its budget but for the history and the cache of experts. */
void rank_assign(struct rank *rank, const struct room *room, int first_layer, int end_layer);
/* All that is neither weights, history nor that cache. */
uint64_t budget_working_bytes(const struct budget *b);

/* ---- hosted.c */

bool layer_is_hosted(const struct model *model, int layer);
bool binding_is_hosted(const struct model *model, const struct binding *binding);
bool rank_hosts(const struct rank *rank, const struct routed *routed);
/* Where a part of an expert lies in its slot. */
size_t routed_offset(const struct routed *routed, int part);
size_t routed_expert_bytes(const struct routed *routed);
/* Streamed experts pass through a window, so many at a time. */
int routed_window_experts(const struct routed *routed);
bool hosted_streams(const struct model_plan *plan);
/* Whether an expert may run on either device. */
bool hosted_moves(const struct model_plan *plan);
/* Of the tables that say where the rank has each hosted expert, and each in its window. */
size_t hosted_table_bytes(const struct rank *rank);
size_t hosted_routes_bytes(const struct rank *rank);
size_t hosted_window_bytes(const struct rank *rank);
/* Gives the rank as large a cache as that room allows. */
void hosted_deal_slots(struct rank *rank, uint64_t room_bytes);
/* Completes what a plan says of the host. */
void hosted_add_up(const struct model *model, struct model_plan *plan);

/* ---- stage.c */

/* Says whether to go on with a layer; NULL always does. */
typedef bool layer_gate(struct model *model, int layer);
/* Issues a rank's part of the forward pass and of the sampler, over the rows that `counts` counts. */
void rank_run(const struct rank *rank, const struct batch *counts, layer_gate *gate);
/* Completes a batch with what is the rank's own. */
struct batch rank_batch(const struct rank *rank, const struct batch *counts);
/* From the logits of each rank's batch, in the last stage, to the root's own. */
void rank_gather_logits(const struct rank *rank, const struct step *s);
/* Shows the device the largest pass, so that it learns the scratch memory of any. */
void rank_rehearse(const struct rank *rank);

/* ---- drafting.c. Both do nothing on a rank that does not run the drafter. */

void drafting_rehearse(const struct rank *rank);
bool drafting_record(struct rank *rank, struct error *err);

/* ---- inbox.c */

size_t inbox_bytes(const struct model *model, int n_rows, int n_draws);
/* Writes a pass's inbox from the model's host_rows, of which there are n_rows, and its draws. */
void inbox_fill(struct model *model, const struct pass *pass, int n_rows);
/* Points the rank's rows, draws and inputs at their places for a batch of this size. */
void inbox_arrange(struct rank *rank, const struct batch *batch);
/* Does that for a pass, and sends the rank what it will read. */
void inbox_upload(struct rank *rank, const struct pass *pass);

/* ---- spill.c */

/* Begins a step: decides which slots spill and where, and leaves the last step's spills to be settled. */
void spills_arrange(struct model *model, const struct model_span spans[], int n_spans);
/* Each rank issues this before the step's first op. */
void spills_settle(const struct rank *rank);
void spills_forget_all(struct model *model);
/* The row with its place in the spill areas, if its slot spills. */
struct row spill_row(const struct model *model, struct row row);

/* Rows that lie back to back in device memory. */
struct row_run {
    char *rows;
    int n;
};

/* The first such run among a slot's positions first..end-1 in a ring. Give an empty spill if it has no spill area. */
struct row_run ring_run(const struct store *store, int slot, struct spill spill, int first, int end);

/* ---- draws.c */

size_t draws_room_bytes(const struct model *model);
/* The step's draw t, pointing to its place in that room. */
struct draw draws_on_device(const struct model *model, struct draw draw, int t);
/* Fills the room for the model's host_draws, which are those of these spans. */
void draws_upload(const struct rank *root, const struct model_span spans[], int n_spans);

/* ---- replay.c */

/* Makes it a batch of n_rows rows that all draw. */
void batch_fill(struct batch *batch, const struct model *model, int n_rows);
/* The last act of loading. */
bool replays_record(struct rank *rank, struct error *err);
/* The smallest that can stand in for this batch; NULL if none can. */
const struct replay *replay_for(const struct rank *rank, const struct batch *batch);
