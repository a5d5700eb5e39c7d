#include "daemon/connection.h"

#include <errno.h>
#include <inttypes.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "daemon/job.h"
#include "daemon/methods.h"
#include "daemon/report.h"

/* One turn does this much at most, and then other connections have theirs. */
#define BYTES_PER_TURN (128u << 10)
#define MESSAGES_PER_TURN 64

/* Past either, a connection's requests are left unread until it falls below again. */
#define PAUSE_UNSENT_BYTES (4u << 20)
#define PAUSE_UNPREPARED_BYTES (64u << 20) /* of requests that the engine has not yet accepted or answered */

/* ---- Sending */

void connection_wake(struct connection *connection)
{
    ev_idle_start(EV_DEFAULT, &connection->woken);
}

void connection_fail(struct connection *connection, uint32_t id, const struct error *err)
{
    struct pack message = { 0 };

    pack_failure(&message, id, err);
    outbox_add_response(&connection->outbox, &message);
    connection_wake(connection);
}

bool connection_respond(struct connection *connection, uint32_t id, struct pack *message)
{
    size_t limit = (size_t)connection->server->config->max_unread_bytes;
    struct error err;

    if (connection->outbox.bytes > limit) {
        error_format(&err, ERR_BUSY,
                     "the result was dropped, because more than %s of earlier ones is unread (max-unread)",
                     size_text(limit).text);
        connection_fail(connection, id, &err);
        pack_free(message);
        return false;
    }
    outbox_add_response(&connection->outbox, message);
    connection_wake(connection);
    return true;
}

void connection_notify(struct connection *connection, struct pack *message)
{
    outbox_add_event(&connection->outbox, message);
    connection_wake(connection);
}

/* For an error that answers no request. */
static void break_off(struct connection *connection, const struct error *err)
{
    struct pack message = { 0 };

    pack_notification(&message, "error");
    pack_map(&message, NULL);
    report_error(&message, err);
    connection_notify(connection, &message);
    connection->inflow = INFLOW_BROKEN;
}

/* ---- Receiving */

static void refuse(struct connection *connection, const struct frame *frame, bool is_broken, struct error *err)
{
    static const char *const settings[] = { [FRAME_LIMIT_BYTES] = "max-request",
                                            [FRAME_LIMIT_VALUES] = "max-values",
                                            [FRAME_LIMIT_OBJECTS] = "max-objects",
                                            [FRAME_LIMIT_DEPTH] = "max-depth" };
    const struct error cause = *err;
    enum frame_limit limit = connection->framer.exceeded;
    bool is_early = !connection->grant.scope;

    if (cause.code == ERR_TOO_LARGE) {
        error_format(err, cause.code, "%s%s (%s)", is_early ? "before hello: " : "", cause.msg,
                     is_early && limit != FRAME_LIMIT_DEPTH ? "max-hello" : settings[limit]);
        is_broken |= is_early;
    }
    if (frame->type == FRAME_REQUEST)
        connection_fail(connection, frame->id, err);
    if (is_broken || frame->type == FRAME_UNKNOWN)
        break_off(connection, err);
}

static struct frame_limits limits_of(const struct connection *connection)
{
    const struct config *c = connection->server->config;
    size_t early = (size_t)c->max_hello_bytes;

    if (!connection->grant.scope)
        return (struct frame_limits){ early, early, early, (int)c->max_depth };
    return (struct frame_limits){ (size_t)c->max_request_bytes, (size_t)c->max_values, (size_t)c->max_objects,
                                  (int)c->max_depth };
}

/* False if there is no whole message. */
static bool serve_message(struct connection *connection)
{
    struct frame frame;
    struct error err;

    connection->framer.limits = limits_of(connection);
    enum frame_state state = framer_next(&connection->framer, &frame, &err);
    if (state == FRAME_READY && frame.type != FRAME_RESPONSE)
        methods_dispatch(connection, &frame);
    if (state == FRAME_REFUSED || state == FRAME_BROKEN)
        refuse(connection, &frame, state == FRAME_BROKEN, &err);
    return state != FRAME_WAITING;
}

static bool takes_requests(const struct connection *connection)
{
    const struct config *c = connection->server->config;
    size_t most_unsent =
        (size_t)MIN(connection->grant.scope ? PAUSE_UNSENT_BYTES : c->max_hello_bytes, c->max_unread_bytes);

    return connection->inflow == INFLOW_OPEN && connection->outbox.bytes < most_unsent &&
           connection->unprepared_bytes < PAUSE_UNPREPARED_BYTES;
}

/* True if every message that has arrived was served. */
static bool serve_messages(struct connection *connection)
{
    for (int i = 0; i < MESSAGES_PER_TURN && takes_requests(connection); i++)
        if (!serve_message(connection))
            return true;
    return false;
}

static void end_inflow(struct connection *connection)
{
    struct error err = { ERR_INVALID, "the stream ended inside a message" };

    connection->inflow = INFLOW_ENDED;
    if (framer_midway(&connection->framer))
        break_off(connection, &err);
}

static void receive(struct connection *connection)
{
    char bytes[BYTES_PER_TURN];
    ssize_t got = read(connection->fd, bytes, sizeof bytes);

    if (got > 0)
        framer_feed(&connection->framer, bytes, (size_t)got);
    else if (got == 0 || (errno != EAGAIN && errno != EINTR))
        end_inflow(connection);
}

/* ---- Turns */

static bool is_finished(const struct connection *connection)
{
    bool is_owed_nothing =
        list_empty(&connection->jobs) && list_empty(&connection->polls) && list_empty(&connection->tasks);

    if (connection->outbox.bytes)
        return false;
    if (connection->inflow == INFLOW_BROKEN)
        return true;
    return is_owed_nothing && (connection->inflow == INFLOW_ENDED || connection->server->phase == SERVER_DRAINING);
}

static void watch(ev_io *io, bool wanted)
{
    (wanted ? ev_io_start : ev_io_stop)(EV_DEFAULT, io);
}

static void take_turn(struct connection *connection)
{
    bool caught_up = serve_messages(connection);

    if (connection->inflow == INFLOW_BROKEN)
        jobs_abandon(connection);
    ev_idle_stop(EV_DEFAULT, &connection->woken);
    if (!outbox_write(&connection->outbox, connection->fd) || is_finished(connection)) {
        connection_close(connection);
        return;
    }
    watch(&connection->readable, caught_up);
    watch(&connection->writable, connection->outbox.bytes);
    if (!caught_up && takes_requests(connection))
        connection_wake(connection);
}

static void on_ready(struct ev_loop *loop, ev_io *io, int events)
{
    (void)loop;
    if (events & EV_READ)
        receive(io->data);
    take_turn(io->data);
}

static void on_woken(struct ev_loop *loop, ev_idle *idle, int events)
{
    (void)loop, (void)events;
    take_turn(CONTAINER_OF(idle, struct connection, woken));
}

/* ---- Admission */

static void on_hello_deadline(struct ev_loop *loop, ev_timer *timer, int events)
{
    struct connection *connection = CONTAINER_OF(timer, struct connection, hello_deadline);
    struct error err;

    (void)loop, (void)events;
    error_format(&err, ERR_UNAUTHORIZED, "no hello succeeded within the limit of %" PRId64 " ms (max-hello-ms)",
                 connection->server->config->max_hello_ms);
    break_off(connection, &err);
    outbox_write(&connection->outbox, connection->fd);
    connection_close(connection);
}

static void await_hello(struct connection *connection)
{
    connection->grant = (struct grant){ 0 };
    ev_timer_init(&connection->hello_deadline, on_hello_deadline,
                  (double)connection->server->config->max_hello_ms / 1e3, 0);
    ev_timer_start(EV_DEFAULT, &connection->hello_deadline);
}

static struct credential credential_of(const struct connection *connection, const msgpack_object *token)
{
    struct ucred peer = { .uid = (uid_t)-1 };

    if (token)
        return (struct credential){ .has_token = true, .token = token_of(value_str(token)) };
    getsockopt(connection->fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){ sizeof peer });
    return (struct credential){ .uid = peer.uid };
}

/* Revoking finds jobs through their connection, so that must keep the token that started them. */
static bool may_change_to(struct connection *connection, const struct credential *credential)
{
    return token_equal(&credential->token, &connection->credential.token) ||
           (list_empty(&connection->jobs) && list_empty(&connection->polls));
}

bool connection_admit(struct connection *connection, const msgpack_object *token, struct str client, struct error *err)
{
    const struct credential credential = credential_of(connection, token);
    const struct grant grant = access_grant(&connection->server->access, &credential);

    if (!grant.scope && token)
        return error_set(err, ERR_UNAUTHORIZED, "wrong token");
    if (!grant.scope)
        return error_set(err, ERR_UNAUTHORIZED,
                         "token is required: the text in the daemon's token file, or one from "
                         "`dsctl token create`");
    if (!may_change_to(connection, &credential))
        return error_set(err, ERR_INVALID, "a connection with unfinished jobs cannot change its token");
    connection->credential = credential;
    connection->grant = grant;
    snprintf(connection->client, sizeof connection->client, "%.*s", STR_ARG(client));
    ev_timer_stop(EV_DEFAULT, &connection->hello_deadline);
    return true;
}

void connections_review(struct server *server)
{
    static const struct error revoked = { ERR_UNAUTHORIZED, "access was revoked" };

    LIST_EACH (struct connection, connection, &server->connections, link) {
        enum scope earlier = connection->grant.scope;

        if (!earlier)
            continue;
        connection->grant = access_grant(&server->access, &connection->credential);
        if (connection->grant.scope < MIN(earlier, SCOPE_USE))
            jobs_refuse(connection, &revoked);
        if (!connection->grant.scope)
            await_hello(connection);
    }
}

/* ---- Opening and closing */

static struct connection *connection_new(struct server *server, int fd)
{
    struct connection *connection = xmalloc(sizeof *connection);

    *connection = (struct connection){ server, .fd = fd };
    outbox_init(&connection->outbox);
    list_init(&connection->jobs);
    list_init(&connection->spent_jobs);
    list_init(&connection->polls);
    list_init(&connection->tasks);
    await_hello(connection);
    ev_io_init(&connection->readable, on_ready, fd, EV_READ);
    ev_io_init(&connection->writable, on_ready, fd, EV_WRITE);
    connection->readable.data = connection->writable.data = connection;
    /* At the top priority an idle watcher runs on the next pass, however busy the loop is. */
    ev_idle_init(&connection->woken, on_woken);
    ev_set_priority(&connection->woken, EV_MAXPRI);
    return connection;
}

static bool may_stay(struct connection *connection, struct error *err)
{
    const struct server *server = connection->server;
    struct epoll_event hangup_only = { .data.ptr = connection };

    if (server->n_connections > (size_t)server->config->max_connections)
        return error_set(err, ERR_BUSY, "the daemon has its limit of %" PRId64 " connections (max-connections)",
                         server->config->max_connections);
    return epoll_ctl(server->hangups.fd, EPOLL_CTL_ADD, connection->fd, &hangup_only) == 0 ||
           error_errno(err, "cannot watch the connection");
}

void connection_open(struct server *server, int fd)
{
    struct connection *connection = connection_new(server, fd);
    struct error err;

    list_append(&server->connections, &connection->link);
    server->n_connections++;
    if (!may_stay(connection, &err))
        break_off(connection, &err);
    take_turn(connection);
}

void connection_hang_up(struct connection *connection)
{
    /* What is still being read may hold a last `cancel` or `shutdown`; the end of it brings us back here. */
    if (!takes_requests(connection))
        connection_close(connection);
}

void connection_close(struct connection *connection)
{
    struct server *server = connection->server;

    jobs_abandon(connection);
    tasks_abandon(connection);
    ev_timer_stop(EV_DEFAULT, &connection->hello_deadline);
    ev_io_stop(EV_DEFAULT, &connection->readable);
    ev_io_stop(EV_DEFAULT, &connection->writable);
    ev_idle_stop(EV_DEFAULT, &connection->woken);
    close(connection->fd);
    framer_free(&connection->framer);
    outbox_clear(&connection->outbox);
    list_remove(&connection->link);
    free(connection);
    if (--server->n_connections == 0 && server->phase == SERVER_DRAINING)
        ev_break(EV_DEFAULT, EVBREAK_ALL);
}
