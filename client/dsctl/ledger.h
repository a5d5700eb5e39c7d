/* ledger.h: the output of a batch, which is also its record of what is done. Each line is a JSON object that starts
 * with "id", and holds either a result's fields or "line" and "error". */
#pragma once

#include "base/arena.h"
#include "base/error.h"
#include "base/map.h"
#include "client/json.h"

#define LEDGER_MAX_BYTES (16ull << 30) /* of a file to resume */

struct ledger {
    int fd;
    char *name;      /* NULL: stdout */
    struct map done; /* the ids that earlier runs answered, as JSON spells them */
    struct arena arena;
};

/* With a path, locks the file and keeps its results; error lines and a torn last line go, so that those requests run
 * again. A file that holds anything else is refused untouched. With NULL, lines go to stdout. Close it even on failure.
 */
bool ledger_open(struct ledger *ledger, const char *path, struct error *err);
void ledger_close(struct ledger *ledger);

bool ledger_has(const struct ledger *ledger, json_object *id);
/* Each borrows its arguments. `id` is NULL for a line that has none. */
bool ledger_add_result(struct ledger *ledger, json_object *id, json_object *result, struct error *err);
bool ledger_add_error(struct ledger *ledger, json_object *id, size_t line, const char *code, const char *message,
                      struct error *err);
