/* dsctl cancel: ends jobs by number. */
#include <errno.h>

#include "client/dsctl/command.h"
#include "client/dsctl/link.h"
#include "client/dsctl/report.h"

static bool parse_jobs(json_object *jobs, const struct args *args, struct error *err)
{
    for (size_t i = 0; i < args->n_operands; i++) {
        char *end;

        errno = 0;
        int64_t job = strtoll(args->operands[i], &end, 10);
        if (errno || *end || job < 1)
            return error_set(err, ERR_INVALID, "\"%s\" is not a job number from `dsctl queue`", args->operands[i]);
        json_append(jobs, J(job));
    }
    return true;
}

/* Reports the job as `cancelled` or `not_found`. One that has just ended must not spare those after it. */
static bool cancel_job(struct dsd *dsd, json_object *job, json_object *report, struct error *err)
{
    json_object *params = OBJECT({ "job", J(job) }), *result = link_call(dsd, "cancel", params, err);
    bool answered = result || err->code == ERR_NOT_FOUND;

    if (answered)
        json_append(json_at(report, result ? "cancelled" : "not_found"), J(job));
    json_object_put(result);
    json_object_put(params);
    return answered;
}

static bool cancel(struct invocation *in, struct error *err)
{
    json_object *jobs = json_object_new_array(), *missing = json_object_new_array();
    json_object *report = OBJECT({ "cancelled", json_object_new_array() }, { "not_found", missing });
    struct dsd *dsd = parse_jobs(jobs, &in->args, err) ? link_open(&in->args, "dsctl", err) : NULL;
    bool ok = dsd != NULL;

    for (size_t i = 0; ok && i < json_count(jobs); i++)
        ok = cancel_job(dsd, json_item(jobs, i), report, err);
    if (ok && args_flag(&in->args, "json"))
        report_print_json(report);
    if (ok && json_count(missing)) {
        struct str list = json_spell(missing);

        ok = error_set(err, ERR_NOT_FOUND, "no unfinished job %.*s", (int)list.len - 2, list.data + 1);
    }
    dsd_close(dsd);
    json_object_put(jobs);
    json_object_put(report);
    return ok;
}

const struct command cmd_cancel = {
    .name = "cancel",
    .operands = "JOB...",
    .min_operands = 1,
    .max_operands = SIZE_MAX,
    .summary = "cancel jobs, by the numbers that `queue` shows",
    .options = { json_option },
    .run = cancel,
};
