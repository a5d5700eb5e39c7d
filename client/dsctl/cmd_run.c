/* dsctl run: one request, streamed. */
#include "client/dsctl/answer.h"
#include "client/dsctl/command.h"
#include "client/dsctl/input.h"
#include "client/dsctl/interrupt.h"
#include "client/dsctl/report.h"
#include "client/dsctl/request.h"

static const struct option_row run_options[] = {
    { "json", OPTION_FLAG, .help = "print the whole result as JSON, when it is done" },
    { "stats", OPTION_FLAG, .help = "print token counts and rates on stderr" },
    { "quiet", OPTION_FLAG, .help = "do not show the reasoning", .letter = 'q' },
    { 0 },
};

static bool conclude(struct invocation *in, const struct answer *answer, struct error *err)
{
    const char *reason = answer_cut_off(answer->result);

    if (answer->hide_text)
        report_print_json(answer->result);
    if (args_flag(&in->args, "stats"))
        answer_print_stats(answer->result);
    if (!reason)
        return true;
    in->status = STATUS_CUT_OFF;
    return error_set(err, ERR_INTERNAL, "the answer was cut off: %s", reason);
}

static bool run(struct invocation *in, struct error *err)
{
    bool json =
        args_flag(&in->args, "json") || args_flag(&in->args, "logprobs") || args_find(&in->args, "top-logprobs");
    struct answer answer = { .hide_text = json, .hide_reasoning = json || args_flag(&in->args, "quiet") };
    json_object *request = input_request(&in->args, NEED_TURN, err);

    if (!request)
        return false;
    interrupt_catch(true);
    bool ok = answer_stream(&answer, &in->args, "dsctl-run", request, err);
    /* The two streams often end up in one place, where a message should not continue the answer's last line. */
    if (answer.line_open && !interrupt_signal() &&
        (!ok || answer_cut_off(answer.result) || args_flag(&in->args, "stats")))
        fputs("\n", stderr);
    ok = ok && conclude(in, &answer, err);
    answer_free(&answer);
    json_object_put(request);
    return ok;
}

const struct command cmd_run = {
    .name = "run",
    .operands = "[TEXT...]",
    .max_operands = SIZE_MAX,
    .summary = "ask the model one thing and stream its answer",
    .details = "Sends the text as a chat message and streams the answer to stdout, and the reasoning to stderr. It "
               "waits while the model loads or the queue is full. Ctrl-C, or closing its output, cancels the job.\n"
               "With no TEXT, it reads stdin. With both, the message is stdin, a blank line and TEXT; but a pipe that "
               "stays silent for 3 seconds is then ignored, with a warning, unless --stdin is given.",
    .options = { run_options, input_conversation_options, request_chat_options, input_single_options,
                 request_sampling_options, request_job_options },
    .run = run,
};
