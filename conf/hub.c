/* A model's name, and the folders that it stands for. */
#include "conf/hub.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "base/utf8.h"
#include "conf/paths.h"

#define HEX_DIGITS "0123456789abcdef"
#define WORD_CHARACTERS HEX_DIGITS "ghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ-_."

/* ---- Names */

bool hub_path_is_safe(const char *path)
{
    for (const char *c = path; *c; c++)
        if (iscntrl((unsigned char)*c))
            return false;
    for (const char *part = path;; part++) {
        size_t len = strcspn(part, "/");

        if (len <= 2 && strspn(part, ".") >= len)
            return false;
        part += len;
        if (!*part)
            return utf8_valid(str_of(path));
    }
}

bool hub_is_hash(const char *text, size_t digits)
{
    return strlen(text) == digits && strspn(text, HEX_DIGITS) == digits;
}

/* Copies what *text has before any of `stops`, and steps past it. */
static bool take_part(char *part, size_t size, const char **text, const char *stops)
{
    size_t len = strcspn(*text, stops);

    snprintf(part, size, "%.*s", (int)MIN(len, size - 1), *text);
    *text += len;
    return len < size && hub_path_is_safe(part);
}

static bool take_optional(char *part, size_t size, const char **text, char mark, const char *stops)
{
    if (**text != mark)
        return true;
    ++*text;
    return take_part(part, size, text, stops);
}

static bool is_repo(const char *repo)
{
    const char *slash = repo + strspn(repo, WORD_CHARACTERS);

    return *slash == '/' && !slash[1 + strspn(slash + 1, WORD_CHARACTERS)] && !strstr(repo, "--");
}

bool hub_parse(struct hub_name *name, const char *text, struct error *err)
{
    const char *rest = text;

    *name = (struct hub_name){ 0 };
    if (take_part(name->repo, sizeof name->repo, &rest, ":@") && is_repo(name->repo) &&
        take_optional(name->quant, sizeof name->quant, &rest, ':', "@") &&
        take_optional(name->revision, sizeof name->revision, &rest, '@', ":@") && !*rest)
        return true;
    return error_set(err, ERR_INVALID, "'%s' is not a model name of the form ORG/NAME[:QUANT][@REV]", text);
}

const char *hub_revision(const struct hub_name *name)
{
    return *name->revision ? name->revision : "main";
}

/* ---- Folders */

/* A variable's value followed by `below`; NULL if it has none. As in the hub's own client, "~" is the home folder. */
static char *variable_dir(const char *variable, const char *below)
{
    const char *value = getenv(variable);

    if (!value || !*value)
        return NULL;
    char *dir = paths_expand(value), *joined = xasprintf("%s%s", dir, below);

    free(dir);
    return joined;
}

char *hub_home(void)
{
    char *home = variable_dir("HF_HOME", "");

    if (!home)
        home = variable_dir("XDG_CACHE_HOME", "/huggingface");
    return home ? home : xasprintf("%s/.cache/huggingface", paths_home() ? paths_home() : "");
}

char *hub_cache(void)
{
    char *root = variable_dir("HF_HUB_CACHE", ""), *home = hub_home();

    if (!root)
        root = xasprintf("%s/hub", home);
    free(home);
    return root;
}

static char *cache_dir(const char *within, const struct hub_name *name)
{
    char *root = hub_cache();
    int org_len = (int)strcspn(name->repo, "/");
    char *dir = xasprintf("%s%s/models--%.*s--%s", root, within, org_len, name->repo, name->repo + org_len + 1);

    free(root);
    return dir;
}

char *hub_repo_dir(const struct hub_name *name)
{
    return cache_dir("", name);
}

char *hub_lock_dir(const struct hub_name *name)
{
    return cache_dir("/.locks", name);
}
