/* checkpoint.h: the cache's own records. Private to this folder.
 *
 * A checkpoint exists while some tier holds it, and a tier that holds it holds all its pages. Unless it is still being
 * read, all that the memory tier holds is in memory. */
#pragma once

#include "engine/cache/cache.h"
#include "engine/cache/disk.h"
#include "engine/cache/ledger.h"
#include "engine/cache/tree.h"

/* One owner's checkpoints under one key. */
struct space {
    struct list link;
    struct cache_key key;
    char owner[CACHE_NAME_MAX + 1];
    struct digest root_name;
    struct node root;
    const char *stale; /* key_mismatch with the cache's key */
};

struct checkpoint {
    struct digest name;
    struct space *space;
    struct node *node;
    char client[CACHE_NAME_MAX + 1];
    int n_tokens, aim;
    struct page *last_page; /* NULL if it has no full page */
    int n_own_tokens;       /* those after it */
    struct blob *blob;      /* their rows, then the windows; NULL unless in memory */
    uint64_t blob_bytes;

    struct holding {
        struct account *payer; /* NULL: the tier does not hold it */
        struct claim claim;
    } tiers[N_TIERS];
    bool pinned;
    bool written, stored; /* its write has been queued; and has succeeded */
    struct list by_use, unwritten;
    uint64_t hits;
    double unreadable_until_ms;
    double created_ms, used_ms; /* since 1970 */
};

struct cache {
    struct cache_key key;
    struct pager pager;
    struct forest forest;
    struct list spaces;
    struct map by_name;
    struct list by_use; /* the most recently used first */
    struct ledger ledgers[N_TIERS];
    uint64_t visits;

    struct disk *disk;           /* NULL: memory only */
    struct list unwritten;       /* checkpoints that the disk has yet to be offered */
    struct list errands, chores; /* queued, and set aside for cache_do_chores */
    int n_errands;               /* not yet collected */
    double heard_ms;             /* since when the disk has had errands and finished none */
    uint64_t writing_bytes, written_bytes;
    double retry_ms; /* no writes until then */
    bool last_call_made;
};

static inline bool checkpoint_in(const struct checkpoint *c, enum tier tier)
{
    return c->tiers[tier].payer != NULL;
}

static inline uint64_t checkpoint_bytes(const struct checkpoint *c)
{
    return c->blob_bytes + (c->last_page ? c->last_page->chain_bytes : 0);
}

static inline enum record_kind checkpoint_record_kind(const struct checkpoint *c)
{
    return c->pinned ? RECORD_PINNED : RECORD_CHECKPOINT;
}

/* ---- checkpoint.c */

struct space *space_get(struct cache *cache, const struct cache_key *key, const char *owner);
/* Enters a checkpoint whose identity, sizes and times are set, and whose tokens are new to its space. A tier must hold
 * it next. */
struct checkpoint *checkpoint_add(struct cache *cache, const struct checkpoint *draft, const int32_t *tokens);
const char *checkpoint_id(const struct checkpoint *c, struct arena *arena);
void checkpoint_hold(struct cache *cache, struct checkpoint *c, enum tier tier);
/* Frees the checkpoint if that was its last tier. */
void checkpoint_release(struct cache *cache, struct checkpoint *c, enum tier tier);
void checkpoint_drop(struct cache *cache, struct checkpoint *c);
/* Call it when a checkpoint has been read in or stored: it may then be given up again. */
void checkpoint_offer(struct cache *cache, struct checkpoint *c);
void checkpoint_touch(struct cache *cache, struct checkpoint *c);
void checkpoint_pin(struct cache *cache, struct checkpoint *c, bool pinned);
/* Whether the tier's budget would hold it beside the pins that cannot leave. Ask before making room for a pin. */
bool checkpoint_fits_pinned(struct cache *cache, const struct checkpoint *c, enum tier tier);
/* Gives up checkpoints until the tier is within its budget, or only pins are left. */
void checkpoints_trim(struct cache *cache, enum tier tier);
/* Its pages in order, which the caller frees. NULL has none. */
struct page **checkpoint_pages(const struct checkpoint *c, size_t *n_pages);
/* Whether `test` holds for any of its pages. Raise cache->visits first; calls with one test then share their work. */
bool checkpoint_any_page(struct cache *cache, const struct checkpoint *c,
                         bool (*test)(const struct page *page, const void *user), const void *user);

/* ---- persist.c */

/* Queues a deletion, a touch or a renaming. */
void persist_tend(struct cache *cache, enum errand_kind kind, const struct digest *name, enum record_kind record);
/* Queues writes for unwritten checkpoints, as far as the disk is keeping up. */
void persist_write(struct cache *cache, bool last_call);
/* Queues the reading of a checkpoint that only the disk holds. */
void persist_read(struct cache *cache, struct checkpoint *c);

/* ---- import.c */

/* Enters the checkpoints that the directory holds. */
void import_directory(struct cache *cache);
