/* Rebuilds the index from the directory's headers. A checkpoint counts if the chain of its pages is whole; a page
 * counts if a checkpoint needs it. All else is deleted. */
#include <string.h>

#include "base/log.h"
#include "engine/cache/checkpoint.h"

/* A checkpoint's record and those of its pages, which are all of one length. */
struct chain {
    const struct record *own, **pages;
    size_t n_pages;
};

static int oldest_first(const void *left, const void *right)
{
    const struct record *a = left, *b = right;

    return (a->used_ms > b->used_ms) - (a->used_ms < b->used_ms);
}

/* False if a page is missing. */
static bool follow(struct chain *chain, const struct map *pages)
{
    const struct record_header *own = &chain->own->header;
    const struct record *record = chain->own, *last = map_get(pages, MAP_KEY(own->parent));
    uint32_t page_tokens = last ? last->header.n_tokens : RECORD_MAX_TOKENS;
    struct digest root = key_root(&own->key, own->owner);

    chain->n_pages = own->first / page_tokens;
    if (chain->n_pages > pages->count || own->first % page_tokens || own->n_tokens >= page_tokens)
        return false;
    chain->pages = xcalloc(chain->n_pages, sizeof *chain->pages);
    for (size_t i = chain->n_pages; i-- > 0; chain->pages[i] = record) {
        record = map_get(pages, MAP_KEY(record->header.parent));
        if (!record || record->header.n_tokens != page_tokens)
            return false;
    }
    return memcmp(&record->header.parent, &root, sizeof root) == 0;
}

/* Under our own key, the sizes must be those that the model will copy. Some drafter's context may follow. */
static bool is_sound(const struct cache *cache, const struct chain *chain)
{
    const struct record_header *h = &chain->own->header;
    const struct pager *pager = &cache->pager;
    uint64_t n = (uint64_t)h->first + h->n_tokens;

    if (n == 0 || h->aim < n || h->aim > 2 * MODEL_MAX_CONTEXT)
        return false;
    if (key_mismatch(&cache->key, &h->key))
        return true;
    for (size_t i = 0; i < chain->n_pages; i++)
        if (chain->pages[i]->header.payload_bytes != pager->page_bytes)
            return false;
    size_t windows = model_least_window_bytes(pager->model, (int)n, (int)h->aim);
    return h->first == chain->n_pages * pager->page_tokens && h->n_tokens < (uint32_t)pager->page_tokens &&
           h->payload_bytes >= model_page_bytes(pager->model, (int)h->n_tokens) + windows;
}

static int32_t *tokens_of(const struct chain *chain)
{
    const struct record_header *h = &chain->own->header;
    int32_t *tokens = xcalloc((size_t)h->first + h->n_tokens, sizeof *tokens);

    for (size_t i = 0; i < chain->n_pages; i++) {
        size_t n = chain->pages[i]->header.n_tokens;

        memcpy(tokens + i * n, chain->pages[i]->tokens, n * sizeof *tokens);
    }
    memcpy(tokens + h->first, chain->own->tokens, h->n_tokens * sizeof *tokens);
    return tokens;
}

/* Names cannot tell: under another key, the same tokens may have been cut into pages of another length. */
static bool is_known(struct cache *cache, const struct record_header *h, const int32_t *tokens)
{
    int n = (int)(h->first + h->n_tokens), n_common;
    struct node *node = tree_walk(&cache->forest, &space_get(cache, &h->key, h->owner)->root, tokens, n, &n_common);

    return n_common == n && node->depth == n && node->item;
}

static void add(struct cache *cache, const struct chain *chain, const int32_t *tokens)
{
    const struct record_header *h = &chain->own->header;
    struct checkpoint draft = {
        .name = h->name,
        .space = space_get(cache, &h->key, h->owner),
        .n_tokens = (int)(h->first + h->n_tokens),
        .aim = (int)h->aim,
        .n_own_tokens = (int)h->n_tokens,
        .blob_bytes = h->payload_bytes,
        .pinned = chain->own->kind == RECORD_PINNED,
        .written = true,
        .stored = true,
        .created_ms = (double)h->created_ms,
        .used_ms = chain->own->used_ms,
    };

    memcpy(draft.client, h->client, sizeof draft.client);
    for (size_t i = 0; i < chain->n_pages; i++) {
        const struct record_header *page = &chain->pages[i]->header;

        draft.last_page =
            page_named(&cache->pager, &page->name, draft.last_page, (int)page->n_tokens, page->payload_bytes);
        draft.last_page->written = true;
    }
    checkpoint_hold(cache, checkpoint_add(cache, &draft, tokens), TIER_DISK);
}

static bool import_checkpoint(struct cache *cache, const struct map *pages, const struct record *own)
{
    struct chain chain = { .own = own };
    int32_t *tokens = follow(&chain, pages) && is_sound(cache, &chain) ? tokens_of(&chain) : NULL;
    bool ok = tokens && !is_known(cache, &own->header, tokens);

    if (ok)
        add(cache, &chain, tokens);
    else
        persist_tend(cache, ERRAND_DELETE, &own->header.name, own->kind);
    free(tokens);
    free(chain.pages);
    return ok;
}

static size_t count_stale(struct cache *cache)
{
    size_t n = 0;

    LIST_EACH (struct checkpoint, c, &cache->by_use, by_use)
        n += c->space->stale != NULL;
    return n;
}

void import_directory(struct cache *cache)
{
    size_t n, n_broken = 0;
    struct record *records = disk_scan(cache->disk, &n);
    struct map pages = { 0 };

    if (!records)
        return;
    qsort(records, n, sizeof *records, oldest_first);
    for (size_t i = 0; i < n; i++)
        if (records[i].kind == RECORD_PAGE && records[i].header.n_tokens)
            map_put(&pages, MAP_KEY(records[i].header.name), &records[i]);
    for (size_t i = 0; i < n; i++)
        n_broken += records[i].kind != RECORD_PAGE && !import_checkpoint(cache, &pages, &records[i]);
    for (size_t i = 0; i < n; i++) {
        if (records[i].kind == RECORD_PAGE && !map_get(&cache->pager.named, MAP_KEY(records[i].header.name)))
            persist_tend(cache, ERRAND_DELETE, &records[i].header.name, RECORD_PAGE);
        record_free(&records[i]);
    }
    log_info(
        "cache: checkpoints on disk: %zu (%s); of another model or other settings: %zu; incomplete and deleted: %zu",
        cache->by_name.count, size_text(cache->ledgers[TIER_DISK].used).text, count_stale(cache), n_broken);
    map_free(&pages);
    free(records);
}
