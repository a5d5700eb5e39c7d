/* The chat formats of DeepSeek's V4 and V4.1. Their fixed text is what the models were trained on: not a byte may
 * change. */
#include <stdio.h>

#include "engine/text/format.h"

#define BOS "<｜begin▁of▁sentence｜>"
#define EOS "<｜end▁of▁sentence｜>"
#define SYSTEM "<｜System｜>"
#define USER "<｜User｜>"
#define ASSISTANT "<｜Assistant｜>"
#define REMINDER "<｜latest_reminder｜>"

/* The name of the tag around the calls differs, and the gap before those of the others. */
#define TOOLS_OPENING(calls, gap)                                                                                     \
    "\n\n## Tools\n\n"                                                                                                \
    "You have access to a set of tools to help answer the user's question. You can invoke tools by writing a "        \
    "\"<｜DSML｜" calls ">\" block like the following:\n\n"                                                           \
    "<｜DSML｜" calls ">\n"                                                                                           \
    "<｜DSML｜" gap "invoke name=\"$TOOL_NAME\">\n"                                                                   \
    "<｜DSML｜" gap "parameter name=\"$PARAMETER_NAME\" string=\"true|false\">$PARAMETER_VALUE</｜DSML｜" gap         \
    "parameter>\n"                                                                                                    \
    "...\n"                                                                                                           \
    "</｜DSML｜" gap "invoke>\n"                                                                                      \
    "<｜DSML｜" gap "invoke name=\"$TOOL_NAME2\">\n"                                                                  \
    "...\n"                                                                                                           \
    "</｜DSML｜" gap "invoke>\n"                                                                                      \
    "</｜DSML｜" calls ">\n\n"                                                                                        \
    "String parameters should be specified as is and set `string=\"true\"`. For all other types (numbers, booleans, " \
    "arrays, objects), pass the value in JSON format and set `string=\"false\"`.\n\n"                                 \
    "If thinking_mode is enabled (triggered by <think>), you MUST output your complete reasoning inside "             \
    "<think>...</think> BEFORE any tool calls or final response.\n\n"                                                 \
    "Otherwise, output directly after </think> with tool calls or final response.\n\n"                                \
    "### Available Tool Schemas\n\n"

static const char tools_closing[] =
    "\nYou MUST strictly follow the above defined tool name and parameter schemas to invoke tool calls.\n";

static const char absolute_effort[] =
    "Reasoning Effort: Absolute maximum with no shortcuts permitted.\n"
    "You MUST be very thorough in your thinking and comprehensively decompose the problem to resolve the root cause, "
    "rigorously stress-testing your logic against all potential paths, edge cases, and adversarial scenarios.\n"
    "Explicitly write out your entire deliberation process, documenting every intermediate step, considered "
    "alternative, and rejected hypothesis to ensure absolutely no assumption is left unchecked.\n\n";
static const char further_effort[] =
    "Reasoning Effort: Beyond maximum — exhaustive, relentless, and uncompromising.\n"
    "You MUST reason with the utmost depth and rigor, leaving absolutely nothing to chance: exhaustively decompose the "
    "problem into its most fundamental components, trace every causal chain to its root, and resolve the underlying "
    "cause rather than any surface symptom.\n"
    "Do not stop reasoning until you have independently verified the solution from multiple angles and are certain "
    "that no assumption remains unchecked and no error remains undiscovered.\n\n";

struct dialect {
    const char *tools_opening, *calls, *gap;
    /* V4 has no marker for system text. A developer message is then a user's turn, and a later system message is no
     * new request, whereas tool results are. */
    bool marks_system;
    void (*render_effort)(struct rendering *r);
};

/* A tool's result, and the place of the call that it answers. */
struct result {
    const struct turn *turn;
    size_t place;
};

/* What the messages so far mean for the next. */
struct history {
    size_t first_kept;             /* assistant messages from here on keep their reasoning */
    const struct tool_call *calls; /* of the latest message that had any */
    struct map calls_by_id;
};

static bool drops_reasoning(const struct conversation *chat)
{
    return chat->drop_thinking && !chat->all_tools;
}

static bool is_system_text(const struct rendering *r, size_t i)
{
    const struct turn *turn = &r->chat->turns[i];

    return turn->role == ROLE_SYSTEM && (r->format->dialect->marks_system || !turn->is_developer);
}

static bool is_request(const struct rendering *r, size_t i)
{
    const struct turn *turn = &r->chat->turns[i];

    if (r->format->dialect->marks_system)
        return turn->role == ROLE_USER || (turn->role == ROLE_SYSTEM && i > 0);
    return turn->role == ROLE_USER || turn->role == ROLE_TOOL || turn->is_developer;
}

static size_t first_kept(const struct rendering *r)
{
    size_t i = drops_reasoning(r->chat) ? r->chat->n_turns : 0;

    while (i > 0 && !is_request(r, i - 1))
        i--;
    return i;
}

static void render_numbered_effort(struct rendering *r)
{
    char line[128];

    snprintf(line, sizeof line,
             "Reasoning Effort: %d (range 1-100, the higher the value, the more thorough the reasoning)\n\n",
             r->chat->effort);
    render_markup(r, line);
}

static void render_effort_of_two_levels(struct rendering *r)
{
    render_markup(r, r->chat->effort > EFFORT_HIGH ? absolute_effort : "");
}

/* The lowest is the default. */
static void render_effort_of_three_levels(struct rendering *r)
{
    if (r->chat->effort_is_given && r->chat->effort >= EFFORT_HIGH)
        render_markup(r, r->chat->effort > EFFORT_HIGH ? further_effort : absolute_effort);
}

static void render_tag(struct rendering *r, const char *start, const char *gap, const char *rest)
{
    render_markup(r, start);
    render_markup(r, "｜DSML｜");
    render_markup(r, gap);
    render_markup(r, rest);
}

static void render_tools(struct rendering *r, json_object *tools)
{
    if (!tools)
        return;
    render_markup(r, r->format->dialect->tools_opening);
    for (size_t i = 0; i < json_object_array_length(tools); i++) {
        render_json(r, json_object_array_get_idx(tools, i));
        render_markup(r, "\n");
    }
    render_markup(r, tools_closing);
}

static const char *marker_of(const struct rendering *r, size_t i)
{
    if (r->chat->turns[i].role == ROLE_REMINDER)
        return REMINDER;
    return r->format->dialect->marks_system ? SYSTEM : is_system_text(r, i) ? "" : USER;
}

/* A system, developer or reminder message that is a turn of its own. */
static void render_instruction(struct rendering *r, size_t i)
{
    script_mark(r->script, &r->message_starts[i]);
    render_markup(r, marker_of(r, i));
    script_text(r->script, r->chat->turns[i].content);
    render_tools(r, r->chat->turns[i].tools);
}

/* All that other conversations tend to share. Returns the number of messages that it took. */
static size_t render_preamble(struct rendering *r)
{
    const struct conversation *chat = r->chat;
    const struct dialect *dialect = r->format->dialect;
    bool has_instruction = chat->turns[0].role == ROLE_SYSTEM, has_system = is_system_text(r, 0);

    render_markup(r, BOS);
    if (has_system)
        script_mark(r->script, &r->message_starts[0]);
    if (dialect->marks_system && (has_system || chat->thinking || chat->tools || chat->schema))
        render_markup(r, SYSTEM);
    if (chat->thinking)
        dialect->render_effort(r);
    if (has_system) {
        script_text(r->script, chat->turns[0].content);
        render_tools(r, chat->turns[0].tools);
    }
    render_tools(r, chat->tools);
    if (chat->schema) {
        render_markup(r, "\n\n");
        render_schema_request(r);
    }
    if (has_instruction && !has_system)
        render_instruction(r, 0);
    script_mark(r->script, &r->n_shared);
    return has_instruction;
}

static int compare_results(const void *left, const void *right)
{
    const struct result *a = left, *b = right;

    if (a->place != b->place)
        return a->place < b->place ? -1 : 1;
    return (a->turn > b->turn) - (a->turn < b->turn);
}

/* A result shows neither id nor name, so only its place tells the model which call it answers. The caller frees. */
static struct result *sort_results(const struct history *history, const struct turn turns[], size_t n_turns)
{
    struct result *results = xcalloc(n_turns, sizeof *results);
    size_t n = 0;

    for (size_t i = 0; i < n_turns; i++)
        if (turns[i].role == ROLE_TOOL) {
            const struct tool_call *call = map_get(&history->calls_by_id, turns[i].message->tool_call_id);

            results[n++] = (struct result){ &turns[i], call ? (size_t)(call - history->calls) : 0 };
        }
    qsort(results, n, sizeof *results, compare_results);
    return results;
}

/* Adjacent user messages and tool results are one turn. Returns how many there were. */
static size_t render_user_turn(struct rendering *r, const struct history *history, size_t first)
{
    const struct turn *turns = &r->chat->turns[first];
    size_t n = 1;

    while (first + n < r->chat->n_turns && (turns[n].role == ROLE_USER || turns[n].role == ROLE_TOOL))
        n++;
    struct result *results = sort_results(history, turns, n), *next = results;
    for (size_t i = 0; i < n; i++) {
        bool is_result = turns[i].role == ROLE_TOOL;

        script_mark(r->script, &r->message_starts[first + i]);
        render_markup(r, i ? "\n\n" : USER);
        render_markup(r, is_result ? "<tool_result>" : "");
        script_text(r->script, is_result ? (next++)->turn->content : turns[i].content);
        render_markup(r, is_result ? "</tool_result>" : "");
    }
    free(results);
    return n;
}

/* The value is `text` unless that is absent. */
static void render_parameter(struct rendering *r, const char *name, struct str text, json_object *value)
{
    render_tag(r, "<", r->format->dialect->gap, "parameter name=\"");
    script_text(r->script, str_of(name));
    render_markup(r, text.data ? "\" string=\"true\">" : "\" string=\"false\">");
    if (text.data)
        script_text(r->script, text);
    else
        render_json(r, value);
    render_tag(r, "</", r->format->dialect->gap, "parameter>\n");
}

static void render_call(struct rendering *r, const struct tool_call *call)
{
    struct str source = call->arguments.data ? call->arguments : STR("{}");
    json_object *arguments = json_read_arguments(source);

    render_tag(r, "<", r->format->dialect->gap, "invoke name=\"");
    script_text(r->script, call->name);
    render_markup(r, "\">\n");
    if (!arguments) {
        render_parameter(r, "arguments", source, NULL);
    } else if (!json_object_object_length(arguments)) {
        render_markup(r, "\n");
    } else {
        json_object_object_foreach (arguments, name, value)
            render_parameter(r, name, json_chars(value), value);
    }
    render_tag(r, "</", r->format->dialect->gap, "invoke>\n");
    json_object_put(arguments);
}

static void render_calls(struct rendering *r, struct history *history, const struct message *message)
{
    history->calls = message->calls;
    map_free(&history->calls_by_id);
    render_tag(r, "\n\n<", r->format->dialect->calls, ">\n");
    for (size_t i = 0; i < message->n_calls; i++) {
        render_call(r, &message->calls[i]);
        if (message->calls[i].id.len)
            map_put(&history->calls_by_id, message->calls[i].id, (void *)&message->calls[i]);
    }
    render_tag(r, "</", r->format->dialect->calls, ">");
}

static enum reply_start open_assistant(struct rendering *r, bool thinks)
{
    render_markup(r, ASSISTANT);
    if (thinks && drops_reasoning(r->chat))
        script_mark(r->script, &r->n_stable); /* the next request has </think> here */
    render_markup(r, thinks ? THINK_OPEN : THINK_CLOSE);
    return thinks ? REPLY_REASONING : REPLY_CONTENT;
}

static enum reply_start render_assistant(struct rendering *r, struct history *history, size_t i)
{
    const struct turn *turn = &r->chat->turns[i];
    const struct message *message = turn->message;
    bool thinks = r->chat->thinking && i >= history->first_kept;

    open_assistant(r, thinks);
    if (message->prefix)
        script_mark(r->script, &r->n_stable); /* with its continuation, the text may be cut differently */
    if (thinks) {
        script_text(r->script, message->reasoning);
        if (message->prefix && !turn->content.len && !message->n_calls)
            return REPLY_REASONING;
        render_markup(r, THINK_CLOSE);
    }
    script_text(r->script, turn->content);
    if (message->n_calls)
        render_calls(r, history, message);
    render_markup(r, message->prefix ? "" : EOS);
    return REPLY_CONTENT;
}

static bool awaits_reply(const struct rendering *r)
{
    const struct conversation *chat = r->chat;
    size_t last = chat->n_turns - 1;

    while (last > 0 && chat->turns[last].role == ROLE_REMINDER)
        last--;
    return is_request(r, last) || chat->turns[last].role == ROLE_TOOL || (last > 0 && is_system_text(r, last));
}

static enum reply_start render(struct rendering *r)
{
    const struct conversation *chat = r->chat;
    struct history history = { .first_kept = first_kept(r) };
    enum reply_start start = REPLY_CONTENT;

    for (size_t i = render_preamble(r); i < chat->n_turns;) {
        const struct turn *turn = &chat->turns[i];

        script_mark(r->script, &r->message_starts[i]);
        if (turn->role == ROLE_USER || turn->role == ROLE_TOOL) {
            i += render_user_turn(r, &history, i);
        } else if (turn->role == ROLE_ASSISTANT) {
            start = render_assistant(r, &history, i++);
        } else {
            render_instruction(r, i++);
        }
    }
    map_free(&history.calls_by_id);
    return awaits_reply(r) ? open_assistant(r, chat->thinking) : start;
}

static const struct dialect v41 = { TOOLS_OPENING(" calls", " "), " calls", " ", true, render_numbered_effort };
static const char v4_tools_opening[] = TOOLS_OPENING("tool_calls", "");
static const struct dialect v4 = { v4_tools_opening, "tool_calls", "", false, render_effort_of_two_levels };
static const struct dialect v4_0731 = { v4_tools_opening, "tool_calls", "", false, render_effort_of_three_levels };

#define FAMILY                                                                  \
    .render = render, .end_markers = { EOS }, .thinking = true, .extras = true, \
    .sampling = { { .temperature = 1, .top_p = 1 }, { .temperature = 1, .top_p = 0.95f } }

/* The templates in these files are ports of varying age, so the architecture alone decides. */
const struct format deepseek41_format = {
    .name = "deepseek41",
    .markers = { BOS, EOS, SYSTEM, USER, ASSISTANT, THINK_OPEN, THINK_CLOSE },
    .architecture = "deepseek41",
    .by_markers = true,
    .dialect = &v41,
    .calls = &dsml_calls,
    FAMILY,
};

const struct format deepseek4_format = {
    .name = "deepseek4",
    .markers = { BOS, EOS, USER, ASSISTANT, THINK_OPEN, THINK_CLOSE },
    .architecture = "deepseek4",
    .dialect = &v4,
    .calls = &dsml_v4_calls,
    FAMILY,
};

/* That release moved the levels of effort, and only a file's template tells it from the first. */
const struct format deepseek4_0731_format = {
    .name = "deepseek4-0731",
    .markers = { BOS, EOS, USER, ASSISTANT, THINK_OPEN, THINK_CLOSE },
    .template_has = "Reasoning Effort: Beyond maximum",
    .dialect = &v4_0731,
    .calls = &dsml_v4_calls,
    FAMILY,
};
