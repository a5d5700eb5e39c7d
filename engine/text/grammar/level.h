/* level.h: the matcher's stack, which match.h describes. Private to match.c and match_scalar.c. */
#pragma once

#include "engine/text/grammar/match.h"
#include "engine/text/grammar/quoted.h"
#include "engine/text/grammar/seen.h"

enum phase {
    PHASE_SCALAR,
    PHASE_OPENED, /* after "[" or "{" */
    PHASE_COMMA,
    PHASE_KEY,
    PHASE_COLON, /* before it */
    PHASE_VALUE, /* before a member's, or the whole text's */
    PHASE_AFTER, /* a value */
};

/* One node that a level's value may still fit, and how far it has come. */
struct item {
    const struct node *node;
    int32_t low, high; /* the node's words that begin as this scalar or key does */
    union {
        struct pattern_place place; /* of a string */
        struct {
            struct rule *value; /* of the member, once its key is known */
            int32_t next_place, n_required;
            bool other_key; /* the key may be one that the node does not list */
        };
    };
};

/* One open value. */
struct level {
    const struct level *parent; /* NULL for the whole text, which is read as an object's member */
    uint8_t kind, phase, depth;
    uint8_t n_blanks, n_feeds; /* just read */
    uint8_t quoted;            /* as quoted_next gives it */
    int32_t count;             /* characters, elements or members */
    int32_t n_bytes;           /* of the scalar or key */
    int32_t n_items;
    uint64_t hash; /* of the scalar or key */
    union {
        struct numeral numeral;
        const struct seen *seen; /* an object's keys, or a set's elements */
    };
    struct item items[];
};

/* A level like `like`, with room for n items and none yet. */
static inline struct level *new_level(struct matcher *m, const struct level *like, size_t n)
{
    struct level *level = pile_take(&m->pile, sizeof *level + n * sizeof *level->items);

    *level = *like;
    level->n_items = 0;
    m->work += 1 + (int64_t)n;
    return level;
}

static inline void keep(struct level *level, const struct item *item)
{
    level->items[level->n_items++] = *item;
}

static inline const struct level *if_any(const struct level *level)
{
    return level->n_items ? level : NULL;
}

#define EACH_ITEM(each, level) \
    for (const struct item *(each) = (level)->items; (each) < (level)->items + (level)->n_items; (each)++)

/* Keys and a set's strings have one spelling only, so that none can be another in disguise. */
static inline bool is_disguise(uint8_t before, unsigned char byte)
{
    return before == QUOTED_ESCAPE && (byte == 'u' || byte == '/');
}

/* ---- match_scalar.c */

/* Keeps those of the item's words that have `byte` at `at`. False if none is left. */
bool item_narrow(struct item *item, int32_t at, unsigned char byte);
/* A scalar's level after one more byte; NULL if that fits none of its items. */
const struct level *scalar_read(struct matcher *m, const struct level *top, unsigned char byte);
bool scalar_is_complete(const struct level *level, const struct item *item);
