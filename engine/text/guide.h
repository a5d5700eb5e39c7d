/* guide.h: says which tokens may come next in a reply, so that it meets the request's demands: a response format, the
 * tools' schemas once a call opens, a choice of tools, a limit on the reasoning. One thread at a time.
 *
 * Its advice depends on the tokens so far and nothing else. It reads them as reply.h does. */
#pragma once

#include "engine/text/text.h"

struct guide;

struct advice {
    int32_t forced; /* the only token that may come; or -1 */
    bool masked;    /* only those of the row's mask may, which has at least one */
};

/* *out is NULL if nothing is demanded. Borrows `text`. */
bool guide_new(struct guide **out, const struct text *text, const struct prompt *prompt, const struct demands *demands,
               struct error *err);
void guide_free(struct guide *guide); /* NULL is fine */

/* The reply's next token. */
void guide_take(struct guide *guide, int32_t token);
/* Whether the last mask ran into its limit of work, and so may lack tokens that would fit. */
bool guide_is_costly(const struct guide *guide);

/* These two look ahead through tokens that may follow, and change nothing. */

/* How many of them would be allowed. It makes no mask, and is what masks are tested against. */
int guide_vet(struct guide *guide, const int32_t draft[], int n_draft);
/* For the next token, and the one after each of the draft's until one is not allowed or the masks have taken as long as
 * a single one may. Returns how many of the draft's that was. A mask has `n_words` words, with a bit for each token of
 * the vocabulary at least. */
int guide_advise(struct guide *guide, struct advice advice[], uint32_t *masks, size_t n_words, const int32_t draft[],
                 int n_draft);
