#include "client/dsctl/ledger.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "client/dsctl/request.h"
#include "client/dsctl/userfile.h"
#include "conf/paths.h"

#define LINE_START "{\"id\":"

static bool open_locked(struct ledger *ledger, struct stat *status, struct error *err)
{
    ledger->fd = open(ledger->name, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
    if (ledger->fd < 0 || fstat(ledger->fd, status) != 0)
        return error_errno(err, "%s", ledger->name);
    if (S_ISREG(status->st_mode) && flock(ledger->fd, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
        return error_set(err, ERR_BUSY, "%s: another batch is writing to it", ledger->name);
    return true;
}

/* Appends the line to `kept` if it is a result. False if no batch wrote it. */
static bool review_line(struct ledger *ledger, struct buf *kept, struct str line, bool may_be_torn)
{
    struct error ignored;
    json_object *entry = userfile_parse(line, 1, &ignored);
    bool is_result = json_at(entry, "id") && json_at(entry, "finish");
    bool is_torn = !entry && may_be_torn && strncmp(line.data, LINE_START, MIN(line.len, strlen(LINE_START))) == 0;
    bool is_ours = is_result || is_torn || json_at(entry, "error.code") || !userfile_trim(line).len;

    if (is_result) {
        struct str id = arena_str(&ledger->arena, json_spell(json_at(entry, "id")));

        map_put(&ledger->done, id, ledger);
        buf_add_str(kept, line);
        buf_puts(kept, "\n");
    }
    json_object_put(entry);
    return is_ours;
}

static bool review(struct ledger *ledger, struct buf *kept, struct str text, struct error *err)
{
    struct str line;

    for (size_t number = 1; userfile_line(&text, &line); number++)
        if (!review_line(ledger, kept, line, text.len == 0))
            return error_set(err, ERR_INVALID, "%s: line %zu is not the output of a batch; name another file",
                             ledger->name, number);
    return true;
}

/* The old file stays locked until the new one is. */
static bool rewrite(struct ledger *ledger, struct str kept, mode_t mode, struct error *err)
{
    char *target = realpath(ledger->name, NULL);
    int old = ledger->fd;
    struct stat status;

    if (!target)
        return error_errno(err, "%s", ledger->name);
    ledger->fd = -1;
    bool ok = file_replace(target, &kept, 1, err) && open_locked(ledger, &status, err);
    if (ok)
        fchmod(ledger->fd, mode & ACCESSPERMS);
    close(old);
    free(target);
    return ok;
}

static bool resume(struct ledger *ledger, mode_t mode, struct error *err)
{
    struct buf text = { 0 }, kept = { 0 };
    bool ok = userfile_bytes(&text, ledger->name, LEDGER_MAX_BYTES, err) &&
              review(ledger, &kept, buf_str(&text), err) &&
              (str_equal(buf_str(&kept), buf_str(&text)) || rewrite(ledger, buf_str(&kept), mode, err));

    buf_free(&text);
    buf_free(&kept);
    return ok;
}

bool ledger_open(struct ledger *ledger, const char *path, struct error *err)
{
    struct stat status;

    *ledger = (struct ledger){ .fd = -1 };
    if (!path || strcmp(path, "-") == 0)
        return true;
    ledger->name = paths_expand(path);
    return open_locked(ledger, &status, err) && (!S_ISREG(status.st_mode) || resume(ledger, status.st_mode, err));
}

void ledger_close(struct ledger *ledger)
{
    if (ledger->fd >= 0)
        close(ledger->fd);
    free(ledger->name);
    map_free(&ledger->done);
    arena_free(&ledger->arena);
}

bool ledger_has(const struct ledger *ledger, json_object *id)
{
    return map_get(&ledger->done, json_spell(id)) != NULL;
}

/* Takes `fields`. */
static bool add_line(struct ledger *ledger, json_object *id, json_object *fields, struct error *err)
{
    json_object *entry = OBJECT({ "id", J(id) });
    struct buf line = { 0 };

    request_add_missing(entry, fields);
    json_add_line(&line, entry);
    bool ok = ledger->name ? file_write_fd(ledger->fd, line.data, line.len)
                           : fwrite(line.data, 1, line.len, stdout) == line.len && fflush(stdout) == 0;
    if (!ok)
        error_format_errno(err, "%s", ledger->name ? ledger->name : "stdout");
    buf_free(&line);
    json_object_put(entry);
    json_object_put(fields);
    return ok;
}

bool ledger_add_result(struct ledger *ledger, json_object *id, json_object *result, struct error *err)
{
    return add_line(ledger, id, json_object_get(result), err);
}

bool ledger_add_error(struct ledger *ledger, json_object *id, size_t line, const char *code, const char *message,
                      struct error *err)
{
    json_object *error = OBJECT({ "code", J(code) }, { "message", J(message) });

    return add_line(ledger, id, OBJECT({ "line", J(line) }, { "error", error }), err);
}
