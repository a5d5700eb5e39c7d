/* dsctl cache: see and steer the checkpoints. */
#include <inttypes.h>

#include "client/dsctl/answer.h"
#include "client/dsctl/command.h"
#include "client/dsctl/input.h"
#include "client/dsctl/interrupt.h"
#include "client/dsctl/report.h"
#include "client/dsctl/request.h"
#include "client/dsctl/table.h"
#include "client/dsctl/term.h"

/* ---- list */

static void cell_notes(struct buf *cell, json_object *entry)
{
    static const char *const marks[] = { "pinned", "partial" };

    for (size_t i = 0; i < COUNT(marks); i++)
        if (json_int(entry, marks[i]))
            buf_printf(cell, "%s%s", cell->len ? "," : "", marks[i]);
    if (json_at(entry, "stale"))
        buf_printf(cell, "%s%s", cell->len ? "," : "", json_text(entry, "stale"));
}

static const struct column entry_columns[] = {
    { "ID", .path = "id" },
    { "CLIENT", "client", .elastic = true },
    { "TOKENS", "tokens", .right = true },
    { "SIZE", "bytes", cell_size, .right = true },
    { "TIER", .path = "tier" },
    { "HITS", "hits", .right = true },
    { "AGE", "age_ms", cell_duration, .right = true },
    { "NOTES", "", cell_notes, .elastic = true },
    { 0 },
};

static void print_entries(json_object *result)
{
    table_print(entry_columns, json_at(result, "entries"));
}

static bool list(struct invocation *in, struct error *err)
{
    return report_call("cache.list", NULL, &in->args, print_entries, err);
}

const struct command cmd_cache_list = {
    .name = "cache list",
    .summary = "list checkpoints, most recently used first",
    .options = { json_option },
    .run = list,
};

/* ---- pin, unpin, drop */

static const struct option_row all_option[] = {
    { "all", OPTION_FLAG, .help = "every checkpoint; `drop` spares pinned ones" },
    { 0 },
};

/* With no id, to all. */
static bool apply_to(struct dsd *dsd, const char *method, const char *id, int64_t *count, struct error *err)
{
    json_object *params = id ? OBJECT({ "id", J(id) }) : OBJECT({ "all", J((bool)true) });
    json_object *result = link_call(dsd, method, params, err);
    bool ok = result != NULL;

    *count += json_int(result, "count");
    json_object_put(result);
    json_object_put(params);
    return ok;
}

static bool apply(const struct args *args, const char *method, const char *done, struct error *err)
{
    int64_t count = 0;

    if (args_flag(args, "all") == (args->n_operands > 0))
        return error_set(err, ERR_INVALID, "give either ids from `dsctl cache list`, or --all");
    struct dsd *dsd = link_open(args, "dsctl", err);
    bool ok = dsd && (args->n_operands || apply_to(dsd, method, NULL, &count, err));
    for (size_t i = 0; ok && i < args->n_operands; i++)
        ok = apply_to(dsd, method, args->operands[i], &count, err);
    dsd_close(dsd);
    if ((ok || count) && args_flag(args, "json"))
        printf("{\"count\":%" PRId64 "}\n", count);
    else if (ok || count)
        printf("%s %" PRId64 " checkpoint%s\n", done, count, count == 1 ? "" : "s");
    return ok;
}

static bool pin(struct invocation *in, struct error *err)
{
    return apply(&in->args, "cache.pin", "pinned", err);
}

static bool unpin(struct invocation *in, struct error *err)
{
    return apply(&in->args, "cache.unpin", "unpinned", err);
}

static bool drop(struct invocation *in, struct error *err)
{
    return apply(&in->args, "cache.drop", "dropped", err);
}

#define BY_ID .operands = "ID...", .max_operands = SIZE_MAX, .options = { all_option, json_option }

const struct command cmd_cache_pin = { "cache pin", BY_ID, .summary = "keep checkpoints from eviction", .run = pin };
const struct command cmd_cache_unpin = { "cache unpin", BY_ID, .summary = "let them be evicted again", .run = unpin };
const struct command cmd_cache_drop = { "cache drop", BY_ID, .summary = "delete checkpoints", .run = drop };

/* ---- warm */

static const struct option_row warm_options[] = {
    { "pin", OPTION_FLAG, .help = "pin the checkpoint" },
    { "id", OPTION_TEXT, "ID", .help = "compute this checkpoint again, such as a stale one" },
    { "json", OPTION_FLAG, .help = "print the whole result as JSON" },
    { 0 },
};

/* A saved chat also holds options for sampling, which would be refused here. */
static void drop_sampling(json_object *request)
{
    for (const struct option_row *row = request_sampling_options; row->name; row++)
        json_object_object_del(request, request_key(row).text);
}

static bool check_id_is_the_only_input(const struct args *args, struct error *err)
{
    const struct option_row *const tables[] = { input_conversation_options, request_chat_options,
                                                input_single_options };

    for (size_t i = 0; i < COUNT(tables); i++)
        for (const struct option_row *row = tables[i]; row->name; row++)
            if (args_find(args, row->name))
                return error_set(err, ERR_INVALID, "give --id or --%s, not both", row->name);
    return !args->n_operands || error_set(err, ERR_INVALID, "give --id or a text, not both");
}

static json_object *warm_request(const struct args *args, struct error *err)
{
    const char *id = args_text(args, "id");

    if (id && !check_id_is_the_only_input(args, err))
        return NULL;
    json_object *request = id ? input_conversation(args, err) : input_request(args, NEED_ANYTHING, err);
    if (!request)
        return NULL;
    drop_sampling(request);
    json_set_text(request, "id", id);
    json_set_bool(request, "pin", args_flag(args, "pin"));
    return request;
}

static bool report_warmed(struct invocation *in, json_object *result, struct error *err)
{
    if (args_flag(&in->args, "json"))
        report_print_json(result);
    else if (json_at(result, "id"))
        term_printf(stdout, "%s\n", json_text(result, "id"));
    if (json_at(result, "id"))
        return true;
    const char *reason = answer_cut_off(result);
    in->status = reason ? STATUS_CUT_OFF : STATUS_FAILED;
    return error_set(err, ERR_INTERNAL, "no checkpoint was kept: %s", reason ? reason : "the cache has no room for it");
}

static bool warm(struct invocation *in, struct error *err)
{
    struct progress bar = { 0 };
    json_object *request = warm_request(&in->args, err);

    if (!request)
        return false;
    interrupt_catch(false);
    struct dsd *dsd = link_open(&in->args, "dsctl", err);
    json_object *result = dsd ? link_queue_job(dsd, "cache.warm", request, &bar, err) : NULL;
    progress_clear(&bar);
    bool ok = result && report_warmed(in, result, err);
    dsd_close(dsd);
    json_object_put(result);
    json_object_put(request);
    return ok;
}

const struct command cmd_cache_warm = {
    .name = "cache warm",
    .operands = "[TEXT...]",
    .max_operands = SIZE_MAX,
    .summary = "compute a prompt's checkpoint ahead of need",
    .details = "Computes a checkpoint for a prompt, which is given as to `dsctl run`, and prints its id. With only "
               "--system or --system-file, it serves every conversation that starts with that message.",
    .options = { warm_options, input_conversation_options, request_chat_options, input_single_options,
                 request_job_options },
    .run = warm,
};
