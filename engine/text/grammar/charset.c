#include "engine/text/grammar/charset.h"

#include <ctype.h>
#include <string.h>
#include <utf8proc.h>

#define ALL_ASCII (~(unsigned __int128)0)

/* In the order of utf8proc_category_t. */
static const char category_names[N_CATEGORIES][3] = { "Cn", "Lu", "Ll", "Lt", "Lm", "Lo", "Mn", "Mc", "Me", "Nd",
                                                      "Nl", "No", "Pc", "Pd", "Ps", "Pe", "Pi", "Pf", "Po", "Sm",
                                                      "Sc", "Sk", "So", "Zs", "Zl", "Zp", "Cc", "Cf", "Cs", "Co" };

/* What any dialect may add is in doubt, and so is what a later Unicode may. */
static const struct shorthand {
    char letter;
    const char *bounds; /* of its ranges in ASCII */
    const char *doubtful[7];
} shorthands[] = {
    { 'd', "09", { "Nd", "Cn" } },
    { 's', "\t\r  ", { "Z", "Cc", "Cf" } },
    { 'w', "09AZ__az", { "L", "M", "N", "Pc", "Cf", "Cn" } },
};

static uint32_t categories_named(struct str name)
{
    uint32_t mask = 0;

    for (size_t i = 0; i < COUNT(category_names); i++)
        if (str_is(name, category_names[i]) || str_equal(name, (struct str){ category_names[i], 1 }))
            mask |= 1u << i;
    return mask;
}

static bool is_among(uint32_t categories, int32_t character)
{
    return categories && categories >> utf8proc_category(character) & 1;
}

static unsigned __int128 ascii_range(int32_t low, int32_t high)
{
    return ALL_ASCII << low & ALL_ASCII >> (FIRST_WIDE - 1 - high);
}

void charset_add_range(struct charset *set, int32_t low, int32_t high, struct arena *arena)
{
    const struct charset_range wide = { MAX(low, FIRST_WIDE), high, set->ranges };

    if (low < FIRST_WIDE)
        set->ascii |= ascii_range(low, MIN(high, FIRST_WIDE - 1));
    if (high >= FIRST_WIDE) {
        set->ranges = arena_copy(arena, &wide, 1, sizeof wide);
        set->n_ranges++;
    }
}

void charset_add_shorthand(struct charset *set, char letter)
{
    const struct shorthand *row = shorthands;
    unsigned __int128 ascii = 0;
    uint32_t doubtful = 0;

    while (row->letter != tolower(letter))
        row++;
    for (const char *bounds = row->bounds; *bounds; bounds += 2)
        ascii |= ascii_range(bounds[0], bounds[1]);
    for (const char *const *name = row->doubtful; *name; name++)
        doubtful |= categories_named(str_of(*name));
    set->ascii |= letter == row->letter ? ascii : ~ascii;
    set->categories |= letter == row->letter ? 0 : ~doubtful;
    set->doubtful |= doubtful;
}

bool charset_add_category(struct charset *set, struct str name, bool others)
{
    uint32_t named = categories_named(name), added = others ? ~named : named;

    set->categories |= added;
    for (int32_t character = 0; character < FIRST_WIDE; character++)
        set->ascii |= (unsigned __int128)is_among(added, character) << character;
    return named;
}

void charset_invert(struct charset *set)
{
    set->ascii = ~set->ascii;
    set->inverted = true;
}

bool charset_has(const struct charset *set, int32_t character)
{
    if (character < FIRST_WIDE)
        return set->ascii >> character & 1;
    for (const struct charset_range *range = set->ranges; range; range = range->next)
        if (character >= range->low && character <= range->high)
            return !set->inverted;
    return is_among(charset_categories(set), character) != set->inverted;
}

uint32_t charset_categories(const struct charset *set)
{
    return set->categories | (set->inverted ? set->doubtful : 0);
}
