/* Looks for a pulled model among the snapshots in the cache. */
#include "conf/hub.h"

#include <dirent.h>
#include <fts.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"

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
        if (entry->fts_level == 0 || !hub_is_first_shard(entry->fts_name) || !is_whole(entry->fts_path))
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
    if (!hub_parse(&parsed, name, &ignored) || hub_stem(parsed.repo).len)
        return false;
    if (hub_find(&parsed, path, err))
        return true;
    if (err->code != ERR_NOT_FOUND)
        return false;
    return error_set(err, ERR_NOT_FOUND, "%s: no such file or pulled model; fetch it with: dsctl pull %s", name, name);
}
