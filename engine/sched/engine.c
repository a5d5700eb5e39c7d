/* The engine's life cycle, and the way in for requests. */
#include <sodium.h>
#include <string.h>

#include "base/clock.h"
#include "base/process.h"
#include "base/thread.h"
#include "engine/sched/sched.h"

const struct error engine_stopping = { ERR_UNAVAILABLE, "the daemon is stopping" };

struct engine *engine_start(const struct engine_config *config, void (*wake)(void *user), void *user)
{
    struct engine *engine = xcalloc(1, sizeof *engine);
    pthread_condattr_t monotonic;

    if (sodium_init() < 0)
        abort();
    engine->config = config;
    engine->tuned = *config;
    engine->wake = wake;
    engine->user = user;
    engine->last_event = &engine->events;
    engine->pace.step_ms = config->step_ms;
    engine->advanced_ms = clock_ms();
    engine->recent = xcalloc(RECENT_JOBS, sizeof *engine->recent);
    list_init(&engine->arrived);
    list_init(&engine->arrived_bulky);
    queue_init(&engine->queue);

    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_mutex_init(&engine->lock, NULL);
    pthread_cond_init(&engine->for_device, NULL);
    pthread_cond_init(&engine->for_text, NULL);
    pthread_cond_init(&engine->for_watch, &monotonic);
    xthread_create(&engine->device_thread, "dsd-engine", serve_thread, engine);
    xthread_create(&engine->watch_thread, "dsd-watch", watch_thread, engine);
    for (int i = 0; i < TEXT_THREADS; i++)
        xthread_create(&engine->text_threads[i], "dsd-text", intake_thread, engine);
    return engine;
}

void engine_nudge(struct engine *engine)
{
    engine->has_news = true;
    pthread_cond_signal(&engine->for_device);
}

void engine_disturb(struct engine *engine)
{
    if (engine->long_step_for)
        atomic_store(&engine->abandon, true);
}

void engine_announce(struct engine *engine, enum engine_state state)
{
    engine->state = state;
    event_post(engine, NULL, EVENT_STATE);
    engine_nudge(engine);
    pthread_cond_broadcast(&engine->for_text);
    pthread_cond_signal(&engine->for_watch);
}

/* Jobs that have slots are left to the device's thread, or after a failure to engine_free. */
static void end_all(struct engine *engine, const struct error *cause, bool with_slots)
{
    size_t n = engine->jobs.count, cursor = 0;
    struct job **jobs = xcalloc(n, sizeof *jobs);

    for (size_t i = 0; i < n; i++)
        jobs[i] = map_next(&engine->jobs, &cursor);
    for (size_t i = 0; i < n; i++) {
        if (with_slots || !job_has_slot(jobs[i]))
            job_report_error(jobs[i], cause);
        if (!job_has_slot(jobs[i]))
            job_dispose(jobs[i]);
    }
    free(jobs);
}

void engine_fail(struct engine *engine, const struct error *cause)
{
    if (engine->state >= ENGINE_STOPPED)
        return;
    engine->stuck = engine->step_began_ms > 0 || (engine->served.cache && cache_busy(engine->served.cache));
    engine->failure = *cause;
    engine->failure.code = ERR_INTERNAL;
    end_all(engine, &engine->failure, true);
    engine_announce(engine, ENGINE_FAILED);
}

void engine_give_up(struct engine *engine)
{
    engine->stuck = true;
    end_all(engine, &engine_stopping, true);
    engine_announce(engine, ENGINE_STOPPED);
}

void engine_retune(struct engine *engine, const struct engine_config *config)
{
    pthread_mutex_lock(&engine->lock);
    engine->tuned = *config;
    engine->pace.step_ms = config->step_ms;
    engine_nudge(engine);
    pthread_mutex_unlock(&engine->lock);
}

void engine_stop(struct engine *engine)
{
    pthread_mutex_lock(&engine->lock);
    if (engine_is_open(engine)) {
        end_all(engine, &engine_stopping, false);
        engine_disturb(engine);
        engine->advanced_ms = clock_ms();
        engine_announce(engine, ENGINE_STOPPING);
    }
    pthread_mutex_unlock(&engine->lock);
}

static void part_with(const struct engine *engine, pthread_t thread)
{
    if (engine->stuck)
        pthread_detach(thread);
    else
        pthread_join(thread, NULL);
}

void engine_free(struct engine *engine)
{
    pthread_join(engine->watch_thread, NULL);
    for (int i = 0; i < TEXT_THREADS; i++)
        part_with(engine, engine->text_threads[i]);
    part_with(engine, engine->device_thread);
    if (engine->stuck) {
        process_hasten_exit();
        return;
    }
    for (int slot = 0; slot < engine->served.plan.slots; slot++)
        if (engine->slots[slot])
            job_dispose(engine->slots[slot]);
    served_close(&engine->served);
    for (struct event *event = engine->events, *next; event; event = next) {
        next = event->next;
        event_free(event);
    }
    queue_free(&engine->queue);
    heap_free(&engine->deadlines);
    map_free(&engine->superseding);
    map_free(&engine->tallies);
    map_free(&engine->jobs);
    free(engine->recent);
    free(engine->slots);
    free(engine);
}

/* ---- Requests */

struct tally {
    struct buf name; /* owner, NUL, client */
    int n_jobs;
};

static void count(struct engine *engine, struct job *job)
{
    struct tally first = { 0 };

    buf_printf(&first.name, "%s%c%s", job->request->owner, 0, job->request->client);
    job->tally = map_get(&engine->tallies, buf_str(&first.name));
    if (job->tally) {
        buf_free(&first.name);
    } else {
        job->tally = xmemdup(&first, sizeof first);
        map_put(&engine->tallies, buf_str(&first.name), job->tally);
    }
    job->tally->n_jobs++;
    engine->n_jobs++;
}

void engine_discount(struct engine *engine, struct job *job)
{
    engine->n_jobs--;
    if (--job->tally->n_jobs)
        return;
    map_remove(&engine->tallies, buf_str(&job->tally->name));
    buf_free(&job->tally->name);
    free(job->tally);
}

static bool has_room(const struct engine *engine, const struct job *job, struct error *err)
{
    const struct engine_config *limits = &engine->tuned;

    if (engine->n_jobs > limits->max_jobs)
        return error_set(err, ERR_BUSY, "the queue is full: it holds its limit of %d jobs (max-jobs)",
                         limits->max_jobs);
    if (limits->max_client_jobs && job->tally->n_jobs > limits->max_client_jobs)
        return error_set(err, ERR_BUSY, "this client has its limit of %d unfinished jobs (max-client-jobs)",
                         limits->max_client_jobs);
    return true;
}

/* Ends the client's earlier job with the same key, whose place in the queue this one then has. */
static bool supersede(struct engine *engine, struct job *job)
{
    const struct request *request = job->request;

    if (!request->supersede)
        return false;
    buf_printf(&job->supersede_key, "%s%c%s%c%s", request->owner, 0, request->client, 0, request->supersede);
    struct job *earlier = map_get(&engine->superseding, buf_str(&job->supersede_key));

    map_put(&engine->superseding, buf_str(&job->supersede_key), job);
    if (earlier)
        job_interrupt(earlier, FINISH_SUPERSEDED);
    return earlier != NULL;
}

static bool enter(struct engine *engine, struct job *job, struct error *err)
{
    const struct request *request = job->request;

    if (!engine_is_open(engine)) {
        *err = engine->state == ENGINE_FAILED ? engine->failure : engine_stopping;
        return false;
    }
    if (!job_is_queued_kind(job))
        return true;
    if (!supersede(engine, job) && !has_room(engine, job, err))
        return false;
    if (request->deadline_ms >= 0)
        heap_set(&engine->deadlines, &job->deadline, job->arrived_ms + (double)request->deadline_ms);
    if (request->deadline_ms >= 0 || engine->n_jobs == 1)
        pthread_cond_signal(&engine->for_watch);
    return true;
}

uint64_t engine_submit(struct engine *engine, struct request *request)
{
    struct job *job = xcalloc(1, sizeof *job);
    struct error err;

    job->engine = engine;
    job->request = request;
    job->arrived_ms = clock_ms();
    pthread_mutex_lock(&engine->lock);
    uint64_t id = job->id = ++engine->last_id;
    if (job_is_queued_kind(job))
        count(engine, job);
    map_put(&engine->jobs, MAP_KEY(job->id), job);
    list_append(request->bulky ? &engine->arrived_bulky : &engine->arrived, &job->link);
    if (enter(engine, job, &err)) {
        pthread_cond_signal(&engine->for_text);
    } else {
        job_report_error(job, &err);
        job_dispose(job);
    }
    pthread_mutex_unlock(&engine->lock);
    return id;
}

bool engine_cancel(struct engine *engine, const char *owner, uint64_t id)
{
    pthread_mutex_lock(&engine->lock);
    struct job *job = map_get(&engine->jobs, MAP_KEY(id));
    bool found = job && strcmp(job->request->owner, owner) == 0;

    if (found)
        job_interrupt(job, FINISH_CANCELLED);
    pthread_mutex_unlock(&engine->lock);
    return found;
}

struct event *engine_take_events(struct engine *engine)
{
    pthread_mutex_lock(&engine->lock);
    struct event *events = engine->events;

    engine->events = NULL;
    engine->last_event = &engine->events;
    pthread_mutex_unlock(&engine->lock);
    return events;
}
