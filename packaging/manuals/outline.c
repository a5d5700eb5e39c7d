#include "packaging/manuals/outline.h"

#include <string.h>

#include "client/dsctl/command.h"
#include "conf/settings.h"

struct builder {
    struct arena *arena;
    struct topic **topics;  /* where the next goes */
    struct entry **entries; /* likewise */
};

static void add_topic(struct builder *b, struct topic topic)
{
    *b->topics = arena_copy(b->arena, &topic, 1, sizeof topic);
    b->entries = &(*b->topics)->entries;
    b->topics = &(*b->topics)->next;
}

static void add_entry(struct builder *b, struct entry entry)
{
    *b->entries = arena_copy(b->arena, &entry, 1, sizeof entry);
    b->entries = &(*b->entries)->next;
}

static const char *words_of(struct arena *arena, const struct setting *setting)
{
    const char *choices = setting->kind == SETTING_SWITCH ? "on|off" : setting->choices;
    char *words = choices ? arena_copy(arena, choices, strlen(choices) + 1, 1) : NULL;

    for (char *bar = words; bar && (bar = strchr(bar, '|'));)
        *bar = ' ';
    return words;
}

static void add_setting(struct builder *b, const struct setting *setting, bool is_key)
{
    struct buf value = { 0 };

    if (setting_takes_no_value(setting)) {
        add_entry(b, (struct entry){ setting->key, .help = setting->help });
        return;
    }
    setting_describe(&value, setting);
    add_entry(b, (struct entry){
                     setting->key,
                     .value = arena_str(b->arena, buf_str(&value)).data,
                     .words = words_of(b->arena, setting),
                     .takes_path = setting->kind == SETTING_PATH || setting->kind == SETTING_MODEL,
                     .help = setting->help,
                     .setting = is_key ? setting : NULL,
                 });
    buf_free(&value);
}

static void add_server(struct builder *b, const char *program, const struct setting *own_flags)
{
    bool is_gateway = own_flags == gateway_flags;

    add_topic(b, (struct topic){ .program = program });
    for (const struct action *a = actions; a->flag; a++)
        add_entry(b, (struct entry){ a->flag + 2, a->alias ? a->alias[1] : 0, .help = a->help });
    for (; own_flags->key; own_flags++)
        add_setting(b, own_flags, false);
    for (const struct setting *setting = settings; setting->key; setting++)
        if (!is_gateway || setting_concerns_gateway(setting))
            add_setting(b, setting, setting->offset != offsetof(struct config, paths.config));
}

static void add_options(struct builder *b, const struct option_row *row)
{
    for (; row && row->name; row++) {
        struct str value = str_of(row->value);

        add_entry(b,
                  (struct entry){ row->name, row->letter, row->type == OPTION_TOGGLE, row->value,
                                  .takes_path = str_is(value, "FILE") || str_is(value, "PATH") || str_is(value, "DIR"),
                                  .help = row->help });
    }
}

struct topic *outline_read(struct arena *arena)
{
    struct topic *first;
    struct builder b = { arena, &first, NULL };

    add_server(&b, "dsd", plan_flags);
    add_server(&b, "dsd-gateway", gateway_flags);
    add_topic(&b, (struct topic){ .program = "dsctl" });
    add_options(&b, global_options);
    for (const struct command *const *c = commands; *c; c++) {
        add_topic(&b, (struct topic){ "dsctl", *c, .passes_flags = (*c)->mode == OPTIONS_PASS_UNKNOWN });
        for (size_t i = 0; i < COUNT((*c)->options); i++)
            add_options(&b, (*c)->options[i]);
    }
    return first;
}

const struct topic *outline_program(const struct topic *outline, const char *program)
{
    while (outline && strcmp(outline->program, program) != 0)
        outline = outline->next;
    return outline;
}
