/* ops.h: the operations that forward passes are written in. Each back end fills the table; twin/ defines the results.
 *
 * Every op works on the first `n_rows` rows of a step, T below, and does nothing when that is 0. Arrays are dense,
 * row-major F32 in device memory, and the descriptions (struct step, weight, store...) are in host memory. An op may
 * run after it returns, in the order issued; a failure is kept until the device's `finish`.
 *
 * The invariant: the bits of a row's result depend on that row's inputs and on the shapes of the weights. They never
 * depend on T, on the row's place in the step, on other rows, on slots and pages, or on the number of threads.
 *
 * This header is also read as CUDA C++. */
#pragma once

#include "base/portable.h"
#include "engine/gguf/quant.h"

#define STREAMS 4      /* residual streams of a hyper-connection */
#define MAX_PRODUCTS 6 /* in one `project` */

/* ---- The step */

/* One token of one sequence. Rows come in any order; they meet only through stores. */
struct row {
    int32_t token;
    int32_t position;
    int32_t slot;
    int32_t floor; /* a bounded attention sees no window row before this position */
    /* In a store that has a spill area, the n_spilled positions up to the row's own lie there and not in the ring, one
     * after the other, with the row's own at spill_row. */
    int32_t n_spilled, spill_row;
};

struct step {
    const struct ops *op;
    struct device *device;
    int n_rows;
    const struct row *rows; /* device memory, like `pages`: the host side of an op never sees positions */
    const int32_t *pages;   /* [slots, pages_per_slot]: the page that holds each stretch of a slot's history */
    int pages_per_slot;
    int page_shift; /* a page holds 1 << page_shift positions */
    int context;    /* above every position, in every step */
};

/* ---- Weights */

/* `count` matrices of `rows` rows of `cols` values. */
struct weight {
    enum quant_type type;
    int cols, rows, count;
    bool precise; /* multiply by F32 activations whatever the setting, as for the plain float types */
    /* Set by the device's `load`, and read by that back end alone: */
    int layout; /* 0 is the file's */
    const void *data;
    const void *const *experts; /* device table of where each of the `count` matrices lives; NULL unless routed */
};

/* x / sqrt(mean(x^2) + eps) * gain. With no gain, no normalisation at all, unless it is `bare`. */
struct norm {
    const float *gain;
    float eps;
    bool bare; /* only for heads */
};

PORTABLE bool norm_applies(struct norm norm)
{
    return norm.gain || norm.bare;
}

/* ---- Sequence state */

/* store.h has the layout and the rounding of each. All ops cut a store's rows into heads of the same length. */
enum store_type { STORE_F16, STORE_F32, STORE_Q8, STORE_MXFP8, STORE_FP4, STORE_MXFP4 };

/* What a user chooses for all of a model's stores. Packed is the type that each was trained with. */
enum kv_type { KV_F16, KV_F32, KV_Q8_0, KV_PACKED };

/* Rows that outlive the step: a ring for each slot, or a part of each history page. Row j stands for positions
 * j ratio .. (j + 1) ratio - 1. Rows that were never written hold anything, NaN included. */
struct store {
    char *base;    /* row 0 of slot 0's ring, or of page 0; aligned to 64 bytes, like `stride` */
    size_t stride; /* to the next slot or page */
    enum store_type type;
    int width; /* values in a row */
    int row_bytes;
    int ratio_shift; /* the ratio is 1 << ratio_shift */
    int ring_rows;   /* 0: paged */
    char *spill;     /* only for a pooling's pending ring: rows that all slots share, which a struct row may name */
};

PORTABLE char *store_row(const struct store *store, const struct step *s, int slot, int j)
{
    if (store->ring_rows)
        return store->base + (size_t)slot * store->stride + (size_t)(j % store->ring_rows) * (size_t)store->row_bytes;
    int shift = s->page_shift - store->ratio_shift;
    int32_t page = s->pages[(size_t)slot * (size_t)s->pages_per_slot + (size_t)(j >> shift)];
    return store->base + (size_t)page * store->stride + (size_t)(j & ((1 << shift) - 1)) * (size_t)store->row_bytes;
}

/* ---- Arguments */

/* out = weight · x + bias, added to what `out` holds if `add`. */
struct product {
    float *out;                  /* [T, rows] */
    const struct weight *weight; /* count is 1 */
    const float *bias;           /* [rows] or NULL */
    bool add;
};

/* Rotates `pairs` pairs of a head's values, from value `first` on: neighbours, or i and i + pairs if `halves`.
 * (a, b) becomes (a cos - b sin, a sin + b cos); `inverse` negates the sine. */
struct rope {
    const float *turns; /* [T, pairs, 2]: cosine, sine. NULL: no rotation. */
    int first, pairs;
    bool halves, inverse;
};

/* A row cut into `count` heads of `dim` values, each normalised and then rotated. */
struct heads {
    int count, dim;
    struct norm norm;
    struct rope rope;
};

/* Makes one row of each group of `ratio` positions: the sum over its members of softmax(score + bias) * value, a
 * softmax per channel. If groups overlap, a position has twice the width. Its second half is then a member of its own
 * group, and its first half of the next. */
struct pooling {
    int width, ratio;
    bool overlaps;
    const float *values, *scores; /* [T, width or twice that] */
    const float *bias;            /* [ratio, the same]: for each place in a group; or NULL */
    const struct store *pending;  /* an F32 ring, in which each position leaves its scores and then its values */
};

/* One softmax, with scores dot(q, key) / sqrt(dim), over the latest positions and then the chosen compressed rows.
 * Head h reads values (h / (heads / kv_heads)) dim onwards of each row. */
struct attention {
    int heads, kv_heads, dim;
    const struct store *keys, *values; /* ratio 1, and of one type; may be the same store */
    int window;                        /* positions seen, the row's own included; 0: all */
    bool bounded;                      /* and none before the row's floor */
    const struct store *compressed;    /* rows that are both key and value; or NULL */
    const int32_t *chosen;             /* [T, top_k], ascending, then -1 */
    int top_k;                         /* 0: every row whose group is complete */
    const float *sinks;                /* [heads]: an unscaled score with no value; or NULL */
};

PORTABLE bool attention_sees_all(const struct attention *a)
{
    return a->compressed && !a->top_k;
}

enum candidate_use { CANDIDATES_NONE, CANDIDATES_PICK, CANDIDATES_OBEY };

/* Scores the n = (position + 1) / ratio visible keys: sum over h of gain[h] max(0, dot(query[h], key)) / sqrt(heads
 * dim). Every tie goes to the lower index. With keys of STORE_MXFP4, the queries are first rounded as those were. */
struct indexer {
    int heads, dim, top_k;
    const float *queries; /* [T, heads, dim] */
    const float *gains;   /* [T, heads] */
    const struct store *keys;
    enum candidate_use candidate_use; /* PICK writes the best blocks, always with the newest; OBEY scores only those */
    int32_t *candidates;              /* [T, n_blocks], ascending, then -1 */
    int n_blocks, block_size;
};

/* How one sublayer meets the streams. */
struct hc_mix {
    float pre[STREAMS], post[STREAMS];
    float comb[STREAMS][STREAMS]; /* [source][destination] */
};

struct hc_weights {
    struct weight fn;          /* [24, STREAMS D], precise. With only STREAMS rows, it makes `pre` and zeros. */
    const float *scale, *base; /* [3], [24]; or [1], [STREAMS] */
    int sinkhorn_iterations;
    float norm_eps, eps;
};

/* s = sqrt(softplus(logit)). Picks the `used` largest s + bias, best first, a tie going to the lower index. The gain
 * of each is scale s, over (the picked sum, or `least_sum` if that is more, + 1e-20) if `normalise`. */
struct router {
    int experts, used;
    const float *bias;
    bool normalise;
    float scale;
    float least_sum;
    const int32_t *given; /* [T, used]: the picks, which then do not depend on the logits; or NULL */
};

struct routes {
    int used;
    int32_t *experts; /* [T, used] */
    float *gains;     /* [T, used] */
};

/* down · (silu(min(gate · x, limit)) * clamp(up · x, -limit, limit)). The three may differ in type. */
struct ffn {
    struct weight gate, up, down;
    float limit; /* 0: no clamps */
};

#define DRAW_MAX_BIASES 20480
#define DRAW_MAX_TOP 20

struct logit_bias {
    int32_t token;
    float bias;
    float damping; /* if not 0: first divides a positive logit, or multiplies a negative one */
};

/* What to draw from one row of logits; sample.h has the arithmetic. It and its arrays are in device memory. */
struct draw {
    int32_t forced; /* a token to report instead of drawing one; or -1 */
    int32_t position;
    uint64_t seed;
    float temperature; /* 0: the largest logit, a tie going to the lower index */
    int32_t top_k;     /* 0: off */
    float top_p, min_p;
    const uint32_t *allowed;         /* one bit a token, with at least one set; or NULL */
    const struct logit_bias *biases; /* ascending by token, each once */
    int32_t n_biases;
    int32_t n_top; /* of the likeliest tokens to report; at most the vocabulary */
};

struct drawn {
    int32_t token; /* -1 if a logit was not finite */
    float logprob; /* under the model's own logits: no temperature, mask or bias */
    struct likely {
        int32_t token;
        float logprob;
    } top[DRAW_MAX_TOP]; /* likewise; a tie goes to the lower index. Zeros past the draw's n_top. */
};

/* ---- Arguments of the coarse ops */

/* From one sublayer to the next: the streams take what the last one made, and give the next one its mix. */
struct crossing {
    const float *y;                   /* [T, width], for `hc_write`; or NULL */
    const struct hc_mix *last;        /* [T]: writes y, and then reads the streams. NULL reads the first alone. */
    const struct hc_weights *weights; /* for `hc_mix`, after the write; or NULL */
    struct hc_mix *next;              /* out: [T], other than `last` */
    bool undelayed;                   /* `next` reads the streams, in place of `last` */
};

/* How the input of some products comes about: x = norm(X), or with a crossing what `hc_read` makes of the streams X. */
struct source {
    float *x; /* out: [T, width]. Without a crossing it may be X. */
    float *X;
    int width;
    struct norm norm;
    const struct crossing *crossing; /* or NULL */
};

/* Attention, from its raw queries to the input of its last product. The three arrays hold anything afterwards. */
struct attention_layer {
    float *q, *o;         /* [T, heads, dim] */
    struct heads queries; /* how `rotate` prepares q */
    struct attention over;
    bool turns_back;          /* the queries' rotation is undone on o */
    const struct weight *low; /* o passes through this first, by `project_groups`; or NULL */
    int groups;
    float *o_low; /* [T, low->rows] */
};

PORTABLE struct heads attention_turned_back(const struct attention_layer *a)
{
    struct heads back = a->queries;

    back.norm.gain = NULL;
    back.norm.bare = false;
    back.rope.inverse = !back.rope.inverse;
    return back;
}

/* A network that every row takes, and then networks that a router picks. Either may be NULL. */
struct mixture {
    const struct ffn *shared, *routed;
    const struct router *router; /* NULL: the routes are given, or not needed */
    const struct weight *scores; /* [experts, width]: makes the router's logits */
    float *logits;               /* [T, experts] */
    struct routes routes;
};

/* ---- The table */

struct ops {
    /* out [T, copies, cols] = each row's token in `table`, `copies` times. The -1 of a failed draw reads as 0. */
    void (*embed)(const struct step *s, float *out, const struct weight *table, int copies);
    /* out [T, width] may be x. */
    void (*rmsnorm)(const struct step *s, float *out, const float *x, int width, struct norm norm);
    /* Copies `width` words of each row, whatever they hold. A word has 32 bits, and strides count words. */
    void (*splice)(const struct step *s, void *out, int out_stride, const void *x, int x_stride, int width);
    /* Up to MAX_PRODUCTS products of one x [T, cols], which no output overlaps. */
    void (*project)(const struct step *s, const struct product products[], int n_products, const float *x);
    /* Block-diagonal: the g-th of `groups` equal runs of the weight's rows reads x [T, g, cols]. out is [T, rows]. */
    void (*project_groups)(const struct step *s, float *out, const struct weight *weight, int groups, const float *x);

    /* In place, on x [T, count, dim]. */
    void (*rotate)(const struct step *s, float *x, const struct heads *heads);
    /* Writes x [T, count, dim], as `rotate` would leave it, to the store, for each row that is the last of its group.
     * x itself stays as it is. F16 saturates at its largest finite value. */
    void (*remember)(const struct step *s, const struct store *store, const float *x, const struct heads *heads);
    /* Keeps each row as pending. out [T, width] is the pooled row for each that is the last of its group, and 0 for the
     * others. It may be the pooling's values. */
    void (*pool)(const struct step *s, float *out, const struct pooling *pooling);
    /* chosen [T, top_k] = the best keys, ascending, then -1. */
    void (*select)(const struct step *s, int32_t *chosen, const struct indexer *indexer);
    /* out and q are [T, heads, dim]. The step's own rows are already in the stores. */
    void (*attend)(const struct step *s, float *out, const float *q, const struct attention *attention);

    /* mix [T] from X [T, STREAMS, D]. */
    void (*hc_mix)(const struct step *s, struct hc_mix *mix, const float *X, const struct hc_weights *weights);
    /* out [T, D] = norm(sum of pre[i] X[i]); with no mix, norm(X[0]). */
    void (*hc_read)(const struct step *s, float *out, const float *X, int width, const struct hc_mix *mix,
                    struct norm norm);
    /* X[j] = post[j] y + sum of comb[i][j] X[i]. */
    void (*hc_write)(const struct step *s, float *X, const float *y, int width, const struct hc_mix *mix);
    /* u is [T, STREAMS + 1, D]: a key for each stream, then the value. gate is [STREAMS, D].
     * X[i] += sigmoid(signed sqrt of (sum of rms(X[i]) * rms(key[i]) * gate[i]) / sqrt(D)) value. */
    void (*engram_add)(const struct step *s, float *X, const float *u, const float *gate, int width, float eps);

    /* From logits [T, experts]. */
    void (*route)(const struct step *s, const struct routes *routes, const float *logits, const struct router *router);
    /* out [T, down.rows] = ffn(x), or with routes the sum of gain ffn[expert](x) in their order; added if `add`.
     * A route to expert -1 adds nothing. */
    void (*feed_forward)(const struct step *s, float *out, bool add, const float *x, const struct ffn *ffn,
                         const struct routes *routes);

    /* out [T] from logits [T, vocabulary], which stay as they are. */
    void (*sample)(const struct step *s, struct drawn *out, const float *logits, int vocabulary,
                   const struct draw *draws);

    /* ---- The coarse ops, which a card runs in far fewer kernels than their parts. twin/composed.c spells them out. */

    /* `project`, of the source's x. */
    void (*read_project)(const struct step *s, const struct product products[], int n_products,
                         const struct source *in);
    /* The product of what the attention gives. */
    void (*attend_project)(const struct step *s, const struct product *out, const struct attention_layer *attention);
    /* out [T, width] = the sum of the networks, of the source's x; added if `add`. */
    void (*read_mixture)(const struct step *s, float *out, bool add, const struct mixture *mixture,
                         const struct source *in);
};
