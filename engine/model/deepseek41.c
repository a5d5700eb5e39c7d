/* The forward pass of DeepSeek-V4.1. `v` is the network, `n` its core, `w` a layer, and `s` an op's rows. */
#include "engine/model/dspark.h"

/* Adds what the token's n-grams look up, to each stream as far as it agrees with that stream's key. That comes
 * between the crossing's write and its read. */
static void engram(const struct step *s, const struct deepseek41 *v, const struct additions *a,
                   struct crossing *crossing)
{
    const struct deepseek *n = &v->core;

    if (crossing->y)
        s->op->hc_write(s, n->X, crossing->y, n->width, crossing->last);
    crossing->y = NULL;
    project(s, v->engram_u, &a->engram_kv, a->engram->rows);
    s->op->engram_add(s, n->X, v->engram_u, a->engram_gate, n->width, n->eps);
}

/* Appends a row and its index key to the history for each finished group, rotated by the group's first position. */
static void compress(const struct step *s, const struct deepseek41 *v, const struct compressor *c, int ratio)
{
    const struct deepseek *n = &v->core;
    const struct rotary *start = ratio > 1 ? &v->yarn_group_start : &n->yarn;
    const struct heads row = deepseek_rotated(1, n->head_dim, unnormalised, start);
    const struct heads key = deepseek_rotated(1, n->indexer.dim, c->index_norm, start);
    const struct pooling groups = { n->head_dim, ratio, .values = v->z, .scores = v->z_score, .pending = &c->pending };
    const struct source z = { .x = v->z, .X = v->z, .width = n->head_dim, .norm = c->norm };

    if (ratio > 1)
        s->op->pool(s, v->z, &groups);
    s->op->read_project(s, &(struct product){ .out = v->index_key, .weight = &c->index_key }, 1, &z);
    s->op->remember(s, &c->index_keys, v->index_key, &key);
    s->op->remember(s, &c->rows, v->z, &row);
}

/* All that later tokens need from this layer. */
static void write_state(const struct step *s, const struct deepseek41 *v, int l, struct source x)
{
    const struct layer *w = &v->core.layers[l];
    const struct compressor *c = v->additions[l].compressor;

    if (!c) {
        deepseek_begin_attention(s, &v->core, w, x, NULL, 0);
        return;
    }
    const struct product inputs[] = { { .out = v->z, .weight = &c->kv }, { .out = v->z_score, .weight = &c->gate } };
    deepseek_begin_attention(s, &v->core, w, x, inputs, w->ratio > 1 ? 2 : 1);
    compress(s, v, c, w->ratio);
}

/* Each sublayer leaves its output in y. The next one writes that to the streams and reads them, both with the mix of
 * the one before it, and makes its own mix. */
void deepseek41_enter_layer(const struct step *s, const struct deepseek41 *v, int l)
{
    const struct deepseek *n = &v->core;
    const struct layer *w = &n->layers[l];
    struct crossing to_attention = {
        .y = l ? n->y : NULL, .last = l ? n->ffn_mix : NULL, .weights = &w->attn_hc, .next = n->attn_mix
    };

    if (v->additions[l].engram)
        engram(s, v, &v->additions[l], &to_attention);
    write_state(s, v, l, deepseek_streams(n, w->attn_norm, &to_attention));
}

void deepseek41_finish_layer(const struct step *s, const struct deepseek41 *v, int l)
{
    const struct deepseek *n = &v->core;
    const struct layer *w = &n->layers[l];
    const struct crossing to_experts = { .y = n->y, .last = n->attn_mix, .weights = &w->ffn_hc, .next = n->ffn_mix };

    deepseek_attention(s, n, w);
    deepseek_experts(s, n, w, deepseek_streams(n, w->ffn_norm, &to_experts));
}

static void layer(const struct batch *batch, const void *network, int l)
{
    const struct step entering = batch_rows(batch, batch->entering[l]), s = batch_rows(batch, batch->entering[l + 1]);
    const struct deepseek41 *v = network;

    deepseek41_enter_layer(&entering, v, l);
    if (v->drafter)
        dspark_observe(batch, v, l);
    deepseek41_finish_layer(&s, v, l);
}

static void head(const struct batch *batch, const void *network)
{
    const struct deepseek *n = network;

    deepseek_head(batch, n, &(struct crossing){ .y = n->y, .last = n->ffn_mix });
}

const struct architecture deepseek41_architecture = { "deepseek41", deepseek41_read, deepseek_embed, layer, head };
