/* Plans for devices that are open, then reserves their memory and loads the weights. */
#include <string.h>

#include "engine/gguf/preload.h"
#include "engine/model/offload.h"

#define N_READERS 16

/* ---- Planning */

static struct room room_of(struct rank *rank)
{
    const struct team *team = rank->model->team;
    struct device *dev = rank->dev = rank_device(rank);
    struct room room = { dev->name, team_free_bytes(team, rank_number(rank)), 0, dev->granule, dev->is_host };

    if (dev->rehearse) {
        rank_rehearse(rank);
        room.scratch_bytes = dev->estimate(dev);
    }
    return room;
}

bool model_plan_team(struct model *model, const struct team *team, struct model_plan *plan, struct error *err)
{
    struct room rooms[MAX_RANKS];

    model->team = team;
    if (!model_divide(model, team->mesh, plan, err))
        return false;
    EACH_RANK (rank, model)
        rooms[rank_number(rank)] = room_of(rank);
    /* A lost device has no free memory, but that would be the wrong cause to give. */
    return model_finish(model, err) && model_fit(model, rooms, plan, err);
}

bool model_plan(struct model *model, struct device *dev, struct model_plan *plan, struct error *err)
{
    model->alone = team_of_one(dev);
    return model_plan_team(model, &model->alone, plan, err);
}

/* ---- Memory */

/* Stores the address of new device memory in the pointer at `pointer`. */
static bool reserve(struct rank *rank, void *pointer, size_t n, size_t size, struct error *err)
{
    void *memory = rank->dev->alloc(rank->dev, MAX(n * size, 1), err);

    memcpy(pointer, &memory, sizeof memory);
    return memory != NULL;
}

static bool reserve_state(struct rank *rank, struct error *err)
{
    const struct model *m = rank->model;
    size_t slots = (size_t)m->plan.slots, offset = 0;

    if (!reserve(rank, &rank->pages, slots * m->pages.per_slot, sizeof *rank->pages, err) ||
        !reserve(rank, &rank->pool, (size_t)m->plan.pages, rank->budget.page_bytes, err))
        return false;
    for (const struct state *state = rank->states; state; state = state->next) {
        struct store *store = state->store;

        if (!rank_holds_state(rank, state))
            continue;
        if (state->is_ring) {
            if (!reserve(rank, &store->base, 1, state_rings_bytes(state, &m->plan), err))
                return false;
            store->stride = store_ring_bytes(store);
            store->spill = state->pending_ratio ? store->base + slots * store->stride : NULL;
        } else {
            store->base = rank->pool + offset;
            store->stride = rank->budget.page_bytes;
            offset += store_page_bytes(store, &m->plan);
        }
    }
    return true;
}

static bool reserve_arrays(struct rank *rank, struct error *err)
{
    const struct model *m = rank->model;
    size_t draws = (size_t)m->plan.max_draws, parcel_bytes = rank_parcel_bytes(rank);

    for (struct array *array = rank->arrays; array; array = array->next) {
        if (array->feed.write)
            continue;
        if (!reserve(rank, &array->memory, (size_t)array_rows(array, &m->plan), array->row_bytes, err))
            return false;
        memcpy(array->pointer, &array->memory, sizeof array->memory);
    }
    return reserve(rank, &rank->inbox, 1, inbox_bytes(m, m->plan.pass_rows, m->plan.max_draws), err) &&
           (!parcel_bytes || reserve(rank, &rank->parcel, 1, parcel_bytes, err)) &&
           (!rank_is_root(rank) || (reserve(rank, &rank->drawn, draws, sizeof *rank->drawn, err) &&
                                    reserve(rank, &rank->draws_room, 1, draws_room_bytes(m), err) &&
                                    reserve(rank, &rank->logits, draws * m->info.vocabulary, sizeof(float), err)));
}

static bool reserve_rank(void *model, int number, struct error *err)
{
    struct rank *rank = &((struct model *)model)->ranks[number];

    return reserve_state(rank, err) && reserve_arrays(rank, err);
}

static bool reserve_passes(struct model *m, struct error *err)
{
    struct device *dev = rank_device(m->ranks);
    size_t bytes = inbox_bytes(m, m->plan.pass_rows, m->plan.max_draws);
    char *inboxes = (dev->pin ? dev->pin : dev->alloc)(dev, m->plan.max_passes * bytes, err);

    m->passes = arena_alloc(&m->arena, (size_t)m->plan.max_passes, sizeof *m->passes);
    for (int p = 0; inboxes && p < m->plan.max_passes; p++)
        m->passes[p].inbox = inboxes + p * bytes;
    return inboxes != NULL;
}

static bool reserve_host(struct model *m, struct error *err)
{
    size_t slots = (size_t)m->plan.slots, rows = (size_t)m->plan.pass_rows, draws = (size_t)m->plan.max_draws;
    struct page_table *table = &m->pages;

    table->per_slot = DIV_UP(m->plan.context, m->plan.page_tokens);
    table->entries = arena_alloc(&m->arena, slots * table->per_slot, sizeof *table->entries);
    table->stale_from = arena_alloc(&m->arena, slots, sizeof(int));
    table->stale_to = arena_alloc(&m->arena, slots, sizeof(int));
    m->spills = arena_alloc(&m->arena, slots, sizeof *m->spills);
    m->settling = arena_alloc(&m->arena, slots, sizeof *m->settling);
    m->context_starts = arena_alloc(&m->arena, slots, sizeof *m->context_starts);
    m->host_rows = arena_alloc(&m->arena, rows, sizeof *m->host_rows);
    m->row_tokens = arena_alloc(&m->arena, rows, sizeof *m->row_tokens);
    m->host_draws = arena_alloc(&m->arena, draws, sizeof *m->host_draws);
    m->host_drawn = arena_alloc(&m->arena, draws, sizeof *m->host_drawn);
    m->logits_to = arena_alloc(&m->arena, draws, sizeof *m->logits_to);
    m->feeder = feeder_new();
    for (const struct array *array = m->ranks->arrays; array; array = array->next)
        feeder_add(m->feeder, &array->feed);
    return reserve_passes(m, err);
}

/* ---- Weights */

static bool load_vector(struct rank *rank, const struct binding *binding, struct error *err)
{
    const struct gguf_tensor *tensor = binding->tensor;
    size_t all = tensor->shape[0] * tensor->shape[1], unit = all / binding->share.of, n = unit * binding->share.n;
    float *on_device;

    if (!reserve(rank, &on_device, n, sizeof(float), err))
        return false;
    float *values = xcalloc(all, sizeof *values);
    quant_decode(values, tensor->type, tensor->data, all);
    rank->dev->upload(rank->dev, on_device, values + unit * binding->share.first, n * sizeof *values);
    free(values);
    *binding->vector = on_device;
    return true;
}

/* A share is the same stretch of each row, or of each matrix. Unless there is only one, they are put together first,
 * and a host keeps them there. */
static bool load_matrix(struct rank *rank, const struct binding *b, struct error *err)
{
    struct device *dev = rank->dev;
    const size_t n = (size_t)b->weight->count * (b->by_columns ? b->weight->rows : 1);
    const size_t pitch = b->tensor->bytes / n, bytes = binding_bytes(b) / n;
    const char *first = (const char *)b->tensor->data + pitch * b->share.first / b->share.of;

    if (n == 1 || bytes == pitch)
        return dev->load(dev, b->weight, b->use, first, err);
    char *together = dev->is_host ? dev->alloc(dev, n * bytes, err) : xmalloc(n * bytes);
    for (size_t i = 0; together && i < n; i++)
        memcpy(together + i * bytes, first + i * pitch, bytes);
    bool ok = together && dev->load(dev, b->weight, b->use, together, err);
    if (!dev->is_host)
        free(together);
    return ok;
}

/* All ranks take their shares of one tensor at once, so that the disk is read once, and in order. */
struct loading {
    struct rank *ranks;
    const struct binding *next[MAX_RANKS];
};

static bool load_next(void *context, int number, struct error *err)
{
    struct loading *loading = context;
    struct rank *rank = &loading->ranks[number];
    const struct binding *b = loading->next[number];

    loading->next[number] = b->next;
    if (!rank_holds_weight(rank, b) || (b->vector ? load_vector : load_matrix)(rank, b, err))
        return true;
    return error_prefix(err, "tensor %.*s", STR_ARG(b->tensor->name));
}

/* NULL if the weights cannot all be in memory: the last would push the first out. */
static struct preload *start_reading(const struct model *m)
{
    struct stretch *tensors = NULL;
    size_t n = 0, capacity = 0;

    if (m->plan.paged_weights)
        return NULL;
    for (const struct binding *b = m->ranks->bindings; b; b = b->next) {
        tensors = xgrow(tensors, &capacity, n + 1, sizeof *tensors);
        tensors[n++] = (struct stretch){ b->tensor->data, b->tensor->bytes };
    }
    struct preload *preload = preload_start(tensors, n, N_READERS, mapping_populate_huge);
    free(tensors);
    return preload;
}

struct progress {
    bool (*listener)(void *user, uint64_t bytes); /* or NULL */
    void *user;
    uint64_t bytes; /* of the weights, and then of the cache of experts, which is scaled away for the listener */
};

static bool advance(struct progress *p, const struct model *m, uint64_t bytes, struct error *err)
{
    const uint64_t cache_bytes = m->plan.cache_bytes, all = m->info.weight_bytes + cache_bytes;

    p->bytes = MIN(p->bytes + bytes, all); /* a drafter may need a second embedding */
    const uint64_t scaled = p->bytes - (uint64_t)((double)p->bytes / (double)all * (double)cache_bytes);
    return !p->listener || p->listener(p->user, scaled) || error_set(err, ERR_UNAVAILABLE, "loading was stopped");
}

static bool load_weights(struct model *m, struct preload *preload, struct progress *progress, struct error *err)
{
    struct loading loading = { .ranks = m->ranks };

    EACH_RANK (rank, m)
        loading.next[rank_number(rank)] = rank->bindings;
    for (const struct binding *b = m->ranks->bindings; b; b = b->next) {
        if (preload)
            preload_next(preload);
        if (!team_run(m->team, load_next, &loading, err) || !offload_load(m, b->tensor, err))
            return false;
        if (m->plan.mesh.tp > 1 && !binding_is_hosted(m, b))
            mapping_release((struct stretch){ b->tensor->data, b->tensor->bytes });
        if (!advance(progress, m, b->tensor->bytes, err))
            return false;
    }
    return true;
}

/* On a large card this reads most of the model again. */
static bool fill_cache(struct model *m, struct progress *progress, struct error *err)
{
    uint64_t bytes;

    if (!m->offload)
        return true;
    moves_open(m);
    do {
        if (!moves_fill(m, &bytes, err) || !advance(progress, m, bytes ? bytes : m->plan.cache_bytes, err))
            return false;
    } while (bytes);
    return true;
}

/* Whatever allocates or may block comes before the first step, in which ranks wait for each other. */
static bool get_ready(void *model, int number, struct error *err)
{
    struct rank *rank = &((struct model *)model)->ranks[number];

    if (rank->dev->rehearse)
        rank_rehearse(rank);
    return (!rank->dev->rehearse || rank->dev->reserve(rank->dev, err)) && replays_record(rank, err) &&
           team_finish(rank->model->team, number, err);
}

bool model_load(struct model *model, bool (*progress)(void *user, uint64_t bytes), void *user, struct error *err)
{
    if (!reserve_host(model, err) || !team_run(model->team, reserve_rank, model, err) || !offload_open(model, err))
        return false;
    struct preload *preload = start_reading(model);
    struct progress so_far = { progress, .user = user };
    bool ok = load_weights(model, preload, &so_far, err);

    preload_stop(preload);
    return ok && fill_cache(model, &so_far, err) && team_run(model->team, get_ready, model, err);
}
