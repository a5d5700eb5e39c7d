#include "conf/paths.h"

#include <pwd.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "conf/address.h"
#include "conf/settings.h"

#define SOCKET_NAME "dsd.sock"

/* A base directory of the XDG specification. */
struct base {
    const char *variable, *under_home;
    const char *service_variable; /* in which systemd names a unit's own directory of this kind */
};

static const struct base config_base = { "XDG_CONFIG_HOME", ".config", "CONFIGURATION_DIRECTORY" },
                         state_base = { "XDG_STATE_HOME", ".local/state", "STATE_DIRECTORY" },
                         cache_base = { "XDG_CACHE_HOME", ".cache", "CACHE_DIRECTORY" };

static const char *variable(const char *name)
{
    const char *value = getenv(name);

    return value && *value ? value : NULL;
}

static const char *absolute_variable(const char *name)
{
    const char *value = getenv(name);

    return value && *value == '/' ? value : NULL;
}

const char *paths_home(void)
{
    static _Thread_local char strings[4096];
    const char *home = absolute_variable("HOME");
    struct passwd entry, *user = NULL;

    if (!home)
        getpwuid_r(geteuid(), &entry, strings, sizeof strings, &user);
    return user ? user->pw_dir : home;
}

bool paths_starts_at_home(const char *path)
{
    return path[0] == '~' && (path[1] == '/' || path[1] == '\0');
}

char *paths_expand(const char *path)
{
    return paths_starts_at_home(path) && paths_home() ? xasprintf("%s%s", paths_home(), path + 1) : xstrdup(path);
}

static const char *keep(struct paths *paths, char *text)
{
    const char *kept = arena_str(&paths->arena, str_of(text)).data;

    free(text);
    return kept;
}

static const char *join(struct paths *paths, const char *dir, const char *name)
{
    return keep(paths, xasprintf("%s/%s", dir, name));
}

/* This instance's directory in `parent`. */
static const char *own_dir(struct paths *paths, const char *parent)
{
    return paths->instance ? keep(paths, xasprintf("%s/dsd-%s", parent, paths->instance)) : join(paths, parent, "dsd");
}

/* The first of those that the variable lists, or NULL. A daemon that another service started inherits that one's. */
static const char *service_dir(struct paths *paths, const char *name)
{
    const char *dirs = absolute_variable(name), *pid = variable("SYSTEMD_EXEC_PID");

    if (!paths->for_daemon || !dirs || (pid && strtol(pid, NULL, 10) != getpid()))
        return NULL;
    return arena_str(&paths->arena, (struct str){ dirs, strcspn(dirs, ":") }).data;
}

/* A user without a home gets paths that cannot be created, and so an error only where one is needed. */
static const char *default_dir(struct paths *paths, const struct base *base)
{
    const char *parent = absolute_variable(base->variable), *home = paths_home();
    const char *given = service_dir(paths, base->service_variable);

    if (given)
        return given;
    return own_dir(paths, parent ? parent : join(paths, home ? home : "/dev/null/no-home", base->under_home));
}

/* Whoever can write there could put a socket of their own in the daemon's place, and collect the token. */
static bool check_private(const char *dir, struct error *err)
{
    struct stat status;

    if (stat(dir, &status) == 0 && (status.st_uid != geteuid() || status.st_mode & (S_IWGRP | S_IWOTH)))
        return error_set(err, ERR_INVALID, "%s: the socket's directory must be yours, and writable by nobody else",
                         dir);
    return true;
}

static bool choose_socket(struct paths *paths, const char *dir, struct error *err)
{
    paths->socket = join(paths, dir, SOCKET_NAME);
    return check_private(dir, err);
}

static const char *default_socket_dir(struct paths *paths)
{
    const char *runtime = absolute_variable("XDG_RUNTIME_DIR"), *given = service_dir(paths, "RUNTIME_DIRECTORY");

    if (given)
        return given;
    return runtime ? own_dir(paths, runtime) : default_dir(paths, &state_base);
}

static bool holds_socket(struct paths *paths, const char *dir)
{
    return access(join(paths, dir, SOCKET_NAME), F_OK) == 0;
}

/* A daemon that cron started has no XDG_RUNTIME_DIR, though the user's shell has.
 * Sets nothing if the usual socket serves. */
static bool search_socket(struct paths *paths, struct error *err)
{
    const char *fallback = default_dir(paths, &state_base), *system = own_dir(paths, "/run");

    if (holds_socket(paths, default_socket_dir(paths)))
        return true;
    if (holds_socket(paths, fallback))
        return choose_socket(paths, fallback, err);
    if (holds_socket(paths, system))
        paths->socket = join(paths, system, SOCKET_NAME);
    return true;
}

static void fill(struct paths *paths, const char **path, const char *value)
{
    if (!*path)
        *path = arena_str(&paths->arena, str_of(value)).data;
}

/* The variables speak of the unnamed daemon, so naming an instance overrides them. */
static void fill_from_variable(struct paths *paths, const char **path, const char *name)
{
    fill(paths, path, paths->instance ? NULL : variable(name));
}

bool paths_find_config(struct paths *paths, struct error *err)
{
    struct config scratch = { 0 };
    bool ok =
        !paths->instance || setting_parse(&scratch, setting_find(STR("instance"), err), paths->instance, NULL, err);

    config_free(&scratch);
    fill(paths, &paths->config, join(paths, default_dir(paths, &config_base), "dsd.conf"));
    return ok || error_prefix(err, "--instance");
}

bool paths_complete(struct paths *paths, struct error *err)
{
    struct sockaddr_un address;

    fill(paths, &paths->state_dir, default_dir(paths, &state_base));
    fill(paths, &paths->cache_dir, default_dir(paths, &cache_base));
    fill(paths, &paths->token_file, join(paths, paths->state_dir, "token"));
    paths->log_file = join(paths, paths->state_dir, "dsd.log");
    paths->old_log_file = join(paths, paths->state_dir, "dsd.log.1");
    fill_from_variable(paths, &paths->socket, "DSD_SOCKET");
    paths->token_file = keep(paths, paths_expand(paths->token_file));
    paths->socket = paths->socket ? keep(paths, paths_expand(paths->socket)) : NULL;
    return (paths->socket || choose_socket(paths, default_socket_dir(paths), err)) &&
           address_of_socket(&address, paths->socket, err);
}

static void fill_from_file(struct paths *paths)
{
    struct config file = { .paths.config = paths->config };
    struct error ignored;

    settings_read_file(&file, INI_TOLERANT, &ignored);
    fill(paths, &paths->instance, file.paths.instance);
    fill(paths, &paths->socket, file.paths.socket);
    fill(paths, &paths->state_dir, file.paths.state_dir);
    fill(paths, &paths->cache_dir, file.paths.cache_dir);
    config_free(&file);
}

bool paths_find(struct paths *paths, struct error *err)
{
    if (!paths_find_config(paths, err))
        return false;
    fill_from_variable(paths, &paths->socket, "DSD_SOCKET");
    fill_from_variable(paths, &paths->token_file, "DSD_TOKEN_FILE");
    fill_from_file(paths);
    return (paths->socket || search_socket(paths, err)) && paths_complete(paths, err);
}
