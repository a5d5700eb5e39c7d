/* offload.h: hosted experts at work. Private to this folder.
 *
 * The host has them all, for a CPU device that the clerk drives. Cards have some in slots, and find them through
 * tables. A table changes only between steps, together with the residency, so that exactly one device computes each
 * route: a slot leaves its table before the step during which it is filled, and enters again after that step. */
#pragma once

#include "engine/model/clerk.h"
#include "engine/model/rank.h"
#include "engine/model/residency.h"

#define MAX_MOVES 256 /* in one step */

struct cache_slot {
    struct rank *rank;
    char *memory;
};

struct offload {
    struct device *cpu;
    struct ffn ffns[MAX_LAYERS]; /* the CPU's */
    int used[MAX_LAYERS];
    struct clerk *clerk;
    int32_t *routes, *misses; /* the clerk's, for one letter */

    struct residency *residency;
    struct cache_slot *slots;
    struct move moves[MAX_MOVES]; /* of the step at hand */
    int n_moves, moves_due;
    int step_rows; /* 0 between steps */
};

/* ---- hosted.c, which programs that only read headers link too */

/* The experts behind a device table [FFN_PARTS, count]. */
struct ffn routed_ffn(const struct routed *routed, const void *const *table);
/* Has a card, or a fork of it, fetch one part of n neighbouring experts from the file. */
void routed_place(const struct routed *routed, struct device *dev, void *to, int part, int first, int n);
void offload_close(struct offload *offload); /* NULL is fine */

/* ---- offload.c. Each does nothing unless experts are hosted. */

bool offload_open(struct model *model, struct error *err);
/* For each tensor in turn. The host takes a layer's experts with the last of them. */
bool offload_load(struct model *model, const struct gguf_tensor *tensor, struct error *err);
void offload_begin_step(struct model *model, int n_rows);
bool offload_end_step(struct model *model, bool ok, struct error *err);

/* ---- moves.c: the cache. Those for a rank run on its thread. */

/* At load, if experts are hosted. The second fills some slots, and gives the bytes that took: 0 once all are full. */
void moves_open(struct model *model);
bool moves_fill(struct model *model, uint64_t *bytes, struct error *err);
void moves_begin(struct model *model, int most);
/* Before a rank's passes, after them, and after its `finish`. */
void moves_show_table(struct rank *rank);
void moves_carry(const struct rank *rank);
bool moves_finish(const struct rank *rank, struct error *err);
void moves_land(struct model *model);
/* What a step of that many rows earns for the next. */
int moves_earned(const struct model *model, int n_rows);
