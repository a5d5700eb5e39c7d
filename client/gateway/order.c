#include "client/gateway/order.h"

#include <math.h>
#include <stdlib.h>

#include "base/utf8.h"
#include "client/gateway/api.h"
#include "engine/text/json.h"

#define VALUES_PER_CONTAINER 16 /* an object takes far more memory than a number */
#define MAX_PENALTY_WINDOW 16384
#define LEAST_BIAS (-100)

/* ---- Options. Clients mix the dialects, so every API takes them all. */

static json_object *as_given(const struct node *node)
{
    return J(node->value);
}

/* Negative is "no limit", and the daemon clamps the rest to the context. */
static json_object *as_limit(const struct node *node)
{
    double number = json_object_get_double(node->value);

    return number < 0 ? NULL : J(fmin(number, INT32_MAX));
}

static json_object *as_top_k(const struct node *node)
{
    return J(CLAMP(json_object_get_double(node->value), 0.0, (double)INT32_MAX));
}

static json_object *as_window(const struct node *node)
{
    double number = json_object_get_double(node->value);

    return number < 0 ? NULL : J(fmin(number, MAX_PENALTY_WINDOW));
}

/* From its spelling, since a double would lose bits. -1 is llama-server's "random". */
static json_object *as_seed(const struct node *node)
{
    double number = json_object_get_double(node->value);

    if (number != floor(number))
        node_refuse(node, "must be a whole number");
    if (number == -1)
        return NULL;
    int64_t seed = (int64_t)strtoull(json_object_get_string(node->value), NULL, 10);
    if (fabs(number) < 0x1p63 && (double)seed != number) /* it has an exponent, as Lua writes large numbers */
        seed = (int64_t)number;
    return J(seed & INT64_MAX);
}

/* Without the empty strings, which other servers pass over. */
static json_object *as_stops(const struct node *node)
{
    json_object *stops = json_object_new_array();

    if (json_chars(node->value).len)
        json_append(stops, J(node->value));
    NODE_EACH (stop, node, IS_TEXT)
        if (json_chars(stop.value).len)
            json_append(stops, J(stop.value));
    return stops;
}

/* llama-server's form is pairs of a token and a bias, in which false bans the token. */
static json_object *as_biases(const struct node *node)
{
    json_object *biases = node_has(node, IS_OBJECT) ? J(node->value) : json_object_new_object();

    NODE_EACH (pair, node, IS_ARRAY) {
        struct node token = node_item(&pair, 0, IS_NUMBER | REQUIRED);
        struct node bias = node_item(&pair, 1, IS_NUMBER | IS_BOOL | REQUIRED);

        json_set(biases, json_text(token.value, ""), node_has(&bias, IS_BOOL) ? J(LEAST_BIAS) : J(bias.value));
    }
    return biases;
}

/* Of two rows for one option, the later wins. */
static const struct option {
    const char *key;
    int types;
    json_object *(*convert)(const struct node *node);
    const char *name; /* dsd's, if that differs */
} options[] = {
    { "max_tokens", IS_NUMBER, as_limit, NULL },
    { "max_completion_tokens", IS_NUMBER, as_limit, "max_tokens" },
    { "max_output_tokens", IS_NUMBER, as_limit, "max_tokens" },
    { "n_predict", IS_NUMBER, as_limit, "max_tokens" },
    { "temperature", IS_NUMBER, as_given, NULL },
    { "top_p", IS_NUMBER, as_given, NULL },
    { "top_k", IS_NUMBER, as_top_k, NULL },
    { "min_p", IS_NUMBER, as_given, NULL },
    { "seed", IS_NUMBER, as_seed, NULL },
    { "stop", IS_TEXT | IS_ARRAY, as_stops, NULL },
    { "stop_sequences", IS_TEXT | IS_ARRAY, as_stops, "stop" },
    { "presence_penalty", IS_NUMBER, as_given, NULL },
    { "frequency_penalty", IS_NUMBER, as_given, NULL },
    { "repetition_penalty", IS_NUMBER, as_given, NULL },
    { "repeat_penalty", IS_NUMBER, as_given, "repetition_penalty" },
    { "repeat_last_n", IS_NUMBER, as_window, "penalty_window" },
    { "logit_bias", IS_OBJECT | IS_ARRAY, as_biases, NULL },
    { "ignore_eos", IS_BOOL, as_given, NULL },
    { "cache_prompt", IS_BOOL, as_given, "cache" },
};

static void read_options(struct order *order, const struct node *body)
{
    for (const struct option *row = options; row < options + COUNT(options); row++) {
        struct node node = node_at(body, row->key, row->types);

        if (node.value)
            json_set(order->options, row->name ? row->name : row->key, row->convert(&node));
    }
    order_set_json(order->input, "response_format", node_at(body, "json_schema", IS_OBJECT).value);
    order_set_json(order->input, "response_format", node_at(body, "response_format", IS_OBJECT).value);
    order->streams = node_flag(body, "stream", false);
}

/* ---- What would change the output, and dsd lacks. False, empty and the neutral number ask for nothing. */

static const struct lack {
    const char *key;
    double neutral;
    const char *advice;
} lacks[] = {
    { "n", 1, "send one request for each choice" },
    { "n_cmpl", 1, "send one request for each choice" },
    { "best_of", 1, "send one request for each choice" },
    { "previous_response_id", .advice = "the gateway stores no responses, so send the whole conversation as input" },
    { "conversation", .advice = "the gateway stores no responses, so send the whole conversation as input" },
    { "background", .advice = "the gateway stores no responses" },
    { "functions", .advice = "use tools" },
    { "function_call", .advice = "use tool_choice" },
    { "grammar", .advice = "give a JSON schema" },
    { "guided_json", .advice = "use response_format" },
    { "guided_choice", .advice = "use response_format" },
    { "guided_regex", .advice = "use response_format" },
    { "guided_grammar", .advice = "use response_format" },
    { "structured_outputs", .advice = "use response_format" },
    { "stop_token_ids", .advice = "use stop" },
    { "allowed_token_ids", .advice = "use logit_bias" },
    { "bad_words", .advice = "use logit_bias" },
    { "audio", .advice = "the model writes only text" },
    { "echo", .neutral = 0 },
    { "min_tokens", .neutral = 0 },
    { "use_beam_search", .neutral = 0 },
    { "lora", .neutral = 0 },
    { "mirostat", .neutral = 0 },
    { "dry_multiplier", .neutral = 0 },
    { "xtc_probability", .neutral = 0 },
    { "dynatemp_range", .neutral = 0 },
    { "top_n_sigma", .neutral = -1 },
    { "typical_p", .neutral = 1 },
    { "tfs_z", .neutral = 1 },
};

static bool is_neutral(const struct node *node, double neutral)
{
    if (node_has(node, IS_NUMBER))
        return json_object_get_double(node->value) == neutral;
    if (node_has(node, IS_OBJECT))
        return json_object_object_length(node->value) == 0;
    return !json_count(node->value) && !json_object_get_boolean(node->value);
}

static void refuse_lacks(const struct node *body)
{
    for (const struct lack *row = lacks; row < lacks + COUNT(lacks); row++) {
        struct node node = node_at(body, row->key, IS_ANY);

        if (!is_neutral(&node, row->neutral))
            node_refuse(&node, "is not supported%s%s", row->advice ? ": " : "", row->advice ? row->advice : "");
    }
}

/* ---- Inputs */

void order_set_json(json_object *params, const char *key, json_object *value)
{
    struct buf text = { 0 };

    if (!value)
        return;
    json_write(&text, value);
    json_set_str(params, key, buf_str(&text));
    buf_free(&text);
}

void order_set_infill(struct order *order, struct str prefix, struct str suffix)
{
    json_set_str(order->input, "prefix", prefix);
    json_set_str(order->input, "suffix", suffix);
    json_set_text(order->options, "priority", "interactive");
}

static void set_raw_prompt(struct order *order, struct str text)
{
    json_set_str(order->input, "prompt", text);
    json_set_bool(order->input, "special", true);
    if (str_contains(text, "<|fim_") || str_contains(text, "<｜fim▁") || str_contains(text, "<fim_"))
        json_set_text(order->options, "priority", "interactive");
}

void order_read_prompt(struct order *order, const struct node *body)
{
    struct node outer = node_at(body, "prompt", IS_TEXT | IS_ARRAY | REQUIRED), first = node_item(&outer, 0, IS_ANY);
    const struct node *prompt = node_has(&first, IS_TEXT | IS_ARRAY) ? &first : &outer;
    struct str text = json_chars(prompt->value), suffix = node_text(body, "suffix", 0);

    if (prompt == &first && json_count(outer.value) > 1)
        node_refuse(&outer, "holds several prompts: send one request for each");
    else if (suffix.len && !text.data)
        node_refuse(prompt, "must be a string to go with suffix");
    else if (suffix.len)
        order_set_infill(order, text, suffix);
    else if (text.data)
        set_raw_prompt(order, text);
    else
        json_set(order->input, "tokens", J(prompt->value));
}

/* ---- The whole */

static bool parse_body(json_object **out, struct str text, const struct gateway_config *config, struct error *err)
{
    const struct json_limits limits = { (int)config->depth, (size_t)config->values,
                                        (size_t)config->values / VALUES_PER_CONTAINER };

    if (json_read_within(out, utf8_without_bom(text), limits, err))
        return json_object_is_type(*out, json_type_object) || error_set(err, ERR_INVALID, "the body must be an object");
    if (err->code != ERR_TOO_LARGE)
        return error_prefix(err, "the body");
    return error_prefix(err, "the body is past gateway-%s",
                        str_contains(str_of(err->msg), "nested") ? "depth" : "values");
}

bool order_read(struct order *order, const struct api *api, struct str body, const struct gateway_config *config,
                struct error *err)
{
    *order = (struct order){ .input = json_object_new_object(), .options = json_object_new_object() };
    if (!parse_body(&order->body, body, config, err))
        return false;
    const struct node root = { .value = order->body, .err = err };
    err->code = ERR_NONE;
    refuse_lacks(&root);
    read_options(order, &root);
    api->read(order, &root);
    return !err->code;
}

void order_free(struct order *order)
{
    json_object_put(order->body);
    json_object_put(order->input);
    json_object_put(order->options);
    *order = (struct order){ 0 };
}
