/* Whole models on a simulated card: what a step asks of CUDA, and what becomes of a failure anywhere. */
#include <string.h>

#include "engine/model/model.h"
#include "tests/kernel/rig.h"
#include "tests/sim/sim.h"

#define VOCABULARY 512
#define CONTEXT 64
#define CHUNK 5
#define SLOTS 3
#define DRAFT 6

static const char dense[] = "tests/data/llama.gguf", plain[] = "tests/data/micro.gguf",
                  quantised[] = "tests/data/quant-00001-of-00003.gguf";

struct server {
    struct gguf *file;
    struct model *model;
    struct device *dev;
    float logits[VOCABULARY];
};

static void stop(struct server *server)
{
    if (server->dev)
        server->dev->close(server->dev);
    model_free(server->model);
    *server = (struct server){ .file = server->file };
}

static void server_free(void *object)
{
    struct server *server = object;

    stop(server);
    gguf_close(server->file);
}

static struct server *server_new(const char *path)
{
    struct server *server = test_alloc(sizeof *server);
    struct findings findings = { 0 };

    server->file = gguf_open(path, &findings);
    findings_free(&findings);
    test_defer(server_free, server);
    test_case("%s", path);
    CHECK(server->file);
    return server;
}

static bool open_and_plan(struct server *server, struct sim_settings settings, struct model_plan *plan,
                          struct error *err)
{
    struct findings findings = { 0 };

    stop(server);
    sim_configure(settings);
    server->model = model_read(server->file, &findings);
    findings_free(&findings);
    server->dev = cuda_open(&(struct device_options){ 0 }, err);
    return server->dev && model_plan(server->model, server->dev, plan, err);
}

static bool start(struct server *server, struct sim_settings settings, struct error *err)
{
    struct model_plan plan = { .slots = 1, .chunk = CHUNK, .context = CONTEXT };

    if (!open_and_plan(server, settings, &plan, err) || !model_load(server->model, NULL, NULL, err))
        return false;
    for (int page = 0; page < DIV_UP(CONTEXT, plan.page_tokens); page++)
        model_map_page(server->model, 0, page, page);
    return true;
}

static bool step(struct server *server, int first, int n, struct error *err)
{
    const struct draw draw = { .forced = -1, .temperature = 1, .top_k = 40, .top_p = 0.9f };
    struct drawn drawn;
    int32_t tokens[CONTEXT];
    const struct model_span span = {
        .tokens = tokens,
        .first = first,
        .n = n,
        .n_draws = 1,
        .draws = &draw,
        .drawn = &drawn,
        .logits = server->logits,
    };

    for (int p = 0; p < CONTEXT; p++)
        tokens[p] = p * 37 % VOCABULARY;
    return model_step(server->model, &span, 1, err);
}

static struct sim_counters cost_of_step(struct server *server, int first, int n)
{
    struct error err;

    sim_configure(sim_presets());
    CHECK_OK(step(server, first, n, &err), err);
    return sim_count();
}

static void a_step_waits_once_allocates_nothing_and_is_alike_at_any_position(void)
{
    const char *const paths[] = { dense, plain, quantised };
    struct error err;

    for (size_t i = 0; i < COUNT(paths); i++) {
        struct server *server = server_new(paths[i]);

        CHECK_OK(start(server, sim_presets(), &err) && step(server, 0, 1, &err), err);
        struct sim_counters early = cost_of_step(server, 1, 1), prefill = cost_of_step(server, 2, CHUNK);
        struct sim_counters late = cost_of_step(server, 2 + CHUNK, 1);
        CHECK(early.waits == 1 && early.allocations == 0 && prefill.waits == 1 && prefill.allocations == 0);
        CHECK_SAME(&late, &early, sizeof early);
    }
}

/* Each of the slots that have any draws after all of its `rows[slot]` tokens. */
static struct sim_counters decode(struct server *server, const int rows[SLOTS], int first, struct drawn *drawn)
{
    static const int32_t tokens[CONTEXT] = { 5, 81, 7, 300, 2, 9, 44, 61, 130, 17, 250, 3 };
    struct draw draws[DRAFT];
    struct model_span spans[SLOTS];
    struct error err;

    for (int i = 0; i < DRAFT; i++)
        draws[i] = (struct draw){ .forced = -1, .position = first + i + 1, .temperature = 1, .top_p = 0.9f };
    for (int slot = 0; slot < SLOTS; drawn += rows[slot++])
        spans[slot] = (struct model_span){ slot,           tokens,           first,
                                           rows[slot],     .landing = first, .n_draws = rows[slot],
                                           .draws = draws, .drawn = drawn };
    sim_configure(sim_presets());
    CHECK_OK(model_step(server->model, spans, SLOTS, &err), err);
    return sim_count();
}

static void start_slots(struct server *server, bool with_graphs)
{
    struct model_plan plan = { .slots = SLOTS, .chunk = SLOTS * DRAFT, .context = CONTEXT };
    struct error err;

    CHECK_OK(open_and_plan(server, sim_presets(), &plan, &err), err);
    if (!with_graphs)
        server->dev->record = NULL;
    CHECK_OK(model_load(server->model, NULL, NULL, &err), err);
    for (int slot = 0; slot < SLOTS; slot++)
        model_map_page(server->model, slot, 0, slot);
}

static void a_step_in_which_all_rows_draw_is_one_graph_between_two_transfers_with_the_same_bits(void)
{
    const char *const paths[] = { dense, plain };
    const int first[SLOTS] = { 1, 1, 1 }, later[][SLOTS] = { { 0, 1, 0 }, { 2, 2, 1 }, { DRAFT, 0, 1 } };

    for (size_t i = 0; i < COUNT(paths); i++) {
        struct server *recorded = server_new(paths[i]), *issued = server_new(paths[i]);
        struct drawn got[SLOTS * DRAFT] = { 0 }, wanted[SLOTS * DRAFT] = { 0 };

        start_slots(recorded, true);
        start_slots(issued, false);
        decode(recorded, first, 0, got);
        decode(issued, first, 0, wanted);
        for (size_t k = 0; k < COUNT(later); k++) {
            struct sim_counters cost = decode(recorded, later[k], 1, got);

            CHECK(cost.graph_launches == 1 && cost.launches == 0 && cost.copies == 2 && cost.waits == 1);
            CHECK(cost.calls == 4 && decode(issued, later[k], 1, wanted).graph_launches == 0);
            CHECK_SAME(got, wanted, sizeof got);
        }
    }
}

static void filling_every_slot_to_the_context_takes_no_more_memory(void)
{
    struct model_plan plan = { .slots = SLOTS, .chunk = SLOTS * 8, .context = CONTEXT / 2 };
    struct server *server = server_new(plain);
    const int32_t tokens[CONTEXT] = { 0 };
    struct model_span spans[SLOTS];
    struct error err;

    CHECK_OK(open_and_plan(server, sim_presets(), &plan, &err) && model_load(server->model, NULL, NULL, &err), err);
    uint64_t free_bytes = server->dev->free_bytes(server->dev), allocations = sim_count().allocations;
    for (int page = 0, per_slot = plan.context / plan.page_tokens; page < SLOTS * per_slot; page++)
        model_map_page(server->model, page / per_slot, page % per_slot, page);
    for (int first = 0; first < plan.context; first += plan.chunk / SLOTS) {
        for (int slot = 0; slot < SLOTS; slot++)
            spans[slot] = (struct model_span){ slot, tokens, first, plan.chunk / SLOTS, .landing = plan.context - 1 };
        CHECK_OK(model_step(server->model, spans, SLOTS, &err), err);
    }
    CHECK(sim_count().allocations == allocations && server->dev->free_bytes(server->dev) == free_bytes);
}

/* Staging holds 64 MiB, and a prompt's Engram rows can be more. */
static void pinned_inputs_of_any_size_are_uploaded_without_a_wait(void)
{
    const size_t bytes = 80 << 20;
    struct device *dev = rig_target()->dev;
    struct error err;
    void *from = dev->pin(dev, bytes, &err), *to = dev->alloc(dev, bytes, &err);

    CHECK_OK(from && to, err);
    sim_configure(sim_presets());
    dev->upload(dev, to, from, bytes);
    CHECK(sim_count().copies == 1 && sim_count().waits == 0);
}

/* The second card has an H100's multiprocessors, and so other grids. */
static void bits_do_not_depend_on_the_order_of_threads_or_the_size_of_the_card(void)
{
    const char *const paths[] = { plain, quantised };
    struct sim_settings settings = sim_presets();
    float first[VOCABULARY];
    struct error err;

    for (size_t i = 0; i < COUNT(paths); i++) {
        struct server *server = server_new(paths[i]);

        for (int run = 0; run < 2; run++, settings.seed++) {
            settings.processors = run ? 132 : 1;
            CHECK_OK(start(server, settings, &err) && step(server, 0, CHUNK, &err) && step(server, CHUNK, 1, &err),
                     err);
            if (run == 0)
                memcpy(first, server->logits, sizeof first);
            CHECK_SAME(server->logits, first, sizeof first);
        }
    }
}

/* History takes all that it may, so whatever else the plan forgot finds no room. */
static void a_plan_that_was_accepted_fits_the_card(void)
{
    const char *const paths[] = { dense, plain, quantised };
    struct sim_settings settings = sim_presets();
    struct error err;

    for (size_t i = 0; i < COUNT(paths); i++) {
        struct server *server = server_new(paths[i]);
        int accepted = 0;

        for (settings.memory_mib = 8; accepted < 4; settings.memory_mib += 12) {
            struct model_plan plan = { .slots = 4, .chunk = 2048, .spare_bytes = 1ull << 40 };

            test_case("%s in %d MiB", paths[i], (int)settings.memory_mib);
            if (!open_and_plan(server, settings, &plan, &err)) {
                CHECK_THAT(err.code == ERR_TOO_LARGE && settings.memory_mib < 1024, "%s", err.msg);
                continue;
            }
            CHECK_OK(model_load(server->model, NULL, NULL, &err), err);
            accepted++;
        }
    }
    sim_configure(sim_presets());
}

/* Fails every `stride`-th call of opening, loading and a step, in turn: by itself, or with all that follow. */
static void check_failures(const char *path, uint64_t stride)
{
    struct server *server = server_new(path);
    uint64_t live = sim_count().live;
    struct error err;

    CHECK_OK(start(server, sim_presets(), &err) && step(server, 0, 1, &err), err);
    for (uint64_t n = sim_count().calls, call = 1; call <= n; call += stride)
        for (int lost = 0; lost < 2; lost++) {
            struct sim_settings settings = sim_presets();

            *(lost ? &settings.lose_at : &settings.fail_at) = call;
            test_case("%s, %s call %d", path, lost ? "from" : "only", (int)call);
            CHECK(!start(server, settings, &err) || !step(server, 0, 1, &err));
            CHECK_THAT(err.code == ERR_INTERNAL && strstr(err.msg, "simulated failure"), "%s", err.msg);
            CHECK(!server->dev || !server->dev->finish(server->dev, &err));
            stop(server);
            CHECK(sim_count().live == live);
        }
}

static void any_call_that_fails_ends_in_one_error_and_leaks_nothing(void)
{
    check_failures(dense, 1);
    check_failures(quantised, 101);
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(a_step_waits_once_allocates_nothing_and_is_alike_at_any_position),
        TEST(a_step_in_which_all_rows_draw_is_one_graph_between_two_transfers_with_the_same_bits),
        TEST(filling_every_slot_to_the_context_takes_no_more_memory),
        TEST(pinned_inputs_of_any_size_are_uploaded_without_a_wait),
        TEST(bits_do_not_depend_on_the_order_of_threads_or_the_size_of_the_card),
        TEST(a_plan_that_was_accepted_fits_the_card),
        TEST(any_call_that_fails_ends_in_one_error_and_leaks_nothing),
    };

    return harness_main(argc, argv, tests, COUNT(tests));
}
