#include <inttypes.h>
#include <math.h>

#include "engine/backend/store.h"
#include "engine/model/rank.h"

#define MIN_PAGE_TOKENS 16
#define MAX_PAGE_TOKENS 128
#define SCORE_DRAWS 64     /* rows of logits that a step has room for, however few the slots */
#define PASSES_PER_STAGE 2 /* of a full step: m passes keep s stages busy for m / (m + s - 1) of it */
#define CUT_HALVINGS 60
#define HISTORY_PART 8 /* of the spare memory, beyond which history would starve a cache of experts */
#define CACHE_MARGIN_BYTES ((uint64_t)512 << 20) /* for graphs and the driver */

/* ---- Dividing */

static enum store_type type_of(const struct state *state, enum kv_type kv)
{
    const enum store_type types[] = {
        [KV_F16] = STORE_F16, [KV_F32] = STORE_F32, [KV_Q8_0] = STORE_Q8, [KV_PACKED] = state->packed
    };

    return state->pending_ratio ? STORE_F32 : types[kv];
}

static bool has_packed_form(const struct rank *rank)
{
    for (const struct state *state = rank->states; state; state = state->next)
        if (!state->pending_ratio && !store_is_scaled(state->packed))
            return false;
    return true;
}

static void size_stores(const struct rank *rank, const struct model_plan *plan)
{
    for (const struct state *state = rank->states; state; state = state->next) {
        struct store *store = state->store;

        store->type = type_of(state, plan->kv);
        store->row_bytes = state->heads.n * store_head_bytes(store->type, state->dim);
        /* A step writes all its rows before any is read, so a ring holds them beside those that they need. */
        store->ring_rows = state->is_ring ? state->reach + (state->pending_ratio ? UNSPILLED_ROWS : plan->max_rows) : 0;
    }
}

/* A checkpoint keeps its own copy of the last, unfinished page, so a page is no longer than the windows that it has to
 * copy anyway, unless one row stands for more. */
static int page_tokens_for(const struct model *m)
{
    int tokens = MIN_PAGE_TOKENS;

    while (2 * tokens <= MIN(m->info.window, MAX_PAGE_TOKENS))
        tokens *= 2;
    return MAX(tokens, m->longest_group);
}

static void size_steps(struct model_plan *plan, const struct model *m, struct mesh mesh)
{
    plan->mesh = mesh;
    plan->page_tokens = page_tokens_for(m);
    plan->max_rows = plan->chunk + plan->slots + plan->draft_rows;
    plan->max_draws = MIN(plan->max_rows, SCORE_DRAWS + plan->slots + plan->draft_rows);
    plan->max_passes = mesh.stages > 1 ? PASSES_PER_STAGE * mesh.stages : 1;
    plan->pass_rows = MAX(DIV_UP(plan->max_rows, plan->max_passes), plan->max_draws);
}

/* Until the stages are cut, each rank has every layer. The ranks of an earlier division, which are all that the arena
 * holds before loading, are dropped. */
static void read_ranks(struct model *m)
{
    const int tp = m->plan.mesh.tp;

    arena_free(&m->arena);
    m->ranks = arena_alloc(&m->arena, (size_t)mesh_ranks(m->plan.mesh), sizeof *m->ranks);
    EACH_RANK (rank, m) {
        struct findings known = { 0 };
        int number = (int)(rank - m->ranks);

        *rank = (struct rank){ m, number / tp, number % tp, .budget.end_layer = m->info.layers };
        rank_read(rank, tp, &known);
        findings_free(&known);
        size_stores(rank, &m->plan);
        for (struct state *a = number ? rank[-1].states : NULL, *b = rank->states; a; a = a->next, b = b->next)
            a->peer = b;
    }
}

/* The lower layers keep the cards, since all of a prompt's rows pass through them. */
static void host_layers(struct model *m, int n)
{
    m->plan.first_hosted_layer = m->info.layers - (m->ranks->routed ? MIN(n, m->info.layers) : 0);
}

bool model_divide(struct model *model, struct mesh mesh, struct model_plan *plan, struct error *err)
{
    if (plan->history_tokens && plan->history_tokens < plan->context)
        return error_set(err, ERR_INVALID, "a history of %d tokens cannot hold a context of %d", plan->history_tokens,
                         plan->context);
    size_steps(plan, model, mesh);
    model->plan = *plan;
    model->plan.context = plan->context ? plan->context : model->info.max_context; /* the longest that it may get */
    read_ranks(model);
    host_layers(model, plan->hosting.layers == HOST_AUTO ? HOST_ALL : plan->hosting.layers); /* the most scratch */
    if (plan->kv == KV_PACKED && !has_packed_form(model->ranks))
        return error_set(err, ERR_INVALID, "a %s model has no packed form of its history; use --kv q8_0 to save memory",
                         model->info.architecture);
    return true;
}

/* ---- Cutting the layers into stages */

/* Gives a stage these layers. Returns the share that the fullest of its ranks would then need of the room that a
 * step leaves. */
static double assign_stage(struct model *m, const struct room rooms[], int stage, int first_layer, int end_layer)
{
    const struct model_plan *plan = &m->plan;
    const double pages = (double)MAX(plan->history_tokens, plan->context) / plan->page_tokens;
    double fullest = 0;

    for (int r = stage * plan->mesh.tp; r < (stage + 1) * plan->mesh.tp; r++) {
        const struct budget *b = &m->ranks[r].budget;

        rank_assign(&m->ranks[r], &rooms[r], first_layer, end_layer);
        uint64_t room = b->free_bytes - MIN(b->free_bytes, budget_working_bytes(b) - b->window_bytes);
        double bytes = (double)(b->weight_bytes + b->window_bytes) + pages * (double)b->page_bytes * 5 / 4;
        fullest = MAX(fullest, bytes / (double)MAX(room, 1));
    }
    return fullest;
}

/* What assign_stage has said of a stage that starts at `first`, by its end. Most cuts that are tried differ little. */
struct known_stage {
    int first;
    double fullness[MAX_LAYERS + 1]; /* 0: not known */
};

struct cutting {
    struct model *model;
    const struct room *rooms;
    struct known_stage known[MAX_STAGES];
    int bounds[MAX_STAGES + 1]; /* each stage's first layer, and then the number of layers */
};

static double fullness(struct cutting *c, int stage, int first, int end)
{
    struct known_stage *known = &c->known[stage];

    if (known->first != first)
        *known = (struct known_stage){ .first = first };
    if (known->fullness[end] == 0)
        known->fullness[end] = assign_stage(c->model, c->rooms, stage, first, end);
    return known->fullness[end];
}

/* Each stage takes layers until it would pass `limit`, but one at least while there are enough, and the last takes the
 * rest, which is never nothing. Returns how full that leaves the fullest. */
static double cut_at(struct cutting *c, double limit)
{
    const int layers = c->model->info.layers, stages = c->model->plan.mesh.stages;
    double fullest = 0;

    for (int stage = 0; stage < stages; stage++) {
        const int first = c->bounds[stage], later = stages - 1 - stage;
        int end = later ? MIN(first + 1, layers - 1) : layers;

        while (end < layers - later && fullness(c, stage, first, end + 1) <= limit)
            end++;
        fullest = fmax(fullest, fullness(c, stage, first, end));
        c->bounds[stage + 1] = end;
    }
    return fullest;
}

/* So that the fullest rank is as empty as can be. */
static void cut_stages(struct model *m, const struct room rooms[])
{
    struct cutting c = { m, .rooms = rooms };
    double low = 0, high = cut_at(&c, 0);

    for (int i = 0; i < CUT_HALVINGS && high - low > 1e-6 * high; i++) {
        const double middle = (low + high) / 2;

        if (cut_at(&c, middle) <= middle)
            high = middle;
        else
            low = middle;
    }
    cut_at(&c, high);
    for (int stage = 0; stage < m->plan.mesh.stages; stage++)
        assign_stage(m, rooms, stage, c.bounds[stage], c.bounds[stage + 1]);
}

/* ---- History */

/* A fifth of what is left stays free for small allocations and for everybody else. */
static uint64_t pages_that_fit(const struct rank *rank, const struct room *room)
{
    const struct budget *b = &rank->budget;
    uint64_t weights = b->weight_bytes;

    /* A host can page whole tensors from their file, so they need not all fit. Shares of them are copies. */
    if (room->is_host && rank->model->plan.mesh.tp == 1)
        weights = MIN(weights, b->free_bytes / 4 * 3);
    return MIN((b->free_bytes - MIN(b->free_bytes, weights + budget_working_bytes(b))) / 5 * 4 / b->page_bytes,
               INT32_MAX);
}

/* Chooses the context, and returns the pages for it, given that `fit` would fit. */
static uint64_t choose_pages(const struct model *m, struct model_plan *plan, uint64_t fit)
{
    uint64_t asked = (uint64_t)DIV_UP((int64_t)plan->history_tokens, plan->page_tokens);

    if (!plan->context)
        plan->context = (int)MIN((uint64_t)m->info.max_context, (asked ? asked : MAX(fit, 1)) * plan->page_tokens);

    uint64_t one_slot = (uint64_t)DIV_UP(plan->context, plan->page_tokens);
    uint64_t useful = one_slot * plan->slots + plan->spare_bytes / MAX(plan->page_bytes, 1);
    return asked ? asked : MAX(one_slot, MIN(fit, useful));
}

static bool refuse(const struct budget *b, const struct model_plan *plan, uint64_t pages, uint64_t fit,
                   struct error *err)
{
    return error_set(err, ERR_TOO_LARGE,
                     "%s has %s free, too little for %s of weights%s, %s for %d slots and a chunk of %d, and %s of "
                     "history for a context of %d; %" PRIu64 " tokens of history would fit",
                     b->device, size_text(b->free_bytes).text, size_text(b->weight_bytes).text,
                     plan->hosted_bytes ? " (without the experts in RAM)" : "", size_text(budget_working_bytes(b)).text,
                     plan->slots, plan->chunk, size_text(pages * b->page_bytes).text, plan->context,
                     fit * plan->page_tokens);
}

/* Cuts the stages. Returns the pages that fit on every rank, and the budget of one that has room for no more. */
static uint64_t lay_out(struct model *m, const struct room rooms[], const struct budget **tightest)
{
    uint64_t fit = UINT64_MAX;

    cut_stages(m, rooms);
    EACH_RANK (rank, m) {
        uint64_t mine = pages_that_fit(rank, &rooms[rank_number(rank)]);

        *tightest = mine < fit ? &rank->budget : *tightest;
        fit = MIN(fit, mine);
    }
    return fit;
}

/* ---- Hosted experts */

static uint64_t fair_pages(const struct model *m, const struct model_plan *plan)
{
    int64_t context = plan->context ? plan->context : MIN(m->info.max_context, FAIR_CONTEXT);

    return (uint64_t)DIV_UP(MAX(context, plan->history_tokens), plan->page_tokens);
}

/* A cache does better than whole layers on the card would, so only fixed experts are hosted layer by layer. */
static void choose_hosted(struct model *m, const struct room rooms[], const struct model_plan *plan)
{
    const struct budget *tightest = NULL;
    const int asked = rooms->is_host || !m->ranks->routed ? 0 : plan->hosting.layers;

    host_layers(m, MAX(asked, 0));
    while (asked == HOST_AUTO && m->plan.first_hosted_layer > 0 && lay_out(m, rooms, &tightest) < fair_pages(m, plan))
        m->plan.first_hosted_layer = plan->hosting.fixed ? m->plan.first_hosted_layer - 1 : 0;
}

/* The most that a rank's cache may take. */
static uint64_t cache_limit(const struct model *m)
{
    const struct hosting *hosting = &m->plan.hosting;

    if (hosting->fixed || m->plan.first_hosted_layer == m->info.layers)
        return 0;
    return hosting->cache_bytes || hosting->layers != HOST_AUTO ? hosting->cache_bytes : UINT64_MAX;
}

static void give_cache(struct rank *rank, const struct room *room, uint64_t pages)
{
    const struct budget *b = &rank->budget;
    uint64_t taken = b->weight_bytes + budget_working_bytes(b) + pages * b->page_bytes + room->granule;
    uint64_t spare = b->free_bytes - MIN(b->free_bytes, taken);

    hosted_deal_slots(rank, MIN(cache_limit(rank->model), spare - MIN(spare / 5, CACHE_MARGIN_BYTES)));
}

bool model_fit(struct model *model, const struct room rooms[], struct model_plan *plan, struct error *err)
{
    const struct budget *tightest = &model->ranks->budget;

    choose_hosted(model, rooms, plan);
    const uint64_t fit = lay_out(model, rooms, &tightest);
    const uint64_t for_history = cache_limit(model) ? MAX(fit / HISTORY_PART, fair_pages(model, plan)) : fit;

    plan->page_bytes = 0;
    plan->paged_weights = false;
    EACH_RANK (rank, model) {
        plan->page_bytes += rank->budget.page_bytes;
        plan->paged_weights |=
            rank->budget.weight_bytes + budget_working_bytes(&rank->budget) > rank->budget.free_bytes;
    }
    uint64_t pages = choose_pages(model, plan, MIN(fit, for_history));
    EACH_RANK (rank, model)
        give_cache(rank, &rooms[rank_number(rank)], pages);
    hosted_add_up(model, plan);
    if (pages > fit)
        return refuse(tightest, plan, pages, fit, err);
    plan->pages = (int)pages;
    model->plan = *plan;
    return true;
}

const struct budget *model_budget(const struct model *model, int rank)
{
    return &model->ranks[rank].budget;
}
