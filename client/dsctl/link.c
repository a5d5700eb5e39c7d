#include "client/dsctl/link.h"

#include <math.h>
#include <sys/socket.h>

#include "base/clock.h"
#include "client/dsctl/departure.h"
#include "client/dsctl/interrupt.h"
#include "client/dsctl/term.h"

#define RETRY_MS 250

static bool wait_until_interrupted(struct pollfd *fd, int timeout_ms, void *data)
{
    struct error ignored;

    (void)data;
    return interrupt_wait(fd, timeout_ms, &ignored);
}

struct dsd *link_connect(struct dsd_options options, struct error *err)
{
    struct dsd_error cause;

    options.size = sizeof options;
    options.wait = wait_until_interrupted;
    struct dsd *dsd = dsd_connect(&options, &cause);
    if (!dsd)
        error_from_dsd(err, &cause);
    return dsd;
}

json_object *link_call(struct dsd *dsd, const char *method, json_object *params, struct error *err)
{
    struct dsd_error cause;
    json_object *result = dsd_call(dsd, method, params, &cause);

    if (!result)
        error_from_dsd(err, &cause);
    return result;
}

bool link_send(struct dsd *dsd, const char *method, json_object *params, uint32_t *id, struct error *err)
{
    struct dsd_error cause;

    return dsd_send(dsd, method, params, id, &cause) || error_from_dsd(err, &cause);
}

bool link_receive(struct dsd *dsd, const struct dsd_message **message, int timeout_ms, struct error *err)
{
    struct dsd_error cause;

    return dsd_receive(dsd, message, timeout_ms, &cause) || error_from_dsd(err, &cause);
}

bool link_paths(struct paths *paths, const struct args *args, struct error *err)
{
    *paths = (struct paths){
        .instance = args_text(args, "instance"),
        .socket = args_text(args, "socket"),
        .token_file = args_text(args, "token-file"),
    };
    if (args_text(args, "state-dir")) {
        char *dir = paths_expand(args_text(args, "state-dir"));

        paths->state_dir = arena_str(&paths->arena, str_of(dir)).data;
        free(dir);
    }
    return paths_find(paths, err);
}

static void advise_start(const struct args *args, struct error *err)
{
    static const char *const locating[] = { "instance", "socket" };
    struct buf text = { 0 };

    buf_printf(&text, "%s\nStart one with: dsctl start", err->msg);
    for (size_t i = 0; i < COUNT(locating); i++)
        if (args_text(args, locating[i]))
            buf_printf(&text, " --%s %s", locating[i], args_text(args, locating[i]));
    error_format(err, err->code, "%s --model FILE", text.data);
    buf_free(&text);
}

struct dsd *link_open(const struct args *args, const char *client, struct error *err)
{
    const struct dsd_options options = {
        .instance = args_text(args, "instance"),
        .socket = args_text(args, "socket"),
        .token_file = args_text(args, "token-file"),
        .client = client,
    };
    struct dsd *dsd = link_connect(options, err);

    if (!dsd && err->code == ERR_UNAVAILABLE)
        advise_start(args, err);
    return dsd;
}

json_object *link_ask(const struct args *args, const char *method, json_object *params, struct error *err)
{
    struct dsd *dsd = link_open(args, "dsctl", err);
    json_object *result = dsd ? link_call(dsd, method, params, err) : NULL;

    json_object_put(params);
    dsd_close(dsd);
    return result;
}

/* ---- Jobs */

static bool show_load(struct progress *bar, json_object *status)
{
    if (!json_is(status, "state", "loading"))
        return false;
    progress_show(bar, "loading the model", (uint64_t)json_int(status, "load.done_bytes"),
                  (uint64_t)json_int(status, "load.total_bytes"), PROGRESS_BYTES);
    return true;
}

json_object *link_await_load(struct dsd *dsd, struct progress *bar, struct error *err)
{
    json_object *status;

    /* The pause grows, so that a small model is not kept waiting for a poll. */
    for (int pause_ms = 2; show_load(bar, status = link_call(dsd, "status", NULL, err));) {
        json_object_put(status);
        if (!interrupt_wait(NULL, pause_ms, err))
            return NULL;
        pause_ms = MIN(2 * pause_ms, LINK_POLL_MS);
    }
    return status;
}

/* A job that is called, not submitted, has no events, so its progress is read from the queue. */
static void show_warming(struct progress *bar, json_object *jobs)
{
    for (size_t i = 0; i < json_count(jobs); i++) {
        json_object *job = json_item(jobs, i);

        if (json_is(job, "kind", "warm")) {
            progress_show(bar, json_text(job, "state"), (uint64_t)json_int(job, "done"),
                          (uint64_t)json_int(job, "total"), PROGRESS_TOKENS);
            return;
        }
    }
}

static bool show_wait(struct dsd *dsd, const char *method, struct progress *bar, struct error *err)
{
    json_object *answer = link_call(dsd, "status", NULL, err);

    if (answer && !show_load(bar, answer) && str_is(str_of(method), "cache.warm")) {
        json_object_put(answer);
        answer = link_call(dsd, "queue", NULL, err);
        show_warming(bar, json_at(answer, "jobs"));
    }
    bool ok = answer != NULL;
    json_object_put(answer);
    return ok;
}

static json_object *try_job(struct dsd *dsd, const char *method, json_object *request, struct progress *bar,
                            struct error *err)
{
    const struct dsd_message *response;
    uint32_t id;

    if (!link_send(dsd, method, request, &id, err))
        return NULL;
    while (link_receive(dsd, &response, term_can_draw(stderr) ? LINK_POLL_MS : DSD_FOREVER, err)) {
        if (response && response->kind == DSD_RESPONSE) {
            if (response->error)
                error_from_dsd(err, response->error);
            return json_object_get(response->body);
        }
        if (!show_wait(dsd, method, bar, err))
            break;
    }
    return NULL;
}

json_object *link_queue_job(struct dsd *dsd, const char *method, json_object *request, struct progress *bar,
                            struct error *err)
{
    double deadline_ms = clock_ms() + json_number(request, "deadline_ms");
    json_object *result;

    while (!(result = try_job(dsd, method, request, bar, err)) && err->code == ERR_BUSY) {
        progress_show(bar, "the queue is full; waiting", 0, 0, PROGRESS_ITEMS);
        if (!interrupt_wait(NULL, RETRY_MS, err))
            break;
        if (!json_at(request, "deadline_ms"))
            continue;
        double left_ms = deadline_ms - clock_ms();
        if (left_ms <= 0)
            break;
        json_set_int(request, "deadline_ms", (int64_t)fmin(left_ms, 0x1p62));
    }
    return result;
}

/* ---- Stopping */

/* -1 if the socket was made by another process, such as systemd, or the daemon's pid is of another container. */
static int watch_process(struct dsd *dsd)
{
    struct ucred peer;
    struct error ignored;
    json_object *status = link_call(dsd, "status", NULL, &ignored);
    bool known = getsockopt(dsd_fd(dsd), SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){ sizeof peer }) == 0 &&
                 peer.pid == json_int(status, "pid");

    json_object_put(status);
    return known ? departure_watch(peer.pid) : -1;
}

static bool await_close(struct dsd *dsd, struct error *err)
{
    struct progress bar = { 0 };
    const struct dsd_message *message;

    while (link_receive(dsd, &message, RETRY_MS, err) && !(message && message->error))
        if (!message)
            progress_show(&bar, "waiting for dsd to save its checkpoints and exit", 0, 0, PROGRESS_ITEMS);
    progress_clear(&bar);
    if (message)
        error_from_dsd(err, message->error);
    return err->code == ERR_UNAVAILABLE;
}

bool link_stop(struct dsd *dsd, struct error *err)
{
    /* Its memory, which a successor may need, is free only after the connection has closed. */
    int watch = watch_process(dsd);
    uint32_t id;
    bool asked = link_send(dsd, "shutdown", NULL, &id, err) ? await_close(dsd, err) : err->code == ERR_UNAVAILABLE;

    return departure_await(watch, asked, err);
}
