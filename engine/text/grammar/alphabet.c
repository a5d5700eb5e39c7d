/* The wide characters are cut into runs wherever any class may change its answer. Each class in turn then splits the
 * symbols that it holds only in part. */
#include "engine/text/grammar/alphabet.h"

#include <pthread.h>
#include <utf8proc.h>

#define FIRST_SURROGATE 0xD800
#define AFTER_SURROGATES 0xE000
#define MOVES_PER_CUT 16 /* to sort it */

/* A wide character whose general category is not that of the one before it. */
struct border {
    int32_t character;
    uint8_t before, after;
};

static struct buf borders; /* all of Unicode's: a few thousand */
static pthread_once_t borders_once = PTHREAD_ONCE_INIT;

static void cut_at(struct buf *cuts, int32_t character)
{
    const struct run run = { character, FIRST_WIDE };

    if (character <= LAST_CHARACTER && (character < FIRST_SURROGATE || character >= AFTER_SURROGATES))
        buf_add(cuts, &run, sizeof run);
}

static void find_borders(void)
{
    for (int32_t character = FIRST_WIDE; character <= LAST_CHARACTER; character++) {
        const struct border border = { character, utf8proc_category(character - 1), utf8proc_category(character) };

        if (border.before != border.after)
            buf_add(&borders, &border, sizeof border);
    }
}

/* apart[c] is the mask of the categories that some set tells from c. */
static void note_categories(uint32_t apart[N_CATEGORIES], const struct charset *set)
{
    uint32_t categories = charset_categories(set);

    for (int c = 0; c < N_CATEGORIES; c++)
        apart[c] |= categories >> c & 1 ? ~categories : categories;
}

static void cut_at_borders(struct buf *cuts, const uint32_t apart[N_CATEGORIES], int64_t *moves)
{
    pthread_once(&borders_once, find_borders);
    const struct border *border = (const void *)borders.data;

    for (size_t n = borders.len / sizeof *border; n > 0; n--, border++, --*moves)
        if (apart[border->before] >> border->after & 1)
            cut_at(cuts, border->character);
}

static int by_first(const void *left, const void *right)
{
    return ((const struct run *)left)->first - ((const struct run *)right)->first;
}

/* Runs of one symbol, unsorted and with repeats. */
static struct buf list_cuts(const struct regex *regex, const struct charset *banned, int64_t *moves)
{
    uint32_t apart[N_CATEGORIES] = { 0 };
    struct buf cuts = { 0 };

    cut_at(&cuts, FIRST_WIDE);
    cut_at(&cuts, AFTER_SURROGATES);
    note_categories(apart, banned);
    for (const struct regex_class *class = regex->classes; class; class = class->next) {
        note_categories(apart, &class->set);
        for (const struct charset_range *range = class->set.ranges; range; range = range->next) {
            cut_at(&cuts, range->low);
            cut_at(&cuts, range->high + 1);
        }
    }
    if (apart[0]) /* or all categories are alike */
        cut_at_borders(&cuts, apart, moves);
    return cuts;
}

/* Doubtful characters are left out of a class, which errs on the safe side only where a match is wanted. Beside a
 * negative lookahead they are not written at all. */
static struct charset banned_characters(const struct regex *regex)
{
    struct charset banned = { 0 };
    bool negates = false;

    for (size_t i = 0; i < regex->n_conditions; i++)
        negates |= regex->conditions[i].negated;
    for (const struct regex_class *class = regex->classes; negates && class; class = class->next)
        banned.categories |= class->set.doubtful;
    return banned;
}

/* Returns the number of symbols, which may be too many. */
static int split_symbols(struct run runs[], size_t n_runs, const struct charset *set)
{
    uint8_t renamed[ALPHABET_MAX_SYMBOLS][2] = { 0 };
    int n_symbols = FIRST_WIDE;

    for (struct run *run = runs; run < runs + n_runs; run++) {
        uint8_t *symbol = &renamed[run->symbol][charset_has(set, run->first)];

        if (run->symbol != NO_SYMBOL && *symbol == NO_SYMBOL)
            *symbol = (uint8_t)n_symbols++;
        run->symbol = *symbol;
    }
    return n_symbols;
}

static bool name_runs(struct run runs[], size_t n_runs, const struct regex *regex, const struct charset *banned,
                      int64_t *moves)
{
    qsort(runs, n_runs, sizeof *runs, by_first);
    for (struct run *run = runs; run < runs + n_runs; run++)
        if (charset_has(banned, run->first))
            run->symbol = NO_SYMBOL;
    for (const struct regex_class *class = regex->classes; class; class = class->next) {
        if (!class->set.n_ranges && !charset_categories(&class->set))
            continue;
        *moves -= (int64_t)(n_runs * (1 + class->set.n_ranges));
        if (*moves < 0 || split_symbols(runs, n_runs, &class->set) > ALPHABET_MAX_SYMBOLS)
            return false;
    }
    return true;
}

/* Joins neighbours that have the same symbol. */
static struct alphabet alphabet_of(struct run runs[], size_t n_runs, struct arena *arena)
{
    int32_t examples[ALPHABET_MAX_SYMBOLS];
    int n_symbols = FIRST_WIDE;
    size_t n = 0;

    for (int symbol = 0; symbol < ALPHABET_MAX_SYMBOLS; symbol++)
        examples[symbol] = symbol;
    for (size_t i = 0; i < n_runs; i++) {
        if (!n || runs[i].symbol != runs[n - 1].symbol)
            runs[n++] = runs[i];
        if (runs[i].symbol != NO_SYMBOL)
            examples[runs[i].symbol] = runs[i].first;
        n_symbols = MAX(n_symbols, runs[i].symbol + 1);
    }
    return (struct alphabet){ arena_copy(arena, runs, n, sizeof *runs), n,
                              arena_copy(arena, examples, (size_t)n_symbols, sizeof *examples), n_symbols };
}

bool alphabet_make(struct alphabet *out, const struct regex *regex, int64_t *moves, struct arena *arena)
{
    const struct charset banned = banned_characters(regex);
    struct buf cuts = list_cuts(regex, &banned, moves);
    struct run *runs = (struct run *)(void *)cuts.data;
    size_t n_runs = cuts.len / sizeof *runs;

    *moves -= (int64_t)n_runs * MOVES_PER_CUT;
    bool ok = name_runs(runs, n_runs, regex, &banned, moves);
    if (ok)
        *out = alphabet_of(runs, n_runs, arena);
    buf_free(&cuts);
    return ok;
}

const struct run *alphabet_run(const struct alphabet *alphabet, int32_t character)
{
    const struct run *run = alphabet->runs;

    for (size_t n = alphabet->n_runs; n > 1; n -= n / 2)
        run += run[n / 2].first <= character ? n / 2 : 0;
    return run;
}
