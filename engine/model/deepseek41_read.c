/* DeepSeek-V4.1 as llama.cpp and unsloth store it: its layer schedule, and the tensors that are its own. */
#include "engine/model/deepseek41.h"

#define KV_SOURCES "attention.kv_source_layers"
#define INDEX_SOURCES "attention.indexer.source_layers"
#define CANDIDATE_SOURCE "attention.indexer.candidate_source_layer"

/* ---- The schedule: which layers write history, which select from it, and which only read */

static bool read_layer_set(const struct deepseek *n, struct reader *r, const char *key, bool set[MAX_LAYERS])
{
    const struct gguf_value *value = read_value(r, key);
    size_t count = value ? value->count : 0;
    const int64_t *layers = read_ints(r, key, count, 0, MAX(n->n_layers, 1) - 1);

    for (size_t i = 0; layers && i < count; i++)
        set[layers[i]] = true;
    return layers != NULL;
}

static void link_history(struct layer *w, const struct compressor *source)
{
    w->history = &source->rows;
    if (w->selector)
        w->selector->keys = &source->index_keys;
}

static void link_layers(struct deepseek41 *v, struct reader *r, const bool writes[], const bool selects[], int picker)
{
    struct arena *arena = &r->model->arena;
    struct deepseek *n = &v->core;

    r->model->info.boundary = 0;
    for (int l = 0, source = -1, selector = -1; l < n->n_layers; l++) {
        struct layer *w = &n->layers[l];

        if (!w->ratio) {
            read_require(r, !writes[l] && !selects[l], writes[l] ? KV_SOURCES : INDEX_SOURCES,
                         "names layer %d, whose ratio is 0", l);
            continue;
        }
        if (writes[l]) {
            v->additions[l].compressor = arena_alloc(arena, 1, sizeof(struct compressor));
            r->model->info.boundary = source = l;
        }
        if (selects[l]) {
            w->selector = arena_alloc(arena, 1, sizeof *w->selector);
            w->selector->candidate_use = picker < 0 || l < picker ? CANDIDATES_NONE
                                         : l == picker            ? CANDIDATES_PICK
                                                                  : CANDIDATES_OBEY;
            read_require(r, w->selector->candidate_use != CANDIDATES_OBEY || w->ratio == n->layers[picker].ratio,
                         CANDIDATE_SOURCE, "has another ratio than the indexer of layer %d", l);
            selector = l;
        }
        if (read_require(r, source >= 0 && n->layers[source].ratio == w->ratio, KV_SOURCES,
                         "has no source of ratio %d for layer %d", w->ratio, l) &&
            read_require(r, selector >= source, INDEX_SOURCES, "has no indexer for layer %d", l))
            link_history(w, v->additions[source].compressor);
    }
}

/* False if the keys do not say which tensors each layer has. */
static bool read_schedule(struct deepseek41 *v, struct reader *r)
{
    struct deepseek *n = &v->core;
    const int64_t *ratios = read_ints(r, "attention.compress_ratios", (size_t)n->n_layers, 0, 2);
    bool writes[MAX_LAYERS] = { 0 }, selects[MAX_LAYERS] = { 0 };
    bool has_writers = read_layer_set(n, r, KV_SOURCES, writes),
         has_selectors = read_layer_set(n, r, INDEX_SOURCES, selects);
    int picker = read_int(r, CANDIDATE_SOURCE, -1, INT32_MIN, MAX(n->n_layers, 1) - 1);

    if (picker >= 0) {
        n->indexer.n_blocks = read_int(r, "attention.indexer.candidate_top_k_blocks", REQUIRED, 1, 1 << 16);
        n->indexer.block_size = read_int(r, "attention.indexer.candidate_block_size", REQUIRED, 1, 4096);
        read_require(r, selects[picker] || !has_selectors, CANDIDATE_SOURCE, "is not an indexer source");
    }
    if (!ratios || !has_writers || !has_selectors)
        return false;
    for (int l = 0; l < n->n_layers; l++)
        n->layers[l].ratio = (int)ratios[l];
    link_layers(v, r, writes, selects, picker);
    if (picker >= 0 && picker < r->model->info.boundary)
        r->model->info.boundary = n->n_layers - 1;
    return n->n_layers > 0;
}

/* ---- Tensors */

static void read_compressor(const struct deepseek *n, struct reader *r, struct compressor *c, int ratio)
{
    read_matrix(r, &c->kv, "attn_compressor_kv.weight", n->width, n->head_dim);
    if (ratio > 1) {
        read_matrix(r, &c->gate, "attn_compressor_gate.weight", n->width, n->head_dim);
        declare_pending(r, &c->pending, n->head_dim, ratio, false);
    }
    read_norm(r, &c->norm, "attn_compressor_norm.weight", n->head_dim, n->eps);
    read_matrix(r, &c->index_key, "indexer.attn_k.weight", n->head_dim, n->indexer.dim);
    read_norm(r, &c->index_norm, "indexer.k_norm.weight", n->indexer.dim, n->eps);
    declare_history(r, &c->rows, (struct row_shape){ 1, n->head_dim, STORE_FP4 }, ratio);
    declare_history(r, &c->index_keys, (struct row_shape){ 1, n->indexer.dim, STORE_MXFP4 }, ratio);
}

static void read_layer(struct deepseek41 *v, struct reader *r)
{
    struct deepseek *n = &v->core;
    struct layer *w = &n->layers[r->layer];
    struct additions *a = &v->additions[r->layer];

    if (a->engram) {
        read_matrix(r, &a->engram_kv, "engram_kv.weight", engram_width(a->engram), (STREAMS + 1) * n->width);
        read_vector(r, &a->engram_gate, "engram_gate.weight", n->width, STREAMS);
        read_expect_f32(r, "engram_gate.weight");
    }
    deepseek_read_attention(n, r, STORE_MXFP8);
    if (a->compressor)
        read_compressor(n, r, a->compressor, w->ratio);
    if (w->history)
        declare_reading(r, w->history);
    if (w->history && w->selector)
        declare_reading(r, w->selector->keys);
    deepseek_read_experts(n, r);
    read_vector(r, &w->router.bias, "exp_probs_b.bias", w->router.experts, 1);
}

static void read_keys(struct deepseek41 *v, struct reader *r)
{
    v->additions = arena_alloc(&r->model->arena, (size_t)v->core.n_layers, sizeof *v->additions);
    deepseek_read_keys(&v->core, r);
    v->core.alike.router.normalise &= v->core.alike.router.used > 1; /* a lone expert keeps its score */
    read_int(r, "hash_layer_count", 0, 0, 0);
}

static void declare_arrays(struct deepseek41 *v, struct reader *r)
{
    struct deepseek *n = &v->core;

    deepseek_declare_arrays(n, r);
    declare_array(r, &v->engram_u, (STREAMS + 1) * (size_t)n->width, sizeof(float));
    declare_array(r, &v->z, (size_t)n->head_dim, sizeof(float));
    declare_array(r, &v->z_score, (size_t)n->head_dim, sizeof(float));
    declare_array(r, &v->index_key, (size_t)n->indexer.dim, sizeof(float));
    declare_carried(r, &n->chosen, (size_t)n->indexer.top_k, sizeof *n->chosen);
    declare_carried(r, &n->indexer.candidates, (size_t)n->indexer.n_blocks, sizeof *n->indexer.candidates);
}

void deepseek41_read_stack(struct deepseek41 *v, struct reader *r)
{
    read_keys(v, r);
    for (r->layer = 0; r->layer < v->core.n_layers; r->layer++) {
        v->core.layers[r->layer].in_decoder = true; /* a row's floor is where its context starts */
        read_layer(v, r);
    }
    r->layer = -1;
    deepseek_declare_arrays(&v->core, r);
}

void *deepseek41_read(struct model *model, struct reader *r)
{
    struct deepseek41 *v = arena_alloc(&model->arena, 1, sizeof *v);
    struct deepseek *n = &v->core;
    const struct engram *engrams[MAX_LAYERS] = { 0 };

    n->n_layers = model->info.layers;
    n->width = model->info.width;
    read_keys(v, r);
    deepseek_read_ends(n, r);
    rotary_declare_lagged(r, &v->yarn_group_start, &n->yarn, 1);
    bool has_schedule = read_schedule(v, r);

    engram_read(r, engrams);
    for (int l = model->info.boundary + 1; l < n->n_layers; l++)
        if (engrams[l]) /* then more than windows sets the upper layers apart, and no short cut is taken */
            model->info.boundary = n->n_layers - 1;
    for (r->layer = 0; r->layer < n->n_layers; r->layer++) {
        v->additions[r->layer].engram = engrams[r->layer];
        n->layers[r->layer].in_decoder = r->layer >= model->info.boundary;
        read_layer(v, r);
    }
    if (has_schedule)
        read_refuse_the_rest(r);
    declare_arrays(v, r);
    return v;
}
