/* dsctl start: sees to it that a daemon serves the model. */
#include "client/dsctl/command.h"
#include "client/dsctl/interrupt.h"
#include "client/dsctl/start.h"

static const struct option_row start_options[] = {
    { "replace", OPTION_FLAG, .help = "first stop a daemon that serves another model" },
    { 0 },
};

static bool run_start(struct invocation *in, struct error *err)
{
    interrupt_catch(false);
    return start_daemon(&in->args, err);
}

const struct command cmd_start = {
    .name = "start",
    .operands = "[--model MODEL] [FLAG OF DSD...]",
    .max_operands = SIZE_MAX,
    .summary = "start the daemon in the background and wait until it is ready",
    .details = "Starts dsd in the background and waits until it is ready. Every flag of `dsd --help` is passed on. If "
               "a daemon already serves that model, it is left as it is; if it serves another, that is an error. "
               "With --listen or --gateway on, or those keys in dsd.conf, it starts dsd-gateway too.",
    .options = { start_options },
    .mode = OPTIONS_PASS_UNKNOWN,
    .run = run_start,
};
