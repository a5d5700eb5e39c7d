/* link.h: dsctl's ways of talking to the daemon. Every wait ends on an interrupt. */
#pragma once

#include "client/dsctl/option.h"
#include "client/dsctl/progress.h"
#include "client/json.h"
#include "client/libdsd/errors.h"
#include "conf/paths.h"

#define LINK_POLL_MS 100 /* between looks at something that the daemon does not announce */

/* As libdsd's calls of the same names. */
struct dsd *link_connect(struct dsd_options options, struct error *err);
json_object *link_call(struct dsd *dsd, const char *method, json_object *params, struct error *err);
bool link_send(struct dsd *dsd, const char *method, json_object *params, uint32_t *id, struct error *err);
bool link_receive(struct dsd *dsd, const struct dsd_message **message, int timeout_ms, struct error *err);

/* Where the global options lead. Free paths->arena afterwards, even on failure. */
bool link_paths(struct paths *paths, const struct args *args, struct error *err);
/* If there is no daemon, the error says how to start one. */
struct dsd *link_open(const struct args *args, const char *client, struct error *err);
/* One call on a connection of its own. Takes `params`, which may be NULL. */
json_object *link_ask(const struct args *args, const char *method, json_object *params, struct error *err);

/* Calls a method that queues a job, and shows on `bar` what it waits for. A full queue is tried again, so ERR_BUSY
 * means that it stayed full until the request's deadline. */
json_object *link_queue_job(struct dsd *dsd, const char *method, json_object *request, struct progress *bar,
                            struct error *err);
/* Shows the model's load on `bar`, and returns the first status after it. */
json_object *link_await_load(struct dsd *dsd, struct progress *bar, struct error *err);
/* Asks the daemon to stop, and waits until it has gone. */
bool link_stop(struct dsd *dsd, struct error *err);
