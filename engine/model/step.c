/* Turns spans of sequences into ragged batches, one for each pass, and has every rank run them. */
#include <assert.h>

#include "engine/model/offload.h"

#define GOOD_PASS_ROWS 512 /* fewer would mostly be reading the same weights again */
#define YOCO_SLACK 12      /* positions beyond one window, as in DeepSeek's own engine */
#define GIVEN_UP (1 << 30)

/* A layer's output at one position needs the layer below on window - 1 earlier ones, so the work that matters is a
 * staircase: each such stretch further from the landing stops one layer lower. */
static int stair_length(const struct model *m)
{
    return MAX(m->info.window - 1, 1);
}

int model_depth(const struct model *model, int distance)
{
    return MAX(model->info.boundary, model->info.layers - DIV_UP(MAX(distance, 0), stair_length(model)));
}

int model_tail(const struct model *model)
{
    return (model->info.layers - 1 - model->info.boundary) * stair_length(model);
}

int model_floor(const struct model *model, int first_draw)
{
    return model_tail(model) ? MAX(first_draw + 1 - (model->info.window + YOCO_SLACK), 0) : 0;
}

/* ---- Passes */

struct work {
    struct model *model;
    const struct model_span *spans;
    int n_spans, n_passes;
};

/* A row of a step. */
struct cursor {
    const struct model_span *span;
    int i;
};

static struct cursor next_row(struct cursor *at)
{
    while (at->i == at->span->n)
        *at = (struct cursor){ at->span + 1, 0 };
    return (struct cursor){ at->span, at->i++ };
}

/* The layers that a row completes, and one more if it needs logits. */
static int row_height(const struct model *m, struct cursor row)
{
    int position = row.span->first + row.i;

    if (row.i >= row.span->n - row.span->n_draws)
        return m->info.layers + 1;
    return position < row.span->floor ? m->info.boundary : model_depth(m, row.span->landing - position);
}

/* Takes the next rows. A counting sort by descending height, which keeps the order among the rows that draw. */
static void sort_rows(struct model *m, struct batch *batch, struct cursor *at, int n_rows)
{
    int count[MAX_LAYERS + 2] = { 0 }, next[MAX_LAYERS + 2], top = m->info.layers + 1;
    struct cursor ahead = *at;

    for (int i = 0; i < n_rows; i++)
        count[row_height(m, next_row(&ahead))]++;
    batch->n_draws = count[top];
    next[top] = 0;
    for (int height = top - 1; height >= 0; height--) {
        next[height] = next[height + 1] + count[height + 1];
        batch->entering[height] = next[height] + count[height];
    }
    for (int i = 0; i < n_rows; i++) {
        const struct cursor row = next_row(at);
        const struct model_span *span = row.span;
        int t = next[row_height(m, row)]++, position = span->first + row.i;

        m->host_rows[t] =
            spill_row(m, (struct row){ span->tokens[position], position, span->slot, .floor = span->floor });
        m->row_tokens[t] = span->tokens;
    }
}

static void fill_pass(struct model *m, struct pass *pass, struct cursor *at, int n_rows)
{
    pass->first_draw = pass == m->passes ? 0 : pass[-1].first_draw + pass[-1].n_draws;
    sort_rows(m, &pass->batch, at, n_rows);
    pass->n_draws = pass->batch.n_draws;

    const struct replay *replay = replay_for(m->ranks, &pass->batch);
    if (replay)
        batch_fill(&pass->batch, m, replay->n_rows);
    inbox_fill(m, pass, n_rows);
}

/* Returns the step's rows. */
static int list_draws(struct model *m, const struct model_span spans[], int n_spans)
{
    int n_rows = 0, t = 0;

    for (const struct model_span *span = spans; span < spans + n_spans; n_rows += span++->n)
        for (size_t i = 0; i < (size_t)span->n_draws; i++, t++) {
            assert(t < m->plan.max_draws);
            m->host_draws[t] = draws_on_device(m, span->draws[i], t);
            m->logits_to[t] = span->logits ? span->logits + i * m->info.vocabulary : NULL;
        }
    assert(n_rows <= m->plan.max_rows);
    return n_rows;
}

/* Returns their number. Each reads the hosted experts again, from one memory, so those make it as few as can be. */
static int fill_passes(struct model *m, const struct model_span spans[], int n_rows)
{
    const int wanted = m->offload ? 1 : n_rows / GOOD_PASS_ROWS;
    const int n_passes = MIN(MAX(wanted, DIV_UP(n_rows, m->plan.pass_rows)), m->plan.max_passes);
    struct cursor at = { spans, 0 };

    for (int p = 0; p < n_passes; p++)
        fill_pass(m, &m->passes[p], &at, n_rows * (p + 1) / n_passes - n_rows * p / n_passes);
    return n_passes;
}

/* ---- Giving up. Ranks that stopped at different places would wait for each other, so a step has numbered gates, and
 * the first rank to reach one decides for all. `gates` counts the open ones. They are before each pass or, where there
 * is one stage and so one pass, before each layer. */

static bool gate_is_open(struct model *m, int gate)
{
    int gates = atomic_load(&m->gates);

    while (gates <= gate) {
        int decided = m->abandon && atomic_load(m->abandon) ? gates | GIVEN_UP : gate + 1;

        if (atomic_compare_exchange_strong(&m->gates, &gates, decided))
            gates = decided;
    }
    return gate < (gates & ~GIVEN_UP);
}

void model_watch(struct model *model, const atomic_bool *abandon)
{
    model->abandon = abandon;
}

bool model_abandoned(const struct model *model)
{
    return atomic_load(&model->gates) & GIVEN_UP;
}

/* ---- One rank's step */

/* Only a step that reaches a new page has anything to send. */
static void upload_pages(const struct rank *rank, const struct model_span spans[], int n_spans)
{
    const struct page_table *table = &rank->model->pages;

    for (const struct model_span *span = spans; span < spans + n_spans; span++) {
        size_t first = (size_t)span->slot * table->per_slot + table->stale_from[span->slot];
        int n_stale = table->stale_to[span->slot] - table->stale_from[span->slot];

        if (n_stale > 0 && (span == spans || span[-1].slot != span->slot))
            rank->dev->upload(rank->dev, rank->pages + first, table->entries + first, n_stale * sizeof *rank->pages);
    }
}

/* What all rows have drawn comes in one transfer. */
static void download_draws(const struct rank *root, const struct pass *pass)
{
    const struct model *m = root->model;
    const size_t vocabulary = (size_t)m->info.vocabulary;

    for (int t = 0; t < pass->n_draws; t++)
        if (m->logits_to[pass->first_draw + t])
            root->dev->download(root->dev, m->logits_to[pass->first_draw + t], root->logits + t * vocabulary,
                                vocabulary * sizeof(float));
    root->dev->download(root->dev, m->host_drawn + pass->first_draw, root->drawn, pass->n_draws * sizeof *root->drawn);
}

static void issue_pass(struct rank *rank, const struct pass *pass)
{
    const struct batch *batch = &pass->batch;
    const struct replay *replay = replay_for(rank, batch);
    struct device *dev = rank->dev;

    inbox_upload(rank, pass);
    if (replay)
        dev->replay(dev, replay->recording);
    else
        rank_run(rank, batch, rank->model->plan.mesh.stages == 1 ? gate_is_open : NULL);
    if (rank_is_root(rank) && !model_abandoned(rank->model))
        download_draws(rank, pass);
}

static bool run_rank(void *context, int number, struct error *err)
{
    const struct work *work = context;
    struct model *m = work->model;
    struct rank *rank = &m->ranks[number];

    spills_settle(rank);
    upload_pages(rank, work->spans, work->n_spans);
    moves_show_table(rank);
    if (rank_is_root(rank))
        draws_upload(rank, work->spans, work->n_spans);
    for (int p = 0; p < work->n_passes && gate_is_open(m, p); p++)
        issue_pass(rank, &m->passes[p]);
    moves_carry(rank);
    return team_finish(m->team, number, err) && moves_finish(rank, err);
}

/* Notes what the devices now have, and hands out what the rows drew if the step ran to its end. */
static void conclude(struct model *m, const struct model_span spans[], int n_spans, bool has_results)
{
    const struct drawn *drawn = m->host_drawn;

    if (!has_results)
        spills_forget_all(m);
    for (const struct model_span *span = spans; span < spans + n_spans; span++) {
        m->pages.stale_to[span->slot] = 0;
        m->context_starts[span->slot] = MIN(m->context_starts[span->slot], span->first);
        for (int i = 0; has_results && i < span->n_draws; i++)
            span->drawn[i] = *drawn++;
    }
}

bool model_step(struct model *model, const struct model_span spans[], int n_spans, struct error *err)
{
    const int n_rows = list_draws(model, spans, n_spans);

    spills_arrange(model, spans, n_spans);
    struct work work = { model, spans, n_spans, fill_passes(model, spans, n_rows) };

    atomic_store(&model->gates, 0);
    feeder_look_ahead(model->feeder, spans, n_spans, model->plan.chunk);
    offload_begin_step(model, n_rows);
    bool ok = offload_end_step(model, team_run(model->team, run_rank, &work, err), err);
    feeder_rest(model->feeder);
    conclude(model, spans, n_spans, ok && !model_abandoned(model));
    return ok;
}
