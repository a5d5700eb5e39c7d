/* utf8.h: keeps text valid, and harmless on a terminal. Independent of the locale. */
#pragma once

#include "base/str.h"

#define UTF8_BOM "\xEF\xBB\xBF"

/* Whether a byte is one of a character's later ones. */
static inline bool utf8_continues(unsigned char byte)
{
    return (byte & 0xC0) == 0x80;
}

bool utf8_valid(struct str s);
/* Without the byte order mark that some editors put first. */
struct str utf8_without_bom(struct str s);
/* The bytes of the blank that `text` starts with, or 0: ASCII's, or one that comes with pasted text, as U+00A0 does. */
size_t utf8_blank_length(struct str text);
/* Appends s with U+FFFD for each ill-formed stretch. Unless `final`, stops before a character that more bytes could
 * complete. Returns the number of bytes consumed. */
size_t utf8_repair(struct buf *out, struct str s, bool final);
/* Appends s with ill-formed bytes and control characters written as \xNN, except for the controls listed in `keep`. */
void utf8_escape(struct buf *out, struct str s, const char *keep);
