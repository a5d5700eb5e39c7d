#include "engine/plan/published.h"

#include <math.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/file.h"
#include "base/rng.h"
#include "engine/backend/scalar.h"
#include "engine/gguf/writer.h"

#define KEY(name) "deepseek41." name

enum {
    VOCABULARY = 129280,
    WIDTH = 5120,
    GROUP_HEADS = 8,
    HEAD_DIM = 512,
    Q_RANK = 1280,
    GROUPS = 8,
    O_RANK = 1024,
    INDEX_HEADS = 32,
    INDEX_DIM = 128,
    EXPERT_BLOCKS = 9,
    BLOCK_WIDTH = 256,
    ENGRAM_LAYERS = 2,
    NGRAM = 4,
    ENGRAM_HEADS = 8,
    ENGRAM_DIM = 256,
    ENGRAM_BUCKETS = 16000000,
    ENGRAM_LOOKUPS = (NGRAM - 1) * ENGRAM_HEADS,
};

const struct published_shape published_in_full = { "DeepSeek-V4.1-Flash UD-IQ2_XXS (built-in shapes)", PUBLISHED_LAYERS,
                                                   PUBLISHED_EXPERTS, ENGRAM_BUCKETS, .tp = 1 };

static const struct {
    const char *key;
    uint32_t value;
} counts[] = {
    { KEY("context_length"), 1 << 20 },
    { KEY("embedding_length"), WIDTH },
    { KEY("attention.head_count_kv"), 1 },
    { KEY("attention.key_length"), HEAD_DIM },
    { KEY("attention.value_length"), HEAD_DIM },
    { KEY("attention.q_lora_rank"), Q_RANK },
    { KEY("attention.sliding_window"), 128 },
    { KEY("attention.output_lora_rank"), O_RANK },
    { KEY("attention.indexer.head_count"), INDEX_HEADS },
    { KEY("attention.indexer.key_length"), INDEX_DIM },
    { KEY("attention.indexer.top_k"), 512 },
    { KEY("attention.indexer.candidate_top_k_blocks"), 2048 },
    { KEY("attention.indexer.candidate_block_size"), 8 },
    { KEY("rope.dimension_count"), 64 },
    { KEY("rope.scaling.original_context_length"), 65536 },
    { KEY("expert_used_count"), PUBLISHED_EXPERTS_USED },
    { KEY("expert_gating_func"), 4 },
    { KEY("expert_shared_count"), 1 },
    { KEY("hyper_connection.count"), STREAMS },
    { KEY("hyper_connection.sinkhorn_iterations"), 20 },
    { KEY("hash_layer_count"), 0 },
    { KEY("ple.ngram_size"), NGRAM },
    { KEY("ple.heads_per_ngram"), ENGRAM_HEADS },
    { KEY("embedding_length_per_layer_input"), ENGRAM_DIM },
    { KEY("engram.pad_token_id"), 2 },
};

static const struct {
    const char *key;
    float value;
} factors[] = {
    { KEY("attention.layer_norm_rms_epsilon"), 1e-20f },
    { KEY("attention.compress_rope_freq_base"), 160000 },
    { KEY("rope.freq_base"), 10000 },
    { KEY("rope.scaling.factor"), 16 },
    { KEY("rope.scaling.yarn_beta_fast"), 32 },
    { KEY("rope.scaling.yarn_beta_slow"), 1 },
    { KEY("expert_weights_scale"), 1.5f },
    { KEY("hyper_connection.epsilon"), 1e-6f },
};

/* The types of the published file, from each of these of its layers on. */
static const struct mix {
    int from;
    enum quant_type inward, down, attention, shared;
} mixes[] = {
    { 0, QUANT_IQ1_S, QUANT_Q2_K, QUANT_Q8_0, QUANT_Q8_0 },
    { 1, QUANT_IQ1_S, QUANT_IQ2_XS, QUANT_Q8_0, QUANT_Q8_0 },
    { 2, QUANT_IQ1_S, QUANT_IQ2_XXS, QUANT_Q8_0, QUANT_Q8_0 },
    { 5, QUANT_IQ1_S, QUANT_IQ2_XS, QUANT_Q8_0, QUANT_Q8_0 },
    { 10, QUANT_IQ2_XXS, QUANT_IQ2_S, QUANT_Q8_0, QUANT_Q8_0 },
    { 20, QUANT_IQ2_XXS, QUANT_IQ3_XXS, QUANT_Q8_0, QUANT_Q8_0 },
    { 25, QUANT_IQ2_S, QUANT_IQ3_XXS, QUANT_Q8_0, QUANT_Q8_0 },
    { 27, QUANT_IQ2_S, QUANT_IQ3_XXS, QUANT_Q6_K, QUANT_Q5_K },
    { 35, QUANT_IQ2_S, QUANT_IQ2_S, QUANT_Q6_K, QUANT_Q5_K },
};

struct layer_list {
    uint32_t layers[PUBLISHED_LAYERS];
    int n;
};

struct maker {
    const char *name;
    int layers, experts, buckets;
    int groups, expert_width, vocabulary;
    int32_t ratios[PUBLISHED_LAYERS];
    struct layer_list kv_sources, index_sources, engrams;
    struct gguf_writer writer;
    int layer; /* whose tensors are being declared; -1: the model's own */
    struct blank *blanks;
    size_t n_blanks, blanks_capacity;
};

/* ---- Metadata */

static void append(struct layer_list *list, int layer)
{
    list->layers[list->n++] = layer;
}

static bool holds(const struct layer_list *list, int layer)
{
    for (int i = 0; i < list->n; i++)
        if ((int)list->layers[i] == layer)
            return true;
    return false;
}

static void plan_layers(struct maker *m)
{
    int half = m->layers / 2;

    for (int layer = 2; layer < m->layers; layer++)
        m->ratios[layer] = layer < half ? 2 : 1;
    for (int layer = 2; layer < half; layer += MAX(2, (half - 2) / 3))
        append(&m->kv_sources, layer);
    append(&m->engrams, 1);
    append(&m->engrams, (int)m->kv_sources.layers[m->kv_sources.n - 1]);
    m->index_sources = m->kv_sources;
    append(&m->kv_sources, half);
    for (int layer = half; layer < m->layers; layer += MAX(2, (m->layers - half) / 5))
        append(&m->index_sources, layer);
}

static void put_geometry(struct maker *m)
{
    struct gguf_writer *w = &m->writer;
    float clamps[PUBLISHED_LAYERS];

    gguf_put_string(w, "general.architecture", STR("deepseek41"));
    gguf_put_string(w, "general.name", str_of(m->name));
    gguf_put_string(w, KEY("rope.scaling.type"), STR("yarn"));
    for (size_t i = 0; i < COUNT(counts); i++)
        gguf_put_u32(w, counts[i].key, counts[i].value);
    for (size_t i = 0; i < COUNT(factors); i++)
        gguf_put_f32(w, factors[i].key, factors[i].value);
    for (int layer = 0; layer < m->layers; layer++)
        clamps[layer] = 10;
    gguf_put_u32(w, KEY("block_count"), m->layers);
    gguf_put_u32(w, KEY("expert_count"), m->experts);
    gguf_put_u32(w, KEY("expert_feed_forward_length"), m->expert_width);
    gguf_put_u32(w, KEY("attention.head_count"), m->groups * GROUP_HEADS);
    gguf_put_u32(w, KEY("attention.output_group_count"), m->groups);
    gguf_put_bool(w, KEY("expert_weights_norm"), true);
    gguf_put_array(w, KEY("swiglu_clamp_exp"), GGUF_F32, clamps, m->layers);
    gguf_put_array(w, KEY("swiglu_clamp_shexp"), GGUF_F32, clamps, m->layers);
    gguf_put_array(w, KEY("attention.compress_ratios"), GGUF_I32, m->ratios, m->layers);
    gguf_put_array(w, KEY("attention.kv_source_layers"), GGUF_U32, m->kv_sources.layers, m->kv_sources.n);
    gguf_put_array(w, KEY("attention.indexer.source_layers"), GGUF_U32, m->index_sources.layers, m->index_sources.n);
    gguf_put_u32(w, KEY("attention.indexer.candidate_source_layer"), m->layers / 2);
}

static void put_engram(struct maker *m)
{
    struct gguf_writer *w = &m->writer;
    uint64_t multipliers[ENGRAM_LAYERS * NGRAM], sizes[ENGRAM_LAYERS * ENGRAM_LOOKUPS], offsets[COUNT(sizes)];
    int32_t *token_map = xcalloc(m->vocabulary, sizeof *token_map);

    for (size_t i = 0; i < COUNT(multipliers); i++)
        multipliers[i] = rng_mix(i + 1) >> 20 | 1;
    for (size_t i = 0; i < COUNT(sizes); i++) {
        sizes[i] = m->buckets;
        offsets[i] = i * m->buckets;
    }
    for (int token = 0; token < m->vocabulary; token++)
        token_map[token] = token;
    gguf_put_array(w, KEY("ple.layers"), GGUF_U32, m->engrams.layers, m->engrams.n);
    gguf_put_array(w, KEY("ple.layer_multipliers"), GGUF_U64, multipliers, COUNT(multipliers));
    gguf_put_array(w, KEY("ple.head_vocab_sizes"), GGUF_U64, sizes, COUNT(sizes));
    gguf_put_array(w, KEY("ple.head_offsets"), GGUF_U64, offsets, COUNT(offsets));
    gguf_put_array(w, KEY("engram.token_map"), GGUF_I32, token_map, m->vocabulary);
    free(token_map);
}

/* ---- Tensors */

/* The shape ends at its first 0. */
static void tensor(struct maker *m, const char *name, enum quant_type type, const uint64_t shape[3], float deviation,
                   float mean)
{
    char *full_name = m->layer < 0 ? xstrdup(name) : xasprintf("blk.%d.%s", m->layer, name);
    uint64_t n_values = 1;
    int n_dims = 0;

    while (n_dims < 3 && shape[n_dims])
        n_values *= shape[n_dims++];
    uint64_t offset = gguf_put_tensor(&m->writer, full_name, type, shape, n_dims);
    m->blanks = xgrow(m->blanks, &m->blanks_capacity, m->n_blanks + 1, sizeof *m->blanks);
    m->blanks[m->n_blanks++] = (struct blank){ type, offset, n_values, deviation, mean };
    free(full_name);
}

static void floats(struct maker *m, const char *name, int n, float deviation, float mean)
{
    tensor(m, name, QUANT_F32, (uint64_t[3]){ n }, deviation, mean);
}

static void norm(struct maker *m, const char *name, int n)
{
    floats(m, name, n, 0.2f, 1);
}

/* Inputs of deviation 1 give outputs of deviation `gain`. A count of 0 is a single matrix. */
static void matrices(struct maker *m, const char *name, enum quant_type type, int cols, int rows, int count, float gain)
{
    tensor(m, name, type, (uint64_t[3]){ cols, rows, count }, gain / sqrtf((float)cols), 0);
}

static void matrix(struct maker *m, const char *name, enum quant_type type, int cols, int rows, float gain)
{
    matrices(m, name, type, cols, rows, 0, gain);
}

static void put_attention(struct maker *m, enum quant_type type)
{
    matrix(m, "hc_attn_fn.weight", QUANT_F32, STREAMS * WIDTH, HC_MIXES, 1);
    floats(m, "hc_attn_base.weight", HC_MIXES, 1, 0);
    floats(m, "hc_attn_scale.weight", 3, 0.15f, 0.6f);
    norm(m, "attn_norm.weight", WIDTH);
    floats(m, "attn_sinks.weight", m->groups * GROUP_HEADS, 1, 6.7f);
    matrix(m, "attn_q_a.weight", type, WIDTH, Q_RANK, 1);
    norm(m, "attn_q_a_norm.weight", Q_RANK);
    matrix(m, "attn_q_b.weight", type, Q_RANK, m->groups * GROUP_HEADS * HEAD_DIM, 2.5f);
    matrix(m, "attn_kv.weight", type, WIDTH, HEAD_DIM, 1);
    norm(m, "attn_kv_a_norm.weight", HEAD_DIM);
    matrix(m, "attn_output_a.weight", type, GROUP_HEADS * HEAD_DIM, m->groups * O_RANK, 1);
    matrix(m, "attn_output_b.weight", type, m->groups * O_RANK, WIDTH, 0.7f);
}

static void put_experts(struct maker *m, const struct mix *mix)
{
    const float inward = 3, down = 0.4f / (inward * inward);

    matrix(m, "hc_ffn_fn.weight", QUANT_F32, STREAMS * WIDTH, HC_MIXES, 1);
    floats(m, "hc_ffn_base.weight", HC_MIXES, 1, 0);
    floats(m, "hc_ffn_scale.weight", 3, 0.15f, 0.6f);
    norm(m, "ffn_norm.weight", WIDTH);
    matrix(m, "ffn_gate_inp.weight", QUANT_F32, WIDTH, m->experts, 1.5f);
    floats(m, "exp_probs_b.bias", m->experts, 0.1f, 0);
    matrices(m, "ffn_gate_exps.weight", mix->inward, WIDTH, m->expert_width, m->experts, inward);
    matrices(m, "ffn_up_exps.weight", mix->inward, WIDTH, m->expert_width, m->experts, inward);
    matrices(m, "ffn_down_exps.weight", mix->down, m->expert_width, WIDTH, m->experts, down);
    matrix(m, "ffn_gate_shexp.weight", mix->shared, WIDTH, m->expert_width, inward);
    matrix(m, "ffn_up_shexp.weight", mix->shared, WIDTH, m->expert_width, inward);
    matrix(m, "ffn_down_shexp.weight", mix->shared, m->expert_width, WIDTH, down);
}

static void put_extras(struct maker *m)
{
    if (holds(&m->kv_sources, m->layer)) {
        matrix(m, "attn_compressor_kv.weight", QUANT_BF16, WIDTH, HEAD_DIM, 1);
        if (m->ratios[m->layer] > 1)
            matrix(m, "attn_compressor_gate.weight", QUANT_BF16, WIDTH, HEAD_DIM, 1.5f);
        norm(m, "attn_compressor_norm.weight", HEAD_DIM);
        matrix(m, "indexer.attn_k.weight", QUANT_BF16, HEAD_DIM, INDEX_DIM, 1);
        norm(m, "indexer.k_norm.weight", INDEX_DIM);
    }
    if (holds(&m->index_sources, m->layer)) {
        matrix(m, "indexer.attn_q_b.weight", QUANT_BF16, Q_RANK, INDEX_HEADS * INDEX_DIM, 1);
        matrix(m, "indexer.proj.weight", QUANT_BF16, WIDTH, INDEX_HEADS, 1);
    }
    if (holds(&m->engrams, m->layer)) {
        matrix(m, "engram_kv.weight", QUANT_Q6_K, ENGRAM_LOOKUPS * ENGRAM_DIM, (STREAMS + 1) * WIDTH, 1);
        tensor(m, "engram_gate.weight", QUANT_F32, (uint64_t[3]){ WIDTH, STREAMS }, 0.5f, 1);
    }
}

static void put_tensors(struct maker *m)
{
    const struct mix *mix = mixes;

    m->layer = -1;
    matrix(m, "output.weight", QUANT_Q6_K, WIDTH, m->vocabulary, 2);
    norm(m, "output_norm.weight", WIDTH);
    tensor(m, "token_embd.weight", QUANT_Q8_0, (uint64_t[3]){ WIDTH, m->vocabulary }, 1, 0);
    tensor(m, "per_layer_token_embd.weight", QUANT_Q5_K,
           (uint64_t[3]){ ENGRAM_DIM, ENGRAM_LAYERS * ENGRAM_LOOKUPS * (uint64_t)m->buckets }, 1, 0);
    for (m->layer = 0; m->layer < m->layers; m->layer++) {
        while (mix + 1 < mixes + COUNT(mixes) && mix[1].from <= m->layer * PUBLISHED_LAYERS / m->layers)
            mix++;
        put_attention(m, mix->attention);
        put_experts(m, mix);
        put_extras(m);
    }
}

/* ---- The file */

static bool write_header(struct hollow_file *file, struct str header, struct error *err)
{
    file->fd = memfd_create("model.gguf", MFD_CLOEXEC);
    snprintf(file->path, sizeof file->path, "/proc/self/fd/%d", file->fd);
    if (file->fd >= 0 && file_write_fd(file->fd, header.data, header.len) &&
        ftruncate(file->fd, (off_t)file->bytes) == 0)
        return true;
    error_format_errno(err, "cannot make a memory file");
    if (file->fd >= 0)
        close(file->fd);
    free(file->blanks);
    return false;
}

bool published_make(struct hollow_file *file, struct published_shape shape, struct error *err)
{
    struct maker m = { shape.name,
                       shape.layers,
                       shape.experts,
                       shape.buckets,
                       DIV_UP(GROUPS, shape.tp),
                       DIV_UP(EXPERT_BLOCKS, shape.tp) * BLOCK_WIDTH,
                       .vocabulary = DIV_UP(VOCABULARY, shape.tp) };
    struct buf header = { 0 };

    plan_layers(&m);
    put_geometry(&m);
    put_engram(&m);
    put_tensors(&m);
    *file = (struct hollow_file){ .bytes = m.writer.data_bytes, .blanks = m.blanks, .n_blanks = m.n_blanks };
    gguf_writer_finish(&m.writer, &header);
    file->bytes += header.len;
    for (size_t i = 0; i < file->n_blanks; i++)
        file->blanks[i].offset += header.len;
    bool ok = write_header(file, buf_str(&header), err);
    buf_free(&header);
    return ok;
}
