/* text_rig.h: vocabularies, prompts and replies for the tests of engine/text. Any failure fails the running test. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/rng.h"
#include "engine/gguf/writer.h"
#include "engine/text/reply.h"

#define RIG_LIST(...) ((const char *const[]){ __VA_ARGS__, NULL })
#define RIG_TOKENS(...) ((struct tokens){ (int32_t[]){ __VA_ARGS__ }, COUNT(((int32_t[]){ __VA_ARGS__ })) })
/* A test after which the rig is closed. */
#define RIG_TEST(rig, name) cmocka_unit_test_prestate_setup_teardown(name, NULL, rig_teardown, rig)

/* Ids 0 to 255 are the bytes. Then come the merges' results, `words` and `markers`. Lists end in NULL, or are NULL. */
struct rig_vocabulary {
    const char *architecture, *pre, *template;
    const char *const *merges, *const *words; /* as a file shows them: a space is Ġ */
    const char *const *markers;
    const char *without; /* a key to leave out */
    struct gguf_writer more;
};

struct rig {
    struct gguf *file;
    struct text *text;    /* NULL if it was refused */
    int32_t first_marker; /* of a vocabulary built here */
    struct findings findings;
    struct arena arena; /* holds every result */
};

struct rig_reply {
    struct str text, reasoning;
    struct str calls; /* "NAME ARGUMENTS\n" for each */
    struct str stop;
    enum reply_state state;
    size_t n_dropped;
};

extern const char *const rig_deepseek_markers[], *const rig_qwen_markers[];

void rig_open(struct rig *rig, const char *path);
void rig_open_bytes(struct rig *rig, struct str bytes);
void rig_build(struct rig *rig, struct rig_vocabulary vocabulary);
/* Made-up vocabularies for "deepseek41", "deepseek4", "qwen3", "qwen2.5" and "smollm". */
void rig_build_format(struct rig *rig, const char *format);
void rig_close(struct rig *rig);
int rig_teardown(void **state);

struct tokens rig_tokenize(struct rig *rig, struct str source, bool special);
struct str rig_detokenize(struct rig *rig, struct tokens tokens);
struct prompt rig_prompt(struct rig *rig, struct input input);
/* Feeds tokens until the reply ends, and checks what reply.h promises of each piece. Sets emit and user itself. */
struct rig_reply rig_read(struct rig *rig, const struct prompt *prompt, struct tokens tokens,
                          struct reply_options options);
struct str rig_random_text(struct rig *rig, uint64_t *rng, const char *const bits[], size_t n_bits, size_t most);

void rig_assert_text(struct str found, const char *expected);
void rig_assert_tokens(struct tokens found, struct tokens expected);
void rig_assert_holds(const char *message, const char *part);
