#include "engine/plan/search.h"

#include <math.h>
#include <string.h>

#include "engine/model/placement.h"

#define HOST_CHUNK 512
#define GPU_CHUNK 2048
#define MOST_HALVINGS 3
#define MOST_DOUBLINGS 2
#define CARD_GRANULE (2 << 20)

#define FAST_ENOUGH 100          /* tokens a second, at which a model is left on one card */
#define LONG_PROMPT_TOKENS 16384 /* by which chunks are compared; meshes are by SPEED_PROMPT_TOKENS */
#define REPLY_SHARE 0.125        /* of the length of its prompt */
#define RANK_PENALTY 0.04        /* a further card must save this share of the time */
#define HOSTING_PENALTY 1.5      /* hosted experts take the processor, and their speed is the least certain */
#define GOOD_MERIT 0.9           /* of the best that a smaller chunk reaches */

/* ---- One layout */

struct mesh least_mesh(const struct wish *wish)
{
    const struct mesh asked = wish->team.link.mesh;
    const int named = wish->team.device.kind == DEVICE_CPU ? 0 : wish->team.n_gpus;

    if (asked.stages || asked.tp || !named)
        return (struct mesh){ MAX(asked.stages, 1), MAX(asked.tp, 1) };
    return (struct mesh){ DIV_UP(named, MAX_TP), named / DIV_UP(named, MAX_TP) };
}

bool wish_insists_on_cards(const struct wish *wish)
{
    return wish->team.device.kind == DEVICE_CUDA || mesh_ranks(least_mesh(wish)) > 1 ||
           wish->plan.hosting.layers != HOST_AUTO;
}

static struct model_plan plan_asked(const struct layout *layout, const struct wish *wish, const struct hardware *hw)
{
    struct model_plan plan = wish->plan;

    if (!plan.chunk)
        plan.chunk = (layout->on_host ? HOST_CHUNK : (int)ldexp(GPU_CHUNK, -layout->halvings)) * layout->mesh.stages;
    if (plan.context)
        plan.chunk = MIN(plan.chunk, plan.context);
    plan.spare_bytes = MIN(plan.spare_bytes, hw->ram_bytes / CHECKPOINTS_SHARE);
    plan.hosting.host_bytes = MAX(hw->ram_bytes, 1);
    plan.hosting.cpu = wish->team.device;
    plan.hosting.timeout_ms = wish->team.link.timeout_ms;
    return plan;
}

/* Only an open card can tell what its ops take. This is fitted to what they take for V4.1 and a small Llama. */
static uint64_t scratch_allowance(const struct model_info *info, const struct model_plan *plan)
{
    return (uint64_t)(plan->pass_rows + 512) * info->width * 44;
}

static struct room room_of(const struct layout *layout, int rank, const struct model_info *info,
                           const struct wish *wish, const struct hardware *hw)
{
    const struct card *card = &layout->cards[rank];
    int sharers = 1;

    if (layout->on_host)
        return (struct room){ "cpu", hw->ram_bytes / mesh_ranks(layout->mesh), .is_host = true };
    for (int other = 0; other < mesh_ranks(layout->mesh); other++)
        sharers += other != rank && layout->cards[other].gpu == card->gpu;
    const uint64_t bytes = (card->free_bytes - MIN(card->free_bytes, wish->team.reserve_bytes)) / sharers;

    return (struct room){ card->name, bytes - MIN(bytes, hw->unforeseen_bytes), scratch_allowance(info, &layout->plan),
                          .granule = CARD_GRANULE };
}

static bool check_alike(const struct layout *layout, struct error *err)
{
    for (int rank = 0; !layout->on_host && rank < mesh_ranks(layout->mesh); rank++) {
        const struct card *card = &layout->cards[rank], *first = card - rank % layout->mesh.tp;

        if (card->capability != first->capability)
            return team_refuse_unlike(first->name, card->name, err);
    }
    return true;
}

static int wanted_context(const struct model *model, const struct wish *wish)
{
    const int most = wish->plan.history_tokens ? MIN(wish->plan.history_tokens, FAIR_CONTEXT) : FAIR_CONTEXT;

    return wish->plan.context ? wish->plan.context : MIN(model_info(model)->max_context, most);
}

static bool hosts_unasked(const struct layout *layout, const struct wish *wish)
{
    return layout->plan.hosted_bytes && wish->plan.hosting.layers == HOST_AUTO;
}

static bool fit_on_paper(struct layout *layout, struct model *model, const struct wish *wish, const struct hardware *hw,
                         struct error *err)
{
    struct room rooms[MAX_RANKS];

    if (!check_alike(layout, err) || !model_divide(model, layout->mesh, &layout->plan, err))
        return false;
    for (int rank = 0; rank < mesh_ranks(layout->mesh); rank++)
        rooms[rank] = room_of(layout, rank, model_info(model), wish, hw);
    return model_fit(model, rooms, &layout->plan, err);
}

/* Fits the layout with its `halvings`, and returns its *merit*: 1 if it has the wanted context and no experts in RAM
 * unasked, less if it falls short, and 0 if it is refused. */
static double try_chunk(struct layout *layout, struct model *model, const struct wish *wish, const struct hardware *hw,
                        struct error *err)
{
    layout->plan = plan_asked(layout, wish, hw);
    if (layout->team ? !model_plan_team(model, layout->team, &layout->plan, err)
                     : !fit_on_paper(layout, model, wish, hw, err))
        return 0;
    return fmin(1, (double)layout->plan.context / wanted_context(model, wish)) /
           (hosts_unasked(layout, wish) ? HOSTING_PENALTY : 1);
}

/* The most that try_chunk could give this layout, with any chunk. */
static double merit_bound(const struct layout *layout, const struct model *model, const struct wish *wish)
{
    uint64_t free_bytes = 0;

    for (int rank = 0; rank < mesh_ranks(layout->mesh); rank++)
        free_bytes += layout->cards[rank].free_bytes;
    if (model_info(model)->weight_bytes <= free_bytes || wish->plan.hosting.layers > 0)
        return 1;
    return wish->plan.hosting.layers == HOST_AUTO ? 1 / HOSTING_PENALTY : 0;
}

/* Arrays and windows grow with the chunk. One that was not given shrinks if that helps. Returns the merit. */
static double shorten_chunk(struct layout *layout, struct model *model, const struct wish *wish,
                            const struct hardware *hw, struct error *err)
{
    layout->halvings = 0;
    double merit = try_chunk(layout, model, wish, hw, err);

    if (wish->plan.chunk || layout->on_host || merit >= GOOD_MERIT * merit_bound(layout, model, wish))
        return merit;
    layout->halvings = MOST_HALVINGS;
    const double enough = GOOD_MERIT * fmax(merit, try_chunk(layout, model, wish, hw, err));

    if (enough == 0)
        return 0;
    layout->halvings = merit < enough;
    while ((merit = try_chunk(layout, model, wish, hw, err)) < enough && layout->halvings < MOST_HALVINGS)
        layout->halvings++;
    return merit;
}

/* Of a prompt, and a reply in proportion to it. */
static double job_seconds(const struct layout *layout, const struct model *model, const struct hardware *hw,
                          int prompt_tokens)
{
    const struct speed speed = speed_estimate(model, &layout->plan, layout->cards, hw, prompt_tokens);

    return prompt_tokens / speed.prefill + prompt_tokens * REPLY_SHARE / speed.decode;
}

/* A streamed pass costs the same for any number of rows, so a longer chunk speeds prompts up. Its arrays come out of
 * the cache, which slows replies down. */
static bool lengthen_chunk(struct layout *layout, double merit, struct model *model, const struct wish *wish,
                           const struct hardware *hw, struct error *err)
{
    double least_s = job_seconds(layout, model, hw, LONG_PROMPT_TOKENS);
    int best = 0;

    for (layout->halvings = -1; layout->halvings >= -MOST_DOUBLINGS; layout->halvings--) {
        if (try_chunk(layout, model, wish, hw, err) < merit)
            break;
        const double seconds = job_seconds(layout, model, hw, LONG_PROMPT_TOKENS);

        best = seconds < least_s ? layout->halvings : best;
        least_s = fmin(least_s, seconds);
    }
    layout->halvings = best;
    return try_chunk(layout, model, wish, hw, err) > 0;
}

bool layout_fit(struct layout *layout, struct model *model, const struct wish *wish, const struct hardware *hw,
                struct error *err)
{
    const struct hosting *hosting = &wish->plan.hosting;
    const double merit = shorten_chunk(layout, model, wish, hw, err);
    const bool may_stream = layout->plan.hosted_bytes && !hosting->fixed && hosting->stream_rows;

    if (merit > 0 && may_stream && !wish->plan.chunk && !layout->halvings)
        return lengthen_chunk(layout, merit, model, wish, hw, err);
    return merit > 0;
}

static int64_t bytes_beside_scratch(const struct budget *b)
{
    return (int64_t)b->free_bytes - (int64_t)b->scratch_bytes;
}

uint64_t layout_unforeseen_bytes(const struct layout *layout, struct model *model, const struct wish *wish,
                                 const struct hardware *hw)
{
    struct layout paper = *layout;
    int64_t found[MAX_RANKS], most = 0;

    for (int rank = 0; rank < mesh_ranks(layout->mesh); rank++)
        found[rank] = bytes_beside_scratch(model_budget(model, rank));
    paper.team = NULL;
    try_chunk(&paper, model, wish, hw, &(struct error){ 0 });
    for (int rank = 0; rank < mesh_ranks(layout->mesh); rank++)
        most = MAX(most, bytes_beside_scratch(model_budget(model, rank)) - found[rank]);
    return (uint64_t)most;
}

/* ---- Dealing cards to ranks */

/* Whole GiB, so that like cards stay in their order whatever else holds a little of them. */
static bool is_better(const struct card *a, const struct card *b)
{
    const uint64_t a_gib = (a->free_bytes + (1 << 29)) >> 30, b_gib = (b->free_bytes + (1 << 29)) >> 30;

    return a_gib != b_gib ? a_gib > b_gib : a->memory_gb_s > b->memory_gb_s;
}

/* The best card left of which at least `alike` have its capability, and that is `capability` if that is not 0. */
static int best_left(const struct hardware *hw, const bool taken[], int capability, int alike)
{
    int best = -1;

    for (int i = 0; i < hw->n_cards; i++) {
        const struct card *card = &hw->cards[i];
        int left = 0;

        for (int k = 0; k < hw->n_cards; k++)
            left += !taken[k] && hw->cards[k].capability == card->capability;
        if (!taken[i] && left >= alike && (!capability || card->capability == capability) &&
            (best < 0 || is_better(card, &hw->cards[best])))
            best = i;
    }
    return best;
}

static bool deal_best(struct layout *layout, const struct hardware *hw)
{
    bool taken[MAX_RANKS] = { 0 };

    for (int rank = 0; rank < mesh_ranks(layout->mesh); rank++) {
        const int i = rank % layout->mesh.tp ? best_left(hw, taken, layout->cards[rank - 1].capability, 1)
                                             : best_left(hw, taken, 0, layout->mesh.tp);

        if (i < 0)
            return false;
        taken[i] = true;
        layout->cards[rank] = hw->cards[i];
    }
    return true;
}

static bool deal_in_order(struct layout *layout, const struct hardware *hw)
{
    memcpy(layout->cards, hw->cards, hw->n_cards * sizeof *hw->cards);
    return mesh_ranks(layout->mesh) <= hw->n_cards;
}

/* ---- Comparing */

/* Seconds, weighted by what else is wrong with it. */
static double cost_of(const struct layout *layout, const struct model *model, const struct wish *wish,
                      const struct hardware *hw)
{
    const double shortfall = fmax(1, (double)wanted_context(model, wish) / layout->plan.context);

    return job_seconds(layout, model, hw, SPEED_PROMPT_TOKENS) * sqrt(shortfall) *
           (1 + RANK_PENALTY * (mesh_ranks(layout->mesh) - 1)) * (hosts_unasked(layout, wish) ? HOSTING_PENALTY : 1);
}

/* Whether the least mesh, which fits, leaves no reason to look at other cards. */
static bool is_enough(const struct layout *layout, const struct model *model, const struct wish *wish,
                      const struct hardware *hw)
{
    const struct mesh asked = wish->team.link.mesh;

    if (hosts_unasked(layout, wish) || layout->plan.context < wanted_context(model, wish))
        return false;
    return asked.stages || asked.tp ||
           (!wish->team.n_gpus &&
            speed_estimate(model, &layout->plan, layout->cards, hw, SPEED_PROMPT_TOKENS).decode >= FAST_ENOUGH);
}

/* Cards that are named without a mesh are all used. */
static bool is_allowed(struct mesh mesh, const struct wish *wish)
{
    const struct mesh asked = wish->team.link.mesh;

    if (!asked.stages && !asked.tp)
        return !wish->team.n_gpus || mesh_ranks(mesh) >= mesh_ranks(least_mesh(wish));
    return (!asked.stages || mesh.stages == asked.stages) && (!asked.tp || mesh.tp == asked.tp);
}

/* Of two that do not fit. The second has like cards in each stage, and so is refused for its sizes. */
static bool comes_closer(const struct layout *best, const struct layout *other)
{
    return mesh_ranks(other->mesh) > mesh_ranks(best->mesh) || !check_alike(best, &(struct error){ 0 });
}

bool search_cards(struct layout *best, struct model *model, const struct wish *wish, struct hardware *hw)
{
    struct error refusal;

    *best = (struct layout){ .mesh = least_mesh(wish) };
    const bool fits = deal_in_order(best, hw) && layout_fit(best, model, wish, hw, &refusal);
    if (fits && is_enough(best, model, wish, hw))
        return true;
    double least_cost = fits ? cost_of(best, model, wish, hw) : INFINITY;

    hardware_survey(hw, MAX_RANKS);
    for (int i = 0; i < MAX_RANKS; i++) {
        struct layout layout = { .mesh = { i / MAX_TP + 1, i % MAX_TP + 1 } };

        if (!is_allowed(layout.mesh, wish) || !(wish->team.n_gpus ? deal_in_order : deal_best)(&layout, hw) ||
            !check_alike(&layout, &refusal))
            continue;
        const double cost =
            layout_fit(&layout, model, wish, hw, &refusal) ? cost_of(&layout, model, wish, hw) : INFINITY;
        if (cost < least_cost || (isinf(least_cost) && comes_closer(best, &layout)))
            *best = layout;
        least_cost = fmin(least_cost, cost);
    }
    return isfinite(least_cost);
}
