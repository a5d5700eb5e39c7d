#include "engine/sched/warm.h"

#include "base/log.h"

#define N_READERS 2 /* few, so that a step's own reads do not queue behind them */

bool warm_prepare(struct stretch table, enum engram_mode mode, uint64_t room_bytes, struct error *err)
{
    if (mode != ENGRAM_LOCK || table.bytes == 0)
        return true;
    if (table.bytes > room_bytes)
        return error_set(err, ERR_TOO_LARGE,
                         "cannot lock the Engram table: it takes %s, and %s of memory is left for it",
                         size_text(table.bytes).text, size_text(room_bytes).text);
    return mapping_lock(table, err) ||
           error_prefix(err, "cannot lock the Engram table of %s; raise `ulimit -l` or LimitMEMLOCK",
                        size_text(table.bytes).text);
}

/* Rows are found by a hash, so any part of the table is as useful as another. */
struct preload *warm_start(struct stretch table, enum engram_mode mode, uint64_t room_bytes)
{
    const struct stretch part = { table.data, MIN(table.bytes, room_bytes) };

    if (mode == ENGRAM_LAZY || table.bytes == 0)
        return NULL;
    log_info("warming %s of the Engram table's %s%s", size_text(part.bytes).text, size_text(table.bytes).text,
             part.bytes < table.bytes ? "; the other rows will come from the disk, which is slower" : "");
    return preload_start(&part, 1, N_READERS, mapping_populate);
}
