/* departure.h: waits for the exit of a process that is not our child. Watch it before asking it to go, while its pid is
 * still its own. */
#pragma once

#include <sys/types.h>

#include "base/error.h"

/* A descriptor, or -1 if the process cannot be watched. */
int departure_watch(pid_t pid);
/* Closes `watch`, after waiting for the exit if `was_asked`. False if it was not asked, and after an interrupt. */
bool departure_await(int watch, bool was_asked, struct error *err);
