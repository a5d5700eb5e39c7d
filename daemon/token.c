#include "daemon/token.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/file.h"
#include "conf/token_file.h"

struct secret token_mint(void)
{
    unsigned char bits[TOKEN_SECRET_BYTES];
    struct secret secret;

    randombytes_buf(bits, sizeof bits);
    sodium_bin2hex(secret.text, sizeof secret.text, bits, sizeof bits);
    return secret;
}

struct token token_of(struct str offered)
{
    struct str text = offered.len <= TOKEN_FILE_MAX_BYTES ? token_file_trim(offered) : STR("");
    struct token token;

    crypto_generichash(token.hash, sizeof token.hash, (const unsigned char *)text.data, text.len, NULL, 0);
    return token;
}

bool token_equal(const struct token *a, const struct token *b)
{
    return sodium_memcmp(a->hash, b->hash, sizeof a->hash) == 0;
}

static void sync_directory(const char *dir)
{
    int fd = open(dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

    if (fd >= 0) {
        fsync(fd);
        close(fd);
    }
}

/* The name appears only with the whole text behind it. `name` is rename, or link, which leaves an existing file. */
static bool publish(const char *path, struct str text, int (*name)(const char *, const char *), struct error *err)
{
    char *draft = xasprintf("%s.XXXXXX", path);
    int fd = mkostemp(draft, O_CLOEXEC);
    bool ok = (fd >= 0 && file_write_fd(fd, text.data, text.len) && fsync(fd) == 0 &&
               (name(draft, path) == 0 || errno == EEXIST)) ||
              error_errno(err, "cannot write %s", path);

    if (fd >= 0) {
        close(fd);
        unlink(draft);
        sync_directory(dirname(draft));
    }
    free(draft);
    return ok;
}

bool token_save(const char *path, struct str text, struct error *err)
{
    return publish(path, text, rename, err);
}

/* If two daemons race, both read the winner's. */
static bool create(const char *path, struct error *err)
{
    struct secret line = token_mint();

    line.text[sizeof line.text - 1] = '\n';
    return publish(path, (struct str){ line.text, sizeof line.text }, link, err);
}

bool token_load(struct token *token, const char *path, struct error *err)
{
    struct buf text = { 0 };

    if (sodium_init() < 0)
        return error_set(err, ERR_INTERNAL, "libsodium cannot start");
    if ((access(path, F_OK) != 0 && !create(path, err)) || !token_file_read(&text, path, err))
        return false;
    *token = token_of(buf_str(&text));
    buf_free(&text);
    return true;
}
