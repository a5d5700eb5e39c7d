#include "client/dsctl/departure.h"

#include <sys/syscall.h>
#include <unistd.h>

#include "client/dsctl/interrupt.h"

int departure_watch(pid_t pid)
{
    return (int)syscall(SYS_pidfd_open, pid, 0);
}

bool departure_await(int watch, bool was_asked, struct error *err)
{
    struct pollfd process = { .fd = watch, .events = POLLIN };
    bool ok = was_asked;

    if (watch < 0)
        return ok;
    while (ok && !process.revents)
        ok = interrupt_wait(&process, -1, err);
    close(watch);
    return ok;
}
