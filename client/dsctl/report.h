/* report.h: a command's result is a JSON value. With --json it is printed as it is, and otherwise the command lays it
 * out for people. */
#pragma once

#include "client/dsctl/option.h"
#include "client/json.h"

typedef void report_layout(json_object *report);

/* One line on stdout. */
void report_print_json(json_object *report);
/* Takes `report`. */
void report_print(json_object *report, const struct args *args, report_layout *lay_out);
/* Reports the daemon's answer to one call. Takes `params`, which may be NULL. */
bool report_call(const char *method, json_object *params, const struct args *args, report_layout *lay_out,
                 struct error *err);
