/* dsctl batch: many requests, from and to JSON Lines, with enough in flight for the daemon to batch them. */
#include "base/clock.h"
#include "client/dsctl/answer.h"
#include "client/dsctl/command.h"
#include "client/dsctl/interrupt.h"
#include "client/dsctl/ledger.h"
#include "client/dsctl/request.h"
#include "client/dsctl/term.h"
#include "client/dsctl/userfile.h"
#include "libproto/code.h"

#define INPUT_MAX_BYTES ((size_t)INT32_MAX)
#define MAX_JOBS 1024
#define JOBS_PER_SLOT 2 /* so that one is always ready when another ends */
#define RETRY_MS 250

static const struct option_row batch_options[] = {
    { "output", OPTION_TEXT, "FILE", .help = "append here, and skip the ids that it has answers for", .letter = 'o' },
    { "jobs", OPTION_INTEGER, "N", "how many to keep in flight (twice the slots)", 'j', .min = 1, .max = MAX_JOBS },
    { 0 },
};

struct task {
    size_t line;
    json_object *id, *request;
    uint32_t call; /* 0 until it is sent, and again after a full queue refused it */
};

struct batch {
    struct dsd *dsd;
    struct ledger ledger;
    json_object *defaults;
    struct str unread;
    size_t line;
    struct map ids; /* of the input so far -> their line */
    struct arena arena;
    struct task tasks[MAX_JOBS];
    size_t n_tasks, max_tasks;
    double resume_ms; /* nothing is sent before this */
    size_t n_requests, n_skipped, n_answered, n_failed;
    struct progress bar;
};

static void task_free(struct task *task)
{
    json_object_put(task->id);
    json_object_put(task->request);
}

static void make_way_for_output(struct batch *batch)
{
    if (!batch->ledger.name && term_can_draw(stdout))
        progress_clear(&batch->bar);
}

static bool record_failure(struct batch *batch, const struct task *task, const char *code, const char *message,
                           struct error *err)
{
    batch->n_failed++;
    make_way_for_output(batch);
    return ledger_add_error(&batch->ledger, task->id, task->line, code, message, err);
}

/* ---- Reading */

static size_t count_requests(struct str text)
{
    size_t n = 0;

    for (struct str line; userfile_line(&text, &line);)
        n += userfile_trim(line).len > 0;
    return n;
}

static bool claim_id(struct batch *batch, struct task *task, struct error *err)
{
    json_object *id = json_at(task->request, "id");

    if (!json_object_is_type(id, json_type_string) && !json_object_is_type(id, json_type_int))
        return error_set(err, ERR_INVALID, "line %zu is not an object whose \"id\" is text or an integer", task->line);
    const size_t *earlier = map_get(&batch->ids, json_spell(id));
    if (earlier)
        return error_set(err, ERR_INVALID, "line %zu repeats the id of line %zu", task->line, *earlier);
    map_put(&batch->ids, arena_str(&batch->arena, json_spell(id)),
            arena_copy(&batch->arena, &task->line, 1, sizeof task->line));
    task->id = json_object_get(id);
    json_object_object_del(task->request, "id");
    return true;
}

static bool read_task(struct batch *batch, struct str line, struct error *err)
{
    struct error fault;
    struct task task = { .line = batch->line, .request = userfile_parse(line, batch->line, &fault) };
    bool ok = true;

    if (!task.request || !claim_id(batch, &task, &fault)) {
        ok = record_failure(batch, &task, code_name(fault.code), fault.msg, err);
    } else if (ledger_has(&batch->ledger, task.id)) {
        batch->n_skipped++;
    } else {
        request_add_missing(task.request, batch->defaults);
        request_spell_json(task.request);
        batch->tasks[batch->n_tasks++] = task;
        return true;
    }
    task_free(&task);
    return ok;
}

static bool read_tasks(struct batch *batch, struct error *err)
{
    for (struct str line; batch->n_tasks < batch->max_tasks && userfile_line(&batch->unread, &line);) {
        batch->line++;
        if (userfile_trim(line).len && !read_task(batch, line, err))
            return false;
    }
    return true;
}

/* ---- Sending and receiving */

static void retire(struct batch *batch, struct task *task)
{
    task_free(task);
    *task = batch->tasks[--batch->n_tasks];
}

/* A fault of the request is that line's alone. Any other ends the batch, and the line runs when it is resumed. */
static bool settle_refusal(struct batch *batch, struct task *task, const struct error *fault, struct error *err)
{
    if (fault->code == ERR_BUSY) {
        task->call = 0;
        batch->resume_ms = clock_ms() + RETRY_MS;
        return true;
    }
    if (fault->code == ERR_UNAVAILABLE || fault->code == ERR_UNAUTHORIZED || interrupt_signal()) {
        *err = *fault;
        return false;
    }
    bool ok = record_failure(batch, task, code_name(fault->code), fault->msg, err);
    retire(batch, task);
    return ok;
}

static bool settle_result(struct batch *batch, struct task *task, json_object *result, struct error *err)
{
    const char *reason = json_is(result, "finish", "length") ? NULL : answer_cut_off(result);

    make_way_for_output(batch);
    bool ok = reason ? record_failure(batch, task, json_text(result, "finish"), reason, err)
                     : ledger_add_result(&batch->ledger, task->id, result, err);

    batch->n_answered += ok && !reason;
    batch->resume_ms = 0; /* it has left room in the queue */
    retire(batch, task);
    return ok;
}

static bool send_tasks(struct batch *batch, struct error *err)
{
    for (size_t i = 0; i < batch->n_tasks && clock_ms() >= batch->resume_ms;) {
        struct task *task = &batch->tasks[i];
        struct error fault;

        if (task->call || link_send(batch->dsd, "generate", task->request, &task->call, &fault))
            i++;
        else if (!settle_refusal(batch, task, &fault, err))
            return false;
    }
    return true;
}

static bool receive(struct batch *batch, struct error *err)
{
    const struct dsd_message *message;
    struct task *task = batch->tasks, *end = batch->tasks + batch->n_tasks;
    struct error fault;

    if (!link_receive(batch->dsd, &message, RETRY_MS, err))
        return false;
    if (!message || message->kind != DSD_RESPONSE)
        return true;
    while (task != end && task->call != message->id)
        task++;
    if (task == end)
        return true;
    if (message->body)
        return settle_result(batch, task, message->body, err);
    error_from_dsd(&fault, message->error);
    return settle_refusal(batch, task, &fault, err);
}

static bool work(struct batch *batch, struct error *err)
{
    while (batch->unread.len || batch->n_tasks) {
        if (!read_tasks(batch, err) || !send_tasks(batch, err))
            return false;
        progress_show(&batch->bar, batch->resume_ms > 0 ? "batch (the queue is full)" : "batch",
                      batch->n_skipped + batch->n_answered + batch->n_failed, batch->n_requests, PROGRESS_ITEMS);
        if (batch->n_tasks && !receive(batch, err))
            return false;
    }
    return true;
}

/* ---- The command */

static bool choose_width(struct batch *batch, const struct args *args, struct error *err)
{
    json_object *status = link_await_load(batch->dsd, &batch->bar, err);

    if (!status)
        return false;
    batch->max_tasks =
        (size_t)args_integer(args, "jobs", CLAMP(JOBS_PER_SLOT * json_int(status, "slots"), 1, MAX_JOBS));
    json_object_put(status);
    return true;
}

static bool run_requests(struct batch *batch, const struct args *args, struct error *err)
{
    bool ok = ledger_open(&batch->ledger, args_text(args, "output"), err);

    if (ok) {
        interrupt_catch(!batch->ledger.name);
        ok = choose_width(batch, args, err) && work(batch, err);
        progress_clear(&batch->bar);
        term_notice("%zu of %zu answered now and %zu before; %zu failed", batch->n_answered, batch->n_requests,
                    batch->n_skipped, batch->n_failed);
    }
    ledger_close(&batch->ledger);
    return ok && (!batch->n_failed || error_set(err, ERR_INVALID, "the output has an error line for each failure"));
}

static void batch_free(struct batch *batch)
{
    while (batch->n_tasks)
        retire(batch, batch->tasks);
    dsd_close(batch->dsd);
    json_object_put(batch->defaults);
    map_free(&batch->ids);
    arena_free(&batch->arena);
}

static bool run_batch(struct invocation *in, struct error *err)
{
    struct batch batch = { .defaults = json_object_new_object() };
    struct buf input = { 0 };

    json_set_text(batch.defaults, "priority", "background");
    request_apply_options(batch.defaults, &in->args);
    bool ok = userfile_bytes(&input, in->args.n_operands ? in->args.operands[0] : "-", INPUT_MAX_BYTES, err) &&
              (batch.dsd = link_open(&in->args, "dsctl-batch", err));
    batch.unread = buf_str(&input);
    batch.n_requests = count_requests(batch.unread);
    ok = ok && run_requests(&batch, &in->args, err);
    batch_free(&batch);
    buf_free(&input);
    return ok;
}

const struct command cmd_batch = {
    .name = "batch",
    .operands = "[FILE]",
    .max_operands = 1,
    .summary = "answer a file of JSON Lines in the background, resumably",
    .details = "Answers each line of FILE, or of stdin, at background priority. A line is an \"id\" and the parameters "
               "of a request, such as {\"id\":1,\"messages\":[{\"role\":\"user\",\"content\":\"Hi\"}]}; options "
               "supply those that it lacks. Results come as they finish, one line for each, with its id.\n"
               "A bad line gives a line with \"error\", and the rest go on. Run again with the same --output, it "
               "does only what has no answer yet.",
    .options = { batch_options, request_chat_options, request_sampling_options, request_job_options },
    .run = run_batch,
};
