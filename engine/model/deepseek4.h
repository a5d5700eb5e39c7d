/* deepseek4.h: what DeepSeek-V4 adds to deepseek.h: a history for each layer, and a mix for the head. */
#pragma once

#include "engine/model/deepseek.h"

#define FINE_RATIO 4     /* groups overlap, and an indexer selects among their rows */
#define COARSE_RATIO 128 /* all rows are read */

/* Pools groups of `ratio` positions into rows of `width` values, and keeps those as a history. */
struct pooler {
    int width, ratio;
    struct weight kv, gate;
    const float *ape; /* what a position's place in its group adds to the gate */
    struct norm norm;
    struct store pending, history;
};

/* Those of one layer that has a ratio. */
struct poolers {
    struct pooler rows, index_keys; /* the second only at the fine ratio */
};

struct deepseek4 {
    struct deepseek core;
    struct poolers *poolers;                /* for each layer */
    struct rotary fine_start, coarse_start; /* by the first position of a group */
    struct hc_weights head_hc;

    float *a, *b; /* [T, 2 max(Dh, Di)]: a pooler's values and scores */
};

void *deepseek4_read(struct model *model, struct reader *r);
