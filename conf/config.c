/* Loads a configuration: the defaults, then dsd.conf, then the flags. */
#include "conf/config.h"

#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "conf/settings.h"

const struct action actions[] = {
    { "--check", NULL, "print the settings in force, and start nothing", CONFIG_CHECK },
    { "--help", "-h", "print this", CONFIG_HELP },
    { "--version", "-V", "print the version", CONFIG_VERSION },
    { 0 },
};

/* clang-format off */
const struct setting gateway_flags[] = {
    { "socket", SETTING_PATH, offsetof(struct config, paths.socket),
      .help = "the daemon's socket, instead of the one that dsctl would find" },
    { "token-file", SETTING_PATH, offsetof(struct config, paths.token_file),
      .help = "the token with which /health asks the daemon; other requests bring their own" },
    { "pid-file", SETTING_PATH, offsetof(struct config, gateway.pid_file),
      .help = "is locked while the gateway runs, and holds its pid and URL" },
    { "log-file", SETTING_PATH, offsetof(struct config, gateway.log_file),
      .help = "gets a copy of the log, up to max-log" },
    { 0 },
};

const struct setting plan_flags[] = {
    { "plan", SETTING_SWITCH, offsetof(struct config, plan.wanted), .group = "planning",
      .help = "print what goes where, and start nothing; with no model, for V4.1 in UD-IQ2_XXS" },
    { "json", SETTING_SWITCH, offsetof(struct config, plan.json),
      .help = "print the plan as one JSON object" },
    { "idle", SETTING_SWITCH, offsetof(struct config, plan.idle),
      .help = "plan as if nothing were using this machine's memory" },
    { "cards", SETTING_PHRASES, offsetof(struct config, plan.cards),
      .help = "plan for these cards: 5xA40, or 3060,16GiB@448 (in GB/s), or none" },
    { "link-gb-s", SETTING_REAL, offsetof(struct config, plan.link_gb_s), "auto", .min = 0.1, .max = 1e4,
      .help = "each card's link; PCIe 4 with sixteen lanes is 25" },
    { "ram", SETTING_SIZE, offsetof(struct config, plan.ram_bytes), "auto", .min = 0x1p20, .max = 0x1p50,
      .help = "plan for this much host memory" },
    { "ram-gb-s", SETTING_REAL, offsetof(struct config, plan.ram_gb_s), "auto", .min = 1, .max = 1e4,
      .help = "its bandwidth; auto is 90, as of two channels of DDR5" },
    { 0 },
};
/* clang-format on */

struct command_line {
    const char *program;
    const struct setting *own_flags; /* beside the settings; may be NULL */
    int n_args;
    char *const *args;
};

static enum config_action action_of(const char *arg)
{
    for (const struct action *a = actions; a->flag; a++)
        if (strcmp(arg, a->flag) == 0 || (a->alias && strcmp(arg, a->alias) == 0))
            return a->action;
    return CONFIG_RUN;
}

static bool is_flag(const char *arg)
{
    return strncmp(arg, "--", 2) == 0;
}

static const struct setting *find_flag(const struct command_line *line, struct str key, struct error *err)
{
    for (const struct setting *flag = line->own_flags; flag && flag->key; flag++)
        if (str_is(key, flag->key))
            return flag;
    return setting_find(key, err);
}

bool setting_takes_no_value(const struct setting *setting)
{
    return setting->kind == SETTING_SWITCH && !setting->preset;
}

/* Applies the flag at args[*at], and moves on to its value if that is the next argument. */
static bool apply_flag(struct config *config, const struct command_line *line, int *at, struct error *err)
{
    const char *arg = line->args[*at], *equals = strchrnul(arg, '='), *value = "";

    if (!is_flag(arg))
        return error_set(err, ERR_INVALID, "unexpected argument \"%s\"; see %s --help", arg, line->program);
    const struct setting *setting = find_flag(line, (struct str){ arg + 2, (size_t)(equals - arg) - 2 }, err);
    if (!setting)
        return false;
    if (*equals)
        value = equals + 1;
    else if (setting_takes_no_value(setting))
        value = "on";
    else if (*at + 1 < line->n_args && !is_flag(line->args[*at + 1]))
        value = line->args[++*at];
    return setting_parse(config, setting, value, NULL, err) || error_prefix(err, "--%s", setting->key);
}

static bool apply_flags(struct config *config, const struct command_line *line, struct error *err)
{
    for (int at = 0; at < line->n_args; at++)
        if (action_of(line->args[at]) == CONFIG_RUN && !apply_flag(config, line, &at, err))
            return false;
    return true;
}

/* A pulled name is told by being no file. */
static bool is_relative_path(const struct setting *setting, const char *value, const char *anchored)
{
    if (!setting || !*value || strchr("/~", *value))
        return false;
    return setting->kind == SETTING_PATH || (setting->kind == SETTING_MODEL && access(anchored, F_OK) == 0);
}

const char *config_anchor(struct arena *arena, const char *before, const char *arg, const char *dir)
{
    const char *flag = is_flag(arg) ? arg : before, *equals = strchrnul(flag, '=');
    const char *value = flag == arg ? equals + (*equals != 0) : arg;
    struct error ignored;

    if (!is_flag(flag) || (flag != arg && *equals))
        return arg;
    const struct setting *setting = setting_find((struct str){ flag + 2, (size_t)(equals - flag) - 2 }, &ignored);
    char *word = xasprintf("%.*s%s/%s", (int)(value - arg), arg, dir, value);
    const char *kept =
        is_relative_path(setting, value, word + (value - arg)) ? arena_str(arena, str_of(word)).data : arg;

    free(word);
    return kept;
}

static bool apply_presets(struct config *config, struct error *err)
{
    for (const struct setting *setting = settings; setting->key; setting++)
        if (setting->preset && !setting_parse(config, setting, setting->preset, NULL, err))
            return false;
    return true;
}

/* A link that leads nowhere is there, and a mistake. */
static bool is_absent(const char *path)
{
    return lstat(path, &(struct stat){ 0 }) != 0;
}

static bool apply_file(struct config *config, struct error *err)
{
    bool was_named = config->paths.config;

    if (!paths_find_config(&config->paths, err))
        return false;
    return (!was_named && is_absent(config->paths.config)) || settings_read_file(config, INI_STRICT, err);
}

/* Starts `config` afresh. True if the action needs no settings. */
static bool only_prints(struct config *config, const struct command_line *line)
{
    *config = (struct config){ 0 };
    for (int i = 0; i < line->n_args; i++)
        config->action = MAX(config->action, action_of(line->args[i]));
    return config->action == CONFIG_HELP || config->action == CONFIG_VERSION;
}

/* Flags say which file to read. The caller applies them again, so that they win over it. */
static bool apply_up_to_file(struct config *config, const struct command_line *line, struct error *err)
{
    return apply_presets(config, err) && apply_flags(config, line, err) && apply_file(config, err);
}

static bool note_plan(struct config *config, struct error *err)
{
    const struct plan_config *plan = &config->plan;

    if (plan->wanted)
        config->action = CONFIG_PLAN;
    else if (plan->json || plan->idle || plan->cards || plan->ram_bytes || plan->link_gb_s || plan->ram_gb_s)
        return error_set(err, ERR_INVALID, "--json, --idle, --cards, --link-gb-s, --ram and --ram-gb-s go with --plan");
    return true;
}

bool config_load(struct config *config, int n_args, char *const args[], struct error *err)
{
    const struct command_line line = { "dsd", plan_flags, n_args, args };

    if (only_prints(config, &line))
        return true;
    config->paths.for_daemon = true;
    return apply_up_to_file(config, &line, err) && apply_flags(config, &line, err) && note_plan(config, err) &&
           paths_complete(&config->paths, err);
}

bool config_load_gateway(struct config *config, int n_args, char *const args[], struct error *err)
{
    const struct command_line line = { "dsd-gateway", gateway_flags, n_args, args };

    if (only_prints(config, &line))
        return true;
    if (!apply_up_to_file(config, &line, err))
        return false;
    config->paths.socket = NULL; /* for a client, DSD_SOCKET goes before the file */
    return apply_flags(config, &line, err) && paths_find(&config->paths, err);
}

static bool differs(const struct config *a, const struct config *b, const struct setting *setting)
{
    struct buf in_a = { 0 }, in_b = { 0 };

    setting_format(&in_a, a, setting);
    setting_format(&in_b, b, setting);
    bool same = str_equal(buf_str(&in_a), buf_str(&in_b));
    buf_free(&in_a);
    buf_free(&in_b);
    return !same;
}

void config_adopt(struct config *config, const struct config *fresh, struct buf *applied, struct buf *postponed)
{
    bool switches_disk = !config->cache_disk_bytes != !fresh->cache_disk_bytes; /* the directory is read at the start */

    for (const struct setting *setting = settings; setting->key; setting++) {
        bool applies =
            setting->live && !(switches_disk && setting->offset == offsetof(struct config, cache_disk_bytes));

        if (!differs(config, fresh, setting))
            continue;
        buf_printf(applies ? applied : postponed, " %s", setting->key);
        if (applies)
            setting_copy(config, fresh, setting);
    }
}

void config_free(struct config *config)
{
    arena_free(&config->paths.arena);
}
