#include "tests/unit/text_rig.h"

#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/utf8.h"

#define MAX_TOKENS 512

const char *const rig_deepseek_markers[] = {
    "<｜begin▁of▁sentence｜>",
    "<｜end▁of▁sentence｜>",
    "<｜System｜>",
    "<｜User｜>",
    "<｜Assistant｜>",
    "<think>",
    "</think>",
    "｜DSML｜",
    "<｜latest_reminder｜>",
    "<｜fim▁begin｜>",
    "<｜fim▁hole｜>",
    "<｜fim▁end｜>",
    NULL,
};
const char *const rig_qwen_markers[] = {
    "<|endoftext|>",  "<|im_end|>",     "<|im_start|>",   "<tool_call>", "</tool_call>",  "<think>",      "</think>",
    "<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>", "<|fim_pad|>", "<|repo_name|>", "<|file_sep|>", NULL,
};

struct transcript {
    struct buf text, reasoning, calls;
};

void rig_open(struct rig *rig, const char *path)
{
    *rig = (struct rig){ 0 };
    rig->file = gguf_open(path, &rig->findings);
    assert_non_null(rig->file);
    rig->text = text_open(rig->file, &rig->findings);
}

void rig_open_bytes(struct rig *rig, struct str bytes)
{
    char path[] = "/tmp/dsd-vocabulary-XXXXXX";
    int fd = mkstemp(path);

    assert_true(file_write_fd(fd, bytes.data, bytes.len));
    close(fd);
    rig_open(rig, path);
    unlink(path);
}

static size_t list_bytes(struct str tokens[], struct arena *arena)
{
    for (unsigned byte = 0, spare = 0x100; byte < 256; byte++) {
        unsigned code = (byte > 32 && byte < 127) || (byte > 160 && byte != 173) ? byte : spare++;
        char shown[] = { (char)(code < 128 ? code : 0xC0 | code >> 6), (char)(0x80 | (code & 63)) };

        tokens[byte] = arena_str(arena, (struct str){ shown, code < 128 ? 1 : 2 });
    }
    return 256;
}

static size_t list(struct str out[], const char *const *strings)
{
    size_t n = 0;

    for (; strings && strings[n]; n++)
        out[n] = str_of(strings[n]);
    return n;
}

static struct str without_space(struct str merge, struct arena *arena)
{
    char *joined = arena_alloc(arena, merge.len + 1, 1);

    for (size_t at = 0, len = 0; at < merge.len; at++)
        if (merge.data[at] != ' ')
            joined[len++] = merge.data[at];
    return str_of(joined);
}

static void put_string(struct rig_vocabulary *v, const char *key, const char *value)
{
    if (value && !str_is(str_of(v->without), key))
        gguf_put_string(&v->more, key, str_of(value));
}

static void put_array(struct rig_vocabulary *v, const char *key, enum gguf_type type, const void *items, size_t n)
{
    if (!str_is(str_of(v->without), key))
        gguf_put_array(&v->more, key, type, items, n);
}

void rig_build(struct rig *rig, struct rig_vocabulary v)
{
    struct str tokens[MAX_TOKENS], merges[MAX_TOKENS];
    int32_t types[MAX_TOKENS];
    struct arena arena = { 0 };
    struct buf bytes = { 0 };
    size_t n = list_bytes(tokens, &arena), n_merges = list(merges, v.merges);

    for (size_t i = 0; i < n_merges; i++)
        tokens[n++] = without_space(merges[i], &arena);
    size_t n_ordinary = n += list(tokens + n, v.words);
    n += list(tokens + n, v.markers);
    for (size_t id = 0; id < n; id++)
        types[id] = id < n_ordinary ? 1 : 3 + (int32_t)(id % 2);
    put_string(&v, "general.architecture", v.architecture ? v.architecture : "llama");
    put_string(&v, "tokenizer.ggml.model", "gpt2");
    put_string(&v, "tokenizer.ggml.pre", v.pre ? v.pre : "gpt-2");
    put_string(&v, "tokenizer.chat_template", v.template);
    put_array(&v, "tokenizer.ggml.tokens", GGUF_STRING, tokens, n);
    put_array(&v, "tokenizer.ggml.token_type", GGUF_I32, types, n);
    put_array(&v, "tokenizer.ggml.merges", GGUF_STRING, merges, n_merges);
    if (v.markers)
        gguf_put_u32(&v.more, "tokenizer.ggml.bos_token_id", (uint32_t)n_ordinary);
    gguf_writer_finish(&v.more, &bytes);
    rig_open_bytes(rig, buf_str(&bytes));
    rig->first_marker = (int32_t)n_ordinary;
    buf_free(&bytes);
    arena_free(&arena);
}

void rig_build_format(struct rig *rig, const char *format)
{
    static const struct rig_vocabulary known[] = {
        { .architecture = "deepseek41", .pre = "joyai-llm", .markers = rig_deepseek_markers },
        { .architecture = "deepseek4", .pre = "joyai-llm", .markers = rig_deepseek_markers },
        { .architecture = "qwen3", .pre = "qwen2", .markers = rig_qwen_markers },
        { .architecture = "qwen2", .pre = "qwen2", .markers = rig_qwen_markers },
        { .template = "named SmolLM", .pre = "smollm", .markers = rig_qwen_markers },
    };
    /* Tokens that straddle the edges of tags and of characters, as real ones do. */
    static const char *const merges[] = { "Ċ Ċ", ". ĊĊ", "< /", ". </", "\" >", "\"> Ċ", "ĊĊ <", "> Ċ",
                                          "a b", "ab a", "b a", "Ġ a",  "Ã ©",  "a ä",   "¸ Ń",  NULL };

    for (size_t i = 0; i < COUNT(known); i++) {
        struct rig_vocabulary vocabulary = known[i];

        vocabulary.merges = merges;
        rig_build(rig, vocabulary);
        if (strcmp(text_abilities(rig->text).chat_format, format) == 0)
            return;
        rig_close(rig);
    }
    fail_msg("no vocabulary has the format %s", format);
}

void rig_close(struct rig *rig)
{
    text_close(rig->text);
    gguf_close(rig->file);
    findings_free(&rig->findings);
    arena_free(&rig->arena);
    *rig = (struct rig){ 0 };
}

int rig_teardown(void **state)
{
    rig_close(*state);
    return 0;
}

struct tokens rig_tokenize(struct rig *rig, struct str source, bool special)
{
    struct tokens tokens = { 0 };
    struct error err;

    if (!text_tokenize(rig->text, &tokens, source, special, &rig->arena, &err))
        fail_msg("%s", err.msg);
    return tokens;
}

struct str rig_detokenize(struct rig *rig, struct tokens tokens)
{
    struct str text = { 0 };
    struct error err;

    if (!text_detokenize(rig->text, &text, tokens, &rig->arena, &err))
        fail_msg("%s", err.msg);
    return text;
}

struct prompt rig_prompt(struct rig *rig, struct input input)
{
    struct prompt prompt;
    struct error err;

    if (!text_prompt(rig->text, &prompt, &input, SIZE_MAX, &rig->arena, &err))
        fail_msg("%s", err.msg);
    return prompt;
}

static void record(void *user, const struct piece *piece)
{
    struct transcript *transcript = user;

    if (piece->kind == PIECE_TOOL_CALL) {
        assert_true(piece->call.id.len && utf8_valid(piece->call.name) && utf8_valid(piece->call.arguments));
        buf_printf(&transcript->calls, "%.*s %.*s\n", STR_ARG(piece->call.name), STR_ARG(piece->call.arguments));
    } else {
        assert_true(piece->text.len && utf8_valid(piece->text));
        buf_add_str(piece->kind == PIECE_TEXT ? &transcript->text : &transcript->reasoning, piece->text);
    }
}

static struct str keep(struct rig *rig, struct buf *buf)
{
    struct str kept = arena_str(&rig->arena, buf_str(buf));

    buf_free(buf);
    return kept;
}

struct rig_reply rig_read(struct rig *rig, const struct prompt *prompt, struct tokens tokens,
                          struct reply_options options)
{
    struct transcript transcript = { 0 };
    struct rig_reply out = { .state = REPLY_OPEN };

    options.emit = record;
    options.user = &transcript;
    struct reply *reply = reply_new(rig->text, prompt, &options);
    for (size_t i = 0; i < tokens.n && out.state == REPLY_OPEN; i++)
        out.state = reply_feed(reply, tokens.ids[i]);
    reply_flush(reply);
    out.text = keep(rig, &transcript.text);
    out.reasoning = keep(rig, &transcript.reasoning);
    out.calls = keep(rig, &transcript.calls);
    out.stop = reply_stop(reply);
    out.n_dropped = reply_dropped_calls(reply);
    reply_free(reply);
    return out;
}

struct str rig_random_text(struct rig *rig, uint64_t *rng, const char *const bits[], size_t n_bits, size_t most)
{
    struct buf text = { 0 };

    for (uint64_t n = rng_below(rng, most + 1); n > 0; n--)
        buf_puts(&text, bits[rng_below(rng, n_bits)]);
    return keep(rig, &text);
}

void rig_assert_text(struct str found, const char *expected)
{
    if (!str_is(found, expected))
        fail_msg("found\n%.*s\nexpected\n%s", STR_ARG(found), expected);
}

void rig_assert_tokens(struct tokens found, struct tokens expected)
{
    for (size_t i = 0; i < MIN(found.n, expected.n); i++)
        if (found.ids[i] != expected.ids[i])
            fail_msg("token %zu is %d, expected %d", i, found.ids[i], expected.ids[i]);
    assert_int_equal(found.n, expected.n);
}

void rig_assert_holds(const char *message, const char *part)
{
    if (!str_contains(str_of(message), part))
        fail_msg("\"%s\" lacks \"%s\"", message, part);
}
