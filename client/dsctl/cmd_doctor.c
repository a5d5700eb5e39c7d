/* dsctl doctor: looks for all that keeps a daemon from serving well, and says what to do. */
#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/version.h"
#include "client/dsctl/checkup.h"
#include "client/dsctl/command.h"
#include "client/dsctl/report.h"
#include "client/dsctl/resident.h"
#include "client/dsctl/start.h"
#include "client/dsctl/term.h"
#include "conf/config.h"
#include "conf/hub.h"
#include "conf/token_file.h"
#include "engine/model/model.h"

#define ADVICE_INDENT 19

struct doctor {
    struct checkup checkup;
    struct paths paths; /* as a client finds them */
    struct resident resident;
    json_object *status; /* NULL unless a daemon has let us in */
    struct args flags;   /* the daemon's, and then the user's */
    struct config config;
    struct appetite appetite;
};

/* ---- The daemon */

static void check_silence(struct doctor *d, const struct error *why)
{
    const char *socket = d->paths.socket;

    if (access(socket, W_OK) != 0 && errno == EACCES)
        checkup_fault(&d->checkup, VERDICT_PROBLEM, "have its owner add you to the socket's group, and log in again",
                      "this user may not open %s", socket);
    else if (why->code != ERR_UNAVAILABLE)
        checkup_fault(&d->checkup, VERDICT_PROBLEM, "see `dsctl logs` and `dsctl paths`", "%s", why->msg);
    else if (access(socket, F_OK) == 0)
        checkup_fault(&d->checkup, VERDICT_PROBLEM, "`dsctl logs` may show why it ended; `dsctl start` starts another",
                      "%s is there, but no daemon answers", socket);
    else
        checkup_fault(&d->checkup, VERDICT_WARNING, "start one with `dsctl start`", "no daemon listens at %s", socket);
}

static void check_answer(struct doctor *d)
{
    json_object *status = d->status;

    if (json_is(status, "state", "failed"))
        checkup_fault(&d->checkup, VERDICT_PROBLEM, "see `dsctl logs`, then `dsctl restart`",
                      "the daemon has failed: %s", json_text(status, "failure"));
    else if (!json_is(status, "version", DSD_VERSION))
        checkup_fault(&d->checkup, VERDICT_WARNING, "`dsctl restart` runs the one that is installed",
                      "the daemon is version %s, and dsctl is " DSD_VERSION, json_text(status, "version"));
    else
        checkup_pass(&d->checkup, "the daemon at %s is %s (pid %s)", d->paths.socket, json_text(status, "state"),
                     json_text(status, "pid"));
}

static void check_token(struct doctor *d, const struct error *refusal)
{
    const char *path = d->paths.token_file,
               *advice = "put a token from `dsctl token create` there, or name the daemon's own with --token-file";
    struct buf token = { 0 };
    struct error err;
    struct stat file;
    bool exists = stat(path, &file) == 0;

    d->checkup.check = "token";
    if (refusal || (exists && !token_file_read(&token, path, &err)))
        checkup_fault(&d->checkup, VERDICT_PROBLEM, advice, "%s", refusal ? refusal->msg : err.msg);
    else if (exists && file.st_mode & (S_IROTH | S_IWOTH))
        checkup_fault(&d->checkup, VERDICT_WARNING, "`chmod 600` it", "other users have access to %s", path);
    else if (exists)
        checkup_pass(&d->checkup, "%s %s", path, d->status ? "is accepted" : "holds one");
    else
        checkup_pass(&d->checkup, "%s", d->status ? "this user needs none" : "the first start will make one");
    buf_free(&token);
}

static void check_daemon(struct doctor *d, const struct args *args)
{
    struct error err, ignored;
    struct dsd *dsd = link_open(args, "dsctl", &err);

    d->status = dsd ? link_call(dsd, "status", NULL, &err) : NULL;
    bool is_refused = !d->status && err.code == ERR_UNAUTHORIZED;
    d->checkup.check = "socket";
    if (d->status)
        check_answer(d);
    else if (is_refused)
        checkup_pass(&d->checkup, "a daemon listens at %s", d->paths.socket);
    else
        check_silence(d, &err);
    check_token(d, is_refused ? &err : NULL);
    if (d->status && resident_read(&d->resident, dsd, d->status, &ignored))
        d->appetite.pid = d->resident.pid;
    dsd_close(dsd);
}

/* ---- What it runs, or would */

static bool check_settings(struct doctor *d)
{
    int argc;
    char **argv = start_argv(&d->flags, &argc);
    struct error err;
    bool ok = config_load(&d->config, argc - 1, argv + 1, &err) &&
              (d->config.action == CONFIG_RUN || error_set(&err, ERR_INVALID, "a flag that starts no daemon"));

    d->checkup.check = "settings";
    if (!ok)
        checkup_fault(&d->checkup, VERDICT_PROBLEM, "correct that; `dsd --help` lists the settings", "%s", err.msg);
    else
        checkup_pass(&d->checkup, "%s %s", d->config.paths.config,
                     access(d->config.paths.config, F_OK) == 0 ? "is valid" : "is absent, so the defaults apply");
    free(argv);
    return ok;
}

/* From their sizes, since a limit on the address space may forbid mapping them. */
static uint64_t bytes_of_shards(const char *path)
{
    uint64_t bytes = 0;

    for (unsigned i = 0; i < hub_shard_count(path); i++) {
        char *shard = hub_shard(path, i);
        struct stat file;

        bytes += stat(shard, &file) == 0 ? (uint64_t)file.st_size : 0;
        free(shard);
    }
    return bytes;
}

static void weigh_model(struct doctor *d, const char *path, bool has_card)
{
    struct findings findings = { 0 };
    struct gguf *file = gguf_open_within(path, (size_t)d->config.max_gguf_entries, &findings);
    struct model *model = file ? model_read(file, &findings) : NULL;

    d->appetite.mapped_bytes = bytes_of_shards(path);
    if (model) {
        const struct model_info *info = model_info(model);

        d->appetite.weight_bytes = has_card ? 0 : info->weight_bytes;
        d->appetite.locked_bytes = strcmp(d->config.engram, "lock") == 0 ? info->table.bytes : 0;
    }
    model_free(model);
    gguf_close(file);
    findings_free(&findings);
}

static void check_model(struct doctor *d, bool has_card)
{
    struct checkup *c = &d->checkup;
    struct error err;
    char *path = NULL;

    c->check = "model";
    if (!d->config.model)
        checkup_fault(c, VERDICT_WARNING, "set model in dsd.conf, or give --model", "none is set");
    else if (!hub_resolve(d->config.model, &path, &err))
        checkup_fault(c, VERDICT_PROBLEM, "correct the name; `dsctl models` lists the downloads", "%s", err.msg);
    else if (!start_check(&d->flags, &err))
        checkup_fault(c, VERDICT_PROBLEM, "`dsctl inspect` lists a file's faults, and `dsd --plan` shows what fits",
                      "%s", err.msg);
    else
        checkup_pass(c, "%s has sound headers, and fits this machine", path);
    if (path)
        weigh_model(d, path, has_card);
    free(path);
}

/* Returns whether the model runs on a card, or is likely to. */
static bool check_cards(struct doctor *d)
{
    const char *device = json_text(json_item(json_at(d->status, "ranks"), 0), "device");
    bool has_card = checkup_driver(&d->checkup, d->config.device),
         is_passed_over = has_card && strncmp(device, "cpu", 3) == 0;

    if (is_passed_over)
        checkup_fault(&d->checkup, VERDICT_WARNING,
                      "`dsctl logs` shows why; a build that was made without nvcc cannot use it",
                      "the daemon runs on the CPU all the same");
    return has_card && !is_passed_over;
}

static void check_machine(struct doctor *d)
{
    const struct config *config = &d->config;
    int64_t unused_budget = config->cache_disk_bytes - json_int(d->status, "cache.disk_bytes");

    check_model(d, check_cards(d));
    checkup_memory(&d->checkup, d->appetite);
    checkup_directory(&d->checkup, config->paths.state_dir, "state-dir", 2 * (uint64_t)config->log_bytes);
    if (config->cache_disk_bytes)
        checkup_directory(&d->checkup, config->paths.cache_dir, "cache-dir", (uint64_t)MAX(unused_budget, 0));
}

/* ---- The command */

static void examine(struct doctor *d, const struct args *args)
{
    check_daemon(d, args);
    d->flags = resident_flags(&d->resident, args, args->n_operands);
    d->checkup.check = "settings";
    if (d->status && (!d->appetite.pid || d->resident.has_own_dirs))
        checkup_pass(&d->checkup, "they belong to the daemon's own user, whose `dsd --plan` checks them");
    else if (check_settings(d))
        check_machine(d);
}

static void print_findings(json_object *report)
{
    json_object *findings = json_at(report, "findings");

    for (size_t i = 0; i < json_count(findings); i++) {
        json_object *row = json_item(findings, i);

        term_printf(stdout, "%-9s%-10s%s\n", json_text(row, "verdict"), json_text(row, "check"),
                    json_text(row, "finding"));
        if (json_at(row, "advice"))
            term_printf(stdout, "%*sTo do: %s.\n", ADVICE_INDENT, "", json_text(row, "advice"));
    }
}

static bool conclude(const struct checkup *checkup, const struct args *args, struct error *err)
{
    size_t n = checkup->n_problems;

    report_print(OBJECT({ "healthy", J((bool)!n) }, { "findings", J(checkup->findings) }), args, print_findings);
    return !n || error_set(err, ERR_INTERNAL, "%zu problem%s", n, n == 1 ? "" : "s");
}

static bool doctor(struct invocation *in, struct error *err)
{
    struct doctor d = { .checkup = { "", "socket", json_object_new_array() } };

    if (link_paths(&d.paths, &in->args, err))
        examine(&d, &in->args);
    else
        checkup_fault(&d.checkup, VERDICT_PROBLEM, "correct that, or name another --socket", "%s", err->msg);
    bool ok = conclude(&d.checkup, &in->args, err);
    json_object_put(d.checkup.findings);
    json_object_put(d.status);
    config_free(&d.config);
    arena_free(&d.resident.arena);
    arena_free(&d.paths.arena);
    return ok;
}

const struct command cmd_doctor = {
    .name = "doctor",
    .operands = "[--model MODEL] [FLAG OF DSD...]",
    .max_operands = SIZE_MAX,
    .summary = "look for what is wrong, and say what to do about it",
    .details = "Checks the socket, token, settings, driver, model, memory limits and disks, and says what to do about "
               "each finding. It goes by dsd.conf, the running daemon's flags, and then these. It changes nothing. The "
               "exit status is 1 if there is a problem, and 0 if there are warnings at most.",
    .options = { json_option },
    .mode = OPTIONS_PASS_UNKNOWN,
    .run = doctor,
};
