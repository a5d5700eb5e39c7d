/* launch.h: runs dsd or dsd-gateway as a process that outlives dsctl, with none of its descriptors or terminal. */
#pragma once

#include <sys/types.h>

#include "base/error.h"
#include "base/str.h"

/* Start from { 0 }, and free it afterwards. */
struct launch {
    const char *program;
    pid_t pid;
    int stderr_fd;  /* a pipe from it, whose later lines are only in its log file */
    struct buf log; /* what has come through it */
    bool ended;
};

/* Finds argv[0], which must outlast the launch, beside this program, or on PATH. `argv` ends with NULL. */
bool launch_start(struct launch *launch, char *const argv[], struct error *err);
/* Collects what it has logged, waiting for that at most so long, and notices its end. Fails on an interrupt. */
bool launch_watch(struct launch *launch, int timeout_ms, struct error *err);
/* For a program that is ending: waits for that, shows the end of its log and says how it ended. Always false. */
bool launch_explain_failure(struct launch *launch, struct error *err);
/* Runs a program to its end, for its verdict alone. If that is no, the error is ERR_INVALID and has its reason. */
bool launch_consult(char *const argv[], struct error *err);
void launch_show_warnings(const struct launch *launch);
void launch_free(struct launch *launch);
