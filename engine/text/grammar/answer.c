#include "engine/text/grammar/answer.h"

#include <assert.h>

enum stretch_kind {
    FIXED,
    NAME,  /* text without quotes or control characters, as the inside of a string */
    RAW,   /* any text, likewise */
    VALUE, /* JSON */
};

struct stretch {
    enum stretch_kind kind;
    const char *text;  /* of a FIXED one */
    const char *means; /* the JSON that it stands for, if any */
    bool begins_call;
    bool repeats;                  /* it leads to another call, so it needs `parallel` */
    bool bare;                     /* a VALUE that is no string, and has no space before it */
    int depth;                     /* of the objects around a VALUE */
    const struct stretch *next[4]; /* all fixed, or one that is open */
};

#define OPENER "\1"
#define CLOSER "\2"
#define END "\3"

static const struct stretch end = { .text = END };
static const struct stretch whole_value = { VALUE, .next = { &end } };

/* ---- DSML, whose marker is the opener. The wrapper is often missing, and may be. */

/* clang-format off */
enum {
    D_BEFORE, D_GAP, D_OPEN, D_OPENED, D_WRAPPER, D_INVOKE, D_NAME, D_NAMED, D_FIRST_KEY, D_NEXT_KEY, D_KEY,
    D_IS_RAW, D_RAW, D_RAW_END, D_IS_VALUE, D_VALUE, D_VALUE_END, D_CLOSE, D_CLOSE_EMPTY, D_AGAIN, D_BLOCK_END,
};

/* The stretches `s`, with this name for the wrapper, and this gap before the names of the other tags. */
#define DSML(s, calls, gap) { \
    [D_BEFORE]      = { .text = "", .next = { (s) + D_GAP, (s) + D_OPEN } }, \
    [D_GAP]         = { .text = "\n\n", .next = { (s) + D_OPEN } }, \
    [D_OPEN]        = { .text = "<" OPENER, .next = { (s) + D_WRAPPER, (s) + D_INVOKE } }, \
    [D_OPENED]      = { .text = "", .next = { (s) + D_WRAPPER, (s) + D_INVOKE } }, \
    [D_WRAPPER]     = { .text = calls ">\n<" OPENER, .next = { (s) + D_INVOKE } }, \
    [D_INVOKE]      = { .text = gap "invoke name=\"", .means = "{\"", .begins_call = true, .next = { (s) + D_NAME } }, \
    [D_NAME]        = { NAME, .next = { (s) + D_NAMED } }, \
    [D_NAMED]       = { .text = "\">\n", .means = "\":{", \
                        .next = { (s) + D_FIRST_KEY, (s) + D_CLOSE, (s) + D_CLOSE_EMPTY } }, \
    [D_FIRST_KEY]   = { .text = "<" OPENER gap "parameter name=\"", .means = "\"", .next = { (s) + D_KEY } }, \
    [D_NEXT_KEY]    = { .text = "<" OPENER gap "parameter name=\"", .means = ",\"", .next = { (s) + D_KEY } }, \
    [D_KEY]         = { NAME, .next = { (s) + D_IS_RAW, (s) + D_IS_VALUE } }, \
    [D_IS_RAW]      = { .text = "\" string=\"true\">", .means = "\":\"", .next = { (s) + D_RAW } }, \
    [D_RAW]         = { RAW, .next = { (s) + D_RAW_END } }, \
    [D_RAW_END]     = { .text = "</" OPENER gap "parameter>\n", .means = "\"", \
                        .next = { (s) + D_NEXT_KEY, (s) + D_CLOSE } }, \
    [D_IS_VALUE]    = { .text = "\" string=\"false\">", .means = "\":", .next = { (s) + D_VALUE } }, \
    [D_VALUE]       = { VALUE, .bare = true, .depth = 2, .next = { (s) + D_VALUE_END } }, \
    [D_VALUE_END]   = { .text = "</" OPENER gap "parameter>\n", .next = { (s) + D_NEXT_KEY, (s) + D_CLOSE } }, \
    [D_CLOSE]       = { .text = "</" OPENER gap "invoke>\n", .means = "}}", \
                        .next = { (s) + D_AGAIN, (s) + D_BLOCK_END, &end } }, \
    [D_CLOSE_EMPTY] = { .text = "\n</" OPENER gap "invoke>\n", .means = "}}", \
                        .next = { (s) + D_AGAIN, (s) + D_BLOCK_END, &end } }, \
    [D_AGAIN]       = { .text = "<" OPENER, .repeats = true, .next = { (s) + D_INVOKE } }, \
    [D_BLOCK_END]   = { .text = "</" OPENER calls ">", .next = { &end } }, \
}
/* clang-format on */

static const struct stretch dsml[D_BLOCK_END + 1] = DSML(dsml, " calls", " ");
static const struct stretch dsml_v4[D_BLOCK_END + 1] = DSML(dsml_v4, "tool_calls", "");

const struct call_grammar dsml_grammar = { dsml + D_BEFORE, dsml + D_OPENED };
const struct call_grammar dsml_v4_grammar = { dsml_v4 + D_BEFORE, dsml_v4 + D_OPENED };

/* ---- Qwen, whose line feeds may be missing */

static const struct stretch qwen_open;

static const struct stretch qwen_again = { .text = "\n", .repeats = true, .next = { &qwen_open, &end } };
static const struct stretch qwen_close = { .text = CLOSER, .next = { &qwen_again, &end } };
static const struct stretch qwen_last_feed = { .text = "\n", .next = { &qwen_close } };
static const struct stretch qwen_value_end = { .text = "}", .next = { &qwen_last_feed, &qwen_close } };
static const struct stretch qwen_value = { VALUE, .depth = 1, .next = { &qwen_value_end } };
static const struct stretch qwen_named = { .text = "\", \"arguments\":", .means = "\":", .next = { &qwen_value } };
static const struct stretch qwen_name = { NAME, .next = { &qwen_named } };
static const struct stretch qwen_call = {
    .text = "{\"name\": \"", .means = "{\"", .begins_call = true, .next = { &qwen_name }
};
static const struct stretch qwen_first_feed = { .text = "\n", .next = { &qwen_call } };
static const struct stretch qwen_opened = { .text = "", .next = { &qwen_first_feed, &qwen_call } };
static const struct stretch qwen_open = { .text = OPENER, .next = { &qwen_first_feed, &qwen_call } };
static const struct stretch qwen_gap = { .text = "\n\n", .next = { &qwen_open } };
static const struct stretch qwen_before = { .text = "", .next = { &qwen_gap, &qwen_open } };

const struct call_grammar qwen_grammar = { &qwen_before, &qwen_opened };

/* ---- Reading */

static void add(struct answer *answer, const struct stretch *stretch, int at, const struct level *json)
{
    assert(answer->n < ANSWER_MAX_READINGS);
    if (stretch->kind == FIXED && !stretch->text[at] && stretch->next[0] && stretch->next[0]->kind != FIXED)
        answer->readings[answer->n++] = (struct reading){ stretch->next[0], 0, json };
    else
        answer->readings[answer->n++] = (struct reading){ stretch, at, json };
}

void answer_expect_value(struct answer *answer, struct answer_rules *rules)
{
    add(answer, &whole_value, 0, match_start(&rules->matcher, rules->value));
}

void answer_expect(struct answer *answer, const struct stretch *stretch)
{
    add(answer, stretch, 0, NULL);
}

static bool spells(char letter, int symbol)
{
    return letter && symbol == (letter <= END[0] ? SYMBOL_OPENER + letter - OPENER[0] : letter);
}

static const struct level *match_unescaped(struct matcher *m, const struct level *json, unsigned char byte)
{
    static const char letters[] = {
        ['"'] = '"', ['\\'] = '\\', ['\b'] = 'b', ['\f'] = 'f', ['\n'] = 'n', ['\r'] = 'r', ['\t'] = 't'
    };
    static const char hex[] = "0123456789abcdef";

    if (byte < sizeof letters && letters[byte])
        return match_text(m, json, (struct str){ (char[]){ '\\', letters[byte] }, 2 });
    if (byte < ' ')
        return match_text(m, json, (struct str){ (char[]){ '\\', 'u', '0', '0', hex[byte / 16], hex[byte % 16] }, 6 });
    return match_byte(m, json, byte);
}

static void stay(struct answer *out, const struct reading *reading, struct matcher *m, unsigned char byte)
{
    const struct stretch *stretch = reading->stretch;

    if (stretch->kind == NAME && (byte == '"' || byte < ' '))
        return;
    if (stretch->bare && !reading->at && (byte == '"' || byte <= ' '))
        return;
    const struct level *json = (stretch->kind == VALUE ? match_byte : match_unescaped)(m, reading->json, byte);

    if (json && (stretch->kind != VALUE || match_within(json, stretch->depth)))
        add(out, stretch, 1, json);
}

static bool takes_bare_value(struct matcher *m, const struct level *json)
{
    for (const char *first = "{[tfn-0123456789"; *first; first++)
        if (match_byte(m, json, (unsigned char)*first))
            return true;
    return false;
}

/* The reading goes on to `next`, whose first symbol has come. */
static void move_on(struct answer *out, const struct reading *reading, const struct stretch *next,
                    struct answer_rules *rules)
{
    const struct stretch *stretch = reading->stretch;
    struct matcher *m = &rules->matcher;
    const struct level *json = next->begins_call ? match_start(m, rules->call) : reading->json;

    if ((next->repeats && !rules->parallel) || (stretch->kind == NAME && !reading->at))
        return;
    if (stretch->kind == VALUE && !(json = match_settle(m, json, stretch->depth)))
        return;
    if (next->means && !(json = match_text(m, json, str_of(next->means))))
        return;
    if (!next->next[0] || !next->next[0]->bare || takes_bare_value(m, json))
        add(out, next, 1, json);
}

bool answer_read(struct answer *out, const struct answer *answer, struct answer_rules *rules, int symbol)
{
    out->n = 0;
    for (const struct reading *reading = answer->readings; reading < answer->readings + answer->n; reading++) {
        const struct stretch *stretch = reading->stretch;

        if (stretch->kind == FIXED && stretch->text[reading->at]) {
            if (spells(stretch->text[reading->at], symbol))
                add(out, stretch, reading->at + 1, reading->json);
            continue;
        }
        if (stretch->kind != FIXED && symbol < SYMBOL_OPENER)
            stay(out, reading, &rules->matcher, (unsigned char)symbol);
        for (const struct stretch *const *next = stretch->next; *next; next++)
            if (spells((*next)->text[0], symbol))
                move_on(out, reading, *next, rules);
    }
    return out->n;
}

/* What ends a name or a raw value starts with a character that no plain token has. */
void answer_openings(struct answer *out, const struct answer *answer, struct answer_rules *rules,
                     struct openings *openings)
{
    out->n = 0;
    for (int i = 0; i < answer->n; i++) {
        struct reading reading = answer->readings[i];

        if (reading.stretch->kind == FIXED || (reading.json = match_openings(&rules->matcher, reading.json, openings)))
            out->readings[out->n++] = reading;
    }
}
