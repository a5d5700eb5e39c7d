/* speed.h: an estimate of how fast a plan would run. It is arithmetic on peak rates, and none of its factors has been
 * measured on a GPU. docs/placement.md states them. */
#pragma once

#include "engine/model/model.h"
#include "engine/plan/hardware.h"

#define SPEED_PROMPT_TOKENS 4096 /* in the estimate that people see */

/* In tokens a second. */
struct speed {
    double decode;  /* of one sequence, without speculation */
    double prefill; /* of a prompt through every layer */
};

/* For a model that has just been fitted to `plan`. There is a card for each rank; NULL if they are on the CPU. */
struct speed speed_estimate(const struct model *model, const struct model_plan *plan, const struct card cards[],
                            const struct hardware *hw, int prompt_tokens);
