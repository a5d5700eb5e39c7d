/* input.h: what a command line says to the model, through operands, stdin and files. */
#pragma once

#include "client/dsctl/option.h"
#include "client/json.h"

#define INPUT_STDIN_WAIT_S 3 /* for the first byte, when there is a request without it */

/* What a conversation starts from; and the options that only a single request has. */
extern const struct option_row input_conversation_options[], input_single_options[];

enum input_need { NEED_TURN, NEED_ANYTHING }; /* whether a system message alone is enough */

/* Each returns a new request with all of the command's options applied. The first reads no operands and no stdin. */
json_object *input_conversation(const struct args *args, struct error *err);
json_object *input_request(const struct args *args, enum input_need need, struct error *err);
