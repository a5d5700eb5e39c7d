/* A model on several simulated cards: what a step asks of CUDA, and what becomes of a failure anywhere. */
#include <string.h>

#include "engine/model/rank.h"
#include "tests/kernel/harness.h"
#include "tests/sim/sim.h"

#define CONTEXT 16
#define PATIENCE_MS 600000 /* only a hang reaches it */

static const char dense[] = "tests/data/llama.gguf", plain[] = "tests/data/micro.gguf";

struct server {
    struct team_options options;
    int chunk;
    struct hosting hosting;
    struct gguf *file;
    struct model *model;
    struct team *team;
};

static void stop(struct server *server)
{
    team_close(server->team);
    model_free(server->model);
    server->team = NULL;
    server->model = NULL;
}

static void server_free(void *object)
{
    struct server *server = object;

    stop(server);
    gguf_close(server->file);
    sim_configure(sim_presets());
}

static struct server *server_new(const char *path, struct mesh mesh, enum link_kind link, int chunk)
{
    struct server *server = test_alloc(sizeof *server);
    struct findings findings = { 0 };

    server->options = (struct team_options){ .device.kind = DEVICE_CUDA, .link = { mesh, link, PATIENCE_MS } };
    server->chunk = chunk;
    server->file = gguf_open(path, &findings);
    findings_free(&findings);
    test_defer(server_free, server);
    test_case("%s on %d x %d", path, mesh.stages, mesh.tp);
    CHECK(server->file);
    return server;
}

static bool start(struct server *server, struct sim_settings settings, struct error *err)
{
    struct model_plan plan = { .slots = 1, .chunk = server->chunk, .context = CONTEXT, .hosting = server->hosting };
    struct findings findings = { 0 };

    stop(server);
    sim_configure(settings);
    server->model = model_read(server->file, &findings);
    findings_free(&findings);
    server->team = team_open(&server->options, err);
    if (!server->team || !model_plan_team(server->model, server->team, &plan, err) ||
        !model_load(server->model, NULL, NULL, err))
        return false;
    model_map_page(server->model, 0, 0, 0);
    return true;
}

/* The last row draws, so a step of one is a graph. */
static bool step(struct server *server, int first, int n, struct error *err)
{
    static const int32_t tokens[CONTEXT] = { 5, 60, 7, 80 };
    const struct model_span span = { 0, tokens, first, n, .n_draws = 1, &(struct draw){ 0 }, &(struct drawn){ 0 } };

    return model_step(server->model, &span, 1, err);
}

static void a_layer_has_two_all_reduces_and_a_rank_one_graph_and_one_wait(void)
{
    static const struct {
        const char *path;
        struct mesh mesh;
        enum link_kind link;
        const char *collective;
    } cases[] = {
        { plain, { 1, 3 }, LINK_AUTO, "all_reduce" },
        { dense, { 2, 2 }, LINK_HOST, "all_reduce" },
        { plain, { 2, 2 }, LINK_NCCL, "ncclAllReduce" },
    };
    struct error err;

    for (size_t i = 0; i < COUNT(cases); i++) {
        struct server *server = server_new(cases[i].path, cases[i].mesh, cases[i].link, 2);
        const uint64_t ranks = (uint64_t)mesh_ranks(cases[i].mesh);

        CHECK_OK(start(server, sim_presets(), &err), err);
        for (int first = 0, n = 2; n > 0; first += n--) {
            sim_configure(sim_presets());
            CHECK_OK(step(server, first, n, &err), err);
            CHECK(sim_runs(cases[i].collective) == 2ull * model_info(server->model)->layers * cases[i].mesh.tp);
            CHECK(sim_count().waits == ranks && sim_count().allocations == 0);
        }
        CHECK(sim_count().graph_launches == ranks && sim_count().launches == 0);
    }
}

/* Two rows are streamed, and there is room for a few experts. */
static struct server *hosting_server(struct mesh mesh)
{
    struct server *server = server_new(plain, mesh, LINK_AUTO, 1);

    server->hosting =
        (struct hosting){ 3, .cache_bytes = 40000, .stream_rows = 2, .cpu.threads = 1, .timeout_ms = PATIENCE_MS };
    return server;
}

static void hosted_experts_leave_a_step_one_graph_and_two_all_reduces_a_layer(void)
{
    struct server *server = hosting_server((struct mesh){ 1, 2 });
    struct error err;

    CHECK_OK(start(server, sim_presets(), &err), err);
    sim_configure(sim_presets());
    CHECK_OK(step(server, 0, 1, &err), err);
    CHECK(sim_runs("all_reduce") == 2ull * model_info(server->model)->layers * 2 && sim_runs("post_letter") == 3);
    CHECK(sim_count().graph_launches == 2 && sim_count().launches == 0 && sim_count().waits == 2);
    for (int first = 1; first < CONTEXT - 1; first += 2)
        CHECK_OK(step(server, first, 2, &err), err);
    CHECK(model_expert_counts(server->model).moves > 0 && sim_count().allocations == 0);
}

/* The last step is one in which hosted experts move. */
static bool run(struct server *server, struct sim_settings settings, struct error *err)
{
    bool ok = start(server, settings, err);

    for (int first = 0; ok && first < (server->hosting.layers ? 4 : 2); first += 2)
        ok = step(server, first, 2, err);
    return ok && step(server, server->hosting.layers ? 4 : 2, 1, err);
}

static size_t uploaded_bytes[MAX_RANKS];
static void (*true_upload)(struct device *dev, void *to, const void *from, size_t bytes);

static void upload_and_count(struct device *dev, void *to, const void *from, size_t bytes)
{
    uploaded_bytes[dev->rank] += bytes;
    true_upload(dev, to, from, bytes);
}

static void a_stage_is_not_sent_the_engram_rows_of_another(void)
{
    struct server *server = server_new(plain, (struct mesh){ 3, 1 }, LINK_AUTO, 2);
    struct error err;

    CHECK_OK(start(server, sim_presets(), &err), err);
    CHECK(model_budget(server->model, 0)->end_layer > 1 && model_budget(server->model, 2)->first_layer > 4);
    true_upload = server->team->devices[0]->upload;
    EACH_RANK (rank, server->model)
        rank->dev->upload = upload_and_count;
    CHECK_OK(step(server, 0, 2, &err), err);
    CHECK(uploaded_bytes[2] > 0 && uploaded_bytes[2] < uploaded_bytes[0]);
}

/* Fails every `stride`-th call of opening, loading and a few steps, in turn: by itself, or with all that follow. */
static void check_failures(struct server *server, uint64_t peers, uint64_t first, uint64_t stride)
{
    const struct mesh mesh = server->options.link.mesh;
    struct sim_settings sound = sim_presets();
    const uint64_t live = sim_count().live;
    struct error err;

    sound.peers = peers;
    CHECK_OK(run(server, sound, &err), err);
    CHECK(!server->hosting.layers || model_expert_counts(server->model).moves > 0);
    for (uint64_t n = sim_count().calls, call = first; call <= n; call += stride)
        for (int lost = 0; lost < 2; lost++) {
            struct sim_settings settings = sound;

            *(lost ? &settings.lose_at : &settings.fail_at) = call;
            test_case("%d x %d, %s call %d", mesh.stages, mesh.tp, lost ? "from" : "only", (int)call);
            CHECK(!run(server, settings, &err));
            CHECK_THAT(err.code == ERR_INTERNAL && strstr(err.msg, "simulated failure"), "%s", err.msg);
            stop(server);
            CHECK(sim_count().live == live);
        }
}

static void a_call_that_fails_ends_in_its_error_and_leaks_nothing(void)
{
    const uint64_t stride = 61, seed = sim_presets().seed;

    check_failures(server_new(dense, (struct mesh){ 2, 2 }, LINK_AUTO, 1), SIM_PEERS_WORKING, 1 + seed % stride,
                   stride);
    check_failures(hosting_server((struct mesh){ 1, 1 }), SIM_PEERS_ABSENT, 1 + seed * stride % 199, 199);
}

static void every_call_that_fails_does_so(void)
{
    check_failures(server_new(dense, (struct mesh){ 1, 2 }, LINK_AUTO, 1), SIM_PEERS_ABSENT, 1, 1);
    check_failures(server_new(dense, (struct mesh){ 2, 2 }, LINK_AUTO, 1), SIM_PEERS_WORKING, 1, 1);
    check_failures(hosting_server((struct mesh){ 1, 1 }), SIM_PEERS_ABSENT, 1, 1);
    check_failures(hosting_server((struct mesh){ 1, 2 }), SIM_PEERS_WORKING, 1, 1);
}

/* The last test is long, and runs only if it is named. */
int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(a_layer_has_two_all_reduces_and_a_rank_one_graph_and_one_wait),
        TEST(hosted_experts_leave_a_step_one_graph_and_two_all_reduces_a_layer),
        TEST(a_stage_is_not_sent_the_engram_rows_of_another),
        TEST(a_call_that_fails_ends_in_its_error_and_leaks_nothing),
        TEST(every_call_that_fails_does_so),
    };

    return harness_main(argc, argv, tests, COUNT(tests) - (argc < 3));
}
