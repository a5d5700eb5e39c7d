/* settings.h: the table of settings, and what reads values into it. Private to conf/ and packaging/manuals/. */
#pragma once

#include "conf/config.h"

enum setting_kind {
    SETTING_PATH,    /* const char *; `~` is the home directory */
    SETTING_MODEL,   /* const char *: a path, or a pulled model's name */
    SETTING_NAME,    /* const char *: safe in a file name */
    SETTING_ADDRESS, /* const char *, as address_of_tcp reads it */
    SETTING_LIST,    /* const char *: words, with LIST_SEPARATORS between them; "none" is empty */
    SETTING_NUMBERS, /* struct number_list: the same, of whole numbers; "auto" is empty */
    SETTING_PHRASES, /* const char *: a list with commas whose items may hold spaces, kept as it was given */
    SETTING_CHOICE,  /* const char *: one of `choices`, or if `max` is set, a number's digits */
    SETTING_SWITCH,  /* bool */
    SETTING_INT,     /* int64_t */
    SETTING_COUNT,   /* int64_t; may end in k or m, which are powers of 1024 */
    SETTING_SIZE,    /* int64_t, in bytes; may end in a unit */
    SETTING_REAL,    /* double */
};

struct setting {
    const char *key; /* NULL ends the table */
    enum setting_kind kind;
    size_t offset;      /* in struct config */
    const char *preset; /* parsed as any value is. "auto" lets a number be `automatic`. */
    const char *help;
    const char *group;   /* the heading that this row opens */
    const char *choices; /* "a|b|c" */
    double min, max;
    int automatic;
    bool live; /* a reload applies it; the others wait for a restart */
};

extern const struct setting settings[];
extern const struct setting gateway_flags[]; /* which are no keys, or not the same as the keys */
extern const struct setting plan_flags[];    /* which are no keys; a switch among them takes no value */

/* A flag that takes no value. */
struct action {
    const char *flag, *alias, *help; /* no flag ends the table */
    enum config_action action;
};

extern const struct action actions[];

/* Appends what the value may be: "PATH", or "a|b|c". */
void setting_describe(struct buf *out, const struct setting *setting);
bool setting_concerns_gateway(const struct setting *setting);
bool setting_takes_no_value(const struct setting *setting); /* as a flag */

/* Ignores case, and reads `_` as `-`. The error suggests the nearest key. */
const struct setting *setting_find(struct str key, struct error *err);
/* A relative path is taken from `base_dir`, unless that is NULL. */
bool setting_parse(struct config *config, const struct setting *setting, const char *text, const char *base_dir,
                   struct error *err);
/* Appends the value as setting_parse reads it. False if there is none. */
bool setting_format(struct buf *out, const struct config *config, const struct setting *setting);

/* For a setting that is `live`. Text is copied into the arena of `to`, where the old value stays valid. */
void setting_copy(struct config *to, const struct config *from, const struct setting *setting);

enum ini_mode {
    INI_STRICT,
    INI_TOLERANT, /* passes over bad lines: a slip in dsd.conf must not cut clients off from a running daemon */
};

/* Applies the file config->paths.config. */
bool settings_read_file(struct config *config, enum ini_mode mode, struct error *err);
