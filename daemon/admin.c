#include "daemon/admin.h"

#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "libproto/value.h"

/* Writes one of the two files. */
struct change {
    struct task task;
    const char *path;
    struct buf text;
    struct named_token row; /* that it concerns, if any */
    struct secret secret;
};

static bool save(struct task *task, struct error *err)
{
    struct change *change = CONTAINER_OF(task, struct change, task);
    bool ok = token_save(change->path, buf_str(&change->text), err);

    buf_free(&change->text);
    if (!ok)
        err->code = ERR_INTERNAL;
    return ok;
}

static bool may_change(const struct server *server, struct error *err)
{
    if (server->access.is_guest)
        return error_set(err, ERR_INVALID, "another dsd keeps its tokens in %s: give this one its own state-dir",
                         server->config->paths.state_dir);
    return worker_has_room(&server->worker, err);
}

static bool submit(struct call *call, struct change change)
{
    change.task.run = save;
    worker_submit(&call->server->worker, xmemdup(&change, sizeof change), call);
    return true;
}

static bool save_roster(struct call *call, struct change change)
{
    change.path = call->server->access.roster_path;
    roster_spell(&change.text, &call->server->access.roster);
    return submit(call, change);
}

static void conclude_change(struct task *task, struct server *server)
{
    (void)server;
    if (task->ok)
        return;
    error_format_prefix(&task->err, "this is in force, but a restart will undo it");
    log_warn("%s", task->err.msg);
}

/* ---- Listing */

static void report_token(struct pack *p, const struct roster *roster, const struct named_token *row)
{
    pack_text(p, "name", row->name.text);
    pack_text(p, "owner", row->owner.text);
    pack_text(p, "scope", scope_word(row->scope));
    pack_text(p, "group", roster_group(roster, row->owner.text));
    if (row->created_ms)
        pack_float(p, "age_ms", MAX(clock_wall_ms() - (double)row->created_ms, 0));
    else
        pack_nil(p, "age_ms");
}

bool admin_list_tokens(struct call *call, struct error *err)
{
    static const struct named_token first = { { FIRST_TOKEN }, { FIRST_OWNER }, .scope = SCOPE_ADMIN };
    const struct roster *roster = &call->server->access.roster;
    struct pack *p = &call->response;

    (void)err;
    pack_array(p, "tokens");
    for (size_t i = 0; i <= roster->n_tokens; i++) {
        pack_map(p, NULL);
        report_token(p, roster, i ? &roster->tokens[i - 1] : &first);
        pack_close(p);
    }
    pack_close(p);
    pack_array(p, "members");
    for (size_t i = 0; i < roster->n_members; i++) {
        pack_map(p, NULL);
        pack_text(p, "owner", roster->members[i].owner.text);
        pack_text(p, "group", roster->members[i].group.text);
        pack_close(p);
    }
    return true;
}

/* ---- Creating */

/* Nobody has seen the secret of a token that could not be saved, so it is enough to forget it. */
static void conclude_creation(struct task *task, struct server *server)
{
    const struct change *change = CONTAINER_OF(task, struct change, task);
    struct roster *roster = &server->access.roster;
    const struct named_token *row = roster_match(roster, &change->row.token);

    if (task->ok) {
        log_info("token %s was created: owner %s, scope %s", change->row.name.text, change->row.owner.text,
                 scope_word(change->row.scope));
        report_token(&task->response, roster, &change->row);
        pack_text(&task->response, "token", change->secret.text);
    } else if (row) {
        roster_remove(roster, row);
    }
}

bool admin_create_token(struct call *call, struct error *err)
{
    struct str name = field_str(call->params, "name"), owner = field_str(call->params, "owner");
    struct str scope = field_str(call->params, "scope");
    struct change change = { .task.conclude = conclude_creation, .secret = token_mint() };
    struct named_token *row = &change.row;

    row->token = token_of(str_of(change.secret.text));
    row->created_ms = (int64_t)clock_wall_ms();
    if (!owner.data && str_is(name, FIRST_OWNER))
        return error_set(err, ERR_INVALID, FIRST_OWNER " is the first token's owner: give another name, or an owner");
    return may_change(call->server, err) && label_read(&row->name, name, "name", err) &&
           label_read(&row->owner, owner.data ? owner : name, "owner", err) &&
           scope_read(&row->scope, str_or(scope, "use"), err) && roster_add(&call->server->access.roster, row, err) &&
           save_roster(call, change);
}

/* ---- Revoking */

static void conclude_replacement(struct task *task, struct server *server)
{
    if (!task->ok)
        return;
    log_info("token " FIRST_TOKEN " was revoked; a new one is in %s", server->config->paths.token_file);
    server->access.first = token_of(str_of(CONTAINER_OF(task, struct change, task)->secret.text));
    connections_review(server);
    pack_text(&task->response, "replaced_in", server->config->paths.token_file);
}

/* This one waits for the disk, or a failure would leave nobody able to get in. */
static bool replace_first(struct call *call)
{
    struct change change = { .task.conclude = conclude_replacement,
                             .path = call->server->config->paths.token_file,
                             .secret = token_mint() };

    buf_printf(&change.text, "%s\n", change.secret.text);
    return submit(call, change);
}

bool admin_revoke_token(struct call *call, struct error *err)
{
    struct roster *roster = &call->server->access.roster;
    struct label name;

    if (!may_change(call->server, err) || !label_read(&name, field_str(call->params, "name"), "name", err))
        return false;
    if (label_is(&name, FIRST_TOKEN))
        return replace_first(call);
    const struct named_token *row = roster_find(roster, name.text);
    if (!row)
        return error_set(err, ERR_NOT_FOUND, "no token has that name");
    roster_remove(roster, row);
    log_info("token %s was revoked", name.text);
    connections_review(call->server);
    return save_roster(call, (struct change){ .task.conclude = conclude_change });
}

/* ---- Groups */

static bool is_owner(const struct roster *roster, const struct label *owner)
{
    for (size_t i = 0; i < roster->n_tokens; i++)
        if (label_is(&roster->tokens[i].owner, owner->text))
            return true;
    return label_is(owner, FIRST_OWNER) || strncmp(owner->text, "uid:", 4) == 0 || roster_group(roster, owner->text);
}

bool admin_set_group(struct call *call, struct error *err)
{
    struct roster *roster = &call->server->access.roster;
    struct str group = field_str(call->params, "group");
    struct member member = { 0 };

    if (!may_change(call->server, err) || !label_read(&member.owner, field_str(call->params, "owner"), "owner", err) ||
        (group.data && !label_read(&member.group, group, "group", err)))
        return false;
    if (!is_owner(roster, &member.owner))
        return error_set(err, ERR_NOT_FOUND, "no token has the owner %s", member.owner.text);
    if (!roster_join(roster, &member, err))
        return false;
    log_info("owner %s is now in %s%s", member.owner.text, group.data ? "the cache group " : "no cache group",
             member.group.text);
    connections_review(call->server);
    return save_roster(call, (struct change){ .task.conclude = conclude_change });
}
