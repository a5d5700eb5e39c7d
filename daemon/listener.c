#include "daemon/listener.h"

#include <errno.h>
#include <ev.h>
#include <fcntl.h>
#include <libgen.h>
#include <string.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/file.h"
#include "base/log.h"
#include "conf/address.h"

#define SOCKET_TYPE (SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC)
#define RETRY_SECONDS 0.1

struct listener {
    struct sockaddr_un address;
    int lock, fd;
    bool bound;
    bool starved; /* the latest accept failed, and that was logged */
    ev_io incoming;
    ev_timer retry;
    struct listener_options options;
};

/* A directory that dsd makes lets the socket's group through. */
static bool make_directory(const struct listener *listener, struct error *err)
{
    struct sockaddr_un scratch = listener->address;
    const char *dir = dirname(scratch.sun_path);
    gid_t group = listener->options.group;

    if (access(dir, F_OK) == 0)
        return true;
    return file_make_dirs(dir, 0700, err) &&
           (group == NO_GROUP || (chown(dir, (uid_t)-1, group) == 0 && chmod(dir, 0710) == 0) ||
            error_errno(err, "cannot give %s to the socket-group", dir));
}

static bool take_lock(struct listener *listener, struct error *err)
{
    const char *path = listener->address.sun_path;
    char *lock_path = xasprintf("%s.lock", path);

    listener->lock = open(lock_path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
    free(lock_path);
    if (listener->lock >= 0 && flock(listener->lock, LOCK_EX | LOCK_NB) == 0)
        return true;
    if (errno == EWOULDBLOCK)
        return error_set(err, ERR_BUSY, "%s: another dsd is already running there; stop it, or use --instance", path);
    return error_errno(err, "%s.lock", path);
}

static bool is_abandoned(const struct sockaddr_un *address)
{
    int probe = socket(AF_UNIX, SOCKET_TYPE, 0);
    bool refused = connect(probe, (const struct sockaddr *)address, sizeof *address) != 0 && errno == ECONNREFUSED;

    if (probe >= 0)
        close(probe);
    return refused;
}

static bool remove_stale(const struct sockaddr_un *address, struct error *err)
{
    const char *path = address->sun_path;
    struct stat status;

    if (lstat(path, &status) != 0)
        return true;
    if (!S_ISSOCK(status.st_mode))
        return error_set(err, ERR_INVALID, "%s: exists and is not a socket", path);
    if (!is_abandoned(address))
        return error_set(err, ERR_BUSY, "%s: another program is listening there", path);
    return unlink(path) == 0 || error_errno(err, "cannot remove the stale socket %s", path);
}

static void warn_of_closed_directory(const char *path, gid_t group)
{
    char *full = realpath(path, NULL), *slash;
    struct stat status;

    while (full && (slash = strrchr(full, '/')) && slash != full) {
        *slash = '\0';
        if (stat(full, &status) == 0 && !(status.st_mode & (status.st_gid == group ? S_IXGRP : S_IXOTH))) {
            log_warn("the socket-group cannot pass through %s: name a socket elsewhere, such as in /run/dsd", full);
            break;
        }
    }
    free(full);
}

static bool share(const char *path, gid_t group, struct error *err)
{
    warn_of_closed_directory(path, group);
    return (chown(path, (uid_t)-1, group) == 0 && chmod(path, 0660) == 0) ||
           error_errno(err, "cannot give %s to the socket-group, of which dsd's user must be a member", path);
}

static bool bind_socket(struct listener *listener, struct error *err)
{
    const char *path = listener->address.sun_path;

    listener->fd = socket(AF_UNIX, SOCKET_TYPE, 0);
    listener->bound =
        listener->fd >= 0 && bind(listener->fd, (struct sockaddr *)&listener->address, sizeof listener->address) == 0;
    if (!listener->bound || chmod(path, 0600) != 0)
        return error_errno(err, "cannot listen on %s", path);
    return (listener->options.group == NO_GROUP || share(path, listener->options.group, err)) &&
           (listen(listener->fd, SOMAXCONN) == 0 || error_errno(err, "cannot listen on %s", path));
}

static bool create(struct listener *listener, struct error *err)
{
    return address_of_socket(&listener->address, listener->options.path, err) && make_directory(listener, err) &&
           take_lock(listener, err) && remove_stale(&listener->address, err) && bind_socket(listener, err);
}

static bool inherit(struct listener *listener, struct error *err)
{
    struct sockaddr_un *address = &listener->address;

    listener->fd = listener->options.inherited;
    if (getsockname(listener->fd, (struct sockaddr *)address, &(socklen_t){ sizeof *address - 1 }) != 0 ||
        address->sun_family != AF_UNIX)
        return error_set(err, ERR_INVALID, "LISTEN_FDS must pass a Unix socket; only dsd-gateway serves TCP");
    if (!address->sun_path[0])
        address->sun_path[0] = '@';
    return true;
}

/* With no descriptor to spare, the waiting client would wake the loop again at once. */
static void pause_accepting(struct ev_loop *loop, struct listener *listener)
{
    if (!listener->starved)
        log_warn("cannot accept a connection: %s; new clients wait", strerror(errno));
    listener->starved = true;
    ev_io_stop(loop, &listener->incoming);
    ev_timer_again(loop, &listener->retry);
}

static void on_retry(struct ev_loop *loop, ev_timer *timer, int events)
{
    (void)events;
    ev_timer_stop(loop, timer);
    ev_io_start(loop, &CONTAINER_OF(timer, struct listener, retry)->incoming);
}

static void on_incoming(struct ev_loop *loop, ev_io *io, int events)
{
    struct listener *listener = CONTAINER_OF(io, struct listener, incoming);
    int fd = accept4(listener->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

    (void)events;
    if (fd >= 0) {
        listener->starved = false;
        listener->options.on_client(listener->options.user, fd);
    } else if (errno != EAGAIN && errno != EINTR && errno != ECONNABORTED) {
        pause_accepting(loop, listener);
    }
}

struct listener *listener_open(const struct listener_options *options, struct error *err)
{
    struct listener *listener = xmalloc(sizeof *listener);

    *listener = (struct listener){ .lock = -1, .fd = -1, .options = *options };
    if (!(options->inherited >= 0 ? inherit : create)(listener, err)) {
        listener_close(listener);
        return NULL;
    }
    ev_timer_init(&listener->retry, on_retry, 0, RETRY_SECONDS);
    ev_io_init(&listener->incoming, on_incoming, listener->fd, EV_READ);
    ev_io_start(EV_DEFAULT, &listener->incoming);
    return listener;
}

const char *listener_path(const struct listener *listener)
{
    return listener->address.sun_path;
}

/* The lock's file stays: with it gone, two daemons could each lock a file of that name. */
void listener_close(struct listener *listener)
{
    ev_io_stop(EV_DEFAULT, &listener->incoming);
    ev_timer_stop(EV_DEFAULT, &listener->retry);
    if (listener->bound)
        unlink(listener->address.sun_path);
    if (listener->fd >= 0)
        close(listener->fd);
    if (listener->lock >= 0)
        close(listener->lock);
    free(listener);
}
