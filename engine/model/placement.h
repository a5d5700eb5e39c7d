/* placement.h: where each part of a model goes, and what that takes. It is worked out from the header and from plain
 * descriptions of memory, with no device open and no weight read. model_plan does the same for devices that are open.
 *
 *     model_divide(model, mesh, &plan, &err) && model_fit(model, rooms, &plan, &err)
 *
 * Both may be repeated, to compare placements, until the model is loaded. They also decide which experts are hosted, as
 * far as the plan's `hosting` leaves that open, and what each card spends on them. */
#pragma once

#include "engine/model/model.h"

/* If no context is asked for, a plan gives up speed before it gives a shorter one than this. */
#define FAIR_CONTEXT 32768

/* The memory that one rank may use. */
struct room {
    const char *name;
    uint64_t free_bytes;
    uint64_t scratch_bytes; /* what its ops take for themselves */
    size_t granule;         /* these two as in struct device */
    bool is_host;
};

/* Gives each rank its share of every layer, and sizes the steps. */
bool model_divide(struct model *model, struct mesh mesh, struct model_plan *plan, struct error *err);
/* Gives each stage its layers and chooses the rest of the plan, or refuses with sizes. There is a room for each rank.
 * Even after a refusal, each has its model_budget. */
bool model_fit(struct model *model, const struct room rooms[], struct model_plan *plan, struct error *err);
