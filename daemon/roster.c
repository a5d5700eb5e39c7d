#include "daemon/roster.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "conf/token_file.h"
#include "daemon/words.h"

#define MAGIC "dsd-tokens"
#define VERSION "1"
#define TOKEN_FIELDS 6

const char *const scope_words[] = { "read", "use", "admin", NULL };

bool label_read(struct label *label, struct str text, const char *what, struct error *err)
{
    bool ok = text.len && text.len <= ROSTER_NAME_MAX && isalnum((unsigned char)text.data[0]);

    for (size_t i = 0; ok && i < text.len; i++)
        ok = isalnum((unsigned char)text.data[i]) || (text.data[i] && strchr("._-@:", text.data[i]));
    snprintf(label->text, sizeof label->text, "%.*s", STR_ARG(text));
    return ok || error_set(err, ERR_INVALID, "%s must be at most %d letters, digits and ._-@:, and start with no mark",
                           what, ROSTER_NAME_MAX);
}

bool label_is(const struct label *label, const char *text)
{
    return strcmp(label->text, text) == 0;
}

bool scope_read(enum scope *scope, struct str word, struct error *err)
{
    *scope = (enum scope)(SCOPE_READ + word_index(scope_words, word));
    return *scope != SCOPE_NONE || error_set(err, ERR_INVALID, "the scope must be read, use or admin");
}

const char *scope_word(enum scope scope)
{
    return scope_words[scope - SCOPE_READ];
}

/* ---- Rows */

const struct named_token *roster_match(const struct roster *roster, const struct token *token)
{
    const struct named_token *found = NULL;

    for (size_t i = 0; i < roster->n_tokens; i++)
        if (token_equal(&roster->tokens[i].token, token))
            found = &roster->tokens[i];
    return found;
}

const struct named_token *roster_find(const struct roster *roster, const char *name)
{
    for (size_t i = 0; i < roster->n_tokens; i++)
        if (label_is(&roster->tokens[i].name, name))
            return &roster->tokens[i];
    return NULL;
}

static size_t place_of(const struct roster *roster, const char *owner)
{
    size_t i = 0;

    while (i < roster->n_members && !label_is(&roster->members[i].owner, owner))
        i++;
    return i;
}

const char *roster_group(const struct roster *roster, const char *owner)
{
    size_t i = place_of(roster, owner);

    return i < roster->n_members ? roster->members[i].group.text : NULL;
}

static bool has_room(size_t n, const char *what, struct error *err)
{
    return n < ROSTER_MAX_ROWS || error_set(err, ERR_TOO_LARGE, "there is a limit of %d %s", ROSTER_MAX_ROWS, what);
}

bool roster_add(struct roster *roster, const struct named_token *row, struct error *err)
{
    if (label_is(&row->name, FIRST_TOKEN) || roster_find(roster, row->name.text))
        return error_set(err, ERR_INVALID, "there is already a token named %s", row->name.text);
    if (!has_room(roster->n_tokens, "tokens", err))
        return false;
    roster->tokens = xreallocarray(roster->tokens, roster->n_tokens + 1, sizeof *row);
    roster->tokens[roster->n_tokens++] = *row;
    return true;
}

void roster_remove(struct roster *roster, const struct named_token *row)
{
    size_t i = (size_t)(row - roster->tokens);

    memmove(&roster->tokens[i], &roster->tokens[i + 1], (--roster->n_tokens - i) * sizeof *row);
}

bool roster_join(struct roster *roster, const struct member *member, struct error *err)
{
    size_t i = place_of(roster, member->owner.text);

    if (i < roster->n_members)
        roster->members[i] = roster->members[--roster->n_members];
    if (!member->group.text[0])
        return true;
    if (!has_room(roster->n_members, "members of cache groups", err))
        return false;
    roster->members = xreallocarray(roster->members, roster->n_members + 1, sizeof *member);
    roster->members[roster->n_members++] = *member;
    return true;
}

void roster_free(struct roster *roster)
{
    free(roster->tokens);
    free(roster->members);
    *roster = (struct roster){ 0 };
}

/* ---- Text */

void roster_spell(struct buf *out, const struct roster *roster)
{
    char hex[2 * sizeof(struct token) + 1];

    buf_puts(out, MAGIC " " VERSION "\n");
    for (size_t i = 0; i < roster->n_tokens; i++) {
        const struct named_token *row = &roster->tokens[i];

        buf_printf(out, "token %s %s %s %" PRId64 " %s\n", row->name.text, row->owner.text, scope_word(row->scope),
                   row->created_ms, sodium_bin2hex(hex, sizeof hex, row->token.hash, sizeof row->token.hash));
    }
    for (size_t i = 0; i < roster->n_members; i++)
        buf_printf(out, "member %s %s\n", roster->members[i].owner.text, roster->members[i].group.text);
}

struct fields {
    struct str at[TOKEN_FIELDS + 1];
    size_t n;
};

/* Takes the next line from *rest. */
static struct fields take_fields(struct str *rest)
{
    const char *at = rest->data, *end = memchr(at, '\n', rest->len);
    struct fields fields = { 0 };

    end = end ? end + 1 : at + rest->len;
    *rest = (struct str){ end, rest->len - (size_t)(end - at) };
    for (const char *start = at; at < end && fields.n < COUNT(fields.at); start = at) {
        while (at < end && !isspace((unsigned char)*at++))
            continue;
        fields.at[fields.n] = token_file_trim((struct str){ start, (size_t)(at - start) });
        fields.n += fields.at[fields.n].len > 0;
    }
    return fields;
}

static bool read_time(int64_t *ms, struct str digits)
{
    bool ok = digits.len < 19;

    for (size_t i = 0; ok && i < digits.len; i++) {
        ok = isdigit((unsigned char)digits.data[i]);
        *ms = *ms * 10 + (digits.data[i] - '0');
    }
    return ok;
}

static bool parse_token(struct roster *roster, const struct str at[], struct error *err)
{
    struct named_token row = { 0 };

    if (!read_time(&row.created_ms, at[4]) || at[5].len != 2 * sizeof row.token.hash ||
        sodium_hex2bin(row.token.hash, sizeof row.token.hash, at[5].data, at[5].len, NULL, NULL, NULL) != 0)
        return error_set(err, ERR_INVALID, "the token's time or hash is damaged");
    return label_read(&row.name, at[1], "the name", err) && label_read(&row.owner, at[2], "the owner", err) &&
           scope_read(&row.scope, at[3], err) && roster_add(roster, &row, err);
}

static bool parse_row(struct roster *roster, const struct fields *f, struct error *err)
{
    struct member member;

    if (f->n == TOKEN_FIELDS && str_is(f->at[0], "token"))
        return parse_token(roster, f->at, err);
    if (f->n == 3 && str_is(f->at[0], "member"))
        return label_read(&member.owner, f->at[1], "the owner", err) &&
               label_read(&member.group, f->at[2], "the group", err) && roster_join(roster, &member, err);
    return f->n == 0 || error_set(err, ERR_INVALID, "expected a token or a member");
}

bool roster_parse(struct roster *roster, struct str text, struct error *err)
{
    struct fields fields = take_fields(&text);

    if (fields.n != 2 || !str_is(fields.at[0], MAGIC))
        return error_set(err, ERR_INVALID, "it does not start with \"" MAGIC " " VERSION "\"");
    if (!str_is(fields.at[1], VERSION))
        return error_set(err, ERR_INVALID, "its format is not " VERSION ": a newer dsd wrote it");
    for (int line = 2; text.len; line++) {
        fields = take_fields(&text);
        if (!parse_row(roster, &fields, err))
            return error_prefix(err, "line %d", line);
    }
    return true;
}
