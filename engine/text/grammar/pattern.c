#include "engine/text/grammar/pattern.h"

#include <string.h>

#include "base/map.h"

#define NEVER UINT32_MAX
#define END_OF_STRING (-1)
#define RUNS_PER_WORK 4
#define MOVES_PER_STEP 32 /* of the automaton's, which take about as long as one step of compiling a schema */

/* A state of the pattern: the regex's states that the string so far may have led to. */
struct subset {
    uint16_t id;
    uint64_t members[];
};

struct builder {
    const struct regex *regex;
    size_t n_words;
    struct alphabet alphabet;
    uint64_t *members; /* of the subset in the making */
    int *pending;
    struct map known;
    struct subset **subsets;
    uint16_t *next;
    size_t n_states, capacity;
    int64_t moves; /* that are left */
    struct arena arena;
};

static bool has(const uint64_t *members, int state)
{
    return members[state / 64] >> state % 64 & 1;
}

static void include(struct builder *b, int first, bool at_start, bool at_end)
{
    b->pending[0] = first;
    for (size_t n = 1; n; b->moves--) {
        int id = b->pending[--n];
        const struct regex_state *state = &b->regex->states[id];

        if (has(b->members, id))
            continue;
        b->members[id / 64] |= 1ull << id % 64;
        if (state->kind == REGEX_FORK)
            b->pending[n++] = state->other;
        if (state->kind == REGEX_FORK || (state->kind == REGEX_AT_START && at_start) ||
            (state->kind == REGEX_AT_END && at_end))
            b->pending[n++] = state->next;
    }
}

static uint16_t intern(struct builder *b)
{
    size_t bytes = b->n_words * sizeof *b->members;
    struct subset *subset = map_get(&b->known, (struct str){ (const char *)b->members, bytes });

    if (subset)
        return subset->id;
    if (b->n_states == PATTERN_MAX_STATES) {
        b->moves = -1;
        return 0;
    }
    subset = b->subsets[b->n_states] = arena_alloc(&b->arena, 1, sizeof *subset + bytes);
    subset->id = (uint16_t)b->n_states++;
    memcpy(subset->members, b->members, bytes);
    if (subset->id) /* the first is also at the start, which no other is */
        map_put(&b->known, (struct str){ (const char *)subset->members, bytes }, subset);
    return subset->id;
}

static bool takes(struct builder *b, const struct regex_state *state, int32_t character)
{
    if (state->kind != REGEX_CHARACTER)
        return false;
    b->moves -= character >= FIRST_WIDE ? (int64_t)state->set->n_ranges : 0;
    return charset_has(state->set, character);
}

/* Leaves the result in b->members. `character` may be END_OF_STRING. */
static void follow(struct builder *b, const struct subset *from, int32_t character)
{
    memset(b->members, 0, b->n_words * sizeof *b->members);
    for (size_t word = 0; word < b->n_words; word++, b->moves--)
        for (uint64_t bits = from->members[word]; bits; bits &= bits - 1, b->moves--) {
            int id = (int)word * 64 + __builtin_ctzll(bits);
            const struct regex_state *state = &b->regex->states[id];

            if (character == END_OF_STRING)
                include(b, id, from->id == 0, true);
            else if (takes(b, state, character))
                include(b, state->next, false, false);
        }
}

static bool accepts(struct builder *b, const struct subset *subset)
{
    follow(b, subset, END_OF_STRING);
    for (size_t i = 0; i < b->regex->n_conditions; i++)
        if (has(b->members, b->regex->conditions[i].accept) == b->regex->conditions[i].negated)
            return false;
    return true;
}

static bool is_writable(int32_t character)
{
    return character >= ' ' || (character && strchr("\b\f\n\r\t", character));
}

static void determinise(struct builder *b)
{
    const size_t n_symbols = (size_t)b->alphabet.n_symbols;

    for (size_t i = 0; i < b->regex->n_conditions; i++)
        include(b, b->regex->conditions[i].start, true, false);
    intern(b);
    for (size_t state = 0; state < b->n_states && b->moves >= 0; state++) {
        b->next = xgrow(b->next, &b->capacity, (state + 1) * n_symbols, sizeof *b->next);
        for (size_t symbol = 0; symbol < n_symbols && b->moves >= 0; symbol++) {
            int32_t character = b->alphabet.examples[symbol];

            memset(b->members, 0, b->n_words * sizeof *b->members);
            if (is_writable(character))
                follow(b, b->subsets[state], character);
            b->next[state * n_symbols + symbol] = intern(b);
        }
    }
}

/* Lowers each of `row` to one more than the best that `after` has for its successors. True if any changed. */
static bool relax(struct builder *b, uint32_t *row, const uint32_t *after)
{
    const int n_symbols = b->alphabet.n_symbols;
    bool changed = false;

    for (size_t state = b->n_states; state-- > 0; b->moves -= n_symbols / 4)
        for (int symbol = 0; symbol < n_symbols; symbol++) {
            uint32_t rest = after[b->next[state * (size_t)n_symbols + (size_t)symbol]];

            if (rest != NEVER && rest + 1 < row[state]) {
                row[state] = rest + 1;
                changed = true;
            }
        }
    return changed;
}

static const uint32_t *measure(struct builder *b, int32_t min, struct arena *arena)
{
    size_t n = ((size_t)min + 1) * b->n_states;

    if (b->moves < (int64_t)n * (b->alphabet.n_symbols / 4)) {
        b->moves = -1;
        return NULL;
    }
    uint32_t *rows = memset(arena_alloc(arena, n, sizeof *rows), 0xFF, n * sizeof *rows);

    for (size_t state = 0; state < b->n_states; state++)
        rows[state] = accepts(b, b->subsets[state]) ? 0 : NEVER;
    while (b->moves >= 0 && relax(b, rows, rows))
        continue;
    for (uint32_t *row = rows + b->n_states; row < rows + n; row += b->n_states)
        relax(b, row, row - b->n_states);
    return rows;
}

const struct pattern *pattern_compile(const struct regex *regex, int32_t min, int32_t max, int64_t *steps,
                                      struct arena *arena, struct error *err)
{
    struct builder b = { regex, DIV_UP(regex->n_states, 64), .moves = *steps * MOVES_PER_STEP };
    struct pattern *pattern = arena_alloc(arena, 1, sizeof *pattern);

    if (!alphabet_make(&b.alphabet, regex, &b.moves, arena)) {
        *steps = MAX(b.moves, 0) / MOVES_PER_STEP;
        error_format(err, ERR_TOO_LARGE, "it tells too many kinds of characters beyond ASCII apart");
        return NULL;
    }
    b.members = arena_alloc(&b.arena, b.n_words, sizeof *b.members);
    b.pending = arena_alloc(&b.arena, 2 * regex->n_states + 1, sizeof *b.pending);
    b.subsets = arena_alloc(&b.arena, PATTERN_MAX_STATES, sizeof(struct subset *));
    determinise(&b);
    *pattern = (struct pattern){ b.alphabet, NULL, measure(&b, min, arena), b.n_states, min, max, 0 };
    for (size_t state = 0; pattern->to_finish && state < b.n_states; state++)
        if (pattern->to_finish[state] != NEVER)
            pattern->longest_finish = MAX(pattern->longest_finish, (int32_t)pattern->to_finish[state]);
    if (b.moves >= 0)
        pattern->next = arena_copy(arena, b.next, b.n_states * (size_t)b.alphabet.n_symbols, sizeof *b.next);
    else
        error_format(err, ERR_TOO_LARGE, "it needs too many states");
    *steps = MAX(b.moves, 0) / MOVES_PER_STEP;
    map_free(&b.known);
    arena_free(&b.arena);
    free(b.next);
    return pattern->next ? pattern : NULL;
}

/* ---- Reading */

struct pattern_place pattern_read(const struct pattern *pattern, struct pattern_place place, unsigned char byte)
{
    if (byte < FIRST_WIDE)
        return (struct pattern_place){ .state = (uint16_t)pattern_next(pattern, place.state, byte) };
    if (!place.n_due) {
        place.n_due = byte >= 0xF0 ? 3 : byte >= 0xE0 ? 2 : 1;
        place.bits = byte & 0x3F >> place.n_due;
        return place;
    }
    place.bits = place.bits << 6 | (byte & 0x3F);
    if (--place.n_due == 0)
        place.state =
            (uint16_t)pattern_next(pattern, place.state, alphabet_run(&pattern->alphabet, place.bits)->symbol);
    return place;
}

bool pattern_place_viable(const struct pattern *pattern, struct pattern_place place, int32_t length, int64_t *work)
{
    static const int32_t least_encoded[] = { [1] = 0x80, [2] = 0x800, [3] = 0x10000 }; /* by the bytes that follow */
    const struct alphabet *alphabet = &pattern->alphabet;

    if (!place.n_due)
        return pattern_viable(pattern, place.state, length);
    int32_t low = MAX(place.bits << 6 * place.n_due, least_encoded[place.n_due]);
    const struct run *first = alphabet_run(alphabet, low), *run = first;
    const struct run *last = alphabet_run(alphabet, ((place.bits + 1) << 6 * place.n_due) - 1);

    while (run <= last && !pattern_viable(pattern, pattern_next(pattern, place.state, run->symbol), length))
        run++;
    *work += (run - first) / RUNS_PER_WORK;
    return run <= last;
}

bool pattern_matches(const struct pattern *pattern, struct str text)
{
    struct pattern_place place = { 0 };
    int32_t length = 0;

    for (size_t at = 0; at < text.len; at++) {
        place = pattern_read(pattern, place, (unsigned char)text.data[at]);
        length += !place.n_due;
    }
    return length <= pattern->max && pattern_complete(pattern, place.state, length);
}

/* ---- Formats */

#define FOURTH "(0[48]|[2468][048]|[13579][26])"
#define DATE                                                                                            \
    "([1-9]\\d{3}-((0[1-9]|1[0-2])-(0[1-9]|1\\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31)|" \
    "([1-9]\\d" FOURTH "|([2468][048]|[13579][26])00)-02-29)"
#define CLOCK "([01]\\d|2[0-3]):[0-5]\\d"
#define TIME CLOCK ":[0-5]\\d(\\.\\d{1,6})?(Z|[+-]" CLOCK ")"
#define AMOUNT "\\d{1,6}"
#define SPAN_OF_HOURS "T(" AMOUNT "H(" AMOUNT "M(" AMOUNT "S)?)?|" AMOUNT "M(" AMOUNT "S)?|" AMOUNT "S)"
#define SPAN_OF_DAYS "(" AMOUNT "Y(" AMOUNT "M(" AMOUNT "D)?)?|" AMOUNT "M(" AMOUNT "D)?|" AMOUNT "D)"
#define LABEL "[A-Za-z0-9]+(-[A-Za-z0-9]+)*"
#define OCTET "(25[0-5]|2[0-4]\\d|1\\d\\d|[1-9]?\\d)"
#define HEX "[0-9a-fA-F]"
#define URI_PART "([-A-Za-z0-9._~:/?@!$&'()*+,;=]|%" HEX HEX ")"

struct str pattern_of_format(struct str format)
{
    static const char *const formats[][2] = {
        { "date", "^" DATE "$" },
        { "time", "^" TIME "$" },
        { "date-time", "^" DATE "T" TIME "$" },
        { "duration", "^P(" AMOUNT "W|" SPAN_OF_DAYS "(" SPAN_OF_HOURS ")?|" SPAN_OF_HOURS ")$" },
        { "email", "^[-A-Za-z0-9_+']+(\\.[-A-Za-z0-9_+']+)*@(" LABEL "\\.)+[A-Za-z]{2,24}$" },
        { "ipv4", "^(" OCTET "\\.){3}" OCTET "$" },
        { "uuid", "^" HEX "{8}(-" HEX "{4}){3}-" HEX "{12}$" },
        { "uri", "^[a-z][-a-z0-9+.]{0,31}:" URI_PART "+(#" URI_PART "*)?$" },
    };

    for (size_t i = 0; i < COUNT(formats); i++)
        if (str_is(format, formats[i][0]))
            return str_of(formats[i][1]);
    return (struct str){ 0 };
}
