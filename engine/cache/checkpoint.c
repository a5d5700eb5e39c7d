/* The life of a checkpoint: who holds it, who pays for it, and when it goes. */
#include "engine/cache/checkpoint.h"

#include <assert.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"

#define MAX_BACKLOG 256 /* a disk this many errands behind is not told of hits, or a hung one would cost memory */
#define ID_DIGITS 16

struct space *space_get(struct cache *cache, const struct cache_key *key, const char *owner)
{
    LIST_EACH (struct space, space, &cache->spaces, link)
        if (!key_mismatch(&space->key, key) && strcmp(space->owner, owner) == 0)
            return space;

    struct space *space = xcalloc(1, sizeof *space);
    space->key = *key;
    snprintf(space->owner, sizeof space->owner, "%s", owner);
    space->root_name = key_root(key, owner);
    space->stale = key_mismatch(&cache->key, key);
    tree_init_root(&space->root);
    list_append(&cache->spaces, &space->link);
    return space;
}

struct checkpoint *checkpoint_add(struct cache *cache, const struct checkpoint *draft, const int32_t *tokens)
{
    struct checkpoint *c = xmemdup(draft, sizeof *draft);

    c->node = tree_insert(&cache->forest, &c->space->root, tokens, c->n_tokens);
    assert(!c->node->item);
    c->node->item = c;
    tree_touch(c->node);
    map_put(&cache->by_name, MAP_KEY(c->name), c);
    list_append(cache->by_use.next, &c->by_use);
    list_init(&c->unwritten);
    return c;
}

const char *checkpoint_id(const struct checkpoint *c, struct arena *arena)
{
    return arena_str(arena, (struct str){ digest_text(&c->name).text, ID_DIGITS }).data;
}

static uint64_t own_cost(const struct checkpoint *c, enum tier tier)
{
    return tier == TIER_DISK ? record_disk_bytes((uint64_t)c->n_own_tokens, c->blob_bytes) : sizeof *c + c->blob_bytes;
}

static uint64_t page_cost(const struct page *page, enum tier tier)
{
    return tier == TIER_DISK ? record_disk_bytes((uint64_t)page->n_tokens, page->bytes) : sizeof *page + page->bytes;
}

/* A pin keeps a checkpoint somewhere, not everywhere. */
static bool can_leave(const struct checkpoint *c, enum tier tier)
{
    if (tier == TIER_DISK)
        return !c->pinned;
    return c->blob && (!c->pinned || c->stored);
}

static void offer(struct cache *cache, struct checkpoint *c, bool as_newest)
{
    for (enum tier tier = 0; tier < N_TIERS; tier++) {
        struct holding *holding = &c->tiers[tier];

        if (!holding->payer || !can_leave(c, tier))
            ledger_withdraw(&cache->ledgers[tier], &holding->claim);
        else if (as_newest || !holding->claim.account)
            ledger_offer(&cache->ledgers[tier], holding->payer, &holding->claim, c->used_ms);
    }
}

void checkpoint_offer(struct cache *cache, struct checkpoint *c)
{
    offer(cache, c, false);
}

/* A shared page is charged to whoever held it first. */
void checkpoint_hold(struct cache *cache, struct checkpoint *c, enum tier tier)
{
    struct ledger *ledger = &cache->ledgers[tier];
    struct account *payer = c->tiers[tier].payer = ledger_account(ledger, c->space->owner, c->client);

    ledger_charge(ledger, payer, own_cost(c, tier));
    for (struct page *page = c->last_page; page && page->holds[tier]++ == 0; page = page->parent) {
        page->payers[tier] = payer;
        ledger_charge(ledger, payer, page_cost(page, tier));
    }
    checkpoint_offer(cache, c);
}

static void release_pages(struct cache *cache, struct page *page, enum tier tier)
{
    for (struct page *parent; page && --page->holds[tier] == 0; page = parent) {
        parent = page->parent;
        ledger_refund(&cache->ledgers[tier], page->payers[tier], page_cost(page, tier));
        if (tier == TIER_DISK && page->written) {
            persist_tend(cache, ERRAND_DELETE, &page->name, RECORD_PAGE);
            page->written = false;
        }
        page_settle(&cache->pager, page);
    }
}

static void leave(struct cache *cache, struct checkpoint *c, enum tier tier)
{
    struct holding *holding = &c->tiers[tier];

    if (!holding->payer)
        return;
    if (tier == TIER_MEMORY) {
        blob_drop(&c->blob);
        list_remove(&c->unwritten);
    } else if (c->written) {
        persist_tend(cache, ERRAND_DELETE, &c->name, checkpoint_record_kind(c));
        c->written = c->stored = false;
    }
    ledger_withdraw(&cache->ledgers[tier], &holding->claim);
    release_pages(cache, c->last_page, tier);
    ledger_refund(&cache->ledgers[tier], holding->payer, own_cost(c, tier));
    holding->payer = NULL;
}

void checkpoint_drop(struct cache *cache, struct checkpoint *c)
{
    leave(cache, c, TIER_MEMORY);
    leave(cache, c, TIER_DISK);
    tree_vacate(&cache->forest, c->node);
    map_remove(&cache->by_name, MAP_KEY(c->name));
    list_remove(&c->by_use);
    free(c);
}

void checkpoint_release(struct cache *cache, struct checkpoint *c, enum tier tier)
{
    leave(cache, c, tier);
    if (checkpoint_in(c, TIER_MEMORY) || checkpoint_in(c, TIER_DISK))
        checkpoint_offer(cache, c);
    else
        checkpoint_drop(cache, c);
}

void checkpoint_touch(struct cache *cache, struct checkpoint *c)
{
    c->used_ms = clock_wall_ms();
    list_remove(&c->by_use);
    list_append(cache->by_use.next, &c->by_use);
    tree_touch(c->node);
    offer(cache, c, true);
    if (c->written && cache->n_errands < MAX_BACKLOG)
        persist_tend(cache, ERRAND_TOUCH, &c->name, checkpoint_record_kind(c));
}

void checkpoint_pin(struct cache *cache, struct checkpoint *c, bool pinned)
{
    if (c->pinned == pinned)
        return;
    c->pinned = pinned;
    if (c->written)
        persist_tend(cache, ERRAND_REPIN, &c->name, checkpoint_record_kind(c));
    else if (pinned && cache->disk && c->blob && list_empty(&c->unwritten))
        list_append(&cache->unwritten, &c->unwritten);
    checkpoint_offer(cache, c);
}

/* With those of its pages that the present walk has not met. */
static uint64_t added_cost(struct cache *cache, const struct checkpoint *c, enum tier tier)
{
    uint64_t bytes = own_cost(c, tier);

    for (struct page *page = c->last_page; page && page->visit != cache->visits; page = page->parent) {
        page->visit = cache->visits;
        bytes += page_cost(page, tier);
    }
    return bytes;
}

bool checkpoint_fits_pinned(struct cache *cache, const struct checkpoint *c, enum tier tier)
{
    uint64_t bytes = 0;

    cache->visits++;
    LIST_EACH (struct checkpoint, pin, &cache->by_use, by_use)
        if (pin == c || (pin->pinned && checkpoint_in(pin, tier) && !can_leave(pin, tier)))
            bytes += added_cost(cache, pin, tier);
    return bytes <= cache->ledgers[tier].budget;
}

void checkpoints_trim(struct cache *cache, enum tier tier)
{
    double now_ms = clock_wall_ms();

    for (struct claim *claim; (claim = ledger_victim(&cache->ledgers[tier], now_ms));) {
        struct holding *holding = CONTAINER_OF(claim, struct holding, claim);

        checkpoint_release(cache, CONTAINER_OF(holding - tier, struct checkpoint, tiers), tier);
    }
}

struct page **checkpoint_pages(const struct checkpoint *c, size_t *n_pages)
{
    struct page *page = c ? c->last_page : NULL;
    size_t i = *n_pages = page ? (size_t)(c->n_tokens / page->n_tokens) : 0;
    struct page **pages = xcalloc(i, sizeof *pages);

    for (; page; page = page->parent)
        pages[--i] = page;
    return pages;
}

bool checkpoint_any_page(struct cache *cache, const struct checkpoint *c,
                         bool (*test)(const struct page *page, const void *user), const void *user)
{
    struct page *end = c->last_page;

    while (end && end->visit != cache->visits && !test(end, user))
        end = end->parent;
    bool verdict = end && (end->visit != cache->visits || end->verdict);

    for (struct page *page = c->last_page; page && page != end; page = page->parent) {
        page->visit = cache->visits;
        page->verdict = verdict;
    }
    return verdict;
}
