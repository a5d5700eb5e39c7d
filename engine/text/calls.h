/* calls.h: readers for the ways in which models write tool calls. A reader gets the tokens of one block of calls, from
 * the one after its opener on, and delivers only calls that are whole. */
#pragma once

#include "engine/text/grammar/answer.h"
#include "engine/text/json.h"
#include "engine/text/vocab.h"

struct call_sink {
    const struct vocab *vocab;
    struct str tools; /* the functions that were declared, as a prompt has them */
    /* Both strings are valid UTF-8, and `arguments` is a JSON object. */
    void (*deliver)(struct call_sink *sink, struct str name, struct str arguments);
    size_t n_dropped;
};

struct call_syntax {
    const char *lead, *opener;          /* a block opens with this byte, if any, and then this marker */
    const char *closer;                 /* another marker that the reader needs, or NULL */
    bool in_reasoning;                  /* a block may open there too */
    const struct call_grammar *grammar; /* holds a model to it */
    void *(*begin)(struct call_sink *sink);
    bool (*feed)(void *reader, int32_t token); /* false once the block is over and the answer goes on */
    void (*end)(void *reader);                 /* counts an unfinished call, and frees the reader */
};

extern const struct call_syntax dsml_calls, dsml_v4_calls, qwen_calls;
