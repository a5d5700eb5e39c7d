/* deepseek.h: what DeepSeek's V4 and V4.1 have in common: four residual streams, attention over a window and compressed
 * rows, and experts. How rows are compressed, and how sublayers meet the streams, is each one's own.
 * T rows, D width, H heads of Dh values, Hi index heads of Di. */
#pragma once

#include "engine/model/rotary.h"

/* In a layer that selects rows of history. */
struct selector {
    struct weight queries, gains;
    const struct store *keys;
    enum candidate_use candidate_use;
};

struct layer {
    int ratio; /* positions to a compressed row; 0: the window only */
    struct hc_weights attn_hc, ffn_hc;
    struct norm attn_norm, ffn_norm;

    int groups, heads; /* this rank's share, which may be none */
    struct weight q_a, q_b, kv, output_a, output_b;
    struct norm q_norm, kv_norm;
    const float *sinks;
    struct store window;
    bool in_decoder;             /* it sees no window row before a row's floor */
    const struct store *history; /* the compressed rows that it reads, or NULL */
    bool reads_all;              /* of them; or else those that it, or the last layer before it, has selected */
    struct selector *selector;   /* or NULL */

    struct weight router_logits;
    struct router router;
    struct ffn shared, routed;
    const struct routed *declared;
};

/* What the keys say about all layers alike. */
struct layer_keys {
    struct hc_weights hc;
    struct router router;
    int expert_width, shared_width;
    const float *routed_limits, *shared_limits;
};

struct deepseek {
    int n_layers, width;
    int heads, head_dim, q_rank, groups, group_heads, group_rank, window;
    int most_groups; /* that this rank has of a layer */
    float eps;
    struct layer_keys alike;
    struct indexer indexer; /* what all selections share */
    struct norm query_norm; /* of each head */
    struct rotary plain, yarn;

    struct weight embedding, head;
    struct norm head_norm;
    struct layer *layers;

    float *X;                           /* [T, STREAMS, D]: the residual streams */
    struct hc_mix *attn_mix, *ffn_mix;  /* [T] */
    float *x, *y;                       /* [T, D]: a sublayer's input and output */
    float *qr, *q, *kv, *o, *o_low;     /* [T, q_rank], [T, H, Dh], [T, Dh], [T, H, Dh], [T, groups, group_rank] */
    float *index_queries, *index_gains; /* [T, Hi, Di], [T, Hi] */
    int32_t *chosen;                    /* [T, top_k] */
    float *router_logits;               /* [T, experts] */
    struct routes routes;
};

/* ---- deepseek_read.c, in the order of use. The functions for a layer work on the reader's. */

/* Makes room for n->n_layers layers of n->width. */
void deepseek_read_keys(struct deepseek *n, struct reader *r);
/* The rest of what a whole model has outside its layers: the indexer's keys, rotations, the embedding and the head. */
void deepseek_read_ends(struct deepseek *n, struct reader *r);
/* The tensors NAME_fn, NAME_scale and NAME_base, which make HC_MIXES values, or STREAMS. */
void deepseek_read_hc(const struct deepseek *n, struct reader *r, struct hc_weights *hc, const char *name, int n_mixes);
/* With the selector, if the layer has been given one. `packed` is the window's. */
void deepseek_read_attention(struct deepseek *n, struct reader *r, enum store_type packed);
/* And splits the layer. What steers the router, a bias or a table, is the caller's to read afterwards. */
void deepseek_read_experts(struct deepseek *n, struct reader *r);
/* All but `chosen` and the candidates, which only some models carry from layer to layer. */
void deepseek_declare_arrays(struct deepseek *n, struct reader *r);

/* ---- deepseek.c */

static const struct norm unnormalised;

/* Heads whose last values are rotated, in adjacent pairs. */
static inline struct heads deepseek_rotated(int count, int dim, struct norm norm, const struct rotary *rotary)
{
    return (struct heads){
        count, dim, norm, { .turns = rotary->turns, .first = dim - 2 * rotary->pairs, .pairs = rotary->pairs }
    };
}

/* What a sublayer reads, once the streams have crossed over to it. */
static inline struct source deepseek_streams(const struct deepseek *n, struct norm norm,
                                             const struct crossing *crossing)
{
    return (struct source){ n->x, n->X, n->width, norm, crossing };
}

/* Reads x and multiplies it by q_a, kv, the indexer's gains and the caller's `others`, in one op so that x is rounded
 * once. Then it writes the token's row of the window. */
void deepseek_begin_attention(const struct step *s, const struct deepseek *n, const struct layer *w, struct source x,
                              const struct product others[], int n_others);
/* The rest of the attention, once the step's compressed rows are in the history. It and the experts leave y. */
void deepseek_attention(const struct step *s, const struct deepseek *n, const struct layer *w);
void deepseek_experts(const struct step *s, const struct deepseek *n, const struct layer *w, struct source x);
/* For a network that begins with a struct deepseek. */
void deepseek_embed(const struct batch *batch, const void *network);
void deepseek_head(const struct batch *batch, const struct deepseek *n, const struct crossing *crossing);
