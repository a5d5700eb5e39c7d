/* Finds the checkpoint that serves a prompt, resumes from it, and takes new ones. */
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "engine/cache/checkpoint.h"

/* Reading this many tokens' state from the disk is taken to cost no more than computing one. */
#define READS_PER_COMPUTE 16
#define MIN_PATIENCE_MS 2000

struct cache *cache_open(struct model *model, const struct model_plan *plan, const struct cache_config *config)
{
    struct cache *cache = xcalloc(1, sizeof *cache);
    struct list *lists[] = { &cache->spaces, &cache->by_use, &cache->unwritten, &cache->errands, &cache->chores };
    struct error err;

    cache->key = config->key;
    pager_init(&cache->pager, model, plan);
    for (size_t i = 0; i < COUNT(lists); i++)
        list_init(lists[i]);
    ledger_init(&cache->ledgers[TIER_MEMORY], config->memory_bytes);
    ledger_init(&cache->ledgers[TIER_DISK], config->disk_bytes);
    if (!config->disk_bytes || !config->dir)
        return cache;
    cache->disk = disk_open(config->dir, config->wake, config->user, &err);
    if (cache->disk)
        import_directory(cache);
    else
        log_warn("checkpoints stay in memory only: %s", err.msg);
    return cache;
}

void cache_close(struct cache *cache)
{
    if (!cache)
        return;
    disk_close(cache->disk);
    LIST_EACH (struct checkpoint, c, &cache->by_use, by_use)
        checkpoint_drop(cache, c);
    list_move_all(&cache->errands, &cache->chores);
    /* With these go the deletions that dropping has just asked for. */
    LIST_EACH (struct errand, errand, &cache->errands, link)
        errand_free(errand);
    LIST_EACH (struct space, space, &cache->spaces, link)
        free(space);
    for (enum tier tier = 0; tier < N_TIERS; tier++)
        ledger_free(&cache->ledgers[tier]);
    map_free(&cache->forest.edges);
    map_free(&cache->by_name);
    pager_free(&cache->pager);
    free(cache);
}

struct pager *cache_pager(struct cache *cache)
{
    return &cache->pager;
}

bool cache_enabled(const struct cache *cache)
{
    return cache->ledgers[TIER_MEMORY].budget || cache->disk;
}

/* ---- Resuming */

static bool within_reach(const struct cache *cache, const struct checkpoint *c, const struct cache_query *query)
{
    if (c->blob)
        return true;
    double now_ms = clock_ms(), patience_ms = MAX(MIN_PATIENCE_MS, c->n_tokens * query->token_ms);

    return now_ms >= c->unreadable_until_ms && (!cache_busy(cache) || now_ms - cache->heard_ms < patience_ms);
}

static struct checkpoint *deepest_on_the_way(const struct cache *cache, struct node *node, int n_common,
                                             const struct cache_query *query)
{
    for (; node; node = node->edge.parent) {
        struct checkpoint *c = node->item;

        if (c && c->n_tokens <= n_common && c->aim <= query->landing && within_reach(cache, c, query))
            return c;
    }
    return NULL;
}

static const char *miss_reason(const struct cache_hit *hit, const struct node *end, int limit)
{
    bool at_checkpoint = end->depth == hit->n_common && end->item;

    if (hit->n_tokens == limit || (at_checkpoint && hit->n_tokens == hit->n_common))
        return NULL;
    if (hit->n_common == 0)
        return "cold";
    return hit->n_common == limit || at_checkpoint ? "no_checkpoint" : "diverged";
}

/* Whether the model's pages are all its state. Any window or unfinished group would hold the first token. */
static bool has_only_history(const struct model *model)
{
    return model_least_window_bytes(model, 1, 1) == 0;
}

static struct cache_hit find_in(struct cache *cache, struct space *space, const struct cache_query *query)
{
    int n_common;
    struct node *end = tree_walk(&cache->forest, &space->root, query->tokens, query->limit, &n_common);
    struct checkpoint *c = deepest_on_the_way(cache, end, n_common, query);
    struct cache_hit hit = { c, c ? c->n_tokens : 0, c ? c->aim : 0, n_common, NULL };

    /* A longer checkpoint can then serve, as far as it agrees. */
    if (hit.n_tokens < n_common && has_only_history(cache->pager.model)) {
        c = tree_item_below(end);
        bool worth_reading = (int64_t)(n_common - hit.n_tokens) * READS_PER_COMPUTE >= c->n_tokens;
        if (c->blob || (worth_reading && within_reach(cache, c, query)))
            hit = (struct cache_hit){ c, n_common, n_common, n_common, NULL };
    }
    hit.miss = miss_reason(&hit, end, query->limit);
    return hit;
}

struct cache_hit cache_find(struct cache *cache, const struct cache_query *query)
{
    struct cache_hit hit = find_in(cache, space_get(cache, &cache->key, query->owner), query);

    LIST_EACH (struct space, space, &cache->spaces, link)
        if (space->stale && strcmp(space->owner, query->owner) == 0 &&
            find_in(cache, space, query).n_tokens > hit.n_common)
            hit.miss = space->stale;
    return hit;
}

int cache_frames_needed(struct cache *cache, const struct cache_hit *hit, int n_tokens)
{
    size_t n_pages, n_shared = (size_t)(hit->n_tokens / cache->pager.page_tokens);
    struct page **pages = checkpoint_pages(hit->checkpoint, &n_pages);
    int needed = sequence_frames_needed(&cache->pager, pages, n_shared, n_tokens);

    free(pages);
    return needed;
}

bool cache_fetch(struct cache *cache, const struct cache_hit *hit)
{
    if (hit->checkpoint && !checkpoint_in(hit->checkpoint, TIER_MEMORY))
        persist_read(cache, hit->checkpoint);
    return !hit->checkpoint || hit->checkpoint->blob;
}

/* This and the next queue a copy between a checkpoint's blob and a sequence, in either direction. */
static void queue_own_rows(struct pager *pager, enum transfer_kind kind, const struct checkpoint *c,
                           const struct sequence *seq)
{
    if (c->n_own_tokens) {
        int frame = seq->pages[c->n_tokens / pager->page_tokens]->frame;

        pager_queue(pager, (struct transfer){ kind, frame, c->n_own_tokens, .blob = c->blob });
    }
}

static void queue_windows(struct pager *pager, enum transfer_kind kind, const struct checkpoint *c,
                          const struct sequence *seq)
{
    size_t offset = model_page_bytes(pager->model, c->n_own_tokens);

    pager_queue(pager, (struct transfer){ kind, seq->slot, c->n_tokens, c->blob, offset, .landing = c->aim });
}

void cache_resume(struct cache *cache, struct sequence *seq, const struct cache_hit *hit, int n_tokens)
{
    struct pager *pager = &cache->pager;
    struct checkpoint *c = hit->checkpoint;
    size_t n_pages, n_shared = (size_t)(hit->n_tokens / pager->page_tokens);
    struct page **pages = checkpoint_pages(c, &n_pages);

    sequence_share(pager, seq, pages, n_shared);
    sequence_extend(pager, seq, n_tokens);
    if (c) {
        if (hit->n_tokens % pager->page_tokens && n_shared < n_pages)
            sequence_copy_page(pager, seq, n_shared, pages[n_shared]);
        else if (hit->n_tokens % pager->page_tokens)
            queue_own_rows(pager, RESTORE_PAGE, c, seq);
        queue_windows(pager, RESTORE_WINDOWS, c, seq);
        c->hits++;
        checkpoint_touch(cache, c);
    }
    free(pages);
}

/* ---- Keeping */

static struct checkpoint describe(struct cache *cache, struct sequence *seq, const struct cache_point *point)
{
    const struct model *model = cache->pager.model;
    struct checkpoint c = {
        .space = space_get(cache, &cache->key, point->owner),
        .n_tokens = point->n,
        .aim = point->aim,
        .n_own_tokens = point->n % cache->pager.page_tokens,
        .created_ms = clock_wall_ms(),
    };

    c.used_ms = c.created_ms;
    snprintf(c.client, sizeof c.client, "%s", point->client);
    c.last_page = sequence_name(&cache->pager, seq, &c.space->root_name, point->tokens, point->n);
    c.name = digest_extend(c.last_page ? &c.last_page->name : &c.space->root_name,
                           point->tokens + (c.n_tokens - c.n_own_tokens), c.n_own_tokens);
    c.blob_bytes = model_page_bytes(model, c.n_own_tokens) + model_window_bytes(model, c.n_tokens, c.aim);
    return c;
}

struct checkpoint *cache_take(struct cache *cache, struct sequence *seq, const struct cache_point *point)
{
    struct checkpoint draft = describe(cache, seq, point), *old = map_get(&cache->by_name, MAP_KEY(draft.name));

    if (old && old->aim <= draft.aim) {
        checkpoint_touch(cache, old);
        return old;
    }
    draft.pinned = old && old->pinned;
    draft.blob = blob_new(draft.blob_bytes);
    if (old)
        checkpoint_drop(cache, old);

    struct checkpoint *c = checkpoint_add(cache, &draft, point->tokens);
    queue_own_rows(&cache->pager, SAVE_PAGE, c, seq);
    queue_windows(&cache->pager, SAVE_WINDOWS, c, seq);
    checkpoint_hold(cache, c, TIER_MEMORY);
    if (cache->disk)
        list_append(&cache->unwritten, &c->unwritten);
    return c;
}

const char *cache_keep(struct cache *cache, struct checkpoint *checkpoint, bool pin, struct arena *arena)
{
    const struct digest name = checkpoint->name;

    if (pin && !checkpoint->pinned) {
        checkpoint_pin(cache, checkpoint, true);
        persist_write(cache, false);
        if (!checkpoint_in(checkpoint, TIER_DISK) && !checkpoint_fits_pinned(cache, checkpoint, TIER_MEMORY))
            checkpoint_drop(cache, checkpoint);
    }
    cache_tidy(cache, false);
    checkpoint = map_get(&cache->by_name, MAP_KEY(name));
    return checkpoint ? checkpoint_id(checkpoint, arena) : NULL;
}

/* ---- Upkeep */

void cache_set_budgets(struct cache *cache, uint64_t memory_bytes, uint64_t disk_bytes)
{
    cache->ledgers[TIER_MEMORY].budget = memory_bytes;
    cache->ledgers[TIER_DISK].budget = disk_bytes;
}

void cache_tidy(struct cache *cache, bool last_call)
{
    persist_write(cache, last_call);
    checkpoints_trim(cache, TIER_DISK);
    checkpoints_trim(cache, TIER_MEMORY);
}

bool cache_begin_chores(struct cache *cache)
{
    list_move_all(&cache->chores, &cache->errands);
    return cache->pager.n_transfers || !list_empty(&cache->chores);
}

bool cache_do_chores(struct cache *cache, struct error *err)
{
    if (!pager_transfer(&cache->pager, err))
        return false;
    if (!list_empty(&cache->chores))
        disk_submit(cache->disk, &cache->chores);
    return true;
}

bool cache_busy(const struct cache *cache)
{
    return cache->n_errands > 0;
}
