/* An HTTP body, read as an order and answered from a made-up job. The input is a byte that chooses the API, and then
 * the body. */
#include <string.h>

#include "client/gateway/api.h"
#include "client/libdsd/convert.h"
#include "libproto/frame.h"
#include "tests/fuzz/fuzz.h"

#define MAX_DEPTH 64

static const struct api *const apis[] = { &chat_api,     &completions_api,      &responses_api,
                                          &messages_api, &llama_completion_api, &llama_infill_api };

void fuzz_prepare(void)
{
}

/* Takes `event`. */
static void tell(struct output *output, json_object *event)
{
    struct error err;

    if (!output_take(output, event, 0, &err))
        abort();
    json_object_put(event);
}

static void tell_job(struct output *output)
{
    json_object *token = OBJECT({ "part", J("text") }, { "token", J("a") }, { "logprob", J(-1.0) });
    json_object *call = OBJECT({ "id", J("c") }, { "name", J("f") }, { "arguments", J("{\"input\": 1}") });

    tell(output, OBJECT({ "type", J("progress") }, { "done", J(1) }, { "total", J(2) }));
    tell(output, OBJECT({ "type", J("delta") }, { "reasoning", J("r") }));
    tell(output, OBJECT({ "type", J("token") }, { "logprobs", token }));
    tell(output, OBJECT({ "type", J("delta") }, { "text", J("a\n b\u2028") }));
    tell(output, OBJECT({ "type", J("delta") }, { "tool_call", call }));
    tell(output, OBJECT({ "type", J("done") }, { "result", OBJECT({ "finish", J("stop") }) }));
}

static void check_answer(const struct api *api, const struct order *order)
{
    struct output output = { .api = api, .order = order };

    tell_job(&output);
    assert(output.has_ended && output.bytes.len);
    for (struct str rest = buf_str(&output.bytes); rest.len;) {
        struct str line = fuzz_take_line(&rest);
        const char *start = memchr(line.data, '{', line.len);

        if (start)
            fuzz_check_json((struct str){ start, line.len - (size_t)(start - line.data) });
    }
    output_free(&output);
}

/* The daemon can read what it is sent. */
static void check_request(const struct order *order)
{
    struct framer framer = { .limits = FRAME_LIMITS_CLIENT };
    struct pack request = { 0 };
    struct frame frame;
    struct error err;

    pack_request(&request, 1, "submit");
    if (convert_members(&request, order->input, &err) && convert_members(&request, order->options, &err)) {
        struct str bytes = pack_finish(&request);

        framer_feed(&framer, bytes.data, bytes.len);
        assert(framer_next(&framer, &frame, &err) == FRAME_READY && frame.bytes == bytes.len);
    } else {
        fuzz_check_refusal(&err);
    }
    framer_free(&framer);
    pack_free(&request);
}

void fuzz_one(struct str input)
{
    const struct api *api = apis[fuzz_take(&input, 1) % COUNT(apis)];
    struct order order;
    struct error err;

    if (order_read(&order, api, input, &(struct gateway_config){ .depth = MAX_DEPTH, .values = 4 << 20 }, &err)) {
        check_request(&order);
        check_answer(api, &order);
    } else {
        fuzz_check_refusal(&err);
    }
    order_free(&order);
}
