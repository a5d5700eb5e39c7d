/* The table of settings as text: --help, and the dsd.conf that --check prints. */
#include "conf/settings.h"

void setting_describe(struct buf *out, const struct setting *setting)
{
    static const char *const placeholders[] = {
        [SETTING_PATH] = "PATH",     [SETTING_MODEL] = "MODEL", [SETTING_NAME] = "NAME",
        [SETTING_SWITCH] = "on|off", [SETTING_INT] = "N",       [SETTING_COUNT] = "N",
        [SETTING_SIZE] = "SIZE",     [SETTING_REAL] = "X",      [SETTING_ADDRESS] = "ADDRESS:PORT",
        [SETTING_LIST] = "A,B",      [SETTING_NUMBERS] = "N,N", [SETTING_PHRASES] = "A,B",
    };

    buf_puts(out, setting->choices                  ? setting->choices
                  : setting_takes_no_value(setting) ? ""
                                                    : placeholders[setting->kind]);
    if (setting->choices && setting->max)
        buf_printf(out, "|%g-%g", setting->min, setting->max);
}

static void print_setting_help(const struct setting *setting, FILE *out)
{
    struct buf values = { 0 };

    if (setting->group)
        fprintf(out, "\n%s:\n", setting->group);
    setting_describe(&values, setting);
    fprintf(out, "  --%s%s%s", setting->key, values.len ? " " : "", values.data);
    buf_free(&values);
    if (setting->preset)
        fprintf(out, "  (%s)", setting->preset);
    fprintf(out, "\n      %s\n", setting->help);
}

static void print_actions(FILE *out)
{
    for (const struct action *a = actions; a->flag; a++)
        fprintf(out, "  %-11s%s\n", a->flag, a->help);
}

void config_print_help(FILE *out)
{
    fputs("usage: dsd --model MODEL [--KEY VALUE]...\n\n"
          "Serves one model on a Unix socket. Each setting is also a key in dsd.conf;\n"
          "flags win. Defaults are in parentheses.\n\n",
          out);
    print_actions(out);
    for (const struct setting *setting = settings; setting->key; setting++)
        print_setting_help(setting, out);
    for (const struct setting *flag = plan_flags; flag->key; flag++)
        print_setting_help(flag, out);
}

bool setting_concerns_gateway(const struct setting *setting)
{
    size_t at = setting->offset, gateway = offsetof(struct config, gateway);

    return (at >= gateway && at < gateway + sizeof(struct gateway_config)) ||
           at == offsetof(struct config, paths.config) || at == offsetof(struct config, paths.instance);
}

void config_print_gateway_help(FILE *out)
{
    fputs("usage: dsd-gateway [--listen ADDRESS:PORT] [--KEY VALUE]...\n\n"
          "Serves dsd's model over HTTP, in the APIs of OpenAI, Anthropic and llama-server.\n"
          "The API key is a dsd token. It reads dsd.conf; flags win. Defaults are in parentheses.\n\n",
          out);
    print_actions(out);
    for (const struct setting *flag = gateway_flags; flag->key; flag++)
        print_setting_help(flag, out);
    for (const struct setting *setting = settings; setting->key; setting++)
        if (setting_concerns_gateway(setting))
            print_setting_help(setting, out);
}

void config_print(const struct config *config, FILE *out)
{
    for (const struct setting *setting = settings; setting->key; setting++) {
        bool is_flag_only = setting->offset == offsetof(struct config, paths.config);
        struct buf value = { 0 };

        if (setting->group)
            fprintf(out, "%s[%s]\n", setting == settings ? "" : "\n", setting->group);
        if (setting_format(&value, config, setting))
            fprintf(out, "%s%s = %s\n", is_flag_only ? "# " : "", setting->key, value.data);
        buf_free(&value);
    }
}
