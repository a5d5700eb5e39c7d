/* dsctl restart: puts a new daemon in the place of the running one, if the new one's plan holds. */
#include "client/dsctl/command.h"
#include "client/dsctl/interrupt.h"
#include "client/dsctl/resident.h"
#include "client/dsctl/start.h"
#include "client/dsctl/term.h"

static bool examine(struct resident *old, struct dsd *dsd, struct error *err)
{
    json_object *status = link_call(dsd, "status", NULL, err);
    bool ok = status && (resident_read(old, dsd, status, err) ||
                         error_prefix(err, "only its own user, or systemctl, can restart this daemon"));

    json_object_put(status);
    if (ok && old->is_managed)
        return error_set(err, ERR_INVALID,
                         "systemd runs this daemon: change dsd.conf, try that with `dsd --plan`, and then use "
                         "`systemctl [--user] restart dsd`");
    return ok;
}

/* What no plan foresees, such as damaged weights, should not leave the user without a daemon. */
static bool go_back(const struct args *before, struct error *err)
{
    struct error again;

    term_notice("going back to the old flags");
    if (!start_daemon(before, &again))
        term_notice("%s", again.msg);
    return error_prefix(err, "the new flags failed");
}

static bool replace(const struct args *args, struct dsd *dsd, struct resident *old, struct error *err)
{
    const struct args before = resident_flags(old, args, 0), after = resident_flags(old, args, args->n_operands);

    if (old->visible_cards)
        setenv("CUDA_VISIBLE_DEVICES", old->visible_cards, false);
    if (!start_check(&after, err))
        return error_prefix(err, START_LEFT_RUNNING);
    if (!link_stop(dsd, err))
        return false;
    return start_daemon(&after, err) || (args->n_operands && !interrupt_signal() && go_back(&before, err));
}

static bool restart(struct invocation *in, struct error *err)
{
    struct resident old = { 0 };

    interrupt_catch(false);
    struct dsd *dsd = link_open(&in->args, "dsctl", err);
    if (!dsd)
        return err->code == ERR_UNAVAILABLE && start_daemon(&in->args, err);
    bool ok = examine(&old, dsd, err) && replace(&in->args, dsd, &old, err);
    dsd_close(dsd);
    arena_free(&old.arena);
    return ok;
}

const struct command cmd_restart = {
    .name = "restart",
    .operands = "[--model MODEL] [FLAG OF DSD...]",
    .max_operands = SIZE_MAX,
    .summary = "replace the daemon, once the new one's plan has been checked",
    .details = "Replaces the daemon by one that has the same flags and then these, and that reads dsd.conf again. The "
               "old one is stopped only if the settings, the model's headers and the memory plan hold. Should the new "
               "flags fail all the same, the old ones are started again. If no daemon runs, this starts one.",
    .mode = OPTIONS_PASS_UNKNOWN,
    .run = restart,
};
