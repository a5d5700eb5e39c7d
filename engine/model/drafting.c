/* Runs the drafter's passes, on the ranks of the last stage. */
#include <assert.h>
#include <math.h>

#include "base/rng.h"
#include "engine/model/dspark.h"

#define IDENTITY_BYTES 256 /* of each tensor */

/* What the host has of a pass. */
struct drafting {
    struct model_guess *guesses;
    int n_guesses;
    struct row *rows, *ends;
    float *turns, *log_odds;
    struct draw *draws;
    struct drawn *drawn;
};

static uint64_t identity_of(const struct gguf *file)
{
    uint64_t hash = 0;

    for (const struct gguf_tensor *t = file->tensors; t < file->tensors + file->n_tensors; t++)
        for (size_t i = 0; i < MIN(t->bytes, IDENTITY_BYTES); i++)
            hash = rng_mix(hash + t->bytes + ((const uint8_t *)t->data)[i]);
    return hash;
}

bool model_add_drafter(struct model *model, const struct gguf *file, struct findings *findings)
{
    struct findings own = { 0 };
    struct error err;

    if (model->architecture != &deepseek41_architecture) {
        findings_error(findings, "DSpark drafts for DeepSeek-V4.1, and the model's architecture is %s",
                       model->info.architecture);
        return false;
    }
    model->drafter_file = file;
    const struct rank whole = model_read_whole(model, &own);
    bool ok = findings_check(&own, &err);

    findings_free(&own);
    if (!ok)
        findings_error(findings, "%s", err.msg);
    if (findings->n_errors) /* gguf_open's count too: a file that is cut short has tensors without data */
        return false;
    model->drafter_identity = identity_of(file);
    model->info.draft_block = whole.drafter->block;
    return true;
}

/* ---- One rank's pass */

static int most_guesses(const struct model *m)
{
    return MIN(m->plan.draft_rows / m->info.draft_block, m->plan.slots);
}

static void issue(const struct rank *rank, int n_guesses)
{
    const struct dspark *d = rank->drafter;
    struct batch batch = rank_batch(rank, &(struct batch){ .n_draws = n_guesses * d->block });

    batch.step.rows = d->rows;
    batch.step.context += d->block;
    const struct step s = batch_rows(&batch, batch.n_draws);

    dspark_forward(&s, d, batch.logits);
    rank_gather_logits(rank, &s);
    if (rank_is_root(rank))
        dspark_choose(&s, d, rank->logits);
}

static bool has_drafter(const struct rank *rank)
{
    return rank->drafter && rank_is_last(rank);
}

void drafting_rehearse(const struct rank *rank)
{
    if (has_drafter(rank))
        issue(rank, most_guesses(rank->model));
}

bool drafting_record(struct rank *rank, struct error *err)
{
    struct device *dev = rank->dev;

    for (int i = 0; has_drafter(rank) && dev->record && i < MIN(most_guesses(rank->model), MAX_REPLAYS); i++) {
        dev->record(dev);
        issue(rank, i + 1);
        rank->draft_replays[i] = dev->keep(dev, err);
        if (!rank->draft_replays[i])
            return false;
    }
    return true;
}

static void download(const struct rank *root, const struct drafting *pass, size_t n_rows)
{
    const size_t vocabulary = (size_t)root->model->info.vocabulary;
    struct device *dev = root->dev;

    dev->download(dev, pass->drawn, root->drafter->drawn, n_rows * sizeof *pass->drawn);
    dev->download(dev, pass->log_odds, root->drafter->log_odds, n_rows * sizeof *pass->log_odds);
    for (size_t t = 0; t < n_rows; t++) {
        float *logits = pass->guesses[t % pass->n_guesses].logits;

        if (logits)
            dev->download(dev, logits + t / pass->n_guesses * vocabulary, root->logits + t * vocabulary,
                          vocabulary * sizeof *logits);
    }
}

static bool run_rank(void *model, int number, struct error *err)
{
    const struct model *m = model;
    const struct rank *rank = &m->ranks[number];
    const struct drafting *pass = m->drafting;
    const struct dspark *d = rank->drafter;
    const size_t n_rows = (size_t)pass->n_guesses * d->block;
    struct device *dev = rank->dev;

    if (!has_drafter(rank))
        return true;
    dev->upload(dev, d->rows, pass->rows, n_rows * sizeof *d->rows);
    dev->upload(dev, d->ends, pass->ends, n_rows * sizeof *d->ends);
    dev->upload(dev, d->draws, pass->draws, pass->n_guesses * sizeof *d->draws);
    dev->upload(dev, (void *)d->stack.core.plain.turns, pass->turns,
                n_rows * 2 * d->stack.core.plain.pairs * sizeof(float));
    if (pass->n_guesses <= MAX_REPLAYS && rank->draft_replays[pass->n_guesses - 1])
        dev->replay(dev, rank->draft_replays[pass->n_guesses - 1]);
    else
        issue(rank, pass->n_guesses);
    if (rank_is_root(rank))
        download(rank, pass, n_rows);
    return team_finish(m->team, number, err);
}

/* ---- The host's part */

static struct drafting *drafting_new(struct model *m)
{
    const size_t n_rows = (size_t)m->plan.draft_rows;
    struct drafting *pass = arena_alloc(&m->arena, 1, sizeof *pass);

    pass->rows = arena_alloc(&m->arena, n_rows, sizeof *pass->rows);
    pass->ends = arena_alloc(&m->arena, n_rows, sizeof *pass->ends);
    pass->turns = arena_alloc(&m->arena, n_rows * 2 * m->ranks->drafter->stack.core.plain.pairs, sizeof *pass->turns);
    pass->log_odds = arena_alloc(&m->arena, n_rows, sizeof *pass->log_odds);
    pass->draws = arena_alloc(&m->arena, n_rows, sizeof *pass->draws);
    pass->drawn = arena_alloc(&m->arena, n_rows, sizeof *pass->drawn);
    for (size_t t = 0; t < n_rows; t++)
        pass->draws[t].forced = -1; /* and greedy */
    return pass;
}

static void fill_rows(const struct model *m, struct drafting *pass)
{
    const struct dspark *d = m->ranks->drafter;

    for (int t = 0; t < pass->n_guesses * d->block; t++) {
        const struct model_guess *guess = &pass->guesses[t % pass->n_guesses];
        const int i = t / pass->n_guesses;

        pass->ends[t] = pass->rows[t] = (struct row){ i ? d->noise_token : guess->token, guess->position + i,
                                                      guess->slot, .floor = m->context_starts[guess->slot] };
        pass->ends[t].position = guess->position + d->block - 1;
        rotary_turns(&d->stack.core.plain, pass->turns + (size_t)t * 2 * d->stack.core.plain.pairs,
                     guess->position + i);
    }
}

/* A guess ends where the numbers stop being finite. */
static void hand_out(const struct drafting *pass, int block)
{
    for (int j = 0; j < pass->n_guesses; j++) {
        struct model_guess *guess = &pass->guesses[j];

        guess->n = 0;
        for (int t = j; guess->n < block && pass->drawn[t].token >= 0 && !isnan(pass->log_odds[t]);
             t += pass->n_guesses) {
            guess->tokens[guess->n] = pass->drawn[t].token;
            guess->chances[guess->n++] = 1 / (1 + expf(-pass->log_odds[t]));
        }
    }
}

bool model_draft(struct model *model, struct model_guess guesses[], int n_guesses, struct error *err)
{
    struct drafting *pass = model->drafting ? model->drafting : (model->drafting = drafting_new(model));

    assert(most_guesses(model) > 0);
    for (int first = 0; first < n_guesses; first += pass->n_guesses) {
        pass->guesses = guesses + first;
        pass->n_guesses = MIN(n_guesses - first, most_guesses(model));
        fill_rows(model, pass);
        if (!team_run(model->team, run_rank, model, err))
            return false;
        hand_out(pass, model->info.draft_block);
    }
    return true;
}
