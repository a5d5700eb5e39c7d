#include "client/dsctl/start.h"

#include <string.h>
#include <sys/stat.h>

#include "client/dsctl/gateway.h"
#include "client/dsctl/launch.h"
#include "client/dsctl/link.h"
#include "client/dsctl/term.h"
#include "conf/config.h"
#include "conf/hub.h"

#define LISTEN_POLL_MS 20

struct start {
    const struct args *args;
    char **argv; /* dsd's */
    struct config config;
    char *model_path; /* NULL if none was asked for */
    struct dsd *dsd;
    json_object *status;
    struct launch launch;
    struct progress bar;
};

/* ---- What is asked for */

char **start_argv(const struct args *args, int *argc)
{
    static const char *const shared_flags[] = { "--instance", "--socket" };
    const char **argv = xcalloc(1 + 2 * COUNT(shared_flags) + args->n_operands + 1, sizeof *argv);
    int n = 0;

    argv[n++] = "dsd";
    for (size_t i = 0; i < args->n_operands; i++)
        argv[n++] = args->operands[i];
    for (size_t i = 0; i < COUNT(shared_flags); i++) {
        if (args_text(args, shared_flags[i] + 2)) {
            argv[n++] = shared_flags[i];
            argv[n++] = args_text(args, shared_flags[i] + 2);
        }
    }
    *argc = n;
    return (char **)argv;
}

/* Reads the settings as dsd will, so that a mistake in them stops no running daemon. */
static bool read_settings(struct start *start, struct error *err)
{
    int argc;

    start->argv = start_argv(start->args, &argc);
    if (!config_load(&start->config, argc - 1, start->argv + 1, err))
        return false;
    if (start->config.action != CONFIG_RUN)
        return error_set(err, ERR_INVALID, "that flag starts no daemon; give it to dsd itself");
    return !start->config.model || hub_resolve(start->config.model, &start->model_path, err);
}

/* Any shard stands for the first. */
static bool stat_model(struct stat *file, const char *path)
{
    char *first = hub_shard(path, 0);
    bool found = stat(first, file) == 0 || stat(path, file) == 0;

    free(first);
    return found;
}

static bool serves_the_model(const struct start *start)
{
    struct stat asked, served;

    return !start->model_path ||
           (stat_model(&asked, start->model_path) && stat_model(&served, json_text(start->status, "model_path")) &&
            asked.st_dev == served.st_dev && asked.st_ino == served.st_ino);
}

static bool refuse_other_model(const struct start *start, struct error *err)
{
    return error_set(
        err, ERR_BUSY,
        "dsd is already running with another model, %s\n--replace stops it first, and --instance NAME runs "
        "a second one beside it",
        json_text(start->status, "model_path"));
}

/* ---- The daemon */

static void hang_up(struct start *start)
{
    dsd_close(start->dsd);
    json_object_put(start->status);
    start->dsd = NULL;
    start->status = NULL;
}

/* Leaves `dsd` NULL if no daemon answers, which is not a failure. With no token file, clients' rules find one. */
static bool greet(struct start *start, const char *token_file, struct error *err)
{
    const struct dsd_options options = {
        .instance = start->config.paths.instance,
        .socket = start->config.paths.socket,
        .token_file = token_file,
        .client = "dsctl",
    };

    start->dsd = link_connect(options, err);
    start->status = start->dsd ? link_call(start->dsd, "status", NULL, err) : NULL;
    if (start->status)
        return true;
    hang_up(start);
    return err->code == ERR_UNAVAILABLE;
}

/* A daemon that is already running may keep its token elsewhere than these settings say. */
static bool greet_existing(struct start *start, struct error *err)
{
    return greet(start, start->config.paths.token_file, err) ||
           (err->code == ERR_UNAUTHORIZED && greet(start, args_text(start->args, "token-file"), err));
}

static bool is_alive(json_object *status)
{
    return json_is(status, "state", "loading") || json_is(status, "state", "ready");
}

/* Leaves `dsd` set only if that daemon will do. */
static bool judge_existing(struct start *start, struct error *err)
{
    if (!start->dsd || (is_alive(start->status) && serves_the_model(start)))
        return true;
    if (is_alive(start->status)) {
        if (!args_flag(start->args, "replace"))
            return refuse_other_model(start, err);
        if (!start_check(start->args, err))
            return error_prefix(err, START_LEFT_RUNNING);
        term_notice("stopping the daemon that serves %s", json_text(start->status, "model_path"));
    }
    bool ok = link_stop(start->dsd, err);
    hang_up(start);
    return ok;
}

static bool launch(struct start *start, struct error *err)
{
    if (!start->model_path)
        return error_set(err, ERR_INVALID, "no model: give --model FILE, or set model in %s",
                         start->config.paths.config);
    if (!launch_start(&start->launch, start->argv, err))
        return false;
    /* Even if ours has ended, one that was started at the same moment may answer. */
    while (!start->dsd && !start->launch.ended)
        if (!launch_watch(&start->launch, LISTEN_POLL_MS, err) || !greet(start, start->config.paths.token_file, err))
            return false;
    if (!start->dsd)
        return launch_explain_failure(&start->launch, err);
    return serves_the_model(start) || refuse_other_model(start, err);
}

static bool await_ready(struct start *start, struct error *err)
{
    json_object_put(start->status);
    start->status = link_await_load(start->dsd, &start->bar, err);
    progress_clear(&start->bar);
    if (json_is(start->status, "state", "ready"))
        return true;
    if (!start->status && err->code != ERR_UNAVAILABLE) {
        term_notice("dsd goes on loading; `dsctl stop` ends it");
        return false;
    }
    hang_up(start);
    return start->launch.pid ? launch_explain_failure(&start->launch, err)
                             : error_set(err, ERR_INTERNAL, "dsd ended while it loaded; `dsctl logs` shows why");
}

static bool has_flags_beside_model(const struct args *args)
{
    for (size_t i = 0; i < args->n_operands; i++)
        if (strncmp(args->operands[i], "--", 2) == 0 && strncmp(args->operands[i], "--model", 7) != 0)
            return true;
    return false;
}

static void say_what_is_served(json_object *status, bool is_new)
{
    json_object *ranks = json_at(status, "ranks");

    term_printf(stdout, "dsd %s %s on %s", is_new ? "is serving" : "was already serving", json_text(status, "model"),
                json_text(json_item(ranks, 0), "device"));
    if (json_count(ranks) > 1)
        term_printf(stdout, " and %zu more", json_count(ranks) - 1);
    term_printf(stdout, " (pid %s)\n", json_text(status, "pid"));
}

static bool announce(struct start *start, struct error *err)
{
    bool is_new = start->launch.pid != 0;

    if (is_new && !launch_watch(&start->launch, 0, err))
        return false;
    launch_show_warnings(&start->launch);
    say_what_is_served(start->status, is_new);
    if (!is_new && has_flags_beside_model(start->args))
        term_notice("it keeps the settings that it has; `dsctl restart` changes them");
    return true;
}

bool start_check(const struct args *args, struct error *err)
{
    static char *const question[] = { "--plan", "--idle", NULL };
    int argc;
    char **argv = start_argv(args, &argc);

    argv = xreallocarray(argv, (size_t)argc + COUNT(question), sizeof *argv);
    memcpy(argv + argc, question, sizeof question);
    bool ok = launch_consult(argv, err);

    free(argv);
    return ok;
}

bool start_daemon(const struct args *args, struct error *err)
{
    struct start start = { .args = args };
    bool ok = read_settings(&start, err) && greet_existing(&start, err) && judge_existing(&start, err) &&
              (start.dsd || launch(&start, err)) && await_ready(&start, err) && announce(&start, err) &&
              gateway_start(&start.config, start.argv, err);
    hang_up(&start);
    launch_free(&start.launch);
    config_free(&start.config);
    free(start.model_path);
    free(start.argv);
    return ok;
}
