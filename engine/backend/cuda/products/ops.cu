/* ops.cu: turns the product ops into jobs, and plans their launches. */
#include "engine/backend/cuda/coarse.cuh"
#include "engine/backend/cuda/products/int8.cuh"

constexpr int BLOCKS_PER_MULTIPROCESSOR = 16; /* enough to even out the load; beyond that, blocks take several items */

/* Sorted runs are full, but for each expert's last. */
static int most_runs(const slots &s)
{
    if (s.sorted.order)
        return MIN(s.count, s.count / s.run_length + s.n_experts + s.with_shared);
    return DIV_UP(s.count, s.run_length);
}

/* Orders the items so that neighbouring blocks find the same bytes in the L2 cache: all runs meet a dense band in a
 * row, and all bands an expert's inputs. An ending counts the blocks of each band, so there a block keeps to one band.
 */
static unsigned plan_grid(const struct step *s, job *j)
{
    const size_t most_blocks = (size_t)cuda_of(s)->multiprocessors * BLOCKS_PER_MULTIPROCESSOR;

    if (j->ending.kind != END_NOTHING) {
        j->abreast = MIN(DIV_UP(most_blocks, MAX(j->n_bands, 1)), (size_t)j->most_runs);
        return j->abreast * j->n_bands;
    }
    j->abreast = j->slots.experts ? 1 : j->most_runs;
    return MIN((size_t)j->most_runs * j->n_bands, most_blocks);
}

unsigned plan_job(const struct step *s, job *j, int height, int batch)
{
    j->height = height;
    j->n_bands = 0;
    for (task *t = j->tasks; t < j->tasks + (j->gated ? 1 : j->n_tasks); t++) {
        t->group_rows = t->w.rows / j->groups;
        const int lead_in = j->groups > 1 && t->group_rows % STRIP ? STRIP - 1 : 0;

        t->first_band = j->n_bands;
        t->bands_per_group = DIV_UP(lead_in + t->group_rows, height);
        j->n_bands += t->bands_per_group * j->groups;
    }
    if (!j->slots.experts)
        j->slots.run_length = batch;
    j->most_runs = most_runs(j->slots);
    return plan_grid(s, j);
}

bool takes_rounded(const struct step *s, const struct weight *weight)
{
    return matrix_of(weight).tile_bytes && !weight->precise && cuda_of(s)->activations == ACTIVATIONS_INT8;
}

task task_of(const struct step *s, float *out, const struct weight *weight, enum delivery delivery)
{
    task t = {};

    t.w = matrix_of(weight), t.out = out, t.delivery = delivery, t.int8 = takes_rounded(s, weight);
    return t;
}

static bool same_kernel(const task &a, const task &b)
{
    return a.int8 == b.int8 && (a.int8 || float_method(a.w) == float_method(b.w));
}

/* Takes out the tasks that share a kernel with task `first`. Only a part that has all keeps the ending. */
static job part_of(const job &whole, int first, bool (&done)[MAX_PRODUCTS])
{
    job j = whole;

    j.n_tasks = 0;
    for (int k = first; k < whole.n_tasks; k++)
        if (same_kernel(whole.tasks[first], whole.tasks[k])) {
            j.tasks[j.n_tasks++] = whole.tasks[k];
            done[k] = true;
        }
    j.gated = j.n_tasks == 2 && j.tasks[1].delivery == DELIVER_SWIGLU;
    if (j.n_tasks < whole.n_tasks)
        j.ending.kind = END_NOTHING;
    return j;
}

static void launch_ending(const struct step *s, const job &j)
{
    if (j.ending.kind == END_ROUND)
        round_rows(s, j.ending.rounded, j.tasks[0].out, j.slots.count, j.tasks[0].w.rows);
    else if (j.ending.kind == END_SUM)
        launch_route_sum(s, j);
    else if (j.ending.kind == END_ROUTE)
        launch_routing(s, j.ending.routes);
}

void multiply(const struct step *s, const job &whole, operand x)
{
    bool done[MAX_PRODUCTS] = {}, ended = false;

    for (int first = 0; first < whole.n_tasks && whole.slots.count; first++) {
        if (done[first])
            continue;
        job j = part_of(whole, first, done);

        if (j.ending.kind != END_NOTHING)
            j.ending.counters = scratch(s).counters(DIV_UP(j.tasks[0].w.rows, STRIP));
        if (s->n_rows > FEW_ROWS)
            j.ending.kind = END_NOTHING;
        if (j.tasks[0].int8)
            multiply_int8(s, &j, x);
        else
            multiply_floats(s, &j, x.values);
        ended = j.ending.kind != END_NOTHING;
    }
    if (!ended)
        launch_ending(s, whole);
}

/* The narrow kernel makes many more blocks than the wide one, so it is worth several passes over a dense matrix. */
slots dense_slots(const struct step *s)
{
    slots rows = {};

    rows.count = rows.typical = s->n_rows, rows.per_input = 1;
    rows.run_length = s->n_rows <= 2 ? 1 : s->n_rows <= WIDE_BATCH ? NARROW_BATCH : WIDE_BATCH;
    return rows;
}

void project_operand(const struct step *s, const struct product products[], int n_products, operand x)
{
    job j = job_of(dense_slots(s), n_products);

    for (int k = 0; k < n_products; k++) {
        j.tasks[k] = task_of(s, products[k].out, products[k].weight, products[k].add ? DELIVER_ADD : DELIVER_STORE);
        j.tasks[k].bias = products[k].bias;
    }
    multiply(s, j, x);
}

operand project_groups_operand(const struct step *s, float *out, input_tile *tiles, const struct weight *weight,
                               int groups, operand x)
{
    job j = job_of(dense_slots(s), 1);

    j.tasks[0] = task_of(s, out, weight, DELIVER_STORE);
    j.groups = groups;
    j.ending.kind = tiles ? END_ROUND : END_NOTHING, j.ending.rounded = tiles;
    multiply(s, j, x);
    return { out, tiles };
}

void cuda_project(const struct step *s, const struct product products[], int n_products, const float *x)
{
    project_operand(s, products, n_products, { x, NULL });
}

void cuda_project_groups(const struct step *s, float *out, const struct weight *weight, int groups, const float *x)
{
    project_groups_operand(s, out, NULL, weight, groups, { x, NULL });
}
