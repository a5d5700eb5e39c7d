/* The thread that keeps time, since a step may take many seconds: deadlines, signs of life for jobs that have heard
 * nothing, and the limits on the load, a step and a stop. It sleeps while a loaded model has no jobs. */
#include "base/clock.h"
#include "base/log.h"
#include "engine/sched/sched.h"

#define TICK_MS 500
#define SILENCE_MS 4000

static void expire_deadlines(struct engine *engine, double now_ms)
{
    for (struct heap_node *first; (first = heap_first(&engine->deadlines)) && first->key <= now_ms;) {
        heap_remove(&engine->deadlines, first);
        job_interrupt(CONTAINER_OF(first, struct job, deadline), FINISH_DEADLINE);
    }
}

static void break_silences(struct engine *engine, double now_ms)
{
    int position = 0;

    for (struct lane *lane = engine->queue.lanes; lane < engine->queue.lanes + PRIORITY_COUNT; lane++)
        LIST_EACH (struct job, job, &lane->waiting, link) {
            position++;
            if (now_ms - job->told_ms > SILENCE_MS)
                event_post(engine, job, EVENT_QUEUED)->position = position;
        }
    for (int slot = 0; slot < engine->served.plan.slots; slot++) {
        struct job *job = engine->slots[slot];

        if (job && now_ms - job->told_ms > SILENCE_MS)
            job_tell_progress(job);
        if (job && job->state == JOB_SEATED) /* it may be time to stop waiting for the disk */
            engine_nudge(engine);
    }
}

/* A card that stops answering blocks whichever call of the driver waits for it. The link's own deadline can name the
 * card, so this one is never the shorter. */
static void check_load(struct engine *engine, double now_ms)
{
    int limit_ms = MAX(engine->tuned.step_limit_ms, engine->config->team.link.timeout_ms);
    struct error err;

    if (engine->state != ENGINE_LOADING || now_ms - engine->advanced_ms <= limit_ms)
        return;
    error_format(&err, ERR_INTERNAL,
                 "%s: loading has stood at %s for %d ms (step-limit-ms): a card or the disk does not answer",
                 engine->config->model, size_text(engine->loaded_bytes).text, limit_ms);
    engine_fail(engine, &err);
    engine->stuck = true;
}

static void check_step(struct engine *engine, double now_ms)
{
    int limit_ms = engine->tuned.step_limit_ms;
    struct error err;

    if (engine->step_began_ms == 0 || now_ms - engine->step_began_ms <= limit_ms)
        return;
    error_format(&err, ERR_INTERNAL, "a step on %s has taken longer than the limit of %d ms",
                 engine->served.device_name, limit_ms);
    engine_fail(engine, &err);
}

static void check_stop(struct engine *engine, double now_ms)
{
    int limit_ms = engine->tuned.stop_limit_ms;

    if (engine->state != ENGINE_STOPPING || !limit_ms || now_ms - engine->advanced_ms <= limit_ms)
        return;
    log_warn("%s has got nowhere for %d ms (stop-limit-ms); stopping without the checkpoints that are not saved yet",
             engine->step_began_ms > 0 ? "a step" : "the disk", limit_ms);
    engine_give_up(engine);
}

static void sleep_until(struct engine *engine, double ms)
{
    int64_t ns = (int64_t)(ms * 1e6);
    const struct timespec until = { ns / 1000000000, ns % 1000000000 };

    pthread_cond_timedwait(&engine->for_watch, &engine->lock, &until);
}

void *watch_thread(void *argument)
{
    struct engine *engine = argument;
    double tick_ms = 0;

    pthread_mutex_lock(&engine->lock);
    while (engine->state < ENGINE_STOPPED) {
        double now_ms = clock_ms();

        expire_deadlines(engine, now_ms);
        if (now_ms >= tick_ms) {
            tick_ms = now_ms + MIN(TICK_MS, engine->tuned.step_limit_ms);
            break_silences(engine, now_ms);
            check_load(engine, now_ms);
            check_step(engine, now_ms);
            check_stop(engine, now_ms);
        }
        const struct heap_node *deadline = heap_first(&engine->deadlines);
        if (engine->n_jobs || engine->state == ENGINE_LOADING || engine->state == ENGINE_STOPPING)
            sleep_until(engine, deadline ? MIN(deadline->key, tick_ms) : tick_ms);
        else if (engine->state < ENGINE_STOPPED)
            pthread_cond_wait(&engine->for_watch, &engine->lock);
    }
    pthread_mutex_unlock(&engine->lock);
    return NULL;
}
