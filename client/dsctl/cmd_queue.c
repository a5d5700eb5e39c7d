/* dsctl queue: the jobs that run and wait, or those that have finished. */
#include "client/dsctl/command.h"
#include "client/dsctl/jobs.h"
#include "client/dsctl/report.h"

static const struct option_row queue_options[] = {
    { "recent", OPTION_FLAG, .help = "list the last thousand finished jobs, newest first" },
    { 0 },
};

static void print_unfinished(json_object *result)
{
    table_print(jobs_unfinished, json_at(result, "jobs"));
}

static void print_finished(json_object *result)
{
    table_print(jobs_finished, json_at(result, "jobs"));
}

static bool queue(struct invocation *in, struct error *err)
{
    bool recent = args_flag(&in->args, "recent");

    return report_call("queue", OBJECT({ "recent", J(recent) }), &in->args, recent ? print_finished : print_unfinished,
                       err);
}

const struct command cmd_queue = {
    .name = "queue",
    .summary = "list the jobs that run and wait",
    .details = "Lists your unfinished jobs, running ones first. PLACE is a slot, or a position in the queue. TOKENS "
               "is done/total of the prompt, and then prompt+output. WAIT estimates the time until a job starts.",
    .options = { queue_options, json_option },
    .run = queue,
};
