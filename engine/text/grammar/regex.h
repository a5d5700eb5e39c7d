/* regex.h: reads the regular expressions of JSON schemas into one nondeterministic automaton.
 *
 * It reads literals, classes, general categories, groups, alternatives, repeats, "^", "$", and lookaheads that follow
 * a leading "^". A character is a code point. */
#pragma once

#include "base/error.h"
#include "engine/text/grammar/charset.h"

#define REGEX_MAX_STATES 4096
#define REGEX_MAX_CONDITIONS 16

struct regex_state {
    enum { REGEX_CHARACTER, REGEX_FORK, REGEX_AT_START, REGEX_AT_END, REGEX_ACCEPT } kind;
    int next, other;
    const struct charset *set;
};

/* A string matches if, for each condition, it leads from `start` to `accept`; or does not, if that is `negated`.
 * Start from { 0 }. */
struct regex {
    struct regex_state *states;
    size_t n_states, capacity;
    struct regex_condition {
        int start, accept;
        bool negated;
    } conditions[REGEX_MAX_CONDITIONS];
    size_t n_conditions;
    struct regex_class {
        struct charset set;
        const struct regex_class *next;
    } * classes; /* one for each class, "." and literal of the sources */
    struct arena arena;
};

/* Adds the condition that `source`, which is valid UTF-8, is found somewhere in the string. */
bool regex_add(struct regex *regex, struct str source, struct error *err);
void regex_free(struct regex *regex);
