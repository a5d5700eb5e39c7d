/* The indexer. With whole numbers, and heads × dim a power of four, every score is exact and many are equal. */
#include <string.h>

#include "tests/kernel/trial.h"

struct shape {
    int heads, dim, top_k, ratio_shift;
    struct run runs[MAX_RUNS];
    int integers;             /* the limit of the whole numbers; 0: fractions */
    int n_blocks, block_size; /* 0: no candidates */
    enum store_type type;
    int context; /* 0: just above the positions */
};

static const float *inputs(struct trial *trial, const struct shape *shape, int width)
{
    return shape->integers ? trial_integers(trial, width, shape->integers) : trial_floats(trial, width, 1);
}

/* Runs the indexer with new queries, and returns what it chose. */
static const int32_t *choose(struct trial *trial, const struct shape *shape, struct indexer *indexer)
{
    int32_t *chosen = (int32_t *)trial_floats(trial, shape->top_k, 1); /* no entry is -1 by itself */

    indexer->queries = inputs(trial, shape, shape->heads * shape->dim);
    indexer->gains = inputs(trial, shape, shape->heads);
    trial->rig->step.context = MAX(trial->rig->step.context, shape->context);
    RUN(trial->rig, select, chosen, indexer);
    return trial_outcome(trial, chosen, shape->top_k * sizeof *chosen).rows;
}

/* With candidates, a row is the choice of the layer that picks them, the choice of one that obeys, and themselves. */
static struct outcome selected(struct trial *trial, const void *arg)
{
    const struct shape *shape = arg;
    struct store keys = { .type = shape->type, .width = shape->dim, .ratio_shift = shape->ratio_shift };
    struct indexer indexer = { shape->heads, shape->dim, shape->top_k, .keys = &keys };
    int top_k = shape->top_k, n_blocks = shape->n_blocks, width = 2 * top_k + n_blocks;

    keys = trial_store(trial, keys, (struct filling){ .integers = shape->integers });
    if (!n_blocks)
        return (struct outcome){ choose(trial, shape, &indexer), top_k * sizeof(int32_t) };
    indexer.candidate_use = CANDIDATES_PICK;
    indexer.candidates = (int32_t *)trial_floats(trial, n_blocks, 1);
    indexer.n_blocks = n_blocks;
    indexer.block_size = shape->block_size;
    const int32_t *picking = choose(trial, shape, &indexer);
    indexer.candidate_use = CANDIDATES_OBEY;
    const int32_t *obeying = choose(trial, shape, &indexer);
    const int32_t *blocks = trial_outcome(trial, indexer.candidates, n_blocks * sizeof *blocks).rows;
    int32_t *rows = test_alloc(trial->n * width * sizeof *rows);
    for (int t = 0; t < trial->n; t++) {
        memcpy(rows + t * width, picking + t * top_k, top_k * sizeof *rows);
        memcpy(rows + t * width + top_k, obeying + t * top_k, top_k * sizeof *rows);
        memcpy(rows + t * width + 2 * top_k, blocks + t * n_blocks, n_blocks * sizeof *rows);
    }
    return (struct outcome){ rows, width * sizeof *rows };
}

static void check_shapes(const struct shape shapes[], size_t n)
{
    for (const struct shape *shape = shapes; shape < shapes + n; shape++) {
        test_case("%d heads of %d, top %d, %d blocks of %d, from %d, %s", shape->heads, shape->dim, shape->top_k,
                  shape->n_blocks, shape->block_size, shape->runs[0].first, store_names[shape->type]);
        check_case(selected, shape, shape->runs, EXACTLY);
    }
}

static void the_choice_grows_from_nothing_to_top_k_and_then_competes(void)
{
    static const struct shape shapes[] = {
        { 4, 16, 5, 1, { { 0, 15, 0 }, { 200, 2, 0 } }, .integers = 3 },
        { 16, 64, 32, 0, { { 30, 5, 0 }, { 130, 1, 0 } }, .integers = 3, .type = STORE_F32 },
        { 8, 32, 1, 2, { { 2, 8, 0 } }, .integers = 3 },
    };

    check_shapes(shapes, COUNT(shapes));
}

static void ties_go_to_the_lower_index(void)
{
    static const struct shape shapes[] = {
        { 1, 16, 40, 0, { { 100, 9, 0 }, { 2500, 2, 0 } }, .integers = 1 },
        { 2, 32, 300, 0, { { 700, 6, 0 } }, .integers = 1, .type = STORE_F32 },
        { 1, 16, 12, 0, { { 300, 9, 0 } }, .integers = 1, .n_blocks = 20, .block_size = 4 },
    };

    check_shapes(shapes, COUNT(shapes));
}

static void any_shape_matches_the_twin(void)
{
    static const struct shape shapes[] = {
        { 16, 32, 12, 1, { { 190, 4, 0 } }, .type = STORE_F32 },
        { 3, 22, 7, 0, { { 61, 5, 0 } }, .type = STORE_F32 },
        { 70, 40, 9, 0, { { 90, 2, 0 } }, .type = STORE_F32 },
        { 5, 24, 4, 0, { { 70, 3, 0 } }, .type = STORE_F16 },
    };

    check_shapes(shapes, COUNT(shapes));
}

static void candidates_keep_the_newest_block_and_limit_later_layers(void)
{
    static const struct shape shapes[] = {
        { 4, 16, 12, 0, { { 0, 2, 0 }, { 10, 4, 0 }, { 22, 9, 0 }, { 199, 2, 0 } }, 3, .n_blocks = 6, .block_size = 4 },
        { 4, 64, 8, 1, { { 0, 3, 0 }, { 150, 7, 0 } }, 3, .n_blocks = 5, .block_size = 3, .type = STORE_F32 },
        { 4, 16, 20, 0, { { 5, 6, 0 }, { 80, 4, 0 } }, 3, .n_blocks = 2, .block_size = 4 }, /* fewer than top_k */
        { 4, 16, 2, 0, { { 30, 4, 0 } }, 3, .n_blocks = 1, .block_size = 8 },
    };

    check_shapes(shapes, COUNT(shapes));
}

static void the_real_shape_matches_the_twin(void)
{
    struct shape shape = { 32, 128, 512, 0, { { 16500, 1, 0 } }, 3, .n_blocks = 2048, .block_size = 8 };

    if (target_is_slow()) {
        shape.runs[0].first = 1500;
        shape.n_blocks = 128;
    }
    check_shapes(&shape, 1);
    shape.type = STORE_MXFP4;
    check_shapes(&shape, 1);
}

/* Its 64 heads are more than a card's warp sums at a time. */
static void the_real_shape_of_v4_matches_the_twin(void)
{
    static const struct shape shapes[] = {
        { 64, 128, 512, 2, { { 2400, 1, 0 } }, 3, .type = STORE_F16 },
        { 64, 128, 512, 2, { { 2400, 1, 0 } }, 3, .type = STORE_Q8 },
    };

    check_shapes(shapes, COUNT(shapes));
}

/* Fractions, so that a query which is rounded for the wrong type of keys chooses others. */
static void scaled_keys_are_read_as_stored_whatever_the_width(void)
{
    static const int dims[] = { 22, 32, 48, 128 };

    for (size_t i = 0; i < 2 * COUNT(dims); i++) {
        struct shape shape = { 3 + 5 * (int)i,
                               dims[i / 2],
                               20,
                               1,
                               { { 0, 2, 0 }, { 150, 3, 0 } },
                               .n_blocks = 9,
                               .block_size = 4,
                               .type = i % 2 ? STORE_MXFP4 : STORE_Q8 };

        check_shapes(&shape, 1);
    }
}

/* A card keeps room for every score that the context allows, and so takes these rows in more than one batch. */
static void a_large_context_changes_no_choice(void)
{
    struct shape shape = {
        2, 32, 6, 0, { { 0, 20, 0 }, { 150, 13, 0 } }, 3, .n_blocks = 9, .block_size = 2, .context = 1 << 20
    };

    check_shapes(&shape, 1);
}

/* Among so many keys, rounding a query to F16 would move the edge of some row's choice. */
static void queries_keep_their_precision_beside_f16_keys(void)
{
    struct shape shape = { 37, 32, 200, 0, { { 400, 60, 0 } }, .type = STORE_F16 };

    check_shapes(&shape, 1);
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(the_choice_grows_from_nothing_to_top_k_and_then_competes),
        TEST(ties_go_to_the_lower_index),
        TEST(any_shape_matches_the_twin),
        TEST(candidates_keep_the_newest_block_and_limit_later_layers),
        TEST(the_real_shape_matches_the_twin),
        TEST(the_real_shape_of_v4_matches_the_twin),
        TEST(scaled_keys_are_read_as_stored_whatever_the_width),
        TEST(a_large_context_changes_no_choice),
        TEST(queries_keep_their_precision_beside_f16_keys),
    };

    return harness_main(argc, argv, tests, COUNT(tests));
}
