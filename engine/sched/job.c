#include "engine/sched/job.h"

#include "base/clock.h"
#include "engine/sched/sched.h"

struct usage job_usage(const struct job *job)
{
    int n_prompt = (int)job->prompt.tokens.n;

    return (struct usage){
        .prompt_tokens = n_prompt,
        .cached_tokens = job->route.start,
        .prefilled_tokens = MIN(job->position, n_prompt) - job->route.start,
        .output_tokens = job->n_tokens - n_prompt,
        .drafted_tokens = job->n_drafted,
        .accepted_tokens = job->n_accepted,
        .reasoning_tokens = job->n_reasoning,
    };
}

struct timings job_timings(const struct job *job, double now_ms)
{
    double started_ms = job->started ? job->started_ms : now_ms;
    double prefilled_ms = job->prefilled_ms > 0 ? job->prefilled_ms : now_ms;

    return (struct timings){ started_ms - job->arrived_ms, prefilled_ms - started_ms, now_ms - prefilled_ms };
}

/* ---- Events */

struct event *event_post(struct engine *engine, struct job *job, enum event_type type)
{
    struct event *event = xcalloc(1, sizeof *event);

    event->type = type;
    if (job) {
        event->id = job->id;
        job->told_ms = clock_ms();
    }
    if (!engine->events)
        engine->wake(engine->user);
    *engine->last_event = event;
    engine->last_event = &event->next;
    return event;
}

void event_free(struct event *event)
{
    arena_free(&event->arena);
    free(event);
}

void job_tell_progress(struct job *job)
{
    struct event *event = event_post(job->engine, job, EVENT_PROGRESS);

    event->total = (int)job->prompt.tokens.n;
    event->done = job_in_prompt(job) ? job->position : event->total;
}

static struct scored_token score(const struct job *job, int32_t token, float logprob)
{
    return (struct scored_token){ token, logprob, text_spelling(job->engine->served.text, token) };
}

static void tell_detail(struct job *job, const struct drawn *drawn, enum reply_part part)
{
    size_t n = (size_t)job->request->n_alternatives;
    struct scored_token *alternatives = arena_alloc(&job->output, n, sizeof *alternatives);
    struct event *event = event_post(job->engine, job, EVENT_TOKEN);

    for (size_t i = 0; i < n; i++)
        alternatives[i] = score(job, drawn->top[i].token, drawn->top[i].logprob);
    event->detail = (struct token_detail){ score(job, drawn->token, drawn->logprob), part, alternatives, n };
    buf_add(&job->details, &event->detail, sizeof event->detail);
    event->detail.alternatives = arena_copy(&event->arena, alternatives, n, sizeof *alternatives);
}

void job_note_token(struct job *job, const struct drawn *drawn)
{
    const struct request *request = job->request;
    enum reply_part part = reply_part_of(job->reply, drawn->token);

    job->thinking_budget_reached |= request->demands.limits_thinking && reply_in_reasoning(job->reply) &&
                                    job->n_reasoning == request->demands.thinking_budget;
    job->n_reasoning += part == PART_REASONING;
    if (request->logprobs)
        buf_add(&job->logprobs, &drawn->logprob, sizeof drawn->logprob);
    if (request->details)
        tell_detail(job, drawn, part);
}

static struct tool_call copy_call(struct arena *arena, const struct tool_call *call)
{
    return (struct tool_call){ arena_str(arena, call->id), arena_str(arena, call->name),
                               arena_str(arena, call->arguments) };
}

void job_emit_piece(void *user, const struct piece *piece)
{
    static const enum event_type types[] = {
        [PIECE_TEXT] = EVENT_TEXT, [PIECE_REASONING] = EVENT_REASONING, [PIECE_TOOL_CALL] = EVENT_TOOL_CALL
    };
    struct job *job = user;
    struct event *event = event_post(job->engine, job, types[piece->kind]);

    if (piece->kind == PIECE_TOOL_CALL) {
        struct tool_call kept = copy_call(&job->output, &piece->call);

        buf_add(&job->calls, &kept, sizeof kept);
        event->call = copy_call(&event->arena, &piece->call);
    } else {
        buf_add_str(piece->kind == PIECE_TEXT ? &job->text : &job->reasoning, piece->text);
        event->text = arena_str(&event->arena, piece->text);
    }
}

/* ---- Endings */

static struct event *post_final(struct job *job, enum event_type type)
{
    struct engine *engine = job->engine;

    job->ended = true;
    map_remove(&engine->jobs, MAP_KEY(job->id));
    heap_remove(&engine->deadlines, &job->deadline);
    if (map_get(&engine->superseding, buf_str(&job->supersede_key)) == job)
        map_remove(&engine->superseding, buf_str(&job->supersede_key));
    if (job_is_queued_kind(job)) {
        engine_discount(engine, job);
        report_past_job(job, type == EVENT_ERROR);
    }
    return event_post(engine, job, type);
}

void job_report_result(struct job *job, const struct result *result)
{
    if (job->ended)
        return;
    job->finish = result->finish;
    struct event *event = post_final(job, EVENT_DONE);

    event->arena = job->output;
    job->output = (struct arena){ 0 };
    event->result = arena_copy(&event->arena, result, 1, sizeof *result);
}

void job_report_error(struct job *job, const struct error *error)
{
    if (job->ended)
        return;
    struct event *event = post_final(job, EVENT_ERROR);

    event->error = arena_copy(&event->arena, error, 1, sizeof *error);
}

static void finish_reply(struct job *job, struct result *result)
{
    struct arena *output = &job->output;

    reply_flush(job->reply);
    result->stop_sequence = arena_str(output, reply_stop(job->reply));
    result->n_calls = job->calls.len / sizeof *result->calls;
    result->calls = arena_copy(output, job->calls.data, result->n_calls, sizeof *result->calls);
    result->n_dropped_calls = reply_dropped_calls(job->reply);
    result->tokens.n = (size_t)result->usage.output_tokens;
    result->tokens.ids = arena_copy(output, job->tokens + job->prompt.tokens.n, result->tokens.n, sizeof *job->tokens);
    if (job->request->details)
        result->details = arena_copy(output, job->details.data, result->tokens.n, sizeof *result->details);
    result->thinking_budget_reached = job->thinking_budget_reached;
    if (result->stop_sequence.data && result->finish == FINISH_LENGTH)
        result->finish = FINISH_STOP;
    if (result->n_calls && result->finish == FINISH_STOP)
        result->finish = FINISH_TOOL_CALLS;
}

void job_report(struct job *job, enum finish finish)
{
    const struct request *request = job->request;
    struct result result = {
        .finish = finish,
        .seed = request->seed,
        .usage = job_usage(job),
        .timings = job_timings(job, clock_ms()),
        .miss = job->miss,
        .checkpoint = job->checkpoint,
        .n_logprobs = job->logprobs.len / sizeof(float),
    };

    if (job->ended)
        return;
    if (job->state < JOB_WAITING && job_is_queued_kind(job))
        event_post(job->engine, job, EVENT_ACCEPTED);
    if (job->reply)
        finish_reply(job, &result);
    result.text = arena_str(&job->output, buf_str(&job->text));
    result.reasoning = arena_str(&job->output, buf_str(&job->reasoning));
    if (request->logprobs || request->kind == REQUEST_SCORE)
        result.logprobs = arena_copy(&job->output, job->logprobs.data, result.n_logprobs, sizeof(float));
    if (job->logits) {
        size_t row_bytes = sizeof(float) * model_info(job->engine->served.model)->vocabulary;

        result.logits =
            (struct str){ (const char *)job->logits, MAX(job->position - job->route.first_draw, 0) * row_bytes };
    }
    job_report_result(job, &result);
}

void job_dispose(struct job *job)
{
    struct engine *engine = job->engine;
    struct buf *bufs[] = {
        &job->supersede_key, &job->text, &job->reasoning, &job->logprobs, &job->details, &job->calls
    };

    if (job->state == JOB_PREPARING)
        return;
    if (job_has_slot(job))
        engine->slots[job->seq.slot] = NULL;
    if (job->state == JOB_ARRIVED) {
        list_remove(&job->link);
    } else {
        queue_leave(&engine->queue, job);
        sequence_release(cache_pager(engine->served.cache), &job->seq);
    }
    reply_free(job->reply);
    steer_free(job->steer);
    lookup_free(job->speculation.lookup);
    for (size_t i = 0; i < COUNT(bufs); i++)
        buf_free(bufs[i]);
    arena_free(&job->output);
    arena_free(&job->request->arena);
    free(job->request);
    free(job->tokens);
    free(job);
}

void job_interrupt(struct job *job, enum finish finish)
{
    if (!job_has_slot(job)) {
        job_report(job, finish);
        job_dispose(job);
    } else if (!job->ending) {
        job->ending = true;
        job->finish = finish;
        engine_disturb(job->engine);
        engine_nudge(job->engine);
    }
}
