#include "client/dsctl/gateway.h"

#include <errno.h>
#include <signal.h>
#include <string.h>

#include "client/dsctl/departure.h"
#include "client/dsctl/launch.h"
#include "client/dsctl/term.h"
#include "client/pidfile.h"

#define LISTEN_POLL_MS 20

static char *pid_file_of(const struct paths *paths)
{
    return xasprintf("%s.gateway", paths->socket);
}

static bool is_wanted(const struct gateway_config *gateway)
{
    return strcmp(gateway->start, "auto") == 0 ? gateway->listen != NULL : strcmp(gateway->start, "on") == 0;
}

/* It takes all of dsd's flags, and so arrives at the same settings. */
static bool spawn(struct launch *launch, const struct paths *paths, char *const dsd_argv[], struct error *err)
{
    char *pid_file = pid_file_of(paths), *log_file = xasprintf("%s/gateway.log", paths->state_dir);
    const char *own[] = { "dsd-gateway", "--socket", paths->socket, "--token-file", paths->token_file,
                          "--pid-file",  pid_file,   "--log-file",  log_file };
    size_t n = 0;

    while (dsd_argv[n])
        n++;
    char **argv = xcalloc(COUNT(own) + n, sizeof *argv);
    memcpy(argv, own, sizeof own);
    memcpy(argv + COUNT(own), dsd_argv + 1, n * sizeof *argv);
    bool ok = launch_start(launch, argv, err);
    free(argv);
    free(pid_file);
    free(log_file);
    return ok;
}

/* Even if ours has ended, one that was started at the same moment may hold the lock. */
static bool await_listening(struct launch *launch, const char *pid_file, pid_t *pid, struct buf *url, struct error *err)
{
    while (!(*pid = pidfile_holder(pid_file, url)) && !launch->ended)
        if (!launch_watch(launch, LISTEN_POLL_MS, err))
            return false;
    return *pid || launch_explain_failure(launch, err);
}

bool gateway_start(const struct config *config, char *const argv[], struct error *err)
{
    if (!is_wanted(&config->gateway))
        return true;
    char *pid_file = pid_file_of(&config->paths);
    struct launch launch = { 0 };
    struct buf url = { 0 };
    pid_t pid = pidfile_holder(pid_file, &url);
    bool ok = pid || (spawn(&launch, &config->paths, argv, err) && await_listening(&launch, pid_file, &pid, &url, err));

    if (ok) {
        launch_show_warnings(&launch);
        term_printf(stdout, "dsd-gateway %s on %s (pid %d); the API key is in %s\n",
                    launch.pid ? "is listening" : "was already listening", url.data, pid, config->paths.token_file);
    }
    launch_free(&launch);
    buf_free(&url);
    free(pid_file);
    return ok;
}

static bool terminate(pid_t pid, struct error *err)
{
    int watch = departure_watch(pid);
    bool asked = kill(pid, SIGTERM) == 0 || errno == ESRCH || error_errno(err, "cannot stop dsd-gateway (pid %d)", pid);

    return departure_await(watch, asked, err);
}

bool gateway_stop(const struct paths *paths, bool *found, struct error *err)
{
    char *pid_file = pid_file_of(paths);
    struct buf url = { 0 };
    pid_t pid = pidfile_holder(pid_file, &url);

    buf_free(&url);
    free(pid_file);
    *found = pid > 0;
    return !*found || terminate(pid, err);
}
