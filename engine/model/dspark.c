/* The forward pass of DSpark. `d` is the drafter, `n` its stack of layers, and `s` the rows that an op works on. */
#include "engine/model/dspark.h"

#define WORDS(type) ((int)(sizeof(type) / sizeof(uint32_t)))

/* In a rehearsal, arrays have no memory yet. */
static void *skip(void *array, size_t n, size_t size)
{
    return array ? (char *)array + n * size : NULL;
}

/* ---- Context */

/* One vector, made of all the taps, gives every layer its row for this position. */
static void add_context(const struct step *s, const struct dspark *d, float *x)
{
    const struct deepseek *n = &d->stack.core;
    struct product products[DSPARK_MAX_LAYERS];

    project(s, x, &d->fc, d->tapped);
    for (int l = 0; l < n->n_layers; l++)
        products[l] = (struct product){ .out = d->context_kv[l], .weight = &n->layers[l].kv };
    s->op->read_project(s, products, n->n_layers, &(struct source){ x, x, n->width, .norm = d->context_norm });
    for (int l = 0; l < n->n_layers; l++) {
        const struct heads row = deepseek_rotated(1, n->head_dim, n->layers[l].kv_norm, &d->context_rotary);

        s->op->remember(s, &n->layers[l].window, d->context_kv[l], &row);
    }
}

/* The rows that reach the target's last layer are exactly those that a window can still need. The target has used up
 * its x. */
void dspark_observe(const struct batch *batch, const struct deepseek41 *target, int l)
{
    const int last = target->core.n_layers - 1, width = target->core.width;
    const struct step s = batch_rows(batch, batch->entering[last]);
    const struct dspark *d = target->drafter;

    for (int i = 0; i < d->n_taps; i++)
        if (d->taps[i] == l) {
            s.op->hc_read(&s, target->core.x, target->core.X, width, (const struct hc_mix *)d->even_mix, unnormalised);
            s.op->splice(&s, skip(d->tapped, (size_t)i * width, sizeof(float)), d->n_taps * width, target->core.x,
                         width, width);
        }
    if (l == last)
        add_context(&s, d, target->core.x);
}

/* ---- Drafting */

/* The block writes its own rows into the windows, after the context. The target's next pass writes over them. */
void dspark_forward(const struct step *s, const struct dspark *d, float *logits)
{
    const struct deepseek *n = &d->stack.core;
    const struct source x = { n->x, d->hidden, n->width, .norm = n->head_norm };
    struct step seeing_all = *s;

    seeing_all.rows = d->ends;
    s->op->embed(s, n->X, d->embedding, STREAMS);
    for (int l = 0; l < n->n_layers; l++) {
        deepseek41_enter_layer(s, &d->stack, l);
        deepseek41_finish_layer(&seeing_all, &d->stack, l);
    }
    s->op->hc_write(s, n->X, n->y, n->width, n->ffn_mix);
    s->op->hc_read(s, d->hidden, n->X, n->width, n->ffn_mix, unnormalised);
    if (d->head->rows)
        s->op->read_project(s, &(struct product){ .out = logits, .weight = d->head }, 1, &x);
}

/* The rows from `first` on hold the tokens before their own guesses. What they draw becomes the token of the next. */
static void markov_step(const struct step *all, const struct dspark *d, float *logits, size_t first)
{
    float *markov = skip(d->markov, first * d->markov_rank, sizeof *markov);
    struct drawn *drawn = skip(d->drawn, first, sizeof *drawn);
    struct step s = *all;

    s.n_rows = all->n_rows / d->block;
    s.rows = skip(d->rows, first, sizeof *d->rows);
    logits = skip(logits, first * d->vocabulary, sizeof *logits);
    s.op->embed(&s, markov, &d->markov_in, 1);
    s.op->project(&s, &(struct product){ .out = logits, .weight = &d->markov_out, .add = true }, 1, markov);
    s.op->sample(&s, drawn, logits, d->vocabulary, d->draws);
    if (first + s.n_rows < (size_t)all->n_rows) /* both begin with their token */
        s.op->splice(&s, skip(d->rows, first + s.n_rows, sizeof *d->rows), WORDS(struct row), drawn,
                     WORDS(struct drawn), 1);
}

void dspark_choose(const struct step *s, const struct dspark *d, float *logits)
{
    const int width = d->stack.core.width, rank = d->markov_rank;

    for (int i = 0; i < d->block; i++)
        markov_step(s, d, logits, (size_t)i * s->n_rows / d->block);
    s->op->splice(s, d->features, width + rank, d->hidden, width, width);
    s->op->splice(s, skip(d->features, (size_t)width, sizeof(float)), width + rank, d->markov, rank, rank);
    project(s, d->log_odds, &d->confidence, d->features);
}
