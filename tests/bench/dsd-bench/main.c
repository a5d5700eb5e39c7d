/* dsd-bench: a model's prefill and decode rates, beside the limits of the device as measured in the same run. */
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/version.h"
#include "engine/backend/cpu/host.h"
#include "engine/backend/cuda/probe.h"
#include "engine/plan/planner.h"
#include "tests/bench/dsd-bench/dense.h"
#include "tests/bench/dsd-bench/report.h"
#include "tests/bench/dsd-bench/synthetic.h"

#define LINK_TIMEOUT_MS 120000

struct session {
    struct options options;
    struct pool *pool; /* as many threads as a CPU device has */
    struct gguf *file;
    struct model *model;
    struct placement placement;
    struct device *dev; /* the first rank's */
    struct report report;
};

static bool read_model(struct session *s, const char *path, struct error *err)
{
    struct findings findings = { 0 };

    s->file = gguf_open(path, &findings);
    s->model = s->file ? model_read(s->file, &findings) : NULL;
    bool ok = findings_check(&findings, err);
    findings_free(&findings);
    return ok || error_prefix(err, "%s", path);
}

static bool open_model(struct session *s, struct error *err)
{
    if (s->options.model)
        return read_model(s, s->options.model, err);
    int fd = synthetic_model(s->options.layers, s->options.experts, s->options.share_of, s->pool, err);
    if (fd < 0)
        return false;
    char *path = xasprintf("/proc/self/fd/%d", fd);
    bool ok = read_model(s, path, err);
    free(path);
    close(fd);
    return ok;
}

static struct device_options options_for_device(const struct session *s)
{
    const struct options *o = &s->options;

    return (struct device_options){ .kind = o->device,
                                    .activations = o->activations,
                                    .threads = o->threads,
                                    .cpu_level = o->cpu_level,
                                    .gpu = o->gpu,
                                    .in_place = o->in_place };
}

static bool place(struct session *s, struct error *err)
{
    const struct options *o = &s->options;
    struct wish wish = {
        .team = { options_for_device(s), { { o->layer_split, o->tp }, o->link, LINK_TIMEOUT_MS }, .n_gpus = o->n_gpus },
        .plan = rates_plan(o),
    };

    memcpy(wish.team.gpus, o->gpus, sizeof o->gpus);
    wish.plan.hosting = (struct hosting){ .layers = o->hosted_layers, .stream_rows = o->stream_rows };
    if (!planner_place(&s->placement, s->model, &wish, err))
        return false;
    s->dev = s->placement.team->devices[0];
    return true;
}

static bool time_dense(struct session *s, struct error *err)
{
    return !s->options.dense ||
           dense_measure(&s->report.dense_bytes_per_second, options_for_device(s), s->options.dense, err);
}

static bool load(struct session *s, struct error *err)
{
    double start = clock_ms();

    bool ok = model_load(s->model, NULL, NULL, err);
    s->report.load_ms = clock_ms() - start;
    return ok;
}

static bool time_links(struct session *s, struct error *err)
{
    const struct team *team = s->placement.team;

    return team->mesh.tp == 1 || links_measure(s->report.sum_us, team, model_info(s->model)->width, err);
}

/* All cards count as the first. A token keeps one stage busy, and a prompt all. */
static bool probe_card(struct session *s, struct error *err)
{
    const struct mesh mesh = s->placement.plan.mesh;
    struct cuda_limits card;

    if (!cuda_probe(team_device(s->placement.team, 0), &card, err))
        return false;
    s->report.limits =
        (struct limits){ card.bytes_per_second * mesh.tp, card.int8_ops_per_second / 2 * mesh_ranks(mesh) };
    return true;
}

static bool probe_host(struct session *s, struct error *err)
{
    enum cpu_level level = s->options.cpu_level;

    return limits_of_host(&s->report.limits, s->pool, level == CPU_LEVEL_AUTO ? host_level() : level, err);
}

static void describe(struct session *s)
{
    struct rusage usage;

    getrusage(RUSAGE_SELF, &usage);
    s->report.peak_rss_bytes = (uint64_t)usage.ru_maxrss * 1024;
    s->report.options = &s->options;
    s->report.model = model_info(s->model);
    s->report.device = s->dev->name;
    s->report.plan = &s->placement.plan;
    s->report.link = s->placement.team->link;
    for (size_t i = 0; i < s->file->n_shards; i++)
        s->report.file_bytes += s->file->shards[i].bytes;
}

/* A card is probed while its memory is still free, and the host once its peak of memory has been read. */
static bool run(struct session *s, struct error *err)
{
    s->pool = pool_new(s->options.threads ? s->options.threads : host_threads(""), err);
    if (!s->pool || !open_model(s, err) || !time_dense(s, err))
        return false;
    if (!place(s, err) || (!s->dev->is_host && !probe_card(s, err)) || !time_links(s, err))
        return false;
    if (!load(s, err) || !rates_measure(s->report.rates, s->model, &s->placement.plan, &s->options, err))
        return false;
    describe(s);
    if (s->dev->is_host && !probe_host(s, err))
        return false;
    report_print(&s->report);
    return true;
}

static void close_session(struct session *s)
{
    model_free(s->model);
    team_close(s->placement.team);
    gguf_close(s->file);
    pool_free(s->pool);
}

int main(int argc, char **argv)
{
    struct session s = { 0 };
    struct error err;

    if (!options_parse(&s.options, argc, argv, &err)) {
        log_error("%s", err.msg);
        return 2;
    }
    if (s.options.version) {
        puts("dsd-bench " DSD_VERSION);
        return 0;
    }
    if (s.options.help) {
        options_print_help();
        return 0;
    }
    bool ok = run(&s, &err) && (fflush(stdout) == 0 || error_errno(&err, "standard output"));
    if (!ok)
        log_error("%s", err.msg);
    close_session(&s);
    return !ok;
}
