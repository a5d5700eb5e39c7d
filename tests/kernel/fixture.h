/* fixture.h: whole models and teams for a test. They last until it ends, and any failure fails it. */
#pragma once

#include "engine/model/model.h"
#include "tests/kernel/harness.h"

#define PATIENCE_MS 600000 /* only a hang reaches it */
#define VOCABULARY 512     /* of every model in tests/data */

/* Its header is read, and nothing is planned or loaded. Call this before opening the devices that it will run on,
 * which have to be closed first. */
struct model *fixture_model(const char *path);
/* Takes over what team_open or team_join returned, with its error. */
struct team *fixture_team(struct team *team, const struct error *err);
/* Plans and loads, and gives slot 0 the pages of its whole context. */
void fixture_load(struct model *model, struct team *team, struct model_plan *plan);

/* Runs positions first to end - 1 of a fixed text in slot 0, and returns the logits of the last. */
float *fixture_step(struct model *model, int first, int end, int landing);
/* The same, but NULL if the step fails. */
float *fixture_try_step(struct model *model, int first, int end, int landing, struct error *err);
