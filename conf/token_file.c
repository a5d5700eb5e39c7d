#include "conf/token_file.h"

#include <ctype.h>

#include "base/file.h"
#include "base/utf8.h"

struct str token_file_trim(struct str text)
{
    size_t first = 0, end = 0;

    for (size_t at = 0, blank; at < text.len; at += MAX(blank, 1)) {
        blank = utf8_blank_length((struct str){ text.data + at, text.len - at });
        first = blank || end ? first : at;
        end = blank ? end : at + 1;
    }
    if (end - first > 2 && (text.data[first] == '"' || text.data[first] == '\'') &&
        text.data[end - 1] == text.data[first])
        first++, end--;
    return (struct str){ first ? text.data + first : text.data, end - first };
}

static bool is_one_word(struct str text)
{
    for (size_t i = 0; i < text.len; i++)
        if (!isgraph((unsigned char)text.data[i]))
            return false;
    return text.len > 0;
}

bool token_file_read(struct buf *token, const char *path, struct error *err)
{
    struct buf text = { 0 };
    bool ok = file_read(&text, path, TOKEN_FILE_MAX_BYTES, err);
    struct str word = token_file_trim(buf_str(&text));

    if (ok && !is_one_word(word))
        ok = error_set(err, ERR_INVALID, "%s: a token file holds one word of ASCII, and this %s", path,
                       word.len ? "holds something else" : "is empty");
    if (ok)
        buf_add_str(token, word);
    buf_free(&text);
    return ok;
}
