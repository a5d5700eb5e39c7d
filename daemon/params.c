#include "daemon/params.h"

#include <assert.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/utf8.h"
#include "daemon/words.h"
#include "engine/engine.h"

#define QUOTED_KEY_BYTES 100

/* The way from the parameter map down to a value. It becomes text only if that value is refused. */
struct place {
    const struct place *parent;
    struct str key; /* absent for an array's item */
    size_t index;
};

static void spell_place(struct buf *out, const struct place *place)
{
    if (place->parent)
        spell_place(out, place->parent);
    if (!place->key.data) {
        buf_printf(out, "[%zu]", place->index);
        return;
    }
    buf_puts(out, place->parent ? "." : "");
    utf8_escape(out, (struct str){ place->key.data, MIN(place->key.len, QUOTED_KEY_BYTES) }, "");
}

PRINTF_LIKE(4, 5)
static bool refuse(struct error *err, enum error_code code, const struct place *place, const char *format, ...)
{
    struct buf name = { 0 };
    char reason[256];
    va_list args;

    va_start(args, format);
    vsnprintf(reason, sizeof reason, format, args);
    va_end(args);
    spell_place(&name, place ? place : &(struct place){ .key = STR("params") });
    error_format(err, code, "%s %s", buf_str(&name).data, reason);
    buf_free(&name);
    return false;
}

static const struct param *find_row(const struct param *row, size_t *n)
{
    for (; row->type != PARAM_END; row++) {
        const struct param *found = row->type == PARAM_INCLUDE ? find_row(row->of, n) : (*n)-- == 0 ? row : NULL;

        if (found)
            return found;
    }
    return NULL;
}

const struct param *params_row(const struct param table[], size_t n)
{
    return find_row(table, &n);
}

static const struct param *row_named(const struct param *row, struct str name)
{
    for (; row->type != PARAM_END; row++) {
        const struct param *found = row->type == PARAM_INCLUDE ? row_named(row->of, name)
                                    : str_is(name, row->name)  ? row
                                                               : NULL;

        if (found)
            return found;
    }
    return NULL;
}

/* ---- Types */

static bool is_nil(const msgpack_object *value)
{
    return value->type == MSGPACK_OBJECT_NIL;
}

static bool is_bool(const msgpack_object *value)
{
    return value->type == MSGPACK_OBJECT_BOOLEAN;
}

static bool is_number(const msgpack_object *value)
{
    return value_is_int(value) || value->type == MSGPACK_OBJECT_FLOAT32 || value->type == MSGPACK_OBJECT_FLOAT64;
}

static bool is_string(const msgpack_object *value)
{
    return value_str(value).data;
}

static bool is_array(const msgpack_object *value)
{
    return value->type == MSGPACK_OBJECT_ARRAY;
}

/* Lua cannot tell an empty map from an empty array. */
static bool is_map(const msgpack_object *value)
{
    return value->type == MSGPACK_OBJECT_MAP || (is_array(value) && value->via.array.size == 0);
}

/* ---- Contents, of a value that has the row's type */

typedef bool checker(const struct param *row, const msgpack_object *value, const struct place *place,
                     struct error *err);
static checker check_value;

static bool check_range(const struct param *row, const msgpack_object *value, const struct place *place,
                        struct error *err)
{
    double number = value_float(value, 0);

    if (row->least > 0 && !(number >= row->least && number <= (double)row->max))
        return refuse(err, ERR_INVALID, place, "must be from %g to %" PRId64, row->least, row->max);
    if (number >= (double)row->min && number <= (double)row->max)
        return true;
    if (row->max == INT64_MAX)
        return refuse(err, ERR_INVALID, place, "must be at least %" PRId64, row->min);
    return refuse(err, ERR_INVALID, place, "must be from %" PRId64 " to %" PRId64, row->min, row->max);
}

static bool check_text(const struct param *row, const msgpack_object *value, const struct place *place,
                       struct error *err)
{
    struct str text = value_str(value);

    if (text.len < (size_t)row->min)
        return refuse(err, ERR_INVALID, place, "must not be empty");
    if (row->max && text.len > (size_t)row->max)
        return refuse(err, ERR_TOO_LARGE, place, "is longer than the limit of %" PRId64 " bytes", row->max);
    return utf8_valid(text) || refuse(err, ERR_INVALID, place, "is not valid UTF-8");
}

static bool check_name(const struct param *row, const msgpack_object *value, const struct place *place,
                       struct error *err)
{
    struct str name = value_str(value);

    (void)row;
    return check_text(&(struct param){ .min = 1, .max = ENGINE_NAME_MAX }, value, place, err) &&
           (!memchr(name.data, '\0', name.len) || refuse(err, ERR_INVALID, place, "must not hold NUL"));
}

static bool check_word(const struct param *row, const msgpack_object *value, const struct place *place,
                       struct error *err)
{
    struct buf list = { 0 };

    if (word_index(row->words, value_str(value)) >= 0)
        return true;
    for (size_t i = 0; row->words[i]; i++)
        buf_printf(&list, "%s%s", i == 0 ? "" : row->words[i + 1] ? ", " : " or ", row->words[i]);
    refuse(err, ERR_INVALID, place, "must be %s", buf_str(&list).data);
    buf_free(&list);
    return false;
}

static bool check_array(const struct param *row, const msgpack_object *value, const struct place *place,
                        struct error *err)
{
    struct values array = value_array(value);

    if (row->max && array.n > (size_t)row->max)
        return refuse(err, ERR_TOO_LARGE, place, "has more than the limit of %" PRId64 " items", row->max);
    for (size_t i = 0; i < array.n; i++)
        if (!check_value(row->of, &array.items[i], &(struct place){ place, .index = i }, err))
            return false;
    return true;
}

/* Every earlier pair has a known and distinct key, so there are few of them however large the map is. */
static bool check_pair(const struct param table[], const msgpack_object_kv pairs[], size_t n,
                       const struct place *parent, struct error *err)
{
    struct place place = { parent, .key = value_str(&pairs[n].key) };
    const struct param *row = row_named(table, place.key);

    if (!place.key.data)
        return refuse(err, ERR_INVALID, parent, "has a key that is not text");
    if (!row)
        return refuse(err, ERR_INVALID, &place, "is an unknown parameter");
    for (size_t i = 0; i < n; i++)
        if (str_equal(value_str(&pairs[i].key), place.key))
            return refuse(err, ERR_INVALID, &place, "is given twice");
    return is_nil(&pairs[n].val) || check_value(row, &pairs[n].val, &place, err);
}

static bool check_required(const struct param *row, const msgpack_object *map, const struct place *place,
                           struct error *err)
{
    for (; row->type != PARAM_END; row++) {
        if (row->type == PARAM_INCLUDE && !check_required(row->of, map, place, err))
            return false;
        if (row->required && !field(map, row->name))
            return refuse(err, ERR_INVALID, &(struct place){ place, .key = str_of(row->name) }, "is required");
    }
    return true;
}

static bool check_map(const struct param *row, const msgpack_object *value, const struct place *place,
                      struct error *err)
{
    for (size_t i = 0; value->type == MSGPACK_OBJECT_MAP && i < value->via.map.size; i++)
        if (!check_pair(row->of, value->via.map.ptr, i, place, err))
            return false;
    return check_required(row->of, value, place, err);
}

int32_t params_token(const msgpack_object *key)
{
    struct str digits = value_str(key);
    int64_t token = digits.len ? 0 : value_int(key, -1);

    for (size_t at = 0; at < digits.len && token >= 0 && token <= INT32_MAX; at++)
        token = digits.data[at] >= '0' && digits.data[at] <= '9' ? 10 * token + digits.data[at] - '0' : -1;
    return token < 0 || token > INT32_MAX ? -1 : (int32_t)token;
}

static bool check_by_token(const struct param *row, const msgpack_object *value, const struct place *place,
                           struct error *err)
{
    size_t n = value->type == MSGPACK_OBJECT_MAP ? value->via.map.size : 0;

    if (n > (size_t)row->max)
        return refuse(err, ERR_TOO_LARGE, place, "has more than the limit of %" PRId64 " tokens", row->max);
    for (size_t i = 0; i < n; i++) {
        int32_t token = params_token(&value->via.map.ptr[i].key);

        if (token < 0)
            return refuse(err, ERR_INVALID, place, "has a key that is not a token id");
        if (!check_value(row->of, &value->via.map.ptr[i].val, &(struct place){ place, .index = (size_t)token }, err))
            return false;
    }
    return true;
}

static const struct type {
    const char *name;
    bool (*fits)(const msgpack_object *value); /* NULL: anything does */
    checker *check;                            /* or NULL */
} types[] = {
    [PARAM_NIL] = { "nil, as dsd does not support it", is_nil, NULL },
    [PARAM_BOOL] = { "true or false", is_bool, NULL },
    [PARAM_INT] = { "an integer within 64 signed bits", value_is_int, check_range },
    [PARAM_FLOAT] = { "a number", is_number, check_range },
    [PARAM_TEXT] = { "text", is_string, check_text },
    [PARAM_NAME] = { "text", is_string, check_name },
    [PARAM_WORD] = { "text", is_string, check_word },
    [PARAM_ARRAY] = { "an array", is_array, check_array },
    [PARAM_MAP] = { "a map", is_map, check_map },
    [PARAM_BY_TOKEN] = { "a map", is_map, check_by_token },
    [PARAM_ANY] = { "anything", NULL, NULL },
};

static bool check_value(const struct param *row, const msgpack_object *value, const struct place *place,
                        struct error *err)
{
    assert(row);
    for (const struct param *form = row; form; form = form->or_else) {
        const struct type *type = &types[form->type];

        if (!type->fits || type->fits(value))
            return !type->check || type->check(form, value, place, err);
    }
    return refuse(err, ERR_INVALID, place, "must be %s%s%s", types[row->type].name, row->or_else ? " or " : "",
                  row->or_else ? types[row->or_else->type].name : "");
}

bool params_check(const struct param table[], const msgpack_object *map, struct error *err)
{
    const msgpack_object none = { .type = MSGPACK_OBJECT_MAP };

    return check_value(&(struct param){ .type = PARAM_MAP, .of = table }, map ? map : &none, NULL, err);
}

/* ---- Copying out of the message */

struct str params_copy_text(struct arena *arena, const msgpack_object *map, const char *key)
{
    return arena_str(arena, field_str(map, key));
}

const struct str *params_copy_texts(size_t *n, const msgpack_object *value, struct arena *arena)
{
    struct values array = value_str(value).data ? (struct values){ value, 1 } : value_array(value);
    struct str *texts = arena_alloc(arena, array.n, sizeof *texts);

    for (size_t i = 0; i < array.n; i++) {
        const msgpack_object *part = field(&array.items[i], "text");

        texts[i] = arena_str(arena, value_str(part ? part : &array.items[i]));
    }
    *n = array.n;
    return texts;
}
