/* dsctl status: what the daemon serves, and how it is doing. */
#include "client/dsctl/command.h"
#include "client/dsctl/link.h"
#include "client/dsctl/report.h"
#include "client/dsctl/table.h"

static void cell_state(struct buf *cell, json_object *status)
{
    buf_puts(cell, json_text(status, "state"));
    if (json_is(status, "state", "loading") && json_int(status, "load.total_bytes"))
        buf_printf(cell, ", %s of %s", json_size(status, "load.done_bytes").text,
                   json_size(status, "load.total_bytes").text);
}

static void cell_daemon(struct buf *cell, json_object *status)
{
    buf_printf(cell, "dsd %s, pid %s, up %s", json_text(status, "version"), json_text(status, "pid"),
               duration_text(json_number(status, "uptime_ms")).text);
}

static void cell_ranks(struct buf *cell, json_object *ranks)
{
    for (size_t i = 0; i < json_count(ranks); i++)
        buf_printf(cell, "%s%s, %s of weights", i ? "; " : "", json_text(json_item(ranks, i), "device"),
                   json_size(json_item(ranks, i), "weight_bytes").text);
}

static void cell_capabilities(struct buf *cell, json_object *capabilities)
{
    json_object_object_foreach (capabilities, name, present)
        if (json_object_get_boolean(present))
            buf_printf(cell, "%s%s", cell->len ? ", " : "", name);
}

static void cell_pairs(struct buf *cell, json_object *object)
{
    json_object_object_foreach (object, name, value)
        if (value)
            buf_printf(cell, "%s%s %s", cell->len ? ", " : "", name, json_text(value, ""));
}

static void cell_cache(struct buf *cell, json_object *cache)
{
    buf_printf(cell, "%s; memory %s of %s, disk %s of %s", json_text(cache, "checkpoints"),
               json_size(cache, "memory_bytes").text, json_size(cache, "memory_budget_bytes").text,
               json_size(cache, "disk_bytes").text, json_size(cache, "disk_budget_bytes").text);
}

static void cell_engram(struct buf *cell, json_object *engram)
{
    if (json_int(engram, "bytes"))
        buf_printf(cell, "%s, %.0f%% in memory", json_size(engram, "bytes").text,
                   100 * json_number(engram, "resident_share"));
}

static void cell_experts(struct buf *cell, json_object *experts)
{
    if (json_int(experts, "layers"))
        buf_printf(cell, "%s of %s layers in RAM", json_size(experts, "host_bytes").text, json_text(experts, "layers"));
    if (json_int(experts, "cache_bytes"))
        buf_printf(cell, "; a cache of %s", json_size(experts, "cache_bytes").text);
    if (json_int(experts, "cache_bytes") && json_at(experts, "hit_rate"))
        buf_printf(cell, " has served %.0f%% of reads", 100 * json_number(experts, "hit_rate"));
}

static const struct column facts[] = {
    { "state", "", .format = cell_state },
    { "failure", .path = "failure" },
    { "daemon", "", .format = cell_daemon },
    { "model", .path = "model" },
    { "file", .path = "model_path" },
    { "architecture", .path = "architecture" },
    { "capabilities", "capabilities", .format = cell_capabilities },
    { "devices", "ranks", .format = cell_ranks },
    { "experts", "experts", .format = cell_experts },
    { "Engram", "engram", .format = cell_engram },
    { "settings", "settings", .format = cell_pairs },
    { "context", .path = "context" },
    { "slots", .path = "slots" },
    { "jobs", "jobs", .format = cell_pairs },
    { "checkpoints", "cache", .format = cell_cache },
    { 0 },
};

static void print_status(json_object *status)
{
    table_print_facts(facts, status);
}

static bool status(struct invocation *in, struct error *err)
{
    json_object *result = link_ask(&in->args, "status", NULL, err);
    bool has_failed = json_is(result, "state", "failed");

    if (!result)
        return false;
    report_print(result, &in->args, print_status);
    return !has_failed || error_set(err, ERR_INTERNAL, "the daemon has failed");
}

const struct command cmd_status = {
    .name = "status",
    .summary = "show the daemon's state, model and devices",
    .options = { json_option },
    .run = status,
};
