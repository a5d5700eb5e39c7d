/* dsctl reload: has the daemon read its settings again. */
#include "client/dsctl/command.h"
#include "client/dsctl/report.h"
#include "client/dsctl/table.h"

static void cell_keys(struct buf *cell, json_object *keys)
{
    for (size_t i = 0; i < json_count(keys); i++)
        buf_printf(cell, "%s%s", i ? ", " : "", json_text(json_item(keys, i), ""));
    buf_puts(cell, json_count(keys) ? "" : "none");
}

static void print_changes(json_object *result)
{
    static const struct column facts[] = {
        { "changed now", "applied", .format = cell_keys },
        { "at a restart", "postponed", .format = cell_keys },
        { 0 },
    };

    table_print_facts(facts, result);
}

static bool reload(struct invocation *in, struct error *err)
{
    return report_call("reload", NULL, &in->args, print_changes, err);
}

const struct command cmd_reload = {
    .name = "reload",
    .summary = "apply changes in dsd.conf without loading the model again",
    .details = "Has the daemon read dsd.conf again, as SIGHUP does, and says what changed and what needs a restart. If "
               "the file has a mistake, the old settings stay.",
    .options = { json_option },
    .run = reload,
};
