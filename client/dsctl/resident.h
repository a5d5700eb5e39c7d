/* resident.h: a running daemon as a process: how it was started, which /proc tells its own user. */
#pragma once

#include "base/arena.h"
#include "client/dsctl/link.h"

/* Start from { 0 }, and free `arena` afterwards. */
struct resident {
    struct arena arena;
    pid_t pid;
    const char **flags; /* without the program's name; they mean the same in any working directory */
    size_t n_flags;
    const char *visible_cards; /* its CUDA_VISIBLE_DEVICES, or NULL */
    bool is_managed;           /* by systemd */
    bool has_own_dirs;         /* as a system service: not those that this user's settings name */
};

/* `status` is the daemon's answer on `dsd`. Fails if it is another user's, or in another container. */
bool resident_read(struct resident *resident, struct dsd *dsd, json_object *status, struct error *err);
/* `args` with other operands: the daemon's flags, and then the first `n_kept` of its own, which therefore win. The
 * result borrows from both. */
struct args resident_flags(struct resident *resident, const struct args *args, size_t n_kept);
