/* search.h: fits a model to a mesh, and compares meshes *on paper*: with no device open, and an allowance for scratch
 * memory. Private to this folder. */
#pragma once

#include "engine/plan/planner.h"

/* A mesh, and the plan that it gets on these cards. */
struct layout {
    struct mesh mesh;
    bool on_host;
    struct card cards[MAX_RANKS]; /* each rank's */
    struct team *team;            /* if their devices are open, which makes all sizes exact; or NULL */
    int halvings;                 /* of the default chunk, to make it fit; negative ones double it */
    struct model_plan plan;
};

/* The smallest that the wish allows. */
struct mesh least_mesh(const struct wish *wish);
/* Whether a model that is too large for the cards is refused, and not moved to the CPU. */
bool wish_insists_on_cards(const struct wish *wish);
/* Chooses the chunk, and sets the layout's plan and the model's budgets, or refuses with sizes. */
bool layout_fit(struct layout *layout, struct model *model, const struct wish *wish, const struct hardware *hw,
                struct error *err);
/* After layout_fit with a team: how much less room it found on a card than there is on paper. */
uint64_t layout_unforeseen_bytes(const struct layout *layout, struct model *model, const struct wish *wish,
                                 const struct hardware *hw);
/* The best layout on cards. If none fits, it is one with the most cards, to word a refusal. The hardware has enough for
 * the least mesh. */
bool search_cards(struct layout *best, struct model *model, const struct wish *wish, struct hardware *hw);
/* Adds to a refusal what would fit. */
void suggest_remedies(struct error *refusal, struct model *model, const struct wish *wish, struct hardware *hw);
