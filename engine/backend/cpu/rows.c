#include "engine/backend/cpu/rows.h"

#include "engine/backend/cpu/products/products.h"
#include "engine/backend/twin/twin.h"

#define TASK_VALUES 32768 /* some microseconds, against a fraction of one to claim a task */
#define LIBM_VALUES 64    /* what a call to expf or the like costs */

struct job {
    const struct step *step;
    row_task *run;
    const void *args;
    int rows_per_task;
};

static void run_rows(void *arg, int task, int thread)
{
    const struct job *job = arg;
    const struct step *s = job->step;

    for (int t = task * job->rows_per_task; t < MIN((task + 1) * job->rows_per_task, s->n_rows); t++)
        job->run(job->args, (struct row_work){ s, t, &cpu_of(s->device)->per_thread[thread] });
}

void rows_each(const struct step *s, size_t values, row_task *run, const void *args)
{
    struct job job = { s, run, args, (int)(TASK_VALUES / (values + 1)) + 1 };

    pool_run(cpu_of(s->device)->pool, DIV_UP(s->n_rows, job.rows_per_task), run_rows, &job);
}

/* The row as a step of the twin's. */
static struct step alone(struct row_work row)
{
    struct step one = *row.step;

    one.op = cpu_of(one.device)->twin->ops;
    one.rows += row.t;
    one.n_rows = 1;
    return one;
}

struct embedding {
    float *out;
    const struct weight *table;
    int copies;
};

static void embed_row(const void *args, struct row_work row)
{
    const struct embedding *e = args;
    struct step one = alone(row);

    one.op->embed(&one, e->out + row.t * e->copies * e->table->cols, e->table, e->copies);
}

static void embed(const struct step *s, float *out, const struct weight *table, int copies)
{
    rows_each(s, (size_t)copies * table->cols, embed_row, &(struct embedding){ out, table, copies });
    for (int t = 0; t < s->n_rows; t++)
        products_release_row(table, MAX(s->rows[t].token, 0));
}

struct pooled {
    float *out;
    const struct pooling *pooling;
};

static void keep_row(const void *pooling, struct row_work row)
{
    twin_pool_keep(row.step, row.t, pooling);
}

static void pool_row(const void *args, struct row_work row)
{
    const struct pooled *p = args;

    twin_pool_row(row.step, row.t, p->out, p->pooling);
}

static void pool(const struct step *s, float *out, const struct pooling *pooling)
{
    rows_each(s, (size_t)pooling->pending->width, keep_row, pooling);
    rows_each(s, (size_t)pooling->width * LIBM_VALUES, pool_row, &(struct pooled){ out, pooling });
}

struct routing {
    const struct routes *routes;
    const float *logits;
    const struct router *router;
};

static void route_row(const void *args, struct row_work row)
{
    const struct routing *r = args;
    size_t first = row.t * r->routes->used;
    struct routes routes = { r->routes->used, r->routes->experts + first, r->routes->gains + first };
    struct router router = *r->router;
    struct step one = alone(row);

    router.given = router.given ? router.given + first : NULL;
    one.op->route(&one, &routes, r->logits + row.t * router.experts, &router);
}

static void route(const struct step *s, const struct routes *routes, const float *logits, const struct router *router)
{
    rows_each(s, (size_t)router->experts * LIBM_VALUES, route_row, &(struct routing){ routes, logits, router });
}

void rows_install(struct ops *ops)
{
    ops->embed = embed;
    ops->pool = pool;
    ops->route = route;
}
