#include "engine/text/grammar/mask.h"

#include <string.h>

#include "base/utf8.h"

#define TWIGS_PER_WORK 4 /* where a pattern alone decides */

struct search {
    uint32_t *mask;
    const struct lexicon *lexicon;
    struct answer_rules *rules;
    struct mask_memory *memory;
    struct openings openings;
};

/* In a pattern, between characters. */
struct place {
    unsigned state;
    int32_t length;
};

static bool has_time(const struct search *s)
{
    return s->rules->matcher.work < MASK_MAX_WORK;
}

static void try_tokens(struct search *s, const struct trie *trie, const struct answer *answer)
{
    struct pile *pile = &s->rules->matcher.pile;
    struct answer answers[TRIE_MAX_DEPTH + 1];
    struct pile_height heights[TRIE_MAX_DEPTH + 1];

    answers[0] = *answer;
    heights[0] = pile->height;
    for (size_t i = 0; i < trie->n_twigs && has_time(s);) {
        const struct twig *twig = &trie->twigs[i];

        pile->height = heights[twig->depth];
        if (!answer_read(&answers[twig->depth + 1], &answers[twig->depth], s->rules, twig->byte)) {
            i += (size_t)twig->size;
            continue;
        }
        heights[twig->depth + 1] = pile->height;
        mask_allow(s->mask, twig->token);
        i++;
    }
    pile->height = heights[0];
}

/* This and the next allow the plain tokens that a pattern takes, and return how many twigs they tried. */
static int64_t try_twigs(uint32_t *mask, struct trie trie, const struct pattern *pattern, struct place first)
{
    struct pattern_place places[TRIE_MAX_DEPTH + 1] = { { .state = (uint16_t)first.state } };
    int32_t lengths[TRIE_MAX_DEPTH + 1] = { first.length };
    int64_t n_tried = 0;

    for (const struct twig *twig = trie.twigs; twig < trie.twigs + trie.n_twigs; n_tried++) {
        const struct pattern_place place = pattern_read(pattern, places[twig->depth], twig->byte);
        int32_t length = lengths[twig->depth] + !place.n_due;

        if (!place.n_due && !pattern_viable(pattern, place.state, length)) {
            twig += twig->size;
            continue;
        }
        places[twig->depth + 1] = place;
        lengths[twig->depth + 1] = length;
        mask_allow(mask, twig++->token);
    }
    return n_tried;
}

/* For the usual pattern, to which all wide characters are alike: a character's first byte decides. It may try every
 * twig, so no branch here follows the spellings. */
static int64_t try_twigs_by_first_bytes(uint32_t *restrict mask, struct trie trie, struct pattern pattern,
                                        struct place first)
{
    struct place places[TRIE_MAX_DEPTH + 1] = { first };
    int64_t n_tried = 0;

    for (const struct twig *twig = trie.twigs; twig < trie.twigs + trie.n_twigs; n_tried++) {
        const struct place before = places[twig->depth];
        unsigned begins = !utf8_continues(twig->byte), token = (unsigned)MAX(twig->token, 0);
        unsigned moved = pattern_next(&pattern, before.state, MIN(twig->byte, FIRST_WIDE));
        const struct place place = { (moved & -begins) | (before.state & (begins - 1)), before.length + (int)begins };

        if (!pattern_viable(&pattern, place.state, place.length)) {
            twig += twig->size;
            continue;
        }
        places[twig->depth + 1] = place;
        mask[token / 32] |= (uint32_t)(twig->token >= 0) << token % 32;
        twig++;
    }
    return n_tried;
}

static void add_all(const struct search *s, const uint32_t *tokens)
{
    for (size_t i = 0; i < s->lexicon->n_words; i++)
        s->mask[i] |= tokens[i];
}

/* What is remembered counts as work again, so that a mask never depends on the masks before it. */
static void try_pattern(struct openings *openings, const struct pattern *pattern, unsigned state, int32_t length)
{
    struct search *s = CONTAINER_OF(openings, struct search, openings);
    struct mask_memory *last = s->memory;

    if (!has_time(s))
        return;
    if (length >= pattern->min && pattern->max - length > PLAIN_MAX_LENGTH + pattern->longest_finish)
        length = pattern->min; /* far from both bounds, all lengths are alike */
    if (last->pattern != pattern || last->state != state || last->length != length) {
        size_t bytes = s->lexicon->n_words * sizeof *last->tokens;
        uint32_t *tokens = memset(last->tokens ? last->tokens : xmalloc(bytes), 0, bytes);
        const struct place place = { state, length };
        int64_t n_tried = pattern->alphabet.n_runs == 1
                              ? try_twigs_by_first_bytes(tokens, s->lexicon->plain, *pattern, place)
                              : try_twigs(tokens, s->lexicon->plain, pattern, place);

        *last = (struct mask_memory){ pattern, state, length, tokens, n_tried / TWIGS_PER_WORK };
    }
    add_all(s, last->tokens);
    s->rules->matcher.work += last->work;
}

static void try_bytes(struct search *s, const struct answer *answer)
{
    struct pile *pile = &s->rules->matcher.pile;
    const struct pile_height height = pile->height;
    struct answer next;

    for (int byte = 0; byte < 256; byte++, pile->height = height)
        if (answer_read(&next, answer, s->rules, byte))
            mask_allow(s->mask, s->lexicon->vocab->byte_ids[byte]);
}

void mask_add_tokens(uint32_t *mask, const struct lexicon *lexicon, const struct answer *answer,
                     struct answer_rules *rules, struct mask_memory *memory)
{
    struct search s = { .lexicon = lexicon, .rules = rules, .memory = memory, .openings = { .pattern = try_pattern } };
    const struct pile_height height = rules->matcher.pile.height;
    struct answer rest;

    s.mask = mask;
    rules->matcher.work = 0;
    answer_openings(&rest, answer, rules, &s.openings);
    add_all(&s, lexicon->up_to + MIN(s.openings.room, PLAIN_MAX_LENGTH) * lexicon->n_words);
    if (rest.n && s.openings.room < PLAIN_MAX_LENGTH)
        try_tokens(&s, &lexicon->plain, &rest);
    try_tokens(&s, &lexicon->other, answer);
    if (!has_time(&s))
        try_bytes(&s, answer);
    rules->matcher.pile.height = height;
}
