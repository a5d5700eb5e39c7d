#include "conf/hub.h"

#include <ctype.h>
#include <dirent.h>
#include <fts.h>
#include <math.h>
#include <pwd.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/utf8.h"

#define DIGITS "0123456789"
#define HEX_DIGITS DIGITS "abcdef"
#define WORD_CHARACTERS HEX_DIGITS "ghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ-_."
#define SHARD_SUFFIX_LEN (sizeof "-00001-of-00002.gguf" - 1)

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

static const char *user_home(void)
{
    const char *home = getenv("HOME");
    const struct passwd *user = home && *home ? NULL : getpwuid(getuid());

    return user ? user->pw_dir : home ? home : "";
}

/* A variable's value followed by `below`; NULL if it has none. As in the hub's own client, "~" is the home folder. */
static char *variable_dir(const char *variable, const char *below)
{
    const char *value = getenv(variable);

    if (!value || !*value)
        return NULL;
    if (strncmp(value, "~/", 2) == 0)
        return xasprintf("%s%s%s", user_home(), value + 1, below);
    return xasprintf("%s%s", value, below);
}

char *hub_home(void)
{
    char *home = variable_dir("HF_HOME", "");

    if (!home)
        home = variable_dir("XDG_CACHE_HOME", "/huggingface");
    return home ? home : xasprintf("%s/.cache/huggingface", user_home());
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

/* ---- Shards and quants */

struct shard {
    size_t stem_len; /* what precedes "-00001-of-00002.gguf" or ".gguf"; 0 for another kind of file */
    unsigned number, count;
};

static struct shard shard_of(const char *file)
{
    size_t len = strlen(file), extension_len = strlen(".gguf");

    if (len <= extension_len || strcmp(file + len - extension_len, ".gguf") != 0)
        return (struct shard){ 0, 0, 1 };
    const char *end = file + len - MIN(len, SHARD_SUFFIX_LEN);
    if (end > file && *end == '-' && strspn(end + 1, DIGITS) == 5 && strncmp(end + 6, "-of-", 4) == 0 &&
        strspn(end + 10, DIGITS) == 5)
        return (struct shard){ end - file, strtoul(end + 1, NULL, 10), MAX(strtoul(end + 10, NULL, 10), 1) };
    return (struct shard){ len - extension_len, 1, 1 };
}

unsigned hub_shard_count(const char *file)
{
    return shard_of(file).count;
}

char *hub_shard(const char *file, unsigned index)
{
    struct shard shard = shard_of(file);

    if (shard.count == 1)
        return xstrdup(file);
    return xasprintf("%.*s-%05u-of-%05u.gguf", (int)shard.stem_len, file, index + 1, shard.count);
}

static bool has_word(const char *text, const char *word)
{
    for (const char *at = text; (at = strcasestr(at, word)); at++)
        if ((at == text || !isalnum((unsigned char)at[-1])) && !isalnum((unsigned char)at[strlen(word)]))
            return true;
    return false;
}

bool hub_is_model(const struct hub_name *name, const char *file)
{
    static const char *const companions[] = { "engram", "dspark", "dflash", "mtp", "mmproj", "imatrix" };

    for (size_t i = 0; i < COUNT(companions); i++)
        if (has_word(file, companions[i]) && !has_word(name->repo, companions[i]))
            return false;
    return shard_of(file).number == 1;
}

struct str hub_stem(const char *file)
{
    return (struct str){ file, shard_of(file).stem_len };
}

/* "UD-" is the mark of unsloth's mixes. */
struct str hub_quant(const char *file)
{
    size_t end = shard_of(file).stem_len, start = end;

    while (start > 0 && !strchr("-./", file[start - 1]))
        start--;
    if (start >= 3 && strncasecmp(file + start - 3, "UD-", 3) == 0)
        start -= 3;
    return (struct str){ file + start, end - start };
}

static bool spells(const char *text, size_t len, const char *quant)
{
    return strlen(quant) == len && strncasecmp(text, quant, len) == 0;
}

enum fit { FIT_NONE, FIT_ENDING, FIT_QUANT, FIT_FILE };

static enum fit fit_of(const struct hub_name *name, const char *file)
{
    const char *quant = name->quant;
    struct shard shard = shard_of(file);
    struct str own = hub_quant(file);
    size_t len = strlen(quant);

    if (shard.number == 1 && (strcmp(file, quant) == 0 || spells(file, shard.stem_len, quant)))
        return FIT_FILE;
    if (shard.number == 1 && strcasecmp(quant, "dspark") == 0 && has_word(file, quant))
        return strchr(file, '/') ? FIT_ENDING : FIT_QUANT; /* a folder holds the other precisions */
    if (!hub_is_model(name, file))
        return FIT_NONE;
    if (len == 0 || spells(own.data, own.len, quant) || spells(file, strcspn(file, "/"), quant))
        return FIT_QUANT;
    if (len < shard.stem_len && strchr("-./", file[shard.stem_len - len - 1]) &&
        spells(file + shard.stem_len - len, len, quant))
        return FIT_ENDING;
    return FIT_NONE;
}

/* Files that fit a quant equally well differ only in their whole names. */
static void offer_choices(const struct hub_name *name, char *const files[], size_t n, enum fit best, struct error *err)
{
    struct buf list = { 0 };
    bool tied = best != FIT_NONE && *name->quant;

    for (size_t i = 0; i < n && list.len < sizeof err->msg; i++) {
        struct str choice = tied ? hub_stem(files[i]) : hub_quant(files[i]);

        if (tied ? fit_of(name, files[i]) == best : hub_is_model(name, files[i]))
            buf_printf(&list, "%s%.*s", list.len ? ", " : "", STR_ARG(choice));
    }
    if (!list.len)
        error_format(err, ERR_NOT_FOUND, "%s has no GGUF model", name->repo);
    else if (best == FIT_NONE)
        error_format(err, ERR_NOT_FOUND, "%s has no %s; it has %s", name->repo, name->quant, list.data);
    else
        error_format(err, ERR_INVALID, "choose a quant, as in %s:QUANT, from %s", name->repo, list.data);
    buf_free(&list);
}

bool hub_choose(const char **first, const struct hub_name *name, char *const files[], size_t n, struct error *err)
{
    enum fit best = FIT_NONE;
    bool alone = false;

    for (size_t i = 0; i < n; i++) {
        enum fit fit = fit_of(name, files[i]);

        if (fit >= best)
            alone = fit > best;
        if (fit > best) {
            best = fit;
            *first = files[i];
        }
    }
    if (!alone)
        offer_choices(name, files, n, best, err);
    return alone;
}

/* ---- Looking in the cache */

static bool is_whole(const char *first)
{
    bool whole = true;

    for (unsigned i = 0; whole && i < hub_shard_count(first); i++) {
        char *shard = hub_shard(first, i);

        whole = access(shard, F_OK) == 0;
        free(shard);
    }
    return whole;
}

/* The first shards of the whole models in a snapshot, relative to it. */
static size_t list_snapshot(char ***files, char *snapshot)
{
    FTS *walk = fts_open((char *[]){ snapshot, NULL }, FTS_PHYSICAL | FTS_NOCHDIR, NULL);
    size_t n = 0, capacity = 0;

    if (!walk)
        return 0;
    for (FTSENT *entry; n < HUB_MAX_FILES && (entry = fts_read(walk));) {
        if (entry->fts_level == 0 || shard_of(entry->fts_name).number != 1 || !is_whole(entry->fts_path))
            continue;
        *files = xgrow(*files, &capacity, n + 1, sizeof **files);
        (*files)[n++] = xstrdup(entry->fts_path + strlen(snapshot) + 1);
    }
    fts_close(walk);
    return n;
}

static bool find_in_snapshot(char **path, const struct hub_name *name, char *snapshot, struct error *err)
{
    char **files = NULL;
    const char *first;
    size_t n = list_snapshot(&files, snapshot);
    bool found = hub_choose(&first, name, files, n, err);

    if (found)
        *path = xasprintf("%s/%s", snapshot, first);
    while (n)
        free(files[--n]);
    free(files);
    return found;
}

/* The commit that the revision stood for at the last pull, or "". */
static void read_ref(char commit[HUB_COMMIT_DIGITS + 1], const char *repo_dir, const struct hub_name *name)
{
    char *path = xasprintf("%s/refs/%s", repo_dir, hub_revision(name));
    struct buf text = { 0 };
    struct error ignored;

    file_read(&text, path, 2 * HUB_COMMIT_DIGITS, &ignored);
    snprintf(commit, HUB_COMMIT_DIGITS + 1, "%s", buf_str(&text).data);
    buf_free(&text);
    free(path);
}

/* How much a snapshot is preferred; negative if it is not of the revision asked for. */
static double preference(const char *snapshot, const char *ref, const char *revision)
{
    const char *commit = strrchr(snapshot, '/') + 1;
    struct stat status;

    if (strcmp(commit, ref) == 0)
        return INFINITY;
    if (!hub_is_hash(commit, HUB_COMMIT_DIGITS) || strncasecmp(commit, revision, strlen(revision)) != 0 ||
        stat(snapshot, &status) != 0)
        return -1;
    return (double)status.st_mtim.tv_sec + (double)status.st_mtim.tv_nsec / 1e9;
}

bool hub_find(const struct hub_name *name, char **path, struct error *err)
{
    char *repo_dir = hub_repo_dir(name), *snapshots = xasprintf("%s/snapshots", repo_dir), ref[HUB_COMMIT_DIGITS + 1];
    DIR *dir = opendir(snapshots);
    double best = -1;

    *path = NULL;
    error_format(err, ERR_NOT_FOUND, "not in %s", repo_dir);
    read_ref(ref, repo_dir, name);
    for (const struct dirent *entry; dir && (entry = readdir(dir));) {
        char *snapshot = xasprintf("%s/%s", snapshots, entry->d_name), *found = NULL;
        double score = preference(snapshot, ref, name->revision);
        struct error why;

        if (score > best && (find_in_snapshot(&found, name, snapshot, &why) || why.code == ERR_INVALID)) {
            best = score;
            free(*path);
            *path = found;
            if (!found)
                *err = why;
        }
        free(snapshot);
    }
    if (dir)
        closedir(dir);
    free(snapshots);
    free(repo_dir);
    return *path != NULL;
}

bool hub_resolve(const char *name, char **path, struct error *err)
{
    struct hub_name parsed;
    struct error ignored;

    if (access(name, F_OK) == 0) {
        *path = xstrdup(name);
        return true;
    }
    error_format_errno(err, "%s", name);
    if (!hub_parse(&parsed, name, &ignored) || shard_of(parsed.repo).stem_len)
        return false;
    if (hub_find(&parsed, path, err))
        return true;
    if (err->code != ERR_NOT_FOUND)
        return false;
    return error_set(err, ERR_NOT_FOUND, "%s: no such file or pulled model; fetch it with: dsctl pull %s", name, name);
}
