/* pack.h: builds messages. Containers count their own items.
 *
 *     struct pack p = { 0 };
 *     pack_request(&p, 1, "tokenize");
 *     pack_text(&p, "text", "hello");
 *     struct str bytes = pack_finish(&p);
 *     ...
 *     pack_free(&p);
 *
 * `key` names a value in a map, and is NULL anywhere else. */
#pragma once

#include <msgpack.h>

#include "base/error.h"
#include "base/str.h"

/* Start from { 0 }. */
struct pack {
    struct buf bytes;
    struct pack_container {
        size_t count_at;
        uint32_t count;
    } open[16];
    int depth;
};

/* Each begins a message. */
void pack_request(struct pack *p, uint32_t id, const char *method);      /* leaves the parameter map open */
void pack_notification(struct pack *p, const char *method);              /* leaves the `params` array open */
void pack_response(struct pack *p, uint32_t id);                         /* leaves the result map open */
void pack_failure(struct pack *p, uint32_t id, const struct error *err); /* a whole response */

void pack_map(struct pack *p, const char *key);
void pack_array(struct pack *p, const char *key);
void pack_close(struct pack *p); /* the innermost container */
/* Closes all that is open and returns the bytes, which `p` still owns. */
struct str pack_finish(struct pack *p);
void pack_free(struct pack *p); /* leaves it empty and usable */

void pack_nil(struct pack *p, const char *key);
void pack_bool(struct pack *p, const char *key, bool value);
void pack_int(struct pack *p, const char *key, int64_t value);
void pack_float(struct pack *p, const char *key, double value);
void pack_str(struct pack *p, const char *key, struct str value);  /* nil if absent */
void pack_text(struct pack *p, const char *key, const char *text); /* nil if NULL; ill-formed UTF-8 is repaired */
void pack_ints(struct pack *p, const char *key, const int32_t values[], size_t n);
void pack_floats(struct pack *p, const char *key, const float values[], size_t n);
void pack_object(struct pack *p, const char *key, const msgpack_object *value);
/* Appends `n` values that are already packed to the open array. */
void pack_packed(struct pack *p, struct str values, size_t n);
/* The header of a bin that ends the message. The caller sends its `len` bytes next, and so need not copy them. */
void pack_bin_header(struct pack *p, const char *key, size_t len);

struct pack_count {
    const char *key; /* NULL ends the list */
    uint64_t value;
};

void pack_counts(struct pack *p, const char *key, const struct pack_count counts[]);
/* A whole map of integers: PACK_COUNTS(p, "jobs", { "running", 1 }, { "waiting", 2 }). */
#define PACK_COUNTS(p, key, ...) pack_counts(p, key, (const struct pack_count[]){ __VA_ARGS__, { 0 } })
