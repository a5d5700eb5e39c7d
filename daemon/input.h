/* input.h: the parameters that make a prompt (text, token ids, infill or a chat) and say what form its answer must
 * have, and their translation into a request. Stateless. */
#pragma once

#include "conf/config.h"
#include "daemon/params.h"
#include "engine/engine.h"

extern const struct param input_params[]; /* a table for PARAM_INCLUDE */
extern const struct param token_id_param; /* an item of `tokens` */

/* Fills the request's `input` and `demands` from parameters that have passed their table. Fails unless they hold
 * exactly one input. */
bool input_read(struct request *request, const msgpack_object *params, const struct config *config, struct error *err);
bool input_is_given(const msgpack_object *params);
