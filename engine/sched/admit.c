/* Decides who has the slots and the pages. A job that loses them is paused, and later goes on to the same bits. */
#include <string.h>

#include "engine/cache/tree.h"
#include "engine/sched/sched.h"

#define TIME_SLICE_MS 2000 /* how far a client's time may run ahead of a waiting one's before it gives up a slot */
#define STARVED_MS 10000   /* a lane that has been kept out of the slots for so long gets one for a while */
#define PROTECTED_MS 1000
#define PAUSED_PER_SLOT 4 /* a paused job's state is outside every budget, so fairness alone pauses only so many */
#define PEERS_TO_COMPARE 8

/* ---- Who has the better right */

/* The lower, the more urgent: the priority, or -1 while a starved job is protected. */
static int urgency(const struct job *job, double now_ms)
{
    return job->protected_until_ms > now_ms ? -1 : (int)job->request->priority;
}

static bool is_weaker(const struct job *a, const struct job *b, double now_ms)
{
    if (urgency(a, now_ms) != urgency(b, now_ms))
        return urgency(a, now_ms) > urgency(b, now_ms);
    if (a->share->n_slots != b->share->n_slots)
        return a->share->n_slots > b->share->n_slots;
    return a->share != b->share ? a->share->service_ms > b->share->service_ms : a->id > b->id;
}

/* The job with the least right to go on, of those that have come at least as far as `state`. */
static struct job *weakest(const struct engine *engine, enum job_state state, double now_ms)
{
    struct job *found = NULL;

    for (int slot = 0; slot < engine->served.plan.slots; slot++) {
        struct job *job = engine->slots[slot];

        if (job && job->state >= state && (!found || is_weaker(job, found, now_ms)))
            found = job;
    }
    return found;
}

/* Whether `job` may have `other` paused: for its slot if `job` is waiting, or for its pages if `job` is seated. */
static bool displaces(const struct job *job, const struct job *other, double now_ms)
{
    const struct engine *engine = job->engine;
    int excess = other->share->n_slots - job->share->n_slots;
    bool has_had_its_turn = other->share->service_ms > job->share->service_ms + TIME_SLICE_MS;

    if (urgency(job, now_ms) != urgency(other, now_ms))
        return urgency(job, now_ms) < urgency(other, now_ms);
    if (urgency(job, now_ms) < 0 ||
        (!job->started && engine->queue.n_paused >= PAUSED_PER_SLOT * engine->served.plan.slots))
        return false;
    return job_has_slot(job) || excess == 1 ? has_had_its_turn : excess > 1;
}

/* ---- Slots */

static void unseat(struct job *job, double now_ms)
{
    struct engine *engine = job->engine;

    if (job_in_prompt(job)) /* it may be cancelled, or the daemon stopped, before it has a slot again */
        job_keep_progress(job);
    if (job->state == JOB_RUNNING)
        sequence_pause(cache_pager(engine->served.cache), &job->seq, job->position);
    engine->slots[job->seq.slot] = NULL;
    queue_unseat(&engine->queue, job, now_ms);
}

static bool try_seat(struct job *job, double now_ms)
{
    struct engine *engine = job->engine;
    int slot = 0;

    while (slot < engine->served.plan.slots && engine->slots[slot])
        slot++;
    if (slot == engine->served.plan.slots) {
        struct job *other = weakest(engine, JOB_SEATED, now_ms);

        if (!other || !displaces(job, other, now_ms))
            return false;
        slot = other->seq.slot;
        unseat(other, now_ms);
    }
    queue_seat(&engine->queue, job);
    engine->slots[slot] = job;
    job->seq.slot = slot;
    job->seat_order = ++engine->last_seat;
    return true;
}

/* The job to rescue: one that has a slot and waits for pages, before one that waits for a slot. */
static struct job *first_in_line(const struct engine *engine, const struct lane *lane)
{
    for (int slot = 0; slot < engine->served.plan.slots; slot++) {
        struct job *job = engine->slots[slot];

        if (job && job->state == JOB_SEATED && job->share->lane == lane)
            return job;
    }
    return lane_next(lane);
}

static void rescue_starved_lanes(struct engine *engine, double now_ms)
{
    for (int slot = 0; slot < engine->served.plan.slots; slot++)
        if (engine->slots[slot] && engine->slots[slot]->state == JOB_RUNNING)
            engine->slots[slot]->share->lane->seated_ms = now_ms;
    for (struct lane *lane = engine->queue.lanes + 1; lane < engine->queue.lanes + PRIORITY_COUNT; lane++) {
        struct job *job = first_in_line(engine, lane);

        if (job && now_ms - MAX(lane->seated_ms, job->waiting_since_ms) > STARVED_MS) {
            job->protected_until_ms = now_ms + PROTECTED_MS;
            if (job_has_slot(job) || try_seat(job, now_ms))
                lane->seated_ms = now_ms;
        }
    }
}

static void fill_slots(struct engine *engine, double now_ms)
{
    rescue_starved_lanes(engine, now_ms);
    for (struct lane *lane = engine->queue.lanes; lane < engine->queue.lanes + PRIORITY_COUNT; lane++)
        for (struct job *job; (job = lane_next(lane));)
            if (!try_seat(job, now_ms))
                return;
}

/* ---- Sharing a prefix with other jobs */

static bool uses_cache(const struct job *job)
{
    return job->request->cache && cache_enabled(job->engine->served.cache);
}

/* The tokens after which one checkpoint could serve both. */
static int shared_prefix(const struct job *a, const struct job *b)
{
    if (a == b || !uses_cache(a) || !uses_cache(b) || strcmp(job_cache_owner(a), job_cache_owner(b)) != 0)
        return 0;
    return tokens_in_common(a->tokens, b->tokens, MIN(route_limit(&a->route), route_limit(&b->route)));
}

/* True if a running job that is no less urgent will leave a checkpoint well past the n_cached tokens. */
static bool follows_another(const struct job *job, int n_cached)
{
    const struct engine *engine = job->engine;

    for (int slot = 0; slot < engine->served.plan.slots; slot++) {
        struct job *leader = engine->slots[slot];

        if (!leader || leader->state != JOB_RUNNING || !job_in_prompt(leader) ||
            leader->request->priority > job->request->priority)
            continue;
        int n = shared_prefix(job, leader);
        n = n - n_cached >= ROUTE_MIN_GAIN ? route_mark_near(&leader->route, n, leader->position) : 0;
        if (n && route_aim(&leader->route, n) <= route_latest_aim(&job->route))
            return true;
    }
    return false;
}

/* Checkpoints go where conversations fork: where the format says, where this prompt left the ones before it, and where
 * the next ones in the queue will leave it. */
static void mark_forks(struct job *job, int n_common)
{
    struct route *route = &job->route;
    int n_compared = 0;

    route_mark(route, (int)job->prompt.n_shared, route->start);
    route_mark(route, (int)job->prompt.n_stable, route->start);
    route_mark_near(route, n_common, route->start);
    LIST_EACH (struct job, peer, &job->share->lane->waiting, link) {
        if (n_compared++ == PEERS_TO_COMPARE)
            break;
        if (!peer->started)
            route_mark_near(route, shared_prefix(job, peer), route->start);
    }
}

/* ---- Starting */

static struct cache_miss explain(const struct job *job, const struct cache_hit *hit)
{
    struct cache_miss miss = { hit->n_tokens < job->n_awaited ? "lost" : hit->miss, hit->n_common, -1 };

    for (size_t i = 0; i < job->prompt.n_messages && job->prompt.message_starts[i] <= (size_t)miss.token; i++)
        miss.message = (int)i;
    if (miss.reason && job->prompt.n_messages)
        miss.message = MAX(miss.message, 0);
    return miss;
}

static void begin(struct job *job, const struct cache_hit *hit, double now_ms)
{
    struct engine *engine = job->engine;

    cache_resume(engine->served.cache, &job->seq, hit, job->route.end);
    job->state = JOB_RUNNING;
    job->started = true;
    job->started_ms = job->served_ms = now_ms;
    job->position = job->route.start = hit->n_tokens;
    job->route.start_aim = hit->aim;
    job->miss = explain(job, hit);
    engine->totals.prompt_tokens += job->prompt.tokens.n;
    engine->totals.cached_tokens += (uint64_t)hit->n_tokens;
    if (uses_cache(job))
        mark_forks(job, hit->n_common);
    job_tell_progress(job);
    job_advance(job, NULL, 0);
}

static struct cache_hit look_up(const struct job *job)
{
    const struct pace *pace = &job->engine->pace;
    const struct cache_query query = { job_cache_owner(job), job->tokens, route_limit(&job->route),
                                       route_latest_aim(&job->route), pace_budget_ms(pace) / pace_short_work(pace) };

    return uses_cache(job) ? cache_find(job->engine->served.cache, &query) : (struct cache_hit){ .miss = "disabled" };
}

/* False if it is short of pages. Otherwise it has started, or waits for something that will come by itself. */
static bool try_start(struct job *job, double now_ms)
{
    struct cache *cache = job->engine->served.cache;
    struct pager *pager = cache_pager(cache);

    if (job->started) {
        int n_tokens = MAX(job->route.end, job->position + 1);

        if (sequence_frames_needed(pager, job->seq.pages, job->seq.n_pages, n_tokens) > pager_available(pager))
            return false;
        sequence_resume(pager, &job->seq, job->position);
        sequence_extend(pager, &job->seq, n_tokens);
        job->state = JOB_RUNNING;
        return true;
    }
    const struct cache_hit hit = look_up(job);
    if (follows_another(job, hit.n_tokens))
        return true;
    if (cache_frames_needed(cache, &hit, job->route.end) > pager_available(pager))
        return false;
    if (cache_fetch(cache, &hit))
        begin(job, &hit, now_ms);
    else
        job->n_awaited = MAX(job->n_awaited, hit.n_tokens);
    return true;
}

/* Visits the seated jobs by urgency, and then in the order that they were seated. *previous starts at 0, and is the
 * last one's place in that order: starting a job may end or pause any other, so no list of them would stay valid. */
static struct job *next_to_start(const struct engine *engine, double *previous, double now_ms)
{
    struct job *found = NULL;
    double least = 0;

    for (int slot = 0; slot < engine->served.plan.slots; slot++) {
        struct job *job = engine->slots[slot];
        double order = job ? (urgency(job, now_ms) + 1) * 1e15 + (double)job->seat_order : 0;

        if (job && job->state == JOB_SEATED && order > *previous && (!found || order < least)) {
            found = job;
            least = order;
        }
    }
    *previous = least;
    return found;
}

/* As try_start, after pausing those that have less right to the pages. */
static bool press_to_start(struct job *job, double now_ms)
{
    while (!try_start(job, now_ms)) {
        struct job *other = weakest(job->engine, JOB_RUNNING, now_ms);

        if (!other || !displaces(job, other, now_ms))
            return false;
        unseat(other, now_ms);
    }
    return true;
}

/* Only a client that has had less time overtakes a job that waits for pages, or a long prompt might never start. */
static bool overtakes(const struct job *job, const struct job *blocked, double now_ms)
{
    return urgency(job, now_ms) == urgency(blocked, now_ms) && job->share->service_ms < blocked->share->service_ms;
}

static void start_seated(struct engine *engine, double now_ms)
{
    const struct job *blocked = NULL;
    double order = 0;

    for (struct job *job; (job = next_to_start(engine, &order, now_ms));)
        if ((!blocked || overtakes(job, blocked, now_ms)) && !press_to_start(job, now_ms))
            blocked = job;
}

static void make_room_to_decode(struct engine *engine, double now_ms)
{
    struct pager *pager = cache_pager(engine->served.cache);

    for (int slot = 0; slot < engine->served.plan.slots; slot++)
        for (struct job *job; (job = engine->slots[slot]) && job->state == JOB_RUNNING &&
                              !sequence_extend(pager, &job->seq, job->position + 1);)
            unseat(weakest(engine, JOB_RUNNING, now_ms), now_ms);
}

void admit_jobs(struct engine *engine, double now_ms)
{
    fill_slots(engine, now_ms);
    make_room_to_decode(engine, now_ms);
    start_seated(engine, now_ms);
}
