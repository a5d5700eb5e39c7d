#include "client/json.h"

#include <stdio.h>
#include <string.h>

#include "base/utf8.h"

json_object *json_at(json_object *object, const char *path)
{
    for (size_t len; *path; path += len + (path[len] == '.')) {
        char key[64];

        len = strcspn(path, ".");
        snprintf(key, sizeof key, "%.*s", (int)len, path);
        object = json_object_object_get(object, key);
    }
    return object;
}

const char *json_text(json_object *object, const char *path)
{
    const char *text = json_object_get_string(json_at(object, path));

    return text ? text : "";
}

struct str json_str(json_object *object, const char *path)
{
    json_object *value = json_at(object, path);

    if (!json_object_is_type(value, json_type_string))
        return (struct str){ 0 };
    return (struct str){ json_object_get_string(value), (size_t)json_object_get_string_len(value) };
}

int64_t json_int(json_object *object, const char *path)
{
    return json_object_get_int64(json_at(object, path));
}

double json_number(json_object *object, const char *path)
{
    return json_object_get_double(json_at(object, path));
}

struct size_text json_size(json_object *object, const char *path)
{
    return size_text(json_object_get_uint64(json_at(object, path)));
}

bool json_is(json_object *object, const char *path, const char *text)
{
    return str_is(json_str(object, path), text);
}

size_t json_count(json_object *array)
{
    return json_object_is_type(array, json_type_array) ? json_object_array_length(array) : 0;
}

json_object *json_item(json_object *array, size_t i)
{
    return i < json_count(array) ? json_object_array_get_idx(array, i) : NULL;
}

json_object *json_new_str(struct str text)
{
    return json_object_new_string_len(text.data ? text.data : "", (int)text.len);
}

json_object *json_new_repaired(struct str text)
{
    struct buf valid = { 0 };

    utf8_repair(&valid, text, true);
    json_object *value = json_new_str(buf_str(&valid));
    buf_free(&valid);
    return value;
}

json_object *json_new_text(const char *text)
{
    return text ? json_new_repaired(str_of(text)) : NULL;
}

json_object *json_set(json_object *object, const char *key, json_object *value)
{
    json_object_object_add(object, key, value);
    return value;
}

void json_set_str(json_object *object, const char *key, struct str text)
{
    json_set(object, key, json_new_str(text));
}

void json_set_text(json_object *object, const char *key, const char *text)
{
    json_set(object, key, json_new_text(text));
}

void json_set_int(json_object *object, const char *key, int64_t value)
{
    json_set(object, key, json_object_new_int64(value));
}

void json_set_bool(json_object *object, const char *key, bool value)
{
    json_set(object, key, json_object_new_boolean(value));
}

struct str json_spell(json_object *value)
{
    return str_of(json_object_to_json_string_ext(value, JSON_C_TO_STRING_PLAIN | JSON_C_TO_STRING_NOSLASHESCAPE));
}

/* The code point that `text` starts with, if json_add_inert escapes it; otherwise 0. */
static unsigned active_character(struct str text)
{
    const unsigned char *p = (const unsigned char *)text.data;

    if (p[0] == 0x7F)
        return p[0];
    if (text.len >= 2 && p[0] == 0xC2 && p[1] < 0xA0)
        return p[1];
    return text.len >= 3 && p[0] == 0xE2 && p[1] == 0x80 && (p[2] == 0xA8 || p[2] == 0xA9) ? 0x2028 + (p[2] & 1u) : 0;
}

void json_add_inert(struct buf *out, struct str json)
{
    size_t copied = 0;

    for (size_t at = 0; at < json.len; at++) {
        unsigned character = active_character((struct str){ json.data + at, json.len - at });

        if (character) {
            buf_add(out, json.data + copied, at - copied);
            buf_printf(out, "\\u%04x", character);
            copied = at + (character < 0x80 ? 1 : character < 0x800 ? 2 : 3);
        }
    }
    buf_add(out, json.data + copied, json.len - copied);
}

void json_add_line(struct buf *out, json_object *value)
{
    json_add_inert(out, json_spell(value));
    buf_puts(out, "\n");
}

json_object *json_new_object(const struct json_pair pairs[])
{
    json_object *object = json_object_new_object();

    for (; pairs->key; pairs++)
        json_set(object, pairs->key, pairs->value);
    return object;
}

json_object *json_new_array(json_object *const items[])
{
    json_object *array = json_object_new_array_ext(1);

    for (; *items; items++)
        json_append(array, *items);
    return array;
}

json_object *json_merge(json_object *object, json_object *more)
{
    json_object_object_foreach (more, key, value)
        json_set(object, key, json_object_get(value));
    json_object_put(more);
    return object;
}

json_object *json_append(json_object *array, json_object *item)
{
    json_object_array_add(array, item);
    return item;
}
