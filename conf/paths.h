/* paths.h: where a daemon keeps its files, and how clients find them. docs/settings.md gives the rules. */
#pragma once

#include <netinet/in.h>
#include <sys/un.h>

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

/* A copy with the home directory for a leading ~, which shells leave alone in quotes and after `=`. */
char *paths_expand(const char *path);
bool paths_starts_at_home(const char *path);

/* Refuses a path that is too long for a socket. */
bool paths_socket_address(struct sockaddr_un *address, const char *path, struct error *err);

union tcp_address {
    struct sockaddr_in6 v6;
    struct sockaddr_in v4;
    struct sockaddr any;
};

/* IPV4:PORT, [IPV6]:PORT, localhost:PORT, or PORT alone, which is on loopback. No name is looked up. */
bool paths_tcp_address(union tcp_address *address, const char *text, struct error *err);

#define TOKEN_FILE_MAX_BYTES 4096

/* Appends the token in the file, without what surrounds it. */
bool paths_read_token(struct buf *token, const char *path, struct error *err);
/* A token as a client may send it, straight from the file, without a BOM, blanks or quotes. */
struct str paths_trim_token(struct str text);
