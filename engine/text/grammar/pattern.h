/* pattern.h: the strings that match some regular expressions and have a length within bounds, as a deterministic
 * automaton over alphabet.h's symbols. It starts in state 0. Control characters that JSON has no short escape for never
 * match. */
#pragma once

#include "engine/text/grammar/alphabet.h"

#define PATTERN_MAX_STATES 4096

struct pattern {
    struct alphabet alphabet;
    const uint16_t *next; /* [n_states, n_symbols] */
    /* [min + 1, n_states]: the fewest characters, but no fewer than the row's number, that finish from a state */
    const uint32_t *to_finish;
    size_t n_states;
    int32_t min, max;
    int32_t longest_finish; /* in the first row, among the states that have one */
};

/* How far a string has come. Start from { 0 }. */
struct pattern_place {
    uint16_t state; /* after its whole characters */
    uint8_t n_due;  /* bytes that its last character still lacks */
    int32_t bits;   /* of that character, so far */
};

/* Takes what it spends off *steps, and fails if they run out. */
const struct pattern *pattern_compile(const struct regex *regex, int32_t min, int32_t max, int64_t *steps,
                                      struct arena *arena, struct error *err);
/* A regular expression for a value of JSON Schema's `format`; absent if dsd has none. */
struct str pattern_of_format(struct str format);
bool pattern_matches(const struct pattern *pattern, struct str text);

/* After one more byte of well-formed UTF-8. */
struct pattern_place pattern_read(const struct pattern *pattern, struct pattern_place place, unsigned char byte);
/* As pattern_viable, but also inside a character, which `length` then includes. Adds what that takes to *work. */
bool pattern_place_viable(const struct pattern *pattern, struct pattern_place place, int32_t length, int64_t *work);

static inline unsigned pattern_next(const struct pattern *pattern, unsigned state, unsigned symbol)
{
    return pattern->next[state * (unsigned)pattern->alphabet.n_symbols + symbol];
}

/* Whether a string of `length` characters that has led to `state` can still be finished. */
static inline bool pattern_viable(const struct pattern *pattern, unsigned state, int32_t length)
{
    size_t lacking = (size_t)MAX(pattern->min - length, 0);

    return (int64_t)length + pattern->to_finish[lacking * pattern->n_states + state] <= pattern->max;
}

static inline bool pattern_complete(const struct pattern *pattern, unsigned state, int32_t length)
{
    return length >= pattern->min && pattern->to_finish[state] == 0;
}
