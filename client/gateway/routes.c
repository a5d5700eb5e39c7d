#include "client/gateway/routes.h"

#include <string.h>

#include "base/clock.h"
#include "client/gateway/metrics.h"
#include "client/gateway/relay.h"

/* Takes `document`. */
static bool answer(struct exchange *x, json_object *document)
{
    output_write_json(&x->output.bytes, document);
    return true;
}

/* ---- Jobs */

static bool read_order(struct exchange *x, struct error *err)
{
    bool ok = order_read(&x->order, x->route->api, buf_str(&x->body), &x->gateway->config->gateway, err);

    buf_free(&x->body);
    return ok;
}

static bool serve_job(struct exchange *x, struct error *err)
{
    return read_order(x, err) && relay_submit(x, err) && (x->order.streams || relay_pump(x, err));
}

static bool serve_count(struct exchange *x, struct error *err)
{
    json_object *prompt = read_order(x, err) ? relay_call(x, "render", x->order.input, err) : NULL;
    bool ok = prompt && answer(x, OBJECT({ "input_tokens", J(json_count(json_at(prompt, "tokens"))) }));

    json_object_put(prompt);
    return ok;
}

/* ---- The daemon and its model */

/* OpenAI's shape and Anthropic's in one, with the context under each name that clients look for. */
static json_object *describe_model(json_object *status)
{
    time_t loaded = (time_t)((clock_wall_ms() - json_number(status, "uptime_ms")) / 1e3);
    const char *name = json_text(status, "model");
    int64_t context = json_int(status, "context");
    char date[32];

    strftime(date, sizeof date, "%FT%TZ", gmtime_r(&loaded, &(struct tm){ 0 }));
    return OBJECT({ "id", J(name) }, { "object", J("model") }, { "created", J(loaded) }, { "owned_by", J("dsd") },
                  { "type", J("model") }, { "display_name", J(name) }, { "created_at", J(date) },
                  { "lifecycle", J("active") }, { "context_length", J(context) }, { "max_model_len", J(context) },
                  { "max_input_tokens", J(context) }, { "meta", OBJECT({ "n_ctx", J(context) }) });
}

static bool serve_model(struct exchange *x, struct error *err)
{
    (void)err;
    return answer(x, describe_model(x->output.status));
}

static bool serve_models(struct exchange *x, struct error *err)
{
    (void)err;
    return answer(x, OBJECT({ "object", J("list") }, { "data", ARRAY(describe_model(x->output.status)) },
                            { "has_more", J((bool)false) }, { "first_id", output_model(&x->output) },
                            { "last_id", output_model(&x->output) }));
}

static bool serve_props(struct exchange *x, struct error *err)
{
    json_object *status = x->output.status;

    (void)err;
    return answer(x,
                  OBJECT({ "default_generation_settings", OBJECT({ "n_ctx", J(json_int(status, "context")) }) },
                         { "total_slots", J(json_int(status, "slots")) }, { "model_alias", output_model(&x->output) },
                         { "model_path", J(json_text(status, "model_path")) },
                         { "modalities", OBJECT({ "vision", J((bool)false) }, { "audio", J((bool)false) }) },
                         { "capabilities", J(json_at(status, "capabilities")) },
                         { "build_info", J(json_text(status, "version")) }));
}

static bool serve_health(struct exchange *x, struct error *err)
{
    return relay_check_ready(x, err) && answer(x, OBJECT({ "status", J("ok") }));
}

static bool serve_metrics(struct exchange *x, struct error *err)
{
    (void)err;
    x->content_type = "text/plain; version=0.0.4; charset=utf-8";
    metrics_write(&x->output.bytes, x->gateway, x->output.status);
    return true;
}

/* ---- The table */

const struct route routes[] = {
    { "POST", "/v1/chat/completions", &chat_api, serve_job, NEEDS_MODEL },
    { "POST", "/v1/completions", &completions_api, serve_job, NEEDS_MODEL },
    { "POST", "/v1/responses", &responses_api, serve_job, NEEDS_MODEL },
    { "POST", "/v1/messages", &messages_api, serve_job, NEEDS_MODEL },
    { "POST", "/v1/messages/count_tokens", &messages_api, serve_count, NEEDS_MODEL },
    { "POST", "/infill", &llama_infill_api, serve_job, NEEDS_MODEL },
    { "POST", "/completion", &llama_completion_api, serve_job, NEEDS_MODEL },
    { "GET", "/props", &llama_completion_api, serve_props, NEEDS_MODEL },
    { "GET", "/v1/models", NULL, serve_models, NEEDS_MODEL },
    { "GET", "/v1/models/*", NULL, serve_model, NEEDS_MODEL },
    { "GET", "/health", &llama_completion_api, serve_health, NEEDS_NO_KEY },
    { "GET", "/metrics", NULL, serve_metrics, NEEDS_KEY },
};

static struct str essence(const char *path)
{
    while (strncmp(path, "/v1/", strlen("/v1/")) == 0)
        path += strlen("/v1");
    size_t len = strlen(path);
    return (struct str){ path, len - (len && path[len - 1] == '/') };
}

const struct route *routes_find(const char *path)
{
    for (const struct route *route = routes; route < routes + N_ROUTES; route++) {
        struct str pattern = essence(route->path), asked = essence(path);

        if (pattern.data[pattern.len - 1] == '*' && asked.len >= pattern.len)
            asked.len = --pattern.len;
        if (str_equal(pattern, asked))
            return route;
    }
    return NULL;
}
