#include "client/dsctl/userfile.h"

#include <ctype.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/utf8.h"
#include "conf/paths.h"
#include "engine/text/json.h"

#define QUOTED_BEFORE 20 /* bytes around a fault in JSON */
#define QUOTED_AFTER 10

static bool is_stdin(const char *path)
{
    return strcmp(path, "-") == 0;
}

const char *userfile_name(const char *path)
{
    return is_stdin(path) ? "stdin" : path;
}

bool userfile_line(struct str *rest, struct str *line)
{
    if (!rest->len)
        return false;
    const char *end = memchr(rest->data, '\n', rest->len);
    *line = (struct str){ rest->data, end ? (size_t)(end - rest->data) : rest->len };
    size_t taken = line->len + (end != NULL);
    *rest = (struct str){ rest->data + taken, rest->len - taken };
    return true;
}

struct str userfile_trim(struct str text)
{
    size_t start = 0;

    while (text.len && isspace((unsigned char)text.data[text.len - 1]))
        text.len--;
    for (size_t i = 0; i < text.len && isspace((unsigned char)text.data[i]); i++)
        if (text.data[i] == '\n')
            start = i + 1;
    return start ? (struct str){ text.data + start, text.len - start } : text;
}

void userfile_normalise(struct buf *text)
{
    size_t kept = 0;

    for (size_t i = text->len - utf8_without_bom(buf_str(text)).len; i < text->len; i++)
        if (text->data[i] != '\r' || text->data[i + 1] != '\n')
            text->data[kept++] = text->data[i] == '\r' ? '\n' : text->data[i];
    buf_truncate(text, kept);
}

bool userfile_bytes(struct buf *out, const char *path, size_t limit, struct error *err)
{
    char *full = paths_expand(path);
    bool ok = is_stdin(path) ? file_read_fd(out, STDIN_FILENO, "stdin", limit, err) : file_read(out, full, limit, err);

    free(full);
    if (ok)
        userfile_normalise(out);
    else if (err->code == ERR_INTERNAL)
        err->code = ERR_INVALID;
    return ok;
}

static bool check_encoding(struct str text, size_t number, struct error *err)
{
    for (struct str line; userfile_line(&text, &line); number++)
        if (!utf8_valid(line) || memchr(line.data, '\0', line.len))
            return error_set(err, ERR_INVALID, "line %zu is not UTF-8 text; save the file as UTF-8", number);
    return true;
}

bool userfile_text(struct buf *out, const char *path, struct error *err)
{
    return userfile_bytes(out, path, USERFILE_MAX_BYTES, err) &&
           (check_encoding(buf_str(out), 1, err) || error_prefix(err, "%s", userfile_name(path)));
}

/* Whole characters of the line that holds the byte `at`. */
static struct str surroundings(struct str text, size_t at)
{
    size_t start = at, end = at;

    while (start > 0 && text.data[start - 1] != '\n' &&
           (at - start < QUOTED_BEFORE || utf8_continues(text.data[start])))
        start--;
    while (end < text.len && text.data[end] != '\n' && (end - at < QUOTED_AFTER || utf8_continues(text.data[end])))
        end++;
    return (struct str){ text.data + start, end - start };
}

/* A file may well be one long line, so the place is quoted too. */
static void refuse_json(struct str text, size_t at, size_t line, enum json_tokener_error failure, struct error *err)
{
    for (size_t i = 0; i < at; i++)
        line += text.data[i] == '\n';
    if (failure == json_tokener_success)
        error_format(err, ERR_INVALID, "expected an object or an array");
    else if (failure == json_tokener_continue)
        error_format(err, ERR_INVALID, "it ends early");
    else
        error_format(err, ERR_INVALID, "%s, near `%.*s`", json_tokener_error_desc(failure),
                     STR_ARG(surroundings(text, at)));
    error_format_prefix(err, "line %zu is not valid JSON", line);
}

static json_object *parse(struct str text, size_t line, struct error *err)
{
    json_tokener *tokener = json_tokener_new_ex(USERFILE_MAX_DEPTH);

    json_tokener_set_flags(tokener, JSON_TOKENER_STRICT);
    json_object *value = json_tokener_parse_ex(tokener, text.data, (int)text.len);
    if (!json_object_is_type(value, json_type_object) && !json_object_is_type(value, json_type_array)) {
        refuse_json(text, json_tokener_get_parse_end(tokener), line, json_tokener_get_error(tokener), err);
        json_object_put(value);
        value = NULL;
    }
    json_tokener_free(tokener);
    return value;
}

json_object *userfile_parse(struct str text, size_t line, struct error *err)
{
    struct buf decoded = { 0 };

    if (!check_encoding(text, line, err))
        return NULL;
    json_decode_pairs(&decoded, text);
    json_object *value = parse(buf_str(&decoded), line, err);
    buf_free(&decoded);
    return value;
}

json_object *userfile_json(const char *path, struct error *err)
{
    struct buf text = { 0 };
    json_object *value = NULL;

    if (userfile_bytes(&text, path, USERFILE_MAX_BYTES, err) && !(value = userfile_parse(buf_str(&text), 1, err)))
        error_format_prefix(err, "%s", userfile_name(path));
    buf_free(&text);
    return value;
}
