/* Carries out what the residency decides: copies experts to slots, and keeps the ranks' tables in step with it. */
#include "base/alloc.h"
#include "engine/model/offload.h"

#define FEW_MOVES 3     /* that one thread makes in the shadow of a decode step */
#define ROWS_PER_MOVE 4 /* of a prompt */

/* A short step cannot hide more. After a prompt, the cache is worth a pause to fit it to the new subject. */
int moves_earned(const struct model *model, int n_rows)
{
    return n_rows > model->plan.max_draws ? MIN(n_rows / ROWS_PER_MOVE, MAX_MOVES) : FEW_MOVES;
}

static const struct routed *routed_of(const struct rank *rank, int layer)
{
    const struct routed *routed = rank->routed;

    while (routed->layer != layer)
        routed = routed->next;
    return routed;
}

/* With no memory, takes the expert out. */
static void set_entry(struct rank *rank, int layer, int expert, const char *memory)
{
    const struct routed *routed = routed_of(rank, layer);
    const void **entries = rank->depot.mirror + (routed->table - rank->depot.table) + expert;

    for (int part = 0; part < FFN_PARTS; part++)
        entries[(size_t)part * routed->parts->count] = memory ? memory + routed_offset(routed, part) : NULL;
    rank->depot.is_stale = true;
}

void moves_begin(struct model *model, int most)
{
    struct offload *o = model->offload;

    o->n_moves = residency_plan(o->residency, o->moves, most);
    for (const struct move *move = o->moves; move < o->moves + o->n_moves; move++)
        if (move->old_layer >= 0)
            set_entry(o->slots[move->slot].rank, move->old_layer, move->old_expert, NULL);
}

void moves_land(struct model *model)
{
    struct offload *o = model->offload;

    for (const struct move *move = o->moves; move < o->moves + o->n_moves; move++) {
        residency_land(o->residency, move);
        set_entry(o->slots[move->slot].rank, move->layer, move->expert, o->slots[move->slot].memory);
    }
    model->expert_counts.moves += (uint64_t)o->n_moves;
    o->n_moves = 0;
}

void moves_show_table(struct rank *rank)
{
    struct depot *depot = &rank->depot;

    if (depot->is_stale)
        rank->dev->upload(rank->dev, depot->table, depot->mirror, hosted_table_bytes(rank));
    depot->is_stale = false;
}

/* A few go beside the step. Many go after it, where they have several threads. */
static struct device *carrier(const struct rank *rank)
{
    return rank->model->offload->n_moves <= FEW_MOVES ? rank->depot.side : rank->dev;
}

void moves_carry(const struct rank *rank)
{
    const struct offload *o = rank->model->offload;

    for (int i = 0; o && i < o->n_moves; i++) {
        const struct cache_slot *slot = &o->slots[o->moves[i].slot];
        const struct routed *routed = routed_of(rank, o->moves[i].layer);

        for (int part = 0; slot->rank == rank && part < FFN_PARTS; part++)
            routed_place(routed, carrier(rank), slot->memory + routed_offset(routed, part), part, o->moves[i].expert,
                         1);
    }
}

bool moves_finish(const struct rank *rank, struct error *err)
{
    struct device *side = rank->depot.side;

    return !side || !rank->model->offload->n_moves || side->finish(side, err);
}

/* ---- At load */

void moves_open(struct model *model)
{
    struct offload *o = model->offload;
    size_t n = 0, capacity = 0;

    o->residency = residency_new(model->info.layers);
    EACH_RANK (rank, model) {
        char *memory = rank->depot.cache;

        for (const struct routed *routed = rank->routed; routed; routed = routed->next) {
            if (rank->index == 0 && rank_hosts(rank, routed))
                residency_describe(o->residency, routed->layer, routed->parts->count, routed_expert_bytes(routed),
                                   rank->stage);
            residency_add_slots(o->residency, routed->layer, routed->n_slots);
            o->slots = xgrow(o->slots, &capacity, n + routed->n_slots, sizeof *o->slots);
            for (int i = 0; i < routed->n_slots; i++, memory += routed_expert_bytes(routed))
                o->slots[n++] = (struct cache_slot){ rank, memory };
        }
    }
}

static bool carry_and_finish(void *context, int number, struct error *err)
{
    const struct model *model = context;

    moves_carry(&model->ranks[number]);
    return team_finish(model->team, number, err) && moves_finish(&model->ranks[number], err);
}

bool moves_fill(struct model *model, uint64_t *bytes, struct error *err)
{
    const struct offload *o = model->offload;

    *bytes = 0;
    moves_begin(model, MAX_MOVES);
    for (int i = 0; i < o->n_moves; i++)
        *bytes += routed_expert_bytes(routed_of(model->ranks, o->moves[i].layer));
    if (!team_run(model->team, carry_and_finish, model, err))
        return false;
    moves_land(model);
    model->expert_counts.moves = 0;
    return true;
}
