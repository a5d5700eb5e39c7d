/* dsctl logs: the end of the daemon's log. */
#include <ctype.h>
#include <string.h>

#include "client/dsctl/command.h"
#include "client/dsctl/interrupt.h"
#include "client/dsctl/link.h"
#include "client/dsctl/logfile.h"
#include "client/dsctl/report.h"
#include "client/dsctl/term.h"

#define DEFAULT_LINES 100

static const struct option_row logs_options[] = {
    { "follow", OPTION_FLAG, .help = "go on showing new lines", .letter = 'f' },
    { "lines", OPTION_INTEGER, "N", "how many to start with (100)", 'n', .max = INT32_MAX },
    { "state-dir", OPTION_TEXT, "DIR", .help = "if the daemon was given this flag" },
    { "json", OPTION_FLAG, .help = "print each line as a JSON object" },
    { 0 },
};

static void show_line(struct str line)
{
    term_write(stdout, line);
}

/* Takes a word, or a string in quotes, from the start of *rest. */
static json_object *take_value(const char **rest, bool may_be_number)
{
    bool quoted = **rest == '"';
    const char *at = *rest + quoted;
    struct buf text = { 0 };
    char *end;

    for (; *at && *at != (quoted ? '"' : ' '); at++) {
        at += at[0] == '\\' && (at[1] == '"' || at[1] == '\\');
        buf_add(&text, at, 1);
    }
    *rest = at + strspn(at, "\" ");
    struct str word = buf_str(&text);
    double number = strtod(word.data, &end);
    bool numeric = may_be_number && !quoted && isdigit((unsigned char)word.data[0]) && !*end;
    json_object *value = numeric ? json_object_new_double_s(number, word.data) : json_new_repaired(word);
    buf_free(&text);
    return value;
}

/* A line is a time and then either a job's key=value fields or a message. */
static void show_json(struct str line)
{
    json_object *entry = json_object_new_object();
    char *text = xasprintf("%.*s", (int)line.len - 1, line.data);
    const char *rest = text;

    if (isdigit((unsigned char)*rest))
        json_set(entry, "time", take_value(&rest, false));
    if (strncmp(rest, "job=", 4) != 0)
        json_set_text(entry, "message", rest);
    else
        for (char *equals; (equals = strchr(rest, '='));) {
            const char *key = rest;

            *equals = '\0';
            rest = equals + 1;
            json_set(entry, key, take_value(&rest, strcmp(key, "owner") != 0));
        }
    report_print_json(entry);
    json_object_put(entry);
    free(text);
}

static bool show_log(struct logfile *log, const struct args *args, struct error *err)
{
    bool found = logfile_show_end(log, (size_t)args_integer(args, "lines", DEFAULT_LINES), err);

    if (!args_flag(args, "follow") || (!found && err->code != ERR_NOT_FOUND))
        return found;
    if (!found)
        term_notice("waiting for %s", log->paths->log_file);
    interrupt_catch(true);
    while (interrupt_wait(NULL, LINK_POLL_MS, err))
        logfile_show_new(log);
    return false;
}

static bool logs(struct invocation *in, struct error *err)
{
    struct paths paths;
    struct logfile log = { .paths = &paths, .show = args_flag(&in->args, "json") ? show_json : show_line };
    bool ok = link_paths(&paths, &in->args, err) && show_log(&log, &in->args, err);

    logfile_close(&log);
    arena_free(&paths.arena);
    return ok;
}

const struct command cmd_logs = {
    .name = "logs",
    .summary = "show the end of the daemon's log",
    .details = "Shows the end of the daemon's log, which has a line for each job and none of its text. The daemon "
               "need not be running.",
    .options = { logs_options },
    .run = logs,
};
