/* Several ranks on one device of the target's kind: on a card, they share it. */
#include <math.h>
#include <string.h>

#include "base/rng.h"
#include "engine/model/deepseek.h"
#include "tests/kernel/fixture.h"

#define CONTEXT 256

static struct team *join(struct mesh mesh, enum link_kind kind, int timeout_ms)
{
    struct device *devices[MAX_RANKS];
    struct error err;

    for (int rank = 0; rank < mesh_ranks(mesh); rank++)
        devices[rank] = target_open(ACTIVATIONS_F32, 1);
    return fixture_team(team_join(devices, &(struct link_options){ mesh, kind, timeout_ms }, &err), &err);
}

/* ---- Collectives */

struct exchange {
    const struct team *team;
    int n_rows, width;
    unsigned idle; /* a bit for each rank that does not contribute */
    float *given[MAX_RANKS], *got[MAX_RANKS], *x[MAX_RANKS];
};

static size_t bytes_of(const struct exchange *e)
{
    return sizeof(float) * e->n_rows * e->width;
}

/* Magnitudes differ widely, so that the order of a sum shows. */
static struct exchange prepare(const struct team *team, int n_rows, int width, uint64_t *rng)
{
    const uint64_t bits = rng_next(rng);
    struct exchange e = { team, n_rows, width, .idle = (unsigned)(bits & bits >> 32) };
    struct error err;

    for (int rank = 0; rank < mesh_ranks(team->mesh); rank++) {
        struct device *dev = team_device(team, rank);

        e.given[rank] = test_alloc(bytes_of(&e));
        e.got[rank] = test_alloc(bytes_of(&e));
        for (int i = 0; i < n_rows * width; i++)
            e.given[rank][i] = ldexpf((float)rng_below(rng, 1 << 24) - (1 << 23), -(int)rng_below(rng, 8));
        CHECK_OK(e.x[rank] = dev->alloc(dev, bytes_of(&e), &err), err);
        dev->upload(dev, e.x[rank], e.given[rank], bytes_of(&e));
    }
    return e;
}

static bool fetch(const struct exchange *e, int rank, struct error *err)
{
    struct device *dev = e->team->devices[rank];

    dev->download(dev, e->got[rank], e->x[rank], bytes_of(e));
    return team_finish(e->team, rank, err);
}

static bool sum_up(void *context, int rank, struct error *err)
{
    const struct exchange *e = context;
    const struct step s = { .device = e->team->devices[rank], .n_rows = e->n_rows };

    e->team->link->ops->all_reduce(&s, e->x[rank], e->width, !(e->idle >> rank & 1));
    return fetch(e, rank, err);
}

static void check_sums(const struct exchange *e)
{
    const int tp = e->team->mesh.tp;

    for (int rank = 0; rank < mesh_ranks(e->team->mesh); rank++) {
        float *wanted = test_alloc(bytes_of(e));

        for (int k = rank / tp * tp; k < (rank / tp + 1) * tp; k++)
            for (int i = 0; !(e->idle >> k & 1) && i < e->n_rows * e->width; i++)
                wanted[i] += e->given[k][i];
        CHECK_SAME(e->got[rank], wanted, bytes_of(e));
    }
}

/* From one value to several pieces on each track of a simulated card, and not in whole vectors. */
static const int shapes[][2] = { { 1, 1 }, { 3, 171 }, { 1, 5120 }, { 29, 5119 }, { 1, 7 }, { 6, 5120 } };

static void every_rank_gets_the_sum_in_rank_order_at_any_size(void)
{
    static const struct mesh meshes[] = { { 1, 2 }, { 2, 3 }, { 1, 8 } };
    struct error err;
    uint64_t rng = 1;

    for (size_t m = 0; m < COUNT(meshes); m++) {
        const struct team *team = join(meshes[m], m % 2 ? LINK_PEER : LINK_HOST, PATIENCE_MS);

        for (size_t i = 0; i < COUNT(shapes); i++) {
            struct exchange e = prepare(team, shapes[i][0], shapes[i][1], &rng);

            test_case("%d ranks, [%d, %d]", meshes[m].tp, e.n_rows, e.width);
            CHECK_OK(team_run(team, sum_up, &e, &err), err);
            check_sums(&e);
        }
    }
}

static bool pass_along(void *context, int rank, struct error *err)
{
    const struct exchange *e = context;
    const struct step s = { .device = e->team->devices[rank], .n_rows = e->n_rows };

    if (rank > 0)
        e->team->link->ops->receive(&s, e->x[rank], e->width, rank - 1);
    if (rank < mesh_root(e->team->mesh))
        e->team->link->ops->send(&s, e->x[rank], e->width);
    return fetch(e, rank, err);
}

static void what_is_sent_arrives_whole_at_any_size(void)
{
    const struct team *team = join((struct mesh){ 3, 1 }, LINK_HOST, PATIENCE_MS);
    struct error err;
    uint64_t rng = 1;

    for (size_t i = 0; i < COUNT(shapes); i++) {
        struct exchange e = prepare(team, shapes[i][0], shapes[i][1], &rng);

        CHECK_OK(team_run(team, pass_along, &e, &err), err);
        CHECK_SAME(e.got[2], e.given[0], bytes_of(&e));
    }
}

static bool all_but_rank_1(void *context, int rank, struct error *err)
{
    return rank == 1 || sum_up(context, rank, err);
}

static bool rank_1_fails(void *context, int rank, struct error *err)
{
    return rank == 1 ? error_set(err, ERR_INTERNAL, "the cause") : sum_up(context, rank, err);
}

static void a_rank_that_stays_away_is_named_at_the_deadline(void)
{
    uint64_t rng = 1;
    struct exchange e = prepare(join((struct mesh){ 1, 2 }, LINK_AUTO, 200), 1, 5120, &rng);
    struct error err;

    CHECK(!team_run(e.team, all_but_rank_1, &e, &err));
    CHECK_THAT(strstr(err.msg, "has waited 200 ms for rank 1"), "%s", err.msg);
}

static void nobody_waits_for_a_rank_that_has_failed(void)
{
    uint64_t rng = 1;
    struct exchange e = prepare(join((struct mesh){ 1, 3 }, LINK_AUTO, INT32_MAX), 1, 5120, &rng);
    struct error err;

    CHECK(!team_run(e.team, rank_1_fails, &e, &err));
    CHECK_THAT(strcmp(err.msg, "the cause") == 0, "%s", err.msg);
}

/* ---- Models */

static struct model *load_micro(struct mesh mesh, int chunk)
{
    struct model *model = fixture_model("tests/data/micro.gguf");
    struct model_plan plan = { .kv = KV_F32, .slots = 1, .chunk = chunk, .context = CONTEXT };

    fixture_load(model, join(mesh, LINK_AUTO, PATIENCE_MS), &plan);
    return model;
}

static void *fetched(struct model *model, int rank, const void *array, size_t bytes)
{
    struct device *dev = rank_device(&model->ranks[rank]);
    void *values = test_alloc(bytes);
    struct error err;

    dev->download(dev, values, array, bytes);
    CHECK_OK(model_finish(model, &err), err);
    return values;
}

/* The streams hold all that earlier layers chose. One of the three ranks has no heads in each layer. */
static void ranks_agree_bit_for_bit_on_streams_experts_and_rows(void)
{
    const int n_rows = 30;
    struct model *model = load_micro((struct mesh){ 1, 3 }, n_rows);
    const struct deepseek *first = model->ranks[0].network;

    CHECK_CLOSE(fixture_step(model, 0, n_rows, 0),
                fixture_step(load_micro((struct mesh){ 1, 1 }, n_rows), 0, n_rows, 0), VOCABULARY, 1e-4);
    for (int rank = 1; rank < 3; rank++) {
        const struct deepseek *n = model->ranks[rank].network;

#define CHECK_AGREED(array, width)                                   \
    CHECK_SAME(fetched(model, rank, n->array, 4 * n_rows * (width)), \
               fetched(model, 0, first->array, 4 * n_rows * (width)), 4 * n_rows * (width))
        CHECK_AGREED(X, STREAMS * n->width);
        CHECK_AGREED(routes.experts, n->routes.used);
        CHECK_AGREED(chosen, n->indexer.top_k);
        CHECK_AGREED(indexer.candidates, n->indexer.n_blocks);
    }
}

/* Four stages part a compressor from its readers, and most rows stop below the last. */
static void stages_and_passes_change_no_bit(void)
{
    const int n = 70;
    struct model *one = load_micro((struct mesh){ 1, 1 }, n), *four = load_micro((struct mesh){ 4, 1 }, n);

    CHECK(four->plan.pass_rows < n);
    CHECK_SAME(fixture_step(four, 0, n, n - 1), fixture_step(one, 0, n, n - 1), VOCABULARY * sizeof(float));
    CHECK_SAME(fixture_step(four, n, n + 1, n), fixture_step(one, n, n + 1, n), VOCABULARY * sizeof(float));
}

/* ---- Giving a step up half-way */

static atomic_bool abandon;
static atomic_int ops_left;
static void (*true_remember)(const struct step *s, const struct store *store, const float *x,
                             const struct heads *heads);

static void remember_and_count(const struct step *s, const struct store *store, const float *x,
                               const struct heads *heads)
{
    if (atomic_fetch_sub(&ops_left, 1) == 1)
        atomic_store(&abandon, true);
    true_remember(s, store, x, heads);
}

static void all_ranks_give_a_step_up_at_the_same_place(void)
{
    static const struct mesh meshes[] = { { 1, 3 }, { 2, 2 } };
    const int n = 140;

    for (size_t m = 0; m < COUNT(meshes); m++) {
        struct model *model = load_micro(meshes[m], n);
        const float *wanted = fixture_step(model, 0, n, n - 1);
        struct ops *ops = memcpy(test_alloc(sizeof *ops), model->ranks->dev->ops, sizeof *ops);

        true_remember = ops->remember;
        ops->remember = remember_and_count;
        model->ranks->dev->ops = ops;
        model_watch(model, &abandon);
        atomic_store(&ops_left, 3);
        fixture_step(model, 0, n, n - 1);
        CHECK(model_abandoned(model));
        atomic_store(&abandon, false);
        CHECK_SAME(fixture_step(model, 0, n, n - 1), wanted, VOCABULARY * sizeof(float));
    }
}

/* ---- Placement, with no device */

static bool fit(struct model *model, struct mesh mesh, const uint64_t free_bytes[], struct error *err)
{
    struct model_plan plan = { .slots = 1, .chunk = 1, .context = 16 };
    struct room rooms[MAX_RANKS];

    for (int rank = 0; rank < mesh_ranks(mesh); rank++)
        rooms[rank] = (struct room){ rank ? "another" : "the first", .free_bytes = free_bytes[rank / mesh.tp] };
    return model_divide(model, mesh, &plan, err) && model_fit(model, rooms, &plan, err);
}

static void stages_are_sized_by_their_free_memory(void)
{
    struct model *model = fixture_model("tests/data/quant-00001-of-00003.gguf");
    const uint64_t all = model_info(model)->weight_bytes;
    struct error err;

    CHECK_OK(fit(model, (struct mesh){ 2, 1 }, (uint64_t[]){ all, all }, &err), err);
    CHECK(model_budget(model, 0)->weight_bytes > all * 4 / 10 && model_budget(model, 1)->weight_bytes > all * 4 / 10);
    CHECK_OK(fit(model, (struct mesh){ 2, 1 }, (uint64_t[]){ all / 3, all }, &err), err);
    CHECK(model_budget(model, 0)->weight_bytes > all / 10 && model_budget(model, 0)->weight_bytes < all / 3);
    CHECK(model_budget(model, 0)->weight_bytes + model_budget(model, 1)->weight_bytes == all);
    CHECK(!fit(model, (struct mesh){ 2, 1 }, (uint64_t[]){ all / 100, 2 * all }, &err));
    CHECK_THAT(err.code == ERR_TOO_LARGE && strstr(err.msg, "the first has"), "%s", err.msg);
}

static void ranks_take_turns_at_what_does_not_divide(void)
{
    const int all_columns = 10 * 32; /* of an expert in each layer */
    struct model *model = fixture_model("tests/data/micro.gguf");
    struct error err;

    for (int tp = 2; tp <= MAX_TP; tp++) {
        CHECK_OK(fit(model, (struct mesh){ 1, tp }, (uint64_t[]){ 1 << 30 }, &err), err);
        for (int rank = 0; rank < tp; rank++) {
            int columns = 0;

            for (int l = 0; l < model_info(model)->layers; l++)
                columns += ((struct deepseek *)model->ranks[rank].network)->layers[l].routed.down.cols;
            CHECK_THAT(abs(columns - all_columns / tp) <= tp / 2, "rank %d of %d has %d columns", rank, tp, columns);
        }
    }
}

static void shares_cover_every_unit_once_and_differ_by_one_at_most(void)
{
    for (int tp = 1; tp <= MAX_TP; tp++)
        for (int units = 0; units < 3 * tp; units++)
            for (int turn = 0; turn < tp; turn++) {
                int next = 0;

                for (int index = 0; index < tp; index++) {
                    const struct share share = share_deal(units, tp, index, turn);

                    CHECK(share.first == next && share.n <= share.most && share.n >= units / tp);
                    next += share.n;
                }
                CHECK(next == units);
            }
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(every_rank_gets_the_sum_in_rank_order_at_any_size),
        TEST(what_is_sent_arrives_whole_at_any_size),
        TEST(a_rank_that_stays_away_is_named_at_the_deadline),
        TEST(nobody_waits_for_a_rank_that_has_failed),
        TEST(ranks_agree_bit_for_bit_on_streams_experts_and_rows),
        TEST(stages_and_passes_change_no_bit),
        HOST_TEST(all_ranks_give_a_step_up_at_the_same_place),
        HOST_TEST(stages_are_sized_by_their_free_memory),
        HOST_TEST(ranks_take_turns_at_what_does_not_divide),
        HOST_TEST(shares_cover_every_unit_once_and_differ_by_one_at_most),
    };

    return harness_main(argc, argv, tests, COUNT(tests));
}
