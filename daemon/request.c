#include "daemon/request.h"

#include <math.h>

#include "daemon/words.h"

/* ---- Tables */

const struct param job_params[] = {
    { "priority", .type = PARAM_WORD, .words = priority_words },
    { "client", .type = PARAM_NAME },
    { "supersede", .type = PARAM_NAME },
    { "deadline_ms", .type = PARAM_FLOAT, .max = INT64_MAX },
    { "prefill", .type = PARAM_WORD, .words = prefill_words },
    { 0 },
};

static const struct param stop_string = { .type = PARAM_TEXT, .min = 1 };

const struct param sampling_params[] = {
    { "max_tokens", .type = PARAM_INT, .max = INT64_MAX },
    { "temperature", .type = PARAM_FLOAT, .max = 100 },
    { "top_k", .type = PARAM_INT, .max = INT32_MAX },
    { "top_p", .type = PARAM_FLOAT, .max = 1 },
    { "min_p", .type = PARAM_FLOAT, .max = 1 },
    { "seed", .type = PARAM_INT, .max = INT64_MAX },
    { "stop", .type = PARAM_ARRAY, .of = &stop_string, .or_else = &stop_string },
    { "ignore_eos", .type = PARAM_BOOL },
    { "logprobs", .type = PARAM_BOOL },
    { "top_logprobs", .type = PARAM_INT, .max = DRAW_MAX_TOP },
    { "presence_penalty", .type = PARAM_FLOAT, .min = -2, .max = 2 },
    { "frequency_penalty", .type = PARAM_FLOAT, .min = -2, .max = 2 },
    { "repetition_penalty", .type = PARAM_FLOAT, .least = 0.01, .max = 100 },
    { "penalty_window", .type = PARAM_INT, .max = MAX_PENALTY_WINDOW },
    { "logit_bias", .type = PARAM_BY_TOKEN, .max = MAX_LOGIT_BIASES,
      .of = &(const struct param){ .type = PARAM_FLOAT, .min = -100, .max = 100 } },
    { "thinking_budget", .type = PARAM_INT, .max = INT64_MAX },
    { 0 },
};

/* ---- Reading */

/* Below 2^53, so that it survives JSON and Lua. */
static int64_t random_seed(void)
{
    uint64_t bits;

    randombytes_buf(&bits, sizeof bits);
    return (int64_t)(bits >> 11);
}

static struct sampling read_sampling(const msgpack_object *params, const struct config *config)
{
    return (struct sampling){
        .temperature = (float)field_float(params, "temperature", config->temperature),
        .top_k = (int)field_int(params, "top_k", config->top_k),
        .top_p = (float)field_float(params, "top_p", config->top_p),
        .min_p = (float)field_float(params, "min_p", config->min_p),
    };
}

static struct biasing read_biasing(const msgpack_object *params, struct arena *arena)
{
    const msgpack_object *map = field(params, "logit_bias");
    size_t n = map && map->type == MSGPACK_OBJECT_MAP ? map->via.map.size : 0;
    struct logit_bias *biases = arena_alloc(arena, n, sizeof *biases);
    float repetition = (float)field_float(params, "repetition_penalty", 1);

    for (size_t i = 0; i < n; i++)
        biases[i] = (struct logit_bias){ .token = params_token(&map->via.map.ptr[i].key),
                                         .bias = (float)value_float(&map->via.map.ptr[i].val, 0) };
    return (struct biasing){
        .presence = (float)field_float(params, "presence_penalty", 0),
        .frequency = (float)field_float(params, "frequency_penalty", 0),
        .repetition = repetition == 1 ? 0 : repetition,
        .window = (int)field_int(params, "penalty_window", MAX_PENALTY_WINDOW),
        .biases = biases,
        .n_biases = n,
    };
}

struct request *request_new(enum request_kind kind, const msgpack_object *params, const struct connection *connection)
{
    const struct config *config = connection->server->config;
    struct request *request = xcalloc(1, sizeof *request);

    *request = (struct request){
        .kind = kind,
        .priority = word_index(priority_words, str_or(field_str(params, "priority"), "normal")),
        .deadline_ms = (int64_t)ceil(fmin(field_float(params, "deadline_ms", -1), 0x1p62)),
        .prefill = word_index(prefill_words, str_or(field_str(params, "prefill"), config->prefill)),
        .cache = field_bool(params, "cache", true),
        .from = field_int(params, "from", 0),
        .logits = field_bool(params, "logits", false),
        .max_tokens = field_int(params, "max_tokens", config->max_tokens),
        .sampling = read_sampling(params, config),
        .seed = kind == REQUEST_GENERATE ? (uint64_t)field_int(params, "seed", random_seed()) : 0,
        .ignore_eos = field_bool(params, "ignore_eos", false),
        .logprobs = field_bool(params, "logprobs", false),
        .details = field(params, "top_logprobs"),
        .n_alternatives = (int)field_int(params, "top_logprobs", 0),
        .pin = field_bool(params, "pin", false),
    };
    request->owner = arena_str(&request->arena, str_of(connection->grant.owner.text)).data;
    request->cache_owner = arena_str(&request->arena, str_of(connection->grant.cache_owner)).data;
    request->client = arena_str(&request->arena, str_or(field_str(params, "client"), connection->client)).data;
    request->biasing = read_biasing(params, &request->arena);
    request->supersede = params_copy_text(&request->arena, params, "supersede").data;
    request->stops = params_copy_texts(&request->n_stops, field(params, "stop"), &request->arena);
    return request;
}

void request_free(struct request *request)
{
    arena_free(&request->arena);
    free(request);
}
