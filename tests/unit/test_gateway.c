#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "base/rng.h"
#include "client/gateway/api.h"
#include "engine/text/json.h"

static const struct {
    const struct api *api;
    const char *body; /* with ' for " */
} samples[] = {
    { &chat_api,
      "{'messages':[{'role':'user','content':[{'type':'text','text':'a'}]},{'role':'assistant','content':'b',"
      "'reasoning':'r','tool_calls':[{'id':'c','function':{'name':'f','arguments':'{}'}}]},{'role':'tool',"
      "'tool_call_id':'c','content':'d'}],'tools':[{'type':'function','function':{'name':'f'}}],'seed':1,"
      "'tool_choice':{'type':'function','function':{'name':'f'}},'stop':['x'],'logprobs':true,'n':1,"
      "'stream':true,'stream_options':{'include_usage':true},'max_tokens':9,'top_k':4}" },
    { &messages_api,
      "{'system':[{'type':'text','text':'x-anthropic-billing-header: 1'}],'messages':[{'role':'assistant',"
      "'content':[{'type':'thinking','thinking':'r'},{'type':'tool_use','id':'c','name':'f','input':{}}]},"
      "{'role':'user','content':[{'type':'tool_result','tool_use_id':'c','content':[{'type':'image'}]}]}],"
      "'tools':[{'name':'f','input_schema':{}}],'thinking':{'type':'enabled','budget_tokens':1},"
      "'stream':true,'output_config':{'format':{}}}" },
    { &responses_api, "{'instructions':'i','input':[{'role':'user','content':'a'},{'type':'reasoning','summary':[],"
                      "'encrypted_content':'dsd1:r'},{'type':'custom_tool_call','call_id':'c','name':'f','input':'x'},"
                      "{'type':'function_call_output','call_id':'c','output':'d'}],'reasoning':{'summary':'auto'},"
                      "'tools':[{'type':'custom','name':'f','format':{'definition':'g'}}],'stream':true,"
                      "'include':['reasoning.encrypted_content'],'text':{'format':{}}}" },
    { &completions_api, "{'prompt':['a'],'suffix':'b','logprobs':2,'stream':true,'logit_bias':{'1':2}}" },
    { &llama_completion_api, "{'prompt':[1,2],'n_probs':1,'stream':true,'repeat_last_n':-1,'json_schema':{}}" },
    { &llama_infill_api,
      "{'input_prefix':'a','input_suffix':'b','prompt':'c','input_extra':[{'filename':'f','text':'t'}],"
      "'n_indent':2,'t_max_predict_ms':1,'response_fields':['content','timings/prompt_n']}" },
};

static json_object *parse(const char *quoted)
{
    struct buf text = { 0 };
    json_object *value;
    struct error err;

    for (; *quoted; quoted++)
        buf_add(&text, *quoted == '\'' ? "\"" : quoted, 1);
    if (!json_read(&value, buf_str(&text), &err))
        fail_msg("%s: %s", text.data, err.msg);
    buf_free(&text);
    return value;
}

/* Takes `value`, and returns it with about one part in thirty replaced. */
static json_object *mutate(json_object *value, uint64_t *rng)
{
    static const char *const others[] = {
        "null", "true", "-1", "1e999", "0.5", "''", "'\\u0000~'", "[]", "[[1]]", "{}"
    };

    if (rng_below(rng, 30) == 0) {
        json_object_put(value);
        return parse(others[rng_below(rng, COUNT(others))]);
    }
    for (size_t i = 0; i < json_count(value); i++)
        json_object_array_put_idx(value, i, mutate(J(json_item(value, i)), rng));
    if (json_object_is_type(value, json_type_object)) {
        json_object_object_foreach (value, key, member)
            json_set(value, key, mutate(J(member), rng));
    }
    return value;
}

static void assert_json_lines(struct str out)
{
    for (const char *line = out.data, *end; *line; line = end + (*end == '\n')) {
        end = strchrnul(line, '\n');
        const char *start = memchr(line, '{', (size_t)(end - line));
        json_object *value = NULL;
        struct error err;

        assert_true(!start || json_read(&value, (struct str){ start, (size_t)(end - start) }, &err));
        json_object_put(value);
    }
}

static void answer(const struct api *api, const struct order *order)
{
    static const char *const events[] = {
        "{'type':'progress','done':1,'total':2}",
        "{'type':'delta','reasoning':'r'}",
        "{'type':'token','logprobs':{'part':'text','token':'a','logprob':-1,'top_logprobs':[{'token':'b'}]}}",
        "{'type':'delta','text':'a\\n\\u2028'}",
        "{'type':'delta','tool_call':{'id':'c','name':'f','arguments':'{}'}}",
        "{'type':'done','result':{'finish':'stop'}}",
    };
    struct output output = { .api = api, .order = order };
    struct error err;

    for (size_t i = 0; i < COUNT(events); i++) {
        json_object *event = parse(events[i]);

        assert_true(output_take(&output, event, (double)i, &err));
        json_object_put(event);
    }
    assert_true(output.has_ended && output.bytes.len);
    assert_json_lines(buf_str(&output.bytes));
    output_free(&output);
}

static bool is_answered(const struct api *api, json_object *body)
{
    struct buf text = { 0 };
    struct order order;
    struct error err;

    output_write_json(&text, body);
    bool ok = order_read(&order, api, buf_str(&text), &(struct gateway_config){ .depth = 32, .values = 4 << 20 }, &err);
    if (ok)
        answer(api, &order);
    else
        assert_true(err.code == ERR_INVALID && err.msg[0]);
    order_free(&order);
    buf_free(&text);
    return ok;
}

static void any_body_is_answered_in_json_or_refused_as_invalid(void **state)
{
    uint64_t rng = 1;

    (void)state;
    for (size_t i = 0; i < COUNT(samples); i++) {
        int n_answered = 0, n_tries = 300;

        assert_true(is_answered(samples[i].api, parse(samples[i].body)));
        for (int n = 0; n < n_tries; n++)
            n_answered += is_answered(samples[i].api, mutate(parse(samples[i].body), &rng));
        assert_in_range(n_answered, 1, n_tries - 1);
    }
}

/* The text arrives at one byte a millisecond. */
static void assert_cut(const char *text, struct line_limits limits, size_t piece_bytes, const char *wanted)
{
    struct cutter cutter = { 0 };
    struct buf kept = { 0 };

    for (size_t at = 0, len = strlen(text); at < len; at += piece_bytes)
        buf_add_str(&kept,
                    cutter_admit(&cutter, limits, (struct str){ text + at, MIN(piece_bytes, len - at) }, (double)at));
    assert_string_equal(kept.data, wanted);
    assert_int_equal(cutter.has_cut, strcmp(text, wanted) != 0);
    buf_free(&kept);
}

static void a_shallow_line_ends_the_text_however_it_arrives(void **state)
{
    const char *text = "a b\r\n\n \n\t\tc d\n  e\n f\n    g";

    (void)state;
    for (size_t piece_bytes = 1; piece_bytes <= strlen(text); piece_bytes++) {
        assert_cut(text, (struct line_limits){ .indent = 2 }, piece_bytes, "a b\r\n\n \n\t\tc d\n  e\n ");
        assert_cut(text, (struct line_limits){ 0 }, piece_bytes, text);
    }
}

static void late_text_ends_with_its_line(void **state)
{
    (void)state;
    assert_cut("ab\ncdefgh\nij", (struct line_limits){ .ms = 5 }, 1, "ab\ncdefgh");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_body_is_answered_in_json_or_refused_as_invalid),
        cmocka_unit_test(a_shallow_line_ends_the_text_however_it_arrives),
        cmocka_unit_test(late_text_ends_with_its_line),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
