#include "client/dsctl/option.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/alloc.h"
#include "client/dsctl/term.h"

#define HELP_INDENT 28

/* As in "-n5". Text cannot follow a letter so, or a mistyped "-stop" would be taken for "-s top". */
static bool has_attached_number(const struct option_row *row, struct str spelling)
{
    return spelling.len > 2 && spelling.data[1] == row->letter && strchr("0123456789.", spelling.data[2]) &&
           (row->type == OPTION_INTEGER || row->type == OPTION_NUMBER);
}

/* `spelling` is a word up to its "=". */
static bool spells(struct option_use *use, const struct option_row *row, struct str spelling)
{
    *use = (struct option_use){ .row = row, .integer = 1 };
    if (has_attached_number(row, spelling)) {
        use->text = spelling.data + 2;
        return true;
    }
    if (spelling.data[1] != '-')
        return spelling.len == 2 && spelling.data[1] == row->letter;
    if (row->type == OPTION_TOGGLE && strncmp(spelling.data, "--no-", 5) == 0)
        use->integer = 0;
    size_t skipped = use->integer ? 2 : 5;
    return str_is((struct str){ spelling.data + skipped, spelling.len - skipped }, row->name);
}

static bool look_up(struct option_use *use, const struct option_row *const tables[], struct str spelling)
{
    for (; *tables; tables++)
        for (const struct option_row *row = *tables; row->name; row++)
            if (spells(use, row, spelling))
                return true;
    return false;
}

static bool read_integer(struct option_use *use, struct error *err)
{
    const struct option_row *row = use->row;
    char *end;

    errno = 0;
    use->integer = strtoll(use->text, &end, 10);
    if (errno || end == use->text || *end)
        return error_set(err, ERR_INVALID, "--%s takes a whole number, not \"%s\"", row->name, use->text);
    if ((row->min || row->max) && (use->integer < row->min || use->integer > row->max))
        return error_set(err, ERR_INVALID, "--%s takes %" PRId64 " to %" PRId64 ", not %s", row->name, row->min,
                         row->max, use->text);
    return true;
}

static bool read_number(struct option_use *use, struct error *err)
{
    char *end;

    use->number = strtod(use->text, &end);
    if (end == use->text || *end || !isfinite(use->number))
        return error_set(err, ERR_INVALID, "--%s takes a number such as 0.5, not \"%s\"", use->row->name, use->text);
    return true;
}

/* words[*at] spells the option. Advances *at if the value is the next word. */
static bool read_value(struct option_use *use, const char *const words[], size_t n_words, size_t *at, struct error *err)
{
    const struct option_row *row = use->row;
    const char *equals = strchr(words[*at], '=');

    if (row->type == OPTION_FLAG || row->type == OPTION_TOGGLE)
        return !equals || error_set(err, ERR_INVALID, "--%s takes no value", row->name);
    if (!use->text && !equals && *at + 1 == n_words)
        return error_set(err, ERR_INVALID, "--%s needs a value: %s", row->name, row->value);
    if (!use->text)
        use->text = equals ? equals + 1 : words[++*at];
    if (row->type == OPTION_INTEGER)
        return read_integer(use, err);
    return row->type != OPTION_NUMBER || read_number(use, err);
}

bool args_parse(struct args *args, const struct option_row *const tables[], enum option_mode mode,
                const char *const words[], size_t n_words, struct error *err)
{
    bool options_ended = false;

    args->uses = xreallocarray(args->uses, args->n_uses + n_words + 1, sizeof *args->uses);
    args->operands = xreallocarray(args->operands, args->n_operands + n_words + 1, sizeof *args->operands);
    for (size_t at = 0; at < n_words; at++) {
        const char *word = words[at];
        struct str spelling = { word, strcspn(word, "=") };
        bool is_option = !options_ended && word[0] == '-' && word[1] && strcspn(word, " \n") >= spelling.len;

        if (is_option && strcmp(word, "--") == 0) {
            options_ended = true;
        } else if (is_option && look_up(&args->uses[args->n_uses], tables, spelling)) {
            if (!read_value(&args->uses[args->n_uses++], words, n_words, &at, err))
                return false;
        } else if (is_option && mode != OPTIONS_PASS_UNKNOWN) {
            return error_set(err, ERR_INVALID, "unknown option %.*s", STR_ARG(spelling));
        } else {
            args->operands[args->n_operands++] = word;
            options_ended |= mode == OPTIONS_LEADING;
        }
    }
    return true;
}

void args_free(struct args *args)
{
    free(args->uses);
    free(args->operands);
}

const struct option_use *args_find(const struct args *args, const char *name)
{
    for (size_t i = args->n_uses; i-- > 0;)
        if (strcmp(args->uses[i].row->name, name) == 0)
            return &args->uses[i];
    return NULL;
}

bool args_flag(const struct args *args, const char *name)
{
    return args_integer(args, name, 0) != 0;
}

const char *args_text(const struct args *args, const char *name)
{
    const struct option_use *use = args_find(args, name);

    return use ? use->text : NULL;
}

int64_t args_integer(const struct args *args, const char *name, int64_t absent)
{
    const struct option_use *use = args_find(args, name);

    return use ? use->integer : absent;
}

void option_help(struct buf *out, const struct option_row *table)
{
    for (const struct option_row *row = table; row->name; row++) {
        size_t start = out->len;

        buf_puts(out, "  ");
        if (row->letter)
            buf_printf(out, "-%c, ", row->letter);
        buf_printf(out, "--%s%s %s", row->type == OPTION_TOGGLE ? "[no-]" : "", row->name,
                   row->value ? row->value : "");
        term_wrap(out, row->help, (int)(out->len - start), HELP_INDENT);
    }
}
