/* setup.h: turns the settings into what the engine takes. Stateless. Finding a file waits for the disk. */
#pragma once

#include "conf/config.h"
#include "engine/engine.h"

/* The file that a path or a pulled name means. The caller frees *absolute. */
bool setup_find_model(char **absolute, const char *name, struct error *err);
/* Sets *path, which the caller frees, if the settings call for a drafter. `--spec off` and `--spec ngram` pass over one
 * that is named. */
bool setup_find_drafter(char **path, const struct config *config, struct error *err);
/* Borrows all three. `drafter` may be NULL. */
struct engine_config setup_engine(const struct config *config, const char *model, const char *drafter);
