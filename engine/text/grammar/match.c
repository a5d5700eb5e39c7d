/* Arrays, objects, and where values begin and end. match_scalar.c reads the inside of the others. */
#include "engine/text/grammar/match.h"

#include <string.h>

#include "engine/text/grammar/level.h"

#define INDENT 4 /* for each depth */
#define MAX_INDENT 64

static struct level *in_phase(struct matcher *m, const struct level *top, enum phase phase)
{
    struct level *level = new_level(m, top, (size_t)top->n_items);

    level->phase = phase;
    level->n_blanks = level->n_feeds = 0;
    return level;
}

static struct level *same_items(struct level *level, const struct level *top)
{
    level->n_items = top->n_items;
    memcpy(level->items, top->items, (size_t)top->n_items * sizeof *top->items);
    return level;
}

static bool has_room(const struct level *level, const struct rule *rule)
{
    return rule && level->depth + rule->height <= RULE_MAX_DEPTH;
}

/* NULL if the item can have no value here. */
static struct rule *next_value(const struct level *level, const struct item *item)
{
    struct rule *rule = level->kind == NODE_ARRAY ? node_element(item->node, level->count) : item->value;

    return has_room(level, rule) ? rule : NULL;
}

/* ---- The end of a value */

static bool is_complete(const struct level *level, const struct item *item)
{
    if (level->kind < NODE_ARRAY)
        return scalar_is_complete(level, item);
    return level->count >= item->node->min && item->n_required == item->node->n_required;
}

/* For a set, -0 is 0 in disguise. */
static bool is_twin(struct matcher *m, const struct level *level)
{
    bool is_minus_zero = level->kind == NODE_NUMBER && level->numeral.negative && !level->numeral.nonzero;

    return is_minus_zero || seen_has(level->parent->seen, level->hash, &m->work);
}

static const struct level *end_value(struct matcher *m, const struct level *top)
{
    const struct level *parent = top->parent;
    struct level *level = in_phase(m, parent, PHASE_AFTER);

    m->stamp++;
    EACH_ITEM (item, top)
        if (is_complete(top, item) && !(top->kind < NODE_ARRAY && item->node->distinct && is_twin(m, top)))
            item->node->owner->stamp = m->stamp;
    EACH_ITEM (item, parent) {
        const struct rule *rule = next_value(parent, item);

        if (!rule || rule->stamp != m->stamp)
            continue;
        keep(level, item);
        if (rule->n_distinct && level->seen == parent->seen)
            level->seen = seen_add(parent->seen, top->hash, &m->pile);
    }
    level->count++;
    return if_any(level);
}

/* A number has no last byte of its own, so match_byte ends it. */
static const struct level *scalar_byte(struct matcher *m, const struct level *top, unsigned char byte)
{
    const struct level *level = scalar_read(m, top, byte);

    if (!level)
        return NULL;
    bool ends = level->quoted == QUOTED_CLOSED || (level->kind == NODE_WORD && is_complete(level, level->items));
    return ends ? end_value(m, level) : level;
}

/* ---- Keys */

/* Whether there is room for a member that is not required. */
static bool can_spare(const struct level *level, const struct item *item)
{
    return level->count + item->node->n_required - item->n_required < item->node->max;
}

static bool may_come(struct matcher *m, const struct level *level, const struct item *item, int32_t word)
{
    const struct property *property = &item->node->properties[word];

    m->work++;
    if (!has_room(level, property->rule) || (!property->required && !can_spare(level, item)))
        return false;
    if (item->node->ordered)
        return property->place >= item->next_place && property->n_required_before == item->n_required;
    return !seen_has(level->seen, property->hash, &m->work);
}

static bool has_viable_key(struct matcher *m, const struct level *level, const struct item *item)
{
    for (int32_t word = item->low; !item->other_key && word < item->high; word++)
        if (may_come(m, level, item, word))
            return true;
    return item->other_key;
}

static bool has_viable_element(struct matcher *m, const struct level *level, const struct item *item)
{
    const struct rule *rule = next_value(level, item);

    return rule && (!item->node->distinct || seen_lacks_value(level->seen, rule, &m->work));
}

/* Readies the items for one more element or member, and drops those that can have none. */
static const struct level *expect_more(struct matcher *m, const struct level *top, enum phase phase)
{
    struct level *level = in_phase(m, top, phase);

    EACH_ITEM (old, top) {
        const struct node *node = old->node;
        struct item item = *old;

        item.low = 0;
        item.high = node->n_words;
        item.other_key =
            has_room(top, node->rest) && can_spare(top, old) && (!node->ordered || old->n_required == node->n_required);
        if (top->kind == NODE_ARRAY ? has_viable_element(m, top, old) : has_viable_key(m, top, &item))
            keep(level, &item);
    }
    if (phase == PHASE_KEY) {
        level->quoted = QUOTED_BETWEEN;
        level->n_bytes = 1;
        level->hash = word_hash_add(WORD_HASH_START, '"');
    }
    return if_any(level);
}

static bool end_key(struct matcher *m, const struct level *level, struct item *item)
{
    if (item->low == item->high) {
        item->value = item->node->rest;
        return item->other_key && !seen_has(level->seen, level->hash, &m->work);
    }
    const struct property *property = &item->node->properties[item->low];

    if (!may_come(m, level, item, item->low))
        return false;
    item->value = property->rule;
    item->next_place = property->place + 1;
    item->n_required += property->required;
    return true;
}

static const struct level *key_byte(struct matcher *m, const struct level *top, unsigned char byte)
{
    uint8_t quoted = quoted_next(top->quoted, byte);

    if (quoted == QUOTED_BROKEN)
        return NULL;
    struct level *level = in_phase(m, top, quoted == QUOTED_CLOSED ? PHASE_COLON : PHASE_KEY);

    level->quoted = quoted;
    level->n_bytes++;
    level->hash = word_hash_add(top->hash, byte);
    EACH_ITEM (old, top) {
        struct item item = *old;

        item.other_key &= !is_disguise(top->quoted, byte);
        item_narrow(&item, top->n_bytes, byte);
        if (quoted == QUOTED_CLOSED ? end_key(m, level, &item) : has_viable_key(m, level, &item))
            keep(level, &item);
    }
    if (quoted == QUOTED_CLOSED)
        level->seen = seen_add(top->seen, level->hash, &m->pile);
    return if_any(level);
}

/* ---- The start of a value */

static int kind_beginning_with(unsigned char byte)
{
    if (byte == '"' || byte == '[' || byte == '{')
        return byte == '"' ? NODE_STRING : byte == '[' ? NODE_ARRAY : NODE_OBJECT;
    if (byte == 't' || byte == 'f' || byte == 'n')
        return NODE_WORD;
    return byte == '-' || (byte >= '0' && byte <= '9') ? NODE_NUMBER : -1;
}

/* Counts the nodes of that kind which the next value may fit, and lists them in `out` unless that is NULL. */
static size_t gather(struct matcher *m, struct level *out, const struct level *top, enum node_kind kind)
{
    size_t n = 0;

    m->stamp++;
    EACH_ITEM (item, top) {
        struct rule *rule = next_value(top, item);

        if (!rule || rule->stamp == m->stamp)
            continue;
        rule->stamp = m->stamp;
        m->work += (int64_t)rule->n_nodes;
        for (const struct node *node = rule->nodes; node < rule->nodes + rule->n_nodes; node++) {
            bool fits = node->kind == kind && top->depth + node->height <= RULE_MAX_DEPTH && n < RULE_MAX_NODES;

            n += fits;
            if (fits && out)
                keep(out, &(struct item){ .node = node, .high = node->n_words, .value = NULL });
        }
    }
    return n;
}

static const struct level *begin_value(struct matcher *m, const struct level *top, unsigned char byte)
{
    int kind = kind_beginning_with(byte);
    size_t n = kind < 0 ? 0 : gather(m, NULL, top, kind);

    if (!n)
        return NULL;
    const struct level fresh = { .parent = top,
                                 .kind = (uint8_t)kind,
                                 .phase = kind >= NODE_ARRAY ? PHASE_OPENED : PHASE_SCALAR,
                                 .depth = top->depth + 1,
                                 .quoted = QUOTED_BETWEEN,
                                 .n_bytes = kind == NODE_STRING,
                                 .hash = word_hash(kind == NODE_STRING ? STR("\"") : STR("")) };
    struct level *level = new_level(m, &fresh, n);

    gather(m, level, top, kind);
    return kind < NODE_STRING ? scalar_byte(m, level, byte) : level;
}

/* ---- Between values */

static bool can_end(const struct level *top)
{
    EACH_ITEM (item, top)
        if (is_complete(top, item))
            return true;
    return false;
}

static const struct level *blank_byte(struct matcher *m, const struct level *top, unsigned char byte)
{
    int most_feeds = top->parent ? 1 : 2, most_spaces = top->n_feeds ? MIN(INDENT * top->depth, MAX_INDENT) : 1;
    int n_spaces = top->n_blanks - top->n_feeds;

    if (byte == '\n' ? n_spaces || top->n_feeds == most_feeds : n_spaces == most_spaces)
        return NULL;
    if ((byte == '\t' && !top->n_feeds) || (top->phase == PHASE_AFTER && !can_end(top)))
        return NULL;
    struct level *level = same_items(new_level(m, top, (size_t)top->n_items), top);

    level->n_blanks++;
    level->n_feeds += byte == '\n';
    return level;
}

static const struct level *punctuation_byte(struct matcher *m, const struct level *top, unsigned char byte)
{
    bool is_array = top->kind == NODE_ARRAY;

    if (byte == ' ' || byte == '\n' || byte == '\t')
        return blank_byte(m, top, byte);
    if (byte == (is_array ? ']' : '}'))
        return top->phase == PHASE_OPENED || top->phase == PHASE_AFTER ? end_value(m, top) : NULL;
    if (top->phase == PHASE_AFTER)
        return byte == ',' && !top->n_blanks ? expect_more(m, top, PHASE_COMMA) : NULL;
    if (is_array || top->phase == PHASE_VALUE)
        return begin_value(m, top, byte);
    return byte == '"' ? expect_more(m, top, PHASE_KEY) : NULL;
}

const struct level *match_start(struct matcher *m, struct rule *rule)
{
    struct level *level = new_level(m, &(struct level){ .kind = NODE_OBJECT, .phase = PHASE_VALUE }, 1);

    keep(level, &(struct item){ .value = rule });
    return level;
}

const struct level *match_byte(struct matcher *m, const struct level *top, unsigned char byte)
{
    m->work++;
    if (top && top->kind == NODE_NUMBER && !numeral_may_hold(byte))
        top = byte && strchr(",]} \n", byte) ? end_value(m, top) : NULL;
    if (!top || (!top->parent && top->phase == PHASE_AFTER))
        return NULL;
    switch (top->phase) {
    case PHASE_SCALAR:
        return scalar_byte(m, top, byte);
    case PHASE_KEY:
        return key_byte(m, top, byte);
    case PHASE_COLON:
        return byte == ':' ? same_items(in_phase(m, top, PHASE_VALUE), top) : NULL;
    default:
        return punctuation_byte(m, top, byte);
    }
}

const struct level *match_text(struct matcher *m, const struct level *top, struct str text)
{
    for (size_t at = 0; top && at < text.len; at++)
        top = match_byte(m, top, (unsigned char)text.data[at]);
    return top;
}

const struct level *match_settle(struct matcher *m, const struct level *top, int depth)
{
    if (top && top->kind == NODE_NUMBER)
        top = end_value(m, top);
    return top && top->depth == depth && top->phase == PHASE_AFTER ? top : NULL;
}

bool match_within(const struct level *top, int depth)
{
    if (top->depth != depth)
        return top->depth > depth;
    return top->phase == PHASE_VALUE || (top->phase == PHASE_AFTER && !top->n_blanks);
}

const struct level *match_copy(struct matcher *m, const struct level *top)
{
    if (!top)
        return NULL;
    struct level *level = same_items(new_level(m, top, (size_t)top->n_items), top);

    level->parent = match_copy(m, top->parent);
    if (top->kind >= NODE_ARRAY)
        level->seen = seen_copy(top->seen, &m->pile);
    return level;
}

const struct level *match_openings(struct matcher *m, const struct level *top, struct openings *openings)
{
    bool is_key = top->phase == PHASE_KEY;

    if ((!is_key && top->kind != NODE_STRING) || top->quoted != QUOTED_BETWEEN)
        return top;
    struct level *level = new_level(m, top, (size_t)top->n_items);

    EACH_ITEM (item, top) {
        const struct node *node = item->node;

        if (is_key ? !item->other_key : node->n_words > 0)
            keep(level, item);
        else if (node->pattern)
            openings->pattern(openings, node->pattern, item->place.state, top->count);
        else
            openings->room = MAX(openings->room, is_key ? RULE_NO_LIMIT : node->max - top->count);
    }
    return if_any(level);
}
