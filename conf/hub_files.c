/* What the names of GGUF files tell: their shards, their quants, and which of them a model's name means. */
#include "conf/hub.h"

#include <ctype.h>
#include <string.h>
#include <strings.h>

#define DIGITS "0123456789"
#define SHARD_SUFFIX_LEN (sizeof "-00001-of-00002.gguf" - 1)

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

bool hub_is_first_shard(const char *file)
{
    return shard_of(file).number == 1;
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
    return hub_is_first_shard(file);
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
