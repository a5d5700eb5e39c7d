/* Keeps pending state from costing a whole step's rows for every slot.
 *
 * All of a step's rows must stay until the next step, since a checkpoint may be taken at any of them. A pending ring
 * has room for only a token and its draft beside the earlier positions that they need. A slot with more rows *spills*:
 * it writes them to an area that all slots share, and leaves its ring as it was. Before the next step uses that area,
 * the last of them *settle* into the ring. So decoding copies nothing, and an abandoned step has nothing to undo. */
#include <string.h>

#include "engine/model/rank.h"

void spills_arrange(struct model *model, const struct model_span spans[], int n_spans)
{
    struct spill *const spills = model->spills;
    int n_spilled = 0;

    memcpy(model->settling, spills, (size_t)model->plan.slots * sizeof *spills);
    spills_forget_all(model);
    for (const struct model_span *span = spans; span < spans + n_spans; span++) {
        struct spill *spill = &spills[span->slot];

        spill->first = spill->n ? spill->first : span->first;
        spill->n += span->n;
    }
    for (struct spill *spill = spills; spill < spills + model->plan.slots; spill++) {
        spill->n = spill->n > UNSPILLED_ROWS ? spill->n : 0;
        spill->at = n_spilled;
        n_spilled += spill->n;
    }
}

void spills_forget_all(struct model *model)
{
    memset(model->spills, 0, (size_t)model->plan.slots * sizeof *model->spills);
}

struct row spill_row(const struct model *model, struct row row)
{
    const struct spill *spill = &model->spills[row.slot];

    if (spill->n) {
        row.n_spilled = row.position - spill->first + 1;
        row.spill_row = spill->at + row.n_spilled - 1;
    }
    return row;
}

struct row_run ring_run(const struct store *store, int slot, struct spill spill, int first, int end)
{
    const size_t row_bytes = (size_t)store->row_bytes;
    const int place = first % store->ring_rows;

    if (spill.n && first >= spill.first)
        return (struct row_run){ store->spill + (spill.at + first - spill.first) * row_bytes, end - first };
    end = spill.n ? MIN(end, spill.first) : end;
    return (struct row_run){ store->base + slot * store->stride + place * row_bytes,
                             MIN(end - first, store->ring_rows - place) };
}

static void settle(struct device *dev, const struct store *store, int slot, struct spill spill)
{
    const int end = spill.first + spill.n;

    for (int first = end - MIN(spill.n, store->ring_rows); first < end;) {
        const struct row_run to = ring_run(store, slot, (struct spill){ 0 }, first, end);

        dev->copy(dev, to.rows, ring_run(store, slot, spill, first, end).rows, (size_t)to.n * store->row_bytes);
        first += to.n;
    }
}

void spills_settle(const struct rank *rank)
{
    const struct model *m = rank->model;

    for (int slot = 0; slot < m->plan.slots; slot++)
        for (const struct state *state = rank->states; m->settling[slot].n && state; state = state->next)
            if (state->pending_ratio && rank_holds_state(rank, state))
                settle(rank->dev, state->store, slot, m->settling[slot]);
}
