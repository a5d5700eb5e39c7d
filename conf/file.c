/* dsd.conf. inih tells headings, comments and keys apart, but it cuts long lines, joins an indented line to the one
 * before and knows no quotes. So it sees only the start of each line, unindented, and values are taken from the whole
 * line. Unusual blanks, such as a no-break space or a form feed, count as spaces, except inside a path. */
#include "conf/settings.h"

#include <ini.h>
#include <libgen.h>
#include <string.h>

#include "base/file.h"
#include "base/map.h"
#include "base/utf8.h"

#define FILE_MAX_BYTES (1u << 20)
#define BLANKS " \t"

struct reader {
    struct config *config;
    enum ini_mode mode;
    const char *dir;
    const char *typed, *plain; /* the file, and its copy with a space for each byte of an unusual blank */
    char *rest;                /* of that copy */
    char *line;
    int line_number;
    struct map seen; /* key -> the number of its line, in the configuration's arena */
    struct error *err;
    int failed_line;
};

static char *with_plain_blanks(struct str text)
{
    char *plain = xstrdup(text.data);

    for (size_t i = 0; i < text.len; i++) {
        size_t len = utf8_blank_length((struct str){ text.data + i, text.len - i });

        if (len > 1)
            memset(plain + i, ' ', len);
        else if (strchr("\f\v", text.data[i])) /* inih takes these for an indent too */
            plain[i] = ' ';
    }
    return plain;
}

static char *next_line(char *out, int size, void *user)
{
    struct reader *r = user;
    char *end = r->rest + strcspn(r->rest, "\r\n");

    if (!*r->rest || r->failed_line)
        return NULL;
    r->line = r->rest + strspn(r->rest, BLANKS);
    r->line_number++;
    r->rest = end + (end[0] == '\r' && end[1] == '\n' ? 2 : end[0] != '\0');
    *end = '\0';
    snprintf(out, (size_t)size, "%.*s\n", size - 3, r->line);
    return out;
}

static bool is_comment_or_end(const char *text)
{
    return strchr(";#", text[strspn(text, BLANKS)]);
}

static bool cut_quoted(char *value, struct error *err)
{
    char *end = value;

    while ((end = strchr(end + 1, value[0])))
        if (is_comment_or_end(end + 1)) {
            *end = '\0';
            return true;
        }
    return error_set(err, ERR_INVALID, "the value must end with the quote that it starts with");
}

/* Where a comment starts, or the end. value[-1] is the `=` or a blank. */
static char *find_comment(char *value)
{
    char *mark = value;

    while (*(mark += strcspn(mark, ";#")) && !strchr(BLANKS, mark[-1]))
        mark++;
    return mark;
}

static bool may_continue_path(const char *comment)
{
    return comment[0] && (!strchr(BLANKS ";#", comment[1]) || strchr(comment, '/') || strcasestr(comment, ".gguf"));
}

static bool cut_bare(char *value, bool is_path, struct error *err)
{
    char *end = find_comment(value);

    if (strncmp(value, "\u2018", 3) >= 0 && strncmp(value, "\u201F", 3) <= 0)
        return error_set(err, ERR_INVALID, "the value starts with a curly quote: use \" or '");
    if (is_path && may_continue_path(end))
        return error_set(err, ERR_INVALID, "\"%s\" could be a comment or part of the path: put the path in quotes",
                         end);
    while (end > value && strchr(BLANKS, end[-1]))
        end--;
    *end = '\0';
    return true;
}

static bool claim_key(struct reader *r, const struct setting *setting)
{
    const int *earlier = map_get(&r->seen, str_of(setting->key));

    if (setting->offset == offsetof(struct config, paths.config))
        return error_set(r->err, ERR_INVALID, "works only as a flag");
    if (earlier)
        return error_set(r->err, ERR_INVALID, "already set on line %d", *earlier);
    map_put(&r->seen, str_of(setting->key), arena_copy(&r->config->paths.arena, &r->line_number, 1, sizeof(int)));
    return true;
}

static bool apply_line(struct reader *r, const char *key)
{
    const struct setting *setting = setting_find(str_of(key), r->err);

    if (!setting)
        return false;
    char *value = r->line + strcspn(r->line, "=:") + 1;
    value += strspn(value, BLANKS);
    bool is_quoted = *value == '"' || *value == '\'';
    bool is_path = setting->kind == SETTING_PATH || setting->kind == SETTING_MODEL;

    if (!claim_key(r, setting) || !(is_quoted ? cut_quoted(value, r->err) : cut_bare(value, is_path, r->err)))
        return error_prefix(r->err, "%s", setting->key);
    if (is_path)
        memcpy(value, r->typed + (value - r->plain), strlen(value));
    return setting_parse(r->config, setting, value + is_quoted, r->dir, r->err) ||
           error_prefix(r->err, "%s", setting->key);
}

static int on_key(void *user, const char *section, const char *key, const char *start_of_value)
{
    struct reader *r = user;

    (void)section, (void)start_of_value;
    if (!apply_line(r, key) && r->mode == INI_STRICT)
        r->failed_line = r->line_number;
    return !r->failed_line;
}

static bool apply_text(struct config *config, enum ini_mode mode, struct str text, struct error *err)
{
    char *path = xstrdup(config->paths.config), *plain = with_plain_blanks(text);
    struct reader r = { config, mode, dirname(path), text.data, plain, plain, .err = err };
    int bad_line = ini_parse_stream(next_line, &r, on_key, &r);
    map_free(&r.seen);
    free(plain);
    free(path);
    if (bad_line == 0 || mode == INI_TOLERANT)
        return true;
    if (bad_line != r.failed_line)
        error_format(err, ERR_INVALID, "expected \"key = value\", a [heading] or a comment");
    return error_prefix(err, "%s:%d", config->paths.config, bad_line);
}

bool settings_read_file(struct config *config, enum ini_mode mode, struct error *err)
{
    struct buf text = { 0 };
    bool ok = file_read(&text, config->paths.config, FILE_MAX_BYTES, err);

    if (ok && strlen(text.data) < text.len)
        ok = error_set(err, ERR_INVALID, "%s: holds NUL bytes, as UTF-16 does: save it as UTF-8", config->paths.config);
    ok = ok && apply_text(config, mode, buf_str(&text), err);
    buf_free(&text);
    return ok;
}
