/* What a rank holds once it has its layers, and the memory that takes. */
#include <stdio.h>

#include "engine/model/rank.h"

#define STORE_ALIGNMENT 64
#define LAYER_KERNELS 24       /* for a few dozen rows, with the collectives and hosted experts */
#define POOLING_KERNELS 6      /* more, for each of a layer's poolings: to make its rows, and to select among them */
#define KERNEL_BYTES (8 << 10) /* that the driver keeps for each in a graph */

/* ---- What a rank holds */

bool rank_has_layer(const struct rank *rank, int layer)
{
    return layer >= rank->budget.first_layer && layer < rank->budget.end_layer;
}

bool rank_holds_weight(const struct rank *rank, const struct binding *binding)
{
    if (binding_is_hosted(rank->model, binding))
        return false;
    if (binding->layer >= 0)
        return binding->share.n && rank_has_layer(rank, binding->layer);
    return binding->share.n &&
           (binding->use == WEIGHT_TABLE && !binding->of_drafter ? rank->stage == 0 : rank_is_last(rank));
}

bool state_crosses(const struct state *state, int layer)
{
    return state->layer < layer && layer <= state->last_reader;
}

bool rank_holds_state(const struct rank *rank, const struct state *state)
{
    return rank_has_layer(rank, state->layer) || state_crosses(state, rank->budget.first_layer);
}

int array_rows(const struct array *array, const struct model_plan *plan)
{
    return array->of_drafter ? plan->draft_rows : plan->pass_rows;
}

uint64_t binding_bytes(const struct binding *binding)
{
    return binding->tensor->bytes * binding->share.n / binding->share.of;
}

uint64_t binding_macs(const struct binding *binding)
{
    const struct quant_format *format = quant_format(binding->tensor->type);

    return binding->read_bytes / format->block_bytes * format->block_values;
}

size_t store_ring_bytes(const struct store *store)
{
    return ROUND_UP((size_t)store->ring_rows * store->row_bytes, STORE_ALIGNMENT);
}

size_t state_rings_bytes(const struct state *state, const struct model_plan *plan)
{
    const size_t spill_rows = state->pending_ratio ? (size_t)plan->max_rows : 0;

    return plan->slots * store_ring_bytes(state->store) + spill_rows * state->store->row_bytes;
}

size_t store_page_bytes(const struct store *store, const struct model_plan *plan)
{
    return ROUND_UP((size_t)(plan->page_tokens >> store->ratio_shift) * store->row_bytes, STORE_ALIGNMENT);
}

/* For a share of the logits, or for the new rows of a mirrored store. */
size_t rank_parcel_bytes(const struct rank *rank)
{
    const struct model *m = rank->model;
    size_t bytes = 0;

    if (m->plan.mesh.tp > 1 && rank_is_last(rank))
        bytes = (size_t)m->plan.max_draws * DIV_UP(m->info.vocabulary, m->plan.mesh.tp) * sizeof(float);
    for (const struct state *state = rank->states; state; state = state->next)
        if (state_crosses(state, rank->budget.first_layer) || state_crosses(state, rank->budget.end_layer))
            bytes = MAX(bytes, m->plan.pass_rows * ROUND_UP((size_t)state->store->row_bytes, sizeof(uint32_t)));
    return bytes;
}

/* ---- Budgets */

/* Counts one allocation under a purpose. What the allocator adds comes to hundreds of MiB for a few hundred tensors. */
static void charge(struct budget *budget, uint64_t *purpose, uint64_t bytes, const struct room *room)
{
    *purpose += bytes;
    budget->rounding_bytes += room->granule && bytes > room->granule / 2 ? ROUND_UP(bytes, room->granule) - bytes : 0;
}

static void count_weights(struct budget *b, const struct rank *rank, const struct room *room)
{
    for (const struct binding *w = rank->bindings; w; w = w->next) {
        struct binding largest = *w;

        largest.share.n = w->share.most;
        if (rank_holds_weight(rank, &largest))
            b->paced_bytes += w->read_bytes * w->share.most / w->share.of;
        if (!rank_holds_weight(rank, w))
            continue;
        charge(b, &b->weight_bytes, binding_bytes(w), room);
        b->expert_bytes += w->use == WEIGHT_EXPERTS ? binding_bytes(w) : 0;
        b->read_bytes += w->read_bytes * w->share.n / w->share.of;
    }
}

static void count_state(struct budget *b, const struct rank *rank, const struct room *room)
{
    const struct model_plan *plan = &rank->model->plan;

    for (const struct state *state = rank->states; state; state = state->next)
        if (rank_holds_state(rank, state) && state->is_ring)
            charge(b, &b->window_bytes, state_rings_bytes(state, plan), room);
        else if (rank_holds_state(rank, state))
            b->page_bytes += store_page_bytes(state->store, plan);
    b->page_bytes = MAX(b->page_bytes, STORE_ALIGNMENT);
}

static void count_arrays(struct budget *b, const struct rank *rank, const struct room *room)
{
    const struct model *m = rank->model;

    for (const struct array *array = rank->arrays; array; array = array->next)
        charge(b, &b->array_bytes, array->row_bytes * array_rows(array, &m->plan), room);
    charge(b, &b->array_bytes, rank_parcel_bytes(rank), room);
    charge(b, &b->array_bytes, rank_is_root(rank) ? draws_room_bytes(m) : 0, room);
    b->array_bytes += rank_is_root(rank) ? (uint64_t)m->plan.max_draws * m->info.vocabulary * sizeof(float) : 0;
}

/* What replays take on a card cannot be asked beforehand, so this is an estimate. There are two for each doubling of
 * the rows, and the head or a stage's ends count as a layer. */
static uint64_t replays_bytes(const struct rank *rank)
{
    const uint64_t n = 2 * (uint64_t)(31 - __builtin_clz((unsigned)rank->model->plan.max_draws)) + 1;
    int kernels = (rank->budget.end_layer - rank->budget.first_layer + 1) * LAYER_KERNELS;

    for (const struct state *state = rank->states; state; state = state->next)
        kernels += state->pending_ratio && rank_has_layer(rank, state->layer) ? POOLING_KERNELS : 0;
    return n * kernels * KERNEL_BYTES;
}

void rank_assign(struct rank *rank, const struct room *room, int first_layer, int end_layer)
{
    struct budget *b = &rank->budget;

    *b = (struct budget){
        .first_layer = first_layer,
        .end_layer = end_layer,
        .free_bytes = room->free_bytes,
        .scratch_bytes = room->scratch_bytes,
        .rounding_bytes =
            4 * room->granule, /* at most, for the history, its table, the logits and the scratch memory */
    };
    snprintf(b->device, sizeof b->device, "%s", room->name);
    count_weights(b, rank, room);
    count_state(b, rank, room);
    count_arrays(b, rank, room);
    b->scratch_bytes += room->granule ? replays_bytes(rank) : 0;
    charge(b, &b->array_bytes, hosted_table_bytes(rank), room);
    charge(b, &b->array_bytes, hosted_routes_bytes(rank), room);
    charge(b, &b->stream_bytes, hosted_window_bytes(rank), room);
}

uint64_t budget_working_bytes(const struct budget *b)
{
    return b->window_bytes + b->array_bytes + b->stream_bytes + b->scratch_bytes + b->rounding_bytes;
}
