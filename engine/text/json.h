/* json.h: JSON as prompts and tool calls need it: read strictly, and spelled as Python's json.dumps spells it, which is
 * what the models were trained on. JSON's null is the NULL object. */
#pragma once

#include <json-c/json.h>

#include "base/error.h"
#include "base/str.h"

#define JSON_MAX_DEPTH 128
#define JSON_MAX_LEXEMES 500000 /* values, keys and punctuation: json-c spends most of a kilobyte on "{}" */

struct json_limits {
    int depth;
    size_t lexemes, containers;
};

/* Takes RFC 8259 and nothing else. The caller puts *out. */
bool json_read(json_object **out, struct str text, struct error *err);
bool json_read_within(json_object **out, struct str text, struct json_limits limits, struct error *err);
/* The object that `text` is, directly or as a JSON string; otherwise NULL. The caller puts it. */
json_object *json_read_arguments(struct str text);
/* Appends JSON with its escaped surrogate pairs as UTF-8, since json-c 0.16 turns some (U+2D800 is one) into U+FFFD.
 * `text` is part of a string that ends in a NUL. */
void json_decode_pairs(struct buf *out, struct str text);

json_object *json_member(json_object *object, const char *key); /* NULL unless `object` is one and has it */
struct str json_chars(json_object *value);                      /* absent unless it is a string */

void json_write(struct buf *out, json_object *value);
void json_write_string(struct buf *out, struct str text);
