/* dsctl rpc: the protocol as JSON Lines on stdin and stdout. Neither direction waits for the other, so an editor may
 * write a long request before it reads. */
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <sodium.h>
#include <string.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/file.h"
#include "client/dsctl/command.h"
#include "client/dsctl/link.h"
#include "client/dsctl/request.h"
#include "client/dsctl/userfile.h"

#define OUTPUT_PAUSE_BYTES (16u << 20) /* with this much unwritten, nothing more is read */

static const struct option_row rpc_options[] = {
    { "client", OPTION_TEXT, "NAME", .help = "the tool's name, under which time and cache are shared out (dsctl-rpc)" },
    { 0 },
};

struct bridge {
    struct dsd *dsd;
    struct buf line; /* of stdin, so far */
    size_t line_number;
    bool too_long, input_ended;
    json_object *calls; /* unanswered, by their id on the socket: the caller's `id`, and whether it `streams` */
    size_t n_streams;   /* jobs with events to come */
    struct buf output;
    size_t written;
};

struct call_key {
    char text[16];
};

static struct call_key call_key(uint32_t id)
{
    struct call_key key;

    snprintf(key.text, sizeof key.text, "%" PRIu32, id);
    return key;
}

/* ---- Output */

static size_t unwritten(const struct bridge *bridge)
{
    return bridge->output.len - bridge->written;
}

/* Takes `line`. */
static void emit(struct bridge *bridge, json_object *line)
{
    json_add_line(&bridge->output, line);
    json_object_put(line);
}

static void emit_error(struct bridge *bridge, json_object *id, const struct error *fault)
{
    json_object *error = OBJECT({ "code", J(code_name(fault->code)) }, { "message", J(fault->msg) },
                                { "retryable", J(code_retryable(fault->code)) });

    emit(bridge, OBJECT({ "id", J(id) }, { "error", error }));
}

/* A pipe that polls as writable takes PIPE_BUF bytes without blocking. */
static bool write_output(struct bridge *bridge, struct error *err)
{
    ssize_t put = write(STDOUT_FILENO, bridge->output.data + bridge->written, MIN(unwritten(bridge), PIPE_BUF));

    if (put < 0)
        return errno == EAGAIN || errno == EINTR || error_errno(err, "stdout");
    bridge->written += (size_t)put;
    if (bridge->written > unwritten(bridge)) {
        buf_drop_front(&bridge->output, bridge->written);
        bridge->written = 0;
    }
    return true;
}

/* ---- From the daemon */

/* The protocol's only field that is not text. */
static void encode_logits(json_object *result)
{
    struct str logits = json_str(result, "logits");

    if (!logits.data)
        return;
    size_t size = sodium_base64_encoded_len(logits.len, sodium_base64_VARIANT_ORIGINAL);
    char *text = xmalloc(size);
    sodium_bin2base64(text, size, (const unsigned char *)logits.data, logits.len, sodium_base64_VARIANT_ORIGINAL);
    json_set_str(result, "logits", str_of(text));
    free(text);
}

static void pass_response(struct bridge *bridge, const struct dsd_message *message)
{
    struct call_key key = call_key(message->id);
    json_object *call = json_at(bridge->calls, key.text);
    struct error fault;

    if (message->error) {
        error_from_dsd(&fault, message->error);
        emit_error(bridge, json_at(call, "id"), &fault);
    } else {
        bridge->n_streams += json_object_get_boolean(json_at(call, "streams"));
        encode_logits(message->body);
        emit(bridge, OBJECT({ "id", J(json_at(call, "id")) }, { "result", J(message->body) }));
    }
    json_object_object_del(bridge->calls, key.text);
}

static void pass_event(struct bridge *bridge, json_object *event)
{
    bridge->n_streams -= json_is(event, "type", "done") || json_is(event, "type", "error");
    emit(bridge, OBJECT({ "method", J("event") }, { "params", J(event) }));
}

static bool read_daemon(struct bridge *bridge, struct error *err)
{
    for (const struct dsd_message *message; link_receive(bridge->dsd, &message, 0, err);) {
        if (!message)
            return true;
        if (message->kind == DSD_RESPONSE)
            pass_response(bridge, message);
        else
            pass_event(bridge, message->body);
    }
    return false;
}

/* ---- From stdin */

static bool check_request(json_object *request, struct error *err)
{
    struct str method = json_str(request, "method");

    if (!method.data || strlen(method.data) != method.len)
        return error_set(err, ERR_INVALID, "expected an object whose \"method\" is a name");
    json_object_object_foreach (request, key, value)
        if (value && strcmp(key, "id") != 0 && strcmp(key, "method") != 0 && strcmp(key, "params") != 0 &&
            strcmp(key, "jsonrpc") != 0)
            return error_set(err, ERR_INVALID, "unknown key \"%s\"; parameters go in \"params\"", key);
    if (!json_at(request, "id") && !str_is(method, "cancel") && !str_is(method, "shutdown"))
        return error_set(err, ERR_INVALID, "%s needs an \"id\"", method.data);
    return true;
}

/* As on the socket, the map may be in an array, and an empty array is an empty map. */
static json_object *params_of(json_object *request)
{
    json_object *params = json_at(request, "params");

    return json_object_is_type(params, json_type_array) && json_count(params) <= 1 ? json_item(params, 0) : params;
}

static bool pass_request(struct bridge *bridge, json_object *request, struct error *err)
{
    json_object *id = json_at(request, "id"), *params = params_of(request);
    bool streams = json_is(request, "method", "submit") && !json_object_get_boolean(json_at(params, "poll"));
    uint32_t sent;

    request_spell_json(params);
    if (!link_send(bridge->dsd, json_text(request, "method"), params, id ? &sent : NULL, err))
        return false;
    if (id)
        json_set(bridge->calls, call_key(sent).text, OBJECT({ "id", J(id) }, { "streams", J(streams) }));
    return true;
}

static void pass_line(struct bridge *bridge, struct str line)
{
    struct error fault;
    json_object *request = userfile_parse(line, bridge->line_number, &fault);

    if (!request || !check_request(request, &fault) || !pass_request(bridge, request, &fault))
        emit_error(bridge, json_at(request, "id"), &fault);
    json_object_put(request);
}

static void end_line(struct bridge *bridge)
{
    if (bridge->line.len)
        userfile_normalise(&bridge->line);
    struct str line = userfile_trim(buf_str(&bridge->line));
    if (line.len)
        pass_line(bridge, line);
    buf_free(&bridge->line);
    bridge->too_long = false;
    bridge->line_number++;
}

static void extend_line(struct bridge *bridge, struct str part)
{
    struct error fault;

    if (bridge->too_long)
        return;
    bridge->too_long = bridge->line.len + part.len > USERFILE_MAX_BYTES;
    if (!bridge->too_long) {
        buf_add_str(&bridge->line, part);
        return;
    }
    buf_free(&bridge->line);
    error_format(&fault, ERR_TOO_LARGE, "line %zu is longer than %s", bridge->line_number,
                 size_text(USERFILE_MAX_BYTES).text);
    emit_error(bridge, NULL, &fault);
}

static bool read_input(struct bridge *bridge, struct error *err)
{
    char block[1 << 16];
    ssize_t got = read(STDIN_FILENO, block, sizeof block);

    if (got < 0)
        return errno == EAGAIN || errno == EINTR || error_errno(err, "stdin");
    for (struct str rest = { block, (size_t)got }, part; userfile_line(&rest, &part);) {
        extend_line(bridge, part);
        if (part.data + part.len != rest.data)
            end_line(bridge);
    }
    bridge->input_ended = got == 0;
    if (bridge->input_ended)
        end_line(bridge);
    return true;
}

/* ---- The command */

static bool has_work(const struct bridge *bridge)
{
    return !bridge->input_ended || json_object_object_length(bridge->calls) || bridge->n_streams ||
           dsd_events(bridge->dsd) & POLLOUT;
}

static bool take_turn(struct bridge *bridge, struct error *err)
{
    bool has_room = unwritten(bridge) < OUTPUT_PAUSE_BYTES;
    bool wants_input = has_room && !bridge->input_ended && !(dsd_events(bridge->dsd) & POLLOUT);
    struct pollfd fds[] = {
        { .fd = STDOUT_FILENO, .events = unwritten(bridge) ? POLLOUT : 0 },
        { .fd = wants_input ? STDIN_FILENO : -1, .events = POLLIN },
        { .fd = has_room ? dsd_fd(bridge->dsd) : -1, .events = dsd_events(bridge->dsd) },
    };

    if (poll(fds, COUNT(fds), -1) < 0)
        return errno == EINTR || error_errno(err, "poll");
    if (fds[0].revents & ~POLLOUT)
        return error_set(err, ERR_INTERNAL, "stdout was closed");
    return (!fds[0].revents || write_output(bridge, err)) && (!fds[1].revents || read_input(bridge, err)) &&
           (!fds[2].revents || read_daemon(bridge, err));
}

static bool relay(struct bridge *bridge, struct error *err)
{
    bool ok = true;

    while (ok && (has_work(bridge) || unwritten(bridge)))
        ok = take_turn(bridge, err);
    if (ok)
        return true;
    bool finished = err->code == ERR_UNAVAILABLE && !has_work(bridge);
    json_object_object_foreach (bridge->calls, key, call) {
        (void)key;
        emit_error(bridge, json_at(call, "id"), err);
    }
    return file_write_fd(STDOUT_FILENO, buf_str(&bridge->output).data + bridge->written, unwritten(bridge)) && finished;
}

static bool run_rpc(struct invocation *in, struct error *err)
{
    const char *client = args_text(&in->args, "client");
    struct bridge bridge = { .line_number = 1, .calls = json_object_new_object() };
    bool ok = (bridge.dsd = link_open(&in->args, client ? client : "dsctl-rpc", err)) && relay(&bridge, err);

    dsd_close(bridge.dsd);
    json_object_put(bridge.calls);
    buf_free(&bridge.line);
    buf_free(&bridge.output);
    return ok;
}

const struct command cmd_rpc = {
    .name = "rpc",
    .summary = "speak the protocol as JSON Lines on stdin and stdout",
    .details =
        "Passes each line of stdin, such as {\"id\":1,\"method\":\"generate\",\"params\":{\"prompt\":\"Hi\"}}, to "
        "the daemon, after saying hello. Each gets a line with its id and a \"result\" or an \"error\". A job's "
        "events come as {\"method\":\"event\",\"params\":EVENT}.\n"
        "At the end of stdin it waits for the remaining answers and events.",
    .options = { rpc_options },
    .run = run_rpc,
};
