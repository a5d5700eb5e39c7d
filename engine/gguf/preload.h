/* preload.h: reads stretches of a mapped file into memory, in order, with several requests in flight. A single thread
 * that faults its way through a file leaves a fast disk mostly idle. One thread uses a preload. */
#pragma once

#include "engine/gguf/mapping.h"

struct preload;

/* Starts on the first stretch, and returns at once. Copies the list. The readers call `populate` on each piece. */
struct preload *preload_start(const struct stretch stretches[], size_t n, int n_readers,
                              void (*populate)(struct stretch));
/* Waits for the next stretch. The readers go on a little beyond it, while the caller uses it. */
void preload_next(struct preload *preload);
/* Drops what is unread. NULL is fine. */
void preload_stop(struct preload *preload);
