/* bounds.h: the limits on a job's options, and the marks that pace a connection. docs/operations.md lists all limits.
 */
#pragma once

#include "conf/config.h"
#include "engine/engine.h"
#include "libproto/value.h"

#define LIMIT_WAIT_MS 600000

/* Past either, a connection's requests are left unread until it falls below again. */
#define LIMIT_UNSENT_BYTES (4u << 20)
#define LIMIT_UNPREPARED_BYTES (64u << 20) /* of requests that the engine has not yet accepted or answered */

/* Holds parameters that have passed their table to the settings. */
bool bounds_check(const msgpack_object *params, const struct config *config, struct error *err);
