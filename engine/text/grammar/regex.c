#include "engine/text/grammar/regex.h"

#include <ctype.h>
#include <limits.h>
#include <string.h>
#include <utf8proc.h>

#define MAX_SOURCE_BYTES 4096
#define MAX_NESTING 32
#define ENDLESS INT_MAX

/* One factor of a sequence. A group is a list of alternatives, each of which is a sequence. */
struct term {
    enum { TERM_CHARACTER, TERM_START, TERM_END, TERM_GROUP } kind;
    const struct charset *set;
    const struct choice *group;
    int min, max;
    const struct term *previous;
};

struct choice {
    const struct term *last;
    const struct choice *previous;
};

struct parser {
    struct regex *regex;
    const char *at, *end;
    struct arena arena;
    int depth, n_built;
    const char *fault; /* the first */
};

static const struct charset everything = { ~(unsigned __int128)0, .inverted = true };

static void fail(struct parser *p, const char *fault)
{
    p->fault = p->fault ? p->fault : fault;
    p->at = p->end;
}

static bool take(struct parser *p, const char *text)
{
    size_t len = strlen(text);
    bool found = (size_t)(p->end - p->at) >= len && memcmp(p->at, text, len) == 0;

    p->at += found ? len : 0;
    return found;
}

/* ---- Classes */

static void take_category(struct parser *p, struct charset *set, bool others)
{
    const char *end = memchr(p->at, '}', (size_t)(p->end - p->at));

    if (end && charset_add_category(set, (struct str){ p->at, (size_t)(end - p->at) }, others))
        p->at = end + 1;
    else
        fail(p, "a Unicode property that is not the short name of a general category, as in \\p{L} or \\p{Nd}");
}

static bool take_named_class(struct parser *p, struct charset *set)
{
    if (take(p, "\\p{") || take(p, "\\P{")) {
        take_category(p, set, p->at[-2] == 'P');
        return true;
    }
    if (p->end - p->at < 2 || p->at[0] != '\\' || !p->at[1] || !strchr("dDwWsS", p->at[1]))
        return false;
    charset_add_shorthand(set, p->at[1]);
    p->at += 2;
    return true;
}

static int take_digits(struct parser *p, int base, int most, int *n_digits)
{
    int value = 0;

    for (*n_digits = 0; *n_digits < most && p->at < p->end; ++*n_digits, p->at++) {
        int byte = (unsigned char)*p->at;

        if (!(base == 16 ? isxdigit(byte) : isdigit(byte)))
            break;
        value = value * base + (isdigit(byte) ? byte - '0' : tolower(byte) - 'a' + 10);
    }
    return value;
}

/* After "\x" or "\u": so many hex digits, or up to six in braces. */
static int32_t take_code_point(struct parser *p, int wanted)
{
    bool braced = take(p, "{");
    int n_digits;
    int32_t character = take_digits(p, 16, braced ? 6 : wanted, &n_digits);

    if (braced ? !n_digits || !take(p, "}") : n_digits < wanted)
        fail(p, "an escape without its hex digits");
    else if (!utf8proc_codepoint_valid(character))
        fail(p, "an escape for a surrogate, or for no character at all");
    return p->fault ? 0 : character;
}

static int32_t take_literal(struct parser *p)
{
    int32_t character;
    utf8proc_ssize_t len = utf8proc_iterate((const utf8proc_uint8_t *)p->at, p->end - p->at, &character);

    if (len <= 0) {
        fail(p, "an unfinished escape or range");
        return 0;
    }
    p->at += len;
    return character;
}

static int32_t take_character(struct parser *p)
{
    static const char letters[] = "tnvfr";
    bool escaped = take(p, "\\");
    int32_t character = take_literal(p);

    if (!escaped || character >= FIRST_WIDE || !isalnum(character))
        return character;
    if (character == 'x' || character == 'u')
        return take_code_point(p, character == 'x' ? 2 : 4);
    const char *control = strchr(letters, character);

    if (!control)
        fail(p, "a back reference, a boundary or an unknown escape");
    return control ? '\t' + (int32_t)(control - letters) : 0;
}

/* `in_brackets`, a character may begin a range. */
static void take_member(struct parser *p, struct charset *set, bool in_brackets)
{
    if (take_named_class(p, set))
        return;
    int32_t low = take_character(p);
    int32_t high = in_brackets && p->end - p->at > 1 && p->at[1] != ']' && take(p, "-") ? take_character(p) : low;

    if (high < low)
        fail(p, "a range that runs backwards");
    else
        charset_add_range(set, low, high, &p->regex->arena);
}

static void take_brackets(struct parser *p, struct charset *set)
{
    bool negated = take(p, "^");

    while (p->at < p->end && *p->at != ']')
        take_member(p, set, true);
    if (!take(p, "]"))
        fail(p, "an unclosed \"[\"");
    if (negated)
        charset_invert(set);
}

/* Anything that stands for one character. */
static const struct charset *take_class(struct parser *p)
{
    struct regex *regex = p->regex;
    struct regex_class *class = arena_alloc(&regex->arena, 1, sizeof *class);

    if (take(p, "[")) {
        take_brackets(p, &class->set);
    } else if (take(p, ".")) {
        class->set.ascii = 1 << '\n' | 1 << '\r';
        charset_invert(&class->set);
    } else {
        take_member(p, &class->set, false);
    }
    class->next = regex->classes;
    regex->classes = class;
    return &class->set;
}

/* ---- Terms */

static const struct choice *take_choices(struct parser *p);

static const struct choice *take_group(struct parser *p)
{
    if (++p->depth > MAX_NESTING)
        fail(p, "groups nested more than 32 deep");
    const struct choice *group = take_choices(p);

    if (!take(p, ")"))
        fail(p, "an unclosed \"(\"");
    p->depth--;
    return group;
}

static void skip_group_name(struct parser *p)
{
    if (take(p, "?<") || take(p, "?P<")) {
        while (p->at < p->end && (isalnum((unsigned char)*p->at) || *p->at == '_'))
            p->at++;
        if (!take(p, ">"))
            fail(p, "a lookbehind");
    } else if (take(p, "?") && !take(p, ":")) {
        fail(p, "a flag, or a lookahead that does not follow a leading \"^\"");
    }
}

static struct term take_atom(struct parser *p)
{
    struct term term = { TERM_CHARACTER, .min = 1, .max = 1 };

    if (take(p, "(")) {
        skip_group_name(p);
        term.kind = TERM_GROUP;
        term.group = take_group(p);
    } else if (take(p, "^") || take(p, "$")) {
        term.kind = p->at[-1] == '^' ? TERM_START : TERM_END;
    } else if (take(p, "*") || take(p, "+") || take(p, "?") || take(p, "{")) {
        fail(p, "a repeat of nothing");
    } else {
        term.set = take_class(p);
    }
    return term;
}

static void take_counts(struct parser *p, struct term *term)
{
    int n_low, n_high = 1;

    term->min = term->max = take_digits(p, 10, 8, &n_low);
    if (take(p, ","))
        term->max = take_digits(p, 10, 8, &n_high);
    term->max = n_high ? term->max : ENDLESS;
    if (!n_low || !take(p, "}") || term->min > term->max)
        fail(p, "a malformed count");
}

static void take_repeat(struct parser *p, struct term *term)
{
    if (take(p, "*") || take(p, "+") || take(p, "?")) {
        term->min = p->at[-1] == '+';
        term->max = p->at[-1] == '?' ? 1 : ENDLESS;
    } else if (take(p, "{")) {
        take_counts(p, term);
    } else {
        return;
    }
    take(p, "?"); /* laziness does not change what matches */
}

static const struct choice *take_choices(struct parser *p)
{
    const struct choice *choices = NULL;

    do {
        struct choice choice = { NULL, choices };

        while (p->at < p->end && *p->at != '|' && *p->at != ')') {
            struct term term = take_atom(p);

            take_repeat(p, &term);
            term.previous = choice.last;
            choice.last = arena_copy(&p->arena, &term, 1, sizeof term);
        }
        choices = arena_copy(&p->arena, &choice, 1, sizeof choice);
    } while (take(p, "|"));
    return choices;
}

/* ---- States, from the last to the first. Each function returns the state that leads through its part to `next`. */

static int add_state(struct parser *p, struct regex_state state)
{
    struct regex *regex = p->regex;

    if (regex->n_states == REGEX_MAX_STATES) {
        fail(p, "too many states");
        return 0;
    }
    regex->states = xgrow(regex->states, &regex->capacity, regex->n_states + 1, sizeof state);
    regex->states[regex->n_states] = state;
    return (int)regex->n_states++;
}

static int add_fork(struct parser *p, int next, int other)
{
    return add_state(p, (struct regex_state){ REGEX_FORK, .next = next, .other = other });
}

static int build_choices(struct parser *p, const struct choice *choices, int next);

static int build_once(struct parser *p, const struct term *term, int next)
{
    if (++p->n_built > 4 * REGEX_MAX_STATES) /* empty groups add no states */
        fail(p, "too many states");
    if (term->kind == TERM_GROUP)
        return build_choices(p, term->group, next);
    if (term->kind == TERM_CHARACTER)
        return add_state(p, (struct regex_state){ REGEX_CHARACTER, .next = next, .set = term->set });
    return add_state(p, (struct regex_state){ term->kind == TERM_START ? REGEX_AT_START : REGEX_AT_END, .next = next });
}

static int build_term(struct parser *p, const struct term *term, int next)
{
    int start = next;

    if (term->max == ENDLESS) {
        start = add_fork(p, next, next);
        int body = build_once(p, term, start);
        p->regex->states[start].other = body;
    }
    for (int i = term->min; term->max != ENDLESS && i < term->max && !p->fault; i++)
        start = add_fork(p, next, build_once(p, term, start));
    for (int i = 0; i < term->min && !p->fault; i++)
        start = build_once(p, term, start);
    return start;
}

static int build_choices(struct parser *p, const struct choice *choices, int next)
{
    int start = next;

    for (const struct choice *choice = choices; choice && !p->fault; choice = choice->previous) {
        int first = next;

        for (const struct term *term = choice->last; term; term = term->previous)
            first = build_term(p, term, first);
        start = choice == choices ? first : add_fork(p, start, first);
    }
    return start;
}

static void add_condition(struct parser *p, const struct choice *choices, bool anchored, bool negated)
{
    const struct term anything = { TERM_CHARACTER, &everything, .max = ENDLESS };
    struct regex *regex = p->regex;
    int accept = add_state(p, (struct regex_state){ .kind = REGEX_ACCEPT });
    int start = build_choices(p, choices, build_term(p, &anything, accept));

    if (regex->n_conditions == REGEX_MAX_CONDITIONS)
        fail(p, "too many lookaheads");
    else
        regex->conditions[regex->n_conditions++] =
            (struct regex_condition){ anchored ? start : build_term(p, &anything, start), accept, negated };
}

bool regex_add(struct regex *regex, struct str source, struct error *err)
{
    struct parser p = { .regex = regex, .at = source.data, .end = source.data + source.len };

    if (source.len > MAX_SOURCE_BYTES)
        fail(&p, "more than 4,096 bytes");
    bool anchored = take(&p, "^");
    while (anchored && (take(&p, "(?=") || take(&p, "(?!"))) {
        bool negated = p.at[-1] == '!';

        add_condition(&p, take_group(&p), true, negated);
    }
    const struct choice *choices = take_choices(&p);
    if (p.at < p.end)
        fail(&p, "an unopened \")\"");
    add_condition(&p, choices, anchored, false);
    arena_free(&p.arena);
    return !p.fault || error_set(err, ERR_INVALID, "it has %s", p.fault);
}

void regex_free(struct regex *regex)
{
    free(regex->states);
    arena_free(&regex->arena);
}
