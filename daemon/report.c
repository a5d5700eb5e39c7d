#include "daemon/report.h"

#include "base/utf8.h"
#include "daemon/words.h"
#include "libproto/code.h"

static void pack_index(struct pack *p, const char *key, int index)
{
    if (index < 0)
        pack_nil(p, key);
    else
        pack_int(p, key, index);
}

static void pack_present(struct pack *p, const char *key, struct str text)
{
    pack_str(p, key, str_or(text, ""));
}

/* ---- Results */

void report_error(struct pack *p, const struct error *err)
{
    pack_text(p, "code", code_name(err->code));
    pack_text(p, "message", err->msg);
    pack_bool(p, "retryable", code_retryable(err->code));
}

static void report_costs(struct pack *p, const struct usage *usage, const struct timings *timings,
                         const struct cache_miss *miss)
{
    PACK_COUNTS(p, "usage", { "prompt_tokens", usage->prompt_tokens }, { "cached_tokens", usage->cached_tokens },
                { "prefilled_tokens", usage->prefilled_tokens }, { "output_tokens", usage->output_tokens },
                { "reasoning_tokens", usage->reasoning_tokens }, { "drafted_tokens", usage->drafted_tokens },
                { "accepted_tokens", usage->accepted_tokens });
    pack_map(p, "timings");
    pack_float(p, "queue_ms", timings->queue_ms);
    pack_float(p, "prefill_ms", timings->prefill_ms);
    pack_float(p, "decode_ms", timings->decode_ms);
    pack_close(p);
    pack_text(p, "cache_miss", miss->reason);
    pack_index(p, "cache_miss_token", miss->reason ? miss->token : -1);
    pack_index(p, "cache_miss_message", miss->reason ? miss->message : -1);
}

static void report_job_end(struct pack *p, struct engine *engine, const struct event *done)
{
    struct engine_status status;
    struct arena arena = { 0 };

    engine_status(engine, &status, &arena);
    pack_int(p, "job", (int64_t)done->id);
    pack_text(p, "finish", finish_words[done->result->finish]);
    pack_text(p, "model", status.model);
    pack_text(p, "fingerprint", status.fingerprint);
    report_costs(p, &done->result->usage, &done->result->timings, &done->result->miss);
    arena_free(&arena);
}

static void report_call(struct pack *p, const char *key, const struct tool_call *call)
{
    pack_map(p, key);
    pack_present(p, "id", call->id);
    pack_present(p, "name", call->name);
    pack_present(p, "arguments", call->arguments);
    pack_close(p);
}

/* Leaves its map open. */
static void report_token(struct pack *p, const char *key, const struct scored_token *token)
{
    struct buf text = { 0 };

    utf8_repair(&text, token->bytes, true);
    pack_map(p, key);
    pack_int(p, "id", token->id);
    pack_float(p, "logprob", token->logprob);
    pack_str(p, "token", buf_str(&text));
    pack_array(p, "bytes");
    for (size_t at = 0; at < token->bytes.len; at++)
        pack_int(p, NULL, (unsigned char)token->bytes.data[at]);
    pack_close(p);
    buf_free(&text);
}

static void report_detail(struct pack *p, const char *key, const struct token_detail *detail)
{
    static const char *const parts[] = {
        [PART_TEXT] = "text", [PART_REASONING] = "reasoning", [PART_TOOL_CALL] = "tool_call", [PART_MARKER] = "marker"
    };

    report_token(p, key, &detail->drawn);
    pack_text(p, "part", parts[detail->part]);
    pack_array(p, "top_logprobs");
    for (size_t i = 0; i < detail->n_alternatives; i++) {
        report_token(p, NULL, &detail->alternatives[i]);
        pack_close(p);
    }
    pack_close(p);
    pack_close(p);
}

static void report_details(struct pack *p, const struct result *result)
{
    if (!result->details) {
        pack_nil(p, "top_logprobs");
        return;
    }
    pack_array(p, "top_logprobs");
    for (size_t i = 0; i < result->tokens.n; i++)
        report_detail(p, NULL, &result->details[i]);
    pack_close(p);
}

static void report_reply(struct pack *p, const struct result *result)
{
    pack_present(p, "text", result->text);
    pack_present(p, "reasoning", result->reasoning);
    pack_array(p, "tool_calls");
    for (size_t i = 0; i < result->n_calls; i++)
        report_call(p, NULL, &result->calls[i]);
    pack_close(p);
    pack_int(p, "dropped_tool_calls", (int64_t)result->n_dropped_calls);
    pack_ints(p, "tokens", result->tokens.ids, result->tokens.n);
    if (result->logprobs)
        pack_floats(p, "logprobs", result->logprobs, result->n_logprobs);
    else
        pack_nil(p, "logprobs");
    report_details(p, result);
    pack_bool(p, "thinking_budget_reached", result->thinking_budget_reached);
    pack_str(p, "stop_sequence", result->stop_sequence);
    pack_int(p, "seed", (int64_t)result->seed);
}

void report_result(struct pack *p, struct engine *engine, enum request_kind kind, const struct event *done)
{
    const struct result *result = done->result;

    if (kind >= REQUEST_SCORE)
        report_job_end(p, engine, done);
    if (kind == REQUEST_DETOKENIZE || kind == REQUEST_RENDER)
        pack_present(p, "text", result->text);
    if (kind == REQUEST_TOKENIZE || kind == REQUEST_RENDER)
        pack_ints(p, "tokens", result->tokens.ids, result->tokens.n);
    if (kind == REQUEST_GENERATE)
        report_reply(p, result);
    if (kind == REQUEST_WARM)
        pack_text(p, "id", result->checkpoint);
    if (kind == REQUEST_SCORE)
        pack_floats(p, "logprobs", result->logprobs, result->n_logprobs);
    if (result->logits.data)
        pack_bin_header(p, "logits", result->logits.len);
}

void report_event(struct pack *p, struct engine *engine, const struct event *event)
{
    static const char *const names[] = {
        [EVENT_QUEUED] = "queued",   [EVENT_PROGRESS] = "progress", [EVENT_TEXT] = "delta",
        [EVENT_REASONING] = "delta", [EVENT_TOOL_CALL] = "delta",   [EVENT_DONE] = "done",
        [EVENT_ERROR] = "error",     [EVENT_TOKEN] = "token",
    };

    pack_text(p, "type", names[event->type]);
    switch (event->type) {
    case EVENT_QUEUED:
        pack_int(p, "position", event->position);
        break;
    case EVENT_PROGRESS:
        pack_int(p, "done", event->done);
        pack_int(p, "total", event->total);
        break;
    case EVENT_TEXT:
    case EVENT_REASONING:
        pack_present(p, event->type == EVENT_TEXT ? "text" : "reasoning", event->text);
        break;
    case EVENT_TOOL_CALL:
        report_call(p, "tool_call", &event->call);
        break;
    case EVENT_TOKEN:
        report_detail(p, "logprobs", &event->detail);
        break;
    case EVENT_DONE:
        pack_map(p, "result");
        report_result(p, engine, REQUEST_GENERATE, event);
        pack_close(p);
        break;
    case EVENT_ERROR:
        report_error(p, event->error);
        break;
    case EVENT_STATE:
    case EVENT_ACCEPTED:
        break;
    }
}

/* ---- Listings */

static void report_job(struct pack *p, const struct job_status *job)
{
    pack_map(p, NULL);
    pack_int(p, "job", (int64_t)job->id);
    pack_text(p, "client", job->client);
    pack_text(p, "kind", job->kind);
    pack_text(p, "priority", priority_words[job->priority]);
    pack_text(p, "state", job->state);
    pack_index(p, "slot", job->slot);
    pack_int(p, "position", job->position);
    pack_int(p, "done", job->done);
    pack_int(p, "total", job->usage.prompt_tokens);
    pack_float(p, "age_ms", job->age_ms);
    pack_float(p, "wait_ms", job->wait_ms);
    pack_text(p, "finish", str_is(STR("done"), job->state) ? finish_words[job->finish] : NULL);
    report_costs(p, &job->usage, &job->timings, &job->miss);
    pack_close(p);
}

void report_jobs(struct pack *p, struct engine *engine, const char *owner, bool recent)
{
    const struct job_status *jobs;
    struct arena arena = { 0 };
    size_t n = engine_jobs(engine, owner, recent, &jobs, &arena);

    pack_array(p, "jobs");
    for (size_t i = 0; i < n; i++)
        report_job(p, &jobs[i]);
    pack_close(p);
    arena_free(&arena);
}

static void report_checkpoint(struct pack *p, const struct checkpoint_status *checkpoint)
{
    pack_map(p, NULL);
    pack_text(p, "id", checkpoint->id);
    pack_text(p, "client", checkpoint->client);
    pack_int(p, "tokens", checkpoint->tokens);
    pack_int(p, "bytes", (int64_t)checkpoint->bytes);
    pack_int(p, "hits", (int64_t)checkpoint->hits);
    pack_text(p, "tier", checkpoint->tier);
    pack_float(p, "age_ms", checkpoint->age_ms);
    pack_float(p, "idle_ms", checkpoint->idle_ms);
    pack_bool(p, "pinned", checkpoint->pinned);
    pack_bool(p, "on_disk", checkpoint->on_disk);
    pack_bool(p, "partial", checkpoint->partial);
    pack_text(p, "stale", checkpoint->stale);
    pack_close(p);
}

void report_checkpoints(struct pack *p, struct engine *engine, const char *owner)
{
    const struct checkpoint_status *checkpoints;
    struct arena arena = { 0 };
    size_t n = engine_checkpoints(engine, owner, &checkpoints, &arena);

    pack_array(p, "entries");
    for (size_t i = 0; i < n; i++)
        report_checkpoint(p, &checkpoints[i]);
    pack_close(p);
    arena_free(&arena);
}
