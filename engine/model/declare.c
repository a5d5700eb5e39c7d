/* Collects the state and the arrays that an architecture declares. */
#include <assert.h>

#include "engine/model/reader.h"

static void declare_state(struct reader *r, struct state state, struct row_shape shape, int ratio)
{
    *state.store = (struct store){ .width = shape.heads * shape.dim, .ratio_shift = __builtin_ctz((unsigned)ratio) };
    state.dim = shape.dim;
    state.heads = (struct share){ 0, shape.heads, shape.heads, shape.heads };
    state.packed = shape.packed;
    state.of_drafter = r->for_drafter;
    state.layer = state.last_reader = r->for_drafter ? r->model->info.layers - 1 : r->layer;
    state.next = r->rank->states;
    r->rank->states = arena_copy(&r->model->arena, &state, 1, sizeof state);
}

void declare_history(struct reader *r, struct store *store, struct row_shape shape, int ratio)
{
    declare_state(r, (struct state){ .store = store }, shape, ratio);
    r->model->longest_group = MAX(r->model->longest_group, ratio);
}

void declare_window(struct reader *r, struct store *store, struct row_shape shape, int window)
{
    declare_state(r, (struct state){ .store = store, .is_ring = true, .reach = window - 1 }, shape, 1);
}

void declare_pending(struct reader *r, struct store *store, int width, int ratio, bool overlaps)
{
    const int groups = overlaps ? 2 : 1;

    declare_window(r, store, (struct row_shape){ 1, 2 * groups * width, STORE_F32 }, groups * ratio);
    r->rank->states->pending_ratio = ratio;
}

void declare_reading(struct reader *r, const struct store *store)
{
    for (struct state *state = r->rank->states; state; state = state->next)
        if (state->store == store)
            state->last_reader = r->layer;
}

void declare_array(struct reader *r, void *pointer, size_t n, size_t size)
{
    struct array array = {
        .next = r->rank->arrays, .pointer = pointer, .row_bytes = n * size, .of_drafter = r->for_drafter
    };

    r->rank->arrays = arena_copy(&r->model->arena, &array, 1, sizeof array);
}

void declare_carried(struct reader *r, void *pointer, size_t n, size_t size)
{
    assert(size % sizeof(uint32_t) == 0);
    declare_array(r, pointer, n, size);
    r->rank->arrays->carried = !r->for_drafter;
}

void declare_input(struct reader *r, void *pointer, struct feed feed)
{
    declare_array(r, pointer, feed.width, sizeof(float));
    r->rank->arrays->feed = feed;
}

void declare_layer_input(struct reader *r, void *pointer, struct feed feed, int layer)
{
    declare_input(r, pointer, feed);
    r->rank->arrays->is_local = true;
    r->rank->arrays->first_reader = layer;
}

const struct routed *declare_routed(struct reader *r, const struct ffn *ffn, int used)
{
    const struct weight *const parts[FFN_PARTS] = { &ffn->gate, &ffn->up, &ffn->down };
    struct routed routed = { .rank = r->rank, .layer = r->layer, .used = used, .limit = ffn->limit };
    struct routed **last = &r->rank->routed;

    if (r->for_drafter)
        return NULL;
    for (int k = 0; k < FFN_PARTS; k++) {
        routed.parts[k] = *parts[k];
        for (const struct binding *b = r->rank->bindings; b; b = b->next)
            routed.tensors[k] = b->weight == parts[k] ? b->tensor : routed.tensors[k];
    }
    while (*last)
        last = &(*last)->next;
    return *last = arena_copy(&r->model->arena, &routed, 1, sizeof routed);
}
