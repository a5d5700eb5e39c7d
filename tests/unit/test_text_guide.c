/* What the guide lets through. Schemas and texts are written with ' for ". */
#include <stdio.h>
#include <string.h>

#include "engine/text/grammar/lexicon.h"
#include "engine/text/guide.h"
#include "tests/unit/text_rig.h"

#define MASK_WORDS 16
#define M "｜DSML｜"

static struct rig rig;

struct example {
    const char *schema;
    const char *good[6], *bad[8];
};

static struct str quoted(const char *text)
{
    struct str copy = arena_str(&rig.arena, str_of(text));

    for (char *at = (char *)copy.data; at && (at = strchr(at, '\''));)
        *at = '"';
    return copy;
}

static struct prompt prompt_with(const char *tools, bool thinking)
{
    const struct chat chat = { &(struct message){ .role = STR("user") }, 1, quoted(tools),
                               .thinking = thinking ? TOGGLE_ON : TOGGLE_OFF };

    return rig_prompt(&rig, (struct input){ .kind = INPUT_CHAT, .chat = chat });
}

static struct guide *guide_for(const struct prompt *prompt, struct demands demands)
{
    struct guide *guide;
    struct error err;

    if (!guide_new(&guide, rig.text, prompt, &demands, &err))
        fail_msg("%.200s: %s", demands.response_format.data, err.msg);
    return guide;
}

static struct guide *guide_of(const char *schema)
{
    const struct prompt prompt = prompt_with(NULL, false);

    return guide_for(&prompt, (struct demands){ .response_format = quoted(schema) });
}

/* Whether the reply can be this text and then end. */
static bool takes(struct guide *guide, const char *text)
{
    struct tokens tokens = rig_tokenize(&rig, quoted(text), true);
    int32_t *ids = arena_alloc(&rig.arena, tokens.n + 1, sizeof *ids);

    memcpy(ids, tokens.ids, tokens.n * sizeof *ids);
    ids[tokens.n] = rig.first_marker + 1;
    return guide_vet(guide, ids, (int)tokens.n + 1) == (int)tokens.n + 1;
}

static void check(struct guide *guide, const struct example *example)
{
    for (size_t i = 0; i < COUNT(example->good) && example->good[i]; i++)
        if (!takes(guide, example->good[i]))
            fail_msg("%s refuses %s", example->schema, example->good[i]);
    for (size_t i = 0; i < COUNT(example->bad) && example->bad[i]; i++)
        if (takes(guide, example->bad[i]))
            fail_msg("%s takes %s", example->schema, example->bad[i]);
    guide_free(guide);
}

static const struct example values[] = {
    { "{'type': 'json_object'}",
      { "{}", "{'a': [1, -0.5e+10, 'x', true, null], 'b':{}}", "{\n  'a': [\n\t\t1\n  ]\n}" },
      { "[]", "{'a': 1, 'a': 2}", "{'a': 1, '\\u0061': 2}", "{'a': 01}", "{'a':  1}", "{'a': 1,}", "{} ",
        "{\n     }" } },
    { "{'type': 'string', 'minLength': 2, 'maxLength': 3}",
      { "'é中'", "'\\n\\\\a'", "'\\ud83d\\uDE00\\u0000'" },
      { "'é'", "'abab'", "'\\ud83d\\ude00'", "'a\\ud83d'", "'a\\udc00'", "'a\n'", "'a\\x'", "'a<think>'" } },
    { "{'type': 'integer', 'minimum': -9007199254740991, 'maximum': 9007199254740991}",
      { "0", "-9007199254740991", "9007199254740991" },
      { "9007199254740992", "1.5", "1e3", "-" } },
    { "{'exclusiveMinimum': 0}", { "1e-5", "0.30000000000000004" }, { "0", "0.0", "0e5", "-1" } },
    { "{'minimum': 1e-3, 'maximum': 1, 'exclusiveMaximum': true}",
      { "0.001", "0.999999999999999" },
      { "0.0009", "1", "0.99999999999999999" } },
    { "{'enum': [1, 12, 'a', 'ab', null, [1, {'k': true}]], 'minLength': 2}",
      { "1", "12", "'ab'", "null", "[1,{'k': true}]" },
      { "2", "'a'", "true", "[1]", "[1, {}]" } },
    { "{'properties': {'b': {}, 'a': {'type': 'null'}, 'c': {}}, 'required': ['a']}",
      { "{'a': null}", "{'b': 1, 'a': null, 'c': 2}" },
      { "{}", "{'b': 1, 'c': 2}", "{'a': null, 'b': 1}", "{'a': null, 'd': 1}", "3" } },
    { "{'properties': {'a': {'type': 'null'}}, 'additionalProperties': {'type': 'integer'}, 'minProperties': 2}",
      { "{'ab': 1, 'a': null}", "{'': 1, 'b': 2}" },
      { "{'a': 1, 'b': 1}", "{'b': 1}", "{'b': 1, 'c': null}" } },
    { "{'uniqueItems': true, 'items': {'type': ['string', 'integer', 'boolean']}}",
      { "['a', 'ab', '', '1', 1, 10, -1, 0, true, false]", "[]" },
      { "['a', 'b', 'a']", "['a', '\\u0061']", "[1, 1]", "[0, -0]", "[true, true]" } },
    { "{'uniqueItems': true, 'items': {'enum': ['a', 'ab', 'ab', 'b', null]}, 'minItems': 3}",
      { "['ab', 'a', 'b']", "['a', null, 'ab', 'b']" },
      { "['a', 'b']", "['a', 'ab', 'ab']" } },
    { "{'uniqueItems': true, 'items': {'type': 'integer', 'minimum': -1, 'maximum': 11}, 'minItems': 13}",
      { "[1,11,10,0,-1,2,3,4,5,6,7,8,9]" },
      { "[1,11,10,0,-1,2,3,4,5,6,7,8,1]" } },
    { "{'anyOf': [{'uniqueItems': true, 'items': {'type': 'integer'}}, {'items': {'const': 1}}]}",
      { "[1, 1]", "[1, 2]" },
      { "[1, 1, 2]", "[2, 2]" } },
    { "{'items': [{'type': 'null'}, {'not': {}}], 'additionalItems': true}", { "[]", "[null]" }, { "[null, 1]" } },
    { "{'allOf': [{'$ref': '#/$defs/a~1%20'}, {'maximum': 20}], 'multipleOf': 4,"
      " '$defs': {'a/ ': {'multipleOf': 6, 'minimum': 1}}}",
      { "12" },
      { "0", "6", "8", "24" } },
    { "{'anyOf': [{'items': {'$ref': '#'}, 'maxItems': 1}, {'items': {'type': 'null'}}, {'const': 0}]}",
      { "[[[0]]]", "[[null, null]]" },
      { "[0, 0]", "[null, 0]", "null" } },
    { "{'oneOf': [{'$ref': '#/$defs/a'}, {'$ref': '#/$defs/b'}], 'discriminator': {'propertyName': 'k'}, '$defs': {"
      "'a': {'type': 'object', 'properties': {'v': {'type': 'null'}, 'k': {'const': 1}}},"
      "'b': {'type': 'object', 'properties': {'v': {'minimum': 0}, 'k': {'enum': [2]}}}}}",
      { "{'v': null, 'k': 1}", "{'v': 5, 'k': 2}" },
      { "{'v': null, 'k': 2}", "{}", "{'v': 5 ,'k': 2}" } },
    { "{'pattern': '^(?!\\\\.)(?!.*\\\\.\\\\.)[a-z.]+@(?:ab|b)+$', 'maxLength': 6}",
      { "'a.b@ab'", "'a@b'" },
      { "'.a@b'", "'a..b@b'", "'a@a'", "'aaaa@ab'" } },
    { "{'type': 'string', 'format': 'uuid', 'pattern': '^([0-9a-fA-F]{8}-[1-8][0-9a-f]{3}|0{8}-0000)$'}",
      { "'0123abCD-4fff'", "'00000000-0000'" },
      { "'0123abCD-0fff'" } },
    { "{'type': 'object', 'propertyNames': {'type': 'string', 'enum': ['a', 'b']}, 'additionalProperties': {'const': "
      "1}}",
      { "{}", "{'a': 1, 'b': 1}" },
      { "{'c': 1}", "{'a': 2}" } },
    { "{'pattern': 'a.?b|^x', 'minLength': 3}", { "'中a中b'", "'x\\n\\\\'" }, { "'ab'", "'axx'" } },
    { "{'pattern': '^[ab]+-$', 'minLength': 3, 'maxLength': 40}", { "'ab-'" }, { "'a-'" } },
    { "{'pattern': '^\\\\p{Lu}[\\\\p{L}\\\\p{M} -]{1,5}$'}",
      { "'José'", "'Éa-中'", "'Ω𠀀'", "'Ae\xcc\x81'" },
      { "'éa'", "'A1'", "'A٣'", "'A€'", "'A😀'", "'Aéééééé'" } },
    { "{'pattern': '^(é|[一-\\\\u9fa5]{2}|\\\\u{1F600}|\\\\xe4\\\\ß)$'}",
      { "'é'", "'中一'", "'😀'", "'äß'" },
      { "'è'", "'中'", "'中龦'", "'😁'", "'e'" } },
    { "{'pattern': '^[^\\\\P{N}٣][^é\\\\p{S}]$', 'enum': ['٤中', '٣中', '1é', '½€', '1a']}",
      { "'٤中'", "'1a'" },
      { "'٣中'", "'1é'", "'½€'" } },
    { "{'pattern': '^\\\\S\\\\D\\\\W[\\\\s\\\\S]\\\\w$'}",
      { "'é中€øa'" },
      { "'\xc2\xa0中€øa'", "'é٣€øa'", "'é中éøa'", "'é中€øé'" } },
    { "{'pattern': '^(?!.*\\\\d).{2}$'}", { "'é中'" }, { "'é1'", "'é٣'" } },
    { "{'type': 'string', 'format': 'date-time'}",
      { "'2024-02-29T23:59:00Z'", "'2000-02-29T00:00:00.5+01:00'" },
      { "'2100-02-29T00:00:00Z'", "'2024-04-31T00:00:00Z'", "'2024-01-01T00:00:00'" } },
    { "{'type': 'string', 'format': 'email'}", { "'a.b+c@x-y.org'" }, { "'a@b'", "'a b@c.de'" } },
    { "{'type': 'string', 'format': 'uri'}", { "'https://a.b/c?d=%20#e'" }, { "'a b'", "'/c'" } },
    { "{'type': 'string', 'format': 'duration'}", { "'P3DT4H'", "'PT5S'" }, { "'P'", "'P1H'" } },
};

static void a_format_takes_its_values_and_no_others(void **state)
{
    rig_build_format(*state, "deepseek41");
    for (size_t i = 0; i < COUNT(values); i++)
        check(guide_of(values[i].schema), &values[i]);
}

static const char tools[] =
    "[{'name': 'f', 'parameters': {'properties': {'s': {'type': 'string', 'maxLength': 4}, 'n': {'type': 'integer'},"
    " 'e': {'enum': ['a\\nb', '</']}}, 'required': ['n']}}, {'name': 'g', 'parameters': {'$ref': 7, 'type': 'dict'}}]";

#define INVOKE(name, inside) "<" M " invoke name='" name "'>\n" inside "</" M " invoke>\n"
#define ARGUMENT(key, raw, text) "<" M " parameter name='" key "' string='" #raw "'>" text "</" M " parameter>\n"
#define BLOCK(inside) "\n\n<" M " calls>\n" inside "</" M " calls>"
#define QWEN(name, arguments) "<tool_call>\n{'name': '" name "', 'arguments': " arguments "}\n</tool_call>"

static void a_dsml_call_fits_its_tool_with_arguments_in_any_order(void **state)
{
    static const struct example calls = {
        tools,
        { "Any </think> text " M, "a" BLOCK(INVOKE("g", "\n") INVOKE("f", ARGUMENT("n", false, "1"))),
          INVOKE("f", ARGUMENT("n", false, "1") ARGUMENT("s", true, "'\\\n<") ARGUMENT("e", true, "</")),
          INVOKE("g", ARGUMENT("any", false, "{'a': []}")) },
        { INVOKE("h", ""), INVOKE("f", ""), INVOKE("f", ARGUMENT("n", true, "1")),
          INVOKE("f", ARGUMENT("n", false, "1,'s':''")),
          INVOKE("f", ARGUMENT("n", false, "1") ARGUMENT("n", false, "1")),
          INVOKE("f", ARGUMENT("n", false, "1") ARGUMENT("s", true, "abab<")), INVOKE("g", ARGUMENT("", true, "")),
          BLOCK(INVOKE("g", "")) "more" },
    };

    rig_build_format(*state, "deepseek41");
    const struct prompt prompt = prompt_with(tools, false);
    check(guide_for(&prompt, (struct demands){ 0 }), &calls);
}

static void a_qwen_call_fits_its_tool_except_in_the_reasoning(void **state)
{
    static const struct example calls = {
        tools,
        { "a\n" QWEN("f", "{'n': 1, 's': ''}") "\n" QWEN("g", "{}"), "\n<think>" QWEN("h", "") "</think>\n\nb",
          QWEN("g", "{}") "\n" },
        { QWEN("h", "{}"), QWEN("f", "{}"), QWEN("g", "[]"), "a<think>" QWEN("h", ""), QWEN("g", "{}, 'f': {}") },
    };

    rig_build_format(*state, "qwen3");
    const struct prompt prompt = prompt_with(tools, true);
    check(guide_for(&prompt, (struct demands){ 0 }), &calls);
}

static void a_number_is_taken_exactly_if_it_is_in_range(void **state)
{
    uint64_t rng = 1;
    char schema[128], number[16];

    rig_build_format(*state, "deepseek41");
    for (int round = 0; round < 30; round++) {
        int low = (int)rng_below(&rng, 400) - 250, high = low + 30 + (int)rng_below(&rng, 200), step = round % 3;

        snprintf(schema, sizeof schema, "{'exclusiveMinimum': %de-1, 'maximum': %.1f, '%s': %d}", low, high / 10.0,
                 step ? "multipleOf" : "title", step);
        struct guide *guide = guide_of(schema);
        for (int tenths = -300; tenths <= 400; tenths++) {
            snprintf(number, sizeof number, "%g", tenths / 10.0);
            assert_int_equal(takes(guide, number),
                             tenths > low && tenths <= high && (!step || tenths % (10 * step) == 0));
        }
        guide_free(guide);
    }
}

/* ---- Masks */

static bool is_advised(struct advice advice, const uint32_t *mask, int32_t token)
{
    return advice.forced >= 0 ? token == advice.forced : !advice.masked || mask_allows(mask, token);
}

/* Favours the tokens that open and close things. Checks that the mask has exactly the tokens that can be read. */
static int32_t choose(struct guide *guide, uint64_t *rng)
{
    uint32_t mask[MASK_WORDS];
    struct advice advice;
    int32_t chosen = -1;

    guide_advise(guide, &advice, mask, MASK_WORDS, NULL, 0);
    for (int32_t token = 0, total = 0; (size_t)token < text_vocabulary(rig.text); token++) {
        int weight = token >= rig.first_marker ? 20 : token && token < 128 && strchr("\"</]}", token) ? 60 : 1;

        if (is_advised(advice, mask, token) != (guide_vet(guide, &token, 1) == 1))
            fail_msg("the mask is wrong about token %d", token);
        if (is_advised(advice, mask, token) && rng_below(rng, (uint64_t)(total += weight)) < (uint64_t)weight)
            chosen = token;
    }
    assert_true(chosen >= 0);
    return chosen;
}

/* A random reply, with its end token. Frees the guide. */
static struct tokens wander(struct guide *guide, uint64_t *rng)
{
    struct tokens tokens = { arena_alloc(&rig.arena, 5000, sizeof(int32_t)), 0 };

    for (int32_t token = -1; token != rig.first_marker + 1; guide_take(guide, token)) {
        assert_true(tokens.n < 5000);
        token = tokens.ids[tokens.n++] = choose(guide, rng);
        if (str_is(text_spelling(rig.text, token), "<|endoftext|>"))
            break;
    }
    guide_free(guide);
    return tokens;
}

static void a_mask_has_the_tokens_that_fit_and_never_leads_nowhere(void **state)
{
    uint64_t rng = 2;

    rig_build_format(*state, "deepseek41");
    for (size_t i = 0; i < 4 * COUNT(values); i++)
        wander(guide_of(values[i / 4].schema), &rng);
}

static void the_reply_drops_no_call_that_was_guided(void **state)
{
    static const char *const formats[] = { "deepseek41", "deepseek4", "qwen3", "qwen2.5" };
    uint64_t rng = 3;

    for (size_t f = 0; f < COUNT(formats); f++, rig_close(*state)) {
        rig_build_format(*state, formats[f]);
        for (int i = 0; i < 24; i++) {
            const struct demands demands = { .calls = i % 3, .one_call = i % 4, .limits_thinking = true, i };
            const struct prompt prompt = prompt_with(tools, i % 2);
            struct tokens tokens = wander(guide_for(&prompt, demands), &rng);
            struct rig_reply reply = rig_read(&rig, &prompt, tokens, (struct reply_options){ 0 });
            const char *first_end = memchr(reply.calls.data, '\n', reply.calls.len);

            assert_int_equal(reply.n_dropped, 0);
            assert_true(demands.calls == CALLS_AUTO || !first_end == (demands.calls == CALLS_NONE));
            assert_true(!demands.one_call || !first_end || !first_end[1]);
        }
    }
}

static void looking_ahead_gives_the_masks_that_come_later(void **state)
{
    enum { ROWS = 6 };
    uint64_t rng = 4;

    rig_build_format(*state, "deepseek41");
    const struct prompt prompt = prompt_with(tools, true);
    const struct demands demands = { .calls = CALLS_REQUIRED, .limits_thinking = true, .thinking_budget = 2 };
    struct tokens tokens = wander(guide_for(&prompt, demands), &rng);
    struct guide *ahead = guide_for(&prompt, demands), *behind = guide_for(&prompt, demands);

    for (size_t at = 0; at + ROWS <= tokens.n; at += ROWS) {
        uint32_t masks[ROWS][MASK_WORDS] = { 0 };
        struct advice advice[ROWS], later;

        assert_int_equal(guide_advise(ahead, advice, masks[0], MASK_WORDS, tokens.ids + at, ROWS - 1), ROWS - 1);
        for (size_t i = 0; i < ROWS; i++) {
            uint32_t mask[MASK_WORDS] = { 0 };

            guide_advise(behind, &later, mask, MASK_WORDS, NULL, 0);
            assert_true(later.forced == advice[i].forced && later.masked == advice[i].masked);
            assert_memory_equal(mask, masks[i], sizeof mask);
            guide_take(ahead, tokens.ids[at + i]);
            guide_take(behind, tokens.ids[at + i]);
        }
    }
    guide_free(ahead);
    guide_free(behind);
}

/* ---- Hostile schemas */

/* `first`, n times `each` with # replaced by its number and @ by the next, and `last`. */
static const char *repeat(const char *first, const char *each, int n, const char *last)
{
    struct buf text = { 0 };

    buf_puts(&text, first);
    for (int i = 0; i < n; i++)
        for (const char *at = each; *at; at++)
            if (*at == '@' || (*at == '#' && at[1] != '/'))
                buf_printf(&text, "%d", i + (*at == '@'));
            else
                buf_add(&text, at, 1);
    buf_puts(&text, last);
    const char *kept = arena_str(&rig.arena, buf_str(&text)).data;
    buf_free(&text);
    return kept;
}

static void ambiguity_does_not_multiply_with_depth(void **state)
{
    rig_build_format(*state, "deepseek41");
    struct guide *guide = guide_of("{'anyOf': [{'items': {'$ref': '#'}}, {'items': {'$ref': '#'}, 'maxItems': 2}]}");

    assert_true(takes(guide, repeat(repeat("", "[", 64, ""), "]", 64, "")));
    assert_false(takes(guide, repeat(repeat("", "[", 65, ""), "]", 65, "")));
    guide_free(guide);
}

static void thousands_of_alternatives_can_each_be_written(void **state)
{
    uint64_t rng = 5;

    rig_build_format(*state, "deepseek41");
    struct guide *guide = guide_of(repeat("{'anyOf': [", "{'minLength': 3, 'maxLength': @},", 2000, "false]}"));
    uint32_t mask[MASK_WORDS];
    struct advice advice;

    guide_take(guide, '"');
    guide_advise(guide, &advice, mask, MASK_WORDS, NULL, 0);
    assert_true(mask_allows(mask, 0xF1) && !mask_allows(mask, '"'));
    guide_free(guide);
    guide = guide_of(repeat("{'enum': [", "'word #',", 20000, "0]}"));
    assert_true(takes(guide, "'word 19999'"));
    wander(guide, &rng);
}

/* How far into the text, as a draft of single bytes, masks are made. */
static int looks_ahead(const char *schema, const char *text)
{
    enum { MOST = 15 };
    struct guide *guide = guide_of(schema);
    struct str bytes = quoted(text);
    uint32_t masks[MOST + 1][MASK_WORDS];
    struct advice advice[MOST + 1];
    int32_t draft[MOST];

    assert_true(bytes.len <= MOST);
    for (size_t i = 0; i < bytes.len; i++)
        draft[i] = (unsigned char)bytes.data[i];
    int n = guide_advise(guide, advice, masks[0], MASK_WORDS, draft, (int)bytes.len);
    guide_free(guide);
    return n;
}

static void a_draft_ends_where_it_does_not_fit_or_its_masks_grow_dear(void **state)
{
    rig_build_format(*state, "deepseek41");
    assert_int_equal(looks_ahead("{'maxLength': 99}", "'abcdefghijklmn"), 15);
    assert_int_equal(looks_ahead("{'maxLength': 3}", "'abcdefghijklmn"), 4);
    assert_in_range(looks_ahead(repeat("{'anyOf': [", "{'maxLength': 9#},", 2000, "false]}"), "'abcdefghijklmn"), 1, 5);
}

static void a_schema_past_a_limit_is_refused_and_an_ordinary_tool_stays_usable(void **state)
{
    rig_build_format(*state, "deepseek41");
    const char *const cases[][2] = {
        { repeat("{'allOf': [", "{'anyOf': [{'minimum': #}, {'maximum': 9#}]},", 40, "true]}"), "too complex" },
        { repeat("{'$ref': '#/d0',", "'d#': {'anyOf': [{'$ref': '#/d@'}, {'$ref': '#/d@'}]},", 40, "'d40': {}}"),
          "too complex" },
        { repeat("{'$ref': '#/d0',", "'d#': {'$ref': '#/d@'},", 300, "'d300': {}}"), "more than 256" },
        { repeat("{'anyOf': [", "{'const': #},", 2049, "false]}"), "2,048 alternatives" },
        { "{'anyOf': [{'$ref': '#'}, {'type': 'null'}]}", "leads back" },
        { "{'properties': {'a': {'$ref': '#'}}, 'required': ['a']}", "no value" },
        { "{'pattern': 'a.{40}$'}", "too many states" },
        { "{'pattern': '((){9999}){9999}'}", "too many states" },
        { "{'pattern': 'a', 'minLength': 2000000000}", "too many states" },
        { repeat("{'pattern': '", "\\\\u{9#}", 128, "'}"), "too many kinds of characters" },
        { "{'pattern': '\\\\p{Script=Han}'}", "general category" },
        { "{'pattern': '\\\\ud83d\\\\ude00'}", "surrogate" },
    };

    for (size_t i = 0; i < COUNT(cases); i++) {
        const struct prompt prompt =
            prompt_with(repeat("[{'name': 'f', 'parameters': ", "", 0, repeat(cases[i][0], "", 0, "}]")), false);
        struct guide *guide;
        struct error err;

        assert_false(
            guide_new(&guide, rig.text, &prompt, &(struct demands){ .response_format = quoted(cases[i][0]) }, &err));
        rig_assert_holds(err.msg, cases[i][1]);
        guide = guide_for(&prompt, (struct demands){ 0 });
        assert_true(takes(guide, INVOKE("f", ARGUMENT("a", true, "b"))));
        guide_free(guide);
    }
}

static void add_nonsense(struct buf *out, uint64_t *rng, int depth)
{
    static const char *const keys[] = { "type",
                                        "enum",
                                        "const",
                                        "properties",
                                        "required",
                                        "items",
                                        "allOf",
                                        "anyOf",
                                        "oneOf",
                                        "$ref",
                                        "minimum",
                                        "maxLength",
                                        "not",
                                        "pattern",
                                        "minItems",
                                        "prefixItems",
                                        "multipleOf",
                                        "minProperties",
                                        "a",
                                        "nullable",
                                        "format",
                                        "propertyNames",
                                        "additionalProperties" };
    static const char *const leaves[] = { "null",   "true",      "false",   "2",        "-1",   "0.5",
                                          "1e400",  "'a'",       "'#'",     "'#/a'",    "'[a'", "'a{2'",
                                          "'\\\\'", "'\\u0000'", "'array'", "'integer'" };
    uint64_t kind = depth == 0 ? 0 : depth < 4 ? rng_below(rng, 4) : 3;

    buf_puts(out, kind < 2 ? leaves[rng_below(rng, COUNT(leaves))] : kind == 2 ? "[" : "{");
    for (uint64_t n = kind < 2 ? 0 : rng_below(rng, 4); n > 0; n--) {
        if (kind == 3)
            buf_printf(out, "'%s':", keys[rng_below(rng, COUNT(keys))]);
        add_nonsense(out, rng, depth - 1);
        buf_puts(out, n > 1 ? "," : "");
    }
    buf_puts(out, kind < 2 ? "" : kind == 2 ? "]" : "}");
}

static void nonsense_is_refused_or_has_values_and_leaves_a_tool_callable(void **state)
{
    uint64_t rng = 6;

    rig_build_format(*state, "qwen2.5");
    struct prompt prompt = prompt_with("[{'name': 'f'}]", false);
    for (int i = 0; i < 3000; i++) {
        struct buf schema = { 0 }, list = { 0 };
        struct guide *guide;
        struct error err;

        add_nonsense(&schema, &rng, 4);
        buf_printf(&list, "[{'name': 'f', 'parameters': %s}]", schema.data);
        prompt.tools = quoted(list.data);
        const struct demands demands = { .response_format = quoted(schema.data), .calls = CALLS_NONE };
        if (guide_new(&guide, rig.text, &prompt, &demands, &err)) {
            assert_true(choose(guide, &rng) < rig.first_marker);
            guide_free(guide);
        }
        guide = guide_for(&prompt, (struct demands){ .calls = CALLS_REQUIRED });
        struct tokens start = rig_tokenize(&rig, quoted("<tool_call>{'name': 'f', 'arguments': {"), true);
        assert_int_equal(guide_vet(guide, start.ids, (int)start.n), start.n);
        guide_free(guide);
        buf_free(&schema);
        buf_free(&list);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(&rig, a_format_takes_its_values_and_no_others),
        RIG_TEST(&rig, a_dsml_call_fits_its_tool_with_arguments_in_any_order),
        RIG_TEST(&rig, a_qwen_call_fits_its_tool_except_in_the_reasoning),
        RIG_TEST(&rig, a_number_is_taken_exactly_if_it_is_in_range),
        RIG_TEST(&rig, a_mask_has_the_tokens_that_fit_and_never_leads_nowhere),
        RIG_TEST(&rig, the_reply_drops_no_call_that_was_guided),
        RIG_TEST(&rig, looking_ahead_gives_the_masks_that_come_later),
        RIG_TEST(&rig, ambiguity_does_not_multiply_with_depth),
        RIG_TEST(&rig, thousands_of_alternatives_can_each_be_written),
        RIG_TEST(&rig, a_draft_ends_where_it_does_not_fit_or_its_masks_grow_dear),
        RIG_TEST(&rig, a_schema_past_a_limit_is_refused_and_an_ordinary_tool_stays_usable),
        RIG_TEST(&rig, nonsense_is_refused_or_has_values_and_leaves_a_tool_callable),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
