/* What to do about a model that does not fit. Each remedy is tried on paper before it is named. */
#include <string.h>

#include "engine/plan/search.h"

#define SMALL_CHUNK 256

struct trial {
    struct model *model;
    struct hardware *hw;
    bool on_host;
    struct layout found;
};

static bool fits(struct trial *t, const struct wish *wish)
{
    t->found = (struct layout){ least_mesh(wish), .on_host = true };
    return t->on_host ? layout_fit(&t->found, t->model, wish, t->hw, &(struct error){ 0 })
                      : search_cards(&t->found, t->model, wish, t->hw);
}

static void ask_for_less(struct buf *out, struct trial *t, struct wish wish)
{
    const bool was_bound = wish.plan.context || wish.plan.history_tokens;

    wish.plan.context = wish.plan.history_tokens = 0;
    if (was_bound && fits(t, &wish)) {
        buf_printf(out, ", or with a context of %d", t->found.plan.context);
        return;
    }
    wish.plan.draft_rows = DIV_UP(wish.plan.draft_rows, wish.plan.slots);
    wish.plan.draft_rows = MAX(wish.plan.draft_rows, model_info(t->model)->draft_block + 1);
    wish.plan.slots = 1;
    wish.plan.chunk = wish.plan.chunk ? MIN(wish.plan.chunk, SMALL_CHUNK) : SMALL_CHUNK;
    if (fits(t, &wish))
        buf_printf(out, ", or with --slots 1 --chunk %d and a context of %d", wish.plan.chunk, t->found.plan.context);
}

static void leave_the_choice(struct buf *out, struct trial *t, struct wish wish)
{
    wish.team.link.mesh = (struct mesh){ 0 };
    wish.plan.hosting.layers = HOST_AUTO;
    if (fits(t, &wish))
        buf_printf(out, ", or with --tp %d --layer-split %d%s", t->found.mesh.tp, t->found.mesh.stages,
                   t->found.plan.hosted_bytes ? " --cpu-moe auto" : "");
}

static void reserve_nothing(struct buf *out, struct trial *t, struct wish wish)
{
    if (!wish.team.reserve_bytes)
        return;
    wish.team.reserve_bytes = 0;
    if (fits(t, &wish))
        buf_puts(out, ", or without --gpu-reserve");
}

static void add_cards(struct buf *out, struct trial *t, struct wish wish)
{
    struct layout *layout = &t->found;

    wish.plan.hosting.layers = 0;
    for (int n = t->hw->n_cards + 1; n <= MAX_STAGES; n++) {
        *layout = (struct layout){ .mesh = { n, 1 } };
        for (int i = 0; i < n; i++) {
            layout->cards[i] = t->hw->cards[0];
            layout->cards[i].gpu = i;
        }
        if (layout_fit(layout, t->model, &wish, t->hw, &(struct error){ 0 })) {
            buf_printf(out, ", or in stages on %d cards like %s", n, t->hw->cards[0].name);
            return;
        }
    }
}

static void use_the_cpu(struct buf *out, struct trial t, struct wish wish)
{
    t.on_host = true;
    wish.team.device.kind = DEVICE_CPU;
    if (fits(&t, &wish))
        buf_puts(out, ", or with --device cpu");
}

void suggest_remedies(struct error *refusal, struct model *model, const struct wish *wish, struct hardware *hw)
{
    struct trial t = { model, hw, .on_host = wish->team.device.kind == DEVICE_CPU || !hw->n_cards };
    const struct error cause = *refusal;
    struct buf ways = { 0 };

    ask_for_less(&ways, &t, *wish);
    if (!t.on_host) {
        leave_the_choice(&ways, &t, *wish);
        reserve_nothing(&ways, &t, *wish);
        add_cards(&ways, &t, *wish);
        if (wish_insists_on_cards(wish))
            use_the_cpu(&ways, t, *wish);
    }
    if (ways.len)
        error_format(refusal, cause.code, "%s. It would fit%s", cause.msg, ways.data + strlen(", or"));
    buf_free(&ways);
}
