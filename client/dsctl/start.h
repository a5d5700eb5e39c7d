/* start.h: starting a daemon. The operands of `args` are its flags, to which --instance and --socket are added. */
#pragma once

#include "client/dsctl/option.h"

#define START_LEFT_RUNNING "the daemon was left running, since a new one would not start"

/* dsd's command line. The caller frees the array, which borrows its words. */
char **start_argv(const struct args *args, int *argc);
/* Asks dsd whether it could serve so, once a daemon that runs now has gone. Starts nothing. */
bool start_check(const struct args *args, struct error *err);
/* Returns once a daemon is ready with the model, and its gateway if one is wanted. A daemon with another model is
 * stopped if `args` has --replace, and is otherwise an error. Catch interrupts first. */
bool start_daemon(const struct args *args, struct error *err);
