/* route.h: a job's way through its prompt: how far up the stack each row goes, and where checkpoints are taken.
 * Plain data, which the engine's lock covers.
 *
 * Most prompt rows may stop below the last layer. A *landing* is a position whose row must pass through every layer,
 * and the rows before it climb towards it as a staircase (model_depth). A checkpoint is full only if the route lands
 * there. Any other costs no computation, and has an *aim* past its end: the first landing that it can serve. */
#pragma once

#include "engine/engine.h"
#include "engine/model/model.h"

#define ROUTE_MAX_MARKS 24
#define ROUTE_MIN_GAIN 16 /* tokens that a checkpoint taken on speculation has to save */

struct route {
    int end;              /* prompt rows to run */
    int first_draw;       /* the first row that needs logits; `end` if none does */
    int floor;            /* not 0: YOCO replays from here */
    bool full;            /* no row stops early */
    int tail;             /* as model_tail */
    int interval;         /* tokens between the checkpoints of a long prompt */
    int start, start_aim; /* of the checkpoint that it resumed from; or 0 */
    struct mark {
        int n; /* a checkpoint is wanted after so many tokens */
        bool lands;
    } marks[ROUTE_MAX_MARKS]; /* ascending */
    int n_marks;
};

/* Refuses, with the reason, a way of prefilling that the model cannot use. */
bool route_allows(const struct model *model, enum prefill prefill, struct error *err);
void route_init(struct route *route, const struct model *model, enum prefill prefill, int first_draw, int end);
/* The latest position that it can resume from, and the latest aim that such a checkpoint may have. */
int route_limit(const struct route *route);
int route_latest_aim(const struct route *route);

/* The next position after this one that passes through every layer, for model_span.landing. */
int route_landing(const struct route *route, int position);
/* The aim of a checkpoint after n tokens. */
int route_aim(const struct route *route, int n);

/* Asks for a checkpoint after n tokens, a full one if a job that has come to `position` can still land there. */
void route_mark(struct route *route, int n, int position);
/* The same, unless one a few tokens earlier would do. Returns where it will be, or 0 if there will be none. */
int route_mark_near(struct route *route, int n, int position);
/* The next checkpoint to take after `position`, or INT_MAX. */
int route_next_checkpoint(const struct route *route, int position);
