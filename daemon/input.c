#include "daemon/input.h"

#include <inttypes.h>
#include <string.h>

#include "daemon/words.h"

/* ---- Tables */

#define ITEMS(fields) (&(const struct param){ .type = PARAM_MAP, .of = (fields) })
#define WORDS(...) ((const char *const[]){ __VA_ARGS__, NULL })

const struct param token_id_param = { .type = PARAM_INT, .max = INT32_MAX };

static const struct param file_fields[] = {
    { "name", .type = PARAM_TEXT, .required = true },
    { "text", .type = PARAM_TEXT, .required = true },
    { 0 },
};

static const struct param part_fields[] = {
    { "type", .type = PARAM_WORD, .words = WORDS("text") },
    { "text", .type = PARAM_TEXT, .required = true },
    { 0 },
};

static const struct param function_fields[] = {
    { "name", .type = PARAM_TEXT },
    { "namespace", .type = PARAM_NAME },
    { "arguments", .type = PARAM_TEXT },
    { 0 },
};

static const struct param call_fields[] = {
    { "id", .type = PARAM_TEXT },
    { "index", .type = PARAM_ANY },
    { "type", .type = PARAM_WORD, .words = WORDS("function") },
    { "function", .type = PARAM_MAP, .of = function_fields },
    { .type = PARAM_INCLUDE, .of = function_fields },
    { 0 },
};

static const struct param message_fields[] = {
    { "role", .type = PARAM_TEXT, .required = true },
    { "content", .type = PARAM_TEXT,
      .or_else = &(const struct param){ .type = PARAM_ARRAY, .of = ITEMS(part_fields) } },
    { "reasoning_content", .type = PARAM_TEXT },
    { "reasoning", .type = PARAM_TEXT },
    { "tool_calls", .type = PARAM_ARRAY, .of = ITEMS(call_fields) },
    { "tool_call_id", .type = PARAM_TEXT },
    { "tools", .type = PARAM_TEXT },
    { "prefix", .type = PARAM_BOOL },
    { "name", .type = PARAM_ANY },
    { "refusal", .type = PARAM_ANY },
    { "annotations", .type = PARAM_ANY },
    { "audio", .type = PARAM_NIL },
    { "function_call", .type = PARAM_NIL },
    { 0 },
};

static const char *const calls_words[] = {
    [CALLS_AUTO] = "auto", [CALLS_NONE] = "none", [CALLS_REQUIRED] = "required", NULL
};

static const struct param chosen_function_fields[] = {
    { "name", .type = PARAM_TEXT, .min = 1 },
    { 0 },
};

static const struct param choice_fields[] = {
    { "type", .type = PARAM_WORD, .words = WORDS("function") },
    { "function", .type = PARAM_MAP, .of = chosen_function_fields },
    { .type = PARAM_INCLUDE, .of = chosen_function_fields },
    { 0 },
};

const struct param input_params[] = {
    { "prompt", .type = PARAM_TEXT },
    { "special", .type = PARAM_BOOL },
    { "tokens", .type = PARAM_ARRAY, .of = &token_id_param },
    { "prefix", .type = PARAM_TEXT },
    { "suffix", .type = PARAM_TEXT },
    { "files", .type = PARAM_ARRAY, .of = ITEMS(file_fields) },
    { "messages", .type = PARAM_ARRAY, .of = ITEMS(message_fields) },
    { "tools", .type = PARAM_TEXT },
    { "tool_choice", .type = PARAM_WORD, .words = calls_words, .or_else = ITEMS(choice_fields) },
    { "parallel_tool_calls", .type = PARAM_BOOL },
    { "response_format", .type = PARAM_TEXT },
    { "thinking", .type = PARAM_BOOL },
    { "reasoning_effort", .type = PARAM_NAME,
      .or_else = &(const struct param){ .type = PARAM_INT, .min = 1, .max = 100 } },
    { "drop_thinking", .type = PARAM_BOOL },
    { 0 },
};

/* ---- Reading */

static struct tokens read_tokens(struct values array, struct arena *arena)
{
    struct tokens tokens = { arena_alloc(arena, array.n, sizeof *tokens.ids), array.n };

    for (size_t i = 0; i < array.n; i++)
        tokens.ids[i] = (int32_t)value_int(&array.items[i], 0);
    return tokens;
}

static struct infill read_infill(const msgpack_object *params, struct arena *arena)
{
    struct values array = field_array(params, "files");
    struct context_file *files = arena_alloc(arena, array.n, sizeof *files);

    for (size_t i = 0; i < array.n; i++)
        files[i] = (struct context_file){ params_copy_text(arena, &array.items[i], "name"),
                                          params_copy_text(arena, &array.items[i], "text") };
    return (struct infill){ str_or(params_copy_text(arena, params, "prefix"), ""),
                            str_or(params_copy_text(arena, params, "suffix"), ""), files, array.n };
}

/* NAMESPACE::NAME, unless the name has a namespace already. */
static struct str read_call_name(const msgpack_object *call, const msgpack_object *function, struct arena *arena)
{
    struct str namespace = field_str(field(call, "namespace") ? call : function, "namespace");
    struct str name = field_str(function, "name");
    struct buf whole = { 0 };

    if (namespace.len && name.len && !str_contains(name, "::"))
        buf_printf(&whole, "%.*s::", STR_ARG(namespace));
    buf_add_str(&whole, str_or(name, ""));
    name = arena_str(arena, buf_str(&whole));
    buf_free(&whole);
    return name;
}

static struct tool_call read_call(const msgpack_object *call, struct arena *arena)
{
    const msgpack_object *function = field(call, "function") ? field(call, "function") : call;

    return (struct tool_call){
        .id = params_copy_text(arena, call, "id"),
        .name = read_call_name(call, function, arena),
        .arguments = str_or(params_copy_text(arena, function, "arguments"), "{}"),
    };
}

static struct message read_message(const msgpack_object *map, struct arena *arena)
{
    struct values array = field_array(map, "tool_calls");
    struct tool_call *calls = arena_alloc(arena, array.n, sizeof *calls);
    struct message message = {
        .role = params_copy_text(arena, map, "role"),
        .reasoning = params_copy_text(arena, map, field(map, "reasoning_content") ? "reasoning_content" : "reasoning"),
        .calls = calls,
        .n_calls = array.n,
        .tool_call_id = params_copy_text(arena, map, "tool_call_id"),
        .tools = params_copy_text(arena, map, "tools"),
        .prefix = field_bool(map, "prefix", false),
    };

    message.parts = params_copy_texts(&message.n_parts, field(map, "content"), arena);
    for (size_t i = 0; i < array.n; i++)
        calls[i] = read_call(&array.items[i], arena);
    return message;
}

static enum toggle toggle_of(const msgpack_object *value)
{
    return !value ? TOGGLE_DEFAULT : value_bool(value, false) ? TOGGLE_ON : TOGGLE_OFF;
}

static struct str read_effort(const msgpack_object *value, struct arena *arena)
{
    char digits[24];

    snprintf(digits, sizeof digits, "%" PRId64, value_int(value, 0));
    return arena_str(arena, value_is_int(value) ? str_of(digits) : value_str(value));
}

/* A request that speaks of thinking or of effort overrides any setting that would turn thinking off. */
static void apply_thinking_settings(struct chat *chat, const struct config *config)
{
    bool effort_is_none = strcmp(config->reasoning_effort, "none") == 0;

    if (chat->effort.data)
        return;
    if (chat->thinking == TOGGLE_DEFAULT && (!config->thinking || effort_is_none))
        chat->thinking = TOGGLE_OFF;
    if (!effort_is_none && strcmp(config->reasoning_effort, "auto") != 0)
        chat->effort = str_of(config->reasoning_effort);
}

static struct chat read_chat(const msgpack_object *params, const struct config *config, struct arena *arena)
{
    struct values array = field_array(params, "messages");
    struct message *messages = arena_alloc(arena, array.n, sizeof *messages);
    struct chat chat = {
        .messages = messages,
        .n_messages = array.n,
        .tools = params_copy_text(arena, params, "tools"),
        .thinking = toggle_of(field(params, "thinking")),
        .effort = read_effort(field(params, "reasoning_effort"), arena),
        .drop_thinking = toggle_of(field(params, "drop_thinking")),
    };

    for (size_t i = 0; i < array.n; i++)
        messages[i] = read_message(&array.items[i], arena);
    apply_thinking_settings(&chat, config);
    return chat;
}

/* The parameters that make an input, and those that would be lost with any other. */
static const struct input_key {
    const char *key;
    enum input_kind kind;
    bool suffices;
} input_keys[] = {
    { "text", INPUT_TEXT, true },     { "prompt", INPUT_TEXT, true },   { "tokens", INPUT_TOKENS, true },
    { "prefix", INPUT_INFILL, true }, { "suffix", INPUT_INFILL, true }, { "messages", INPUT_CHAT, true },
    { "files", INPUT_INFILL, false }, { "tools", INPUT_CHAT, false },
};

static const struct input_key *first_input(const msgpack_object *params)
{
    for (const struct input_key *row = input_keys; row < input_keys + COUNT(input_keys); row++)
        if (row->suffices && field(params, row->key))
            return row;
    return NULL;
}

bool input_is_given(const msgpack_object *params)
{
    return first_input(params);
}

static bool find_input_kind(struct request *request, const msgpack_object *params, struct error *err)
{
    const struct input_key *first = first_input(params);

    if (!first)
        return error_set(err, ERR_INVALID, "an input is required: %s",
                         request->kind == REQUEST_SCORE ? "prompt or tokens"
                                                        : "prompt, tokens, prefix and suffix, or messages");
    for (const struct input_key *row = input_keys; row < input_keys + COUNT(input_keys); row++)
        if (row->kind != first->kind && field(params, row->key))
            return error_set(err, ERR_INVALID, "%s cannot go with %s: give one input", row->key, first->key);
    request->input.kind = first->kind;
    return true;
}

static struct demands read_demands(const msgpack_object *params, const struct config *config, struct arena *arena)
{
    const msgpack_object *choice = field(params, "tool_choice");
    bool names_tool = choice && !value_str(choice).data;
    const msgpack_object *function = field(choice, "function") ? field(choice, "function") : choice;

    return (struct demands){
        .response_format = params_copy_text(arena, params, "response_format"),
        .calls = names_tool ? CALLS_REQUIRED : word_index(calls_words, str_or(value_str(choice), "auto")),
        .tool = names_tool ? str_or(params_copy_text(arena, function, "name"), "") : (struct str){ 0 },
        .one_call = !field_bool(params, "parallel_tool_calls", true),
        .limits_thinking = field(params, "thinking_budget"),
        .thinking_budget = field_int(params, "thinking_budget", 0),
        .schema_steps = config->max_schema_steps,
    };
}

bool input_read(struct request *request, const msgpack_object *params, const struct config *config, struct error *err)
{
    struct input *input = &request->input;

    if (!find_input_kind(request, params, err))
        return false;
    request->demands = read_demands(params, config, &request->arena);
    switch (input->kind) {
    case INPUT_TEXT:
        input->text = params_copy_text(&request->arena, params, first_input(params)->key);
        input->special = field_bool(params, "special", false);
        break;
    case INPUT_TOKENS:
        input->tokens = read_tokens(field_array(params, "tokens"), &request->arena);
        break;
    case INPUT_INFILL:
        input->infill = read_infill(params, &request->arena);
        break;
    case INPUT_CHAT:
        input->chat = read_chat(params, config, &request->arena);
        input->chat.response_format = request->demands.response_format;
        break;
    }
    return true;
}
