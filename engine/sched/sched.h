/* sched.h: the engine's own state, and the parts that work on it. Private to this folder.
 *
 * One lock covers it all, and is held only for bookkeeping: never across a step, a copy, a tokenizer or the disk.
 * The device's thread (serve.c) alone seats, runs and frees jobs that have slots. Text threads (intake.c) turn requests
 * into tokens, and the watch (watch.c) keeps time while a step is running. */
#pragma once

#include <pthread.h>

#include "engine/cache/cache.h"
#include "engine/gguf/guard.h"
#include "engine/plan/planner.h"
#include "engine/sched/pace.h"
#include "engine/sched/queue.h"

#define TEXT_THREADS 3 /* one is always free of bulky requests, and one huge prompt holds up no other */
#define RECENT_JOBS 1000

/* What the header and the plan decide. Set once, before any job is prepared. */
struct served {
    struct gguf *file, *drafter_file;
    struct guard *guard, *drafter_guard;
    struct model *model;
    struct text *text;
    struct team *team; /* its thread closes it, so others use only these names */
    char device_name[DEVICE_NAME_BYTES + 64];
    const char *link_name;
    struct cache *cache;
    struct preload *warming; /* of the Engram table; or NULL */
    struct model_plan plan;
    uint64_t drafter_bytes;
    uint64_t table_room_bytes; /* what the plan leaves of the host's memory */
    uint64_t cache_room_bytes; /* the most that the host can spare for checkpoints */
    struct digest_text fingerprint;
};

struct past_job {
    char owner[ENGINE_NAME_MAX + 1], client[ENGINE_NAME_MAX + 1];
    struct job_status status;
    double arrived_ms;
};

struct engine {
    const struct engine_config *config;
    struct engine_config tuned; /* its copy, which engine_retune changes */
    void (*wake)(void *user);
    void *user;

    pthread_mutex_t lock;
    pthread_cond_t for_device, for_text, for_watch;
    pthread_t device_thread, text_threads[TEXT_THREADS], watch_thread;
    enum engine_state state;
    struct error failure;
    bool stuck;    /* a thread may never return */
    bool has_news; /* for the device's thread */
    struct served served;
    uint64_t loaded_bytes;
    struct event *events, **last_event;

    uint64_t last_id, last_seat;
    struct map jobs;        /* all that have not ended, by id */
    struct map superseding; /* by supersede_key */
    int n_jobs;             /* those of a kind that queues */
    struct map tallies;     /* of those, by client */
    struct heap deadlines;
    struct list arrived, arrived_bulky;
    int n_bulky; /* that text threads have */
    struct queue queue;
    struct job **slots;

    struct governor governor; /* the device's thread alone has it */
    struct pace pace;
    double step_began_ms;            /* 0 between steps */
    double advanced_ms;              /* when the device's thread last came round, or a stop began */
    double fed_ms;                   /* when a step last went to a prompt that was starved of steps */
    const struct job *long_step_for; /* the first job of the running step, if that may be abandoned */
    atomic_bool abandon;

    struct past_job *recent; /* a ring of RECENT_JOBS */
    struct engine_status totals;
};

static inline bool engine_is_open(const struct engine *engine)
{
    return engine->state < ENGINE_STOPPING;
}

/* ---- engine.c */

extern const struct error engine_stopping;

void engine_announce(struct engine *engine, enum engine_state state);
/* Ends every request with `cause`, for good. */
void engine_fail(struct engine *engine, const struct error *cause);
/* Ends a stop that has got nowhere, without the checkpoints that are still to be saved. */
void engine_give_up(struct engine *engine);
/* The job no longer counts against any limit. */
void engine_discount(struct engine *engine, struct job *job);
/* There is something for the device's thread to look at. */
void engine_nudge(struct engine *engine);
/* Abandons the running step, if it is a long one. */
void engine_disturb(struct engine *engine);

/* ---- Threads */

void *serve_thread(void *engine);
void *intake_thread(void *engine);
void *watch_thread(void *engine);

/* ---- load.c. These run without the lock; closing leaves the device alone. */

bool served_load(struct engine *engine, struct error *err);
/* Whether what has been read from the files so far can be trusted. */
bool served_is_intact(const struct served *served, struct error *err);
void served_close(struct served *served);

/* ---- admit.c */

/* Gives slots to waiting jobs, starts or resumes those that can go on, and finds pages for each one's next token. */
void admit_jobs(struct engine *engine, double now_ms);

/* ---- draft.c */

/* Makes room for a draft after a decoding job's tokens. */
void draft_reserve(struct job *job, bool may_draft);
/* Fills that room, as far as it pays, for all the jobs that are decoding. Without the lock. */
bool draft_for(struct engine *engine, struct job *const jobs[], int n_jobs, struct error *err);

/* ---- progress.c */

/* Takes in a job's rows of a step: its spans, which follow each other. May end the job. */
void job_advance(struct job *job, const struct model_span spans[], int n_spans);
/* Ends a job that has a slot, keeping a checkpoint of how far it came. */
void job_conclude(struct job *job, enum finish finish);
void job_keep_progress(struct job *job);

/* ---- step.c */

struct step_plan;
struct step_plan *step_plan_new(const struct model_plan *plan);
void step_plan_free(struct step_plan *step);
/* Chooses the rows of the next step. False if there are none. */
bool step_choose(struct engine *engine, struct step_plan *step, double now_ms);
/* Without the lock. */
bool step_run(struct engine *engine, struct step_plan *step, struct error *err);
void step_absorb(struct engine *engine, struct step_plan *step);

/* ---- report.c */

/* Enters a job that has just ended among the recent ones. */
void report_past_job(const struct job *job, bool failed);

/* ---- plan.c */

/* Reads the headers of the model and its drafter. A failure names the file that is at fault. */
bool served_read(struct served *served, const struct engine_config *config, struct error *err);
bool served_place(struct placement *out, const struct served *served, const struct engine_config *config,
                  const struct hardware_options *hardware, struct error *err);
