/* The inside of a scalar: a listed word, a number or a string. */
#include "engine/text/grammar/level.h"

/* ---- Words */

/* The first of the item's words whose byte at `at` is `byte` or higher. */
static int32_t first_from(const struct item *item, size_t at, int byte)
{
    int32_t low = item->low, high = item->high;

    while (low < high) {
        int32_t middle = low + (high - low) / 2;
        const struct str *word = &item->node->words[middle];

        if (at < word->len && (unsigned char)word->data[at] >= byte)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

bool item_narrow(struct item *item, int32_t at, unsigned char byte)
{
    item->low = first_from(item, (size_t)at, byte);
    item->high = first_from(item, (size_t)at, byte + 1);
    return item->low < item->high;
}

/* ---- Strings with a pattern */

static bool can_escape(const struct pattern *pattern, unsigned state, int32_t length)
{
    for (const char *character = "\"\\/\b\f\n\r\t"; *character; character++)
        if (pattern_viable(pattern, pattern_next(pattern, state, (unsigned char)*character), length))
            return true;
    return false;
}

/* `level` has read the byte, and was in the state `before`. */
static bool pattern_takes(struct matcher *m, const struct level *level, struct item *item, uint8_t before,
                          unsigned char byte)
{
    const struct pattern *pattern = item->node->pattern;
    int meant = before == QUOTED_ESCAPE ? quoted_unescape(byte) : byte;

    if (level->quoted == QUOTED_CLOSED)
        return true;
    if (level->quoted == QUOTED_ESCAPE)
        return can_escape(pattern, item->place.state, level->count);
    if (meant < 0) /* "\u" */
        return false;
    item->place = pattern_read(pattern, item->place, (unsigned char)meant);
    return pattern_place_viable(pattern, item->place, level->count, &m->work);
}

/* ---- Any scalar */

static bool scalar_takes(struct matcher *m, const struct level *level, struct item *item, uint8_t before,
                         unsigned char byte)
{
    const struct node *node = item->node;

    if (node->n_words)
        return item_narrow(item, level->n_bytes - 1, byte);
    if (node->kind == NODE_NUMBER)
        return numeral_viable(&level->numeral, node->range);
    return node->pattern ? pattern_takes(m, level, item, before, byte) : level->count <= node->max;
}

/* Whether a set's element, which has taken the byte, can still differ from those before it. */
static bool can_differ(struct matcher *m, const struct level *level, const struct item *item, uint8_t before,
                       unsigned char byte)
{
    const struct seen *seen = level->parent->seen;
    const struct node *node = item->node;

    if (node->n_words)
        return seen_lacks_word(seen, node->words + item->low, item->high - item->low, &m->work);
    return node->range ? seen_lacks_integer(seen, node->range, level->numeral, level->hash, &m->work)
                       : !is_disguise(before, byte);
}

const struct level *scalar_read(struct matcher *m, const struct level *top, unsigned char byte)
{
    uint8_t quoted = top->kind == NODE_STRING ? quoted_next(top->quoted, byte) : QUOTED_BETWEEN;

    if (quoted == QUOTED_BROKEN)
        return NULL;
    struct level *level = new_level(m, top, (size_t)top->n_items);

    level->quoted = quoted;
    level->n_bytes++;
    level->hash = word_hash_add(top->hash, byte);
    level->count += top->quoted == QUOTED_BETWEEN && quoted != QUOTED_CLOSED;
    if (top->kind == NODE_NUMBER)
        level->numeral = numeral_add(top->numeral, byte);
    EACH_ITEM (old, top) {
        struct item item = *old;

        if (scalar_takes(m, level, &item, top->quoted, byte) &&
            (!item.node->distinct || can_differ(m, level, &item, top->quoted, byte)))
            keep(level, &item);
    }
    return if_any(level);
}

bool scalar_is_complete(const struct level *level, const struct item *item)
{
    const struct node *node = item->node;

    if (node->n_words)
        return node->words[item->low].len == (size_t)level->n_bytes;
    if (node->kind == NODE_NUMBER)
        return numeral_complete(&level->numeral, node->range);
    return node->pattern ? pattern_complete(node->pattern, item->place.state, level->count) : level->count >= node->min;
}
