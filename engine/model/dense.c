/* Llama, Qwen2 and Qwen3: one dense transformer. They differ in how pairs are rotated and in which biases and norms
 * they have. T rows, D width, H query heads and Hk key heads of Dh values. */
#include <math.h>

#include "engine/model/rotary.h"

enum { Q, K, V, N_INPUTS };

struct dense_layer {
    struct norm attn_norm, q_norm, k_norm, ffn_norm;
    struct weight inputs[N_INPUTS], output;
    const float *biases[N_INPUTS], *output_bias;
    struct store keys, values;
    struct ffn ffn;
    struct share kv_heads, ffn_width; /* this rank's */
};

struct dense {
    int n_layers, width, heads, kv_heads, head_dim, ffn_width;
    int most_kv_heads; /* that this rank has of a layer */
    float eps;
    struct rotary rotary;
    bool rotates_halves;

    struct weight embedding, head;
    struct norm head_norm;
    struct dense_layer *layers;

    float *X, *x;         /* [T, D]: the residual stream, and a sublayer's input */
    float *qkv[N_INPUTS]; /* [T, H, Dh], then [T, Hk, Dh] twice */
    float *o;             /* [T, H, Dh] */
};

/* ---- The forward pass */

static struct heads rotated(const struct dense *n, int count, struct norm norm)
{
    return (struct heads){
        count, n->head_dim, norm, { .turns = n->rotary.turns, .pairs = n->rotary.pairs, .halves = n->rotates_halves }
    };
}

static struct source normalised(const struct dense *n, struct norm norm)
{
    return (struct source){ .x = n->x, .X = n->X, .width = n->width, .norm = norm };
}

/* Of the ranks that share a sublayer, one adds its part to the stream and has the bias. The others put theirs in its
 * place, so that the sum over the ranks is the new stream. */
static bool keeps_stream(struct share share)
{
    return share.first == 0 && share.n;
}

static void write_state(const struct step *s, const struct dense *n, const struct dense_layer *w)
{
    const struct heads keys = rotated(n, w->kv_heads.n, w->k_norm),
                       values = { .count = w->kv_heads.n, .dim = n->head_dim };
    const struct source x = normalised(n, w->attn_norm);
    struct product products[N_INPUTS];

    for (int i = 0; i < N_INPUTS; i++)
        products[i] = (struct product){ .out = n->qkv[i], .weight = &w->inputs[i], .bias = w->biases[i] };
    s->op->read_project(s, products, N_INPUTS, &x);
    s->op->remember(s, &w->keys, n->qkv[K], &keys);
    s->op->remember(s, &w->values, n->qkv[V], &values);
}

static void add_attention(const struct step *s, const struct dense *n, const struct dense_layer *w)
{
    const int n_heads = n->heads / n->kv_heads * w->kv_heads.n;
    const bool add = keeps_stream(w->kv_heads);
    const struct attention_layer heads = {
        .q = n->qkv[Q],
        .o = n->o,
        .queries = rotated(n, n_heads, w->q_norm),
        .over = { n_heads, w->kv_heads.n, n->head_dim, .keys = &w->keys, .values = &w->values },
    };

    s->op->attend_project(s, &(struct product){ n->X, &w->output, add ? w->output_bias : NULL, add }, &heads);
}

static void add_ffn(const struct step *s, const struct dense *n, const struct dense_layer *w)
{
    const struct source x = normalised(n, w->ffn_norm);

    s->op->read_mixture(s, n->X, keeps_stream(w->ffn_width), &(struct mixture){ .shared = &w->ffn }, &x);
}

static void embed(const struct batch *batch, const void *network)
{
    const struct step s = batch_rows(batch, batch->entering[0]);
    const struct dense *n = network;

    s.op->embed(&s, n->X, &n->embedding, 1);
}

static void layer(const struct batch *batch, const void *network, int l)
{
    const struct step entering = batch_rows(batch, batch->entering[l]), s = batch_rows(batch, batch->entering[l + 1]);
    const struct dense *n = network;
    const struct dense_layer *w = &n->layers[l];

    if (w->kv_heads.n) {
        write_state(&entering, n, w);
        add_attention(&s, n, w);
    }
    all_reduce(&s, n->X, n->width, w->kv_heads.n);
    if (w->ffn_width.n)
        add_ffn(&s, n, w);
    all_reduce(&s, n->X, n->width, w->ffn_width.n);
}

static void head(const struct batch *batch, const void *network)
{
    const struct step s = batch_rows(batch, batch->n_draws);
    const struct dense *n = network;
    const struct source x = normalised(n, n->head_norm);

    s.op->read_project(&s, &(struct product){ .out = batch->logits, .weight = &n->head }, 1, &x);
}

/* ---- The file */

struct variant {
    bool rotates_halves, needs_biases, normalises_heads;
};

static void read_keys(struct dense *n, struct reader *r)
{
    n->eps = read_float(r, "attention.layer_norm_rms_epsilon", REQUIRED);
    n->ffn_width = read_int(r, "feed_forward_length", REQUIRED, 1, 1 << 20);
    n->heads = read_int(r, "attention.head_count", REQUIRED, 1, 1024);
    n->kv_heads = read_int(r, "attention.head_count_kv", n->heads, 1, 1024);
    n->head_dim = read_int(r, "attention.key_length", n->heads ? MIN(n->width / n->heads, 4096) : 0, 2, 4096);
    if (n->head_dim)
        read_int(r, "attention.value_length", n->head_dim, n->head_dim, n->head_dim);
    read_require(r, n->head_dim || !n->heads || n->width >= n->heads || !n->width, "attention.head_count",
                 "is more than the width");
    read_require(r, !n->kv_heads || n->heads % n->kv_heads == 0, "attention.head_count_kv",
                 "does not divide the %d heads", n->heads);
    read_int(r, "expert_count", 0, 0, 0);
}

static void read_rotary(struct dense *n, struct reader *r)
{
    int pairs = read_int(r, "rope.dimension_count", n->head_dim, 2, n->head_dim ? n->head_dim : 4096) / 2;
    double base = rotary_read_base(r, "rope.freq_base", 10000);

    rotary_declare(r, &n->rotary, pairs, base);
    n->rotary.magnitude =
        (1 + 0.1 * log(rotary_read_scaling(&n->rotary, r, base))) * read_float(r, "rope.scaling.attn_factor", 1);
    if (!read_peek(r, "rope_freqs.weight"))
        return;

    /* Llama 3 stores a divisor for each frequency. */
    const struct gguf_tensor *stored = read_tensor(r, "rope_freqs.weight", pairs, 1, 1);
    if (stored && stored->data && pairs) {
        float *divisors = arena_alloc(&r->model->arena, (size_t)pairs, sizeof *divisors);

        quant_decode(divisors, stored->type, stored->data, (size_t)pairs);
        for (int i = 0; i < pairs; i++)
            n->rotary.frequencies[i] /= divisors[i];
    }
}

static int input_width(const struct dense *n, int input)
{
    return (input == Q ? n->heads : n->kv_heads) * n->head_dim;
}

static void read_layer(const struct dense *n, struct reader *r, struct dense_layer *w, struct variant variant)
{
    static const char *const weights[] = { "attn_q.weight", "attn_k.weight", "attn_v.weight" };
    static const char *const biases[] = { "attn_q.bias", "attn_k.bias", "attn_v.bias" };
    const struct row_shape row = { .heads = n->kv_heads, .dim = n->head_dim };

    read_norm(r, &w->attn_norm, "attn_norm.weight", n->width, n->eps);
    for (int i = 0; i < N_INPUTS; i++) {
        read_matrix(r, &w->inputs[i], weights[i], n->width, input_width(n, i));
        if (variant.needs_biases || read_peek(r, biases[i]))
            read_vector(r, &w->biases[i], biases[i], input_width(n, i), 1);
    }
    if (variant.normalises_heads) {
        read_norm(r, &w->q_norm, "attn_q_norm.weight", n->head_dim, n->eps);
        read_norm(r, &w->k_norm, "attn_k_norm.weight", n->head_dim, n->eps);
    }
    read_matrix(r, &w->output, "attn_output.weight", input_width(n, Q), n->width);
    if (read_peek(r, "attn_output.bias"))
        read_vector(r, &w->output_bias, "attn_output.bias", n->width, 1);
    read_norm(r, &w->ffn_norm, "ffn_norm.weight", n->width, n->eps);
    read_matrix(r, &w->ffn.gate, "ffn_gate.weight", n->width, n->ffn_width);
    read_matrix(r, &w->ffn.up, "ffn_up.weight", n->width, n->ffn_width);
    read_matrix(r, &w->ffn.down, "ffn_down.weight", n->ffn_width, n->width);
    declare_history(r, &w->keys, row, 1);
    declare_history(r, &w->values, row, 1);
}

/* Attention by key head, with the query heads that read it. */
static void split_layer(struct dense *n, struct reader *r, struct dense_layer *w)
{
    w->kv_heads = split_units(r, n->kv_heads, &w->output);
    for (int i = 0; i < N_INPUTS; i++) {
        split_rows(r, &w->inputs[i], w->kv_heads);
        split_vector(r, &w->biases[i], w->kv_heads);
    }
    split_heads(r, &w->keys, w->kv_heads);
    split_heads(r, &w->values, w->kv_heads);
    split_columns(r, &w->output, w->kv_heads);
    n->most_kv_heads = MAX(n->most_kv_heads, w->kv_heads.n);
    w->ffn_width = split_ffn(r, &w->ffn);
}

static size_t own_width(const struct dense *n, int input)
{
    return (size_t)input_width(n, input) / MAX(n->kv_heads, 1) * n->most_kv_heads;
}

static void *read_dense(struct model *model, struct reader *r, struct variant variant)
{
    struct dense *n = arena_alloc(&model->arena, 1, sizeof *n);

    n->n_layers = model->info.layers;
    n->width = model->info.width;
    n->rotates_halves = variant.rotates_halves;
    n->layers = arena_alloc(&model->arena, (size_t)n->n_layers, sizeof *n->layers);
    read_keys(n, r);
    read_rotary(n, r);
    read_ends(r, &n->embedding, &n->head, true);
    read_norm(r, &n->head_norm, "output_norm.weight", n->width, n->eps);
    for (r->layer = 0; r->layer < n->n_layers; r->layer++) {
        read_layer(n, r, &n->layers[r->layer], variant);
        split_layer(n, r, &n->layers[r->layer]);
    }
    if (n->n_layers)
        read_refuse_the_rest(r);

    declare_carried(r, &n->X, (size_t)n->width, sizeof(float));
    declare_array(r, &n->x, (size_t)n->width, sizeof(float));
    for (int i = 0; i < N_INPUTS; i++)
        declare_array(r, &n->qkv[i], own_width(n, i), sizeof(float));
    declare_array(r, &n->o, own_width(n, Q), sizeof(float));
    return n;
}

static void *read_llama(struct model *model, struct reader *r)
{
    return read_dense(model, r, (struct variant){ 0 });
}

static void *read_qwen2(struct model *model, struct reader *r)
{
    return read_dense(model, r, (struct variant){ .rotates_halves = true, .needs_biases = true });
}

static void *read_qwen3(struct model *model, struct reader *r)
{
    return read_dense(model, r, (struct variant){ .rotates_halves = true, .normalises_heads = true });
}

const struct architecture llama_architecture = { "llama", read_llama, embed, layer, head };
const struct architecture qwen2_architecture = { "qwen2", read_qwen2, embed, layer, head };
const struct architecture qwen3_architecture = { "qwen3", read_qwen3, embed, layer, head };
