/* request.h: the options of a job and of its sampling, and the engine's request that they make. Loop thread only. */
#pragma once

#include "daemon/connection.h"
#include "daemon/params.h"

extern const struct param job_params[], sampling_params[]; /* tables for PARAM_INCLUDE */

/* From parameters that have passed their table. What they leave out comes from the connection and the settings. The
 * input is left to input_read. */
struct request *request_new(enum request_kind kind, const msgpack_object *params, const struct connection *connection);
void request_free(struct request *request);
