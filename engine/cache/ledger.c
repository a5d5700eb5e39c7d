#include "engine/cache/ledger.h"

#include "base/alloc.h"

#define ABANDONED_MS (3600 * 1000.0)

struct account {
    struct buf name; /* owner, NUL, client */
    uint64_t bytes;
    struct list claims;
    struct heap_node by_use;
};

void ledger_init(struct ledger *ledger, uint64_t budget)
{
    *ledger = (struct ledger){ .budget = budget };
    list_init(&ledger->claims);
}

void ledger_free(struct ledger *ledger)
{
    map_free(&ledger->accounts);
    heap_free(&ledger->by_use);
}

struct account *ledger_account(struct ledger *ledger, const char *owner, const char *client)
{
    struct buf name = { 0 };

    buf_printf(&name, "%s%c%s", owner, 0, client);
    struct account *account = map_get(&ledger->accounts, buf_str(&name));
    if (account) {
        buf_free(&name);
        return account;
    }
    account = xcalloc(1, sizeof *account);
    account->name = name;
    list_init(&account->claims);
    map_put(&ledger->accounts, buf_str(&account->name), account);
    return account;
}

static void reorder(struct ledger *ledger, struct account *account)
{
    if (list_empty(&account->claims))
        heap_remove(&ledger->by_use, &account->by_use);
    else
        heap_set(&ledger->by_use, &account->by_use, -(double)account->bytes);
}

void ledger_charge(struct ledger *ledger, struct account *account, uint64_t bytes)
{
    ledger->used += bytes;
    account->bytes += bytes;
    reorder(ledger, account);
}

void ledger_refund(struct ledger *ledger, struct account *account, uint64_t bytes)
{
    ledger_charge(ledger, account, -bytes);
    if (account->bytes)
        return;
    map_remove(&ledger->accounts, buf_str(&account->name));
    buf_free(&account->name);
    free(account);
}

void ledger_offer(struct ledger *ledger, struct account *account, struct claim *claim, double used_ms)
{
    ledger_withdraw(ledger, claim);
    claim->account = account;
    claim->used_ms = used_ms;
    list_append(&account->claims, &claim->in_account);
    list_append(&ledger->claims, &claim->in_ledger);
    reorder(ledger, account);
}

void ledger_withdraw(struct ledger *ledger, struct claim *claim)
{
    if (!claim->account)
        return;
    list_remove(&claim->in_account);
    list_remove(&claim->in_ledger);
    reorder(ledger, claim->account);
    claim->account = NULL;
}

struct claim *ledger_victim(const struct ledger *ledger, double now_ms)
{
    struct claim *oldest = LIST_FIRST_ITEM(&ledger->claims, struct claim, in_ledger);

    if (ledger->used <= ledger->budget || !oldest)
        return NULL;
    if (now_ms - oldest->used_ms > ABANDONED_MS)
        return oldest;
    struct account *largest = CONTAINER_OF(heap_first(&ledger->by_use), struct account, by_use);
    return CONTAINER_OF(largest->claims.next, struct claim, in_account);
}
