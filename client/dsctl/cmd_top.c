/* dsctl top: the daemon's work, live. */
#include <math.h>

#include "base/clock.h"
#include "base/utf8.h"
#include "client/dsctl/command.h"
#include "client/dsctl/interrupt.h"
#include "client/dsctl/jobs.h"
#include "client/dsctl/link.h"
#include "client/dsctl/report.h"
#include "client/dsctl/screen.h"
#include "client/dsctl/term.h"

#define DEFAULT_INTERVAL_MS 1000
#define SNAPSHOT_INTERVAL_MS 250
#define HISTORY 240
#define LABEL_COLUMNS 26 /* "decode    1234.5 tok/s", before its history */
#define GAUGE_COLUMNS 16

static const struct option_row top_options[] = {
    { "interval-ms", OPTION_INTEGER, "MS", "between samples (1000; 250 for a snapshot)", .min = 10, .max = 3600000 },
    { "json", OPTION_FLAG, .help = "print one snapshot as JSON" },
    { 0 },
};

static const struct meter {
    const char *label, *total, *key;
} meters[] = {
    { "decode", "totals.output_tokens", "decode_tokens_per_s" },
    { "prefill", "totals.prefilled_tokens", "prefill_tokens_per_s" },
};

struct top {
    struct dsd *dsd;
    json_object *status, *queue;
    double sampled_ms;
    double rates[COUNT(meters)][HISTORY]; /* rings */
    size_t n_rates;
};

/* ---- Sampling */

static bool sample(struct top *top, struct error *err)
{
    json_object *status = link_call(top->dsd, "status", NULL, err);
    double now = clock_ms();

    if (!status)
        return false;
    for (size_t m = 0; top->status && m < COUNT(meters); m++) {
        double tokens = json_number(status, meters[m].total) - json_number(top->status, meters[m].total);

        top->rates[m][top->n_rates % HISTORY] = tokens / (now - top->sampled_ms) * 1000;
    }
    top->n_rates += top->status != NULL;
    top->sampled_ms = now;
    json_object_put(top->status);
    json_object_put(top->queue);
    top->status = status;
    top->queue = link_call(top->dsd, "queue", NULL, err);
    return top->queue != NULL;
}

static double rate(const struct top *top, size_t meter, size_t samples_ago)
{
    return samples_ago < MIN(top->n_rates, HISTORY) ? top->rates[meter][(top->n_rates - 1 - samples_ago) % HISTORY] : 0;
}

static double share(json_object *status, const char *part, const char *whole)
{
    return json_number(status, whole) > 0 ? json_number(status, part) / json_number(status, whole) : 0;
}

static double hit_rate(json_object *status)
{
    return share(status, "totals.cached_tokens", "totals.prompt_tokens");
}

/* ---- The picture */

static void add_title(struct buf *out, json_object *status, const char *bold)
{
    struct buf title = { 0 };

    buf_printf(&title, "dsd %s, up %s", json_text(status, "state"),
               duration_text(json_number(status, "uptime_ms")).text);
    if (json_is(status, "state", "loading"))
        buf_printf(&title, ", %.0f%%", 100 * share(status, "load.done_bytes", "load.total_bytes"));
    if (json_count(json_at(status, "ranks")))
        buf_printf(&title, ": %s on %s", json_text(status, "model"),
                   json_text(json_item(json_at(status, "ranks"), 0), "device"));
    if (json_count(json_at(status, "ranks")) > 1)
        buf_printf(&title, " and %zu more", json_count(json_at(status, "ranks")) - 1);
    buf_puts(out, bold);
    utf8_escape(out, buf_str(&title), "");
    buf_puts(out, "\n");
    buf_free(&title);
}

static void add_meter(struct buf *out, const struct top *top, size_t meter, int columns)
{
    static const char *const levels[] = { "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█" };
    const int highest = COUNT(levels) - 1;
    size_t shown = MIN(top->n_rates, (size_t)CLAMP(columns - LABEL_COLUMNS, 0, HISTORY));
    double peak = 0;

    buf_printf(out, "%-8s %9.1f tok/s  ", meters[meter].label, rate(top, meter, 0));
    for (size_t i = 0; i < shown; i++)
        peak = fmax(peak, rate(top, meter, i));
    for (size_t i = shown; i-- > 0;) {
        double value = rate(top, meter, i);

        buf_puts(out, levels[value > 0 ? (size_t)ceil(value / peak * highest) : 0]);
    }
    buf_puts(out, "\n");
}

static void add_gauge(struct buf *out, const char *label, double filled)
{
    buf_printf(out, "%-8s ", label);
    progress_gauge(out, filled, GAUGE_COLUMNS);
    buf_puts(out, " ");
}

static void add_gauges(struct buf *out, json_object *status)
{
    double page_bytes = json_number(status, "pages.bytes");

    add_gauge(out, "slots", share(status, "jobs.running", "slots"));
    buf_printf(out, "%.0f of %.0f busy, %.0f waiting", json_number(status, "jobs.running"),
               json_number(status, "slots"), json_number(status, "jobs.waiting"));
    if (!json_at(status, "totals")) {
        buf_puts(out, "; only admins see the totals\n");
        return;
    }
    buf_printf(out, ", %.0f done\n", json_number(status, "totals.jobs"));
    add_gauge(out, "hit rate", hit_rate(status));
    buf_printf(out, "%.0f%% of %.0f prompt tokens\n", 100 * hit_rate(status),
               json_number(status, "totals.prompt_tokens"));
    add_gauge(out, "drafts", share(status, "totals.accepted_tokens", "totals.drafted_tokens"));
    buf_printf(out, "%.0f accepted of %.0f drafted tokens\n", json_number(status, "totals.accepted_tokens"),
               json_number(status, "totals.drafted_tokens"));
    add_gauge(out, "history",
              share(status, "pages.jobs", "pages.total") + share(status, "pages.cached", "pages.total"));
    buf_printf(out, "%s jobs + %s cached of %s\n",
               size_text((uint64_t)(json_number(status, "pages.jobs") * page_bytes)).text,
               size_text((uint64_t)(json_number(status, "pages.cached") * page_bytes)).text,
               size_text((uint64_t)(json_number(status, "pages.total") * page_bytes)).text);
    add_gauge(out, "cache", share(status, "cache.memory_bytes", "cache.memory_budget_bytes"));
    buf_printf(out, "%s of %s, %.0f checkpoints\n", json_size(status, "cache.memory_bytes").text,
               json_size(status, "cache.memory_budget_bytes").text, json_number(status, "cache.checkpoints"));
    add_gauge(out, "disk", share(status, "cache.disk_bytes", "cache.disk_budget_bytes"));
    buf_printf(out, "%s of %s\n", json_size(status, "cache.disk_bytes").text,
               json_size(status, "cache.disk_budget_bytes").text);
}

static int count_lines(struct str text)
{
    int n = 0;

    for (size_t i = 0; i < text.len; i++)
        n += text.data[i] == '\n';
    return n;
}

static void compose(struct buf *out, const struct top *top, struct term_size size, const char *bold)
{
    json_object *jobs = json_at(top->queue, "jobs");

    add_title(out, top->status, bold);
    for (size_t m = 0; m < COUNT(meters) && json_at(top->status, "totals"); m++)
        add_meter(out, top, m, size.columns);
    add_gauges(out, top->status);
    buf_printf(out, "\n%s", bold);
    size_t n = json_count(jobs), room = (size_t)MAX(size.rows - count_lines(buf_str(out)) - 1, 1);
    size_t shown = n <= room ? n : room - 1;
    table_render(out, jobs_unfinished, jobs, shown, size.columns);
    if (shown < n)
        buf_printf(out, "and %zu more\n", n - shown);
}

/* ---- The two ways to show it */

static bool watch(struct top *top, int interval_ms, struct error *err)
{
    struct screen screen;
    bool ok = true;

    interrupt_catch(false);
    screen_open(&screen);
    for (char key = 0; ok && key != 'q' && key != 'Q';) {
        struct buf picture = { 0 };

        compose(&picture, top, term_size(stdout), SCREEN_BOLD);
        screen_draw(buf_str(&picture));
        buf_free(&picture);
        ok = screen_wait(&screen, (int)ceil(fmax(top->sampled_ms + interval_ms - clock_ms(), 0)), &key, err);
        if (ok && clock_ms() >= top->sampled_ms + interval_ms)
            ok = sample(top, err);
    }
    screen_close(&screen);
    return ok || interrupt_forgive();
}

static void print_json(const struct top *top)
{
    json_object *snapshot = json_object_new_object();

    for (size_t m = 0; m < COUNT(meters); m++)
        json_set(snapshot, meters[m].key, json_object_new_double(rate(top, m, 0)));
    json_set(snapshot, "hit_rate", json_object_new_double(hit_rate(top->status)));
    json_set(snapshot, "status", json_object_get(top->status));
    json_set(snapshot, "jobs", json_object_get(json_at(top->queue, "jobs")));
    report_print_json(snapshot);
    json_object_put(snapshot);
}

static bool print_snapshot(struct top *top, const struct args *args, struct error *err)
{
    struct buf picture = { 0 };

    if (!interrupt_wait(NULL, (int)args_integer(args, "interval-ms", SNAPSHOT_INTERVAL_MS), err) || !sample(top, err))
        return false;
    if (args_flag(args, "json"))
        print_json(top);
    else
        compose(&picture, top, (struct term_size){ .rows = INT32_MAX }, "");
    term_write(stdout, buf_str(&picture));
    buf_free(&picture);
    return true;
}

static bool run_top(struct invocation *in, struct error *err)
{
    struct top top = { .dsd = link_open(&in->args, "dsctl", err) };
    bool ok = top.dsd && sample(&top, err);

    if (ok && term_can_draw(stdout) && !args_flag(&in->args, "json"))
        ok = watch(&top, (int)args_integer(&in->args, "interval-ms", DEFAULT_INTERVAL_MS), err);
    else if (ok)
        ok = print_snapshot(&top, &in->args, err);
    json_object_put(top.status);
    json_object_put(top.queue);
    dsd_close(top.dsd);
    return ok;
}

const struct command cmd_top = {
    .name = "top",
    .summary = "watch slots, queue, speed, hit rate and memory",
    .details = "Shows slots, queue, tokens a second, hit rate, drafts and memory, live, until q is pressed. With "
               "--json, or if stdout is not a terminal, it prints one snapshot.",
    .options = { top_options },
    .run = run_top,
};
