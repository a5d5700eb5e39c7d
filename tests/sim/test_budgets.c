/* What steps cost in launches and memory. The hollow model has V4.1's 40 layers, widths, types and 384 experts. No
 * weights are read, and steps are recorded but never run. */
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "engine/model/rank.h"
#include "tests/bench/dsd-bench/synthetic.h"
#include "tests/kernel/fixture.h"
#include "tests/kernel/rig.h"
#include "tests/sim/sim.h"

enum { LAYERS = 40, EXPERTS = 384, MOST_ROWS = 16, KERNELS_A_LAYER = 14 };

static struct spy {
    struct device original;
    uint64_t counted, most;
    uint64_t planned_bytes; /* for the recordings */
    int n_recordings;
} spy;

static bool load_nothing(struct device *dev, struct weight *weight, enum weight_use use, const void *source,
                         struct error *err)
{
    (void)dev, (void)weight, (void)use, (void)source, (void)err;
    return true;
}

static const struct recording *keep_and_count(struct device *dev, struct error *err)
{
    spy.most = MAX(spy.most, sim_count().captured - spy.counted);
    spy.counted = sim_count().captured;
    spy.n_recordings++;
    return spy.original.keep(dev, err);
}

/* Reading the experts would fill the host's memory with zeros, so a loader that tries had better fault. */
static void forbid_experts(const struct model *model)
{
    const uintptr_t page = (uintptr_t)getpagesize();

    for (const struct binding *b = model->ranks->bindings; b; b = b->next)
        if (b->weight && b->use == WEIGHT_EXPERTS && b->tensor->bytes > 2 * page)
            mprotect((char *)b->tensor->data + -(uintptr_t)b->tensor->data % page, b->tensor->bytes - 2 * page,
                     PROT_NONE);
}

static struct model *hollow_model(void)
{
    struct error err;
    char path[32];
    int fd = synthetic_hollow_model(LAYERS, EXPERTS, &err);

    CHECK_OK(fd >= 0, err);
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    struct model *model = fixture_model(path);

    close(fd);
    return model;
}

/* It lasts until the test ends. */
static struct model *load_unread(struct model *(*read)(void), struct model_plan *plan)
{
    struct sim_settings settings = sim_presets();
    struct error err;

    settings.memory_mib = 256 << 10;
    sim_configure(settings);
    struct device *dev = rig_target()->dev;
    struct model *model = read();

    spy = (struct spy){ .original = *dev };
    dev->load = load_nothing;
    dev->keep = keep_and_count;
    CHECK_OK(model_plan(model, dev, plan, &err), err);
    forbid_experts(model);
    model->plan.paged_weights = true; /* so that nothing reads ahead */
    CHECK_OK(model_load(model, NULL, NULL, &err), err);
    spy.planned_bytes = model_budget(model, 0)->scratch_bytes - dev->estimate(dev);
    return model;
}

static struct model *small_v4(void)
{
    return fixture_model("tests/data/deepseek4.gguf");
}

static void record_steps(struct model_plan *plan)
{
    const void *mark = test_mark();

    load_unread(hollow_model, plan);
    test_release(mark);
}

static void a_decode_step_of_up_to_16_rows_takes_at_most_14_kernels_a_layer(void)
{
    struct model_plan plan = { .slots = MOST_ROWS - 1, .chunk = 1, .context = 1 << 16 };

    record_steps(&plan);
    printf("     %.2f kernels a layer, in the largest of %d graphs\n", (double)spy.most / LAYERS, spy.n_recordings);
    CHECK(plan.max_draws == MOST_ROWS && spy.most > LAYERS && spy.most <= KERNELS_A_LAYER * LAYERS);
}

/* Few rows take other kernels than the rehearsal's many, and an op that lacks scratch memory fails the load. */
static void the_scratch_memory_of_the_largest_step_serves_the_smaller_ones(void)
{
    const int chunks[] = { MOST_ROWS, 2048 };

    for (size_t i = 0; i < COUNT(chunks); i++) {
        test_case("a chunk of %d", chunks[i]);
        record_steps(&(struct model_plan){ .slots = 1, .chunk = chunks[i], .context = 1 << 20 });
        CHECK(spy.n_recordings > 8);
    }
}

/* A rehearsal launches nothing, but a recording holds each launch to the limits on grids, blocks and shared memory. */
static void a_long_chunk_at_the_longest_context_stays_within_a_cards_limits(void)
{
    enum { CHUNK = 8192 };
    struct model *model =
        load_unread(hollow_model, &(struct model_plan){ .slots = 1, .chunk = CHUNK, .context = 1 << 20 });
    struct rank *rank = model->ranks;
    struct batch batch = { 0 };
    struct error err;

    batch_fill(&batch, model, CHUNK);
    batch.n_draws = 1;
    inbox_arrange(rank, &batch);
    rank->dev->record(rank->dev);
    rank_run(rank, &batch, NULL);
    CHECK_OK(rank->dev->keep(rank->dev, &err), err);
    CHECK(spy.most > KERNELS_A_LAYER * LAYERS + CHUNK / 32); /* the indexer takes 32 such rows at a time */
}

/* Or a plan that just fits would fail at the very end of its load. */
static void check_room_for_graphs(int layers)
{
    enum { OF_OTHER_PLACEMENTS = 6 }; /* kernels a layer: two sums among ranks, and four for hosted experts */
    const uint64_t wanted = spy.counted * (8 << 10);
    const uint64_t spare = (uint64_t)spy.n_recordings * layers * OF_OTHER_PLACEMENTS * (8 << 10);

    CHECK_THAT(spy.planned_bytes >= wanted + spare && spy.planned_bytes < 2 * wanted, "%s for %d kernels",
               size_text(spy.planned_bytes).text, (int)spy.counted);
}

static void the_plan_leaves_8_kib_for_each_kernel_of_each_graph(void)
{
    record_steps(&(struct model_plan){ .slots = 16, .chunk = 64, .context = 1 << 16 });
    check_room_for_graphs(LAYERS);
}

static void the_plan_counts_the_kernels_of_layers_that_pool(void)
{
    struct model *model = load_unread(small_v4, &(struct model_plan){ .slots = 16, .chunk = 64, .context = 1 << 16 });

    check_room_for_graphs(model_info(model)->layers);
}

static void a_prompt_takes_two_tensor_core_launches_for_all_experts(void)
{
    enum { ROWS = 80, WIDTH = 64, FEW = 4 };
    struct rig *rig = rig_target();
    const struct weight all =
        rig_weight(rig, (struct weight){ QUANT_Q8_0, WIDTH, WIDTH, .count = FEW }, WEIGHT_EXPERTS);
    const struct ffn ffn = { all, all, all, 0 };
    float *x = rig_floats(rig, ROWS * WIDTH, 1), *out = rig_floats(rig, ROWS * WIDTH, 1);
    int32_t experts[ROWS];

    for (int t = 0; t < ROWS; t++)
        experts[t] = t % FEW;
    const struct routes routes = { 1, rig_put(rig, experts, sizeof experts), x };
    rig_rows(rig, NULL, ROWS);
    sim_configure(sim_presets());
    RUN(rig, feed_forward, out, false, x, &ffn, &routes);
    CHECK(sim_runs("wide_products") == 2 && sim_runs("narrow_products") == 0 && sim_runs("dot_products") == 0);
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(a_decode_step_of_up_to_16_rows_takes_at_most_14_kernels_a_layer),
        TEST(the_scratch_memory_of_the_largest_step_serves_the_smaller_ones),
        TEST(a_long_chunk_at_the_longest_context_stays_within_a_cards_limits),
        TEST(the_plan_leaves_8_kib_for_each_kernel_of_each_graph),
        TEST(the_plan_counts_the_kernels_of_layers_that_pool),
        TEST(a_prompt_takes_two_tensor_core_launches_for_all_experts),
    };

    return harness_main(argc, argv, tests, COUNT(tests));
}
