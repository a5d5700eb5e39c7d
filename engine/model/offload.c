/* Sets hosted experts up, and is the host's side of a step that has them. */
#include "engine/model/offload.h"

#include <string.h>

#include "base/alloc.h"

/* ---- Steps */

/* Copies `routes` to `misses`, with -1 for each that a card has. Returns the misses among the first n_counted. */
static int find_misses(const struct offload *o, int layer, int n_routes, int n_counted)
{
    int n_misses = 0;

    for (int i = 0; i < n_routes; i++) {
        o->misses[i] = residency_slot(o->residency, layer, o->routes[i]) < 0 ? o->routes[i] : -1;
        n_misses += i < n_counted && o->misses[i] >= 0;
    }
    return n_misses;
}

/* Rows past the step's own are copies that fill a replay. They need results, but do not count. */
static void answer(void *context, const struct mailbox *box)
{
    struct model *m = context;
    const struct offload *o = m->offload;
    const struct letter letter = box->slip->letter;
    const struct step s = { o->cpu->ops, o->cpu, .n_rows = letter.n_rows };
    const int used = o->used[letter.layer], n_rows = MIN(letter.n_rows, o->step_rows);

    memcpy(o->routes, box->experts, sizeof *o->routes * letter.n_rows * used);
    const int n_misses = letter.width ? find_misses(o, letter.layer, letter.n_rows * used, n_rows * used) : 0;
    if (n_misses)
        s.op->feed_forward(&s, box->y, false, box->x, &o->ffns[letter.layer],
                           &(struct routes){ used, o->misses, box->gains });
    clerk_reply(box, n_misses ? MAIL_RESULTS : MAIL_NO_RESULTS);

    residency_note(o->residency, letter.layer, o->routes, n_rows, used);
    if (letter.width) {
        m->expert_counts.misses += (uint64_t)n_misses;
        m->expert_counts.hits += (uint64_t)(n_rows * used - n_misses);
    } else {
        m->expert_counts.streamed += (uint64_t)n_rows * used;
    }
}

void offload_begin_step(struct model *model, int n_rows)
{
    struct offload *o = model->offload;

    if (!o)
        return;
    moves_begin(model, o->moves_due);
    o->moves_due = moves_earned(model, n_rows);
    o->step_rows = n_rows;
    clerk_wake(o->clerk);
}

/* A card may still have letters to post after a failure, and closing it would wait for their deadline. */
static void close_mailboxes(const struct model *model)
{
    EACH_RANK (rank, model)
        if (rank->depot.box.slip)
            __atomic_store_n(&rank->depot.box.slip->late, 1, __ATOMIC_RELAXED);
}

/* A late answer from the host replaces any other error: ranks that waited for that card have failed only in turn. */
bool offload_end_step(struct model *model, bool ok, struct error *err)
{
    struct offload *o = model->offload;

    if (!o)
        return ok;
    clerk_rest(o->clerk);
    o->step_rows = 0;
    EACH_RANK (rank, model)
        if (rank->depot.box.slip && rank->depot.box.slip->late)
            ok = error_set(err, ERR_INTERNAL,
                           "%s has waited %d ms for the experts on %s; if those are read from a slow disk, raise "
                           "--link-timeout-ms",
                           rank->dev->name, model->plan.hosting.timeout_ms, o->cpu->name);
    if (ok)
        moves_land(model);
    else
        close_mailboxes(model);
    return ok;
}

/* ---- The cards */

static bool take(struct device *dev, void *pointer, size_t bytes, struct error *err)
{
    void *memory = bytes ? dev->alloc(dev, bytes, err) : NULL;

    memcpy(pointer, &memory, sizeof memory);
    return memory || !bytes;
}

/* Only the routes of a streamed pass are posted. */
static bool open_mailbox(struct rank *rank, struct error *err)
{
    const struct model_plan *plan = &rank->model->plan;
    const int rows = hosted_streams(plan) ? MAX(plan->hosting.stream_rows, plan->max_draws) : plan->pass_rows;
    const size_t routes_bytes = hosted_routes_bytes(rank), bytes = sizeof(float) * rows * rank->model->info.width;
    struct device *dev = rank->dev;
    struct mailbox *box = &rank->depot.box;

    if (!(box->slip = dev->pin(dev, sizeof *box->slip, err)))
        return false;
    *box->slip = (struct mail_slip){ 0 };
    box->patience_ns = plan->hosting.timeout_ms * UINT64_C(1000000);
    if (!(box->experts = dev->pin(dev, routes_bytes, err)) || !(box->gains = dev->pin(dev, routes_bytes, err)) ||
        !(box->x = dev->pin(dev, bytes, err)) || !(box->y = dev->pin(dev, bytes, err)) ||
        !take(dev, &box->gave_up, sizeof *box->gave_up, err))
        return false;
    dev->upload(dev, box->gave_up, &(uint32_t){ 0 }, sizeof *box->gave_up);
    return true;
}

/* The depot's table starts with the window's entries. Each layer takes its own from the other end. */
static bool open_layers(struct rank *rank, struct error *err)
{
    const void **end = rank->depot.table + hosted_table_bytes(rank) / sizeof *end;

    for (struct routed *routed = rank->routed; routed; routed = routed->next) {
        if (!rank_hosts(rank, routed))
            continue;
        routed->table = end -= (size_t)FFN_PARTS * routed->parts->count;
        for (int part = 0; part < FFN_PARTS; part++)
            if (!rank->dev->load(rank->dev, &routed->parts[part], WEIGHT_HOSTED, NULL, err))
                return error_prefix(err, "tensor %.*s", STR_ARG(routed->tensors[part]->name));
    }
    return true;
}

static bool open_depot(void *model, int number, struct error *err)
{
    struct rank *rank = &((struct model *)model)->ranks[number];
    struct device *dev = rank->dev;
    struct depot *d = &rank->depot;
    const size_t table_bytes = hosted_table_bytes(rank);

    if (!table_bytes)
        return true;
    if (!take(dev, &d->table, table_bytes, err) || !take(dev, &d->kept, hosted_routes_bytes(rank), err) ||
        !take(dev, &d->window, rank->budget.stream_bytes, err) ||
        !take(dev, &d->cache, rank->budget.cache_bytes, err) || !(d->mirror = dev->pin(dev, table_bytes, err)) ||
        (d->cache && !(d->side = dev->fork(dev, err))))
        return false;
    memset(d->mirror, 0, table_bytes);
    d->is_stale = true;
    return open_layers(rank, err) && (rank->index > 0 || open_mailbox(rank, err));
}

/* ---- The host */

/* Each rank's thread spins in a step too. Experts that move are read from the file again, so a copy must leave room for
 * its pages. */
static struct device *open_cpu(const struct model_plan *plan, struct error *err)
{
    struct device_options options = plan->hosting.cpu;

    options.busy_cores = mesh_ranks(plan->mesh);
    options.weight_bytes = plan->hosted_bytes * (hosted_moves(plan) ? 2 : 1);
    return cpu_open(&options, err);
}

static bool load_on_cpu(struct offload *o, const struct routed *routed, struct error *err)
{
    struct ffn *ffn = &o->ffns[routed->layer];
    struct weight *const parts[FFN_PARTS] = { &ffn->gate, &ffn->up, &ffn->down };

    *ffn = routed_ffn(routed, NULL);
    o->used[routed->layer] = routed->used;
    for (int part = 0; part < FFN_PARTS; part++)
        if (!o->cpu->load(o->cpu, parts[part], WEIGHT_EXPERTS, routed->tensors[part]->data, err))
            return error_prefix(err, "tensor %.*s", STR_ARG(routed->tensors[part]->name));
    return true;
}

static void start_clerk(struct model *m)
{
    struct offload *o = m->offload;
    const struct mailbox *boxes[MAX_STAGES];
    size_t routes_bytes = 0;
    int n_boxes = 0;

    EACH_RANK (rank, m)
        if (rank->depot.box.slip) {
            boxes[n_boxes++] = &rank->depot.box;
            routes_bytes = MAX(routes_bytes, hosted_routes_bytes(rank));
        }
    o->routes = arena_alloc(&m->arena, 1, routes_bytes);
    o->misses = arena_alloc(&m->arena, 1, routes_bytes);
    o->clerk = clerk_start(boxes, n_boxes, answer, m);
}

bool offload_open(struct model *model, struct error *err)
{
    if (!model->plan.hosted_bytes)
        return true;
    model->offload = arena_alloc(&model->arena, 1, sizeof *model->offload);
    if (!(model->offload->cpu = open_cpu(&model->plan, err)) || !team_run(model->team, open_depot, model, err))
        return false;
    start_clerk(model);
    return true;
}

bool offload_load(struct model *model, const struct gguf_tensor *tensor, struct error *err)
{
    for (const struct routed *routed = model->ranks->routed; routed; routed = routed->next)
        if (tensor == routed->tensors[FFN_PARTS - 1] && layer_is_hosted(model, routed->layer))
            return load_on_cpu(model->offload, routed, err);
    return true;
}
