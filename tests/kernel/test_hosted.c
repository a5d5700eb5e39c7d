/* Routed experts in the host's memory, beside ranks that share one card. */
#include <sched.h>
#include <string.h>

#include "engine/model/offload.h"
#include "tests/kernel/fixture.h"
#include "tests/kernel/rig.h"

#define CONTEXT 128

static const char micro[] = "tests/data/micro.gguf", quant[] = "tests/data/quant-00001-of-00003.gguf";

/* ---- Routes */

static float *mixed(struct rig *rig, const int32_t experts[6], const float gains[6])
{
    const int width = 64;
    const struct weight shape = { QUANT_Q8_0, width, width, .count = 3 };
    struct ffn ffn = { .gate = rig_weight(rig, shape, WEIGHT_EXPERTS) };

    ffn.up = rig_weight(rig, shape, WEIGHT_EXPERTS);
    ffn.down = rig_weight(rig, shape, WEIGHT_EXPERTS);
    rig_rows(rig, NULL, 3);
    const struct routes routes = { 2, rig_put(rig, experts, 6 * sizeof *experts),
                                   rig_put(rig, gains, 6 * sizeof *gains) };
    float *x = rig_floats(rig, 3 * width, 1), *out = rig_blank(rig, 3 * width * sizeof *out);

    RUN(rig, feed_forward, out, false, x, &ffn, &routes);
    return rig_get(rig, out, 3 * width * sizeof *out);
}

static void a_route_to_no_expert_adds_nothing(void)
{
    const int32_t some[] = { -1, 2, -1, -1, 0, -1 }, all[] = { 1, 2, 0, 1, 0, 2 };
    const float ones[] = { 1, 1, 1, 1, 1, 1 }, gains[] = { 0, 1, 0, 0, 1, 0 };

    CHECK_SAME(mixed(rig_target(), some, ones), mixed(rig_target(), all, gains), 3 * 64 * sizeof(float));
    CHECK_SAME(mixed(rig_twin(), some, ones), mixed(rig_twin(), all, gains), 3 * 64 * sizeof(float));
}

/* ---- Models */

static struct model *load_on(struct team_options options, const char *path, int chunk, struct hosting hosting)
{
    struct model *model = fixture_model(path);
    struct model_plan plan = { .kv = KV_F32, .slots = 1, .chunk = chunk, .context = CONTEXT, .hosting = hosting };
    struct error err;

    options.n_gpus = mesh_ranks(options.link.mesh);
    options.link.timeout_ms = PATIENCE_MS;
    plan.hosting.cpu = options.device;
    plan.hosting.timeout_ms = hosting.timeout_ms ? hosting.timeout_ms : PATIENCE_MS;
    fixture_load(model, fixture_team(team_open(&options, &err), &err), &plan);
    return model;
}

static struct team_options on(enum device_kind kind, enum activations activations, int stages, int tp)
{
    return (struct team_options){ .device = { kind, activations, .threads = 2 }, .link.mesh = { stages, tp } };
}

static float *step(struct model *model, int first, int end)
{
    return fixture_step(model, first, end, 0);
}

/* A streamed prompt, a short one, and tokens during which experts move. */
static void check_moving(const char *path, int stages, int tp, int n_prompt, int cache_part)
{
    struct model *alone = load_on(on(DEVICE_CPU, ACTIVATIONS_F32, 1, 1), path, n_prompt, (struct hosting){ 0 });
    const struct hosting hosting = { HOST_ALL, .cache_bytes = model_budget(alone, 0)->expert_bytes / cache_part,
                                     .stream_rows = 4 };
    struct model *model = load_on(on(DEVICE_CUDA, ACTIVATIONS_F32, stages, tp), path, n_prompt, hosting);
    const int ends[] = { n_prompt, n_prompt + 2, n_prompt + 3, n_prompt + 4, n_prompt + 5 };

    for (size_t i = 0; i < COUNT(ends); i++) {
        const int first = i ? ends[i - 1] : 0;

        test_case("%s on %d x %d, from position %d", path, stages, tp, first);
        CHECK_CLOSE(step(model, first, ends[i]), step(alone, first, ends[i]), VOCABULARY, 1e-4);
    }
    const struct expert_counts counts = model_expert_counts(model);
    const uint64_t per_token = (uint64_t)model_info(model)->layers * model->ranks->routed->used;

    CHECK(counts.streamed == n_prompt * per_token && counts.hits + counts.misses == 5 * per_token);
    CHECK(counts.hits > 0 && counts.misses > 0 && counts.moves > 3);
}

static void cached_streamed_and_hosted_experts_give_the_logits_of_one_device(void)
{
    check_moving(micro, 1, 1, 70, 3);
    check_moving(micro, 2, 2, 12, 12);
}

static void so_do_quantised_ones_whose_size_differs_by_layer(void)
{
    check_moving(quant, 1, 1, 6, 3);
}

static void fixed_experts_give_the_same_bits_in_any_step_and_on_any_stages(void)
{
    const struct hosting hosting = { .layers = 7, .fixed = true, .cache_bytes = 1 << 20, .stream_rows = 2 };
    struct model *one = load_on(on(DEVICE_CUDA, ACTIVATIONS_INT8, 1, 1), micro, 20, hosting);
    struct model *three = load_on(on(DEVICE_CUDA, ACTIVATIONS_INT8, 3, 1), micro, 20, hosting);

    step(three, 0, 19);
    CHECK_SAME(step(three, 19, 20), step(one, 0, 20), VOCABULARY * sizeof(float));
    CHECK(model_expert_counts(one).misses == 20 * 7 * 3 && model_expert_counts(one).hits == 0);
}

static const struct mail_slip *watched;

static void compute_too_late(const struct step *s, float *out, bool add, const float *x, const struct ffn *ffn,
                             const struct routes *routes)
{
    (void)s, (void)x, (void)ffn, (void)routes, (void)add;
    while (!__atomic_load_n(&watched->late, __ATOMIC_RELAXED))
        sched_yield();
    *out = 0;
}

static void a_host_that_does_not_answer_is_named_at_the_deadline(void)
{
    const struct hosting hosting = { .layers = 3, .timeout_ms = 50 };
    struct model *model = load_on(on(DEVICE_CUDA, ACTIVATIONS_INT8, 1, 2), micro, 1, hosting);
    struct ops *ops = memcpy(test_alloc(sizeof *ops), model->offload->cpu->ops, sizeof *ops);
    struct error err;

    watched = model->ranks->depot.box.slip;
    ops->feed_forward = compute_too_late;
    model->offload->cpu->ops = ops;
    CHECK(!fixture_try_step(model, 0, 1, 0, &err));
    CHECK_THAT(strstr(err.msg, "has waited 50 ms for the experts on cpu"), "%s", err.msg);
}

struct heard {
    int n_advances;
    uint64_t bytes;
};

static bool hear(void *user, uint64_t bytes)
{
    struct heard *heard = user;
    const bool goes_on = bytes >= heard->bytes;

    *heard = (struct heard){ heard->n_advances + (bytes > heard->bytes), bytes };
    return goes_on;
}

static int advances_of_a_load(uint64_t cache_bytes)
{
    const struct team_options options = on(DEVICE_CUDA, ACTIVATIONS_INT8, 1, 1);
    const struct hosting hosting = { HOST_ALL, .cache_bytes = cache_bytes, .cpu = options.device };
    struct model_plan plan = { .slots = 1, .chunk = 1, .context = CONTEXT, .hosting = hosting };
    struct model *model = fixture_model(micro);
    struct heard heard = { 0 };
    struct error err;
    const struct team *team = fixture_team(team_open(&options, &err), &err);

    CHECK_OK(model_plan_team(model, team, &plan, &err) && model_load(model, hear, &heard, &err), err);
    CHECK(heard.bytes == model_info(model)->weight_bytes);
    return heard.n_advances;
}

/* Or a large one would look like a load that is stuck. */
static void filling_the_cache_counts_as_progress(void)
{
    CHECK(advances_of_a_load(100 << 10) > advances_of_a_load(0));
}

/* ---- Plans, with no device */

static struct model_plan fitted(struct model *model, struct hosting hosting, uint64_t free_bytes)
{
    struct model_plan plan = { .slots = 1, .chunk = 1, .context = 16, .hosting = hosting };
    const struct room room = { "the card", .free_bytes = free_bytes };
    struct error err;

    CHECK_OK(model_divide(model, (struct mesh){ 1, 1 }, &plan, &err) && model_fit(model, &room, &plan, &err), err);
    const struct budget *b = model_budget(model, 0);

    CHECK(b->weight_bytes + plan.hosted_bytes == model_info(model)->weight_bytes);
    CHECK(b->read_bytes + plan.hosted_read_bytes == model_info(model)->decode_bytes);
    CHECK(b->weight_bytes + b->cache_bytes + b->stream_bytes + b->array_bytes + b->window_bytes <= free_bytes);
    return plan;
}

static void auto_hosts_only_what_does_not_fit_and_caches_in_what_is_spare(void)
{
    struct model *model = fixture_model(quant);
    const uint64_t all = model_info(model)->weight_bytes;
    const int layers = model_info(model)->layers;
    const struct model_plan roomy = fitted(model, (struct hosting){ .layers = HOST_AUTO }, 2 * all);
    const uint64_t experts = model_budget(model, 0)->expert_bytes, tight = all - experts / 4;
    const struct model_plan moving = fitted(model, (struct hosting){ .layers = HOST_AUTO }, tight);
    const struct model_plan fixed = fitted(model, (struct hosting){ HOST_AUTO, .fixed = true }, tight);

    CHECK(roomy.first_hosted_layer == layers && !roomy.hosted_bytes && !roomy.cache_bytes);
    CHECK(moving.hosted_bytes == experts && moving.cache_bytes > experts / 4);
    CHECK(fixed.hosted_bytes > experts / 4 && fixed.hosted_bytes < experts * 3 / 4 && !fixed.cache_bytes);
    CHECK(fitted(model, (struct hosting){ .layers = 3 }, 2 * all).first_hosted_layer == layers - 3);
    CHECK(!fitted(model, (struct hosting){ .layers = 99 }, 2 * all).cache_bytes);
    CHECK(fitted(model, (struct hosting){ HOST_ALL, .host_bytes = experts / 2 }, 2 * all).paged_weights);
}

/* The CPU hosts nothing for itself, so it runs only the first two. */
int main(int argc, char **argv)
{
    static const struct test tests[] = {
        HOST_TEST(auto_hosts_only_what_does_not_fit_and_caches_in_what_is_spare),
        TEST(a_route_to_no_expert_adds_nothing),
        TEST(cached_streamed_and_hosted_experts_give_the_logits_of_one_device),
        TEST(so_do_quantised_ones_whose_size_differs_by_layer),
        TEST(fixed_experts_give_the_same_bits_in_any_step_and_on_any_stages),
        TEST(a_host_that_does_not_answer_is_named_at_the_deadline),
        TEST(filling_the_cache_counts_as_progress),
    };

    return harness_main(argc, argv, tests, argc > 1 && strcmp(argv[1], "cpu") == 0 ? 2 : COUNT(tests));
}
