/* report.h: the engine's results, events and listings, in the protocol's words. Each call adds fields to the open map.
 */
#pragma once

#include "engine/engine.h"
#include "libproto/pack.h"

void report_error(struct pack *p, const struct error *err);
/* Score's `logits` comes last, and only as a header: the caller sends result->logits after the message. */
void report_result(struct pack *p, struct engine *engine, enum request_kind kind, const struct event *done);
/* `type` and what goes with it, for an event of a `generate` job that clients see. */
void report_event(struct pack *p, struct engine *engine, const struct event *event);

void report_jobs(struct pack *p, struct engine *engine, const char *owner, bool recent);
void report_checkpoints(struct pack *p, struct engine *engine, const char *owner);
