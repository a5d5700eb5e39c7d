#include "daemon/methods.h"

#include "base/version.h"
#include "daemon/admin.h"
#include "daemon/bounds.h"
#include "daemon/input.h"
#include "daemon/job.h"
#include "daemon/poll.h"
#include "daemon/reload.h"
#include "daemon/report.h"
#include "daemon/request.h"
#include "daemon/status.h"
#include "libproto/code.h"

#define MAX_WAIT_MS 600000 /* of one poll */

/* ---- Parameters */

#define INCLUDE(table)                       \
    {                                        \
        .type = PARAM_INCLUDE, .of = (table) \
    }

static const struct param no_params[] = { { 0 } };

static const struct param hello_params[] = {
    { "token", .type = PARAM_ANY },
    { "client", .type = PARAM_NAME },
    { 0 },
};

static const struct param tokenize_params[] = {
    { "text", .type = PARAM_TEXT, .required = true },
    { "special", .type = PARAM_BOOL },
    { 0 },
};

static const struct param detokenize_params[] = {
    { "tokens", .type = PARAM_ARRAY, .of = &token_id_param, .required = true },
    { 0 },
};

static const struct param score_params[] = {
    { "tokens", .type = PARAM_ARRAY, .of = &token_id_param },
    { "prompt", .type = PARAM_TEXT },
    { "special", .type = PARAM_BOOL },
    { "from", .type = PARAM_INT, .max = INT32_MAX },
    { "logits", .type = PARAM_BOOL },
    { "cache", .type = PARAM_BOOL },
    INCLUDE(job_params),
    { 0 },
};

static const struct param generate_params[] = {
    INCLUDE(input_params), INCLUDE(sampling_params), INCLUDE(job_params), { "cache", .type = PARAM_BOOL }, { 0 },
};

static const struct param notify_fields[] = {
    { "method", .type = PARAM_NAME },
    { "args", .type = PARAM_ARRAY, .of = &(const struct param){ .type = PARAM_ANY } },
    { "wrap", .type = PARAM_BOOL },
    { 0 },
};

static const struct param submit_params[] = {
    INCLUDE(generate_params),
    { "notify", .type = PARAM_MAP, .of = notify_fields },
    { "poll", .type = PARAM_BOOL },
    { 0 },
};

static const struct param cancel_params[] = { { "job", .type = PARAM_INT, .max = INT64_MAX, .required = true }, { 0 } };

static const struct param poll_params[] = {
    INCLUDE(cancel_params),
    { "after", .type = PARAM_INT, .max = INT64_MAX },
    { "wait_ms", .type = PARAM_FLOAT, .max = MAX_WAIT_MS },
    { 0 },
};

static const struct param queue_params[] = { { "recent", .type = PARAM_BOOL }, { 0 } };
static const struct param checkpoint_params[] = { { "id", .type = PARAM_NAME }, { "all", .type = PARAM_BOOL }, { 0 } };

static const struct param warm_params[] = {
    INCLUDE(input_params), INCLUDE(job_params), { "id", .type = PARAM_NAME }, { "pin", .type = PARAM_BOOL }, { 0 },
};

static const struct param revoke_params[] = { { "name", .type = PARAM_NAME, .required = true }, { 0 } };

static const struct param create_params[] = {
    INCLUDE(revoke_params),
    { "owner", .type = PARAM_NAME },
    { "scope", .type = PARAM_WORD, .words = scope_words },
    { 0 },
};

static const struct param group_params[] = {
    { "owner", .type = PARAM_NAME, .required = true },
    { "group", .type = PARAM_NAME },
    { 0 },
};

/* ---- Handlers. Each fills call->response, defers it, or fails. */

struct method {
    const char *name;
    bool (*run)(struct call *call, struct error *err);
    const struct param *params;
    enum scope scope;         /* the least that may call it */
    enum request_kind kind;   /* for do_request */
    enum cache_action action; /* for do_cache_action */
    bool as_notification;
    enum server_phase until; /* the last in which it works */
};

static void list_methods(struct pack *p);

static bool do_hello(struct call *call, struct error *err)
{
    struct connection *connection = call->connection;
    struct str client = field_str(call->params, "client");
    const struct param *option;

    if (!connection_admit(connection, field(call->params, "token"), str_or(client, "anonymous"), err))
        return false;
    pack_text(&call->response, "owner", connection->grant.owner.text);
    pack_text(&call->response, "scope", scope_word(connection->grant.scope));
    pack_int(&call->response, "protocol", PROTOCOL_VERSION);
    pack_text(&call->response, "version", DSD_VERSION);
    list_methods(&call->response);
    pack_array(&call->response, "options");
    for (size_t i = 0; (option = params_row(submit_params, i)); i++)
        pack_text(&call->response, NULL, option->name);
    return true;
}

static bool do_status(struct call *call, struct error *err)
{
    (void)err;
    status_report(&call->response, call->server, &call->connection->grant);
    return true;
}

static bool read_checkpoint_input(struct request *request, const struct call *call, struct error *err)
{
    const char *id = arena_str(&request->arena, field_str(call->params, "id")).data;

    if (input_is_given(call->params))
        return error_set(err, ERR_INVALID, "give an input or an id, not both");
    request->input.kind = INPUT_TOKENS;
    return engine_checkpoint_tokens(call->server->engine, request->cache_owner, id, &request->input.tokens,
                                    &request->arena, err);
}

static bool start(struct call *call, enum request_kind kind, enum delivery delivery, struct error *err)
{
    if (!bounds_check(call->params, call->server->config, err))
        return false;
    struct request *request = request_new(kind, call->params, call->connection);
    bool has_input = field(call->params, "id") ? read_checkpoint_input(request, call, err)
                                               : input_read(request, call->params, call->server->config, err);

    if (has_input && job_start(call, request, delivery, err))
        return true;
    request_free(request);
    return false;
}

static bool do_request(struct call *call, struct error *err)
{
    return start(call, call->method->kind, DELIVER_RESULT, err);
}

static bool do_submit(struct call *call, struct error *err)
{
    bool polled = field_bool(call->params, "poll", false);

    if (polled && field(call->params, "notify"))
        return error_set(err, ERR_INVALID, "poll cannot go with notify");
    return start(call, call->method->kind, polled ? DELIVER_POLLED : DELIVER_NOTIFIED, err);
}

static bool do_poll(struct call *call, struct error *err)
{
    struct job *job = job_find(call, err);

    return job && poll_answer(call, job, err);
}

static bool do_cancel(struct call *call, struct error *err)
{
    struct job *job = job_find(call, err);

    return job && job_cancel(job, err);
}

static bool do_queue(struct call *call, struct error *err)
{
    (void)err;
    report_jobs(&call->response, call->server->engine, call->connection->grant.owner.text,
                field_bool(call->params, "recent", false));
    return true;
}

static bool do_cache_list(struct call *call, struct error *err)
{
    (void)err;
    report_checkpoints(&call->response, call->server->engine, call->connection->grant.cache_owner);
    return true;
}

static bool do_cache_action(struct call *call, struct error *err)
{
    struct str given = field_str(call->params, "id");
    bool all = field_bool(call->params, "all", false);
    char id[ENGINE_NAME_MAX + 1];
    size_t count;

    if (all == (given.data != NULL))
        return error_set(err, ERR_INVALID, "give either id or all");
    snprintf(id, sizeof id, "%.*s", STR_ARG(given));
    if (!engine_cache_apply(call->server->engine, call->connection->grant.cache_owner, call->method->action,
                            all ? NULL : id, &count, err))
        return false;
    pack_int(&call->response, "count", (int64_t)count);
    return true;
}

static bool do_reload(struct call *call, struct error *err)
{
    return reload_start(call->server, call, err);
}

static bool do_shutdown(struct call *call, struct error *err)
{
    (void)err;
    server_stop(call->server);
    return true;
}

static const struct method methods[] = {
    { "hello", do_hello, hello_params, SCOPE_NONE, .until = SERVER_DRAINING },
    { "status", do_status, no_params, SCOPE_READ, .until = SERVER_STOPPING },
    { "tokenize", do_request, tokenize_params, SCOPE_READ, .kind = REQUEST_TOKENIZE },
    { "detokenize", do_request, detokenize_params, SCOPE_READ, .kind = REQUEST_DETOKENIZE },
    { "render", do_request, input_params, SCOPE_READ, .kind = REQUEST_RENDER },
    { "score", do_request, score_params, SCOPE_USE, .kind = REQUEST_SCORE },
    { "generate", do_request, generate_params, SCOPE_USE, .kind = REQUEST_GENERATE },
    { "submit", do_submit, submit_params, SCOPE_USE, .kind = REQUEST_GENERATE },
    { "poll", do_poll, poll_params, SCOPE_USE, .until = SERVER_DRAINING },
    { "cancel", do_cancel, cancel_params, SCOPE_USE, .as_notification = true, .until = SERVER_STOPPING },
    { "queue", do_queue, queue_params, SCOPE_READ, .until = SERVER_STOPPING },
    { "cache.list", do_cache_list, no_params, SCOPE_READ, .until = SERVER_SERVING },
    { "cache.pin", do_cache_action, checkpoint_params, SCOPE_USE, .action = CACHE_PIN },
    { "cache.unpin", do_cache_action, checkpoint_params, SCOPE_USE, .action = CACHE_UNPIN },
    { "cache.drop", do_cache_action, checkpoint_params, SCOPE_USE, .action = CACHE_DROP },
    { "cache.warm", do_request, warm_params, SCOPE_USE, .kind = REQUEST_WARM },
    { "token.create", admin_create_token, create_params, SCOPE_ADMIN, .until = SERVER_SERVING },
    { "token.list", admin_list_tokens, no_params, SCOPE_ADMIN, .until = SERVER_STOPPING },
    { "token.revoke", admin_revoke_token, revoke_params, SCOPE_ADMIN, .until = SERVER_SERVING },
    { "token.group", admin_set_group, group_params, SCOPE_ADMIN, .until = SERVER_SERVING },
    { "reload", do_reload, no_params, SCOPE_ADMIN, .until = SERVER_SERVING },
    { "shutdown", do_shutdown, no_params, SCOPE_ADMIN, .as_notification = true, .until = SERVER_DRAINING },
};

static void list_methods(struct pack *p)
{
    pack_array(p, "methods");
    for (size_t i = 0; i < COUNT(methods); i++)
        pack_text(p, NULL, methods[i].name);
    pack_close(p);
}

/* ---- Dispatch */

static const struct method *method_named(struct str name)
{
    for (size_t i = 0; i < COUNT(methods); i++)
        if (str_is(name, methods[i].name))
            return &methods[i];
    return NULL;
}

static bool run(struct call *call, const struct frame *frame, struct error *err)
{
    const struct method *method = call->method;
    struct values params = value_array(frame->params);
    enum scope scope = call->connection->grant.scope;

    if (!scope && (!method || method->scope))
        return error_set(err, ERR_UNAUTHORIZED, "hello must come first, and again once access is revoked");
    if (!method)
        return error_set(err, ERR_INVALID, "unknown method \"%.*s\"", (int)MIN(frame->method.len, ENGINE_NAME_MAX),
                         frame->method.data);
    if (scope < method->scope)
        return error_set(err, ERR_UNAUTHORIZED, "%s needs the scope %s, and this caller has %s", method->name,
                         scope_word(method->scope), scope_word(scope));
    if (call->server->phase > method->until)
        return error_set(err, ERR_UNAVAILABLE, "the daemon is stopping");
    if (params.n > 1)
        return error_set(err, ERR_INVALID, "params must be [map] or []");
    call->params = params.n ? params.items : NULL;
    return params_check(method->params, call->params, err) && method->run(call, err);
}

void methods_dispatch(struct connection *connection, const struct frame *frame)
{
    const struct method *method = method_named(frame->method);
    struct call call = { connection->server, connection, method, frame->id, .bytes = frame->bytes };
    bool is_request = frame->type == FRAME_REQUEST;
    struct error err;

    if (!is_request && !(method && method->as_notification))
        return;
    pack_response(&call.response, call.id);
    bool ok = run(&call, frame, &err);
    if (is_request && !ok)
        connection_fail(connection, call.id, &err);
    else if (is_request && !call.deferred)
        connection_respond(connection, call.id, &call.response);
    pack_free(&call.response);
}
