/* params.h: checks a request's parameters against a table, so that handlers can read them without checking. */
#pragma once

#include "base/arena.h"
#include "base/error.h"
#include "libproto/value.h"

enum param_type {
    PARAM_END, /* of a table */
    PARAM_NIL, /* for a field that is only ever accepted as absent */
    PARAM_BOOL,
    PARAM_INT,      /* from `min` to `max` */
    PARAM_FLOAT,    /* likewise; or from `least`, if that is set */
    PARAM_TEXT,     /* UTF-8 of at least `min` bytes, and at most `max` if that is set */
    PARAM_NAME,     /* text that can be an owner, a client or a key */
    PARAM_WORD,     /* one of `words` */
    PARAM_ARRAY,    /* each item is the row `of`; at most `max` if that is set */
    PARAM_MAP,      /* whose fields are the table `of` */
    PARAM_BY_TOKEN, /* a map from token ids, or their digits, to the row `of`; at most `max` */
    PARAM_ANY,
    PARAM_INCLUDE, /* has no name, and stands for all the rows of the table `of` */
};

struct param {
    const char *name;
    enum param_type type;
    bool required;
    int64_t min, max;
    double least;
    const char *const *words;
    const struct param *of;
    const struct param *or_else; /* for a value of another type */
};

/* `map` may be NULL, for no parameters. The error names the parameter: "messages[2].role must be text". */
bool params_check(const struct param table[], const msgpack_object *map, struct error *err);
/* A key of a PARAM_BY_TOKEN; negative if it is no token id. */
int32_t params_token(const msgpack_object *key);
/* The table's nth named row, with includes spliced in, or NULL past the last. */
const struct param *params_row(const struct param table[], size_t n);

/* Copies that outlive the message. An absent field stays absent. */
struct str params_copy_text(struct arena *arena, const msgpack_object *map, const char *key);
/* From text, or from an array of text or of parts that hold it. */
const struct str *params_copy_texts(size_t *n, const msgpack_object *value, struct arena *arena);
