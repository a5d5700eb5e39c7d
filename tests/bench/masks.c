/* masks FILE.gguf: the time that a grammar adds to each token, with that file's vocabulary. It follows a typical answer
 * for each kind of schema, and times what the engine does for a token: compute its mask, then take it. */
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "engine/text/guide.h"

#define ROUNDS 5 /* each token counts with its best, so that other programs do not */
#define MARK "｜DSML｜"
#define PROSE                                                                                                       \
    "The night train left Tromsø at 21:40, and nobody on board had heard that the line was closed beyond Narvik. " \
    "乘客们在车站等了一夜。"

/* JSON is written with ' for ". */
static const struct sample {
    const char *name, *schema, *tools, *answer;
} samples[] = {
    { "any object", "{'type': 'json_object'}", NULL,
      "{\n  'story': '" PROSE "',\n  'delays': [12, 0.5, 1440],\n  'refund': {'due': true, 'to': null}\n}" },
    { "record",
      "{'type': 'object', 'properties': {'story': {'type': 'string', 'maxLength': 130}, 'mood': {'enum': ['calm', "
      "'angry']}, 'hours': {'type': 'number', 'minimum': 0, 'maximum': 24}, 'stops': {'type': 'array', 'items': "
      "{'anyOf': [{'$ref': '#'}, {'type': 'integer', 'minimum': 1}]}}}, 'required': ['story', 'hours']}",
      NULL, "{'story': '" PROSE "', 'mood': 'calm', 'hours': 9.25, 'stops': [311, {'story': 'Narvik', 'hours': 2}]}" },
    { "formats",
      "{'prefixItems': [{'format': 'date-time'}, {'format': 'email'}, {'format': 'uri'}, {'format': 'uuid'}]}", NULL,
      "['2026-01-31T21:40:00+01:00', 'night.train@example.org', 'https://example.org/trains/north?late=yes', "
      "'123e4567-e89b-42d3-a456-426614174000']" },
    { "wide pattern", "{'pattern': '^[^<>]+$'}", NULL, "'" PROSE "'" },
    { "categories", "{'pattern': '^[\\\\p{L}\\\\p{N}\\\\p{P} ]+$'}", NULL, "'" PROSE "'" },
    { "tool call", NULL,
      "[{'name': 'write', 'parameters': {'properties': {'path': {'type': 'string'}, 'text': {'type': 'string'}, "
      "'mode': {'type': 'integer'}}, 'required': ['path', 'text']}}, {'name': 'read'}]",
      "\n\n<" MARK " calls>\n<" MARK " invoke name='write'>\n<" MARK
      " parameter name='path' string='true'>a/b.txt</" MARK " parameter>\n<" MARK
      " parameter name='text' string='true'>" PROSE "\n</" MARK " parameter>\n<" MARK
      " parameter name='mode' string='false'>420</" MARK " parameter>\n</" MARK " invoke>\n</" MARK " calls>" },
};

struct run {
    const struct text *text;
    struct arena arena;
    struct prompt prompt;
    struct demands demands;
    struct tokens answer;
    double compile_ms, *token_ms;
};

static struct str quoted(struct arena *arena, const char *text)
{
    struct str copy = arena_str(arena, str_of(text));

    for (char *at = (char *)copy.data; at && (at = strchr(at, '\''));)
        *at = '"';
    return copy;
}

static void keep_best(double *best_ms, double began_ms)
{
    double ms = clock_ms() - began_ms;

    *best_ms = *best_ms > 0 ? MIN(*best_ms, ms) : ms;
}

static bool time_round(struct run *run, struct error *err)
{
    size_t n_words = DIV_UP(text_vocabulary(run->text), 32);
    uint32_t *mask = arena_alloc(&run->arena, n_words, sizeof *mask);
    double began_ms = clock_ms();
    struct guide *guide;
    bool fits = true;

    if (!guide_new(&guide, run->text, &run->prompt, &run->demands, err))
        return false;
    keep_best(&run->compile_ms, began_ms);
    for (size_t i = 0; i < run->answer.n && fits; i++) {
        int32_t token = run->answer.ids[i];
        struct advice advice;

        began_ms = clock_ms();
        guide_advise(guide, &advice, mask, n_words, NULL, 0);
        guide_take(guide, token);
        keep_best(&run->token_ms[i], began_ms);
        fits = advice.masked && mask[token / 32] >> token % 32 & 1;
    }
    guide_free(guide);
    return fits || error_set(err, ERR_INTERNAL, "a mask lacks the answer's next token");
}

static bool prepare(struct run *run, const struct sample *sample, struct error *err)
{
    const struct chat chat = { &(struct message){ .role = STR("user") }, 1, quoted(&run->arena, sample->tools),
                               .thinking = TOGGLE_OFF };

    run->demands = (struct demands){ .response_format = quoted(&run->arena, sample->schema),
                                     .calls = sample->tools ? CALLS_REQUIRED : CALLS_AUTO };
    if (!text_prompt(run->text, &run->prompt, &(struct input){ .kind = INPUT_CHAT, .chat = chat }, SIZE_MAX,
                     &run->arena, err) ||
        !text_tokenize(run->text, &run->answer, quoted(&run->arena, sample->answer), true, &run->arena, err))
        return false;
    run->token_ms = arena_alloc(&run->arena, run->answer.n, sizeof *run->token_ms);
    return true;
}

static void print_row(const char *name, const struct run *run)
{
    double total_ms = 0, worst_ms = 0;

    for (size_t i = 0; i < run->answer.n; i++) {
        total_ms += run->token_ms[i];
        worst_ms = MAX(worst_ms, run->token_ms[i]);
    }
    printf("%-14s %6zu %10.3f %9.3f %9.3f\n", name, run->answer.n, run->compile_ms, total_ms / (double)run->answer.n,
           worst_ms);
}

static bool measure(const struct text *text, const struct sample *sample, struct error *err)
{
    struct run run = { .text = text };
    bool ok = prepare(&run, sample, err);

    for (int round = 0; ok && round < ROUNDS; round++)
        ok = time_round(&run, err);
    if (ok)
        print_row(sample->name, &run);
    arena_free(&run.arena);
    return ok || error_prefix(err, "%s", sample->name);
}

int main(int argc, char **argv)
{
    struct findings findings = { 0 };
    struct error err = { .msg = "give a GGUF file with DeepSeek-V4.1's vocabulary" };
    struct gguf *file = argc == 2 ? gguf_open(argv[1], &findings) : NULL;
    struct text *text = file ? text_open(file, &findings) : NULL;
    bool ok = text;

    if (ok)
        printf("%zu tokens in the vocabulary\n%-14s %6s %10s %9s %9s\n", text_vocabulary(text), "answer", "tokens",
               "compile ms", "mean ms", "worst ms");
    for (size_t i = 0; ok && i < COUNT(samples); i++)
        ok = measure(text, &samples[i], &err);
    if (!ok)
        fprintf(stderr, "masks: %s\n", err.msg);
    text_close(text);
    gguf_close(file);
    findings_free(&findings);
    return !ok;
}
