/* mapping.h: which parts of a mapped file are in memory. None of this changes what can be read. Any thread. */
#pragma once

#include <stdint.h>

#include "base/error.h"

struct stretch {
    const void *data;
    uint64_t bytes;
};

/* Says that reads will be scattered, so that a fault reads its own page and no more. */
void mapping_scatter(struct stretch stretch);
/* Asks the disk for what is missing, and does not wait for it. */
void mapping_request(struct stretch stretch);
/* Reads what is missing, and maps it all, so that using it takes no fault. */
void mapping_populate(struct stretch stretch);
/* The same in huge pages, where the file system has them, for a small part of the processor's time. Later faults in the
 * stretch read as much, so it is not for scattered reads. */
void mapping_populate_huge(struct stretch stretch);
/* Gives the whole pages inside the stretch back to the kernel. */
void mapping_release(struct stretch stretch);
/* Keeps each page in memory once it has been read. */
bool mapping_lock(struct stretch stretch, struct error *err);
/* From 0 to 1, by a sample of the pages. Linux says 1 of a file that the process neither owns nor could write. */
double mapping_resident_share(struct stretch stretch);
