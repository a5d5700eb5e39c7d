/* token.h: the secrets that admit clients, and the files that hold them or their hashes. Any thread. */
#pragma once

#include <sodium.h>

#include "base/error.h"
#include "base/str.h"

#define TOKEN_SECRET_BYTES 32

/* What the daemon keeps of a token. A secret has 256 random bits, so its hash needs neither salt nor slowness. */
struct token {
    unsigned char hash[crypto_generichash_BYTES];
};

struct secret {
    char text[2 * TOKEN_SECRET_BYTES + 1];
};

struct secret token_mint(void);
/* Of a token as a client sent it. Text that no token file could hold is not read, and matches no token. */
struct token token_of(struct str offered);
/* The time that this takes does not depend on either. */
bool token_equal(const struct token *a, const struct token *b);

/* The rest wait for the disk. This reads the first token's file, which the first start creates. */
bool token_load(struct token *token, const char *path, struct error *err);
/* Replaces a private file, so that a crash leaves the old text or the new, and success means that it is on the disk. */
bool token_save(const char *path, struct str text, struct error *err);
