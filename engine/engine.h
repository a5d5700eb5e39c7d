/* engine.h: all that the daemon sees of the engine. Requests go in and events come out.
 *
 * The engine runs on threads of its own. One other thread calls these functions, and none of them waits for a step, a
 * tokenizer or the disk, except engine_free. Every request gets exactly one final event, EVENT_DONE or EVENT_ERROR,
 * and none after it. */
#pragma once

#include "base/arena.h"
#include "base/error.h"
#include "engine/backend/team.h"
#include "engine/cache/status.h"
#include "engine/model/model.h"
#include "engine/plan/forecast.h"
#include "engine/plan/hardware.h"
#include "engine/plan/published.h"
#include "engine/text/input.h"

struct engine;

#define ENGINE_NAME_MAX CACHE_NAME_MAX /* bytes in an owner, a client or a supersede key, which hold no NUL */

enum prefill { PREFILL_EXACT, PREFILL_YOCO, PREFILL_FULL };
enum engram_mode { ENGRAM_WARM, ENGRAM_LAZY, ENGRAM_LOCK };
enum priority { PRIORITY_INTERACTIVE, PRIORITY_NORMAL, PRIORITY_BACKGROUND, PRIORITY_COUNT };
enum speculation_kind { SPEC_OFF, SPEC_NGRAM, SPEC_DSPARK };

/* Lets a test choose the drafts, which are then verified whole, whatever they cost. */
struct draft_source {
    /* Writes at most `most` tokens to follow the sequence's n, and returns how many. Runs on the engine's thread. */
    int (*draft)(const struct draft_source *source, int32_t *out, int most, const int32_t *tokens, int n);
};

struct engine_config {
    const char *model; /* a file */
    enum speculation_kind spec;
    const char *draft_model;                    /* a file, with SPEC_DSPARK */
    const struct draft_source *injected_drafts; /* or NULL */
    struct team_options team;                   /* a side of its mesh that is 0 is the engine's to choose */
    struct hosting hosting;                     /* up to its stream_rows; the engine fills in the rest */
    enum kv_type kv;
    enum engram_mode engram;
    enum prefill prefill; /* the requests' default, so that one which the model cannot use is refused at the start */
    int slots;
    int context;        /* 0: the model's, or the most that fits */
    int chunk;          /* most prompt rows in a step; 0: by device */
    int history_tokens; /* the pool that all slots and checkpoints share; 0: by free memory */
    int gguf_entries;   /* keys, and tensors, that a file may have; 0: GGUF_ENTRIES */
    const char *cache_dir;

    /* What engine_retune can change: */
    int max_jobs;        /* accepted and unfinished */
    int max_client_jobs; /* the same, of one client; 0: no limit */
    int step_ms;         /* what a step should take when it carries prompt rows */
    int step_limit_ms;   /* a step that takes longer turns the state to ENGINE_FAILED */
    int stop_limit_ms;   /* a stop gives up on a step or a disk that gets nowhere for so long; 0: never */
    uint64_t cache_memory_bytes;
    uint64_t cache_disk_bytes; /* 0: no checkpoints on disk */
};

/* The plan that an engine would make on this hardware, with none started. A `model` of NULL is PUBLISHED_NAME. */
bool engine_forecast(struct forecast *out, const struct engine_config *config, const struct hardware_options *hardware,
                     struct error *err);

/* ---- Requests */

enum request_kind {
    REQUEST_TOKENIZE,   /* input.text -> tokens */
    REQUEST_DETOKENIZE, /* input.tokens -> text */
    REQUEST_RENDER,     /* any input -> text, tokens */
    /* Jobs: */
    REQUEST_SCORE,
    REQUEST_GENERATE,
    REQUEST_WARM, /* leaves a checkpoint for the input */
};

#define SCORE_MAX_LOGIT_BYTES (256u << 20)

#define MAX_PENALTY_WINDOW 16384
#define MAX_LOGIT_BIASES 4096
#define MAX_TOKEN_DETAILS 500000 /* in one result, with their alternatives; max_tokens is clamped to fit */

/* What is done to the logits before a token is drawn. { 0 } is nothing. */
struct biasing {
    float presence, frequency;
    float repetition; /* 0: off */
    int window;       /* tokens that those three look back */
    const struct logit_bias *biases;
    size_t n_biases;
};

struct request {
    struct arena arena; /* holds all that the request points to */
    enum request_kind kind;
    const char *owner, *client;
    const char *cache_owner; /* whose checkpoints it reads and writes; NULL: the owner's */
    bool bulky;              /* may take long to tokenize, so it leaves a thread free for the others */
    struct input input;

    enum priority priority;
    const char *supersede; /* or NULL */
    int64_t deadline_ms;   /* after arrival; negative: none */
    enum prefill prefill;
    bool cache;

    int64_t from; /* score */
    bool logits;

    int64_t max_tokens; /* generate; clamped to the context; negative: the context */
    struct sampling sampling;
    uint64_t seed;
    const struct str *stops; /* none is empty */
    size_t n_stops;
    bool ignore_eos, logprobs;
    struct biasing biasing;
    struct demands demands;
    bool details;       /* of each token, */
    int n_alternatives; /* with so many of the likeliest: at most DRAW_MAX_TOP */

    bool pin; /* warm */
};

/* ---- Events */

enum finish { FINISH_STOP, FINISH_LENGTH, FINISH_TOOL_CALLS, FINISH_CANCELLED, FINISH_SUPERSEDED, FINISH_DEADLINE };

struct usage {
    int prompt_tokens, cached_tokens, output_tokens;
    int drafted_tokens, accepted_tokens; /* guesses that were verified, and those of them that are in the output */
    int reasoning_tokens;                /* among the output */
    int prefilled_tokens;                /* of the prompt: those that this job has computed */
};

struct timings {
    double queue_ms, prefill_ms, decode_ms;
};

/* Why more was prefilled than the prompt's last token. */
struct cache_miss {
    const char *reason; /* static: "cold", "diverged", "disabled", ...; NULL on a hit */
    int token;          /* the first that no checkpoint shares */
    int message;        /* which holds that token; -1 if there is none */
};

struct scored_token {
    int32_t id;
    float logprob;
    struct str bytes; /* the vocabulary's, which last as long as the engine */
};

struct token_detail {
    struct scored_token drawn;
    enum reply_part part;
    const struct scored_token *alternatives;
    size_t n_alternatives;
};

struct result {
    struct str text, reasoning;
    const struct tool_call *calls;
    size_t n_calls, n_dropped_calls;
    struct tokens tokens;  /* generated, with the end token if there was one */
    const float *logprobs; /* NULL unless asked for */
    size_t n_logprobs;
    const struct token_detail *details; /* one for each token; NULL unless asked for */
    bool thinking_budget_reached;
    struct str logits; /* score: F32 bytes, if asked for */
    enum finish finish;
    struct str stop_sequence;
    uint64_t seed;
    struct usage usage;
    struct timings timings;
    struct cache_miss miss;
    const char *checkpoint; /* warm: its id; NULL if none could be kept */
};

enum event_type {
    EVENT_STATE,    /* of the engine; belongs to no request */
    EVENT_ACCEPTED, /* a job's input is sound and it is in the queue. Before this, an error refuses the request. */
    EVENT_QUEUED,   /* position; repeated at least every few seconds while the job waits, as progress is in prefill */
    EVENT_PROGRESS, /* done, total */
    EVENT_TEXT,     /* text */
    EVENT_REASONING,
    EVENT_TOOL_CALL, /* call */
    EVENT_TOKEN,     /* detail; before the text that the token lets go */
    EVENT_DONE,      /* result */
    EVENT_ERROR,     /* error */
};

struct event {
    struct event *next;
    struct arena arena;
    uint64_t id; /* of the request */
    enum event_type type;
    int position, done, total;
    struct str text;
    struct tool_call call;
    struct token_detail detail;
    const struct result *result;
    const struct error *error;
};

/* ---- Life cycle */

enum engine_state { ENGINE_LOADING, ENGINE_READY, ENGINE_STOPPING, ENGINE_STOPPED, ENGINE_FAILED };

/* Returns at once and loads in the background; requests may be submitted meanwhile. `wake` is called, from any thread,
 * when there are events to take. `config` outlives the engine. */
struct engine *engine_start(const struct engine_config *config, void (*wake)(void *user), void *user);
/* Ends every request (ERR_UNAVAILABLE), saves checkpoints, and then announces ENGINE_STOPPED. */
void engine_stop(struct engine *engine);
/* After ENGINE_STOPPED or ENGINE_FAILED. Every request has ended by then, but a thread may be stuck in a step or on the
 * disk: this then leaves the memory alone, and the process should exit. */
void engine_free(struct engine *engine);

/* Copies the limits and budgets. Checkpoints on disk cannot be turned on or off. */
void engine_retune(struct engine *engine, const struct engine_config *config);

/* Takes `request`, which came from xcalloc. Ids start at 1 and ascend. */
uint64_t engine_submit(struct engine *engine, struct request *request);
/* False if `owner` has no such unfinished request. A cancelled job ends with EVENT_DONE. */
bool engine_cancel(struct engine *engine, const char *owner, uint64_t id);
/* All pending events, oldest first; the caller frees each. */
struct event *engine_take_events(struct engine *engine);
void event_free(struct event *event);

/* ---- Looking in. What these return lives in `arena`. */

struct rank_status {
    const char *device;
    uint64_t weight_bytes;
    int stage, first_layer, layers;
};

/* Of the experts that stay in the host's memory. */
struct experts_status {
    int layers;
    uint64_t host_bytes, cache_bytes, hits, misses, streamed, moves;
    bool moving;
};

struct engine_status {
    enum engine_state state;
    const char *link;    /* between the ranks; or NULL */
    const char *failure; /* with ENGINE_FAILED; names the file if loading failed */
    uint64_t loaded_bytes, total_bytes;
    /* Empty or 0 until the header has been read: */
    const char *model, *architecture, *fingerprint;
    const char *chat_format; /* or NULL */
    bool thinking, tools, infill;
    int vocabulary, context, slots, chunk;
    const struct rank_status *ranks;
    size_t n_ranks;
    struct experts_status experts;

    double step_age_ms; /* of the one that is running; 0 between steps */
    int running_jobs, waiting_jobs;
    int page_tokens, pages;
    int free_pages, job_pages, cached_pages; /* they add up to `pages`; one that a job holds counts as the job's */
    uint64_t page_bytes;
    size_t checkpoints;
    uint64_t cache_memory_bytes, cache_disk_bytes; /* in use */
    uint64_t cache_written_bytes;
    /* Since the start: */
    uint64_t steps, finished_jobs, prompt_tokens, cached_tokens, prefilled_tokens, output_tokens;
    uint64_t drafted_tokens, accepted_tokens;
};

void engine_status(struct engine *engine, struct engine_status *out, struct arena *arena);

struct engram_status {
    uint64_t bytes;
    double resident_share;
};

/* Apart from the rest, since it takes a few hundred system calls. */
struct engram_status engine_engram(struct engine *engine);

struct job_status {
    uint64_t id;
    const char *client;
    const char *kind; /* "generate", "score", "warm" */
    enum priority priority;
    const char *state; /* "preparing", "queued", "paused", "prefill", "decode"; "done" or "failed" once finished */
    int slot;          /* -1: none */
    int position;      /* among the waiting jobs, from 1; 0 for the others */
    int done;          /* prompt tokens */
    struct usage usage;
    struct timings timings;
    double age_ms;
    double wait_ms;     /* an estimate of the time until it starts */
    enum finish finish; /* if done */
    struct cache_miss miss;
};

/* The owner's unfinished jobs, running ones first, or those of the last thousand finished, newest first. */
size_t engine_jobs(struct engine *engine, const char *owner, bool recent, const struct job_status **out,
                   struct arena *arena);

/* In these three, `owner` is a request's cache_owner. This gives its checkpoints, most recently used first. */
size_t engine_checkpoints(struct engine *engine, const char *owner, const struct checkpoint_status **out,
                          struct arena *arena);
/* Applies to the checkpoint whose id starts with `id`, or with NULL to all of the owner's (CACHE_DROP then spares
 * pinned ones). *n gets how many. */
bool engine_cache_apply(struct engine *engine, const char *owner, enum cache_action action, const char *id, size_t *n,
                        struct error *err);
/* A prompt from which REQUEST_WARM computes a checkpoint, stale or not, again: its token ids and one more, since a
 * prompt's last token is no part of its checkpoint. */
bool engine_checkpoint_tokens(struct engine *engine, const char *owner, const char *id, struct tokens *out,
                              struct arena *arena, struct error *err);
