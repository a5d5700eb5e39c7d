#include "engine/plan/planner.h"

#include <math.h>

#include "base/alloc.h"
#include "base/log.h"
#include "engine/plan/search.h"

struct planner {
    const struct wish *wish;
    struct model *model;
    struct hardware hw;
    struct layout layout;
};

static struct team *open_team(struct planner *p, struct error *err)
{
    const struct layout *layout = &p->layout;
    struct team_options options = p->wish->team;

    options.device.kind = layout->on_host ? DEVICE_CPU : DEVICE_CUDA;
    options.device.weight_bytes = model_info(p->model)->weight_bytes;
    options.link.mesh = layout->mesh;
    options.n_gpus = layout->on_host ? 0 : mesh_ranks(layout->mesh);
    for (int rank = 0; rank < options.n_gpus; rank++)
        options.gpus[rank] = layout->cards[rank].gpu;
    hardware_release(&p->hw, layout->cards, options.n_gpus);
    return team_open(&options, err);
}

/* On open devices if it can be. They stay open only if it fits. */
static bool fit(struct planner *p, struct error *err)
{
    struct layout *layout = &p->layout;

    if (hardware_is_live(&p->hw) && !(layout->team = open_team(p, err)))
        return false;
    if (layout_fit(layout, p->model, p->wish, &p->hw, err))
        return true;
    if (layout->team && !layout->on_host && err->code == ERR_TOO_LARGE)
        p->hw.unforeseen_bytes += layout_unforeseen_bytes(layout, p->model, p->wish, &p->hw);
    team_close(layout->team);
    layout->team = NULL;
    return false;
}

static bool refuse(struct planner *p, struct error *err)
{
    if (err->code == ERR_TOO_LARGE)
        suggest_remedies(err, p->model, p->wish, &p->hw);
    return false;
}

static bool place_on_host(struct planner *p, struct mesh mesh, struct error *err)
{
    p->layout = (struct layout){ mesh, .on_host = true };
    return fit(p, err) || refuse(p, err);
}

/* If the cards turn out to have less room than on paper, the search is made once more. */
static bool search_and_fit(struct planner *p, struct error *err)
{
    const bool found = search_cards(&p->layout, p->model, p->wish, &p->hw);

    /* Cards are not opened only to word a refusal, but the least mesh gets its chance with exact sizes. */
    if (!found && mesh_ranks(p->layout.mesh) > mesh_ranks(least_mesh(p->wish)))
        return layout_fit(&p->layout, p->model, p->wish, &p->hw, err);
    return fit(p, err) ||
           (p->hw.unforeseen_bytes && search_cards(&p->layout, p->model, p->wish, &p->hw) && fit(p, err));
}

static bool place_on_cards(struct planner *p, struct error *err)
{
    const struct mesh asked = p->wish->team.link.mesh, least = least_mesh(p->wish);

    if (!hardware_survey(&p->hw, mesh_ranks(least))) {
        *err = p->hw.no_more;
        if (p->hw.n_cards && (asked.tp || asked.stages))
            error_prefix(err, "--tp %d with --layer-split %d needs %d cards", least.tp, least.stages,
                         mesh_ranks(least));
        return false;
    }
    return search_and_fit(p, err) || refuse(p, err);
}

/* With `--device auto`, if there is no card to use, or if the model does not fit and the flags leave its place open. A
 * card that was named and does not exist is a mistake. */
static bool may_use_cpu(const struct planner *p, const struct error *refusal)
{
    if (p->wish->team.device.kind == DEVICE_CUDA || refusal->code == ERR_INVALID)
        return false;
    return !p->hw.n_cards || (refusal->code == ERR_TOO_LARGE && !wish_insists_on_cards(p->wish));
}

static bool place(struct planner *p, struct error *err)
{
    const int n_ranks = mesh_ranks(least_mesh(p->wish));

    if (p->wish->team.device.kind == DEVICE_CPU)
        return place_on_host(p, least_mesh(p->wish), err);
    if (place_on_cards(p, err))
        return true;
    if (!may_use_cpu(p, err))
        return false;
    if (err->code != ERR_NOT_FOUND)
        log_warn("passing over the GPU and using the CPU: %s", err->msg);
    if (n_ranks > 1)
        log_warn("running one rank, not %d, since the model is on the CPU", n_ranks);
    return place_on_host(p, (struct mesh){ 1, 1 }, err);
}

static uint64_t spare_ram_bytes(const struct planner *p)
{
    const struct model_plan *plan = &p->layout.plan;
    uint64_t usable = p->hw.ram_bytes / 10 * 9, planned = plan->spare_bytes + plan->hosted_bytes;

    if (p->layout.on_host)
        planned += model_info(p->model)->weight_bytes + plan->page_bytes * plan->pages;
    return usable - MIN(usable, planned);
}

static struct placement placement_of(const struct planner *p)
{
    const struct layout *layout = &p->layout;
    const struct speed speed =
        speed_estimate(p->model, &layout->plan, layout->on_host ? NULL : layout->cards, &p->hw, SPEED_PROMPT_TOKENS);
    double link_gb_s = layout->cards[0].link_gb_s;

    for (int rank = 0; rank < mesh_ranks(layout->mesh); rank++)
        link_gb_s = fmin(link_gb_s, layout->cards[rank].link_gb_s);
    return (struct placement){ layout->team,    layout->on_host,    layout->plan,   speed,
                               p->hw.ram_bytes, spare_ram_bytes(p), p->hw.ram_gb_s, link_gb_s };
}

bool planner_place(struct placement *out, struct model *model, const struct wish *wish, struct error *err)
{
    struct planner *p = xcalloc(1, sizeof *p);

    p->wish = wish;
    p->model = model;
    bool ok = hardware_open(&p->hw, &wish->hardware, &wish->team, err) && place(p, err);
    if (ok)
        *out = placement_of(p);
    free(p);
    return ok;
}
