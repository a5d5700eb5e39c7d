/* alphabet.h: the symbols of a pattern's automaton. Each ASCII character is its own, and wide characters share one if
 * no class of the pattern tells them apart. Immutable once made. */
#pragma once

#include "engine/text/grammar/regex.h"

#define ALPHABET_MAX_SYMBOLS 256
#define NO_SYMBOL 0 /* NUL's: of the characters that are never written */

struct alphabet {
    /* Ascending from FIRST_WIDE. Each run ends where the next begins. */
    const struct run {
        int32_t first;
        uint8_t symbol;
    } * runs;
    size_t n_runs;
    const int32_t *examples; /* a character for each symbol */
    int n_symbols;
};

/* Takes its comparisons off *moves. False if they run out, or there are too many symbols. */
bool alphabet_make(struct alphabet *out, const struct regex *regex, int64_t *moves, struct arena *arena);
/* The run that holds a wide character. */
const struct run *alphabet_run(const struct alphabet *alphabet, int32_t character);
