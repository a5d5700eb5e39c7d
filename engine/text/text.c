#include "engine/text/text.h"

#include "base/utf8.h"
#include "engine/text/internal.h"

#define UNMARKED SIZE_MAX
#define MAX_SPELLED_BYTES (128u << 20) /* above what any text within the limit normalises to */

static const struct sampling unbiased = { .temperature = 1, .top_p = 1 }, greedy = { .top_p = 1 };

struct text *text_open(const struct gguf *file, struct findings *findings)
{
    struct text *text = xcalloc(1, sizeof *text);
    const struct vocab *vocab = &text->tokenizer.vocab;
    const struct metadata meta = { file, findings };
    size_t earlier_errors = findings->n_errors;

    tokenizer_read(&text->tokenizer, &meta);
    if (vocab->n_tokens) {
        fim_read(&text->fim, &meta, &text->tokenizer);
        text->format = format_choose(&meta, vocab);
    }
    if (findings->n_errors > earlier_errors) {
        text_close(text);
        return NULL;
    }
    if (text->format)
        text->can = format_expressible(text->format, vocab);
    lexicon_build(&text->lexicon, vocab);
    return text;
}

void text_close(struct text *text)
{
    if (!text)
        return;
    lexicon_free(&text->lexicon);
    tokenizer_free(&text->tokenizer);
    free(text);
}

struct text_abilities text_abilities(const struct text *text)
{
    return (struct text_abilities){ .chat_format = text->format ? text->format->name : NULL,
                                    .thinking = text->can.thinking,
                                    .tools = text->can.tools,
                                    .infill = fim_available(&text->fim) };
}

size_t text_vocabulary(const struct text *text)
{
    return text->tokenizer.vocab.n_tokens;
}

struct str text_spelling(const struct text *text, int32_t token)
{
    return (size_t)token < text_vocabulary(text) ? text->tokenizer.vocab.spellings[token] : STR("");
}

static void write_source(struct script *script, struct str source, bool special)
{
    if (special)
        script_markup(script, source);
    else
        script_text(script, source);
}

bool text_tokenize(const struct text *text, struct tokens *out, struct str source, bool special, struct arena *arena,
                   struct error *err)
{
    struct script *script = script_new(&text->tokenizer, SIZE_MAX);

    write_source(script, source, special);
    return script_finish(script, out, arena, err);
}

static bool spell(const struct vocab *vocab, struct buf *out, struct tokens tokens, struct error *err)
{
    for (size_t i = 0; i < tokens.n; i++) {
        int32_t id = tokens.ids[i];

        if (id < 0 || (size_t)id >= vocab->n_tokens)
            return error_set(err, ERR_INVALID, "tokens[%zu] is %d, outside the vocabulary of %zu", i, id,
                             vocab->n_tokens);
        if (out->len + vocab->spellings[id].len > MAX_SPELLED_BYTES)
            return error_set(err, ERR_TOO_LARGE, "the tokens spell more than the limit of %s",
                             size_text(MAX_SPELLED_BYTES).text);
        buf_add_str(out, vocab->spellings[id]);
    }
    return true;
}

bool text_detokenize(const struct text *text, struct str *out, struct tokens tokens, struct arena *arena,
                     struct error *err)
{
    struct buf bytes = { 0 }, valid = { 0 };
    bool ok = spell(&text->tokenizer.vocab, &bytes, tokens, err);

    if (ok) {
        utf8_repair(&valid, buf_str(&bytes), true);
        *out = arena_str(arena, buf_str(&valid));
    }
    buf_free(&bytes);
    buf_free(&valid);
    return ok;
}

static bool prompt_text(const struct text *text, struct prompt *out, const struct input *input, size_t context,
                        struct arena *arena, struct error *err)
{
    const struct tokenizer *tokenizer = &text->tokenizer;
    struct script *script = script_new(tokenizer, context);
    bool spells_bos = input->special && vocab_leading_marker(&tokenizer->vocab, input->text) == tokenizer->vocab.bos;

    if (tokenizer->add_bos && !spells_bos)
        script_token(script, tokenizer->vocab.bos);
    write_source(script, input->text, input->special);
    if (tokenizer->add_eos)
        script_token(script, tokenizer->vocab.eos);
    return script_finish(script, &out->tokens, arena, err);
}

static bool prompt_infill(const struct text *text, struct prompt *out, const struct input *input, size_t context,
                          struct arena *arena, struct error *err)
{
    if (!fim_available(&text->fim))
        return error_set(err, ERR_INVALID,
                         "this model has no fill-in-the-middle tokens, so it takes no prefix and suffix");
    struct script *script = script_new(&text->tokenizer, context);

    out->start = REPLY_INFILL;
    out->recommended = greedy;
    out->n_shared = UNMARKED;
    fim_render(&text->fim, script, out, &input->infill);
    return script_finish(script, &out->tokens, arena, err);
}

static struct str tools_text(json_object *tools, struct arena *arena)
{
    struct buf json = { 0 };

    if (!tools)
        return (struct str){ 0 };
    json_write(&json, tools);
    struct str copy = arena_str(arena, buf_str(&json));
    buf_free(&json);
    return copy;
}

static bool render_chat(const struct text *text, struct prompt *out, const struct conversation *chat, size_t context,
                        struct arena *arena, struct error *err)
{
    size_t *starts = arena_alloc(arena, chat->n_turns, sizeof *starts);
    struct rendering r = { text->format, chat, script_new(&text->tokenizer, context), starts, UNMARKED, UNMARKED };

    for (size_t i = 0; i < chat->n_turns; i++)
        starts[i] = UNMARKED;
    out->start = text->format->render(&r);
    if (!script_finish(r.script, &out->tokens, arena, err))
        return false;
    out->n_shared = r.n_shared;
    out->n_stable = r.n_stable;
    out->message_starts = starts;
    out->n_messages = chat->n_turns;
    out->tools = tools_text(chat->all_tools, arena);
    if (chat->turns[chat->n_turns - 1].message->prefix)
        out->prefill = arena_str(arena, chat->turns[chat->n_turns - 1].content);
    out->recommended = text->format->sampling[chat->thinking];
    return true;
}

static bool prompt_chat(const struct text *text, struct prompt *out, const struct input *input, size_t context,
                        struct arena *arena, struct error *err)
{
    struct conversation chat;

    if (!text->format)
        return error_set(err, ERR_INVALID,
                         "this model has no chat format that dsd knows: send a raw prompt, not messages");
    bool ok =
        conversation_read(&chat, &input->chat, text->can, err) && render_chat(text, out, &chat, context, arena, err);
    conversation_free(&chat);
    return ok;
}

static bool build_prompt(const struct text *text, struct prompt *out, const struct input *input, size_t context,
                         struct arena *arena, struct error *err)
{
    switch (input->kind) {
    case INPUT_TEXT:
        return prompt_text(text, out, input, context, arena, err);
    case INPUT_INFILL:
        return prompt_infill(text, out, input, context, arena, err);
    case INPUT_CHAT:
        return prompt_chat(text, out, input, context, arena, err);
    default:
        out->tokens = input->tokens; /* which text_prompt checks as it spells them */
        return true;
    }
}

bool text_prompt(const struct text *text, struct prompt *out, const struct input *input, size_t context,
                 struct arena *arena, struct error *err)
{
    *out = (struct prompt){ .n_stable = UNMARKED,
                            .start = REPLY_RAW,
                            .recommended = text->format ? text->format->sampling[0] : unbiased };
    if (!build_prompt(text, out, input, context, arena, err))
        return false;
    if (!out->tokens.n)
        return error_set(err, ERR_INVALID, "the prompt is empty");
    out->n_stable = MIN(out->n_stable, out->tokens.n);
    return text_detokenize(text, &out->text, out->tokens, arena, err);
}
