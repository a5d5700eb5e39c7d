/* checkup.h: the findings of `dsctl doctor`, and its checks of the machine. Each check adds at least one finding. */
#pragma once

#include <sys/types.h>

#include "client/json.h"

enum verdict { VERDICT_OK, VERDICT_WARNING, VERDICT_PROBLEM };

struct checkup {
    const char *root;      /* is put before /proc, /sys and /dev: "", except in tests */
    const char *check;     /* the one in progress */
    json_object *findings; /* an array of check, verdict, finding and advice */
    size_t n_problems;
};

void checkup_pass(struct checkup *checkup, const char *format, ...) PRINTF_LIKE(2, 3);
void checkup_fault(struct checkup *checkup, enum verdict verdict, const char *advice, const char *format, ...)
    PRINTF_LIKE(4, 5);

/* What a daemon needs of the host. */
struct appetite {
    pid_t pid;             /* of the one that runs, whose limits then count; or 0 */
    uint64_t mapped_bytes; /* all of the model's files */
    uint64_t weight_bytes; /* that must stay in RAM */
    uint64_t locked_bytes;
};

/* True if there is a card that this user could use. `device` is the setting. */
bool checkup_driver(struct checkup *checkup, const char *device);
void checkup_memory(struct checkup *checkup, struct appetite appetite);
/* For a directory that dsd makes if it is missing, and may fill by `wanted_bytes` more. */
void checkup_directory(struct checkup *checkup, const char *dir, const char *key, uint64_t wanted_bytes);
