/* Reads DeepSeek's tool calls. A tag is "<" or "</", the DSML marker, an optional space, a name, attributes and ">":
 *
 *     <DSML invoke name="TOOL"> <DSML parameter name="KEY" string="true">VALUE</DSML parameter> ... </DSML invoke>
 *
 * The wrapper around the calls is often misnamed or missing, so nothing depends on it. A call itself is either
 * flawless or dropped: half a shell command is another command. */
#include <string.h>

#include "base/alloc.h"
#include "base/utf8.h"
#include "engine/text/calls.h"

#define BLANKS " \t\r\n"

enum position { BETWEEN_CALLS, IN_CALL, IN_VALUE, AFTER_BLOCK };

struct dsml {
    struct call_sink *sink;
    int32_t marker;
    enum position position;
    struct buf text; /* since the last tag */

    struct buf tag; /* the one being read, from after the marker */
    bool in_tag, closing, quoted;

    bool spoiled;
    struct buf name, key;
    bool is_string;
    json_object *values; /* key -> the value's JSON text */
    json_object *tools;  /* the sink's, once they are needed */
};

static bool in_call(const struct dsml *d)
{
    return d->position == IN_CALL || d->position == IN_VALUE;
}

static bool tag_is(const struct dsml *d, const char *name)
{
    const char *tag = buf_str(&d->tag).data;

    tag += *tag == ' ';
    return str_is((struct str){ tag, strcspn(tag, BLANKS) }, name);
}

/* Absent if the tag has none. */
static struct str attribute(const struct dsml *d, const char *key)
{
    for (const char *at = buf_str(&d->tag).data, *open, *close;
         (open = strstr(at, "=\"")) && (close = strchr(open + 2, '"')); at = close + 1) {
        const char *start = open;

        while (start > at && !strchr(BLANKS, start[-1]))
            start--;
        if (str_is((struct str){ start, (size_t)(open - start) }, key))
            return (struct str){ open + 2, (size_t)(close - open - 2) };
    }
    return (struct str){ 0 };
}

static void read_name(struct dsml *d, struct buf *out)
{
    struct str name = attribute(d, "name");

    d->spoiled |= !name.len || !utf8_valid(name);
    buf_truncate(out, 0);
    buf_add_str(out, name);
}

static bool allows_string(json_object *type)
{
    if (!json_object_is_type(type, json_type_array))
        return !type || str_is(json_chars(type), "string");
    for (size_t i = 0; i < json_object_array_length(type); i++)
        if (str_is(json_chars(json_object_array_get_idx(type, i)), "string"))
            return true;
    return false;
}

/* Of the parameter being read; NULL if there is none. Few replies need this, and a tree of the tools can be large. */
static json_object *declared_type(struct dsml *d)
{
    if (!d->tools && !json_read(&d->tools, d->sink->tools, &(struct error){ 0 }))
        return NULL;
    for (size_t i = 0; i < json_object_array_length(d->tools); i++) {
        json_object *tool = json_object_array_get_idx(d->tools, i);
        json_object *properties = json_member(json_member(tool, "parameters"), "properties");

        if (str_equal(json_chars(json_member(tool, "name")), buf_str(&d->name)))
            return json_member(json_member(properties, d->key.data), "type");
    }
    return NULL;
}

static void begin_value(struct dsml *d)
{
    struct str string = attribute(d, "string");

    read_name(d, &d->key);
    d->is_string = str_is(string, "true") || (!str_is(string, "false") && allows_string(declared_type(d)));
    d->position = IN_VALUE;
}

static void end_value(struct dsml *d)
{
    struct buf value = { 0 }, quoted = { 0 };
    json_object *parsed = NULL;
    struct error ignored;

    utf8_repair(&value, buf_str(&d->text), true);
    if (d->is_string || !json_read(&parsed, buf_str(&value), &ignored))
        json_write_string(&quoted, buf_str(&value));
    json_object_object_add(d->values, d->key.data, json_object_new_string(quoted.len ? quoted.data : value.data));
    json_object_put(parsed);
    buf_free(&value);
    buf_free(&quoted);
    d->position = IN_CALL;
}

static void deliver(struct dsml *d)
{
    struct buf arguments = { 0 };

    buf_puts(&arguments, "{");
    json_object_object_foreach (d->values, key, value) {
        buf_puts(&arguments, arguments.len > 1 ? ", " : "");
        json_write_string(&arguments, str_of(key));
        buf_printf(&arguments, ": %s", json_object_get_string(value));
    }
    buf_puts(&arguments, "}");
    d->sink->deliver(d->sink, buf_str(&d->name), buf_str(&arguments));
    buf_free(&arguments);
}

static void end_call(struct dsml *d, bool closed, enum position next)
{
    if (in_call(d) && closed && !d->spoiled)
        deliver(d);
    else if (in_call(d))
        d->sink->n_dropped++;
    json_object_put(d->values);
    d->values = NULL;
    d->position = next;
}

static void begin_call(struct dsml *d)
{
    end_call(d, false, IN_CALL);
    d->values = json_object_new_object();
    d->spoiled = false;
    read_name(d, &d->name);
}

static void obey_tag(struct dsml *d)
{
    bool invoke = tag_is(d, "invoke"), parameter = tag_is(d, "parameter");

    if (d->position == IN_VALUE && d->closing && parameter) {
        end_value(d);
        return;
    }
    d->spoiled |= d->position == IN_VALUE || strspn(buf_str(&d->text).data, BLANKS) < d->text.len;
    if (invoke && !d->closing)
        begin_call(d);
    else if (parameter && !d->closing && in_call(d))
        begin_value(d);
    else if (!parameter && d->closing)
        end_call(d, invoke, invoke ? BETWEEN_CALLS : AFTER_BLOCK);
}

/* The tag never got its ">". */
static void abandon_tag(struct dsml *d)
{
    if (!d->closing && tag_is(d, "invoke"))
        begin_call(d);
    d->spoiled = true;
}

/* Called at the marker: true if that begins a tag. */
static bool begin_tag(struct dsml *d)
{
    struct buf *before = d->in_tag ? &d->tag : &d->text;
    bool closing = before->len >= 2 && memcmp(before->data + before->len - 2, "</", 2) == 0;

    if (!closing && (!before->len || before->data[before->len - 1] != '<'))
        return false;
    buf_truncate(before, before->len - 1 - closing);
    if (d->in_tag)
        abandon_tag(d);
    buf_truncate(&d->tag, 0);
    d->in_tag = true;
    d->closing = closing;
    d->quoted = false;
    return true;
}

static void take_byte(struct dsml *d, char byte)
{
    if (d->in_tag && byte == '>' && !d->quoted) {
        obey_tag(d);
        buf_truncate(&d->text, 0);
        d->in_tag = false;
        return;
    }
    d->quoted ^= byte == '"';
    buf_add(d->in_tag ? &d->tag : &d->text, &byte, 1);
}

static void *begin(struct call_sink *sink)
{
    struct dsml *d = xmalloc(sizeof *d);

    *d = (struct dsml){ .sink = sink, .marker = vocab_marker(sink->vocab, dsml_calls.opener), .in_tag = true };
    return d;
}

/* What follows the block is discarded, so the answer never goes on. */
static bool feed(void *reader, int32_t token)
{
    struct dsml *d = reader;
    struct str bytes = d->sink->vocab->spellings[token];

    if (token == d->marker && d->position != AFTER_BLOCK && begin_tag(d))
        return true;
    for (size_t at = 0; at < bytes.len && d->position != AFTER_BLOCK; at++)
        take_byte(d, bytes.data[at]);
    return true;
}

static void end(void *reader)
{
    struct dsml *d = reader;

    if (d->in_tag)
        abandon_tag(d);
    end_call(d, false, AFTER_BLOCK);
    json_object_put(d->tools);
    buf_free(&d->text);
    buf_free(&d->tag);
    buf_free(&d->name);
    buf_free(&d->key);
    free(d);
}

#define DSML .lead = "<", .opener = "｜DSML｜", .in_reasoning = true, .begin = begin, .feed = feed, .end = end

const struct call_syntax dsml_calls = { DSML, .grammar = &dsml_grammar };
const struct call_syntax dsml_v4_calls = { DSML, .grammar = &dsml_v4_grammar };
