#include "engine/gguf/header.h"

#include <inttypes.h>
#include <string.h>

#define MAX_STRINGS (1u << 23)  /* in all of a file's arrays */
#define MAX_VALUES (1ull << 48) /* in a tensor, so that no size overflows */

/* Reading past the end gives zeros and sets `overrun`. */
struct cursor {
    struct str file;
    size_t at;
    bool overrun;
    uint64_t n_strings;
    struct arena *arena;
    struct error *err;
};

static const char *take(struct cursor *c, uint64_t n, size_t size)
{
    const char *start = c->file.data + c->at;

    c->overrun |= n > (c->file.len - c->at) / size;
    if (c->overrun)
        return NULL;
    c->at += n * size;
    return start;
}

static uint64_t take_uint(struct cursor *c, size_t size)
{
    const char *bytes = take(c, 1, size);
    uint64_t value = 0;

    if (bytes)
        memcpy(&value, bytes, size);
    return value;
}

static struct str take_string(struct cursor *c)
{
    uint64_t len = take_uint(c, 8);
    const char *data = take(c, len, 1);

    return data ? (struct str){ data, len } : STR("");
}

static int shown(struct str name)
{
    return (int)MIN(name.len, 96);
}

size_t header_type_bytes(enum gguf_type type)
{
    static const uint8_t bytes[] = {
        [GGUF_U8] = 1,  [GGUF_I8] = 1,  [GGUF_BOOL] = 1, [GGUF_U16] = 2, [GGUF_I16] = 2, [GGUF_U32] = 4,
        [GGUF_I32] = 4, [GGUF_F32] = 4, [GGUF_U64] = 8,  [GGUF_I64] = 8, [GGUF_F64] = 8
    };

    return bytes[type];
}

static bool parse_strings(struct cursor *c, struct gguf_value *value)
{
    if (value->count > MAX_STRINGS - c->n_strings)
        return error_set(c->err, ERR_INVALID, "damaged header: more than the limit of %u strings", MAX_STRINGS);
    struct str *strings = arena_alloc(c->arena, value->count, sizeof *strings);

    c->n_strings += value->count;
    for (size_t i = 0; i < value->count && !c->overrun; i++)
        strings[i] = take_string(c);
    value->data = strings;
    return true;
}

static bool parse_value(struct cursor *c, struct gguf_value *value)
{
    value->key = take_string(c);
    uint64_t type = take_uint(c, 4);

    value->is_array = type == GGUF_ARRAY;
    if (value->is_array)
        type = take_uint(c, 4);
    value->count = value->is_array ? take_uint(c, 8) : 1;
    if (type > GGUF_F64 || type == GGUF_ARRAY)
        return error_set(c->err, ERR_INVALID, "damaged header: key %.*s has the unknown type %" PRIu64,
                         shown(value->key), value->key.data, type);
    value->type = (enum gguf_type)type;
    if (type == GGUF_STRING)
        return parse_strings(c, value);
    value->data = take(c, value->count, header_type_bytes(value->type));
    return true;
}

static bool bad_tensor(struct cursor *c, const struct gguf_tensor *tensor, const char *fault)
{
    return error_set(c->err, ERR_INVALID, "damaged header: tensor %.*s %s", shown(tensor->name), tensor->name.data,
                     fault);
}

static bool parse_tensor(struct cursor *c, struct gguf_tensor *tensor)
{
    tensor->name = take_string(c);
    uint64_t n_dims = take_uint(c, 4), n_values = 1;

    if (n_dims > GGUF_MAX_DIMS)
        return bad_tensor(c, tensor, "has more than four dimensions");
    for (uint64_t i = 0; i < GGUF_MAX_DIMS; i++) {
        tensor->shape[i] = i < n_dims ? take_uint(c, 8) : 1;
        if (__builtin_mul_overflow(n_values, tensor->shape[i], &n_values) || n_values > MAX_VALUES)
            return bad_tensor(c, tensor, "is impossibly large");
    }
    tensor->type = (enum quant_type)take_uint(c, 4);
    tensor->offset = take_uint(c, 8);
    if (tensor->offset > 8 * MAX_VALUES)
        return bad_tensor(c, tensor, "has an impossible offset");

    const struct quant_format *format = quant_format(tensor->type);
    if (format && tensor->shape[0] % (uint64_t)format->block_values)
        return bad_tensor(c, tensor, "has rows that are not whole blocks of its type");
    tensor->bytes = format ? quant_bytes(tensor->type, n_values) : tensor->type == QUANT_I32 ? 4 * n_values : 0;
    return true;
}

static int by_offset(const void *a, const void *b)
{
    uint64_t first = ((const struct gguf_tensor *)a)->offset, second = ((const struct gguf_tensor *)b)->offset;

    return (first > second) - (first < second);
}

/* Type 43 names two formats. The one without scales takes a byte a value, which shows in the room that it has. */
static bool is_bare_e4m3(const struct gguf_tensor *tensor, uint64_t room, uint64_t alignment)
{
    uint64_t n_values = tensor->bytes / 33 * 32;

    return tensor->type == QUANT_MXFP8 && room < tensor->bytes && room >= n_values && room < n_values + alignment;
}

static bool place_tensors(struct cursor *c, struct header *h)
{
    const struct gguf_value *given = header_value(h, "general.alignment");
    int64_t alignment = GGUF_ALIGNMENT;

    if (given && (!gguf_int(given, 0, &alignment) || alignment < 8 || alignment > 1 << 30 || alignment % 8))
        return error_set(c->err, ERR_INVALID, "damaged header: general.alignment is not a multiple of 8");
    h->bytes = MIN(ROUND_UP(c->at, (uint64_t)alignment), c->file.len);
    qsort(h->tensors, h->n_tensors, sizeof *h->tensors, by_offset);
    for (size_t i = 0; i < h->n_tensors; i++) {
        struct gguf_tensor *t = &h->tensors[i];
        uint64_t start = h->bytes + t->offset, last = i + 1 == h->n_tensors;
        uint64_t room = last ? c->file.len - MIN(start, c->file.len) : t[1].offset - t->offset;

        if (is_bare_e4m3(t, room, (uint64_t)alignment))
            return error_set(c->err, ERR_INVALID,
                             "tensor %.*s is type 43 without scales (llama.cpp's E4M3); dsd reads unsloth's MXFP8",
                             shown(t->name), t->name.data);
        if (t->offset % (uint64_t)alignment || (!last && room < t->bytes))
            return bad_tensor(c, t, "is misaligned or overlaps the next");
        h->file_bytes = start + t->bytes;
        t->data = h->file_bytes <= c->file.len ? c->file.data + start : NULL;
    }
    return true;
}

static bool parse_counts(struct cursor *c, struct header *h, size_t max_entries)
{
    if (c->file.len < 4 || memcmp(take(c, 1, 4), "GGUF", 4) != 0)
        return error_set(c->err, ERR_INVALID, "not a GGUF file: it does not start with the magic \"GGUF\"");
    uint64_t version = take_uint(c, 4);

    h->n_tensors = take_uint(c, 8);
    h->n_values = take_uint(c, 8);
    if (!c->overrun && version != 2 && version != 3)
        return error_set(c->err, ERR_INVALID, "GGUF version %" PRIu64 ": dsd reads little-endian versions 2 and 3",
                         version);
    if (h->n_tensors > max_entries || h->n_values > max_entries)
        return error_set(
            c->err, ERR_INVALID,
            "damaged or too large: %zu tensors and %zu keys, where the limit is %zu of each (max-gguf-entries)",
            h->n_tensors, h->n_values, max_entries);
    return true;
}

bool header_parse(struct header *out, struct str file, size_t max_entries, struct arena *arena, struct error *err)
{
    struct cursor c = { .file = file, .arena = arena, .err = err };

    *out = (struct header){ 0 };
    if (!parse_counts(&c, out, max_entries))
        return false;
    out->values = arena_alloc(arena, out->n_values, sizeof *out->values);
    out->tensors = arena_alloc(arena, out->n_tensors, sizeof *out->tensors);
    for (size_t i = 0; i < out->n_values && !c.overrun; i++)
        if (!parse_value(&c, &out->values[i]))
            return false;
    for (size_t i = 0; i < out->n_tensors && !c.overrun; i++)
        if (!parse_tensor(&c, &out->tensors[i]))
            return false;
    if (c.overrun)
        return error_set(err, ERR_INVALID, "truncated or damaged: the header runs past the file's %zu bytes", file.len);
    return place_tensors(&c, out);
}

const struct gguf_value *header_value(const struct header *header, const char *key)
{
    for (size_t i = 0; i < header->n_values; i++)
        if (str_is(header->values[i].key, key))
            return &header->values[i];
    return NULL;
}
