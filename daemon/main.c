/* dsd: serves one model on a Unix socket. */
#include "base/file.h"
#include "base/log.h"
#include "base/logger.h"
#include "base/process.h"
#include "base/version.h"
#include "conf/hub.h"
#include "daemon/plan.h"
#include "daemon/server.h"
#include "daemon/setup.h"

enum { EXIT_BAD_SETTINGS = 2 };

static int fail(int status, const struct error *err)
{
    log_error("%s", err->msg);
    return status;
}

/* The exit status of an action that only prints. */
static int finish_printing(void)
{
    struct error err;

    if (fflush(stdout) == 0 && !ferror(stdout))
        return EXIT_SUCCESS;
    error_format_errno(&err, "standard output");
    return fail(EXIT_FAILURE, &err);
}

static int serve(struct server *server)
{
    const struct config *config = server->config;
    struct error err;

    if (!config->model) {
        log_error("no model: give --model FILE, or set model in %s", config->paths.config);
        return EXIT_BAD_SETTINGS;
    }
    process_prepare_to_serve();
    if (!service_open(&server->service, &err) || !file_make_dirs(config->paths.state_dir, 0700, &err))
        return fail(EXIT_FAILURE, &err);
    logger_start((struct log_file){ config->paths.log_file, config->paths.old_log_file, config->log_bytes });
    int status = server_run(server, &err) ? EXIT_SUCCESS : fail(EXIT_FAILURE, &err);
    logger_stop();
    return status;
}

static int check(const struct config *config)
{
    struct error err;
    char *path = NULL, *drafter = NULL;
    struct peers peers = { 0 };
    gid_t group;

    if (config->model && !hub_resolve(config->model, &path, &err))
        return fail(EXIT_FAILURE, &err);
    free(path);
    bool ok = peers_read(&peers, config->admit_users, &err) && peers_find_group(&group, config->socket_group, &err) &&
              setup_find_drafter(&drafter, config, &err);
    peers_free(&peers);
    free(drafter);
    if (!ok)
        return fail(EXIT_BAD_SETTINGS, &err);
    config_print(config, stdout);
    return finish_printing();
}

int main(int argc, char **argv)
{
    static struct config config;
    static struct server server;
    struct error err;

    if (!config_load(&config, argc - 1, argv + 1, &err))
        return fail(EXIT_BAD_SETTINGS, &err);
    switch (config.action) {
    case CONFIG_RUN:
        server = (struct server){ &config, argv + 1, .n_args = argc - 1 };
        return serve(&server);
    case CONFIG_CHECK:
        return check(&config);
    case CONFIG_PLAN:
        return plan_print(&config, &err) ? finish_printing() : fail(EXIT_FAILURE, &err);
    case CONFIG_HELP:
        config_print_help(stdout);
        break;
    case CONFIG_VERSION:
        puts("dsd " DSD_VERSION);
        break;
    }
    return finish_printing();
}
