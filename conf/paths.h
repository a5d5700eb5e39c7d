/* paths.h: where a daemon keeps its files, and how clients find them. docs/settings.md gives the rules. */
#pragma once

#include "base/arena.h"
#include "base/error.h"

/* Start from { 0 }, set what flags gave, and complete it with one of the two calls below. Free `arena` afterwards, even
 * on failure. */
struct paths {
    struct arena arena;
    const char *instance; /* NULL: the unnamed one */
    const char *config;   /* dsd.conf; the default one need not exist */
    const char *socket;
    const char *state_dir, *cache_dir;
    const char *token_file;
    const char *log_file; /* when it is full it becomes `old_log_file`, and a new one begins */
    const char *old_log_file;
    bool for_daemon; /* whose defaults are the directories that systemd made for it, if it did */
};

/* For clients: flags, then DSD_SOCKET and DSD_TOKEN_FILE, then dsd.conf, then the first usual socket that exists.
 * If none does, `socket` is where a new daemon would listen. Creates nothing. */
bool paths_find(struct paths *paths, struct error *err);
/* For the daemon, whose settings are already in `paths`: fills in the defaults. Creates nothing. */
bool paths_complete(struct paths *paths, struct error *err);
/* Sets `config` alone, which has to be known before the settings are. */
bool paths_find_config(struct paths *paths, struct error *err);

/* NULL if the user has none. */
const char *paths_home(void);
/* A copy with the home directory for a leading ~, which shells leave alone in quotes and after `=`. */
char *paths_expand(const char *path);
bool paths_starts_at_home(const char *path);
