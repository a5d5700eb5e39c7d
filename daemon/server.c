#include "daemon/server.h"

#include <signal.h>
#include <sys/epoll.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/version.h"
#include "daemon/connection.h"
#include "daemon/job.h"
#include "daemon/listener.h"
#include "daemon/reload.h"
#include "daemon/setup.h"

#define DRAIN_SECONDS 2.0

void server_retune(struct server *server)
{
    const struct engine_config config = setup_engine(server->config, server->model_path, server->draft_path);

    engine_retune(server->engine, &config);
}

/* ---- Stopping */

void server_stop(struct server *server)
{
    if (server->phase != SERVER_SERVING)
        return;
    log_info("stopping");
    server->phase = SERVER_STOPPING;
    engine_stop(server->engine);
}

static void on_signal(struct ev_loop *loop, ev_signal *watcher, int events)
{
    struct server *server = watcher->data;
    struct error err;

    (void)loop, (void)events;
    if (watcher->signum != SIGHUP)
        server_stop(server);
    else if (server->phase == SERVER_SERVING && !reload_start(server, NULL, &err))
        log_warn("not reloading: %s", err.msg);
}

static void on_drain_deadline(struct ev_loop *loop, ev_timer *timer, int events)
{
    (void)timer, (void)events;
    ev_break(loop, EVBREAK_ALL);
}

/* The socket goes before the connections, so that a client that sees its own close can start the next daemon. */
static void begin_draining(struct server *server)
{
    server->phase = SERVER_DRAINING;
    ev_async_stop(EV_DEFAULT, &server->engine_events);
    supervisor_stop(&server->supervisor);
    engine_free(server->engine);
    access_unlock(&server->access);
    listener_close(server->listener);
    LIST_EACH (struct connection, connection, &server->connections, link)
        connection_wake(connection);
    ev_now_update(EV_DEFAULT);
    ev_timer_init(&server->drain_deadline, on_drain_deadline, server->n_connections ? DRAIN_SECONDS : 0, 0);
    ev_timer_start(EV_DEFAULT, &server->drain_deadline);
}

/* ---- The engine's events */

static bool engine_has_ended(struct server *server)
{
    struct engine_status status;
    struct arena arena = { 0 };

    engine_status(server->engine, &status, &arena);
    if (status.state == ENGINE_FAILED)
        error_format(&server->failure, ERR_INTERNAL, "%s", status.failure);
    arena_free(&arena);
    return status.state == ENGINE_FAILED || status.state == ENGINE_STOPPED;
}

/* True if the engine's state has changed. */
static bool route_events(struct server *server)
{
    bool changed = false;

    for (struct event *event = engine_take_events(server->engine), *next; event; event = next) {
        next = event->next;
        changed |= event->type == EVENT_STATE;
        jobs_route(server, event);
    }
    return changed;
}

static void on_engine_events(struct ev_loop *loop, ev_async *watcher, int events)
{
    struct server *server = CONTAINER_OF(watcher, struct server, engine_events);

    (void)loop, (void)events;
    if (!route_events(server))
        return;
    supervisor_update(&server->supervisor);
    if (engine_has_ended(server)) {
        route_events(server);
        begin_draining(server);
    }
}

static void wake(void *server)
{
    ev_async_send(EV_DEFAULT, &((struct server *)server)->engine_events);
}

/* ---- Starting */

static void on_hangups(struct ev_loop *loop, ev_io *io, int events)
{
    struct epoll_event found[64];

    (void)loop, (void)events;
    for (int n = epoll_wait(io->fd, found, COUNT(found), 0); n > 0; n--)
        connection_hang_up(found[n - 1].data.ptr);
}

static void on_client(void *server, int fd)
{
    connection_open(server, fd);
}

/* The watchers are never stopped, so a signal that comes while the process is ending cannot spoil its exit status. */
static void watch_signal(struct server *server, ev_signal *watcher, int number)
{
    ev_signal_init(watcher, on_signal, number);
    watcher->data = server;
    ev_signal_start(EV_DEFAULT, watcher);
}

static bool open_loop(struct server *server, struct error *err)
{
    int hangups = epoll_create1(EPOLL_CLOEXEC);

    if (hangups < 0 || !ev_default_loop(EVBACKEND_EPOLL | EVFLAG_NOENV | EVFLAG_NOTIMERFD))
        return error_errno(err, "cannot create the event loop");
    ev_io_init(&server->hangups, on_hangups, hangups, EV_READ);
    ev_io_start(EV_DEFAULT, &server->hangups);
    ev_async_init(&server->engine_events, on_engine_events);
    ev_async_start(EV_DEFAULT, &server->engine_events);
    watch_signal(server, &server->interrupt, SIGINT);
    watch_signal(server, &server->terminate, SIGTERM);
    watch_signal(server, &server->hangup, SIGHUP);
    return true;
}

/* Clients read the token as soon as they can connect, and of two daemons the one with the socket must get the lock. */
static bool open_doors(struct server *server, struct error *err)
{
    const struct config *config = server->config;
    struct listener_options options = { config->paths.socket, NO_GROUP, server->service.socket, on_client, server };

    if (!token_load(&server->access.first, config->paths.token_file, err) ||
        !access_read(&server->access, config, err) || !peers_find_group(&options.group, config->socket_group, err))
        return false;
    server->listener = listener_open(&options, err);
    if (!server->listener)
        return false;
    access_lock(&server->access, config);
    log_info("dsd " DSD_VERSION " is listening on %s", listener_path(server->listener));
    return true;
}

bool server_run(struct server *server, struct error *err)
{
    server->started_ms = clock_ms();
    list_init(&server->connections);
    if (!open_loop(server, err) || !setup_find_model(&server->model_path, server->config->model, err) ||
        !setup_find_drafter(&server->draft_path, server->config, err) || !open_doors(server, err))
        return false;
    worker_start(&server->worker);
    server->engine_config = setup_engine(server->config, server->model_path, server->draft_path);
    server->engine = engine_start(&server->engine_config, wake, server);
    supervisor_start(&server->supervisor, &server->service, server->engine);

    ev_run(EV_DEFAULT, 0);

    LIST_EACH (struct connection, connection, &server->connections, link)
        connection_close(connection);
    *err = server->failure;
    return err->code == ERR_NONE;
}
