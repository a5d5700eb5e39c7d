/* Bytes pass three gates, each of which may hold some back: the format's (what a marker could still claim), UTF-8's
 * (half a character), and for the answer that of the stop strings. */
#include "engine/text/reply.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/rng.h"
#include "base/utf8.h"
#include "engine/text/internal.h"
#include "engine/text/stops.h"

struct reply {
    const struct vocab *vocab;
    struct reply_options options;
    enum reply_start place; /* where the next token falls */
    struct reply_markers markers;
    bool padded;     /* as the format's pads_thinking */
    bool skip_feeds; /* line feeds that come now are the format's */

    void *reader; /* inside a block of calls */
    struct call_sink sink;
    uint64_t rng;

    struct buf held, valid;
    struct stops *stops;
};

static void emit(struct reply *reply, enum piece_kind kind, struct str text)
{
    if (text.len)
        reply->options.emit(reply->options.user, &(struct piece){ .kind = kind, .text = text });
}

static void deliver(struct call_sink *sink, struct str name, struct str arguments)
{
    struct reply *reply = CONTAINER_OF(sink, struct reply, sink);
    char id[32];

    snprintf(id, sizeof id, "call_%016" PRIx64, rng_next(&reply->rng));
    reply->options.emit(reply->options.user,
                        &(struct piece){ .kind = PIECE_TOOL_CALL, .call = { str_of(id), name, arguments } });
}

/* Passes on what is held, but for the last `keep` bytes. `final`: no more text follows in this place. */
static void release(struct reply *reply, size_t keep, bool final)
{
    struct str bytes = { reply->held.data, reply->held.len - keep };

    buf_truncate(&reply->valid, 0);
    buf_drop_front(&reply->held, utf8_repair(&reply->valid, bytes, final));
    if (reply->place == REPLY_REASONING) {
        emit(reply, PIECE_REASONING, buf_str(&reply->valid));
        return;
    }
    if (reply->place == REPLY_UNDECIDED && bytes.len)
        reply->place = REPLY_CONTENT;
    emit(reply, PIECE_TEXT, stops_feed(reply->stops, buf_str(&reply->valid)));
    if (final)
        emit(reply, PIECE_TEXT, stops_release(reply->stops));
}

static bool held_ends_with(const struct reply *reply, const char *text)
{
    size_t len = strlen(text);

    return len <= reply->held.len &&
           str_is((struct str){ buf_str(&reply->held).data + reply->held.len - len, len }, text);
}

/* How many of the held bytes would belong to a marker that has `lead` before it, if it came now. */
static size_t claimed(const struct reply *reply, const char *lead)
{
    size_t n = held_ends_with(reply, lead) ? strlen(lead) : 0;

    for (int feeds = 0; feeds < REPLY_CLAIMED_FEEDS && n < reply->held.len; feeds++)
        n += reply->held.data[reply->held.len - n - 1] == '\n';
    return n;
}

static bool calls_may_open(const struct reply *reply)
{
    return reply->markers.calls && (reply->place != REPLY_REASONING || reply->markers.calls->in_reasoning);
}

static void add_text(struct reply *reply, struct str bytes)
{
    while (reply->skip_feeds && bytes.len && bytes.data[0] == '\n')
        bytes = (struct str){ bytes.data + 1, bytes.len - 1 };
    reply->skip_feeds = reply->skip_feeds && !bytes.len;
    buf_add_str(&reply->held, bytes);
    if (calls_may_open(reply))
        release(reply, claimed(reply, reply->markers.calls->lead), false);
    else
        release(reply, reply->padded && reply->place != REPLY_CONTENT ? claimed(reply, "") : 0, false);
}

/* Ends the text so far; its last `markup` bytes are the format's. */
static void end_text(struct reply *reply, size_t markup)
{
    buf_truncate(&reply->held, reply->held.len - markup);
    release(reply, 0, true);
}

/* Anywhere else than where reasoning can open or close, such a marker is dropped. */
static void take_think_marker(struct reply *reply, bool opens)
{
    if (reply->place != (opens ? REPLY_UNDECIDED : REPLY_REASONING))
        return;
    size_t markup = reply->padded ? claimed(reply, "") : 0;

    if (opens && markup < reply->held.len)
        return;
    end_text(reply, markup);
    reply->place = opens ? REPLY_REASONING : REPLY_CONTENT;
    reply->skip_feeds = reply->padded;
}

static void begin_calls(struct reply *reply)
{
    end_text(reply, claimed(reply, reply->markers.calls->lead));
    reply->place = REPLY_CONTENT;
    if (!reply_stop(reply).data)
        reply->reader = reply->markers.calls->begin(&reply->sink);
}

static void end_calls(struct reply *reply)
{
    if (reply->reader)
        reply->markers.calls->end(reply->reader);
    reply->reader = NULL;
    reply->skip_feeds = true;
}

static bool opens_calls(const struct reply *reply, int32_t token)
{
    return token == reply->markers.opener && calls_may_open(reply) && held_ends_with(reply, reply->markers.calls->lead);
}

static void take(struct reply *reply, int32_t token)
{
    if (reply->reader) {
        if (!reply->markers.calls->feed(reply->reader, token))
            end_calls(reply);
    } else if (token == reply->markers.think_open || token == reply->markers.think_close) {
        take_think_marker(reply, token == reply->markers.think_open);
    } else if (opens_calls(reply, token)) {
        begin_calls(reply);
    } else {
        add_text(reply, reply->vocab->spellings[token]);
    }
}

struct reply_markers reply_markers_of(const struct text *text, const struct prompt *prompt)
{
    const struct vocab *vocab = &text->tokenizer.vocab;
    bool is_chat = prompt->start != REPLY_RAW && prompt->start != REPLY_INFILL, thinks = is_chat && text->can.thinking;
    const struct call_syntax *calls = is_chat && text->can.tools && prompt->tools.len ? text->format->calls : NULL;
    struct reply_markers markers = {
        .ends = { vocab->eos, vocab->eot },
        .n_ends = 2,
        .think_open = vocab_marker(vocab, thinks ? THINK_OPEN : NULL),
        .think_close = vocab_marker(vocab, thinks ? THINK_CLOSE : NULL),
        .calls = calls,
        .opener = vocab_marker(vocab, calls ? calls->opener : NULL),
        .closer = vocab_marker(vocab, calls ? calls->closer : NULL),
    };

    for (size_t i = 0; text->format && i < COUNT(text->format->end_markers); i++)
        markers.ends[markers.n_ends++] = vocab_marker(vocab, text->format->end_markers[i]);
    for (size_t i = 0; prompt->start == REPLY_INFILL && i < FIM_MARKERS; i++)
        markers.ends[markers.n_ends++] = text->fim.markers[i];
    return markers;
}

bool reply_markers_end(const struct reply_markers *markers, int32_t token)
{
    for (size_t i = 0; i < markers->n_ends; i++)
        if (token == markers->ends[i])
            return true;
    return false;
}

struct reply *reply_new(const struct text *text, const struct prompt *prompt, const struct reply_options *options)
{
    struct reply *reply = xmalloc(sizeof *reply);

    *reply = (struct reply){
        .vocab = &text->tokenizer.vocab,
        .options = *options,
        .place = prompt->start,
        .markers = reply_markers_of(text, prompt),
        .sink = { .vocab = &text->tokenizer.vocab, .tools = prompt->tools, .deliver = deliver },
        .rng = options->seed ^ rng_mix(prompt->tokens.n), /* a fixed seed still gives each turn its own ids */
        .stops = stops_new(options->stops, options->n_stops),
    };
    reply->padded = reply->markers.think_open != NO_TOKEN && text->format->pads_thinking;
    if (options->ignore_eos)
        reply->markers.n_ends = 0;
    return reply;
}

void reply_free(struct reply *reply)
{
    if (!reply)
        return;
    end_calls(reply);
    stops_free(reply->stops);
    buf_free(&reply->held);
    buf_free(&reply->valid);
    free(reply);
}

bool reply_in_reasoning(const struct reply *reply)
{
    return reply->place == REPLY_REASONING;
}

enum reply_part reply_part_of(const struct reply *reply, int32_t token)
{
    if (reply_markers_end(&reply->markers, token))
        return PART_MARKER;
    if (reply->reader || opens_calls(reply, token))
        return PART_TOOL_CALL;
    if (reply_in_reasoning(reply))
        return token == reply->markers.think_close ? PART_MARKER : PART_REASONING;
    return token == reply->markers.think_open || token == reply->markers.think_close ? PART_MARKER : PART_TEXT;
}

enum reply_state reply_feed(struct reply *reply, int32_t token)
{
    bool ends = reply_markers_end(&reply->markers, token);

    if (token < 0 || (size_t)token >= reply->vocab->n_tokens)
        return REPLY_OPEN;
    if (ends)
        end_text(reply, 0); /* what was held back may yet complete a stop string */
    else
        take(reply, token);
    return reply_stop(reply).data ? REPLY_STOP_STRING : ends ? REPLY_END_TOKEN : REPLY_OPEN;
}

void reply_flush(struct reply *reply)
{
    end_text(reply, 0);
    end_calls(reply);
}

struct str reply_stop(const struct reply *reply)
{
    return stops_matched(reply->stops);
}

size_t reply_dropped_calls(const struct reply *reply)
{
    return reply->sink.n_dropped;
}
