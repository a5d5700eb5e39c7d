/* server.h: the daemon's life, from listening to the last flush, and the state that its connections share.
 * Everything here runs on libev's default loop, which never waits for the engine or the disk. */
#pragma once

#include <ev.h>

#include "base/list.h"
#include "base/map.h"
#include "conf/config.h"
#include "daemon/access.h"
#include "daemon/supervisor.h"
#include "daemon/worker.h"
#include "engine/engine.h"

enum server_phase {
    SERVER_SERVING,
    SERVER_STOPPING, /* the engine is ending its jobs and saving checkpoints */
    SERVER_DRAINING, /* the engine and the socket are gone; clients collect their final events */
};

struct server {
    /* Set by the caller of server_run: */
    struct config *config; /* a reload changes it */
    char *const *args;     /* from which it was loaded */
    int n_args;
    struct service service;

    struct access access;
    struct worker worker;
    struct supervisor supervisor;
    char *model_path, *draft_path;
    struct engine_config engine_config;
    struct engine *engine; /* not to be used while draining */
    struct listener *listener;
    enum server_phase phase;
    struct error failure; /* of the engine */
    double started_ms;

    struct list connections;
    size_t n_connections;
    struct map jobs;   /* by id */
    size_t held_bytes; /* in their requests */

    ev_io hangups; /* an epoll set, since libev reports no hang-up on a socket that is neither read nor written */
    ev_async engine_events;
    ev_signal interrupt, terminate, hangup;
    ev_timer drain_deadline;
};

/* Serves until it is stopped, and is false if it cannot start or the engine fails. The server and its settings live as
 * long as the process, because threads may be left behind. */
bool server_run(struct server *server, struct error *err);
/* Passes changed settings on to the engine. */
void server_retune(struct server *server);
void server_stop(struct server *server);
