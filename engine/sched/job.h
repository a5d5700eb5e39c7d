/* job.h: one request, from its arrival to its final event. Everything here needs the engine's lock. */
#pragma once

#include "base/heap.h"
#include "engine/cache/pager.h"
#include "engine/engine.h"
#include "engine/sched/lookup.h"
#include "engine/sched/route.h"
#include "engine/sched/steer.h"
#include "engine/text/reply.h"

enum job_state {
    JOB_ARRIVED,   /* waits for a text thread */
    JOB_PREPARING, /* belongs to one */
    JOB_WAITING,   /* for a slot; it may have run before */
    JOB_SEATED,    /* has a slot, and waits for pages, the disk, or another job that is computing its prefix */
    JOB_RUNNING,
};

/* Only the device's thread touches this, and it needs no lock for that. */
struct speculation {
    struct lookup *lookup;
    int room;           /* for a draft in this step: in the pages, the tokens and the reply */
    struct draft draft; /* that this step verifies */

    struct trust trust;
    struct draft guess;   /* the drafter's last, until its outcome is known */
    int guessed_after;    /* tokens */
    bool guess_taken;     /* as the draft */
    int n_jobs, n_served; /* as in struct outcome */
};

struct job {
    struct engine *engine;
    uint64_t id;
    struct request *request;
    enum job_state state;
    struct list link; /* among those in its state */
    struct buf supersede_key;
    struct tally *tally; /* counts its client's unfinished jobs */
    struct heap_node deadline;
    bool ending, ended; /* has been told to end, with `finish`; has had its final event */
    enum finish finish;

    /* Its turn */
    struct share *share;
    struct list in_share;
    uint64_t seat_order;
    double waiting_since_ms;
    double served_ms, told_ms; /* when it last had rows in a step, and an event */
    double protected_until_ms; /* nobody takes its slot before then */

    /* Its work */
    struct prompt prompt;
    struct route route;
    int32_t *tokens; /* the prompt and what was generated */
    size_t capacity;
    int n_tokens, max_tokens;
    int position; /* tokens that the model has seen */
    struct sequence seq;
    bool started;
    int n_awaited; /* tokens of a checkpoint that it has asked the disk for */
    struct speculation speculation;
    struct steer *steer; /* or NULL */
    int n_drafted, n_accepted;

    /* Its result */
    struct arena output;
    struct reply *reply;
    struct buf text, reasoning, logprobs, details, calls;
    int n_reasoning;
    bool thinking_budget_reached;
    float *logits;
    const char *checkpoint;
    struct cache_miss miss;
    double arrived_ms, started_ms, prefilled_ms;
};

/* False for the requests that a text thread answers by itself. */
static inline bool job_is_queued_kind(const struct job *job)
{
    return job->request->kind >= REQUEST_SCORE;
}

static inline const char *job_cache_owner(const struct job *job)
{
    return job->request->cache_owner ? job->request->cache_owner : job->request->owner;
}

static inline bool job_has_slot(const struct job *job)
{
    return job->state >= JOB_SEATED;
}

static inline bool job_in_prompt(const struct job *job)
{
    return job->position < job->route.end;
}

struct usage job_usage(const struct job *job);
struct timings job_timings(const struct job *job, double now_ms);

/* ---- Events */

/* A new event at the end of the engine's list, for the caller to fill in. `job` may be NULL. */
struct event *event_post(struct engine *engine, struct job *job, enum event_type type);
void job_tell_progress(struct job *job);
/* Counts and describes a token that the reply is about to be fed. */
void job_note_token(struct job *job, const struct drawn *drawn);
/* For reply_options.emit. */
void job_emit_piece(void *job, const struct piece *piece);

/* ---- Endings. Each posts the final event unless there has been one. */

void job_report(struct job *job, enum finish finish);
void job_report_result(struct job *job, const struct result *result); /* which lives in job->output */
void job_report_error(struct job *job, const struct error *error);
/* Frees an ended job, unless a text thread still has it. If it has a slot, only the device's thread may call this. */
void job_dispose(struct job *job);
/* Ends a job from any thread: at once, or after the step if it has a slot. */
void job_interrupt(struct job *job, enum finish finish);
