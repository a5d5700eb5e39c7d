/* The text threads: tokenize, render and check requests, then answer them or put them in the queue. */
#include <inttypes.h>

#include "base/clock.h"
#include "engine/sched/sched.h"

/* Without the lock, a job's request is all that a text thread may touch. */
struct prepared {
    struct arena arena;
    struct prompt prompt;
    struct steer *steer;
    bool ok;
    struct error err;
};

static bool check_score(const struct served *served, const struct request *request, size_t n, struct error *err)
{
    uint64_t row_bytes = sizeof(float) * model_info(served->model)->vocabulary;

    if (request->from < 0 || (uint64_t)request->from >= n)
        return error_set(err, ERR_INVALID, "from is %" PRId64 ", but there are only %zu tokens", request->from, n);
    uint64_t bytes = (n - (size_t)request->from) * row_bytes;
    if (request->logits && bytes > SCORE_MAX_LOGIT_BYTES)
        return error_set(err, ERR_TOO_LARGE, "the logits would take %s, past the limit of %s; raise from",
                         size_text(bytes).text, size_text(SCORE_MAX_LOGIT_BYTES).text);
    return true;
}

static bool check_job(const struct served *served, const struct request *request, size_t n, struct error *err)
{
    size_t context = (size_t)served->plan.context;

    if (n > context)
        return error_set(err, ERR_CONTEXT_OVERFLOW, "prompt is too long: %zu tokens > %zu maximum", n, context);
    if (!route_allows(served->model, request->prefill, err))
        return false;
    if (n == context && request->kind == REQUEST_GENERATE)
        return error_set(err, ERR_CONTEXT_OVERFLOW,
                         "prompt is too long: %zu tokens > %zu maximum, which leaves one of the %zu for an answer", n,
                         context - 1, context);
    return request->kind != REQUEST_SCORE || check_score(served, request, n, err);
}

static bool prepare(const struct served *served, const struct request *request, struct prepared *p)
{
    const struct input *input = &request->input;
    size_t context = request->kind == REQUEST_RENDER ? SIZE_MAX : (size_t)served->plan.context;

    if (request->kind == REQUEST_TOKENIZE)
        return text_tokenize(served->text, &p->prompt.tokens, input->text, input->special, &p->arena, &p->err);
    if (request->kind == REQUEST_DETOKENIZE)
        return text_detokenize(served->text, &p->prompt.text, input->tokens, &p->arena, &p->err);
    if (!text_prompt(served->text, &p->prompt, input, context, &p->arena, &p->err))
        return false;
    if (request->kind != REQUEST_RENDER && !check_job(served, request, p->prompt.tokens.n, &p->err))
        return false;
    return request->kind != REQUEST_GENERATE ||
           steer_new(&p->steer, served->text, &p->prompt, request, model_info(served->model)->vocabulary, &p->err);
}

/* The prompt may be large, and lies in the request's memory, so the result takes that over. */
static void answer(struct job *job, const struct prompt *prompt)
{
    arena_absorb(&job->output, &job->request->arena);
    job_report_result(job, &(struct result){ .text = prompt->text, .tokens = prompt->tokens });
}

static void set_up_reply(struct job *job)
{
    struct request *request = job->request;
    struct sampling *given = &request->sampling;
    const struct sampling *recommended = &job->prompt.recommended;
    const struct reply_options options = { request->stops, request->n_stops, request->ignore_eos,
                                           request->seed,  job_emit_piece,   job };
    int room = job->engine->served.plan.context - job->n_tokens;

    given->temperature = given->temperature < 0 ? recommended->temperature : given->temperature;
    given->top_k = given->top_k < 0 ? recommended->top_k : given->top_k;
    given->top_p = given->top_p < 0 ? recommended->top_p : given->top_p;
    given->min_p = given->min_p < 0 ? recommended->min_p : given->min_p;
    request->n_alternatives = MIN(request->n_alternatives, model_info(job->engine->served.model)->vocabulary);
    if (request->details)
        room = MIN(room, MAX_TOKEN_DETAILS / (1 + request->n_alternatives));
    job->max_tokens = request->max_tokens < 0 ? room : (int)MIN(request->max_tokens, room);
    job->reply = reply_new(job->engine->served.text, &job->prompt, &options);
}

/* One more long prompt from the client that is being served would wait its turn anyway. */
static bool should_not_wait(const struct job *job, const struct job *running)
{
    bool is_more_of_the_same = job->share == running->share && job->n_tokens > job->engine->served.plan.chunk;

    return job->request->priority <= running->request->priority && !is_more_of_the_same;
}

static void enqueue(struct job *job, const struct prompt *prompt)
{
    struct engine *engine = job->engine;
    const struct request *request = job->request;
    int n = (int)prompt->tokens.n;

    job->prompt = *prompt;
    job->tokens = xmemdup(prompt->tokens.ids, prompt->tokens.n * sizeof *job->tokens);
    job->capacity = prompt->tokens.n;
    job->n_tokens = n;
    if (request->kind == REQUEST_GENERATE)
        set_up_reply(job);
    route_init(&job->route, engine->served.model, request->prefill,
               request->kind == REQUEST_SCORE ? (int)request->from : n - 1,
               job->max_tokens || request->logits ? n : n - 1);

    queue_enter(&engine->queue, job, clock_ms());
    event_post(engine, job, EVENT_ACCEPTED);
    event_post(engine, job, EVENT_QUEUED)->position = queue_length(&engine->queue, request->priority);
    if (engine->long_step_for && should_not_wait(job, engine->long_step_for))
        engine_disturb(engine);
    engine_nudge(engine);
}

static void take_back(struct job *job, struct prepared *p)
{
    job->state = JOB_ARRIVED;
    job->steer = p->steer;
    arena_absorb(&job->request->arena, &p->arena);
    if (!p->ok)
        job_report_error(job, &p->err);
    else if (!job_is_queued_kind(job))
        answer(job, &p->prompt);
    else if (job->deadline.place && job->deadline.key <= clock_ms())
        job_report(job, FINISH_DEADLINE);
    if (job->ended)
        job_dispose(job);
    else
        enqueue(job, &p->prompt);
}

/* The oldest that may start. */
static struct job *next_arrival(struct engine *engine)
{
    struct job *light = LIST_FIRST_ITEM(&engine->arrived, struct job, link);
    struct job *bulky = LIST_FIRST_ITEM(&engine->arrived_bulky, struct job, link);

    return bulky && engine->n_bulky < TEXT_THREADS - 1 && (!light || bulky->id < light->id) ? bulky : light;
}

/* The vocabulary lies in the model's file. */
static void take_in(struct engine *engine, struct job *job)
{
    const struct served *served = &engine->served;
    struct prepared p = { 0 };
    struct error fault;

    list_remove(&job->link);
    job->state = JOB_PREPARING;
    engine->n_bulky += job->request->bulky;
    pthread_mutex_unlock(&engine->lock);
    p.ok = served_is_intact(served, &p.err) && prepare(served, job->request, &p);
    bool is_intact = served_is_intact(served, &fault);
    pthread_mutex_lock(&engine->lock);
    engine->n_bulky -= job->request->bulky;
    if (!is_intact)
        engine_fail(engine, &fault);
    take_back(job, &p);
}

void *intake_thread(void *argument)
{
    struct engine *engine = argument;

    pthread_mutex_lock(&engine->lock);
    while (engine_is_open(engine)) {
        struct job *job = next_arrival(engine);

        if (job && engine->served.model)
            take_in(engine, job);
        else
            pthread_cond_wait(&engine->for_text, &engine->lock);
    }
    pthread_mutex_unlock(&engine->lock);
    return NULL;
}
