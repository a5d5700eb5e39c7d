/* hub.h: names of models on the Hugging Face hub, and where its cache keeps them. No network. Stateless.
 *
 * A repository's folder holds blobs/HASH, refs/REVISION (a commit id) and snapshots/COMMIT/FILE (links to blobs). */
#pragma once

#include "base/alloc.h"
#include "base/error.h"
#include "base/str.h"

#define HUB_COMMIT_DIGITS 40
#define HUB_MAX_FILES 100000 /* in one revision */

/* ORG/NAME[:QUANT][@REV]. A part that was left out is empty. Repository and revision are safe to put in a path. */
struct hub_name {
    char repo[200], quant[256], revision[200];
};

bool hub_parse(struct hub_name *name, const char *text, struct error *err);
const char *hub_revision(const struct hub_name *name); /* "main" if none was given */
/* True if `path` is relative, printable, and has no empty, "." or ".." part: it stays below any folder. */
bool hub_path_is_safe(const char *path);
bool hub_is_hash(const char *text, size_t digits);

/* The caller frees each. */
ALLOCATOR char *hub_home(void);
ALLOCATOR char *hub_cache(void); /* holds the folders of repositories */
ALLOCATOR char *hub_repo_dir(const struct hub_name *name);
ALLOCATOR char *hub_lock_dir(const struct hub_name *name);

/* ---- hub_files.c */

/* Of a repository's files, finds the first shard of the model that `name` means. ERR_NOT_FOUND if there is none and
 * ERR_INVALID if there are several; either message lists the choices. */
bool hub_choose(const char **first, const struct hub_name *name, char *const files[], size_t n, struct error *err);
/* True for a GGUF file that holds a model or its first shard, and not a drafter, a spare table or the like. */
bool hub_is_model(const struct hub_name *name, const char *file);
/* A GGUF file's name without its shard's number and extension, which is empty for another kind of file; and the last
 * word of that, such as "Q8_0" or "UD-IQ2_XXS". */
struct str hub_stem(const char *file);
struct str hub_quant(const char *file);
bool hub_is_first_shard(const char *file); /* a GGUF file that is not split is its own */
/* Of the model that `file` is, or is any shard of. */
unsigned hub_shard_count(const char *file);
ALLOCATOR char *hub_shard(const char *file, unsigned index); /* from 0 */

/* ---- hub_find.c */

/* The first shard of a model that is in the cache whole. The caller frees *path. With no revision that is the one
 * in "main", or else in the newest snapshot that has it. */
bool hub_find(const struct hub_name *name, char **path, struct error *err);
/* The file that a --model value means: itself if it exists, and otherwise a pulled model. The caller frees *path.
 * Links are left as they are, since a shard's siblings are found by its name. */
bool hub_resolve(const char *name, char **path, struct error *err);
