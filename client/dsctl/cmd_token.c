/* dsctl token: give others access, and take it away. */
#include <string.h>
#include <sys/stat.h>

#include "client/dsctl/command.h"
#include "client/dsctl/link.h"
#include "client/dsctl/report.h"
#include "client/dsctl/table.h"
#include "client/dsctl/term.h"

/* ---- create */

static const struct option_row create_options[] = {
    { "scope", OPTION_TEXT, "SCOPE", .help = "read, use (the default) or admin; each includes those before it" },
    { "owner", OPTION_TEXT, "OWNER", .help = "whose jobs and checkpoints it has; by default an owner called NAME" },
    { 0 },
};

static void print_created(json_object *result)
{
    term_printf(stdout, "%s\n", json_text(result, "token"));
    term_notice("created %s (owner %s, scope %s); this is the only time that it is shown", json_text(result, "name"),
                json_text(result, "owner"), json_text(result, "scope"));
}

/* The shell makes the file of `> FILE` by the umask, which usually lets every user read it. */
static void make_output_private(void)
{
    struct stat status;

    if (fstat(fileno(stdout), &status) == 0 && S_ISREG(status.st_mode) && status.st_size == 0 &&
        fchmod(fileno(stdout), status.st_mode & S_IRWXU) != 0)
        term_notice("cannot make the output's file private: others may be able to read the token");
}

static bool create(struct invocation *in, struct error *err)
{
    const struct args *args = &in->args;

    make_output_private();
    return report_call("token.create",
                       OBJECT({ "name", J(args->operands[0]) }, { "scope", J(args_text(args, "scope")) },
                              { "owner", J(args_text(args, "owner")) }),
                       args, print_created, err);
}

const struct command cmd_token_create = {
    .name = "token create",
    .operands = "NAME",
    .min_operands = 1,
    .max_operands = 1,
    .summary = "make a token for another person or tool",
    .details = "Makes a token and prints it, once: the daemon keeps only its hash. Its holder puts it in a file for "
               "--token-file, or gives it to the gateway as the API key. An empty file that takes the output is "
               "made private.",
    .options = { create_options, json_option },
    .run = create,
};

/* ---- list */

static const struct column token_columns[] = {
    { "NAME", .path = "name" },   { "OWNER", .path = "owner" },
    { "SCOPE", .path = "scope" }, { "AGE", "age_ms", cell_duration, .right = true },
    { "GROUP", .path = "group" }, { 0 },
};

static bool has_token(json_object *tokens, const char *owner)
{
    for (size_t i = 0; i < json_count(tokens); i++)
        if (json_is(json_item(tokens, i), "owner", owner))
            return true;
    return false;
}

/* A group's member that has no token gets a row too. */
static void print_tokens(json_object *result)
{
    json_object *tokens = json_at(result, "tokens"), *members = json_at(result, "members");

    for (size_t i = 0; i < json_count(members); i++)
        if (!has_token(tokens, json_text(json_item(members, i), "owner")))
            json_append(tokens, J(json_item(members, i)));
    table_print(token_columns, tokens);
}

static bool list(struct invocation *in, struct error *err)
{
    return report_call("token.list", NULL, &in->args, print_tokens, err);
}

const struct command cmd_token_list = {
    .name = "token list",
    .summary = "list tokens, with their owners and scopes",
    .options = { json_option },
    .run = list,
};

/* ---- revoke */

static bool revoke_token(struct invocation *in, struct error *err)
{
    const char *name = in->args.operands[0];
    json_object *result = link_ask(&in->args, "token.revoke", OBJECT({ "name", J(name) }), err);

    if (!result)
        return false;
    if (args_flag(&in->args, "json"))
        report_print_json(result);
    else
        term_printf(stdout, "revoked %s%s%s\n", name, json_at(result, "replaced_in") ? "; a new one is in " : "",
                    json_text(result, "replaced_in"));
    json_object_put(result);
    return true;
}

const struct command cmd_token_revoke = {
    .name = "token revoke",
    .operands = "NAME",
    .min_operands = 1,
    .max_operands = 1,
    .summary = "end a token and its jobs",
    .details = "Ends a token and its jobs at once. Revoking `first` puts a new token in the daemon's token file.",
    .options = { json_option },
    .run = revoke_token,
};

/* ---- group */

static bool group(struct invocation *in, struct error *err)
{
    const struct args *args = &in->args;
    const char *owner = args->operands[0],
               *name = strcasecmp(args->operands[1], "none") == 0 ? NULL : args->operands[1];
    json_object *result = link_ask(args, "token.group", OBJECT({ "owner", J(owner) }, { "group", J(name) }), err);

    if (!result)
        return false;
    if (args_flag(args, "json"))
        report_print_json(result);
    else if (name)
        term_printf(stdout, "%s now shares the checkpoints of %s\n", owner, name);
    else
        term_printf(stdout, "%s now has checkpoints of its own\n", owner);
    json_object_put(result);
    return true;
}

const struct command cmd_token_group = {
    .name = "token group",
    .operands = "OWNER GROUP",
    .min_operands = 2,
    .max_operands = 2,
    .summary = "let owners share their checkpoints",
    .details = "Puts an owner in a cache group, or with `none` takes it out. Members reuse, list and drop each "
               "other's checkpoints, and so can learn of each other's prompts.",
    .options = { json_option },
    .run = group,
};
