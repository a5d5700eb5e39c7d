/* dsctl chat: a conversation. The request holds all of it, and each turn sends that whole. */
#include <ctype.h>
#include <string.h>
#include <strings.h>

#include "client/dsctl/answer.h"
#include "client/dsctl/command.h"
#include "client/dsctl/editor.h"
#include "client/dsctl/input.h"
#include "client/dsctl/interrupt.h"
#include "client/dsctl/request.h"
#include "client/dsctl/term.h"

#define HELP_INDENT 26

static const struct option_row chat_options[] = {
    { "stats", OPTION_FLAG, .help = "print token counts and rates after each reply" },
    { "quiet", OPTION_FLAG, .help = "do not show the reasoning", .letter = 'q' },
    { 0 },
};

struct chat {
    const struct args *args;
    json_object *request;
    bool unanswered; /* the last message got no reply: /retry sends it again, and the next one replaces it */
    bool over;
};

static void say(const char *text)
{
    term_write_dim(stderr, str_of(text));
    term_write(stderr, STR("\n"));
}

/* ---- Turns */

static json_object *last_message(struct chat *chat)
{
    json_object *messages = request_messages(chat->request);

    return json_item(messages, json_count(messages) - 1);
}

static void drop_last_message(struct chat *chat)
{
    json_object *messages = request_messages(chat->request);

    json_object_array_del_idx(messages, json_count(messages) - 1, 1);
}

static void keep_reply(struct chat *chat, const struct answer *answer)
{
    json_object *message = request_add_message(chat->request, "assistant", buf_str(&answer->text));

    if (answer->reasoning.len)
        json_set_str(message, "reasoning_content", buf_str(&answer->reasoning));
    if (answer->calls)
        json_set(message, "tool_calls", J(answer->calls));
}

static void comment_on(const struct chat *chat, json_object *result)
{
    const char *reason = answer_cut_off(result);

    if (reason)
        term_notice("the reply was cut off: %s", reason);
    if (json_count(json_at(result, "tool_calls")))
        term_notice(
            "chat runs no tools; to give a result, /save, add a \"tool\" message to the file, /load and /retry");
    if (args_flag(chat->args, "stats"))
        answer_print_stats(result);
}

static bool reply(struct chat *chat, struct error *err)
{
    struct answer answer = { .hide_reasoning = args_flag(chat->args, "quiet"), .end_line = true };
    json_object *request = json_object_new_object();

    request_add_missing(request, chat->request);
    if (!json_at(request, "priority"))
        json_set_text(request, "priority", "interactive");
    bool ok = answer_stream(&answer, chat->args, "dsctl-chat", request, err);
    chat->unanswered = !ok && !answer.text.len && !answer.calls;
    if (!chat->unanswered)
        keep_reply(chat, &answer);
    if (ok)
        comment_on(chat, answer.result);
    answer_free(&answer);
    json_object_put(request);
    if (!interrupt_forgive())
        return ok;
    clearerr(stdout);
    say("(interrupted)");
    return true;
}

static bool send_message(struct chat *chat, struct str text, struct error *err)
{
    if (chat->unanswered)
        drop_last_message(chat);
    request_add_message(chat->request, "user", text);
    return reply(chat, err);
}

/* ---- Slash commands. An argument is never NULL. */

static bool do_system(struct chat *chat, const char *argument, struct error *err)
{
    (void)err;
    if (*argument)
        request_set_system(chat->request, strcasecmp(argument, "off") == 0 ? STR("") : str_of(argument));
    if (!request_system(chat->request))
        say("There is no system message.");
    else
        say(*argument ? "The system message is set." : json_text(request_system(chat->request), "content"));
    return true;
}

static bool is_thinking(json_object *request)
{
    return (!json_at(request, "thinking") || json_int(request, "thinking")) &&
           !json_is(request, "reasoning_effort", "none");
}

/* The daemon knows which efforts the model has, so it judges one before that can spoil every later turn. */
static bool check_effort(struct chat *chat, const char *effort, struct error *err)
{
    json_object *trial = json_object_new_object();

    request_add_message(trial, "user", STR("?"));
    json_set_text(trial, "reasoning_effort", effort);
    json_object *result = link_ask(chat->args, "render", trial, err);
    bool ok = result != NULL;
    json_object_put(result);
    return ok;
}

static bool check_can_think(struct chat *chat, struct error *err)
{
    json_object *status = link_ask(chat->args, "status", NULL, err);
    bool ok = status && (json_int(status, "capabilities.thinking") || json_is(status, "state", "loading") ||
                         error_set(err, ERR_INVALID, "%s has no thinking mode", json_text(status, "model")));

    json_object_put(status);
    return ok;
}

static bool do_think(struct chat *chat, const char *argument, struct error *err)
{
    bool is_switch = !*argument || strcasecmp(argument, "on") == 0 || strcasecmp(argument, "off") == 0 ||
                     strcasecmp(argument, "none") == 0;
    bool on = *argument ? !is_switch || strcasecmp(argument, "on") == 0 : !is_thinking(chat->request);

    if ((on && !check_can_think(chat, err)) || (!is_switch && !check_effort(chat, argument, err)))
        return false;
    if (!is_switch)
        json_set_text(chat->request, "reasoning_effort", argument);
    else if (json_is(chat->request, "reasoning_effort", "none"))
        json_object_object_del(chat->request, "reasoning_effort");
    json_set_bool(chat->request, "thinking", on);
    say(on ? "Thinking is on." : "Thinking is off.");
    return true;
}

static bool do_retry(struct chat *chat, const char *argument, struct error *err)
{
    (void)argument;
    if (!last_message(chat) || last_message(chat) == request_system(chat->request))
        return error_set(err, ERR_INVALID, "there is nothing to retry yet");
    if (json_is(last_message(chat), "role", "assistant")) {
        drop_last_message(chat);
        if (json_at(chat->request, "seed")) /* the same seed would give the same reply */
            json_set_int(chat->request, "seed", json_int(chat->request, "seed") % INT64_MAX + 1);
    }
    return reply(chat, err);
}

/* No shell has seen what was typed, so quotes and "~" are still there. The caller frees it. */
static char *typed_path(const char *argument)
{
    int len = (int)strlen(argument);
    bool quoted = len > 1 && strchr("\"'", argument[0]) && argument[len - 1] == argument[0];
    char *bare = xasprintf("%.*s", len - 2 * quoted, argument + quoted), *path = paths_expand(bare);

    free(bare);
    return path;
}

static bool do_save(struct chat *chat, const char *argument, struct error *err)
{
    char *path = typed_path(argument);
    bool ok = request_save(chat->request, path, err);

    if (ok)
        say("Saved.");
    free(path);
    return ok;
}

static bool do_load(struct chat *chat, const char *argument, struct error *err)
{
    char *path = typed_path(argument);
    json_object *request = request_load(path, err);

    free(path);
    if (!request)
        return false;
    request_apply_options(request, chat->args);
    json_object_put(chat->request);
    chat->request = request;
    chat->unanswered = false;
    say("Loaded.");
    return true;
}

static bool do_clear(struct chat *chat, const char *argument, struct error *err)
{
    (void)argument, (void)err;
    while (last_message(chat) != request_system(chat->request))
        drop_last_message(chat);
    chat->unanswered = false;
    say("The conversation starts again.");
    return true;
}

static bool do_quit(struct chat *chat, const char *argument, struct error *err)
{
    (void)argument, (void)err;
    chat->over = true;
    return true;
}

static bool do_help(struct chat *chat, const char *argument, struct error *err);

static const struct slash {
    const char *name, *argument, *help; /* an argument is required unless it is in brackets */
    bool (*run)(struct chat *chat, const char *argument, struct error *err);
} slashes[] = {
    { "/system", "[TEXT|off]", "show, set or remove the system message", do_system },
    { "/think", "[on|off|EFFORT]", "switch reasoning, or set its effort", do_think },
    { "/retry", "", "answer the last message again", do_retry },
    { "/save", "FILE", "write the conversation, for /load or --messages", do_save },
    { "/load", "FILE", "replace the conversation with a saved one", do_load },
    { "/clear", "", "forget all but the system message", do_clear },
    { "/help", "", "show this", do_help },
    { "/quit", "", "leave, as Ctrl-D does", do_quit },
};

static bool do_help(struct chat *chat, const char *argument, struct error *err)
{
    struct buf text = { 0 };

    (void)chat, (void)argument, (void)err;
    for (const struct slash *slash = slashes; slash != slashes + COUNT(slashes); slash++) {
        size_t start = text.len;

        buf_printf(&text, "%s %s", slash->name, slash->argument);
        term_wrap(&text, slash->help, (int)(text.len - start), HELP_INDENT);
    }
    term_wrap(&text,
              "For several lines, end one with \\, press Alt-Enter, or put them between lines of \"\"\". Ctrl-C ends a "
              "reply. To send a command as a message, double its slash.",
              0, 0);
    term_write(stderr, buf_str(&text));
    buf_free(&text);
    return true;
}

static bool run_slash(struct chat *chat, const struct slash *slash, const char *argument, struct error *err)
{
    if (*argument ? !*slash->argument : isupper((unsigned char)*slash->argument))
        return error_set(err, ERR_INVALID, "usage: %s %s", slash->name, slash->argument);
    return slash->run(chat, argument, err);
}

/* Paths and comments also start with a slash, and are messages. */
static bool looks_like_command(const char *text)
{
    size_t len = strcspn(text, " \t");

    return text[0] == '/' && isalpha((unsigned char)text[1]) && !memchr(text + 1, '/', len - 1) && !strchr(text, '\n');
}

static bool handle_entry(struct chat *chat, struct str entry, struct error *err)
{
    const char *word = entry.data + strspn(entry.data, " \t");
    size_t len = strcspn(word, " \t\n");
    bool escaped = entry.data[0] == '/' && looks_like_command(entry.data + 1);

    for (const struct slash *slash = slashes; slash != slashes + COUNT(slashes); slash++)
        if (strlen(slash->name) == len && strncasecmp(slash->name, word, len) == 0)
            return run_slash(chat, slash, word + len + strspn(word + len, " \t\n"), err);
    if (looks_like_command(word))
        return error_set(err, ERR_INVALID, "unknown command %.*s; /help lists them", (int)len, word);
    return send_message(chat, (struct str){ entry.data + escaped, entry.len - escaped }, err);
}

/* ---- The loop. A person sees a failure and goes on; a script's later lines would build on it, so it ends there. */

static bool converse(struct chat *chat, const char *history_dir, struct error *err)
{
    struct editor *editor = editor_open(history_dir);
    struct buf entry = { 0 };
    bool ok = true;

    if (editor_is_interactive(editor))
        say("/help lists the commands. Ctrl-C ends a reply, and Ctrl-D the chat.");
    while (ok && !chat->over && editor_read(editor, &entry)) {
        ok = !entry.len || handle_entry(chat, buf_str(&entry), err);
        if (!ok && editor_is_interactive(editor) && (!interrupt_signal() || interrupt_forgive())) {
            term_notice("%s", err->msg);
            ok = true;
        }
    }
    buf_free(&entry);
    editor_close(editor);
    return ok;
}

static bool check_daemon(const struct args *args, struct error *err)
{
    struct dsd *dsd = link_open(args, "dsctl-chat", err);
    bool ok = dsd != NULL;

    dsd_close(dsd);
    return ok;
}

static bool run_chat(struct invocation *in, struct error *err)
{
    struct chat chat = { .args = &in->args, .request = input_conversation(&in->args, err) };
    struct paths paths = { 0 };
    bool ok = chat.request && link_paths(&paths, &in->args, err) && check_daemon(&in->args, err);

    if (ok) {
        request_messages(chat.request);
        interrupt_catch(false);
        ok = converse(&chat, paths.state_dir, err);
    }
    arena_free(&paths.arena);
    json_object_put(chat.request);
    return ok;
}

const struct command cmd_chat = {
    .name = "chat",
    .summary = "hold a conversation",
    .details = "Holds a conversation, at interactive priority. /help in it lists its commands. From a pipe or a file, "
               "each line is a message or a command, and the first failure ends it.",
    .options = { chat_options, input_conversation_options, request_chat_options, request_sampling_options,
                 request_job_options },
    .run = run_chat,
};
