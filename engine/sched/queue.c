#include "engine/sched/queue.h"

#define SLOT_WEIGHT_MS 1e12 /* above any service */
#define ARRIVAL_MS 0.01     /* sets new shares apart, so that they go in order of arrival */

void queue_init(struct queue *queue)
{
    *queue = (struct queue){ 0 };
    for (int p = 0; p < PRIORITY_COUNT; p++)
        list_init(&queue->lanes[p].waiting);
}

void queue_free(struct queue *queue)
{
    for (struct lane *lane = queue->lanes; lane < queue->lanes + PRIORITY_COUNT; lane++) {
        map_free(&lane->shares);
        heap_free(&lane->by_turn);
        heap_free(&lane->by_service);
    }
}

/* Puts the share where it now belongs in its lane's heaps. */
static void reorder(struct share *share)
{
    heap_set(&share->lane->by_service, &share->by_service, share->service_ms);
    if (list_empty(&share->waiting))
        heap_remove(&share->lane->by_turn, &share->by_turn);
    else
        heap_set(&share->lane->by_turn, &share->by_turn, share->n_slots * SLOT_WEIGHT_MS + share->service_ms);
}

/* A new share starts level with the least served: being idle earns no credit. */
static struct share *share_for(struct lane *lane, const struct request *request)
{
    struct buf name = { 0 };

    buf_printf(&name, "%s%c%s", request->owner, 0, request->client);
    struct share *share = map_get(&lane->shares, buf_str(&name));
    if (share) {
        buf_free(&name);
        return share;
    }
    const struct heap_node *least = heap_first(&lane->by_service);
    lane->newcomer_ms = least ? MAX(least->key, lane->newcomer_ms) + ARRIVAL_MS : 0;
    share = xmalloc(sizeof *share);
    *share = (struct share){ .name = name, .lane = lane, .service_ms = lane->newcomer_ms };
    list_init(&share->waiting);
    map_put(&lane->shares, buf_str(&share->name), share);
    return share;
}

/* Text threads can finish out of order, so a job steps back past any that arrived after it. */
static struct list *place_by_arrival(struct list *head, uint64_t id, size_t link_offset)
{
    struct list *before = head;

    while (before->prev != head && ((struct job *)(void *)((char *)before->prev - link_offset))->id > id)
        before = before->prev;
    return before;
}

static void begin_waiting(struct queue *queue, struct job *job, struct list *in_lane, struct list *in_share,
                          double now_ms)
{
    job->state = JOB_WAITING;
    job->waiting_since_ms = now_ms;
    list_append(in_lane, &job->link);
    list_append(in_share, &job->in_share);
    job->share->lane->n_waiting++;
    queue->n_paused += job->started;
    reorder(job->share);
}

static void stop_waiting(struct queue *queue, struct job *job)
{
    list_remove(&job->link);
    list_remove(&job->in_share);
    job->share->lane->n_waiting--;
    queue->n_paused -= job->started;
}

void queue_enter(struct queue *queue, struct job *job, double now_ms)
{
    struct lane *lane = &queue->lanes[job->request->priority];

    job->share = share_for(lane, job->request);
    job->share->n_jobs++;
    begin_waiting(queue, job, place_by_arrival(&lane->waiting, job->id, offsetof(struct job, link)),
                  place_by_arrival(&job->share->waiting, job->id, offsetof(struct job, in_share)), now_ms);
}

void queue_seat(struct queue *queue, struct job *job)
{
    stop_waiting(queue, job);
    job->state = JOB_SEATED;
    job->share->n_slots++;
    reorder(job->share);
}

void queue_unseat(struct queue *queue, struct job *job, double now_ms)
{
    job->share->n_slots--;
    begin_waiting(queue, job, job->share->lane->waiting.next, job->share->waiting.next, now_ms);
}

void queue_leave(struct queue *queue, struct job *job)
{
    struct share *share = job->share;

    if (job->state == JOB_WAITING)
        stop_waiting(queue, job);
    else
        share->n_slots--;
    reorder(share);
    if (--share->n_jobs)
        return;
    heap_remove(&share->lane->by_service, &share->by_service);
    map_remove(&share->lane->shares, buf_str(&share->name));
    buf_free(&share->name);
    free(share);
}

/* While clients queue for a slot, the least served is always one that has just come. Were newcomers to start level with
 * it, they would overtake those that stay for ever, so their start moves on by an even share of the time. */
void queue_charge(struct job *job, double ms)
{
    struct lane *lane = job->share->lane;
    const struct job *next = lane_next(lane);

    if (next && next->share->n_slots == 0)
        lane->newcomer_ms += ms / (double)lane->shares.count;
    job->share->service_ms += ms;
    reorder(job->share);
}

struct job *lane_next(const struct lane *lane)
{
    struct heap_node *first = heap_first(&lane->by_turn);

    return first ? CONTAINER_OF(CONTAINER_OF(first, struct share, by_turn)->waiting.next, struct job, in_share) : NULL;
}

int queue_length(const struct queue *queue, enum priority priority)
{
    int n = 0;

    for (int p = 0; p <= (int)priority; p++)
        n += queue->lanes[p].n_waiting;
    return n;
}
