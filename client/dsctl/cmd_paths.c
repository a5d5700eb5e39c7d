/* dsctl paths: where dsctl looks for the daemon and its files. */
#include "client/dsctl/command.h"
#include "client/dsctl/link.h"
#include "client/dsctl/report.h"
#include "client/dsctl/table.h"
#include "conf/hub.h"

static const struct column facts[] = {
    { "instance", .path = "instance" }, { "socket", .path = "socket" },   { "token file", .path = "token_file" },
    { "config", .path = "config" },     { "state", .path = "state_dir" }, { "cache", .path = "cache_dir" },
    { "log", .path = "log_file" },      { "models", .path = "hub_dir" },  { 0 },
};

static json_object *describe(const struct paths *paths)
{
    char *hub = hub_cache();
    json_object *report = OBJECT({ "instance", J(paths->instance) }, { "socket", J(paths->socket) },
                                 { "token_file", J(paths->token_file) }, { "config", J(paths->config) },
                                 { "state_dir", J(paths->state_dir) }, { "cache_dir", J(paths->cache_dir) },
                                 { "log_file", J(paths->log_file) }, { "hub_dir", J(hub) });

    free(hub);
    return report;
}

static void print_paths(json_object *report)
{
    table_print_facts(facts, report);
}

static bool show_paths(struct invocation *in, struct error *err)
{
    struct paths paths;
    bool ok = link_paths(&paths, &in->args, err);

    if (ok)
        report_print(describe(&paths), &in->args, print_paths);
    arena_free(&paths.arena);
    return ok;
}

const struct command cmd_paths = {
    .name = "paths",
    .summary = "show where the socket, token, settings, cache and log are",
    .options = { json_option },
    .run = show_paths,
};
