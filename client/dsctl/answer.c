#include "client/dsctl/answer.h"

#include <inttypes.h>
#include <unistd.h>

#include "client/dsctl/term.h"

struct stream {
    struct answer *answer;
    struct progress bar;
    bool began;                     /* to write, after which a bar would erase a line */
    bool text_open, reasoning_open; /* its last line has no line feed yet */
};

static void close_line(FILE *file, bool *open)
{
    if (*open)
        term_write(file, STR("\n"));
    *open = false;
}

static void begin_writing(struct stream *stream)
{
    progress_clear(&stream->bar);
    stream->began = true;
}

static void on_reasoning(struct stream *stream, struct str text)
{
    buf_add_str(&stream->answer->reasoning, text);
    if (!text.len || stream->answer->hide_reasoning)
        return;
    begin_writing(stream);
    term_write_dim(stderr, text);
    stream->reasoning_open = text.data[text.len - 1] != '\n';
}

static void write_answer(struct stream *stream, struct str text)
{
    if (!text.len || stream->answer->hide_text)
        return;
    begin_writing(stream);
    close_line(stderr, &stream->reasoning_open);
    term_write(stdout, text);
    stream->text_open = text.data[text.len - 1] != '\n';
}

static void on_call(struct stream *stream, json_object *call)
{
    struct buf line = { 0 };

    if (!stream->answer->calls)
        stream->answer->calls = json_object_new_array();
    json_append(stream->answer->calls, J(call));
    json_add_line(&line, call);
    close_line(stdout, &stream->text_open);
    write_answer(stream, buf_str(&line));
    buf_free(&line);
}

static void on_delta(struct stream *stream, json_object *event)
{
    json_object *call = json_at(event, "tool_call");

    if (!stream->began)
        progress_show(&stream->bar, json_at(event, "reasoning") ? "thinking" : "answering", 0, 0, PROGRESS_ITEMS);
    on_reasoning(stream, json_str(event, "reasoning"));
    buf_add_str(&stream->answer->text, json_str(event, "text"));
    write_answer(stream, json_str(event, "text"));
    if (call)
        on_call(stream, call);
}

static void on_queued(struct stream *stream, json_object *event)
{
    char label[64];

    snprintf(label, sizeof label, "queued at position %" PRId64, json_int(event, "position"));
    if (!stream->began)
        progress_show(&stream->bar, label, 0, 0, PROGRESS_ITEMS);
}

static void on_progress(struct stream *stream, json_object *event)
{
    if (!stream->began)
        progress_show(&stream->bar, "prefill", (uint64_t)json_int(event, "done"), (uint64_t)json_int(event, "total"),
                      PROGRESS_TOKENS);
}

static void on_done(struct stream *stream, json_object *event)
{
    stream->answer->result = json_object_get(json_at(event, "result"));
}

static void on_event(struct stream *stream, json_object *event)
{
    static const struct {
        const char *type;
        void (*handle)(struct stream *stream, json_object *event);
    } handlers[] = { { "queued", on_queued }, { "progress", on_progress }, { "delta", on_delta }, { "done", on_done } };

    for (size_t i = 0; i < COUNT(handlers); i++)
        if (json_is(event, "type", handlers[i].type))
            handlers[i].handle(stream, event);
}

static bool follow(struct stream *stream, struct dsd *dsd, struct error *err)
{
    for (const struct dsd_message *message; !stream->answer->result;) {
        if (!link_receive(dsd, &message, DSD_FOREVER, err))
            return false;
        on_event(stream, message->body);
        if (message->error)
            return error_from_dsd(err, message->error);
        if (ferror(stdout))
            return error_errno(err, "stdout");
    }
    return true;
}

static bool submit_and_follow(struct stream *stream, struct dsd *dsd, json_object *request, struct error *err)
{
    json_object *job = link_queue_job(dsd, "submit", request, &stream->bar, err);

    if (job) {
        json_object_put(job);
        return follow(stream, dsd, err);
    }
    if (err->code != ERR_BUSY)
        return false;
    stream->answer->result = OBJECT({ "finish", J("deadline") });
    return true;
}

bool answer_stream(struct answer *answer, const struct args *args, const char *client, json_object *request,
                   struct error *err)
{
    struct stream stream = { .answer = answer };
    struct dsd *dsd = link_open(args, client, err);
    bool ok = dsd && submit_and_follow(&stream, dsd, request, err);

    dsd_close(dsd);
    progress_clear(&stream.bar);
    close_line(stderr, &stream.reasoning_open);
    if (answer->end_line || isatty(STDOUT_FILENO))
        close_line(stdout, &stream.text_open);
    answer->line_open = stream.text_open;
    return ok;
}

void answer_free(struct answer *answer)
{
    buf_free(&answer->text);
    buf_free(&answer->reasoning);
    json_object_put(answer->calls);
    json_object_put(answer->result);
}

const char *answer_cut_off(json_object *result)
{
    static const struct {
        const char *finish, *reason;
    } reasons[] = {
        { "length", "it reached --max-tokens or the end of the context" },
        { "cancelled", "the job was cancelled" },
        { "superseded", "a newer job superseded it" },
        { "deadline", "its deadline passed" },
    };

    for (size_t i = 0; i < COUNT(reasons); i++)
        if (json_is(result, "finish", reasons[i].finish))
            return reasons[i].reason;
    return NULL;
}

static void add_rate(struct buf *out, int64_t tokens, double ms)
{
    buf_printf(out, " in %s", duration_text(ms).text);
    if (tokens > 0 && ms > 0)
        buf_printf(out, ", %.1f tok/s", (double)tokens / ms * 1000);
    buf_puts(out, "\n");
}

static void add_miss(struct buf *out, json_object *result)
{
    buf_printf(out, "cache:  miss (%s)", json_text(result, "cache_miss"));
    if (json_at(result, "cache_miss_token"))
        buf_printf(out, " from token %s", json_text(result, "cache_miss_token"));
    if (json_at(result, "cache_miss_message"))
        buf_printf(out, ", in message %s", json_text(result, "cache_miss_message"));
    buf_puts(out, "\n");
}

void answer_print_stats(json_object *result)
{
    int64_t prompt = json_int(result, "usage.prompt_tokens"), cached = json_int(result, "usage.cached_tokens");
    int64_t output = json_int(result, "usage.output_tokens");
    struct buf text = { 0 };

    buf_printf(&text, "prompt: %" PRId64 " tokens, %" PRId64 " cached, the rest", prompt, cached);
    add_rate(&text, prompt - cached, json_number(result, "timings.prefill_ms"));
    if (json_at(result, "cache_miss"))
        add_miss(&text, result);
    buf_printf(&text, "output: %" PRId64 " tokens", output);
    add_rate(&text, output - 1, json_number(result, "timings.decode_ms")); /* the prefill yields the first */
    if (json_int(result, "usage.drafted_tokens"))
        buf_printf(&text, "drafts: %s tokens, %s accepted\n", json_text(result, "usage.drafted_tokens"),
                   json_text(result, "usage.accepted_tokens"));
    buf_printf(&text, "job:    queued for %s, seed %s, finish %s\n",
               duration_text(json_number(result, "timings.queue_ms")).text, json_text(result, "seed"),
               json_text(result, "finish"));
    term_write_dim(stderr, buf_str(&text));
    buf_free(&text);
}
