/* reader.h: reads an architecture's keys and binds its tensors, noting every fault instead of stopping at the first.
 * A key that is missing or wrong reads as 0, and a dimension of 0 matches any, so one fault is reported once. */
#pragma once

#include "base/map.h"
#include "engine/model/rank.h"

#define REQUIRED (-(1 << 30)) /* in place of a default; exact as an int and as a float */

struct reader {
    struct model *model;
    struct rank *rank;
    const struct gguf *file;
    const char *architecture; /* the prefix of its keys */
    struct findings *findings;
    bool for_drafter;         /* what is declared serves the drafter's passes, and so lives in the last stage */
    int layer;                /* tensor names get "blk.N." unless this is negative */
    int tp;                   /* ranks that share each layer */
    int dealing_layer, dealt; /* the units that have been split so far in that layer */
    struct map claimed;
    struct binding **last;
};

/* ---- Keys, named without the architecture's prefix */

const struct gguf_value *read_value(const struct reader *r, const char *key); /* NULL if absent */
int read_int(struct reader *r, const char *key, int fallback, int min, int max);
/* Finite and not negative. */
float read_float(struct reader *r, const char *key, float fallback);
/* An array of at least n integers from min to max; NULL if it is anything else. A u64 keeps its bits. */
const int64_t *read_ints(struct reader *r, const char *key, size_t n, int64_t min, int64_t max);
/* One float for all n layers, or one for each. */
const float *read_per_layer(struct reader *r, const char *key, int n);
/* Notes a fault of a key unless `holds`, which it returns. */
bool read_require(struct reader *r, bool holds, const char *key, const char *format, ...) PRINTF_LIKE(4, 5);

/* ---- Tensors, named without "blk.N." */

const struct gguf_tensor *read_peek(const struct reader *r, const char *name); /* NULL if absent */
/* A tensor that stays in the file. NULL if it is missing or misshapen. */
const struct gguf_tensor *read_tensor(struct reader *r, const char *name, int64_t cols, int64_t rows, int64_t count);
/* A matrix of 32-bit integers that stays in the file. NULL if it is anything else, or the file is only a header. */
const void *read_integers(struct reader *r, const char *name, int cols, int rows);
void read_ignore(struct reader *r, const char *name);
void read_matrix(struct reader *r, struct weight *out, const char *name, int cols, int rows);
/* A matrix for `embed`. */
void read_embedding(struct reader *r, struct weight *out, const char *name, int cols, int rows);
/* `groups` matrices one after the other, stored with two dimensions or three. */
void read_grouped(struct reader *r, struct weight *out, const char *name, int cols, int rows, int groups);
void read_experts(struct reader *r, struct weight *out, const char *name, int cols, int rows, int count, int used);
void read_vector(struct reader *r, const float **out, const char *name, int cols, int rows);
void read_norm(struct reader *r, struct norm *out, const char *name, int width, float eps);
/* Warns if a tensor that needs F32 has been rounded. */
void read_expect_f32(struct reader *r, const char *name);
/* The embedding, which gives the vocabulary, and the rank's share of the head, which may be the embedding
 * if `may_tie`. */
void read_ends(struct reader *r, struct weight *embedding, struct weight *head, bool may_tie);
/* Notes each tensor that nothing above has named: to run without it would give fluent, worse text. */
void read_refuse_the_rest(struct reader *r);

/* ---- State, which the layer at hand writes, and arrays */

/* What a row of a store holds. */
struct row_shape {
    int heads, dim;
    enum store_type packed; /* the scaled type that the model was trained with, if any */
};

/* A row for every `ratio` positions, which is a power of two. */
void declare_history(struct reader *r, struct store *store, struct row_shape shape, int ratio);
void declare_window(struct reader *r, struct store *store, struct row_shape shape, int window);
/* What a struct pooling of this shape keeps. */
void declare_pending(struct reader *r, struct store *store, int width, int ratio, bool overlaps);
/* The layer at hand reads a store that an earlier one writes. */
void declare_reading(struct reader *r, const struct store *store);
/* n items of `size` bytes for each row. `pointer` is the address of the network's pointer to them, of any type. */
void declare_array(struct reader *r, void *pointer, size_t n, size_t size);
/* An array that a layer leaves for a later one, or for the head. */
void declare_carried(struct reader *r, void *pointer, size_t n, size_t size);
/* An array that the host computes from tokens and positions. */
void declare_input(struct reader *r, void *pointer, struct feed feed);
/* The same for an input of one layer, which other stages are then spared. */
void declare_layer_input(struct reader *r, void *pointer, struct feed feed, int layer);

/* The layer's routed experts, once they have been read and before they are split. It is for mix_experts. */
const struct routed *declare_routed(struct reader *r, const struct ffn *ffn, int used);

/* ---- Shares. All ranks of a stage hold the whole of whatever is not split. A sublayer splits into independent units,
 * such as heads: they are rows of its first weights and columns of its last, whose product all_reduce then sums.
 * Each of these narrows what has been read or declared, and a weight with no rows or columns is not loaded. */

/* This rank's units, which make whole blocks of the columns of `summing`. Ranks take turns at the remainder. */
struct share split_units(struct reader *r, int units, const struct weight *summing);
void split_rows(struct reader *r, struct weight *weight, struct share share);
void split_columns(struct reader *r, struct weight *weight, struct share share);
void split_vector(struct reader *r, const float **vector, struct share share);
/* The units are the store's heads. */
void split_heads(struct reader *r, struct store *store, struct share share);
/* By its width. */
struct share split_ffn(struct reader *r, struct ffn *ffn);
