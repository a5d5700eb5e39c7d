/* answer.h: streams one job's answer: text and tool calls to stdout, reasoning and progress to stderr. */
#pragma once

#include "client/dsctl/link.h"

/* Set the flags, and free it afterwards. */
struct answer {
    bool hide_text, hide_reasoning;
    bool end_line;              /* even where stdout is not a terminal */
    struct buf text, reasoning; /* as far as they came, also after a failure */
    json_object *calls;         /* likewise: an array of tool calls, or NULL if there was none */
    bool line_open;             /* stdout was left without a final line feed */
    json_object *result;
};

/* Uses a connection of its own, so an interrupt, which fails the call, also cancels the job. */
bool answer_stream(struct answer *answer, const struct args *args, const char *client, json_object *request,
                   struct error *err);
void answer_free(struct answer *answer);

/* Why a job with this result ended before the model did; NULL if it did not. */
const char *answer_cut_off(json_object *result);
/* Token counts, rates and the reason for a cache miss, on stderr. */
void answer_print_stats(json_object *result);
