#include "base/utf8.h"

#include <ctype.h>
#include <string.h>

enum form { WELL_FORMED, ILL_FORMED, CUT_SHORT };

/* Classifies the character at `at` by table 3-7 of the Unicode standard; *len is the bytes that belong to it. */
static enum form scan(struct str s, size_t at, size_t *len)
{
    const unsigned char *p = (const unsigned char *)s.data + at;
    size_t wanted = p[0] < 0x80 ? 1 : p[0] < 0xE0 ? 2 : p[0] < 0xF0 ? 3 : 4;
    unsigned low = p[0] == 0xE0 ? 0xA0 : p[0] == 0xF0 ? 0x90 : 0x80;
    unsigned high = p[0] == 0xED ? 0x9F : p[0] == 0xF4 ? 0x8F : 0xBF;

    *len = 1;
    if (p[0] >= 0x80 && (p[0] < 0xC2 || p[0] > 0xF4))
        return ILL_FORMED;
    for (; *len < wanted; ++*len, low = 0x80, high = 0xBF) {
        if (at + *len == s.len)
            return CUT_SHORT;
        if (p[*len] < low || p[*len] > high)
            return ILL_FORMED;
    }
    return WELL_FORMED;
}

static bool starts_with_ascii_word(struct str s, size_t at)
{
    uint64_t word;

    if (s.len - at < sizeof word)
        return false;
    memcpy(&word, s.data + at, sizeof word);
    return !(word & 0x8080808080808080);
}

bool utf8_valid(struct str s)
{
    for (size_t at = 0, len; at < s.len; at += len) {
        len = sizeof(uint64_t);
        if (!starts_with_ascii_word(s, at) && scan(s, at, &len) != WELL_FORMED)
            return false;
    }
    return true;
}

struct str utf8_without_bom(struct str s)
{
    const struct str bom = STR(UTF8_BOM);
    bool has_bom = str_equal((struct str){ s.data, MIN(s.len, bom.len) }, bom);

    return has_bom ? (struct str){ s.data + bom.len, s.len - bom.len } : s;
}

size_t utf8_blank_length(struct str text)
{
    static const char *const unusual[] = { "\u00A0", "\u2002", "\u2003", "\u2007", "\u2009",
                                           "\u200B", "\u202F", "\u3000", UTF8_BOM };

    if (text.len && !(text.data[0] & 0x80))
        return isspace((unsigned char)text.data[0]) != 0;
    for (size_t i = 0; i < COUNT(unusual); i++)
        if (text.len >= strlen(unusual[i]) && memcmp(text.data, unusual[i], strlen(unusual[i])) == 0)
            return strlen(unusual[i]);
    return 0;
}

size_t utf8_repair(struct buf *out, struct str s, bool final)
{
    size_t at = 0;

    for (size_t len; at < s.len; at += len) {
        enum form form = scan(s, at, &len);

        if (form == CUT_SHORT && !final)
            break;
        buf_add_str(out, form == WELL_FORMED ? (struct str){ s.data + at, len } : STR("\xEF\xBF\xBD"));
    }
    return at;
}

static bool is_control(const unsigned char *p)
{
    return p[0] < 0x20 || p[0] == 0x7F || (p[0] == 0xC2 && p[1] < 0xA0);
}

void utf8_escape(struct buf *out, struct str s, const char *keep)
{
    for (size_t at = 0, len; at < s.len; at += len) {
        const unsigned char *p = (const unsigned char *)s.data + at;

        if (scan(s, at, &len) == WELL_FORMED && (!is_control(p) || (p[0] && strchr(keep, p[0]))))
            buf_add(out, p, len);
        else
            for (size_t i = 0; i < len; i++)
                buf_printf(out, "\\x%02x", p[i]);
    }
}
