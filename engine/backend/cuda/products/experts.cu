/* experts.cu: feed-forward networks and their mixtures. One launch does gate and up for all experts, and one does down.
 */
#include "engine/backend/cuda/coarse.cuh"
#include "engine/backend/cuda/products/ending.cuh"
#include "engine/backend/cuda/products/int8.cuh"

/* ---- Slots */

/* A counting sort in one block. The order within an expert is left to chance, since it changes no slot's result.
 * `cursors` is scratch, one for each expert. */
static __global__ void __launch_bounds__(MAX_THREADS) sort_slots(const __grid_constant__ slots s, int *cursors)
{
    SHARED(reduction, shared);
    const int n_experts = s.n_experts + s.with_shared;
    int slots_before = 0, runs_before = 0;

    for (int e = threadIdx.x; e < n_experts; e += blockDim.x)
        cursors[e] = 0;
    __syncthreads();
    for (int slot = threadIdx.x; slot < s.count; slot += blockDim.x)
        if (const int e = expert_of(s, slot); e >= 0)
            atomicAdd(&cursors[e], 1);
    __syncthreads();
    for (int base = 0; base < n_experts; base += blockDim.x) {
        const int e = base + threadIdx.x, count = e < n_experts ? cursors[e] : 0;
        const prefix<int> place = block_prefix(shared, count), run = block_prefix(shared, DIV_UP(count, s.run_length));
        const int first = slots_before + place.before;

        for (int done = 0, r = runs_before + run.before; done < count; done += s.run_length)
            s.sorted.runs[r++] = { e, first + done, min(s.run_length, count - done) };
        if (count)
            cursors[e] = first;
        slots_before += place.total, runs_before += run.total;
    }
    __syncthreads();
    for (int slot = threadIdx.x; slot < s.count; slot += blockDim.x)
        if (const int e = expert_of(s, slot); e >= 0)
            s.sorted.order[atomicAdd(&cursors[e], 1)] = slot;
    if (threadIdx.x == 0)
        *s.sorted.n_runs = runs_before;
}

/* For scratch memory, which must also serve fewer rows: up to FEW_ROWS of them have a slot for the shared network. */
static size_t most_slots(const struct step *s, const struct routes *routes)
{
    return (size_t)s->n_rows * routes->used + MIN(s->n_rows, FEW_ROWS);
}

/* Few rows that rarely meet at an expert go unsorted. */
static slots routed_slots(const struct step *s, scratch *memory, const struct routes *routes, int n_experts,
                          bool with_shared)
{
    const size_t most = most_slots(s, routes);
    slots rows = {};

    rows.per_input = rows.per_row = routes->used + with_shared, rows.with_shared = with_shared;
    rows.count = s->n_rows * rows.per_row;
    rows.experts = routes->experts, rows.n_experts = n_experts;
    rows.typical = s->n_rows <= 2 ? 1 : DIV_UP(s->n_rows * routes->used, n_experts);
    rows.run_length = rows.typical == 1 ? 1 : rows.typical <= NARROW_BATCH ? NARROW_BATCH : WIDE_BATCH;
    rows.sorted = { memory->take<int>(most), memory->take<run>(most), memory->take<int>(1) };
    int *cursors = memory->take<int>(n_experts + 1);
    if (rows.typical == 1 && s->n_rows <= FEW_ROWS)
        rows.sorted = {};
    else
        LAUNCH(s, sort_slots, s->n_rows > 0, threads_for(MAX(rows.count / 8, n_experts), 1, MAX_THREADS),
               sizeof(reduction), rows, cursors);
    return rows;
}

/* ---- Networks */

/* The network of the routed slots, or of all; and that of the shared slots, if there are any. */
struct networks {
    const struct ffn *of[2];
    int count;
};

/* The input of the down products, with room for that many slots. */
static operand go_inward(const struct step *s, scratch *memory, const networks &nets, const slots &rows, size_t room,
                         operand x)
{
    const struct ffn *ffn = nets.of[0];
    float *hidden = memory->take<float>(room * ffn->gate.rows);
    input_tile *tiles = takes_rounded(s, &ffn->down) ? take_tiles(memory, room, ffn->gate.rows) : NULL;
    job j = job_of(rows, 2);

    for (int i = 0; i < nets.count; i++) {
        j.tasks[2 * i] = task_of(s, hidden, &nets.of[i]->gate, DELIVER_STORE);
        j.tasks[2 * i + 1] = task_of(s, hidden, &nets.of[i]->up, DELIVER_SWIGLU);
        j.tasks[2 * i + 1].limit = nets.of[i]->limit;
    }
    j.ending.kind = tiles ? END_ROUND : END_NOTHING, j.ending.rounded = tiles;
    multiply(s, j, x);
    return { hidden, tiles };
}

static void dense_network(const struct step *s, float *out, bool add, const struct ffn *ffn, operand x)
{
    scratch memory(s);
    job j = job_of(dense_slots(s), 1);

    j.tasks[0] = task_of(s, out, &ffn->down, add ? DELIVER_ADD : DELIVER_STORE);
    multiply(s, j, go_inward(s, &memory, { { ffn }, 1 }, j.slots, s->n_rows, x));
}

/* A block for a stretch of one row. */
static __global__ void sum_rows(const __grid_constant__ route_sum sum, const __grid_constant__ slots s, const float *y,
                                int width)
{
    if (const int col = blockIdx.y * blockDim.x + threadIdx.x; col < width)
        sum_routes(sum, s, y, width, blockIdx.x, col);
}

void launch_route_sum(const struct step *s, const job &j)
{
    const int width = j.tasks[0].w.rows, threads = threads_for(width, 1, 256);

    LAUNCH(s, sum_rows, dim3(s->n_rows, DIV_UP(width, threads)), threads, 0, j.ending.sum, j.slots, j.tasks[0].out,
           width);
}

static void routed_networks(const struct step *s, float *out, bool add, const networks &nets,
                            const struct routes *routes, operand x)
{
    scratch memory(s);
    job j = job_of(routed_slots(s, &memory, routes, nets.of[0]->gate.count, nets.count == 2), 1);
    const operand hidden = go_inward(s, &memory, nets, j.slots, most_slots(s, routes), x);
    float *y = memory.take<float>(most_slots(s, routes) * nets.of[0]->down.rows);

    j.slots.per_input = 1;
    for (int i = 0; i < nets.count; i++)
        j.tasks[i] = task_of(s, y, &nets.of[i]->down, DELIVER_STORE);
    j.ending.kind = END_SUM, j.ending.sum = { out, add, routes->gains };
    multiply(s, j, hidden);
}

void cuda_feed_forward(const struct step *s, float *out, bool add, const float *x, const struct ffn *ffn,
                       const struct routes *routes)
{
    if (routes)
        routed_networks(s, out, add, { { ffn }, 1 }, routes, { x, NULL });
    else
        dense_network(s, out, add, ffn, { x, NULL });
}

/* ---- Mixtures */

static void route_operand(const struct step *s, const struct mixture *m, operand x)
{
    scratch memory(s);
    job j = job_of(dense_slots(s), 1);

    j.tasks[0] = task_of(s, m->logits, m->scores, DELIVER_STORE);
    j.ending.kind = END_ROUTE, j.ending.routes = routing_of(s, &memory, &m->routes, m->logits, m->router);
    multiply(s, j, x);
}

static bool is_all_int8(const struct step *s, const struct ffn *ffn)
{
    return takes_rounded(s, &ffn->gate) && takes_rounded(s, &ffn->up) && takes_rounded(s, &ffn->down);
}

/* More rows are worth a kernel that reads the shared network once for all. */
static bool is_one_more_expert(const struct step *s, const struct ffn *shared, const struct ffn *routed)
{
    return s->n_rows <= FEW_ROWS && shared->gate.rows == routed->gate.rows && is_all_int8(s, shared) &&
           is_all_int8(s, routed);
}

void mix_operand(const struct step *s, float *out, bool add, const struct mixture *m, operand x)
{
    if (m->router)
        route_operand(s, m, x);
    if (m->shared && m->routed && is_one_more_expert(s, m->shared, m->routed))
        return routed_networks(s, out, add, { { m->routed, m->shared }, 2 }, &m->routes, x);
    if (m->shared)
        dense_network(s, out, add, m->shared, x);
    if (m->routed)
        routed_networks(s, out, add || m->shared, { { m->routed }, 1 }, &m->routes, x);
}
