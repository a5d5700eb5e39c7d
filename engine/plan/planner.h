/* planner.h: chooses where a model runs, from its header, the hardware and what the settings leave open. The daemon and
 * `dsd --plan` both come through here. No weight is read. */
#pragma once

#include "engine/plan/speed.h"

#define CHECKPOINTS_SHARE 3 /* checkpoints get at most this part of the host's free memory */

/* What the settings ask for. */
struct wish {
    struct team_options team; /* a side of its mesh that is 0 is open */
    struct model_plan plan;   /* as for model_plan, and the chunk may be 0 */
    struct hardware_options hardware;
};

struct placement {
    struct team *team; /* open, and the caller's to close; NULL unless the hardware is this machine as it is now */
    bool on_host;
    struct model_plan plan;
    struct speed speed;
    uint64_t ram_bytes;         /* that are free */
    uint64_t spare_ram_bytes;   /* what the plan leaves of them, less a tenth for everybody else */
    double ram_gb_s, link_gb_s; /* as the estimate took them; the link is the slowest in use */
};

/* Leaves the model with its budgets and, if there is a team, ready to load. What does not fit is refused with sizes,
 * and with what would. */
bool planner_place(struct placement *out, struct model *model, const struct wish *wish, struct error *err);
