#include "engine/model/feed.h"

#include "base/alloc.h"
#include "base/crew.h"

#define N_THREADS 8
#define TASK_ROWS 8
#define MAX_RUNS 16  /* sequences whose coming rows are requested during one step */
#define LEAD_STEPS 4 /* steps vary in length, so requests run several of them ahead */

/* Positions whose inputs are to be requested. */
struct run {
    const struct feeder *feeder;
    const int32_t *tokens;
    int first, end;
    struct errand errand;
};

struct feeder {
    struct crew *crew;
    struct feed *feeds; /* those that read a file */
    size_t n_feeds, capacity;
    struct run runs[MAX_RUNS];
    int n_runs;
};

/* A pass's rows, whose inputs are to be requested, or written by `feed`. */
struct filling {
    const struct feeder *feeder;
    const struct row *rows;
    const int32_t *const *tokens;
    int n_rows;
    const struct feed *feed;
    float *out;
};

struct feeder *feeder_new(void)
{
    return xcalloc(1, sizeof(struct feeder));
}

void feeder_free(struct feeder *feeder)
{
    if (!feeder)
        return;
    crew_stop(feeder->crew);
    free(feeder->feeds);
    free(feeder);
}

void feeder_add(struct feeder *feeder, const struct feed *feed)
{
    if (!feed->request)
        return;
    feeder->feeds = xgrow(feeder->feeds, &feeder->capacity, feeder->n_feeds + 1, sizeof *feed);
    feeder->feeds[feeder->n_feeds++] = *feed;
    if (!feeder->crew)
        feeder->crew = crew_start("dsd-feed", N_THREADS);
}

static void request_row(const struct feeder *feeder, const int32_t *tokens, int position)
{
    for (const struct feed *feed = feeder->feeds; feed < feeder->feeds + feeder->n_feeds; feed++)
        feed->request(feed->source, tokens, position);
}

static void request_run(void *context, size_t task)
{
    const struct run *run = context;
    int first = run->first + (int)task * TASK_ROWS;

    for (int position = first; position < MIN(first + TASK_ROWS, run->end); position++)
        request_row(run->feeder, run->tokens, position);
}

static void request_rows(void *context, size_t task)
{
    const struct filling *f = context;
    int first = (int)task * TASK_ROWS;

    for (int t = first; t < MIN(first + TASK_ROWS, f->n_rows); t++)
        request_row(f->feeder, f->tokens[t], f->rows[t].position);
}

static void write_rows(void *context, size_t task)
{
    const struct filling *f = context;
    int first = (int)task * TASK_ROWS;

    for (int t = first; t < MIN(first + TASK_ROWS, f->n_rows); t++)
        f->feed->write(f->feed->source, f->out + (size_t)t * f->feed->width, f->tokens[t], f->rows[t].position);
}

static void share_out(void (*run)(void *context, size_t task), struct filling filling)
{
    struct crew *crew = filling.feeder->crew;
    struct errand errand = { run, &filling, .n_tasks = (size_t)DIV_UP(filling.n_rows, TASK_ROWS) };

    if (crew && errand.n_tasks > 1) {
        crew_post(crew, &errand);
        crew_finish(crew, &errand);
    } else {
        for (size_t task = 0; task < errand.n_tasks; task++)
            run(&filling, task);
    }
}

void feeder_request(struct feeder *feeder, const struct row rows[], const int32_t *const tokens[], int n_rows)
{
    share_out(request_rows, (struct filling){ feeder, rows, tokens, .n_rows = n_rows });
}

void feeder_fill(struct feeder *feeder, float *out, const struct feed *feed, const struct row rows[],
                 const int32_t *const tokens[], int n_rows)
{
    share_out(write_rows, (struct filling){ feeder, rows, tokens, n_rows, feed, out });
}

void feeder_look_ahead(struct feeder *feeder, const struct model_span spans[], int n_spans, int most_rows)
{
    for (int i = 0, n_rows = 0; feeder->crew && i < n_spans && feeder->n_runs < MAX_RUNS; i++) {
        const struct model_span *span = &spans[i];
        int first = span->first + span->n;

        n_rows = span->n + (i && span[-1].slot == span->slot ? n_rows : 0);
        if (span->n_known <= first || (i + 1 < n_spans && span[1].slot == span->slot))
            continue;
        struct run *run = &feeder->runs[feeder->n_runs++];
        *run = (struct run){ feeder, span->tokens, first,
                             .end = MIN(span->n_known, first + MIN(LEAD_STEPS * n_rows, most_rows)) };
        run->errand = (struct errand){ request_run, run, .n_tasks = (size_t)DIV_UP(run->end - first, TASK_ROWS) };
        crew_post(feeder->crew, &run->errand);
    }
}

void feeder_rest(struct feeder *feeder)
{
    while (feeder->n_runs)
        crew_withdraw(feeder->crew, &feeder->runs[--feeder->n_runs].errand);
}
