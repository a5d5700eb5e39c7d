/* Whole forward passes: against llama.cpp's logits, and against themselves however the work is cut. */
#include <malloc.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "base/file.h"
#include "base/rng.h"
#include "engine/model/placement.h"
#include "tests/kernel/fixture.h"

#define CONTEXT 384
#define NPY_HEADER_BYTES 128

struct golden {
    const char *name, *file;
    int n;
    int32_t tokens[CONTEXT];
    const float *logits;
};

struct setup {
    enum activations activations;
    enum kv_type kv;
    int threads, chunk;
};

static int page_tokens; /* of the model that was loaded last */

static const struct setup reference = { ACTIVATIONS_F32, KV_F32, 0, CONTEXT };
static const struct setup usual = { ACTIVATIONS_INT8, KV_F16, 0, CONTEXT };

static const char *read_data(const char *name, const char *suffix)
{
    struct buf data = { 0 };
    struct error err;
    char path[128];

    snprintf(path, sizeof path, "tests/data/%s%s", name, suffix);
    CHECK_OK(file_read(&data, path, 1 << 24, &err), err);
    test_defer(free, data.data);
    return data.data;
}

static struct golden read_golden(const char *name)
{
    struct golden g = { name, strcmp(name, "quant") == 0 ? "-00002-of-00003.gguf" : ".gguf", 0, { 0 }, NULL };
    char *at = strchr(strstr(read_data(name, ".json"), "\"tokens\""), '[');

    for (; *at != ']'; at += strspn(at, " \n"))
        g.tokens[g.n++] = (int32_t)strtol(at + 1, &at, 10);
    g.logits = (const float *)(const void *)(read_data(name, ".logits.npy") + NPY_HEADER_BYTES);
    test_case("%s", name);
    return g;
}

static struct model *read_model(const struct golden *g)
{
    char path[128];

    snprintf(path, sizeof path, "tests/data/%s%s", g->name, g->file);
    return fixture_model(path);
}

/* Two slots, whose pages are interleaved and in descending order. */
static struct model *load_on(struct device *dev, const struct golden *g, struct setup setup)
{
    struct model_plan plan = { .kv = setup.kv, .slots = 2, .chunk = setup.chunk, .context = CONTEXT };
    struct model *model = read_model(g);
    struct error err;

    test_defer_device(dev);
    CHECK_OK(model_plan(model, dev, &plan, &err), err);
    CHECK_OK(model_load(model, NULL, NULL, &err), err);
    page_tokens = plan.page_tokens;
    for (int i = 0; i < 2 * CONTEXT / plan.page_tokens; i++)
        model_map_page(model, i % 2, i / 2, plan.pages - 1 - i);
    return model;
}

static struct model *load(const struct golden *g, struct setup setup)
{
    return load_on(target_open(setup.activations, setup.threads), g, setup);
}

/* A span whose rows from `landing` on put their logits at their position in `logits`. */
static struct model_span span_of(int slot, const int32_t *tokens, int first, int n, int landing, float *logits)
{
    int n_draws = CLAMP(first + n - landing, 0, n);

    return (struct model_span){
        .slot = slot,
        .tokens = tokens,
        .first = first,
        .n = n,
        .landing = landing,
        .n_draws = n_draws,
        .draws = test_alloc(n_draws * sizeof(struct draw)),
        .drawn = test_alloc(n_draws * sizeof(struct drawn)),
        .logits = logits + (size_t)(first + n - n_draws) * VOCABULARY,
    };
}

static float *new_logits(void)
{
    return test_alloc(sizeof(float) * CONTEXT * VOCABULARY);
}

/* Runs positions first..end-1 in steps of `chunk`. */
static float *run(struct model *model, int slot, const int32_t *tokens, int first, int end, int chunk, int landing)
{
    float *logits = new_logits();
    struct error err;

    for (; first < end; first += chunk) {
        struct model_span span = span_of(slot, tokens, first, MIN(chunk, end - first), landing, logits);

        CHECK_OK(model_step(model, &span, 1, &err), err);
    }
    return logits;
}

static void check_same_rows(const float *got, const float *wanted, int first, int end)
{
    CHECK_SAME(got + first * VOCABULARY, wanted + first * VOCABULARY, sizeof(float) * (end - first) * VOCABULARY);
}

/* ---- Against the goldens */

struct gate {
    double median, p90, max, top1;
};

static int ascending(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static int best_of(const float *logits)
{
    int best = 0;

    for (int v = 0; v < VOCABULARY; v++)
        best = logits[v] > logits[best] ? v : best;
    return best;
}

static void check_gate(struct model *model, const struct golden *g, struct gate gate)
{
    const float *got = run(model, 1, g->tokens, 0, g->n, 64, 0), *wanted = g->logits;
    double errors[CONTEXT];
    int agreed = 0;

    for (int p = 0; p < g->n; p++, got += VOCABULARY, wanted += VOCABULARY) {
        double apart = 0, size = 0;

        for (int v = 0; v < VOCABULARY; v++) {
            apart += pow((double)got[v] - wanted[v], 2);
            size += pow(wanted[v], 2);
        }
        errors[p] = sqrt(apart / size);
        CHECK_THAT(errors[p] <= gate.max, "position %d is off by %.2g", p, errors[p]);
        agreed += best_of(got) == best_of(wanted);
    }
    qsort(errors, (size_t)g->n, sizeof *errors, ascending);
    CHECK_THAT(errors[g->n / 2] <= gate.median && errors[g->n * 9 / 10] <= gate.p90 && agreed >= gate.top1 * g->n,
               "median %.2g, 90th percentile %.2g, %d of %d best tokens", errors[g->n / 2], errors[g->n * 9 / 10],
               agreed, g->n);
}

static const char *const models[] = { "micro", "llama", "qwen2", "qwen3", "quant", "deepseek4" };
static const struct gate exact_gate = { 1e-4, 1e-4, 1e-4, 1 };

static void the_twins_give_the_golden_logits(void)
{
    for (size_t i = 0; i < COUNT(models); i++) {
        struct golden g = read_golden(models[i]);

        g.n = strcmp(g.name, "quant") == 0 ? 40 : g.n; /* a twin decodes each expert again for each row */
        check_gate(load_on(twin_open(), &g, reference), &g, exact_gate);
    }
}

static void f32_arithmetic_gives_the_golden_logits(void)
{
    for (size_t i = 0; i < COUNT(models); i++) {
        struct golden g = read_golden(models[i]);

        check_gate(load(&g, reference), &g, exact_gate);
    }
}

static void default_arithmetic_stays_near_the_golden_logits(void)
{
    const struct gate f16_cache = { 3e-3, 1e-2, 1e-2, 0.98 }, int8_activations = { 5e-2, 0.15, INFINITY, 0.9 };

    for (size_t i = 0; i < COUNT(models); i++) {
        struct golden g = read_golden(models[i]);

        check_gate(load(&g, usual), &g, strcmp(g.name, "quant") == 0 ? int8_activations : f16_cache);
    }
}

/* ---- Against itself. These models have each kind of state and of product. */

static const char *const kinds[] = { "micro", "qwen3", "deepseek4", "quant" };

static int length_for(const struct golden *g)
{
    return !target_is_slow() ? g->n : MIN(g->n, strcmp(g->name, "quant") == 0 ? 12 : 40);
}

static void bits_do_not_depend_on_chunks_threads_or_neighbours(void)
{
    uint64_t seed = 1;

    for (size_t i = 0; i < COUNT(kinds); i++) {
        struct golden g = read_golden(kinds[i]);
        int n = length_for(&g), at = 0, other_at = 0;
        int32_t other[CONTEXT];
        struct model *alone = load(&g, (struct setup){ ACTIVATIONS_INT8, KV_F16, 1, CONTEXT });
        struct model *crowded = load(&g, (struct setup){ ACTIVATIONS_INT8, KV_F16, 3, 22 });
        float *wanted = run(alone, 0, g.tokens, 0, n, 64, 0), *got = new_logits(), *ignored = new_logits();
        struct error err;

        for (int p = 0; p < CONTEXT; p++)
            other[p] = (int32_t)rng_below(&seed, VOCABULARY);
        while (at < n) {
            int mine = rng_below(&seed, 3) ? 1 + (int)rng_below(&seed, 19) : 1, theirs = (int)rng_below(&seed, 5);
            struct model_span spans[] = { span_of(0, other, other_at, MIN(theirs, CONTEXT - other_at), 70, ignored),
                                          span_of(1, g.tokens, at, MIN(mine, n - at), 0, got) };

            CHECK_OK(model_step(crowded, spans, 2, &err), err);
            other_at += spans[0].n;
            at += spans[1].n;
        }
        check_same_rows(got, wanted, 0, n);
    }
}

static void the_short_cut_gives_the_bits_of_a_full_prefill(void)
{
    for (size_t i = 0; i < 3; i++) {
        struct golden g = read_golden(kinds[i]);
        struct model *model = load(&g, usual);
        int n = MIN(g.n, 90), landing = n - 3;
        float *wanted = run(model, 0, g.tokens, 0, n, 45, 0);

        CHECK(model_depth(model, landing) < model_info(model)->layers);
        check_same_rows(run(model, 1, g.tokens, 0, n, 31, landing), wanted, landing, n);
    }
}

/* Copies slot 0 after n tokens, through the host, to slot 1. */
static void move_state(struct model *model, int n, int landing)
{
    void *windows = test_alloc(model_window_bytes(model, n, landing));
    struct error err;

    model_save_windows(model, windows, 0, n, landing);
    CHECK_OK(model_finish(model, &err), err);
    model_restore_windows(model, 1, windows, model_window_bytes(model, n, landing), n, landing);
    for (int i = 0, last = 2 * CONTEXT / page_tokens - 1; i * page_tokens < n; i++) {
        int n_tokens = MIN(n - i * page_tokens, page_tokens);
        void *page = test_alloc(model_page_bytes(model, n_tokens));

        model_save_page(model, page, last - 2 * i, n_tokens);
        CHECK_OK(model_finish(model, &err), err);
        model_restore_page(model, last - 2 * i - 1, page, n_tokens);
    }
}

static void saved_state_resumes_to_the_same_bits(void)
{
    static const struct {
        int n, landing;
    } stops[] = { { 65, 65 }, { 9, 70 }, { 1, 1 }, { 16, 16 }, { 64, 64 }, { 40, 70 }, { 63, 70 } };
    struct golden g = read_golden("micro");
    int end = 72;
    float *wanted = run(load(&g, usual), 0, g.tokens, 0, end, 36, 0);

    for (size_t i = 0; i < (target_is_slow() ? 2 : COUNT(stops)); i++) {
        struct model *model = load(&g, (struct setup){ ACTIVATIONS_INT8, KV_F16, 0, 24 });

        test_case("after %d tokens on the way to %d", stops[i].n, stops[i].landing);
        run(model, 0, g.tokens, 0, stops[i].n, 24, stops[i].landing);
        move_state(model, stops[i].n, stops[i].landing);
        check_same_rows(run(model, 1, g.tokens, stops[i].n, end, 24, 70), wanted, 70, end);
    }
}

/* V4's groups of 4 overlap, and those of 128 are pending for long. */
static void saved_groups_resume_to_the_same_bits(void)
{
    static const int stops[] = { 70, 2, 5, 127, 128, 131, 200 };
    struct golden g = read_golden("deepseek4");
    int end = target_is_slow() ? 132 : 260;
    float *wanted = run(load(&g, usual), 0, g.tokens, 0, end, 66, 0);

    for (size_t i = 0; i < (target_is_slow() ? 1 : COUNT(stops)); i++) {
        struct model *model = load(&g, (struct setup){ ACTIVATIONS_INT8, KV_F16, 0, 50 });

        test_case("after %d tokens", stops[i]);
        run(model, 0, g.tokens, 0, stops[i] - 2, 50, stops[i]);
        run(model, 0, g.tokens, stops[i] - 2, stops[i] + 40, 50, stops[i]); /* a checkpoint may lie within a step */
        move_state(model, stops[i], stops[i]);
        check_same_rows(run(model, 1, g.tokens, stops[i], end, 50, 0), wanted, stops[i], end);
    }
}

/* Each step ends in wrong tokens, some of which complete a group. */
static void rejected_drafts_leave_no_trace_in_a_group(void)
{
    struct golden g = read_golden("deepseek4");
    struct model *model = load(&g, (struct setup){ ACTIVATIONS_INT8, KV_F16, 0, 100 });
    const int first = 100, end = target_is_slow() ? 135 : 270;
    float *wanted = run(model, 0, g.tokens, 0, end, 50, first);
    uint64_t seed = 1;

    run(model, 1, g.tokens, 0, first, 100, first);
    for (int at = first, right; at < end; at += right) {
        const int wrong = 1 + (int)rng_below(&seed, MODEL_MAX_REWIND);
        int32_t guessed[CONTEXT];

        right = 1 + (int)rng_below(&seed, MIN(7, end - at));
        for (int p = 0; p < CONTEXT; p++)
            guessed[p] = (g.tokens[p] + (p >= at + right)) % VOCABULARY;
        check_same_rows(run(model, 1, guessed, at, at + right + wrong, 32, at), wanted, at, at + right);
    }
}

/* Long runs of both slots share one area for their pending rows, which the next step uses again. */
static void groups_outlast_a_neighbour_a_restore_and_an_abandoned_step(void)
{
    struct golden g = read_golden("deepseek4");
    struct model *model = load(&g, (struct setup){ ACTIVATIONS_INT8, KV_F16, 0, 120 });
    const int end = 130, landing = end - 3;
    float *wanted = run(model, 0, g.tokens, 0, end, 65, landing), *got = new_logits();
    const struct model_span both[] = { span_of(1, g.tokens + 1, 0, 30, end, got), span_of(0, g.tokens, 0, 40, end, got),
                                       span_of(0, g.tokens, 40, 43, end, got) };
    atomic_bool abandon = false;
    struct error err;

    CHECK_OK(model_step(model, both, COUNT(both), &err), err);
    move_state(model, 83, landing);
    check_same_rows(run(model, 1, g.tokens, 83, end, 47, landing), wanted, landing, end);
    model_watch(model, &abandon);
    abandon = true;
    run(model, 0, g.tokens, 83, end, 47, landing);
    CHECK(model_abandoned(model));
    abandon = false;
    check_same_rows(run(model, 0, g.tokens, 83, end, 47, landing), wanted, landing, end);
}

static void placements_that_were_only_tried_keep_no_memory(void)
{
    struct golden g = read_golden("micro");
    struct model *model = read_model(&g);
    struct model_plan plan = { .slots = 1, .chunk = 1 };
    size_t held[10];
    struct error err;

    for (size_t i = 0; i < COUNT(held); i++) {
        CHECK_OK(model_divide(model, (struct mesh){ 2, 4 }, &plan, &err), err);
        held[i] = mallinfo2().uordblks;
    }
    CHECK(held[COUNT(held) - 1] <= held[0] + held[0] / 10);
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        HOST_TEST(the_twins_give_the_golden_logits),
        HOST_TEST(placements_that_were_only_tried_keep_no_memory),
        LONG_TEST(f32_arithmetic_gives_the_golden_logits),
        LONG_TEST(default_arithmetic_stays_near_the_golden_logits),
        TEST(bits_do_not_depend_on_chunks_threads_or_neighbours),
        TEST(the_short_cut_gives_the_bits_of_a_full_prefill),
        TEST(saved_state_resumes_to_the_same_bits),
        TEST(saved_groups_resume_to_the_same_bits),
        TEST(rejected_drafts_leave_no_trace_in_a_group),
        TEST(groups_outlast_a_neighbour_a_restore_and_an_abandoned_step),
    };

    return harness_main(argc, argv, tests, COUNT(tests));
}
