#include "client/dsctl/jobs.h"

#include "client/dsctl/progress.h"

/* ---- Unfinished jobs */

static void cell_place(struct buf *cell, json_object *job)
{
    if (json_int(job, "position"))
        buf_printf(cell, "#%s", json_text(job, "position"));
    else if (json_at(job, "slot"))
        buf_printf(cell, "slot %s", json_text(job, "slot"));
}

static void cell_progress(struct buf *cell, json_object *job)
{
    if (json_int(job, "usage.output_tokens"))
        buf_printf(cell, "%s+%s", json_text(job, "total"), json_text(job, "usage.output_tokens"));
    else if (json_int(job, "total"))
        buf_printf(cell, "%s/%s", json_text(job, "done"), json_text(job, "total"));
}

static void cell_wait(struct buf *cell, json_object *job)
{
    if (json_int(job, "position"))
        cell_duration(cell, json_at(job, "wait_ms"));
}

const struct column jobs_unfinished[] = {
    { "JOB", "job", .right = true },
    { "CLIENT", "client", .elastic = true },
    { "PRIORITY", "priority", .elastic = true },
    { "STATE", .path = "state" },
    { "PLACE", "", .format = cell_place },
    { "TOKENS", "", cell_progress, .right = true },
    { "AGE", "age_ms", cell_duration, .right = true },
    { "WAIT", "", cell_wait, .right = true },
    { 0 },
};

/* ---- Finished ones */

static void cell_outcome(struct buf *cell, json_object *job)
{
    buf_puts(cell, json_text(job, json_at(job, "finish") ? "finish" : "state"));
}

static void cell_time(struct buf *cell, json_object *timings)
{
    double ms =
        json_number(timings, "queue_ms") + json_number(timings, "prefill_ms") + json_number(timings, "decode_ms");

    buf_puts(cell, duration_text(ms).text);
}

static void cell_miss(struct buf *cell, json_object *job)
{
    buf_puts(cell, json_text(job, "cache_miss"));
    if (json_at(job, "cache_miss_message"))
        buf_printf(cell, ", message %s", json_text(job, "cache_miss_message"));
}

const struct column jobs_finished[] = {
    { "JOB", "job", .right = true },
    { "CLIENT", "client", .elastic = true },
    { "FINISH", "", .format = cell_outcome },
    { "PROMPT", "usage.prompt_tokens", .right = true },
    { "CACHED", "usage.cached_tokens", .right = true },
    { "OUT", "usage.output_tokens", .right = true },
    { "TIME", "timings", cell_time, .right = true },
    { "MISS", "", cell_miss, .elastic = true },
    { 0 },
};
