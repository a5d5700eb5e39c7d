/* DeepSeek-V4 as llama.cpp and unsloth store it: its layer schedule, and the tensors that are its own. */
#include <stdio.h>
#include <string.h>

#include "engine/model/deepseek4.h"

#define RATIOS "attention.compress_ratios"
#define LEAST_SCORE_SUM 0x1p-14f /* as in llama.cpp: the smallest normal F16 */
#define NO_PACKED_FORM STORE_F16 /* no scaled type, so the plan refuses --kv packed */

/* False if the keys do not say which tensors each layer has. */
static bool read_schedule(struct deepseek *n, struct reader *r)
{
    const int64_t *ratios = read_ints(r, RATIOS, (size_t)n->n_layers, 0, INT32_MAX);

    for (int l = 0; ratios && l < n->n_layers; l++) {
        const int ratio = (int)ratios[l];

        if (!read_require(r, ratio == 0 || ratio == FINE_RATIO || ratio == COARSE_RATIO, RATIOS,
                          "has %d for layer %d, and must have 0, %d or %d", ratio, l, FINE_RATIO, COARSE_RATIO))
            return false;
        n->layers[l].ratio = ratio;
    }
    return ratios && n->n_layers > 0;
}

static void read_pooler(const struct deepseek *n, struct reader *r, struct pooler *p, const char *name, int width)
{
    const int ratio = n->layers[r->layer].ratio, columns = ratio == FINE_RATIO ? 2 * width : width;
    char tensor[64];

    p->width = width;
    p->ratio = ratio;
    snprintf(tensor, sizeof tensor, "%s_kv.weight", name);
    read_matrix(r, &p->kv, tensor, n->width, columns);
    snprintf(tensor, sizeof tensor, "%s_gate.weight", name);
    read_matrix(r, &p->gate, tensor, n->width, columns);
    snprintf(tensor, sizeof tensor, "%s_ape.weight", name);
    read_vector(r, &p->ape, tensor, columns, ratio);
    snprintf(tensor, sizeof tensor, "%s_norm.weight", name);
    read_norm(r, &p->norm, tensor, width, n->eps);
    declare_pending(r, &p->pending, width, ratio, ratio == FINE_RATIO);
    declare_history(r, &p->history, (struct row_shape){ 1, width, NO_PACKED_FORM }, ratio);
}

/* ---- Hash routing: in the first layers, a table in the file gives each token its experts */

struct expert_table {
    const char *rows;
    int used, experts;
};

/* selectors_check has refused a table with anything but experts in it, but the file could change since. */
static void feed_experts(const void *source, float *out, const int32_t *tokens, int position)
{
    const struct expert_table *table = source;

    for (size_t k = 0; k < (size_t)table->used; k++) {
        uint32_t expert;

        memcpy(&expert, table->rows + ((size_t)tokens[position] * table->used + k) * sizeof expert, sizeof expert);
        expert %= (uint32_t)table->experts;
        memcpy(out + k, &expert, sizeof expert);
    }
}

static void read_expert_table(struct reader *r, struct router *router)
{
    const struct expert_table table = { read_integers(r, "ffn_gate_tid2eid.weight", router->used,
                                                      r->model->info.vocabulary),
                                        router->used, router->experts };
    const void *source = arena_copy(&r->model->arena, &table, 1, sizeof table);

    declare_input(r, &router->given, (struct feed){ feed_experts, NULL, source, (size_t)router->used });
}

/* ---- The whole */

static void read_layer(struct deepseek4 *v, struct reader *r, bool is_hashed)
{
    struct deepseek *n = &v->core;
    struct layer *w = &n->layers[r->layer];
    struct poolers *own = &v->poolers[r->layer];

    w->history = w->ratio ? &own->rows.history : NULL;
    w->reads_all = w->ratio == COARSE_RATIO;
    if (w->ratio == FINE_RATIO)
        w->selector = arena_copy(&r->model->arena, &(struct selector){ .keys = &own->index_keys.history }, 1,
                                 sizeof *w->selector);
    deepseek_read_attention(n, r, NO_PACKED_FORM);
    if (w->ratio)
        read_pooler(n, r, &own->rows, "attn_compressor", n->head_dim);
    if (w->selector)
        read_pooler(n, r, &own->index_keys, "indexer_compressor", n->indexer.dim);
    deepseek_read_experts(n, r);
    if (is_hashed)
        read_expert_table(r, &w->router);
    else
        read_vector(r, &w->router.bias, "exp_probs_b.bias", w->router.experts, 1);
}

static void declare_arrays(struct deepseek4 *v, struct reader *r)
{
    struct deepseek *n = &v->core;
    const size_t columns = 2 * (size_t)MAX(n->head_dim, n->indexer.dim);

    deepseek_declare_arrays(n, r);
    declare_array(r, &v->a, columns, sizeof *v->a);
    declare_array(r, &v->b, columns, sizeof *v->b);
    declare_array(r, &n->chosen, (size_t)n->indexer.top_k, sizeof *n->chosen);
    rotary_declare_lagged(r, &v->fine_start, &n->yarn, FINE_RATIO - 1);
    rotary_declare_lagged(r, &v->coarse_start, &n->yarn, COARSE_RATIO - 1);
}

void *deepseek4_read(struct model *model, struct reader *r)
{
    struct deepseek4 *v = arena_alloc(&model->arena, 1, sizeof *v);
    struct deepseek *n = &v->core;

    n->n_layers = model->info.layers;
    n->width = model->info.width;
    v->poolers = arena_alloc(&model->arena, (size_t)n->n_layers, sizeof *v->poolers);
    deepseek_read_keys(n, r);
    deepseek_read_ends(n, r);
    deepseek_read_hc(n, r, &v->head_hc, "output_hc", STREAMS);
    n->alike.router.least_sum = LEAST_SCORE_SUM;
    n->query_norm = (struct norm){ .eps = n->eps, .bare = true };
    const int n_hashed = read_int(r, "hash_layer_count", REQUIRED, 0, MAX_LAYERS);
    const bool has_schedule = read_schedule(n, r);

    model->info.no_replay = "its upper layers write history too, so none can be skipped";
    for (r->layer = 0; r->layer < n->n_layers; r->layer++)
        read_layer(v, r, r->layer < n_hashed);
    if (has_schedule)
        read_refuse_the_rest(r);
    declare_arrays(v, r);
    return v;
}
