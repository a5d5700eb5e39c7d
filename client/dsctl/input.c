#include "client/dsctl/input.h"

#include <ctype.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/dsctl/request.h"
#include "client/dsctl/term.h"
#include "client/dsctl/userfile.h"

const struct option_row input_conversation_options[] = {
    { "system", OPTION_TEXT, "TEXT", .help = "the system message", .letter = 's' },
    { "system-file", OPTION_TEXT, "FILE", .help = "the same, from a file" },
    { "messages", OPTION_TEXT, "FILE", .help = "earlier turns: a JSON array, or a saved chat" },
    { 0 },
};

const struct option_row input_single_options[] = {
    { "tools", OPTION_TEXT, "FILE", .help = "tools that the model may call: JSON, or its file" },
    { "response-format", OPTION_TEXT, "FILE", .help = "the answer's format: JSON, or its file" },
    { "answer-start", OPTION_TEXT, "TEXT", .help = "have the model continue an answer that starts so" },
    { "stdin", OPTION_TOGGLE, .help = "wait for stdin however long it takes; or ignore it" },
    { "raw", OPTION_FLAG, .help = "continue the text as it is, with no chat format" },
    { "prompt", OPTION_TEXT, "TEXT", .help = "continue this text, with no chat format" },
    { "special", OPTION_FLAG, .help = "parse special tokens in raw text" },
    { "tokens", OPTION_TEXT, "ID,...", .help = "continue these token ids" },
    { "prefix", OPTION_TEXT, "TEXT", .help = "fill in the middle: what comes before" },
    { "prefix-file", OPTION_TEXT, "FILE", .help = "the same, from a file" },
    { "suffix", OPTION_TEXT, "TEXT", .help = "fill in the middle: what comes after" },
    { "suffix-file", OPTION_TEXT, "FILE", .help = "the same, from a file" },
    { "file", OPTION_LIST, "FILE", .help = "fill in the middle: context; may be repeated" },
    { 0 },
};

/* ---- Options that hold or name text */

/* `out` stays without data if neither option was given. */
static bool read_either(struct buf *out, const struct args *args, const char *name, const char *file_name,
                        struct error *err)
{
    const char *text = args_text(args, name), *path = args_text(args, file_name);

    if (text && path)
        return error_set(err, ERR_INVALID, "give --%s or --%s, not both", name, file_name);
    if (text)
        buf_puts(out, text);
    return !path || userfile_text(out, path, err);
}

static bool add_system(json_object *request, const struct args *args, struct error *err)
{
    struct buf text = { 0 };
    bool ok = read_either(&text, args, "system", "system-file", err);

    if (ok && text.data)
        request_set_system(request, userfile_trim(buf_str(&text)));
    buf_free(&text);
    return ok;
}

static bool add_side(json_object *request, const struct args *args, const char *name, const char *file_name,
                     struct error *err)
{
    struct buf text = { 0 };
    bool ok = read_either(&text, args, name, file_name, err);

    if (ok && text.data)
        json_set_str(request, name, buf_str(&text));
    buf_free(&text);
    return ok;
}

static bool add_context_files(json_object *request, const struct args *args, struct error *err)
{
    json_object *files = args_find(args, "file") ? json_set(request, "files", json_object_new_array()) : NULL;
    bool ok = true;

    for (const struct option_use *use = args->uses; ok && use != args->uses + args->n_uses; use++) {
        struct buf text = { 0 };

        if (strcmp(use->row->name, "file") != 0)
            continue;
        ok = userfile_text(&text, use->text, err);
        json_append(files, OBJECT({ "name", J(use->text) }, { "text", J(buf_str(&text)) }));
        buf_free(&text);
    }
    return ok;
}

/* The text is sent as it was written, since the spelling of its numbers reaches the prompt. */
static bool add_json_text(json_object *request, const char *key, const char *source, struct error *err)
{
    struct buf text = { 0 };

    if (!source)
        return true;
    char first = source[strspn(source, " \t\r\n")];
    bool literal = first == '{' || first == '[';
    if (literal)
        buf_puts(&text, source);
    bool ok = literal || userfile_text(&text, source, err);
    json_object *parsed = ok ? userfile_parse(buf_str(&text), 1, err) : NULL;
    if (ok && !parsed)
        ok = error_prefix(err, "%s", literal ? key : userfile_name(source));
    json_set_str(request, key, userfile_trim(buf_str(&text)));
    json_object_put(parsed);
    buf_free(&text);
    return ok;
}

static bool add_tokens(json_object *request, const char *list, struct error *err)
{
    static const char separators[] = "[], \t\r\n";

    if (!list)
        return true;
    json_object *tokens = json_set(request, "tokens", json_object_new_array());
    for (char *end; *(list += strspn(list, separators)); list = end) {
        if (!isdigit((unsigned char)*list))
            return error_set(err, ERR_INVALID, "--tokens takes ids such as 1,2,3, not \"%.20s\"", list);
        json_object_array_add(tokens, json_object_new_int64(strtoll(list, &end, 10)));
    }
    return true;
}

/* ---- Operands and stdin */

/* Gives the text that the operands make. A lone dash is not part of it, but asks for stdin. */
static bool join_operands(struct buf *out, const struct args *args)
{
    bool dash = false;

    for (size_t i = 0; i < args->n_operands; i++)
        if (strcmp(args->operands[i], "-") == 0)
            dash = true;
        else
            buf_printf(out, "%s%s", out->len ? " " : "", args->operands[i]);
    return dash;
}

/* A pipe that a caller merely left open looks the same as one whose writer is slow, so only time can tell. */
static bool stdin_has_text(void)
{
    if (poll(&(struct pollfd){ .fd = STDIN_FILENO, .events = POLLIN }, 1, INPUT_STDIN_WAIT_S * 1000) != 0)
        return true;
    term_notice("nothing came on stdin in %d s, so going on without it (--stdin waits, --no-stdin does not)",
                INPUT_STDIN_WAIT_S);
    return false;
}

static bool has_plain_input(json_object *request)
{
    return json_at(request, "prompt") || json_at(request, "tokens") || json_at(request, "prefix") ||
           json_at(request, "suffix");
}

static bool has_input(json_object *request, enum input_need need)
{
    size_t n_unusable = need == NEED_TURN && request_system(request) ? 1 : 0;

    return has_plain_input(request) || json_count(json_at(request, "messages")) > n_unusable;
}

static bool wants_stdin(const struct args *args, json_object *request, bool can_do_without)
{
    if (args_find(args, "stdin"))
        return args_flag(args, "stdin");
    return !isatty(STDIN_FILENO) && !has_plain_input(request) && (!can_do_without || stdin_has_text());
}

/* Stdin comes first, so that several questions about one document share a prefix. */
static bool place_text(json_object *request, struct str piped, struct str words, bool raw, struct error *err)
{
    struct buf text = { 0 };

    buf_add_str(&text, raw ? piped : userfile_trim(piped));
    if (!raw && text.len && words.len)
        buf_puts(&text, "\n\n");
    buf_add_str(&text, words);
    bool ok = !text.len || !has_plain_input(request) ||
              error_set(err, ERR_INVALID, "text cannot be added to --prompt, --tokens, --prefix or --suffix");
    if (text.len && raw)
        json_set_str(request, "prompt", buf_str(&text));
    else if (text.len)
        request_add_message(request, "user", buf_str(&text));
    buf_free(&text);
    return ok;
}

static bool add_text(json_object *request, const struct args *args, enum input_need need, struct error *err)
{
    struct buf words = { 0 }, piped = { 0 };
    bool wanted = join_operands(&words, args) || wants_stdin(args, request, words.len || has_input(request, need));
    bool ok = (!wanted || userfile_text(&piped, "-", err)) &&
              place_text(request, buf_str(&piped), buf_str(&words), args_flag(args, "raw"), err);

    buf_free(&words);
    buf_free(&piped);
    return ok && (has_input(request, need) ||
                  error_set(err, ERR_INVALID, "there is no text; give it as an argument or on stdin"));
}

/* ---- Requests */

json_object *input_conversation(const struct args *args, struct error *err)
{
    const char *path = args_text(args, "messages");
    json_object *request = path ? request_load(path, err) : json_object_new_object();

    if (!request || !add_system(request, args, err)) {
        json_object_put(request);
        return NULL;
    }
    request_apply_options(request, args);
    return request;
}

static bool add_single_options(json_object *request, const struct args *args, struct error *err)
{
    if (args_text(args, "prompt"))
        json_set_str(request, "prompt", str_of(args_text(args, "prompt")));
    if (args_flag(args, "special"))
        json_set_bool(request, "special", true);
    return add_tokens(request, args_text(args, "tokens"), err) &&
           add_json_text(request, "tools", args_text(args, "tools"), err) &&
           add_json_text(request, "response_format", args_text(args, "response-format"), err) &&
           add_side(request, args, "prefix", "prefix-file", err) &&
           add_side(request, args, "suffix", "suffix-file", err) && add_context_files(request, args, err);
}

static bool add_answer_start(json_object *request, const char *start, struct error *err)
{
    if (start && has_plain_input(request))
        return error_set(err, ERR_INVALID, "--answer-start goes only with a chat");
    if (start)
        json_set_bool(request_add_message(request, "assistant", str_of(start)), "prefix", true);
    return true;
}

json_object *input_request(const struct args *args, enum input_need need, struct error *err)
{
    json_object *request = input_conversation(args, err);

    if (request && add_single_options(request, args, err) && add_text(request, args, need, err) &&
        add_answer_start(request, args_text(args, "answer-start"), err))
        return request;
    json_object_put(request);
    return NULL;
}
