/* A layer's experts, wherever they are. If they are hosted, the first rank of the stage posts the routes, every rank
 * computes those that it has, and the host the rest. Many rows are better served by taking all experts to the cards. */
#include "base/alloc.h"
#include "engine/model/offload.h"

/* The sublayer's output so far, and its input once it has been read. */
struct mixing {
    const struct step *s;
    const struct routed *routed;
    const struct mixture *all;
    struct source x;
    float *out;
    bool written;
};

/* Adds a shared network, and the routed experts that this device table has. Either may be NULL. */
static void add_networks(struct mixing *m, const struct ffn *shared, const struct ffn *routed)
{
    struct mixture some = { shared, routed, .routes = m->all->routes };

    if (routed) {
        some.routes.experts = m->routed->rank->depot.kept;
        m->s->device->mail->sift(m->s, some.routes.experts, &m->all->routes, routed->gate.experts);
    }
    if (shared || routed)
        m->s->op->read_mixture(m->s, m->out, m->written, &some, &m->x);
    m->written |= shared || routed;
}

/* ---- Streaming */

static bool is_cached(const struct routed *routed, int expert)
{
    return residency_slot(routed->rank->model->offload->residency, routed->layer, expert) >= 0;
}

/* Neighbours in the file travel together. */
static void fill_window(const struct routed *routed, int part, const int experts[], int n, const void *table[])
{
    struct rank *rank = routed->rank;
    const size_t bytes = placed_bytes(&routed->parts[part]);
    char *room = rank->depot.window + routed_window_experts(routed) * routed_offset(routed, part);

    for (int i = 0, first = 0; i < n; i++) {
        table[experts[i]] = room + i * bytes;
        if (i + 1 < n && experts[i + 1] == experts[i] + 1)
            continue;
        routed_place(routed, rank->dev, room + first * bytes, part, experts[first], i + 1 - first);
        first = i + 1;
    }
}

static void stream_some(struct mixing *m, const int experts[], int n)
{
    const struct routed *routed = m->routed;
    const struct depot *depot = &routed->rank->depot;
    const size_t count = (size_t)routed->parts->count;
    const void **table = xcalloc(FFN_PARTS * count, sizeof *table);
    const struct ffn in_window = routed_ffn(routed, depot->table);

    for (int part = 0; part < FFN_PARTS; part++)
        fill_window(routed, part, experts, n, table + part * count);
    m->s->device->upload(m->s->device, depot->table, table, FFN_PARTS * count * sizeof *table);
    free(table);
    add_networks(m, NULL, &in_window);
}

/* Each rank of the stage takes an equal share of the experts that none has, over its own link. */
static void stream(struct mixing *m)
{
    const struct routed *routed = m->routed;
    const int most = routed_window_experts(routed);
    int *absent = xcalloc((size_t)routed->parts->count, sizeof *absent), n_absent = 0;

    for (int e = 0; e < routed->parts->count; e++)
        if (!is_cached(routed, e))
            absent[n_absent++] = e;

    const struct share mine = share_deal(n_absent, routed->rank->model->plan.mesh.tp, routed->rank->index, 0);
    for (int done = 0; done < mine.n; done += most)
        stream_some(m, absent + mine.first + done, MIN(most, mine.n - done));
    free(absent);
}

/* ---- The sublayer */

/* Outside a step, ops are only rehearsed or recorded, and nothing is streamed. A rehearsal must still learn the scratch
 * memory of whole experts if a step could compute any: always while planning, and at load if long passes stream. */
static bool mix_hosted(const struct step *s, float *out, const struct mixture *all, const struct source *in,
                       const struct routed *routed)
{
    const struct rank *rank = routed->rank;
    const struct model *model = rank->model;
    const struct mail_ops *mail = s->device->mail;
    const bool is_long = hosted_streams(&model->plan) && s->n_rows >= model->plan.hosting.stream_rows;
    const bool in_step = model->offload && model->offload->step_rows, streams = is_long && in_step;
    const bool reads_cache = rank->budget.cache_bytes || !model->offload || (is_long && !in_step);
    const struct ffn cached = routed_ffn(routed, routed->table);
    struct mixing m = { s, routed, all, { .x = in->x, .X = in->x, .width = in->width }, out, false };
    struct mixture routing = *all;

    routing.shared = routing.routed = NULL;
    s->op->read_mixture(s, out, false, &routing, in);
    if (rank->index == 0)
        mail->post(s, &rank->depot.box, (struct letter){ routed->layer, s->n_rows, streams ? 0 : in->width },
                   &all->routes, in->x);
    add_networks(&m, all->shared, reads_cache ? &cached : NULL);
    if (streams)
        stream(&m);
    if (rank->index == 0)
        mail->collect(s, &rank->depot.box, out, m.written, in->width);
    return m.written || rank->index == 0;
}

void mix_experts(const struct step *s, float *out, struct mixture all, const struct source *in,
                 const struct routed *routed)
{
    if (routed && layer_is_hosted(routed->rank->model, routed->layer)) {
        all_reduce(s, out, in->width, mix_hosted(s, out, &all, in, routed));
        return;
    }
    all.router = all.routed ? all.router : NULL;
    s->op->read_mixture(s, out, false, &all, in);
    all_reduce(s, out, in->width, all.shared || all.routed);
}
