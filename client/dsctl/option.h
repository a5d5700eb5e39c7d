/* option.h: one row gives an option's spelling, its check and its line of --help.
 *
 * Options and operands may come in any order; "--" ends the options. A value follows as "--name VALUE", "--name=VALUE"
 * or "-n VALUE", and a number also as "-n5". A word with a space before any "=" is an operand. Results borrow from argv
 * and from the tables. */
#pragma once

#include "base/error.h"
#include "base/str.h"

enum option_type {
    OPTION_FLAG,    /* --name */
    OPTION_TOGGLE,  /* --name or --no-name */
    OPTION_TEXT,    /* the last one wins */
    OPTION_LIST,    /* text, and every one counts */
    OPTION_INTEGER, /* within min and max, unless both are 0 */
    OPTION_NUMBER,
};

/* A table ends with a row that has no name. */
struct option_row {
    const char *name; /* without dashes */
    enum option_type type;
    const char *value; /* what --help calls it: "FILE" */
    const char *help;
    char letter;
    int64_t min, max;
};

struct option_use {
    const struct option_row *row;
    const char *text; /* NULL for a flag or toggle */
    int64_t integer;  /* for a flag or toggle, 1 or 0 */
    double number;
};

/* A parsed command line. Start from { 0 }. */
struct args {
    struct option_use *uses; /* in the order given */
    const char **operands;
    size_t n_uses, n_operands;
};

enum option_mode {
    OPTIONS_STRICT,
    OPTIONS_LEADING,      /* the first operand ends the options */
    OPTIONS_PASS_UNKNOWN, /* an unknown option is an operand */
};

/* Adds `words` to `args`. `tables` ends with NULL. */
bool args_parse(struct args *args, const struct option_row *const tables[], enum option_mode mode,
                const char *const words[], size_t n_words, struct error *err);
void args_free(struct args *args);

const struct option_use *args_find(const struct args *args, const char *name); /* its last use, or NULL */
bool args_flag(const struct args *args, const char *name);
const char *args_text(const struct args *args, const char *name); /* NULL if absent */
int64_t args_integer(const struct args *args, const char *name, int64_t absent);

/* Appends the table's lines of --help. */
void option_help(struct buf *out, const struct option_row *table);
