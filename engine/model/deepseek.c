/* The sublayers of DeepSeek's V4 and V4.1. `n` is the network, `w` a layer, and `s` the rows that an op works on. */
#include "engine/model/deepseek.h"

/* The ratio picks the frequencies of everything that a layer rotates. */
static const struct rotary *rotary_of(const struct deepseek *n, const struct layer *w)
{
    return w->ratio ? &n->yarn : &n->plain;
}

void deepseek_begin_attention(const struct step *s, const struct deepseek *n, const struct layer *w, struct source x,
                              const struct product others[], int n_others)
{
    const struct heads row = deepseek_rotated(1, n->head_dim, w->kv_norm, rotary_of(n, w));
    struct product products[MAX_PRODUCTS] = { { .out = n->qr, .weight = &w->q_a }, { .out = n->kv, .weight = &w->kv } };
    int count = 2;

    for (int i = 0; i < n_others; i++)
        products[count++] = others[i];
    if (w->selector)
        products[count++] = (struct product){ .out = n->index_gains, .weight = &w->selector->gains };
    s->op->read_project(s, products, count, &x);
    s->op->remember(s, &w->window, n->kv, &row);
}

/* The attention's queries, and the indexer's. */
static void make_queries(const struct step *s, const struct deepseek *n, const struct layer *w)
{
    const struct source qr = { .x = n->qr, .X = n->qr, .width = n->q_rank, .norm = w->q_norm };
    struct product products[2];
    int count = 0;

    if (w->groups)
        products[count++] = (struct product){ .out = n->q, .weight = &w->q_b };
    if (w->selector)
        products[count++] = (struct product){ .out = n->index_queries, .weight = &w->selector->queries };
    if (count)
        s->op->read_project(s, products, count, &qr);
}

static void select_rows(const struct step *s, const struct deepseek *n, const struct layer *w)
{
    const struct heads queries = deepseek_rotated(n->indexer.heads, n->indexer.dim, unnormalised, &n->yarn);
    struct indexer indexer = n->indexer;

    s->op->rotate(s, n->index_queries, &queries);
    indexer.queries = n->index_queries;
    indexer.gains = n->index_gains;
    indexer.keys = w->selector->keys;
    indexer.candidate_use = w->selector->candidate_use;
    s->op->select(s, n->chosen, &indexer);
}

/* One row a position is key and value for every head, so the output is rotated too, and has to be turned back. */
void deepseek_attention(const struct step *s, const struct deepseek *n, const struct layer *w)
{
    const bool chooses = w->history && !w->reads_all;
    const struct attention over = {
        .heads = w->heads,
        .kv_heads = 1,
        .dim = n->head_dim,
        .keys = &w->window,
        .values = &w->window,
        .window = n->window,
        .bounded = w->in_decoder,
        .compressed = w->history,
        .chosen = chooses ? n->chosen : NULL,
        .top_k = chooses ? n->indexer.top_k : 0,
        .sinks = w->sinks,
    };
    const struct attention_layer heads = {
        .q = n->q,
        .o = n->o,
        .queries = deepseek_rotated(w->heads, n->head_dim, n->query_norm, rotary_of(n, w)),
        .over = over,
        .turns_back = true,
        .low = &w->output_a,
        .groups = w->groups,
        .o_low = n->o_low,
    };

    make_queries(s, n, w);
    if (w->selector)
        select_rows(s, n, w);
    if (w->groups)
        s->op->attend_project(s, &(struct product){ .out = n->y, .weight = &w->output_b }, &heads);
    all_reduce(s, n->y, n->width, w->groups);
}

void deepseek_experts(const struct step *s, const struct deepseek *n, const struct layer *w, struct source x)
{
    const struct ffn *shared = unless_empty(&w->shared), *routed = unless_empty(&w->routed);
    const struct mixture all = { shared, routed, &w->router, &w->router_logits, n->router_logits, n->routes };

    mix_experts(s, n->y, all, &x, w->declared);
}

void deepseek_embed(const struct batch *batch, const void *network)
{
    const struct step s = batch_rows(batch, batch->entering[0]);
    const struct deepseek *n = network;

    s.op->embed(&s, n->X, &n->embedding, STREAMS);
}

void deepseek_head(const struct batch *batch, const struct deepseek *n, const struct crossing *crossing)
{
    const struct step s = batch_rows(batch, batch->n_draws);
    const struct source x = deepseek_streams(n, n->head_norm, crossing);

    s.op->read_project(&s, &(struct product){ .out = batch->logits, .weight = &n->head }, 1, &x);
}
