/* order.h: what a request's body asks of the daemon. Reading one is a pure function of the bytes. */
#pragma once

#include "client/gateway/cutter.h"
#include "client/gateway/node.h"
#include "conf/config.h"

struct api;

struct order {
    json_object *body;
    json_object *input;   /* what `render` takes */
    json_object *options; /* what `submit` takes beside that */
    bool streams;
    struct line_limits line_limits;
};

/* An option that constrains the output is passed on or refused by name, and other unknown fields are ignored. Ranges
 * are left to the daemon. Call order_free afterwards, even on failure. */
bool order_read(struct order *order, const struct api *api, struct str body, const struct gateway_config *config,
                struct error *err);
void order_free(struct order *order);

/* ---- For the APIs */

/* Sets a parameter that dsd takes as JSON text. Borrows `value`, and does nothing if that is NULL. */
void order_set_json(json_object *params, const char *key, json_object *value);
/* Text in which special tokens are parsed, or token ids; either may be the one item of an array. */
void order_read_prompt(struct order *order, const struct node *body);
void order_set_infill(struct order *order, struct str prefix, struct str suffix);
