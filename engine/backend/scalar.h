/* scalar.h: the per-row arithmetic that is too small to vectorise, shared by every back end. */
#pragma once

#include <math.h>
#include <string.h>

#include "engine/backend/ops.h"

#define HC_MIXES (STREAMS * (2 + STREAMS))

PORTABLE float scalar_sigmoid(float z)
{
    return 1 / (1 + expf(-z));
}

/* The router's score of a logit. */
PORTABLE float scalar_affinity(float z)
{
    return sqrtf(z > 20 ? z : log1pf(expf(z)));
}

/* A picked expert's part of the sum of their scores. */
PORTABLE float scalar_share(float affinity, float sum, float least_sum)
{
    return affinity / ((sum < least_sum ? least_sum : sum) + 1e-20f);
}

/* The comparisons let NaN through, where fminf would hide it. */
PORTABLE float scalar_swiglu(float gate, float up, float limit)
{
    if (limit > 0) {
        gate = gate > limit ? limit : gate;
        up = up > limit ? limit : up < -limit ? -limit : up;
    }
    return gate * scalar_sigmoid(gate) * up;
}

/* How much of Engram's value a stream takes, from its scaled agreement with the key. */
PORTABLE float scalar_engram_gate(float agreement)
{
    float root = sqrtf(fabsf(agreement) < 1e-6f ? 1e-6f : fabsf(agreement)); /* fmaxf would hide a NaN */

    return scalar_sigmoid(agreement < 0 ? -root : root);
}

/* Divides each row of `comb`, or each column, by its sum. */
PORTABLE void scalar_balance(float comb[STREAMS][STREAMS], bool by_row, float eps)
{
    for (int line = 0; line < STREAMS; line++) {
        float sum = eps;

        for (int k = 0; k < STREAMS; k++)
            sum += by_row ? comb[line][k] : comb[k][line];
        for (int k = 0; k < STREAMS; k++)
            *(by_row ? &comb[line][k] : &comb[k][line]) /= sum;
    }
}

/* From m = fn · rms(X): two sigmoids, and a softmax that Sinkhorn's iteration makes doubly stochastic. */
PORTABLE struct hc_mix scalar_hc_mix(const float m[HC_MIXES], const struct hc_weights *w)
{
    struct hc_mix mix;

    memset(&mix, 0, sizeof mix);
    for (int i = 0; i < STREAMS; i++)
        mix.pre[i] = scalar_sigmoid(w->scale[0] * m[i] + w->base[i]) + w->eps;
    if (w->fn.rows == STREAMS)
        return mix;
    for (int i = 0; i < STREAMS; i++) {
        const int first = (2 + i) * STREAMS;
        float best = -INFINITY, sum = 0;

        mix.post[i] = 2 * scalar_sigmoid(w->scale[1] * m[STREAMS + i] + w->base[STREAMS + i]);
        for (int j = 0; j < STREAMS; j++)
            best = fmaxf(best, mix.comb[i][j] = w->scale[2] * m[first + j] + w->base[first + j]);
        for (int j = 0; j < STREAMS; j++)
            sum += mix.comb[i][j] = expf(mix.comb[i][j] - best);
        for (int j = 0; j < STREAMS; j++)
            mix.comb[i][j] = mix.comb[i][j] / sum + w->eps;
    }
    scalar_balance(mix.comb, false, w->eps);
    for (int round = 1; round < w->sinkhorn_iterations; round++) {
        scalar_balance(mix.comb, true, w->eps);
        scalar_balance(mix.comb, false, w->eps);
    }
    return mix;
}

/* ---- Pooling */

/* The scores of one position, or its values. */
PORTABLE int pooling_columns(const struct pooling *p)
{
    return p->overlaps ? 2 * p->width : p->width;
}

/* Where a position of the row's sequence is pending. */
PORTABLE float *pending_at(const struct store *pending, const struct row *row, int position)
{
    const int back = row->position - position;
    char *ring = pending->base + (size_t)row->slot * pending->stride;

    if (back < row->n_spilled)
        return (float *)(pending->spill + (size_t)(row->spill_row - back) * (size_t)pending->row_bytes);
    return (float *)(ring + (size_t)(position % pending->ring_rows) * (size_t)pending->row_bytes);
}

struct pool_member {
    float score, value;
};

/* Of the group that ends with the row. */
PORTABLE struct pool_member pool_member_at(const struct pooling *p, const struct store *pending, const struct row *row,
                                           int position, int channel)
{
    const int columns = pooling_columns(p),
              column = channel + (row->position - position < p->ratio ? columns - p->width : 0);
    const float *kept = pending_at(pending, row, position);
    struct pool_member member = { kept[column], kept[columns + column] };

    if (p->bias)
        member.score += p->bias[(position & (p->ratio - 1)) * columns + column];
    return member;
}

PORTABLE int pool_first_member(const struct pooling *p, const struct row *row)
{
    return row->position + 1 - (p->overlaps && row->position >= p->ratio ? 2 : 1) * p->ratio;
}
