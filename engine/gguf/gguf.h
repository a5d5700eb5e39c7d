/* gguf.h: a GGUF model, in one file or in shards, mapped read-only. Opening reads headers only.
 * Immutable once open, so any thread may read it. Every pointer stays valid until gguf_close. */
#pragma once

#include "base/error.h"
#include "base/str.h"
#include "engine/gguf/findings.h"
#include "engine/gguf/quant.h"

#define GGUF_MAX_DIMS 4
#define GGUF_ALIGNMENT 32  /* of tensor data, unless general.alignment says otherwise */
#define GGUF_ENTRIES 65536 /* keys, and tensors, that one shard may have by default */

enum gguf_type {
    GGUF_U8,
    GGUF_I8,
    GGUF_U16,
    GGUF_I16,
    GGUF_U32,
    GGUF_I32,
    GGUF_F32,
    GGUF_BOOL,
    GGUF_STRING,
    GGUF_ARRAY,
    GGUF_U64,
    GGUF_I64,
    GGUF_F64,
};

/* A scalar reads as an array of one. */
struct gguf_value {
    struct str key;
    enum gguf_type type; /* of the elements */
    bool is_array;
    size_t count;
    const void *data; /* use the accessors */
};

struct gguf_tensor {
    struct str name;
    enum quant_type type;          /* any number: quant_format tells whether dsd knows it */
    uint64_t shape[GGUF_MAX_DIMS]; /* row length first; unused dimensions are 1 */
    uint64_t offset, bytes;        /* from the end of its shard's header */
    const void *data;
};

struct gguf_shard {
    char *path;
    const void *data; /* the whole file; NULL if it is missing or unreadable */
    uint64_t bytes, header_bytes;
};

struct gguf {
    struct gguf_shard *shards;
    struct gguf_value *values; /* those of the first shard */
    struct gguf_tensor *tensors;
    size_t n_shards, n_values, n_tensors;
    bool complete; /* every shard's header was read */
};

/* Opens the model that `path` is any shard of, and adds all that is wrong with its files to `findings`. Returns NULL
 * if there is no metadata to look at. After any error, do not read tensor data. */
struct gguf *gguf_open(const char *path, struct findings *findings);
/* The same, with another limit than GGUF_ENTRIES. */
struct gguf *gguf_open_within(const char *path, size_t max_entries, struct findings *findings);
void gguf_close(struct gguf *file); /* NULL is fine */

/* NULL if absent. */
const struct gguf_value *gguf_value(const struct gguf *file, const char *key);
const struct gguf_tensor *gguf_tensor(const struct gguf *file, const char *name);

/* Each is false, and leaves *out alone, if `value` is NULL, has no element i, or has another kind. An integer of any
 * width, or a bool, reads as an integer; any number reads as a float. A u64 keeps its bits. */
bool gguf_int(const struct gguf_value *value, size_t i, int64_t *out);
bool gguf_float(const struct gguf_value *value, size_t i, double *out);
bool gguf_string(const struct gguf_value *value, size_t i, struct str *out);
