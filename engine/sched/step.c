/* Builds one ragged batch: for every job that is decoding a row and those of its draft, and as many prompt rows as
 * there is time for. */
#include "base/clock.h"
#include "engine/sched/sched.h"

#define STARVED_STEPS 8    /* a prompt that is being passed over gets one step in about so many */
#define FINISH_STRETCH 1.5 /* a step may run this far past its budget to finish a prompt */

/* One job's rows. */
struct part {
    struct job *job;
    struct model_span *spans;
    int n_spans, n_rows;
    double steering_ms; /* for its masks and biases */
};

struct step_plan {
    struct part *parts;
    struct model_span *spans;
    struct draw *draws;
    struct drawn *drawn;
    struct job **prompts;  /* scratch: the jobs with prompt rows to run */
    struct job **decoding; /* one for each of the decode rows */
    struct sums {
        int n_parts, n_spans, n_draws, decode_rows, draft_rows, prompt_rows;
        double prompt_work, ms;
    } sums;
};

struct step_plan *step_plan_new(const struct model_plan *plan)
{
    struct step_plan *step = xcalloc(1, sizeof *step);

    step->parts = xcalloc((size_t)plan->slots, sizeof *step->parts);
    step->prompts = xcalloc((size_t)plan->slots, sizeof *step->prompts);
    step->decoding = xcalloc((size_t)plan->slots, sizeof *step->decoding);
    step->spans = xcalloc((size_t)plan->max_rows, sizeof *step->spans);
    step->draws = xcalloc((size_t)plan->max_draws, sizeof *step->draws);
    step->drawn = xcalloc((size_t)plan->max_draws, sizeof *step->drawn);
    return step;
}

void step_plan_free(struct step_plan *step)
{
    free(step->parts);
    free(step->prompts);
    free(step->decoding);
    free(step->spans);
    free(step->draws);
    free(step->drawn);
    free(step);
}

/* ---- Rows */

static struct draw draw_after(const struct job *job, int position)
{
    const struct request *request = job->request;
    const struct sampling *s = &request->sampling;

    if (request->kind == REQUEST_SCORE)
        return (struct draw){ .forced = position + 1 < job->n_tokens ? job->tokens[position + 1] : 0 };
    return (struct draw){ -1,       position + 1,      request->seed,     s->temperature,
                          s->top_k, .top_p = s->top_p, .min_p = s->min_p, .n_top = request->n_alternatives };
}

static float *logits_from(struct job *job, int position)
{
    size_t vocabulary = (size_t)model_info(job->engine->served.model)->vocabulary;

    if (!job->logits)
        job->logits =
            arena_alloc(&job->output, (size_t)(job->route.end - job->route.first_draw) * vocabulary, sizeof(float));
    return job->logits + (size_t)(position - job->route.first_draw) * vocabulary;
}

/* Adds the job's next n rows, as a span for each landing that they lead to. */
static struct part *add_rows(struct step_plan *step, struct job *job, int n)
{
    struct sums *sums = &step->sums;
    struct part *part = &step->parts[sums->n_parts++];

    *part = (struct part){ job, step->spans + sums->n_spans, .n_rows = n };
    for (int first = job->position, stop = first + n, end; first < stop; first = end) {
        int landing = route_landing(&job->route, first);

        end = landing > first ? MIN(landing, stop) : stop;
        int first_draw = CLAMP(job->route.first_draw, first, end);
        part->spans[part->n_spans++] = (struct model_span){
            .slot = job->seq.slot,
            .tokens = job->tokens,
            .n_known = job->n_tokens,
            .first = first,
            .n = end - first,
            .landing = landing,
            .floor = job->route.floor,
            .n_draws = end - first_draw,
            .draws = step->draws + sums->n_draws,
            .drawn = step->drawn + sums->n_draws,
            .logits = job->request->logits && first_draw < end ? logits_from(job, first_draw) : NULL,
        };
        for (int position = first_draw; position < end; position++)
            step->draws[sums->n_draws++] = draw_after(job, position);
    }
    sums->n_spans += part->n_spans;
    return part;
}

/* The share of the layers that a prompt row passes through. */
static double work_of(const struct job *job, int position)
{
    const struct model *model = job->engine->served.model;
    const struct model_info *info = model_info(model);
    int depth = position < job->route.floor ? info->boundary
                                            : model_depth(model, route_landing(&job->route, position) - position);

    return MAX(depth, 0.5) / info->layers;
}

/* Adds as much of the job's prompt as fits in the chunk, the room for logits and `budget` of work. */
static void add_prompt(struct step_plan *step, struct job *job, double budget)
{
    const struct model_plan *plan = &job->engine->served.plan;
    struct sums *sums = &step->sums;
    int n_free_draws = plan->max_draws - plan->draft_rows - sums->decode_rows - sums->n_draws;
    int last_draw = MAX(job->route.first_draw, job->position) + n_free_draws;
    int most = MIN(MIN(job->route.end, last_draw) - job->position, plan->chunk - sums->prompt_rows), n = 0;
    bool can_finish = job->position + most == job->route.end && sums->prompt_work + most <= FINISH_STRETCH * budget;

    for (; n < most && (can_finish || sums->prompt_work < budget); n++)
        sums->prompt_work += work_of(job, job->position + n);
    sums->prompt_rows += n;
    if (n)
        add_rows(step, job, n);
}

/* ---- Whose prompt */

/* By priority, then the client that has had least, then the prompt that is nearest its end. */
static int by_turn(const void *left, const void *right)
{
    const struct job *a = *(struct job *const *)left, *b = *(struct job *const *)right;
    int a_left = a->route.end - a->position, b_left = b->route.end - b->position;

    if (a->request->priority != b->request->priority)
        return (int)a->request->priority - (int)b->request->priority;
    if (a->share->service_ms != b->share->service_ms)
        return a->share->service_ms < b->share->service_ms ? -1 : 1;
    return a_left != b_left ? a_left - b_left : (a->id > b->id) - (a->id < b->id);
}

/* The prompt that has been passed over for longest, if it is time that one got a step. */
static struct job *find_starved(const struct engine *engine, struct job *const prompts[], int n, double now_ms)
{
    double period_ms = STARVED_STEPS * pace_budget_ms(&engine->pace);
    struct job *starved = NULL;

    for (int i = 0; i < n; i++)
        if (!starved || prompts[i]->served_ms < starved->served_ms)
            starved = prompts[i];
    return starved && now_ms - MAX(starved->served_ms, engine->fed_ms) > period_ms ? starved : NULL;
}

/* Prompts of a lower priority than `top` wait, even if there is time left: they would slow the step down. */
static void add_prompts(struct engine *engine, struct step_plan *step, int n, enum priority top, double now_ms)
{
    struct job *starved = find_starved(engine, step->prompts, n, now_ms);
    double short_work = pace_short_work(&engine->pace);
    bool alone = step->sums.decode_rows == 0 && !starved;
    double budget = alone ? pace_long_work(&engine->pace, now_ms) : short_work;

    if (starved) {
        engine->fed_ms = now_ms;
        add_prompt(step, starved, budget);
    }
    qsort(step->prompts, (size_t)n, sizeof *step->prompts, by_turn);
    for (int i = 0; i < n && step->prompts[i]->request->priority == top; i++) {
        struct job *job = step->prompts[i];

        if (job != starved)
            add_prompt(step, job, i == 0 ? budget : short_work);
    }
    if (step->sums.prompt_work > FINISH_STRETCH * short_work + 1)
        engine->long_step_for = step->parts[0].job;
}

bool step_choose(struct engine *engine, struct step_plan *step, double now_ms)
{
    enum priority top = PRIORITY_COUNT;
    int n_prompts = 0;

    step->sums = (struct sums){ 0 };
    for (int slot = 0; slot < engine->served.plan.slots; slot++) {
        struct job *job = engine->slots[slot];

        if (!job || job->state != JOB_RUNNING)
            continue;
        top = MIN(top, job->request->priority);
        if (job_in_prompt(job))
            step->prompts[n_prompts++] = job;
        else
            step->decoding[step->sums.decode_rows++] = job;
    }
    for (int i = 0; i < step->sums.decode_rows; i++) /* a draft, too, would slow a more urgent job down */
        draft_reserve(step->decoding[i], step->decoding[i]->request->priority == top);
    add_prompts(engine, step, n_prompts, top, now_ms);
    return step->sums.n_parts + step->sums.decode_rows > 0;
}

/* ---- Running it */

static void add_replies(struct step_plan *step)
{
    for (int i = 0; i < step->sums.decode_rows; i++) {
        struct job *job = step->decoding[i];
        struct draft *draft = &job->speculation.draft;
        double began_ms = clock_ms();

        if (job->steer)
            draft->n = steer_look_ahead(job->steer, job->tokens, job->n_tokens, draft->n);
        add_rows(step, job, 1 + draft->n)->steering_ms = job->steer ? clock_ms() - began_ms : 0;
        step->sums.draft_rows += draft->n;
    }
}

/* Only a part's last span can draw tokens of a reply. */
static void steer_parts(struct step_plan *step)
{
    for (struct part *part = step->parts; part < step->parts + step->sums.n_parts; part++) {
        const struct model_span *last = &part->spans[part->n_spans - 1];
        const struct job *job = part->job;

        if (!job->steer || !last->n_draws)
            continue;
        double began_ms = clock_ms();

        if (job_in_prompt(job))
            steer_look_ahead(job->steer, job->tokens, job->n_tokens, 0);
        steer_draws(job->steer, step->draws + (last->draws - step->draws), job->tokens, job->n_tokens,
                    last->n_draws - 1);
        part->steering_ms += clock_ms() - began_ms;
    }
}

bool step_run(struct engine *engine, struct step_plan *step, struct error *err)
{
    if (!draft_for(engine, step->decoding, step->sums.decode_rows, err))
        return false;
    add_replies(step);
    steer_parts(step);

    double began_ms = clock_ms();
    bool ok = model_step(engine->served.model, step->spans, step->sums.n_spans, err);

    step->sums.ms = clock_ms() - began_ms;
    return ok;
}

/* The pace goes by what a step of replies would have taken without its drafts. */
static void note_time(struct engine *engine, const struct sums *sums)
{
    struct governor *governor = &engine->governor;
    int rows = sums->decode_rows + sums->draft_rows;
    double plain_share = governor_step_cost(governor, sums->decode_rows) / governor_step_cost(governor, rows);

    pace_note_step(&engine->pace, sums->prompt_work, rows, sums->ms * (sums->prompt_rows ? 1 : plain_share));
    governor_note_step(governor, sums->prompt_rows ? 0 : rows, sums->ms);
}

void step_absorb(struct engine *engine, struct step_plan *step)
{
    const struct sums *sums = &step->sums;
    bool abandoned = model_abandoned(engine->served.model);
    double now_ms = clock_ms(), row_ms = sums->ms / (sums->prompt_rows + sums->decode_rows + sums->draft_rows);

    engine->long_step_for = NULL;
    atomic_store(&engine->abandon, false);
    if (abandoned) {
        engine->pace.disturbed_ms = now_ms;
    } else {
        engine->totals.steps++;
        note_time(engine, sums);
    }
    for (const struct part *part = step->parts; part < step->parts + sums->n_parts; part++) {
        part->job->served_ms = now_ms;
        queue_charge(part->job, part->n_rows * row_ms + part->steering_ms);
        if (!abandoned)
            job_advance(part->job, part->spans, part->n_spans);
    }
}
