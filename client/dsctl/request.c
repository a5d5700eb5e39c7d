#include "client/dsctl/request.h"

#include <string.h>

#include "base/alloc.h"
#include "base/file.h"
#include "client/dsctl/userfile.h"

const struct option_row request_chat_options[] = {
    { "thinking", OPTION_TOGGLE, .help = "reason before answering" },
    { "reasoning-effort", OPTION_TEXT, "E", .help = "low, high, max or 1 to 100; none turns thinking off" },
    { "drop-thinking", OPTION_TOGGLE, .help = "leave earlier turns' reasoning out of the prompt" },
    { "tool-choice", OPTION_TEXT, "WHICH", .help = "auto, none, required, or the name of a tool to call" },
    { "parallel-tool-calls", OPTION_TOGGLE, .help = "allow several calls in one answer (the default)" },
    { 0 },
};

const struct option_row request_sampling_options[] = {
    { "max-tokens", OPTION_INTEGER, "N", .help = "the most tokens to generate", .letter = 'n' },
    { "temperature", OPTION_NUMBER, "T", .help = "0 is greedy", .letter = 't' },
    { "top-k", OPTION_INTEGER, "K", .help = "draw from the K likeliest tokens; 0 is off" },
    { "top-p", OPTION_NUMBER, "P", .help = "draw from the likeliest tokens that add up to P" },
    { "min-p", OPTION_NUMBER, "P", .help = "skip tokens below P times the likeliest" },
    { "presence-penalty", OPTION_NUMBER, "X", .help = "take X off the logits of tokens that the answer has" },
    { "frequency-penalty", OPTION_NUMBER, "X", .help = "the same, for each time that it has them" },
    { "repetition-penalty", OPTION_NUMBER, "X", .help = "damp tokens of the prompt and the answer; 1 is off" },
    { "penalty-window", OPTION_INTEGER, "N", .help = "how many tokens the penalties look back" },
    { "logit-bias", OPTION_LIST, "ID=X", .help = "add X to a token's logit; may be repeated" },
    { "thinking-budget", OPTION_INTEGER, "N", .help = "end the reasoning after N tokens, and go on to answer" },
    { "seed", OPTION_INTEGER, "N", .help = "for a repeatable answer; random by default" },
    { "stop", OPTION_LIST, "TEXT", .help = "end the answer before this text; may be repeated" },
    { "ignore-eos", OPTION_FLAG, .help = "go on past an end token" },
    { "logprobs", OPTION_FLAG, .help = "add the tokens' log-probabilities to JSON output" },
    { "top-logprobs", OPTION_INTEGER, "N", .help = "add each token and its N likeliest rivals to JSON output" },
    { "cache", OPTION_TOGGLE, .help = "read and write checkpoints (the default)" },
    { 0 },
};

const struct option_row request_job_options[] = {
    { "prefill", OPTION_TEXT, "MODE", .help = "exact, yoco or full" },
    { "priority", OPTION_TEXT, "LEVEL", .help = "interactive, normal or background" },
    { "client", OPTION_TEXT, "NAME", .help = "whose share of time and cache to use" },
    { "supersede", OPTION_TEXT, "KEY", .help = "end this client's earlier jobs with the same key" },
    { "deadline-ms", OPTION_INTEGER, "MS", .help = "give up after this long" },
    { 0 },
};

struct request_key request_key(const struct option_row *row)
{
    struct request_key key;

    snprintf(key.text, sizeof key.text, "%s", row->name);
    for (char *dash = key.text; (dash = strchr(dash, '-'));)
        *dash = '_';
    return key;
}

static bool is_parameter(const struct option_row *row)
{
    const struct option_row *const tables[] = { request_chat_options, request_sampling_options, request_job_options };

    for (size_t i = 0; i < COUNT(tables); i++)
        for (const struct option_row *member = tables[i]; member->name; member++)
            if (member == row)
                return true;
    return false;
}

static json_object *list_of(const struct args *args, const struct option_row *row)
{
    json_object *list = json_object_new_array();

    for (size_t i = 0; i < args->n_uses; i++)
        if (args->uses[i].row == row)
            json_object_array_add(list, json_object_new_string(args->uses[i].text));
    return list;
}

/* What is no number goes as text, for the daemon to refuse. */
static json_object *biases_of(const struct args *args, const struct option_row *row)
{
    json_object *biases = json_object_new_object();

    for (const struct option_use *use = args->uses; use < args->uses + args->n_uses; use++) {
        if (use->row != row)
            continue;
        char *token = xstrdup(use->text), *sign = token + strcspn(token, "="), *number = sign + !!*sign, *end;
        double bias = strtod(number, &end);

        *sign = '\0';
        json_set(biases, token, *end || end == number ? json_object_new_string(number) : json_object_new_double(bias));
        free(token);
    }
    return biases;
}

static json_object *choice_of(const char *text)
{
    if (strcmp(text, "auto") == 0 || strcmp(text, "none") == 0 || strcmp(text, "required") == 0)
        return json_object_new_string(text);
    return OBJECT({ "name", J(text) });
}

static json_object *value_of(const struct args *args, const struct option_use *use)
{
    if (strcmp(use->row->name, "logit-bias") == 0)
        return biases_of(args, use->row);
    if (strcmp(use->row->name, "tool-choice") == 0)
        return choice_of(use->text);
    switch (use->row->type) {
    case OPTION_TEXT:
        return json_object_new_string(use->text);
    case OPTION_LIST:
        return list_of(args, use->row);
    case OPTION_INTEGER:
        return json_object_new_int64(use->integer);
    case OPTION_NUMBER:
        return json_object_new_double(use->number);
    default:
        return json_object_new_boolean(use->integer != 0);
    }
}

void request_apply_options(json_object *request, const struct args *args)
{
    for (size_t i = 0; i < args->n_uses; i++) {
        const struct option_use *use = &args->uses[i];

        if (is_parameter(use->row) && use == args_find(args, use->row->name))
            json_set(request, request_key(use->row).text, value_of(args, use));
    }
}

void request_add_missing(json_object *request, json_object *defaults)
{
    json_object_object_foreach (defaults, key, value)
        if (!json_object_object_get(request, key))
            json_set(request, key, json_object_get(value));
}

static void spell_member(json_object *object, const char *key)
{
    json_object *value = json_at(object, key);

    if (value && !json_object_is_type(value, json_type_string))
        json_set_str(object, key, json_spell(value));
}

void request_spell_json(json_object *request)
{
    json_object *messages = json_at(request, "messages");

    spell_member(request, "tools");
    spell_member(request, "response_format");
    for (size_t m = 0; m < json_count(messages); m++) {
        json_object *calls = json_at(json_item(messages, m), "tool_calls");

        spell_member(json_item(messages, m), "tools");
        for (size_t c = 0; c < json_count(calls); c++) {
            spell_member(json_item(calls, c), "arguments");
            spell_member(json_at(json_item(calls, c), "function"), "arguments");
        }
    }
}

static bool check_file(json_object *request, struct error *err)
{
    if (json_int(request, "version") > REQUEST_FILE_VERSION)
        return error_set(err, ERR_INVALID, "saved by a newer dsctl, in version %s", json_text(request, "version"));
    if (!json_object_is_type(json_at(request, "messages"), json_type_array))
        return error_set(err, ERR_INVALID, "expected an array of messages, or an object with one as \"messages\"");
    return true;
}

json_object *request_load(const char *path, struct error *err)
{
    json_object *request = userfile_json(path, err);

    if (!request)
        return NULL;
    if (json_object_is_type(request, json_type_array))
        request = OBJECT({ "messages", request });
    if (!check_file(request, err)) {
        error_format_prefix(err, "%s", userfile_name(path));
        json_object_put(request);
        return NULL;
    }
    json_object_object_del(request, "version");
    request_spell_json(request);
    return request;
}

bool request_save(json_object *request, const char *path, struct error *err)
{
    const int style = JSON_C_TO_STRING_PRETTY | JSON_C_TO_STRING_SPACED | JSON_C_TO_STRING_NOSLASHESCAPE;
    json_object *file = OBJECT({ "version", J(REQUEST_FILE_VERSION) });

    request_add_missing(file, request);
    const struct str parts[] = { str_of(json_object_to_json_string_ext(file, style)), STR("\n") };
    bool ok = file_replace(path, parts, COUNT(parts), err);
    json_object_put(file);
    return ok;
}

json_object *request_messages(json_object *request)
{
    json_object *messages = json_at(request, "messages");

    return messages ? messages : json_set(request, "messages", json_object_new_array());
}

json_object *request_add_message(json_object *request, const char *role, struct str content)
{
    return json_append(request_messages(request), OBJECT({ "role", J(role) }, { "content", J(content) }));
}

json_object *request_system(json_object *request)
{
    json_object *first = json_item(json_at(request, "messages"), 0);

    return strcasecmp(json_text(first, "role"), "system") == 0 ? first : NULL;
}

void request_set_system(json_object *request, struct str content)
{
    size_t first_kept = request_system(request) ? 1 : 0;
    json_object *old = json_object_get(request_messages(request));
    json_object *messages = json_set(request, "messages", json_object_new_array());

    if (content.len)
        request_add_message(request, "system", content);
    for (size_t i = first_kept; i < json_count(old); i++)
        json_object_array_add(messages, json_object_get(json_item(old, i)));
    json_object_put(old);
}
