/* token_file.h: a file that holds one token, however an editor saved it. Stateless. */
#pragma once

#include "base/error.h"
#include "base/str.h"

#define TOKEN_FILE_MAX_BYTES 4096

/* Appends the token in the file, without what surrounds it. */
bool token_file_read(struct buf *token, const char *path, struct error *err);
/* A token as a client may send it, straight from the file, without a BOM, blanks or quotes. */
struct str token_file_trim(struct str text);
