/* Moves a sequence's state, which is pages and rings, between the devices and the host. The host has one copy of
 * each store, in which each rank's share of the heads is a block of rows, so the stages make no difference to it. */
#include <assert.h>
#include <string.h>

#include "engine/backend/store.h"
#include "engine/model/rank.h"

/* The drafter's context comes after a slot's other windows, behind this. */
struct context_header {
    char magic[4];
    uint32_t version;
    uint64_t drafter; /* its identity */
    int64_t start;    /* the first position that has a sound row */
};

/* Walks the pieces of some state in a fixed order. With neither pointer set, it only measures them. */
struct transfer {
    char *to_host;
    const char *from_host;
    size_t bytes;
    bool of_drafter; /* which windows */
};

static void transfer_run(const struct transfer *t, const struct rank *rank, size_t at, char *rows, size_t bytes)
{
    struct device *dev = rank_device(rank);

    if (bytes && t->to_host)
        dev->download(dev, t->to_host + at, rows, bytes);
    else if (bytes)
        dev->upload(dev, rows, t->from_host + at, bytes);
}

/* Every copy of a store is restored, and one is saved. */
static bool takes_part(const struct transfer *t, const struct rank *rank, const struct state *state)
{
    if (t->to_host)
        return rank_has_layer(rank, state->layer) && (state->is_split || rank->index == 0);
    return t->from_host && rank_holds_state(rank, state);
}

/* One rank's share of a slot's positions first..end-1, to or from byte `at` on the host. */
static void transfer_ring(const struct transfer *t, const struct rank *rank, const struct state *state, size_t at,
                          int slot, int first, int end)
{
    const struct spill spill = state->pending_ratio ? rank->model->spills[slot] : (struct spill){ 0 };

    while (first < end) {
        const struct row_run run = ring_run(state->store, slot, spill, first, end);
        const size_t bytes = (size_t)run.n * state->store->row_bytes;

        transfer_run(t, rank, at, run.rows, bytes);
        at += bytes;
        first += run.n;
    }
}

/* The n_rows before `end` of one slot's ring, or of one page. `state` is rank 0's. */
static void transfer_rows(const struct model *m, struct transfer *t, const struct state *state, int slot_or_page,
                          int n_rows, int end)
{
    const size_t head_bytes = (size_t)n_rows * store_head_bytes(state->store->type, state->dim), start = t->bytes;

    t->bytes += head_bytes * state->heads.of;
    for (const struct rank *rank = m->ranks; state; state = state->peer, rank++) {
        const struct store *store = state->store;
        const size_t at = start + head_bytes * state->heads.first;

        if (!takes_part(t, rank, state))
            continue;
        if (state->is_ring)
            transfer_ring(t, rank, state, at, slot_or_page, end - n_rows, end);
        else
            transfer_run(t, rank, at, store->base + slot_or_page * store->stride, (size_t)n_rows * store->row_bytes);
    }
}

static size_t transfer_page(const struct model *m, struct transfer t, int page, int n_tokens)
{
    for (const struct state *state = m->ranks->states; state; state = state->next) {
        const int n_rows = n_tokens >> state->store->ratio_shift;

        if (!state->is_ring)
            transfer_rows(m, &t, state, page, n_rows, n_rows);
    }
    return t.bytes;
}

/* The positions before n that later ones need. For a pooling they are the unfinished group, and any that it overlaps.
 */
static int rows_needed(const struct state *ring, int n)
{
    const int ratio = ring->pending_ratio;

    return MIN(n, ratio ? ring->reach + 1 - ratio + n % ratio : ring->reach);
}

static size_t transfer_windows(const struct model *m, struct transfer t, int slot, int n, int landing)
{
    const int last_written = model_depth(m, landing - (n - 1));

    for (const struct state *state = m->ranks->states; state; state = state->next)
        if (state->is_ring && state->layer <= last_written && state->of_drafter == t.of_drafter)
            transfer_rows(m, &t, state, slot, rows_needed(state, n), n);
    return t.bytes;
}

size_t model_page_bytes(const struct model *model, int n_tokens)
{
    return transfer_page(model, (struct transfer){ 0 }, 0, n_tokens);
}

void model_save_page(struct model *model, void *to, int page, int n_tokens)
{
    transfer_page(model, (struct transfer){ .to_host = to }, page, n_tokens);
}

void model_restore_page(struct model *model, int page, const void *from, int n_tokens)
{
    transfer_page(model, (struct transfer){ .from_host = from }, page, n_tokens);
}

size_t model_least_window_bytes(const struct model *model, int n, int landing)
{
    return transfer_windows(model, (struct transfer){ 0 }, 0, n, landing);
}

/* 0 if there is no context to keep. */
static size_t context_bytes(const struct model *m, int n, int landing)
{
    size_t bytes = transfer_windows(m, (struct transfer){ .of_drafter = true }, 0, n, landing);

    return bytes ? sizeof(struct context_header) + bytes : 0;
}

static struct context_header context_header(const struct model *m, int start)
{
    return (struct context_header){ { 'D', 'S', 'P', 'K' }, 1, m->drafter_identity, start };
}

size_t model_window_bytes(const struct model *model, int n, int landing)
{
    return model_least_window_bytes(model, n, landing) + context_bytes(model, n, landing);
}

void model_save_windows(struct model *model, void *to, int slot, int n, int landing)
{
    char *rest = (char *)to + transfer_windows(model, (struct transfer){ .to_host = to }, slot, n, landing);
    const struct context_header header =
        context_header(model, MAX(model->context_starts[slot], n - (model->info.window - 1)));

    if (!context_bytes(model, n, landing))
        return;
    memcpy(rest, &header, sizeof header);
    transfer_windows(model, (struct transfer){ .to_host = rest + sizeof header, .of_drafter = true }, slot, n, landing);
}

void model_restore_windows(struct model *model, int slot, const void *from, size_t bytes, int n, int landing)
{
    model->spills[slot].n = 0; /* they belong to the sequence that had the slot */

    const size_t used = transfer_windows(model, (struct transfer){ .from_host = from }, slot, n, landing);
    const struct context_header ours = context_header(model, 0);
    const char *rest = (const char *)from + used;
    struct context_header found;

    model->context_starts[slot] = n;
    if (bytes == used || bytes - used != context_bytes(model, n, landing) ||
        memcmp(rest, &ours, offsetof(struct context_header, start)) != 0)
        return;
    memcpy(&found, rest, sizeof found);
    model->context_starts[slot] = (int)CLAMP(found.start, 0, n);
    transfer_windows(model, (struct transfer){ .from_host = rest + sizeof found, .of_drafter = true }, slot, n,
                     landing);
}

void model_copy_page(struct model *model, int to, int from)
{
    EACH_RANK (rank, model) {
        size_t bytes = rank->budget.page_bytes;

        rank->dev->copy(rank_device(rank), rank->pool + (size_t)to * bytes, rank->pool + (size_t)from * bytes, bytes);
    }
}

void model_map_page(struct model *model, int slot, int index, int page)
{
    struct page_table *table = &model->pages;

    assert(index < table->per_slot && page >= 0 && page < model->plan.pages);
    table->entries[(size_t)slot * table->per_slot + index] = page;
    table->stale_from[slot] = table->stale_to[slot] ? MIN(table->stale_from[slot], index) : index;
    table->stale_to[slot] = MAX(table->stale_to[slot], index + 1);
}

bool model_finish(struct model *model, struct error *err)
{
    struct error later;
    bool ok = true;

    EACH_RANK (rank, model)
        ok &= team_finish(model->team, rank_number(rank), ok ? err : &later);
    return ok;
}
