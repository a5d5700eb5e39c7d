/* status.h: the answer to `status`. Loop thread only. */
#pragma once

#include "daemon/server.h"
#include "libproto/pack.h"

/* Adds fields to the open map. Figures that count every owner's work go only to a caller who oversees: their changes
 * would tell one owner how long another's prompts are, and which were cached. */
void status_report(struct pack *p, const struct server *server, const struct grant *grant);
