/* A model's header, as far as a plan and a prompt. The tensors that it calls for are holes in the file. */
#include "base/utf8.h"
#include "engine/gguf/header.h"
#include "engine/gguf/writer.h"
#include "engine/model/dspark.h"
#include "engine/text/text.h"
#include "tests/fuzz/fuzz.h"

#define MAX_FILE_BYTES (1ull << 36)

static struct gguf *drafters_model;

void fuzz_prepare(void)
{
    struct findings findings = { 0 };

    drafters_model = gguf_open("tests/data/micro.gguf", &findings);
    assert(drafters_model);
}

/* Parses the bytes where they are, since the sanitizer cannot see the end of a mapping. 0 if they are no header. */
static uint64_t file_size(struct str input)
{
    struct arena arena = { 0 };
    struct header header;
    struct error err;
    bool ok = header_parse(&header, input, GGUF_ENTRIES, &arena, &err);

    if (!ok)
        fuzz_check_refusal(&err);
    arena_free(&arena);
    return ok ? MIN(header.file_bytes + GGUF_ALIGNMENT, MAX_FILE_BYTES) : 0;
}

static void plan(struct model *model)
{
    struct device *dev = twin_open();
    struct model_plan plan = { .slots = 2, .chunk = 8, .draft_rows = MODEL_MAX_BLOCK + 1 };
    struct error err;

    assert(utf8_valid(str_of(model_info(model)->name)));
    if (model_plan(model, dev, &plan, &err))
        assert(plan.context > 0 && plan.context <= model_info(model)->max_context);
    model_free(model);
    dev->close(dev);
}

static void read_as_model(const struct gguf *file)
{
    struct findings findings = { 0 };
    struct model *model = model_read(file, &findings);

    assert(!model == (findings.n_errors > 0));
    if (model)
        plan(model);
    findings_free(&findings);
}

/* `findings` holds what opening the file found, as it does in the daemon. */
static void read_as_drafter(const struct gguf *file, struct findings *findings)
{
    struct findings none = { 0 };
    struct model *model = model_read(drafters_model, &none);

    if (model_add_drafter(model, file, findings))
        plan(model);
    else
        model_free(model);
    findings_free(&none);
}

static void write_prompts(const struct text *text)
{
    const struct message message = { .role = STR("user"), .parts = &STR("the café's 2 中\n"), .n_parts = 1 };
    struct input input = { .text = *message.parts, .infill = { STR("a"), STR("b") }, .chat = { &message, 1 } };
    struct arena arena = { 0 };
    struct prompt prompt;
    struct error err;

    for (input.kind = INPUT_TEXT; input.kind <= INPUT_CHAT; input.kind++)
        if (text_prompt(text, &prompt, &input, SIZE_MAX, &arena, &err))
            assert(prompt.tokens.n > 0 && utf8_valid(prompt.text));
        else
            fuzz_check_refusal(&err);
    arena_free(&arena);
}

static void read_as_text(const struct gguf *file)
{
    struct findings findings = { 0 };
    struct text *text = text_open(file, &findings);

    assert(!text == (findings.n_errors > 0));
    if (text)
        write_prompts(text);
    text_close(text);
    findings_free(&findings);
}

void fuzz_one(struct str input)
{
    uint64_t size = file_size(input);
    struct findings findings = { 0 };
    struct gguf *file = size ? gguf_open(fuzz_file(input, size), &findings) : NULL;
    struct str architecture = { 0 };

    if (file) {
        gguf_string(gguf_value(file, "general.architecture"), 0, &architecture);
        if (str_is(architecture, DSPARK_ARCHITECTURE))
            read_as_drafter(file, &findings);
        else
            read_as_model(file);
        read_as_text(file);
    }
    gguf_close(file);
    findings_free(&findings);
}
