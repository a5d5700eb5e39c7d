/* One setting's value, from text and back. */
#include "conf/address.h"
#include "conf/settings.h"

#include <limits.h>
#include <math.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#define DIGITS "0123456789"
#define NAME_MAX_BYTES 32

struct parse {
    const struct setting *setting;
    const char *text, *base_dir;
    void *value;
    struct arena *arena;
};

static bool keep_text(const struct parse *p, struct str text)
{
    *(const char **)p->value = arena_str(p->arena, text).data;
    return true;
}

/* ---- Paths and names */

static bool parse_path(const struct parse *p, struct error *err)
{
    bool is_relative = p->text[0] != '/' && !paths_starts_at_home(p->text);

    if (paths_starts_at_home(p->text) && !paths_home())
        return error_set(err, ERR_INVALID, "there is no home directory for ~ to stand for");
    char *path = is_relative && p->base_dir ? xasprintf("%s/%s", p->base_dir, p->text) : paths_expand(p->text);
    bool fits = strlen(path) < PATH_MAX;
    keep_text(p, str_of(path));
    free(path);
    return fits || error_set(err, ERR_INVALID, "the path is longer than %d bytes", PATH_MAX - 1);
}

/* ORG/NAME looks like a relative path, so it counts as one only if that file exists. */
static bool parse_model(const struct parse *p, struct error *err)
{
    if (!parse_path(p, err))
        return false;
    if (p->text[0] != '~' && access(*(const char **)p->value, F_OK) != 0)
        keep_text(p, str_of(p->text));
    return true;
}

static bool parse_name(const struct parse *p, struct error *err)
{
    size_t len = strspn(p->text, DIGITS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ._-");

    if (p->text[len] || len > NAME_MAX_BYTES)
        return error_set(err, ERR_INVALID, "\"%s\" must be at most %d letters, digits, dots, dashes and underscores",
                         p->text, NAME_MAX_BYTES);
    return keep_text(p, str_of(p->text));
}

static bool parse_address(const struct parse *p, struct error *err)
{
    union tcp_address address;

    return address_of_tcp(&address, p->text, err) && keep_text(p, str_of(p->text));
}

/* ---- Words */

static bool parse_list(const struct parse *p, struct error *err)
{
    struct buf list = { 0 };

    (void)err;
    for (const char *at = p->text; *(at += strspn(at, LIST_SEPARATORS)); at += strcspn(at, LIST_SEPARATORS))
        buf_printf(&list, "%s%.*s", list.len ? "," : "", (int)strcspn(at, LIST_SEPARATORS), at);
    keep_text(p, strcasecmp(p->text, "none") == 0 ? STR("") : buf_str(&list));
    buf_free(&list);
    return true;
}

static bool parse_phrases(const struct parse *p, struct error *err)
{
    (void)err;
    return keep_text(p, str_of(p->text));
}

/* The word of "a|b|c" that `text` spells, or the absent string. */
static struct str find_word(const char *words, const char *text)
{
    for (size_t len; *words; words += len + (words[len] == '|')) {
        len = strcspn(words, "|");
        if (strlen(text) == len && strncasecmp(words, text, len) == 0)
            return (struct str){ words, len };
    }
    return (struct str){ 0 };
}

static bool in_range(const struct setting *setting, double number)
{
    return number >= setting->min && number <= setting->max;
}

static bool parse_choice(const struct parse *p, struct error *err)
{
    const struct setting *setting = p->setting;
    struct str word = find_word(setting->choices, p->text);

    if (word.data)
        return keep_text(p, word);
    if (!setting->max)
        return error_set(err, ERR_INVALID, "\"%s\" is not %s", p->text, setting->choices);
    if (p->text[strspn(p->text, DIGITS)] || !in_range(setting, strtod(p->text, NULL)))
        return error_set(err, ERR_INVALID, "\"%s\" is not %s, or %g to %g", p->text, setting->choices, setting->min,
                         setting->max);
    return keep_text(p, str_of(p->text + strspn(p->text, "0")));
}

static bool parse_switch(const struct parse *p, struct error *err)
{
    bool on = find_word("on|true|yes|1", p->text).data;

    *(bool *)p->value = on;
    return on || find_word("off|false|no|0", p->text).data ||
           error_set(err, ERR_INVALID, "\"%s\" is not on|off", p->text);
}

/* ---- Numbers */

static const struct unit {
    const char *names;
    double factor;
    bool counts; /* also serves for things other than bytes */
} units[] = {
    { "k", 0x1p10, true }, { "m", 0x1p20, true },    { "g|gib", 0x1p30, false }, { "t|tib", 0x1p40, false },
    { "b", 1, false },     { "kib", 0x1p10, false }, { "mib", 0x1p20, false },   { "kb", 1e3, false },
    { "mb", 1e6, false },  { "gb", 1e9, false },     { "tb", 1e12, false },
};

/* NaN if a setting of this kind takes no such unit. */
static double unit_factor(enum setting_kind kind, const char *name)
{
    for (const struct unit *unit = units; unit < units + COUNT(units); unit++)
        if (find_word(unit->names, name).data && (kind == SETTING_SIZE || (kind == SETTING_COUNT && unit->counts)))
            return unit->factor;
    return *name ? NAN : 1;
}

static void format_number(struct buf *out, enum setting_kind kind, double number)
{
    static const char *const names[] = { "", "KiB", "MiB", "GiB", "TiB" };
    size_t unit = 0;

    for (; kind == SETTING_SIZE && number && fmod(number, 1024) == 0 && unit + 1 < COUNT(names); unit++)
        number /= 1024;
    buf_printf(out, "%.*g%s", kind == SETTING_REAL ? 15 : 17, number, names[unit]);
}

static bool refuse_number(const struct parse *p, struct error *err)
{
    const struct setting *setting = p->setting;
    struct buf wanted = { 0 };

    if (setting->min < setting->max) {
        buf_printf(&wanted, "a %s from ",
                   setting->kind == SETTING_SIZE   ? "size"
                   : setting->kind == SETTING_REAL ? "number"
                                                   : "whole number");
        format_number(&wanted, setting->kind, setting->min);
        buf_puts(&wanted, " to ");
    }
    format_number(&wanted, setting->kind, setting->max);
    error_format(err, ERR_INVALID, "\"%s\" is not %s", p->text, wanted.data);
    buf_free(&wanted);
    return false;
}

static bool may_be_auto(const struct setting *setting)
{
    return strcmp(setting->preset, "auto") == 0;
}

static bool parse_number(const struct parse *p, struct error *err)
{
    const struct setting *setting = p->setting;
    double number = setting->automatic;

    if (!may_be_auto(setting) || strcasecmp(p->text, "auto") != 0) {
        char *unit;

        number = strtod(p->text, &unit);
        number *= unit_factor(setting->kind, unit + strspn(unit, " "));
        if (setting->kind == SETTING_SIZE && number > 1)
            number = floor(number);
        if (unit == p->text || !in_range(setting, number) || (setting->kind != SETTING_REAL && number != floor(number)))
            return refuse_number(p, err);
    }
    if (setting->kind == SETTING_REAL)
        *(double *)p->value = number;
    else
        *(int64_t *)p->value = (int64_t)number;
    return true;
}

static bool parse_numbers(const struct parse *p, struct error *err)
{
    struct number_list *list = p->value;

    list->n = 0;
    if (strcasecmp(p->text, "auto") == 0)
        return true;
    for (const char *at = p->text; *(at += strspn(at, LIST_SEPARATORS)) || !list->n; at += strspn(at, DIGITS)) {
        size_t len = strcspn(at, LIST_SEPARATORS);

        if (!len || len != strspn(at, DIGITS) || !in_range(p->setting, strtod(at, NULL)))
            return error_set(err, ERR_INVALID, "\"%s\" is not a list of whole numbers from %g to %g, such as 0,2,3",
                             p->text, p->setting->min, p->setting->max);
        if (list->n == CONFIG_MAX_NUMBERS)
            return error_set(err, ERR_INVALID, "the list has more than %d numbers", CONFIG_MAX_NUMBERS);
        list->values[list->n++] = (int)strtod(at, NULL);
    }
    return true;
}

static void format_numbers(struct buf *out, const struct number_list *list)
{
    for (int i = 0; i < list->n; i++)
        buf_printf(out, "%s%d", i ? "," : "", list->values[i]);
    buf_puts(out, list->n ? "" : "auto");
}

static bool (*const parsers[])(const struct parse *p, struct error *err) = {
    [SETTING_PATH] = parse_path,       [SETTING_MODEL] = parse_model,   [SETTING_NAME] = parse_name,
    [SETTING_CHOICE] = parse_choice,   [SETTING_SWITCH] = parse_switch, [SETTING_INT] = parse_number,
    [SETTING_COUNT] = parse_number,    [SETTING_SIZE] = parse_number,   [SETTING_REAL] = parse_number,
    [SETTING_ADDRESS] = parse_address, [SETTING_LIST] = parse_list,     [SETTING_NUMBERS] = parse_numbers,
    [SETTING_PHRASES] = parse_phrases,
};

bool setting_parse(struct config *config, const struct setting *setting, const char *text, const char *base_dir,
                   struct error *err)
{
    struct parse p = { setting, text, base_dir, (char *)config + setting->offset, &config->paths.arena };

    if (!*text)
        return error_set(err, ERR_INVALID, "needs a value");
    return parsers[setting->kind](&p, err);
}

void setting_copy(struct config *to, const struct config *from, const struct setting *setting)
{
    const struct parse p = { setting, .value = (char *)to + setting->offset, .arena = &to->paths.arena };
    const void *value = (const char *)from + setting->offset;

    if (parsers[setting->kind] == parse_number)
        memcpy(p.value, value, setting->kind == SETTING_REAL ? sizeof(double) : sizeof(int64_t));
    else if (setting->kind == SETTING_NUMBERS)
        memcpy(p.value, value, sizeof(struct number_list));
    else if (setting->kind == SETTING_SWITCH)
        memcpy(p.value, value, sizeof(bool));
    else
        keep_text(&p, str_of(*(const char *const *)value));
}

bool setting_format(struct buf *out, const struct config *config, const struct setting *setting)
{
    const void *value = (const char *)config + setting->offset;

    if (parsers[setting->kind] == parse_number) {
        double number = setting->kind == SETTING_REAL ? *(const double *)value : (double)*(const int64_t *)value;

        if (may_be_auto(setting) && number == setting->automatic)
            buf_puts(out, "auto");
        else
            format_number(out, setting->kind, number);
        return true;
    }
    if (setting->kind == SETTING_NUMBERS) {
        format_numbers(out, value);
        return true;
    }
    const char *text = setting->kind != SETTING_SWITCH ? *(const char *const *)value
                       : *(const bool *)value          ? "on"
                                                       : "off";
    if (setting->kind == SETTING_LIST && text && !*text)
        text = "none";
    if (text) {
        const char *quote = !strpbrk(text, " \t;#\"'") ? "" : strchr(text, '"') ? "'" : "\"";

        buf_printf(out, "%s%s%s", quote, text, quote);
    }
    return text;
}
