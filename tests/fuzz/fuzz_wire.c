/* A client's bytes, from framing to a prompt and its guide. The input is a byte that chooses the vocabulary and the
 * limits, and then the stream. */
#include <sodium.h>

#include "base/utf8.h"
#include "daemon/bounds.h"
#include "daemon/input.h"
#include "daemon/request.h"
#include "engine/text/guide.h"
#include "tests/fuzz/fuzz.h"
#include "tests/unit/text_rig.h"

static const struct param params_table[] = {
    { .type = PARAM_INCLUDE, .of = input_params },
    { .type = PARAM_INCLUDE, .of = sampling_params },
    { .type = PARAM_INCLUDE, .of = job_params },
    { 0 },
};

static struct config config;
static struct server server = { .config = &config };
static const struct connection connection = { .server = &server };

void fuzz_prepare(void)
{
    struct error err;

    if (sodium_init() < 0 || !config_load(&config, 1, (char *[]){ "--config=conf/dsd.conf" }, &err))
        abort();
}

static void check_prompt(const struct prompt *prompt)
{
    assert(prompt->tokens.n > 0 && utf8_valid(prompt->text));
    assert(prompt->n_stable <= prompt->tokens.n);
    for (size_t i = 1; i < prompt->n_messages; i++)
        assert(prompt->message_starts[i - 1] <= prompt->message_starts[i]);
    if (prompt->tools.data)
        fuzz_check_json(prompt->tools);
}

static bool prepare(const struct text *text, const msgpack_object *params, struct error *err)
{
    struct request *request = request_new(REQUEST_GENERATE, params, &connection);
    struct guide *guide = NULL;
    struct prompt prompt;
    bool ok = input_read(request, params, &config, err) &&
              text_prompt(text, &prompt, &request->input, SIZE_MAX, &request->arena, err) &&
              guide_new(&guide, text, &prompt, &request->demands, err);

    if (ok)
        check_prompt(&prompt);
    guide_free(guide);
    request_free(request);
    return ok;
}

static void serve(const struct text *text, const struct frame *frame)
{
    struct values all = value_array(frame->params);
    const msgpack_object *params = all.n ? all.items : NULL;
    struct error err;

    if (!params_check(params_table, params, &err) || !bounds_check(params, &config, &err) ||
        !prepare(text, params, &err))
        fuzz_check_refusal(&err);
}

static void note(struct buf *story, enum frame_state state, const struct frame *frame, const struct error *err)
{
    struct pack body = { 0 };

    if (state == FRAME_READY && frame->type != FRAME_RESPONSE)
        pack_object(&body, NULL, frame->params);
    if (state == FRAME_READY)
        buf_printf(story, "%d %u %zu %.*s ", frame->type, frame->id, frame->bytes, STR_ARG(frame->method));
    else
        buf_printf(story, "%d %d %u %d ", state, frame->type, frame->id, err->code);
    buf_add_str(story, pack_finish(&body));
    pack_free(&body);
}

/* Takes all the messages that are whole, and serves them if there is a `text`. False once the stream is broken. */
static bool drain(struct buf *story, struct framer *framer, const struct text *text)
{
    struct frame frame;
    struct error err;
    enum frame_state state;

    while ((state = framer_next(framer, &frame, &err)) != FRAME_WAITING) {
        note(story, state, &frame, &err);
        if (state != FRAME_READY)
            fuzz_check_refusal(&err);
        else if (text && frame.type == FRAME_REQUEST)
            serve(text, &frame);
        if (state == FRAME_BROKEN)
            return false;
    }
    return true;
}

/* What comes of the stream when it arrives in pieces of at most `most` bytes. */
static struct buf story_of(struct str stream, struct frame_limits limits, size_t most, const struct text *text)
{
    struct framer framer = { .limits = limits };
    struct buf story = { 0 };
    uint64_t rng = fuzz_seed(stream);

    for (size_t at = 0, len; at < stream.len; at += len) {
        len = 1 + rng_below(&rng, most);
        len = MIN(len, stream.len - at);
        framer_feed(&framer, stream.data + at, len);
        if (!drain(&story, &framer, text))
            break;
    }
    framer_free(&framer);
    return story;
}

void fuzz_one(struct str input)
{
    const struct frame_limits roomy = { 1 << 20, 1 << 16, 1 << 16, 0 }, tight = { 200, 40, 20, 5 };
    uint64_t choice = fuzz_take(&input, 1);
    struct frame_limits limits = choice & 0x80 ? tight : roomy;
    struct buf whole = story_of(input, limits, SIZE_MAX, fuzz_rig(choice)->text);
    struct buf cut = story_of(input, limits, 1 + (choice >> 2 & 15), NULL);

    assert(str_equal(buf_str(&whole), buf_str(&cut)));
    buf_free(&whole);
    buf_free(&cut);
}
