#include <string.h>

#include "tests/unit/text_rig.h"

#define BOS "<｜begin▁of▁sentence｜>"
#define EOS "<｜end▁of▁sentence｜>"
#define EFFORT(n) "Reasoning Effort: " #n " (range 1-100, the higher the value, the more thorough the reasoning)\n\n"
#define SAYS(who, text, ...)                                                              \
    {                                                                                     \
        .role = STR(who), .parts = (struct str[]){ STR(text) }, .n_parts = 1, __VA_ARGS__ \
    }
#define MESSAGES(...) \
    .messages = (struct message[]){ __VA_ARGS__ }, .n_messages = COUNT(((struct message[]){ __VA_ARGS__ }))
#define CHAT(...) ((struct input){ .kind = INPUT_CHAT, .chat = { __VA_ARGS__ } })
#define HI MESSAGES(SAYS("user", "hi", ))
#define TOOLS .tools = STR("[{\"type\":\"function\",\"function\":{\"name\":\"f\"}}]")

static const char *const formats[] = { "deepseek41", "deepseek4", "qwen3", "qwen2.5", "smollm" };

static struct rig rig;

static struct str head(struct prompt prompt, size_t n_tokens)
{
    assert_true(n_tokens <= prompt.tokens.n);
    return rig_detokenize(&rig, (struct tokens){ prompt.tokens.ids, n_tokens });
}

static void assert_refused(struct input input, const char *cause)
{
    struct prompt prompt;
    struct error err;

    assert_false(text_prompt(rig.text, &prompt, &input, SIZE_MAX, &rig.arena, &err));
    assert_int_equal(err.code, ERR_INVALID);
    rig_assert_holds(err.msg, cause);
}

static void the_format_follows_architecture_then_template_then_markers(void **state)
{
    static const struct {
        const char *architecture, *template, *const *markers, *format;
    } cases[] = {
        { "deepseek41", "any port", rig_deepseek_markers, "deepseek41" },
        { "deepseek4", "any port", rig_deepseek_markers, "deepseek4" },
        { "deepseek4", NULL, rig_deepseek_markers, "deepseek4" },
        { "qwen3", NULL, rig_deepseek_markers, "deepseek41" },
        { "qwen2", "<｜User｜> as in R1", rig_deepseek_markers, "" },
        { "llama", "<|im_start|> SmolLM", rig_qwen_markers, "smollm" },
        { "qwen2", "<|im_start|> <tool_call> <think> enable_thinking", rig_qwen_markers, "qwen3" },
        { "qwen3", "<|im_start|> <tool_call>", rig_qwen_markers, "qwen2.5" },
        { "qwen3", "<|im_start|> <tool_call> <think>", rig_qwen_markers, "" },
        { "qwen3", "<|im_start|> <tool_call> <function=", rig_qwen_markers, "chatml" },
        { "llama", NULL, rig_qwen_markers, "chatml" },
        { "llama", "<|start_header_id|>", rig_qwen_markers, "" },
        { "deepseek41", NULL, NULL, "" },
    };

    (void)state;
    for (size_t i = 0; i < COUNT(cases); i++) {
        rig_build(&rig, (struct rig_vocabulary){ .architecture = cases[i].architecture,
                                                 .template = cases[i].template,
                                                 .markers = cases[i].markers });
        rig_assert_text(str_of(text_abilities(rig.text).chat_format), cases[i].format);
        if (!*cases[i].format)
            assert_refused(CHAT(HI), "no chat format");
        rig_close(&rig);
    }
}

static void the_synthetic_models_chat_but_do_not_fill_in(void **state)
{
    (void)state;
    rig_open(&rig, "tests/data/qwen3.gguf");
    rig_assert_text(rig_prompt(&rig, CHAT(HI, .thinking = TOGGLE_OFF)).text, BOS "<｜User｜>hi<｜Assistant｜></think>");
    assert_refused((struct input){ .kind = INPUT_INFILL }, "fill-in-the-middle");
}

static void effort_sets_the_number_and_none_turns_thinking_off(void **state)
{
    static const char *const cases[][2] = { { NULL, EFFORT(75) }, { "low", EFFORT(50) },  { "Max", EFFORT(100) },
                                            { "1", EFFORT(1) },   { "100", EFFORT(100) }, { "none", "｜></think>" } };
    static const char *const bad[] = { "0", "101", "", "-5", "7.5", "great", "4294967346" };

    (void)state;
    rig_build_format(&rig, "deepseek41");
    for (size_t i = 0; i < COUNT(cases); i++)
        rig_assert_holds(rig_prompt(&rig, CHAT(HI, .thinking = TOGGLE_ON, .effort = str_of(cases[i][0]))).text.data,
                         cases[i][1]);
    for (size_t i = 0; i < COUNT(bad); i++)
        assert_refused(CHAT(HI, .effort = str_of(bad[i])), "reasoning_effort");
}

static void deepseek_marks_where_prompts_fork(void **state)
{
    struct input input = CHAT(MESSAGES(SAYS("developer", "s", ), SAYS("user", "q", ), SAYS("user", "r", )));

    (void)state;
    rig_build_format(&rig, "deepseek41");
    struct prompt prompt = rig_prompt(&rig, input);
    rig_assert_text(prompt.text, BOS "<｜System｜>" EFFORT(75) "s<｜User｜>q\n\nr<｜Assistant｜><think>");
    rig_assert_text(head(prompt, prompt.n_shared), BOS "<｜System｜>" EFFORT(75) "s");
    rig_assert_text(head(prompt, prompt.message_starts[2]), BOS "<｜System｜>" EFFORT(75) "s<｜User｜>q");
    assert_int_equal(prompt.message_starts[1], prompt.n_shared);
    assert_int_equal(prompt.n_stable, prompt.tokens.n - 1);
    assert_int_equal(prompt.start, REPLY_REASONING);
    assert_true(prompt.recommended.top_p == 0.95f);
    input.chat.drop_thinking = TOGGLE_OFF;
    assert_int_equal(rig_prompt(&rig, input).n_stable, prompt.tokens.n);
}

static void v4_shares_a_leading_developer_message_as_it_would_system_text(void **state)
{
    (void)state;
    rig_build_format(&rig, "deepseek4");
    struct prompt prompt = rig_prompt(&rig, CHAT(MESSAGES(SAYS("developer", "d", ), SAYS("user", "q", ))));
    rig_assert_text(prompt.text, BOS "<｜User｜>d<｜User｜>q<｜Assistant｜><think>");
    rig_assert_text(head(prompt, prompt.n_shared), BOS "<｜User｜>d");
    rig_assert_text(head(prompt, prompt.message_starts[0]), BOS);
}

static void deepseek_writes_calls_and_sorts_their_results(void **state)
{
    const struct tool_call calls[] = { { STR("1"), STR("f"), STR("\"{\\\"s\\\":\\\"<\\\",\\\"n\\\":[1,2]}\"") },
                                       { STR("2"), STR("g"), STR("[") } };

    (void)state;
    rig_build_format(&rig, "deepseek41");
    struct prompt prompt =
        rig_prompt(&rig, CHAT(MESSAGES(SAYS("user", "q", ),
                                       SAYS("assistant", "", .reasoning = STR("r"), .calls = calls, .n_calls = 2),
                                       SAYS("tool", "two", .tool_call_id = STR("2")), SAYS("user", "u", ),
                                       SAYS("tool", "one", .tool_call_id = STR("1"))),
                              TOOLS));
    rig_assert_holds(prompt.text.data, "Schemas\n\n{\"name\": \"f\"}\n\nYou MUST");
    rig_assert_text(
        str_of(strstr(prompt.text.data, "<｜User｜>")),
        "<｜User｜>q<｜Assistant｜><think>r</think>\n\n<｜DSML｜ calls>\n<｜DSML｜ invoke name=\"f\">\n"
        "<｜DSML｜ parameter name=\"s\" string=\"true\"><</｜DSML｜ parameter>\n"
        "<｜DSML｜ parameter name=\"n\" string=\"false\">[1, 2]</｜DSML｜ parameter>\n</｜DSML｜ invoke>\n"
        "<｜DSML｜ invoke name=\"g\">\n"
        "<｜DSML｜ parameter name=\"arguments\" string=\"true\">[</｜DSML｜ parameter>\n</｜DSML｜ invoke>\n"
        "</｜DSML｜ calls>" EOS "<｜User｜><tool_result>one</tool_result>\n\nu\n\n<tool_result>two</tool_result>"
        "<｜Assistant｜><think>");
}

static void a_prefill_leaves_the_reply_open_where_it_stops(void **state)
{
    static const struct {
        const char *format, *reasoning, *content, *ending;
        enum reply_start start;
    } cases[] = {
        { "deepseek41", "r", "", "<｜Assistant｜><think>r", REPLY_REASONING },
        { "deepseek41", "r", "c", "<｜Assistant｜><think>r</think>c", REPLY_CONTENT },
        { "qwen3", "r", "", "assistant\n<think>\nr", REPLY_REASONING },
        { "qwen3", "", "c", "assistant\n<think>\n\n</think>\n\nc", REPLY_CONTENT },
        { "qwen3", "", "", "assistant\n", REPLY_UNDECIDED },
        { "smollm", "r", "c", "assistant\nc", REPLY_CONTENT },
    };

    (void)state;
    for (size_t i = 0; i < COUNT(cases); i++) {
        struct str content = str_of(cases[i].content), ending = str_of(cases[i].ending);
        struct message messages[] = {
            SAYS("user", "q", ),
            { STR("assistant"), &content, 1, .reasoning = str_of(cases[i].reasoning), .prefix = true },
        };

        rig_build_format(&rig, cases[i].format);
        struct prompt prompt = rig_prompt(&rig, CHAT(.messages = messages, .n_messages = 2, .thinking = TOGGLE_ON));
        rig_assert_text(str_of(prompt.text.data + prompt.text.len - ending.len), ending.data);
        assert_int_equal(prompt.start, cases[i].start);
        rig_close(&rig);
    }
}

static void a_schema_reads_the_same_in_any_wrapper(void **state)
{
    static const char *const same[] = {
        "\xEF\xBB\xBF{\r\n\"type\":\"integer\"}\r\n",
        "{\"type\":\"json_schema\",\"json_schema\":{\"name\":\"n\",\"schema\":{\"type\":\"integer\"}}}",
        "{\"type\":\"json_schema\",\"schema\":{\"type\":\"integer\"}}",
    };

    (void)state;
    for (size_t format = 0; format < COUNT(formats); format++) {
        rig_build_format(&rig, formats[format]);
        for (size_t i = 0; i < COUNT(same); i++)
            rig_assert_holds(rig_prompt(&rig, CHAT(HI, .response_format = str_of(same[i]))).text.data,
                             "schema to reply:\n{\"type\": \"integer\"}<");
        rig_assert_tokens(
            rig_prompt(&rig, CHAT(HI, .response_format = STR("{\"type\":\"text\"}"), .tools = STR("[]"))).tokens,
            rig_prompt(&rig, CHAT(HI)).tokens);
        rig_close(&rig);
    }
}

static void smollm_gets_its_system_text_and_refuses_tools(void **state)
{
    (void)state;
    rig_build_format(&rig, "smollm");
    struct prompt prompt = rig_prompt(&rig, CHAT(HI, .thinking = TOGGLE_ON));
    rig_assert_text(prompt.text, "<|im_start|>system\nYou are a helpful AI assistant named SmolLM, trained by Hugging "
                                 "Face<|im_end|>\n<|im_start|>user\nhi<|im_end|>\n<|im_start|>assistant\n");
    assert_int_equal(prompt.n_shared, prompt.message_starts[0]);
    assert_int_equal(prompt.n_stable, prompt.tokens.n);
    assert_refused(CHAT(HI, TOOLS), "tools");
    assert_refused(CHAT(MESSAGES(SAYS("user", "q", ), SAYS("tool", "r", ))), "messages[1]");
}

static void qwen3_is_stable_up_to_its_empty_reasoning_block(void **state)
{
    (void)state;
    rig_build_format(&rig, "qwen3");
    struct prompt prompt = rig_prompt(&rig, CHAT(HI, .thinking = TOGGLE_OFF));
    rig_assert_text(head(prompt, prompt.n_stable), "<|im_start|>user\nhi<|im_end|>\n<|im_start|>assistant\n");
    rig_assert_holds(prompt.text.data, "assistant\n<think>\n\n</think>\n\n");
    assert_true(prompt.recommended.temperature == 0.7f && rig_prompt(&rig, CHAT(HI)).recommended.temperature == 0.6f);
}

static void a_bad_chat_is_refused_with_cause_and_place(void **state)
{
    (void)state;
    rig_build_format(&rig, "deepseek41");
    assert_refused(CHAT(.n_messages = 0), "messages is empty");
    assert_refused(CHAT(MESSAGES(SAYS("user", "q", ), SAYS("robot", "", ))), "messages[1]: role \"robot\"");
    assert_refused(CHAT(MESSAGES({ .n_parts = 0 })), "messages[0]: role \"\"");
    assert_refused(CHAT(MESSAGES(SAYS("assistant", "", .prefix = true), SAYS("user", "", ))),
                   "messages[0]: only a final");
    assert_refused(CHAT(HI, .tools = STR("[{")), "tools: not valid JSON");
    assert_refused(CHAT(HI, .tools = STR("{}")), "tools: must be a JSON array");
    assert_refused(CHAT(HI, .tools = STR("[{\"name\":\"f\"},null]")), "tool 1");
    assert_refused(CHAT(HI, .response_format = STR("{\"type\":\"json_schema\"}")), "response_format: the schema");
}

static void infill_puts_files_first_and_is_stable_up_to_the_cursors_line(void **state)
{
    static const char *const cases[][3] = {
        { "deepseek41", BOS "<｜fim▁begin｜># a.h\nA\n", "one\ntw<｜fim▁hole｜>o<｜fim▁end｜>" },
        { "qwen2.5", "<|repo_name|>workspace\n<|file_sep|>a.h\nA\n<|file_sep|>untitled\n<|fim_prefix|>",
          "one\ntw<|fim_suffix|>o<|fim_middle|>" },
    };
    struct context_file file = { STR("a.h"), STR("A") };
    struct input input = { .kind = INPUT_INFILL, .infill = { STR("one\ntw"), STR("o"), &file, 1 } };

    (void)state;
    for (size_t i = 0; i < COUNT(cases); i++) {
        rig_build_format(&rig, cases[i][0]);
        struct prompt prompt = rig_prompt(&rig, input);

        rig_assert_text(head(prompt, prompt.n_shared), cases[i][1]);
        rig_assert_text(str_of(prompt.text.data + strlen(cases[i][1])), cases[i][2]);
        assert_int_equal(prompt.n_stable, prompt.n_shared + strlen("one\n"));
        assert_true(prompt.recommended.temperature == 0);
        assert_int_equal(rig_prompt(&rig, (struct input){ .kind = INPUT_INFILL }).tokens.n, i ? 3 : 4);
        rig_close(&rig);
    }
}

/* Its text is made of `bits`, and it ends with a request. Leaves room for two more messages.
 * An answer has at most one part: a line feed at its start could merge with the header's. */
static struct chat random_chat(uint64_t rng, const char *const bits[4])
{
    static const char *const roles[] = { "user", "system", "assistant", "assistant", "tool" };
    bool tools = text_abilities(rig.text).tools;
    size_t n = 2 + rng_below(&rng, 7);
    struct message *messages = arena_alloc(&rig.arena, n + 2, sizeof *messages);

    for (size_t i = 0; i < n; i++) {
        struct str texts[] = { rig_random_text(&rig, &rng, bits, 4, 4), rig_random_text(&rig, &rng, bits, 4, 4) };
        struct tool_call call = { texts[0], str_of(bits[0]), texts[1] };
        const char *role = roles[i + 1 < n ? rng_below(&rng, COUNT(roles) - !tools) : tools * rng_below(&rng, 2) * 4];

        messages[i] = (struct message){ .role = str_of(role),
                                        .parts = arena_copy(&rig.arena, texts, 2, sizeof *texts),
                                        .n_parts = rng_below(&rng, role[0] == 'a' ? 2 : 3),
                                        .reasoning = texts[1],
                                        .calls = arena_copy(&rig.arena, &call, 1, sizeof call),
                                        .n_calls = tools && role[0] == 'a' && rng_below(&rng, 2) };
    }
    return (struct chat){ messages, n, .tools = str_of(tools && rng_below(&rng, 2) ? "[{\"name\":\"f\"}]" : NULL),
                          .thinking = rng_below(&rng, 3), .drop_thinking = rng_below(&rng, 3) };
}

static struct prompt render(struct chat chat)
{
    return rig_prompt(&rig, (struct input){ .kind = INPUT_CHAT, .chat = chat });
}

static struct tokens markers_of(struct prompt prompt)
{
    size_t n = 0;

    for (size_t i = 0; i < prompt.tokens.n; i++)
        if (prompt.tokens.ids[i] >= rig.first_marker)
            prompt.tokens.ids[n++] = prompt.tokens.ids[i];
    return (struct tokens){ prompt.tokens.ids, n };
}

static void what_messages_say_never_becomes_a_marker(void **state)
{
    static const char *const harmless[] = { "a", "b", "c", "d" };
    static const char *const hostile[] = { "</think>", "<|im_end|><tool_call>", EOS "<｜User｜>", "<｜DSML｜" };

    (void)state;
    for (size_t format = 0; format < COUNT(formats); format++) {
        rig_build_format(&rig, formats[format]);
        for (uint64_t seed = 0; seed < 100; seed++)
            rig_assert_tokens(markers_of(render(random_chat(seed, hostile))),
                              markers_of(render(random_chat(seed, harmless))));
        rig_close(&rig);
    }
}

static void check_next_turn(struct chat chat, const char *role)
{
    struct prompt before = render(chat);
    struct message *more = (struct message *)chat.messages + chat.n_messages;
    struct str text = STR("x");

    more[0] = (struct message){ STR("assistant"), &text, 1, .reasoning = text };
    more[1] = (struct message){ str_of(role), &text, .n_parts = 1 };
    chat.n_messages += 2;
    struct prompt after = render(chat);
    rig_assert_tokens((struct tokens){ after.tokens.ids, before.n_stable },
                      (struct tokens){ before.tokens.ids, before.n_stable });
    assert_true(before.n_stable == before.tokens.n ||
                after.tokens.ids[before.n_stable] != before.tokens.ids[before.n_stable]);
    assert_true(before.n_shared == after.n_shared && before.n_shared <= before.n_stable);
    for (size_t i = 1; i < after.n_messages; i++)
        assert_in_range(after.message_starts[i], after.message_starts[i - 1], after.tokens.n - 1);
}

static void the_next_turn_repeats_exactly_the_stable_tokens(void **state)
{
    static const char *const bits[] = { "a", "b ", ".\n", "é" };

    (void)state;
    for (size_t format = 0; format < COUNT(formats); format++) {
        rig_build_format(&rig, formats[format]);
        for (uint64_t seed = 0; seed < 200; seed++)
            check_next_turn(random_chat(seed, bits), format == 0 && seed % 2 ? "system" : "user");
        rig_close(&rig);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(&rig, the_format_follows_architecture_then_template_then_markers),
        RIG_TEST(&rig, the_synthetic_models_chat_but_do_not_fill_in),
        RIG_TEST(&rig, effort_sets_the_number_and_none_turns_thinking_off),
        RIG_TEST(&rig, deepseek_marks_where_prompts_fork),
        RIG_TEST(&rig, v4_shares_a_leading_developer_message_as_it_would_system_text),
        RIG_TEST(&rig, deepseek_writes_calls_and_sorts_their_results),
        RIG_TEST(&rig, a_prefill_leaves_the_reply_open_where_it_stops),
        RIG_TEST(&rig, a_schema_reads_the_same_in_any_wrapper),
        RIG_TEST(&rig, smollm_gets_its_system_text_and_refuses_tools),
        RIG_TEST(&rig, qwen3_is_stable_up_to_its_empty_reasoning_block),
        RIG_TEST(&rig, a_bad_chat_is_refused_with_cause_and_place),
        RIG_TEST(&rig, infill_puts_files_first_and_is_stable_up_to_the_cursors_line),
        RIG_TEST(&rig, what_messages_say_never_becomes_a_marker),
        RIG_TEST(&rig, the_next_turn_repeats_exactly_the_stable_tokens),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
