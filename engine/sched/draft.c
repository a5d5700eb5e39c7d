/* Finds each decoding job the tokens that its step will verify. They lie in job->tokens, after the real ones. */
#include <assert.h>
#include <string.h>

#include "base/clock.h"
#include "engine/sched/sched.h"

static_assert(MODEL_MAX_BLOCK <= MAX_DRAFT, "a draft holds any drafter's guess");
static_assert(MAX_DRAFT <= MODEL_MAX_REWIND, "a whole draft can be rejected");

static void review_guess(struct job *job)
{
    struct speculation *s = &job->speculation;
    const struct outcome outcome = {
        .guess = &s->guess,
        .emitted = job->tokens + s->guessed_after,
        .n_emitted = job->n_tokens - s->guessed_after,
        .n_verified = s->guess_taken ? s->draft.n : 0,
        .n_jobs = s->n_jobs,
        .n_served = s->n_served,
    };

    if (s->n_served && outcome.n_emitted) {
        trust_note(&s->trust, &job->engine->governor, &outcome);
        job->engine->governor.last_trust = s->trust;
    }
    s->n_served = 0;
}

void draft_reserve(struct job *job, bool may_draft)
{
    const struct served *served = &job->engine->served;
    int n_left = job->max_tokens - job_usage(job).output_tokens;
    int room = may_draft ? MIN(MIN(MAX_DRAFT, served->plan.draft_rows), n_left - 1) : 0;

    review_guess(job);
    if (!sequence_extend(cache_pager(served->cache), &job->seq, job->n_tokens + room))
        room = (int)job->seq.n_pages * served->plan.page_tokens - job->n_tokens;
    job->tokens = xgrow(job->tokens, &job->capacity, (size_t)job->n_tokens + (size_t)room, sizeof *job->tokens);
    job->speculation.room = room;
    job->speculation.draft.n = 0;
}

static void look_back(struct job *job)
{
    struct speculation *s = &job->speculation;

    if (!s->room)
        return;
    if (!s->lookup)
        s->lookup = lookup_new((int)job->prompt.tokens.n);
    lookup_draft(s->lookup, &s->draft, job->tokens, job->n_tokens, s->room);
}

static bool wants_drafter(struct job *job)
{
    const struct governor *governor = &job->engine->governor;
    struct speculation *s = &job->speculation;

    if (!s->trust.tried)
        s->trust = trust_inherit(&governor->last_trust);
    return s->room && trust_wants_pass(&s->trust, governor, governor_gain(governor, &s->draft));
}

/* The guess takes the place of the draft from the job's own text, if it is the better bet. */
static void consider(struct job *job, const struct model_guess *guess, int n_jobs, int n_served)
{
    const struct governor *governor = &job->engine->governor;
    struct speculation *s = &job->speculation;

    s->guess.n = MIN(guess->n, s->room);
    memcpy(s->guess.tokens, guess->tokens, sizeof guess->tokens);
    memcpy(s->guess.chances, guess->chances, sizeof guess->chances);
    s->guessed_after = job->n_tokens;
    s->n_jobs = n_jobs;
    s->n_served = n_served;

    struct draft tempered = s->guess;
    trust_temper(&s->trust, &tempered);
    s->guess_taken = governor_gain(governor, &tempered) >= governor_gain(governor, &s->draft);
    if (s->guess_taken)
        s->draft = tempered;
}

static bool ask_drafter(struct engine *engine, struct job *const jobs[], int n_jobs, struct error *err)
{
    struct model_guess *guesses = xcalloc((size_t)n_jobs, sizeof *guesses);
    double began_ms = clock_ms();
    int n = 0;

    for (struct job *const *job = jobs; job < jobs + n_jobs; job++)
        if (wants_drafter(*job))
            guesses[n++] =
                (struct model_guess){ (*job)->seq.slot, (*job)->position, .token = (*job)->tokens[(*job)->position] };
    bool ok = model_draft(engine->served.model, guesses, n, err);

    engine->governor.drafter_ms = n ? clock_ms() - began_ms : 0;
    for (int i = 0, k = 0; ok && k < n; i++)
        if (jobs[i]->seq.slot == guesses[k].slot)
            consider(jobs[i], &guesses[k++], n_jobs, n);
    free(guesses);
    return ok;
}

static bool find_drafts(struct engine *engine, struct job *const jobs[], int n_jobs, struct error *err)
{
    struct draft **drafts = xcalloc((size_t)n_jobs, sizeof *drafts);

    for (int i = 0; i < n_jobs; i++) {
        look_back(jobs[i]);
        drafts[i] = &jobs[i]->speculation.draft;
    }
    bool ok = engine->config->spec != SPEC_DSPARK || ask_drafter(engine, jobs, n_jobs, err);

    governor_cut(&engine->governor, drafts, n_jobs, engine->served.plan.draft_rows);
    free(drafts);
    return ok;
}

static void inject(const struct engine *engine, struct job *const jobs[], int n_jobs)
{
    const struct draft_source *source = engine->config->injected_drafts;

    for (int i = 0, left = engine->served.plan.draft_rows; i < n_jobs; i++) {
        struct speculation *s = &jobs[i]->speculation;

        s->draft.n = source->draft(source, s->draft.tokens, MIN(s->room, left), jobs[i]->tokens, jobs[i]->n_tokens);
        left -= s->draft.n;
    }
}

bool draft_for(struct engine *engine, struct job *const jobs[], int n_jobs, struct error *err)
{
    if (!n_jobs || !engine->served.plan.draft_rows)
        return true;
    if (engine->config->injected_drafts)
        inject(engine, jobs, n_jobs);
    else if (!find_drafts(engine, jobs, n_jobs, err))
        return false;
    for (int i = 0; i < n_jobs; i++) {
        const struct draft *draft = &jobs[i]->speculation.draft;

        memcpy(jobs[i]->tokens + jobs[i]->n_tokens, draft->tokens, (size_t)draft->n * sizeof *draft->tokens);
    }
    return true;
}
