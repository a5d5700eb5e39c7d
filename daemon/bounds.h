/* bounds.h: the limits that the settings put on a job's options. docs/operations.md lists all limits. */
#pragma once

#include "conf/config.h"
#include "libproto/value.h"

/* Holds parameters that have passed their table to the settings. */
bool bounds_check(const msgpack_object *params, const struct config *config, struct error *err);
