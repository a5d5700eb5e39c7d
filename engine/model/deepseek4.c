/* The forward pass of DeepSeek-V4. `v` is the network, `n` its core, `w` a layer, and `s` an op's rows. */
#include "engine/model/deepseek4.h"

/* From a = kv · x and b = gate · x: for each finished group, rope(norm(sum of softmax(b + ape) a)). */
static void compress(const struct step *s, const struct deepseek4 *v, const struct pooler *p)
{
    const bool is_fine = p->ratio == FINE_RATIO;
    const struct pooling groups = {
        .width = p->width,
        .ratio = p->ratio,
        .overlaps = is_fine,
        .values = v->a,
        .scores = v->b,
        .bias = p->ape,
        .pending = &p->pending,
    };
    const struct heads row = deepseek_rotated(1, p->width, p->norm, is_fine ? &v->fine_start : &v->coarse_start);

    s->op->pool(s, v->a, &groups);
    s->op->remember(s, &p->history, v->a, &row);
}

/* All that later tokens need from this layer: its window, its rows and their index keys. */
static void write_state(const struct step *s, const struct deepseek4 *v, int l, struct source x)
{
    const struct layer *w = &v->core.layers[l];
    const struct pooler *rows = &v->poolers[l].rows, *keys = &v->poolers[l].index_keys;
    const struct product for_rows[] = { { .out = v->a, .weight = &rows->kv }, { .out = v->b, .weight = &rows->gate } };
    const struct product for_keys[] = { { .out = v->a, .weight = &keys->kv }, { .out = v->b, .weight = &keys->gate } };

    deepseek_begin_attention(s, &v->core, w, x, for_rows, w->ratio ? 2 : 0);
    if (w->ratio)
        compress(s, v, rows);
    if (w->selector) {
        s->op->project(s, for_keys, 2, x.x);
        compress(s, v, keys);
    }
}

/* Each sublayer leaves its output in y. The next one writes that to the streams with the mix of the one before it,
 * makes its own mix, and reads the streams with that. The first has no `last` mix, and writes nothing. */
static struct crossing cross(const struct deepseek *n, const struct hc_mix *last, const struct hc_weights *hc,
                             struct hc_mix *own)
{
    return (struct crossing){ .y = last ? n->y : NULL, .last = last, .weights = hc, .next = own, .undelayed = true };
}

static void layer(const struct batch *batch, const void *network, int l)
{
    const struct step entering = batch_rows(batch, batch->entering[l]), s = batch_rows(batch, batch->entering[l + 1]);
    const struct deepseek4 *v = network;
    const struct deepseek *n = &v->core;
    const struct layer *w = &n->layers[l];
    const struct crossing to_attention = cross(n, l ? n->ffn_mix : NULL, &w->attn_hc, n->attn_mix);
    const struct crossing to_experts = cross(n, n->attn_mix, &w->ffn_hc, n->ffn_mix);

    write_state(&entering, v, l, deepseek_streams(n, w->attn_norm, &to_attention));
    deepseek_attention(&s, n, w);
    deepseek_experts(&s, n, w, deepseek_streams(n, w->ffn_norm, &to_experts));
}

static void head(const struct batch *batch, const void *network)
{
    const struct deepseek4 *v = network;
    const struct deepseek *n = &v->core;
    const struct crossing to_head = cross(n, n->ffn_mix, &v->head_hc, n->attn_mix);

    deepseek_head(batch, n, &to_head);
}

const struct architecture deepseek4_architecture = { "deepseek4", deepseek4_read, deepseek_embed, layer, head };
