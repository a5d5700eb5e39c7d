#include "engine/text/json.h"

#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#include "base/utf8.h"

#define DIGITS "0123456789"
#define BLANKS " \t\r\n"

/* json-c clamps a long integer but keeps the spelling of a float, so it gets the integer with this exponent. */
#define LONG_INTEGER_DIGITS 19
#define LONG_INTEGER_TAG "E-00000"

/* Even when strict, json-c takes NaN, 'quotes', "1." and raw control characters, and cuts a key at NUL. These three
 * give the length of a well-formed lexeme, or 0, and json-c is left to check the structure. */
static size_t string_length(const char *p)
{
    bool has_nul = false;
    size_t len = 1;

    for (; p[len] != '"'; len++) {
        has_nul |= strncmp(p + len, "\\u0000", 6) == 0;
        len += p[len] == '\\';
        if ((unsigned char)p[len] < ' ')
            return 0;
    }
    len++;
    return has_nul && p[len + strspn(p + len, BLANKS)] == ':' ? 0 : len;
}

static size_t number_length(const char *p)
{
    size_t len = *p == '-', digits = strspn(p + len, DIGITS);

    if (digits > 1 && p[len] == '0')
        return 0;
    len += digits;
    if (digits && p[len] == '.') {
        digits = strspn(p + len + 1, DIGITS);
        len += 1 + digits;
    }
    if (digits && (p[len] == 'e' || p[len] == 'E')) {
        len += 1 + (p[len + 1] == '+' || p[len + 1] == '-');
        digits = strspn(p + len, DIGITS);
        len += digits;
    }
    return digits && p[len] != '-' ? len : 0;
}

static size_t lexeme_length(const char *p)
{
    static const char *const fixed[] = { ",", ":", "{", "}", "[", "]", "true", "false", "null" };

    for (size_t i = 0; i < COUNT(fixed); i++)
        if (strncmp(p, fixed[i], strlen(fixed[i])) == 0)
            return strlen(fixed[i]);
    return *p == '"' ? string_length(p) : number_length(p);
}

/* The code unit at `p` if that is an escape of the kind of surrogate that starts at `first`; otherwise 0. */
static int32_t surrogate(const char *p, int32_t first)
{
    char hex[5] = { 0 };

    if (strncmp(p, "\\u", 2) != 0 || strnlen(p, 6) < 6)
        return 0;
    int32_t unit = (int32_t)strtol(memcpy(hex, p + 2, 4), NULL, 16);
    return unit >= first && unit < first + 0x400 ? unit : 0;
}

void json_decode_pairs(struct buf *out, struct str text)
{
    const char *p = text.data;
    size_t len = text.len, copied = 0;

    for (size_t at = 0; at < len; at += p[at] == '\\' ? 2 : 1) {
        int32_t high = surrogate(p + at, 0xD800), low = high ? surrogate(p + at + 6, 0xDC00) : 0;
        utf8proc_uint8_t bytes[4];

        if (!low || at + 12 > len)
            continue;
        buf_add(out, p + copied, at - copied);
        buf_add(out, bytes, (size_t)utf8proc_encode_char(0x10000 + ((high - 0xD800) << 10) + (low - 0xDC00), bytes));
        copied = at + 12;
    }
    buf_add(out, p + copied, len - copied);
}

/* Copies `source`, which ends in a NUL, for json-c. */
static bool vet(struct buf *out, struct str source, struct json_limits limits, struct error *err)
{
    for (size_t at = 0, n = 0, n_containers = 0;; n++) {
        size_t blanks = strspn(source.data + at, BLANKS);
        const char *p = source.data + at + blanks;

        if (at + blanks == source.len)
            return true;
        size_t len = lexeme_length(p), sign = *p == '-';
        if (!len)
            return error_set(err, ERR_INVALID, "not valid JSON at byte %zu", at + blanks);
        if (n == limits.lexemes)
            return error_set(err, ERR_TOO_LARGE, "JSON of more than %zu values and delimiters", limits.lexemes);
        if ((*p == '{' || *p == '[') && n_containers++ == limits.containers)
            return error_set(err, ERR_TOO_LARGE, "JSON of more than %zu objects and arrays", limits.containers);
        json_decode_pairs(out, (struct str){ source.data + at, blanks + len });
        if (len - sign >= LONG_INTEGER_DIGITS && strspn(p + sign, DIGITS) == len - sign)
            buf_puts(out, LONG_INTEGER_TAG);
        at += blanks + len;
    }
}

static bool parse(json_object **out, struct str text, int depth, struct error *err)
{
    json_tokener *tokener = json_tokener_new_ex(depth + 1);

    if (!tokener)
        return error_set(err, ERR_INTERNAL, "no memory to read JSON");
    json_tokener_set_flags(tokener, JSON_TOKENER_STRICT);
    *out = json_tokener_parse_ex(tokener, text.data, (int)text.len + 1); /* the NUL ends a bare number */
    enum json_tokener_error fault = json_tokener_get_error(tokener);
    size_t end = json_tokener_get_parse_end(tokener);

    json_tokener_free(tokener);
    if (fault == json_tokener_error_depth)
        return error_set(err, ERR_TOO_LARGE, "JSON nested more than %d deep", depth);
    return fault == json_tokener_success ||
           error_set(err, ERR_INVALID, "not valid JSON near byte %zu: %s", end, json_tokener_error_desc(fault));
}

bool json_read_within(json_object **out, struct str text, struct json_limits limits, struct error *err)
{
    struct buf source = { 0 }, vetted = { 0 };

    *out = NULL;
    if (text.len > INT_MAX / 2)
        return error_set(err, ERR_TOO_LARGE, "JSON of more than %s", size_text(INT_MAX / 2).text);
    if (!utf8_valid(text))
        return error_set(err, ERR_INVALID, "not valid UTF-8");
    buf_add_str(&source, text);
    bool ok = vet(&vetted, buf_str(&source), limits, err) && parse(out, buf_str(&vetted), limits.depth, err);
    buf_free(&source);
    buf_free(&vetted);
    return ok;
}

bool json_read(json_object **out, struct str text, struct error *err)
{
    return json_read_within(out, text, (struct json_limits){ JSON_MAX_DEPTH, JSON_MAX_LEXEMES, JSON_MAX_LEXEMES }, err);
}

json_object *json_read_arguments(struct str text)
{
    json_object *value, *inner;
    struct error ignored;

    if (json_read(&value, text, &ignored) && json_chars(value).data) {
        json_read(&inner, json_chars(value), &ignored);
        json_object_put(value);
        value = inner;
    }
    if (json_object_is_type(value, json_type_object))
        return value;
    json_object_put(value);
    return NULL;
}

json_object *json_member(json_object *object, const char *key)
{
    return json_object_object_get(object, key);
}

struct str json_chars(json_object *value)
{
    if (!json_object_is_type(value, json_type_string))
        return (struct str){ 0 };
    return (struct str){ json_object_get_string(value), (size_t)json_object_get_string_len(value) };
}

void json_write_string(struct buf *out, struct str text)
{
    static const char plain[] = "\"\\\b\f\n\r\t", escaped[] = "\"\\bfnrt";

    buf_puts(out, "\"");
    for (size_t at = 0; at < text.len; at++) {
        const char *special = memchr(plain, text.data[at], sizeof plain - 1);

        if (special)
            buf_add(out, (char[]){ '\\', escaped[special - plain] }, 2);
        else if ((unsigned char)text.data[at] < ' ')
            buf_printf(out, "\\u%04x", text.data[at]);
        else
            buf_add(out, text.data + at, 1);
    }
    buf_puts(out, "\"");
}

/* The shortest rounding that reads back, with an exponent only below 1e-4 and from 1e16 on. */
static void write_float(struct buf *out, double x)
{
    char text[32];
    int decimals = -1;

    do
        snprintf(text, sizeof text, "%.*e", ++decimals, x);
    while (strtod(text, NULL) != x);
    int exponent = (int)strtol(strchr(text, 'e') + 1, NULL, 10);
    if (exponent < -4 || exponent >= 16)
        buf_puts(out, text);
    else
        buf_printf(out, "%.*f", MAX(decimals - exponent, 1), x);
}

static void write_spelled_number(struct buf *out, json_object *value)
{
    const char *spelling = json_object_get_string(value);
    size_t whole = strspn(spelling, "-" DIGITS);
    double x = json_object_get_double(value);

    if (whole >= LONG_INTEGER_DIGITS && strcmp(spelling + whole, LONG_INTEGER_TAG) == 0)
        buf_add(out, spelling, whole);
    else if (isfinite(x))
        write_float(out, x);
    else
        buf_puts(out, spelling); /* Python's "Infinity" is not JSON */
}

static void write_array(struct buf *out, json_object *array)
{
    buf_puts(out, "[");
    for (size_t i = 0; i < json_object_array_length(array); i++) {
        buf_puts(out, i ? ", " : "");
        json_write(out, json_object_array_get_idx(array, i));
    }
    buf_puts(out, "]");
}

static void write_object(struct buf *out, json_object *object)
{
    const char *separator = "";

    buf_puts(out, "{");
    json_object_object_foreach (object, key, value) {
        buf_puts(out, separator);
        json_write_string(out, str_of(key));
        buf_puts(out, ": ");
        json_write(out, value);
        separator = ", ";
    }
    buf_puts(out, "}");
}

void json_write(struct buf *out, json_object *value)
{
    switch (json_object_get_type(value)) {
    case json_type_object:
        write_object(out, value);
        break;
    case json_type_array:
        write_array(out, value);
        break;
    case json_type_string:
        json_write_string(out, json_chars(value));
        break;
    case json_type_double:
        write_spelled_number(out, value);
        break;
    default:
        buf_puts(out, json_object_to_json_string(value));
    }
}
