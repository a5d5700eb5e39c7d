/* json.h: short ways to read and build json-c values. */
#pragma once

#include <json-c/json.h>
#include <stdio.h>

#include "base/str.h"

/* `path` is a key, or keys joined by dots: "usage.prompt_tokens". What is absent, at any level, reads as NULL, "" or 0.
 * Results are borrowed. */
json_object *json_at(json_object *object, const char *path);
const char *json_text(json_object *object, const char *path);
struct str json_str(json_object *object, const char *path); /* absent unless it is a string */
int64_t json_int(json_object *object, const char *path);
double json_number(json_object *object, const char *path);
struct size_text json_size(json_object *object, const char *path); /* of a count of bytes */
bool json_is(json_object *object, const char *path, const char *text);
size_t json_count(json_object *array); /* 0 for anything else */
json_object *json_item(json_object *array, size_t i);

json_object *json_new_str(struct str text);
json_object *json_new_repaired(struct str text); /* for paths and headers, which may hold any bytes */
json_object *json_new_text(const char *text);    /* repaired; NULL gives null */
/* Each replaces the key's value. json_set takes `value`, and returns it borrowed. */
json_object *json_set(json_object *object, const char *key, json_object *value);
void json_set_str(json_object *object, const char *key, struct str text);
void json_set_text(json_object *object, const char *key, const char *text); /* repaired; NULL gives null */
void json_set_int(json_object *object, const char *key, int64_t value);
void json_set_bool(json_object *object, const char *key, bool value);

/* On one line. The text lasts until `value` changes or is released. */
struct str json_spell(json_object *value);
/* Appends JSON text with escapes for the characters that JSON lets stand, though a terminal obeys them or a reader ends
 * a line at them: DEL, the C1 controls, U+2028 and U+2029. */
void json_add_inert(struct buf *out, struct str json);
void json_add_line(struct buf *out, json_object *value); /* spelled so, with a line feed */

/* ---- Literals: OBJECT({ "type", J("text") }, { "parts", ARRAY(J(1), J(part)) }, { "next", NULL }). Each makes a
 * value, and takes those within it. */

/* From text, a number, a bool (`true` alone is an int), or a value, which stays the caller's too. */
/* clang-format off */
#define J(x) _Generic((x), char *: json_new_text, const char *: json_new_text, struct str: json_new_str, \
    bool: json_object_new_boolean, double: json_object_new_double, json_object *: json_object_get, \
    default: json_object_new_int64)(x)
/* clang-format on */
#define OBJECT(...) json_new_object((const struct json_pair[]){ __VA_ARGS__, { 0 } })
#define ARRAY(...) json_new_array((json_object *const[]){ __VA_ARGS__, NULL }) /* ends at the first NULL */

struct json_pair {
    const char *key;
    json_object *value;
};

json_object *json_new_object(const struct json_pair pairs[]);
json_object *json_new_array(json_object *const items[]);
json_object *json_merge(json_object *object, json_object *more); /* takes `more`, and returns `object` */
json_object *json_append(json_object *array, json_object *item); /* takes `item`, and returns it borrowed */
