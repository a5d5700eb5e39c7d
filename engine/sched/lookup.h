/* lookup.h: drafts from a sequence's own text: whatever followed the longest earlier match of its last tokens.
 *
 * Every generated token also shows whether the match would have foretold it, so the chances in a draft are learnt
 * without spending a row. One thread at a time. */
#pragma once

#include "engine/sched/governor.h"

#define LOOKUP_MAX_ENTRIES 8192 /* tokens that one call indexes, since every job waits for it */

struct lookup;

/* The tokens from n_prompt on are generated ones. */
struct lookup *lookup_new(int n_prompt);
void lookup_free(struct lookup *lookup); /* NULL is fine */
/* Guesses up to `most` tokens after the first n, which only grow in number from call to call. It guesses none while
 * the index catches up: with a long prompt, or with a sequence that has outgrown it. */
void lookup_draft(struct lookup *lookup, struct draft *draft, const int32_t *tokens, int n, int most);
