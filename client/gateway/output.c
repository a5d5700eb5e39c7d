#include "client/gateway/output.h"

#include <string.h>

#include "base/alloc.h"
#include "client/gateway/api.h"
#include "engine/text/json.h"

/* ---- Writing */

void output_write_json(struct buf *out, json_object *value)
{
    struct buf text = { 0 };

    json_write(&text, value);
    json_add_inert(out, buf_str(&text));
    buf_free(&text);
    json_object_put(value);
}

void output_send(struct output *output, json_object *data)
{
    buf_puts(&output->bytes, "data: ");
    output_write_json(&output->bytes, data);
    buf_puts(&output->bytes, "\n\n");
    output->n_events++;
}

void output_send_typed(struct output *output, const char *type, json_object *data)
{
    buf_printf(&output->bytes, "event: %s\n", type);
    output_send(output, json_merge(OBJECT({ "type", J(type) }), data));
}

/* ---- Parts */

static struct part *last_part(const struct output *output)
{
    return output->n_parts ? &output->parts[output->n_parts - 1] : NULL;
}

static void begin(struct output *output)
{
    if (!output->has_begun && output->order->streams && output->api->begin)
        output->api->begin(output);
    output->has_begun = true;
}

/* A call is whole when it arrives, and so is closed at once; other parts are closed by what follows them. */
static void close_part(struct output *output, bool is_call)
{
    const struct part *part = last_part(output);

    if (part && (part->kind == PART_CALL) == is_call && output->order->streams && output->api->close)
        output->api->close(output, part);
}

static void open_part(struct output *output, enum part_kind kind, json_object *call)
{
    close_part(output, false);
    output->parts = xgrow(output->parts, &output->capacity, output->n_parts + 1, sizeof *output->parts);
    output->parts[output->n_parts++] =
        (struct part){ .kind = kind, .call = J(call), .tokens = json_object_new_array() };
    if (output->order->streams && output->api->open)
        output->api->open(output, last_part(output));
}

static void add_piece(struct output *output, struct piece piece)
{
    struct part *part = last_part(output);

    buf_add_str(&part->text, piece.text);
    for (size_t i = 0; i < json_count(piece.tokens); i++)
        json_append(part->tokens, J(json_item(piece.tokens, i)));
    if (output->order->streams)
        output->api->add(output, part, &piece);
}

static void add_text(struct output *output, enum part_kind kind, struct piece piece)
{
    if (!piece.text.len)
        return;
    if (!last_part(output) || last_part(output)->kind != kind)
        open_part(output, kind, NULL);
    add_piece(output, piece);
}

static void add_call(struct output *output, json_object *call)
{
    open_part(output, PART_CALL, call);
    add_piece(output, (struct piece){ json_str(call, "arguments"), NULL });
    close_part(output, true);
    output->n_calls++;
}

/* ---- Events */

static void take_delta(struct output *output, json_object *event, double now_ms)
{
    if (json_at(event, "tool_call")) {
        add_call(output, json_at(event, "tool_call"));
    } else if (json_at(event, "text")) {
        struct str text = cutter_admit(&output->cutter, output->order->line_limits, json_str(event, "text"), now_ms);

        add_text(output, PART_TEXT, (struct piece){ text, output->tokens });
        json_object_put(output->tokens);
        output->tokens = NULL;
    } else {
        add_text(output, PART_REASONING, (struct piece){ json_str(event, "reasoning"), NULL });
    }
}

static void take_token(struct output *output, json_object *token)
{
    if (!json_is(token, "part", "text"))
        return;
    if (!output->tokens)
        output->tokens = json_object_new_array();
    json_object_object_del(json_append(output->tokens, J(token)), "part");
}

/* The first report comes as the job starts, when all that is done came from the cache. */
static void take_progress(struct output *output, json_object *event)
{
    if (output->prompt_tokens)
        return;
    output->prompt_tokens = json_int(event, "total");
    output->cached_tokens = json_int(event, "done");
}

static bool take_result(struct output *output, json_object *result, struct error *err)
{
    if (json_is(result, "finish", "cancelled") && !output->cutter.has_cut)
        return error_set(err, ERR_INVALID, "the job was cancelled at the daemon");
    output->result = J(result);
    output->prompt_tokens = output_count(output, "prompt_tokens");
    output->cached_tokens = output_count(output, "cached_tokens");
    if (!output->n_parts)
        open_part(output, PART_TEXT, NULL); /* clients take the first part for granted */
    close_part(output, false);
    if (output->order->streams)
        output->api->end(output);
    else
        output_write_json(&output->bytes, output->api->document(output));
    output->has_ended = true;
    return true;
}

bool output_take(struct output *output, json_object *event, double now_ms, struct error *err)
{
    struct str type = json_str(event, "type");

    if (str_is(type, "progress"))
        take_progress(output, event);
    if (!str_is(type, "queued") || !output->api->begins_with_counts)
        begin(output);
    if (str_is(type, "token"))
        take_token(output, json_at(event, "logprobs"));
    if (str_is(type, "delta"))
        take_delta(output, event, now_ms);
    return !str_is(type, "done") || take_result(output, json_at(event, "result"), err);
}

void output_ping(struct output *output)
{
    begin(output);
    output->api->ping(output);
}

void output_fail(struct output *output, unsigned status, const struct error *err)
{
    begin(output);
    output->api->fail(output, status, err);
    output->has_ended = true;
}

void output_free(struct output *output)
{
    for (struct part *part = output->parts; output->n_parts; part++, output->n_parts--) {
        buf_free(&part->text);
        json_object_put(part->call);
        json_object_put(part->tokens);
    }
    free(output->parts);
    buf_free(&output->bytes);
    json_object_put(output->tokens);
    json_object_put(output->result);
}

/* ---- For the APIs */

json_object *output_id(const struct output *output, const char *prefix)
{
    char id[64];

    snprintf(id, sizeof id, "%s%s", prefix, output->id);
    return J(id);
}

json_object *output_model(const struct output *output)
{
    return J(json_text(output->status, "model"));
}

int64_t output_count(const struct output *output, const char *name)
{
    return json_int(json_at(output->result, "usage"), name);
}

bool output_is_cut_off(const struct output *output)
{
    return json_is(output->result, "finish", "length") || output->cutter.has_cut;
}

struct piece output_whole(const struct output *output)
{
    return (struct piece){ buf_str(&output->parts[0].text), output->parts[0].tokens };
}

json_object *output_details(const struct output *output)
{
    static const char *const keys[] = {
        "job",     "seed",       "fingerprint",      "dropped_tool_calls", "thinking_budget_reached",
        "timings", "cache_miss", "cache_miss_token",
    };
    json_object *details = json_object_new_object();

    for (size_t i = 0; i < COUNT(keys); i++)
        json_set(details, keys[i], J(json_at(output->result, keys[i])));
    return details;
}
