/* charset.h: sets of characters, as the classes of a regular expression name them. Plain data. Start from { 0 }. */
#pragma once

#include "base/arena.h"

#define FIRST_WIDE 128 /* characters from here on are "wide": beyond ASCII */
#define LAST_CHARACTER 0x10FFFF
#define N_CATEGORIES 30

struct charset {
    unsigned __int128 ascii;
    /* The wide ones. A mask has a bit for each of Unicode's general categories. */
    const struct charset_range {
        int32_t low, high;
        const struct charset_range *next;
    } * ranges;
    size_t n_ranges;
    uint32_t categories;
    /* Dialects differ on what \d, \s and \w mean in these categories. They are in neither the set nor its complement,
     * unless it names them in another way too. */
    uint32_t doubtful;
    bool inverted;
};

/* Each of these adds to a set that has not been inverted. */
void charset_add_range(struct charset *set, int32_t low, int32_t high, struct arena *arena);
/* `letter` is one of "dswDSW". */
void charset_add_shorthand(struct charset *set, char letter);
/* A general category by its short name, such as "L" or "Lu", or all the others. False if there is no such name. */
bool charset_add_category(struct charset *set, struct str name, bool others);

void charset_invert(struct charset *set);
bool charset_has(const struct charset *set, int32_t character);
/* The categories whose wide characters it treats otherwise than the rest. */
uint32_t charset_categories(const struct charset *set);
