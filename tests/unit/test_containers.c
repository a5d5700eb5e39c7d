/* The containers under the scheduler and the cache, each against a plain array. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "base/alloc.h"
#include "base/heap.h"
#include "base/rng.h"
#include "base/utf8.h"
#include "engine/cache/ledger.h"
#include "engine/cache/tree.h"

#define N 200
#define ROUNDS 20000

static void an_array_grown_by_nothing_can_be_walked(void **state)
{
    size_t capacity = 0;
    int *array = xgrow(NULL, &capacity, 0, sizeof *array);

    (void)state;
    assert_true(capacity > 0);
    assert_ptr_equal(xgrow(array, &capacity, capacity, sizeof *array), array);
    free(array);
}

static void a_map_holds_what_was_put_and_not_removed(void **state)
{
    uint64_t seed = 1, keys[N];
    bool present[N] = { 0 };
    struct map map = { 0 };

    (void)state;
    for (int i = 0; i < N; i++)
        keys[i] = rng_next(&seed);
    for (int round = 0; round < ROUNDS; round++) {
        uint64_t i = rng_below(&seed, N), probe = rng_below(&seed, N);

        present[i] = rng_below(&seed, 2);
        if (present[i])
            map_put(&map, MAP_KEY(keys[i]), &keys[i]);
        else
            map_remove(&map, MAP_KEY(keys[i]));
        assert_ptr_equal(map_get(&map, MAP_KEY(keys[probe])), present[probe] ? &keys[probe] : NULL);
    }
    map_free(&map);
}

static void a_heap_gives_the_least_key_after_any_changes(void **state)
{
    struct heap_node nodes[N] = { 0 };
    struct heap heap = { 0 };
    uint64_t seed = 2;

    (void)state;
    for (int round = 0; round < ROUNDS; round++) {
        struct heap_node *node = &nodes[rng_below(&seed, N)], *least = NULL;

        if (rng_below(&seed, 3))
            heap_set(&heap, node, (double)rng_next(&seed));
        else
            heap_remove(&heap, rng_below(&seed, 2) && heap.count ? heap_first(&heap) : node);
        for (node = nodes; node < nodes + N; node++)
            if (node->place && (!least || node->key < least->key))
                least = node;
        assert_ptr_equal(heap_first(&heap), least);
    }
    heap_free(&heap);
}

struct path {
    int32_t tokens[12];
    int n;
    struct node *node;
};

static struct path random_path(uint64_t *seed)
{
    struct path path = { .n = 1 + (int)rng_below(seed, COUNT(path.tokens)) };

    for (int i = 0; i < path.n; i++)
        path.tokens[i] = (int32_t)(rng_below(seed, 5) / 3);
    return path;
}

static void check_walk(const struct forest *forest, struct node *root, const struct path paths[], struct path probe)
{
    int wanted = 0, got;

    for (int i = 0; i < N; i++)
        if (paths[i].node)
            wanted = MAX(wanted, tokens_in_common(paths[i].tokens, probe.tokens, MIN(paths[i].n, probe.n)));
    const struct path *below = tree_item_below(tree_walk(forest, root, probe.tokens, probe.n, &got));
    assert_int_equal(got, wanted);
    if (below) {
        assert_memory_equal(below->tokens, probe.tokens, got * sizeof *probe.tokens);
        tree_tokens(below->node, probe.tokens);
        assert_memory_equal(below->tokens, probe.tokens, below->n * sizeof *probe.tokens);
    }
}

static void a_tree_finds_the_longest_common_prefix_and_ends_empty(void **state)
{
    struct path paths[N] = { 0 };
    struct forest forest = { 0 };
    struct node root;
    uint64_t seed = 3;

    (void)state;
    tree_init_root(&root);
    for (int round = 0; round < ROUNDS / 4; round++) {
        struct path *path = &paths[rng_below(&seed, N)];

        if (path->node)
            tree_vacate(&forest, path->node);
        *path = random_path(&seed);
        struct node *node = tree_insert(&forest, &root, path->tokens, path->n);
        if (!node->item) {
            node->item = path;
            path->node = node;
        }
        check_walk(&forest, &root, paths, random_path(&seed));
    }
    for (int i = 0; i < N; i++)
        if (paths[i].node)
            tree_vacate(&forest, paths[i].node);
    assert_int_equal(forest.edges.count, 0);
    map_free(&forest.edges);
}

static void a_ledger_takes_from_the_largest_unless_a_claim_is_abandoned(void **state)
{
    struct claim modest = { 0 }, older = { 0 }, newer = { 0 };
    struct ledger ledger;

    (void)state;
    ledger_init(&ledger, 100);
    struct account *a = ledger_account(&ledger, "owner", "a"), *b = ledger_account(&ledger, "owner", "b");
    ledger_charge(&ledger, a, 30);
    ledger_offer(&ledger, a, &modest, 1);
    ledger_charge(&ledger, b, 70);
    ledger_offer(&ledger, b, &older, 2);
    ledger_offer(&ledger, b, &newer, 3);
    assert_null(ledger_victim(&ledger, 4));

    ledger_charge(&ledger, a, 1);
    assert_ptr_equal(ledger_victim(&ledger, 4), &older);
    assert_ptr_equal(ledger_victim(&ledger, 24 * 3600e3), &modest);

    ledger_withdraw(&ledger, &modest);
    ledger_withdraw(&ledger, &older);
    ledger_withdraw(&ledger, &newer);
    ledger_refund(&ledger, a, 31);
    ledger_refund(&ledger, b, 70);
    assert_int_equal(ledger.accounts.count, 0);
    ledger_free(&ledger);
}

static void repaired_text_is_valid_and_the_same_however_it_is_cut(void **state)
{
    static const char bytes[] = "a\x80\xA0\xBF\xC2\xE0\xED\xF0\xF4\x90\xFF\x1B";
    uint64_t seed = 4;

    (void)state;
    for (int round = 0; round < ROUNDS; round++) {
        struct buf whole = { 0 }, pieces = { 0 }, escaped = { 0 };
        char raw[6];

        for (size_t i = 0; i < sizeof raw; i++)
            raw[i] = bytes[rng_below(&seed, sizeof bytes - 1)];
        utf8_repair(&whole, (struct str){ raw, sizeof raw }, true);
        size_t used = utf8_repair(&pieces, (struct str){ raw, rng_below(&seed, sizeof raw) }, false);
        utf8_repair(&pieces, (struct str){ raw + used, sizeof raw - used }, true);
        utf8_escape(&escaped, (struct str){ raw, sizeof raw }, "");
        assert_true(utf8_valid(buf_str(&whole)) && str_equal(buf_str(&whole), buf_str(&pieces)));
        assert_true(utf8_valid(buf_str(&escaped)) && !strchr(escaped.data, 0x1B) && !strstr(escaped.data, "\xC2\x90"));
        buf_free(&whole);
        buf_free(&pieces);
        buf_free(&escaped);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_array_grown_by_nothing_can_be_walked),
        cmocka_unit_test(a_map_holds_what_was_put_and_not_removed),
        cmocka_unit_test(a_heap_gives_the_least_key_after_any_changes),
        cmocka_unit_test(a_tree_finds_the_longest_common_prefix_and_ends_empty),
        cmocka_unit_test(a_ledger_takes_from_the_largest_unless_a_claim_is_abandoned),
        cmocka_unit_test(repaired_text_is_valid_and_the_same_however_it_is_cut),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
