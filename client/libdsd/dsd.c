#include "client/libdsd/dsd.h"

#include <errno.h>
#include <math.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/version.h"
#include "client/libdsd/connection.h"
#include "client/libdsd/errors.h"
#include "client/libdsd/rescue.h"
#include "conf/address.h"
#include "conf/token_file.h"

#define HELLO_TIMEOUT_MS 30000
#define CONNECT_RETRY_MS 20
#define FIRST_OPTIONS_SIZE (offsetof(struct dsd_options, wait_data) + sizeof(void *))

/* The arguments of a step that allocates. */
struct step {
    const struct dsd_options *options;
    const char *method;
    json_object *params;
    uint32_t *id;
    const struct dsd_message *wanted;
    double until_ms;
    struct arrival *found;
    bool token_appeared;
};

_Thread_local jmp_buf *rescue_point;

static const struct error no_memory = { ERR_INTERNAL, "out of memory" };

static bool attempt(struct dsd *dsd, bool (*run)(struct dsd *, struct step *, struct error *), struct step *step,
                    struct dsd_error *err)
{
    jmp_buf here, *outer = rescue_point;
    struct error cause;

    if (setjmp(here)) {
        rescue_point = outer;
        dsd->end = no_memory;
        shutdown(dsd->fd, SHUT_RDWR);
        return error_to_dsd(err, &no_memory);
    }
    rescue_point = &here;
    bool ok = run(dsd, step, &cause);
    rescue_point = outer;
    return ok || error_to_dsd(err, &cause);
}

const char *dsd_code_name(enum dsd_code code)
{
    return code == DSD_OK ? "ok" : code_name((enum error_code)MIN((unsigned)code, DSD_INTERNAL));
}

const char *dsd_version(void)
{
    return DSD_VERSION;
}

/* ---- Connecting */

/* The caller's struct may be an older, shorter one; or a newer one, if it uses nothing new. */
static bool read_options(struct dsd_options *options, const struct dsd_options *given, struct error *err)
{
    *options = (struct dsd_options){ 0 };
    if (!given)
        return true;
    if (given->size < FIRST_OPTIONS_SIZE)
        return error_set(err, ERR_INVALID, "set the options' size to sizeof(struct dsd_options)");
    for (size_t i = sizeof *options; i < given->size; i++)
        if (((const char *)given)[i])
            return error_set(err, ERR_INVALID, "an option is set that libdsd " DSD_VERSION " does not have");
    memcpy(options, given, MIN(given->size, sizeof *options));
    return true;
}

static bool try_connect(struct dsd *dsd, const struct sockaddr_un *address, struct error *err)
{
    if (connect(dsd->fd, (const struct sockaddr *)address, sizeof *address) == 0)
        return true;
    if (errno == ENOENT || errno == ECONNREFUSED)
        return error_set(err, ERR_UNAVAILABLE, "no daemon is listening on %s", address->sun_path);
    if (errno == EAGAIN)
        return error_set(err, ERR_BUSY, "too many callers are waiting on %s", address->sun_path);
    return error_errno(err, "cannot connect to %s", address->sun_path);
}

/* No poll tells when a Unix socket has room for another caller. */
static bool open_socket(struct dsd *dsd, double until_ms, struct error *err)
{
    struct sockaddr_un address;

    if (!address_of_socket(&address, dsd->paths.socket, err))
        return false;
    dsd->fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (dsd->fd < 0)
        return error_errno(err, "cannot make a socket");
    while (!try_connect(dsd, &address, err))
        if (err->code != ERR_BUSY || clock_ms() >= until_ms ||
            !connection_wait(dsd, (struct pollfd){ .fd = -1 }, clock_ms() + CONNECT_RETRY_MS, err))
            return false;
    return true;
}

/* A user who has no token file, and named none, may still be admitted by uid. */
static bool read_token(struct dsd *dsd, const struct dsd_options *options, struct error *err)
{
    const char *variable = getenv("DSD_TOKEN_FILE");
    bool was_named = options->token_file || (variable && *variable && !dsd->paths.instance);

    dsd->token_file = arena_str(&dsd->paths.arena, str_of(dsd->paths.token_file)).data;
    if (token_file_read(&dsd->token, dsd->token_file, err) || (!was_named && access(dsd->token_file, F_OK) != 0))
        return true;
    err->code = ERR_UNAUTHORIZED;
    return false;
}

static void post_hello(struct dsd *dsd, struct str token, const char *client)
{
    pack_request(&dsd->request, dsd->last_id = HELLO_ID, "hello");
    if (token.data)
        pack_str(&dsd->request, "token", token);
    pack_text(&dsd->request, "client", client);
    connection_post(dsd);
}

static bool say_hello(struct dsd *dsd, const struct dsd_options *options, struct error *err)
{
    if (!options->token && !read_token(dsd, options, err))
        return false;
    post_hello(dsd, str_of(options->token ? options->token : dsd->token.data), options->client);
    return true;
}

static bool step_open(struct dsd *dsd, struct step *step, struct error *err)
{
    struct dsd_options options;

    if (!read_options(&options, step->options, err))
        return false;
    dsd->wait = options.wait;
    dsd->wait_data = options.wait_data;
    dsd->paths =
        (struct paths){ .instance = options.instance, .socket = options.socket, .token_file = options.token_file };
    return paths_find(&dsd->paths, err) && open_socket(dsd, step->until_ms, err) && say_hello(dsd, &options, err);
}

static bool await_admission(struct dsd *dsd, const struct step *step, struct error *err)
{
    return connection_await(dsd, &dsd->lent, &(struct dsd_message){ .kind = DSD_READY }, step->until_ms, err) &&
           (dsd->lent || error_set(err, ERR_INTERNAL, "the daemon does not answer"));
}

static bool step_connect(struct dsd *dsd, struct step *step, struct error *err)
{
    const bool said_hello = step_open(dsd, step, err), lacks_token = dsd->token_file && !dsd->token.len;
    struct error ignored;

    if (said_hello && await_admission(dsd, step, err))
        return true;
    /* A token file that was named has to exist, but only once the daemon is up: any answer shows that it is. */
    if (!said_hello && lacks_token && access(dsd->token_file, F_OK) != 0) {
        post_hello(dsd, (struct str){ 0 }, NULL);
        await_admission(dsd, step, &ignored);
    }
    step->token_appeared = lacks_token && access(dsd->token_file, F_OK) == 0;
    return false;
}

static struct dsd *start(bool (*run)(struct dsd *, struct step *, struct error *), struct step *step,
                         struct dsd_error *err)
{
    struct dsd *dsd = malloc(sizeof *dsd);

    if (!dsd) {
        error_to_dsd(err, &no_memory);
        return NULL;
    }
    *dsd = (struct dsd){ .fd = -1, .framer.limits = FRAME_LIMITS_CLIENT };
    list_init(&dsd->inbox);
    if (attempt(dsd, run, step, err))
        return dsd;
    dsd_close(dsd);
    return NULL;
}

struct dsd *dsd_open(const struct dsd_options *options, struct dsd_error *err)
{
    return start(step_open, &(struct step){ .options = options }, err);
}

/* Under socket activation, the first connection ever is what has the daemon start, and write its token. */
struct dsd *dsd_connect(const struct dsd_options *options, struct dsd_error *err)
{
    struct step step = { .options = options, .until_ms = clock_ms() + HELLO_TIMEOUT_MS };
    struct dsd *dsd = start(step_connect, &step, err);

    return step.token_appeared ? start(step_connect, &step, err) : dsd;
}

void dsd_close(struct dsd *dsd)
{
    if (!dsd)
        return;
    LIST_EACH (struct arrival, arrival, &dsd->inbox, link)
        arrival_free(arrival);
    arrival_free(dsd->arriving);
    arrival_free(dsd->lent);
    if (dsd->fd >= 0)
        close(dsd->fd);
    framer_free(&dsd->framer);
    pack_free(&dsd->request);
    buf_free(&dsd->outbox);
    buf_free(&dsd->token);
    arena_free(&dsd->paths.arena);
    free(dsd);
}

/* ---- From an event loop */

int dsd_fd(const struct dsd *dsd)
{
    return dsd->fd;
}

short dsd_events(const struct dsd *dsd)
{
    return dsd->written < dsd->outbox.len ? POLLIN | POLLOUT : POLLIN;
}

static bool step_send(struct dsd *dsd, struct step *step, struct error *err)
{
    return connection_send(dsd, step->method, step->params, step->id, err);
}

bool dsd_send(struct dsd *dsd, const char *method, json_object *params, uint32_t *id, struct dsd_error *err)
{
    return attempt(dsd, step_send, &(struct step){ .method = method, .params = params, .id = id }, err);
}

static bool step_await(struct dsd *dsd, struct step *step, struct error *err)
{
    return connection_await(dsd, &step->found, step->wanted, step->until_ms, err);
}

bool dsd_receive(struct dsd *dsd, const struct dsd_message **message, int timeout_ms, struct dsd_error *err)
{
    struct step step = { .until_ms = timeout_ms < 0 ? INFINITY : clock_ms() + timeout_ms };

    arrival_free(dsd->lent);
    bool ok = attempt(dsd, step_await, &step, err);
    dsd->lent = step.found;
    *message = step.found ? &step.found->message : NULL;
    return ok;
}

/* ---- Blocking */

/* The message's body, unless it is an error. */
static json_object *await_body(struct dsd *dsd, struct dsd_message wanted, struct dsd_error *err)
{
    struct step step = { .wanted = &wanted, .until_ms = INFINITY };

    if (!attempt(dsd, step_await, &step, err))
        return NULL;
    const struct dsd_message *message = &step.found->message;
    json_object *body = message->error ? NULL : json_object_get(message->body);
    if (message->error && err)
        *err = *message->error;
    arrival_free(step.found);
    return body;
}

json_object *dsd_call(struct dsd *dsd, const char *method, json_object *params, struct dsd_error *err)
{
    uint32_t id;

    if (!dsd_send(dsd, method, params, &id, err))
        return NULL;
    return await_body(dsd, (struct dsd_message){ .kind = DSD_RESPONSE, .id = id }, err);
}

static bool step_cancel(struct dsd *dsd, struct step *step, struct error *err)
{
    (void)err;
    pack_notification(&dsd->request, "cancel");
    pack_map(&dsd->request, NULL);
    pack_int(&dsd->request, "job", step->wanted->job);
    connection_post(dsd);
    return true;
}

static json_object *follow(struct dsd *dsd, int64_t job, bool (*on_event)(json_object *, void *), void *data,
                           struct dsd_error *err)
{
    const struct dsd_message wanted = { .kind = DSD_EVENT, .job = job };
    json_object *event, *result = NULL;

    while (!result && (event = await_body(dsd, wanted, err))) {
        result = json_object_get(json_object_object_get(event, "result"));
        if (on_event && !on_event(event, data) && !result) {
            on_event = NULL;
            attempt(dsd, step_cancel, &(struct step){ .wanted = &wanted }, NULL); /* the next wait tells of a failure */
        }
        json_object_put(event);
    }
    return result;
}

json_object *dsd_stream(struct dsd *dsd, json_object *params, bool (*on_event)(json_object *event, void *data),
                        void *data, struct dsd_error *err)
{
    if (json_object_get_boolean(json_object_object_get(params, "poll"))) {
        error_to_dsd(err, &(struct error){ ERR_INVALID, "a job that is polled cannot be streamed" });
        return NULL;
    }
    json_object *accepted = dsd_call(dsd, "submit", params, err);
    if (!accepted)
        return NULL;
    int64_t job = json_object_get_int64(json_object_object_get(accepted, "job"));
    json_object_put(accepted);
    return follow(dsd, job, on_event, data, err);
}
