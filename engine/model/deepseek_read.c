/* The keys and tensors that DeepSeek's V4 and V4.1 share, as llama.cpp and unsloth store them. */
#include <stdio.h>

#include "engine/backend/scalar.h"
#include "engine/model/deepseek.h"

#define MAX_HEADS 1024
#define MAX_HEAD_DIM 4096
#define MAX_RANK (1 << 16)
#define GATING_SQRT_SOFTPLUS 4

static void read_attention_keys(struct deepseek *n, struct reader *r)
{
    n->eps = read_float(r, "attention.layer_norm_rms_epsilon", REQUIRED);
    n->heads = read_int(r, "attention.head_count", REQUIRED, 1, MAX_HEADS);
    n->head_dim = read_int(r, "attention.key_length", REQUIRED, 2, MAX_HEAD_DIM);
    n->q_rank = read_int(r, "attention.q_lora_rank", REQUIRED, 1, MAX_RANK);
    n->groups = read_int(r, "attention.output_group_count", REQUIRED, 1, MAX_HEADS);
    n->group_rank = read_int(r, "attention.output_lora_rank", REQUIRED, 1, MAX_RANK);
    n->window = read_int(r, "attention.sliding_window", REQUIRED, 1, 1 << 16);
    read_int(r, "attention.head_count_kv", 1, 1, 1);
    if (n->head_dim)
        read_int(r, "attention.value_length", n->head_dim, n->head_dim, n->head_dim);
    if (n->groups && !read_require(r, n->heads % n->groups == 0, "attention.output_group_count",
                                   "does not divide the %d heads", n->heads))
        n->groups = 0;
    n->group_heads = n->groups ? n->heads / n->groups : 0;
}

static void read_indexer_keys(struct deepseek *n, struct reader *r)
{
    n->indexer.heads = read_int(r, "attention.indexer.head_count", REQUIRED, 1, MAX_HEADS);
    n->indexer.dim = read_int(r, "attention.indexer.key_length", REQUIRED, 2, MAX_HEAD_DIM);
    n->indexer.top_k = read_int(r, "attention.indexer.top_k", REQUIRED, 1, 1 << 16);
}

static void read_rotary(struct deepseek *n, struct reader *r)
{
    int narrowest = n->head_dim && n->indexer.dim ? MIN(n->head_dim, n->indexer.dim) : MAX_HEAD_DIM;
    int dims = read_int(r, "rope.dimension_count", REQUIRED, 2, narrowest);
    double yarn_base = rotary_read_base(r, "attention.compress_rope_freq_base", REQUIRED);

    read_require(r, dims % 2 == 0, "rope.dimension_count", "is odd");
    rotary_declare(r, &n->plain, dims / 2, rotary_read_base(r, "rope.freq_base", 10000));
    rotary_declare(r, &n->yarn, dims / 2, yarn_base);
    rotary_read_scaling(&n->yarn, r, yarn_base); /* with no magnitude factor, unlike other models' YaRN */
}

static struct layer_keys read_layer_keys(const struct deepseek *n, struct reader *r)
{
    struct layer_keys c = { .hc.norm_eps = n->eps };

    read_int(r, "hyper_connection.count", REQUIRED, STREAMS, STREAMS);
    c.hc.sinkhorn_iterations = read_int(r, "hyper_connection.sinkhorn_iterations", REQUIRED, 1, 1000);
    c.hc.eps = read_float(r, "hyper_connection.epsilon", REQUIRED);

    read_int(r, "expert_gating_func", REQUIRED, GATING_SQRT_SOFTPLUS, GATING_SQRT_SOFTPLUS);
    c.router.experts = read_int(r, "expert_count", REQUIRED, 1, 4096);
    c.router.used = read_int(r, "expert_used_count", REQUIRED, 1, c.router.experts ? MIN(c.router.experts, 64) : 64);
    c.router.normalise = read_int(r, "expert_weights_norm", REQUIRED, 0, 1);
    c.router.scale = read_float(r, "expert_weights_scale", REQUIRED);
    c.expert_width = read_int(r, "expert_feed_forward_length", REQUIRED, 1, MAX_RANK);
    c.shared_width = c.expert_width * read_int(r, "expert_shared_count", 1, 1, 16);
    c.routed_limits = c.shared_limits = read_per_layer(r, "swiglu_clamp_exp", n->n_layers);
    if (read_value(r, "swiglu_clamp_shexp"))
        c.shared_limits = read_per_layer(r, "swiglu_clamp_shexp", n->n_layers);
    return c;
}

void deepseek_read_keys(struct deepseek *n, struct reader *r)
{
    n->layers = arena_alloc(&r->model->arena, (size_t)n->n_layers, sizeof *n->layers);
    read_attention_keys(n, r);
    n->alike = read_layer_keys(n, r);
}

void deepseek_read_ends(struct deepseek *n, struct reader *r)
{
    read_indexer_keys(n, r);
    read_rotary(n, r);
    read_ends(r, &n->embedding, &n->head, false);
    read_norm(r, &n->head_norm, "output_norm.weight", n->width, n->eps);
    r->model->info.window = n->window;
}

/* ---- Layers */

void deepseek_read_hc(const struct deepseek *n, struct reader *r, struct hc_weights *hc, const char *name, int n_mixes)
{
    char tensor[32];

    *hc = n->alike.hc;
    snprintf(tensor, sizeof tensor, "%s_fn.weight", name);
    read_matrix(r, &hc->fn, tensor, STREAMS * n->width, n_mixes);
    read_expect_f32(r, tensor);
    hc->fn.precise = true;
    snprintf(tensor, sizeof tensor, "%s_scale.weight", name);
    read_vector(r, &hc->scale, tensor, n_mixes == HC_MIXES ? 3 : 1, 1);
    read_expect_f32(r, tensor);
    snprintf(tensor, sizeof tensor, "%s_base.weight", name);
    read_vector(r, &hc->base, tensor, n_mixes, 1);
    read_expect_f32(r, tensor);
}

void deepseek_read_attention(struct deepseek *n, struct reader *r, enum store_type packed)
{
    struct layer *w = &n->layers[r->layer];
    int q_width = n->heads * n->head_dim;

    deepseek_read_hc(n, r, &w->attn_hc, "hc_attn", HC_MIXES);
    read_norm(r, &w->attn_norm, "attn_norm.weight", n->width, n->eps);
    read_matrix(r, &w->q_a, "attn_q_a.weight", n->width, n->q_rank);
    read_norm(r, &w->q_norm, "attn_q_a_norm.weight", n->q_rank, n->eps);
    read_matrix(r, &w->q_b, "attn_q_b.weight", n->q_rank, q_width);
    read_matrix(r, &w->kv, "attn_kv.weight", n->width, n->head_dim);
    read_norm(r, &w->kv_norm, "attn_kv_a_norm.weight", n->head_dim, n->eps);
    read_vector(r, &w->sinks, "attn_sinks.weight", n->heads, 1);
    read_grouped(r, &w->output_a, "attn_output_a.weight", n->group_heads * n->head_dim, n->group_rank, n->groups);
    read_matrix(r, &w->output_b, "attn_output_b.weight", n->groups * n->group_rank, n->width);
    declare_window(r, &w->window, (struct row_shape){ 1, n->head_dim, packed }, n->window);
    if (w->selector) {
        read_matrix(r, &w->selector->queries, "indexer.attn_q_b.weight", n->q_rank, n->indexer.heads * n->indexer.dim);
        read_matrix(r, &w->selector->gains, "indexer.proj.weight", n->width, n->indexer.heads);
    }
}

/* Experts by width, and attention by output group. The heaviest comes first, since its turns are the most even. */
static void split_layer(struct deepseek *n, struct reader *r, struct layer *w)
{
    split_ffn(r, &w->routed);
    split_ffn(r, &w->shared);

    const struct share groups = split_units(r, n->groups, &w->output_b);
    split_rows(r, &w->q_b, groups);
    split_vector(r, &w->sinks, groups);
    split_rows(r, &w->output_a, groups);
    split_columns(r, &w->output_b, groups);
    w->groups = groups.n;
    w->heads = groups.n * n->group_heads;
    n->most_groups = MAX(n->most_groups, groups.n);
}

void deepseek_read_experts(struct deepseek *n, struct reader *r)
{
    const struct layer_keys *c = &n->alike;
    struct layer *w = &n->layers[r->layer];
    int count = c->router.experts, used = c->router.used;

    deepseek_read_hc(n, r, &w->ffn_hc, "hc_ffn", HC_MIXES);
    read_norm(r, &w->ffn_norm, "ffn_norm.weight", n->width, n->eps);
    read_matrix(r, &w->router_logits, "ffn_gate_inp.weight", n->width, count);
    w->router_logits.precise = true;
    w->router = c->router;
    read_ignore(r, "exp_probs_b_vl.bias"); /* for image tokens */
    read_matrix(r, &w->shared.gate, "ffn_gate_shexp.weight", n->width, c->shared_width);
    read_matrix(r, &w->shared.up, "ffn_up_shexp.weight", n->width, c->shared_width);
    read_matrix(r, &w->shared.down, "ffn_down_shexp.weight", c->shared_width, n->width);
    read_experts(r, &w->routed.gate, "ffn_gate_exps.weight", n->width, c->expert_width, count, used);
    read_experts(r, &w->routed.up, "ffn_up_exps.weight", n->width, c->expert_width, count, used);
    read_experts(r, &w->routed.down, "ffn_down_exps.weight", c->expert_width, n->width, count, used);
    w->shared.limit = c->shared_limits[r->layer];
    w->routed.limit = c->routed_limits[r->layer];
    w->declared = declare_routed(r, &w->routed, used);
    split_layer(n, r, w);
}

void deepseek_declare_arrays(struct deepseek *n, struct reader *r)
{
    const struct router *router = &n->alike.router;
    const struct {
        float **array;
        int width;
    } floats[] = {
        { &n->x, n->width },
        { &n->qr, n->q_rank },
        { &n->q, n->most_groups * n->group_heads * n->head_dim },
        { &n->kv, n->head_dim },
        { &n->o, n->most_groups * n->group_heads * n->head_dim },
        { &n->o_low, n->most_groups * n->group_rank },
        { &n->index_queries, n->indexer.heads * n->indexer.dim },
        { &n->index_gains, n->indexer.heads },
        { &n->router_logits, router->experts },
        { &n->routes.gains, router->used },
    };

    for (size_t i = 0; i < COUNT(floats); i++)
        declare_array(r, floats[i].array, (size_t)floats[i].width, sizeof(float));
    declare_carried(r, &n->X, STREAMS * (size_t)n->width, sizeof *n->X);
    declare_carried(r, &n->y, (size_t)n->width, sizeof *n->y);
    declare_array(r, &n->attn_mix, 1, sizeof *n->attn_mix);
    declare_carried(r, &n->ffn_mix, 1, sizeof *n->ffn_mix);
    declare_array(r, &n->routes.experts, (size_t)router->used, sizeof *n->routes.experts);
    n->routes.used = router->used;
}
