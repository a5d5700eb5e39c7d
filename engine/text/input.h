/* input.h: what a request says to the model, before it is tokens. Plain data; all strings are valid UTF-8. */
#pragma once

#include "base/str.h"

enum toggle { TOGGLE_DEFAULT, TOGGLE_OFF, TOGGLE_ON };

struct tokens {
    int32_t *ids;
    size_t n;
};

struct tool_call {
    struct str id, name;
    struct str arguments; /* JSON text */
};

struct message {
    struct str role;
    const struct str *parts; /* the content: none, one string, or a list of text parts */
    size_t n_parts;
    struct str reasoning;
    const struct tool_call *calls;
    size_t n_calls;
    struct str tool_call_id;
    struct str tools; /* JSON text, or absent: a system message may declare more */
    bool prefix;      /* the model continues this final assistant message */
};

struct chat {
    const struct message *messages;
    size_t n_messages;
    struct str tools, response_format; /* JSON text, or absent */
    enum toggle thinking;
    struct str effort; /* a name or the digits of 1 to 100, or absent; "none" turns thinking off */
    enum toggle drop_thinking;
};

struct context_file {
    struct str name, text;
};

struct infill {
    struct str prefix, suffix;
    const struct context_file *files;
    size_t n_files;
};

enum input_kind { INPUT_TEXT, INPUT_TOKENS, INPUT_INFILL, INPUT_CHAT };

struct input {
    enum input_kind kind;
    struct str text;
    bool special; /* `text` may spell special tokens */
    struct tokens tokens;
    struct infill infill;
    struct chat chat;
};

enum calls { CALLS_AUTO, CALLS_NONE, CALLS_REQUIRED };

/* What the reply is held to. { 0 } demands only that calls fit their tools. */
struct demands {
    struct str response_format; /* JSON text, or absent */
    enum calls calls;
    struct str tool; /* with CALLS_REQUIRED: one call of this tool; or absent */
    bool one_call;   /* at most */
    bool limits_thinking;
    int64_t thinking_budget; /* tokens */
    int64_t schema_steps;    /* that compiling all its schemas may take; 0: SCHEMA_STEPS */
};

/* What a generated token belongs to. A marker ends the reply, or opens or closes its reasoning. */
enum reply_part { PART_TEXT, PART_REASONING, PART_TOOL_CALL, PART_MARKER };

/* A negative value is unset, and gets the one that the model's family recommends. */
struct sampling {
    float temperature, top_p, min_p;
    int top_k;
};
