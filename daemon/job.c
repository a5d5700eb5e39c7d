#include "daemon/job.h"

#include <inttypes.h>

#include "daemon/joblog.h"
#include "daemon/poll.h"
#include "daemon/report.h"
#include "libproto/value.h"

/* Added to each request's own size, so that limits in bytes also bound the number of small ones. */
#define REQUEST_OVERHEAD_BYTES 4096
#define BULKY_BYTES (256u << 10) /* of a connection's requests that wait to be tokenized */

/* ---- Coming and going */

static void job_free(struct job *job)
{
    pack_free(&job->envelope.args);
    journal_free(&job->journal);
    free(job);
}

static size_t memory_of(const struct job *job)
{
    return job->delivery == DELIVER_POLLED ? sizeof *job + journal_bytes(&job->journal) : 0;
}

static void mark_prepared(struct job *job)
{
    if (job->connection && !job->prepared) {
        job->connection->unprepared_bytes -= job->bytes;
        connection_wake(job->connection);
    }
    job->prepared = true;
}

/* Parts the job from its connection, and frees it if the engine is done with it too. */
static void release(struct job *job)
{
    if (job->connection)
        job->connection->journal_bytes -= memory_of(job);
    job->connection = NULL;
    list_remove(&job->link);
    if (job->finished) {
        map_remove(&job->server->jobs, MAP_KEY(job->id));
        job_free(job);
    }
}

static void stop_computing(struct job *job)
{
    if (!job->finished && job->server->phase != SERVER_DRAINING)
        engine_cancel(job->server->engine, job->owner.text, job->id);
}

void jobs_abandon(struct connection *connection)
{
    polls_abandon(connection);
    LIST_EACH (struct job, job, &connection->spent_jobs, link)
        release(job);
    LIST_EACH (struct job, job, &connection->jobs, link) {
        stop_computing(job);
        release(job);
    }
}

/* ---- Room for events */

static size_t backlog_limit(const struct connection *connection)
{
    return (size_t)connection->server->config->max_backlog_bytes;
}

/* Forgets what has been polled, if that is what it takes. */
static bool make_journal_room(struct connection *connection)
{
    LIST_EACH (struct job, job, &connection->spent_jobs, link) {
        if (connection->journal_bytes <= backlog_limit(connection))
            break;
        if (job->finished)
            release(job);
    }
    if (connection->journal_bytes > backlog_limit(connection))
        LIST_EACH (struct job, job, &connection->jobs, link)
            connection->journal_bytes -= journal_trim(&job->journal);
    return connection->journal_bytes <= backlog_limit(connection);
}

static bool has_room(struct connection *connection, enum delivery delivery, struct error *err)
{
    bool fits = delivery == DELIVER_POLLED ? make_journal_room(connection)
                                           : connection->outbox.event_bytes <= backlog_limit(connection);

    return fits || error_set(err, ERR_BUSY, "this connection has left more than %s of events unread (max-backlog)",
                             size_text(backlog_limit(connection)).text);
}

/* ---- Starting */

static bool read_envelope(struct envelope *envelope, const struct call *call, struct error *err)
{
    const msgpack_object *notify = field(call->params, "notify");
    size_t limit = (size_t)call->server->config->max_notify_bytes;
    struct str method = str_or(field_str(notify, "method"), "event");
    struct values args = field_array(notify, "args");

    snprintf(envelope->method, sizeof envelope->method, "%.*s", STR_ARG(method));
    for (; envelope->n_args < args.n; envelope->n_args++)
        pack_object(&envelope->args, NULL, &args.items[envelope->n_args]);
    envelope->wrap = field_bool(notify, "wrap", false);
    return envelope->args.bytes.len <= limit ||
           error_set(err, ERR_TOO_LARGE, "notify.args is larger than the limit of %s (max-notify)",
                     size_text(limit).text);
}

static struct job *job_new(const struct call *call, const struct request *request, enum delivery delivery)
{
    struct job *job = xmalloc(sizeof *job);

    *job = (struct job){
        .server = call->server,
        .connection = call->connection,
        .owner = call->connection->grant.owner,
        .kind = request->kind,
        .priority = request->priority,
        .bytes = call->bytes + REQUEST_OVERHEAD_BYTES,
        .delivery = delivery,
        .call_id = call->id,
    };
    snprintf(job->client, sizeof job->client, "%s", request->client);
    list_init(&job->polls);
    return job;
}

static bool may_start(const struct job *job, struct error *err)
{
    size_t limit = (size_t)job->server->config->max_held_bytes;

    if (job->server->held_bytes + job->bytes > limit)
        return error_set(err, job->bytes > limit ? ERR_TOO_LARGE : ERR_BUSY,
                         "the unfinished requests would pass their limit of %s (max-held)", size_text(limit).text);
    return job->delivery != DELIVER_POLLED || has_room(job->connection, job->delivery, err);
}

bool job_start(struct call *call, struct request *request, enum delivery delivery, struct error *err)
{
    struct job *job = job_new(call, request, delivery);

    if (!read_envelope(&job->envelope, call, err) || !may_start(job, err)) {
        job_free(job);
        return false;
    }
    request->bulky = call->connection->unprepared_bytes + job->bytes > BULKY_BYTES;
    job->id = engine_submit(call->server->engine, request);
    map_put(&call->server->jobs, MAP_KEY(job->id), job);
    list_append(&call->connection->jobs, &job->link);
    call->server->held_bytes += job->bytes;
    call->connection->unprepared_bytes += job->bytes;
    call->connection->journal_bytes += memory_of(job);
    call->deferred = true;
    return true;
}

struct job *job_find(const struct call *call, struct error *err)
{
    uint64_t id = (uint64_t)field_int(call->params, "job", 0);
    struct job *job = map_get(&call->server->jobs, MAP_KEY(id));

    if (job && job->kind >= REQUEST_SCORE && label_is(&job->owner, call->connection->grant.owner.text))
        return job;
    error_format(err, ERR_NOT_FOUND, "no job %" PRIu64, id);
    return NULL;
}

bool job_cancel(struct job *job, struct error *err)
{
    return engine_cancel(job->server->engine, job->owner.text, job->id) ||
           error_set(err, ERR_NOT_FOUND, "job %" PRIu64 " has already ended", job->id);
}

/* ---- Events */

static bool is_final(const struct event *event)
{
    return event->type == EVENT_DONE || event->type == EVENT_ERROR;
}

static void notify(const struct job *job, struct str event)
{
    struct pack message = { 0 };

    pack_notification(&message, job->envelope.method);
    pack_packed(&message, buf_str(&job->envelope.args.bytes), job->envelope.n_args);
    if (job->envelope.wrap)
        pack_array(&message, NULL);
    pack_packed(&message, event, 1);
    connection_notify(job->connection, &message);
}

static void record(struct job *job, struct str event)
{
    size_t added = journal_add(&job->journal, event);

    if (job->connection)
        job->connection->journal_bytes += added;
    polls_wake(job);
}

static void emit(struct job *job, const struct event *event)
{
    struct pack packed = { 0 };

    job->silenced = is_final(event);
    pack_map(&packed, NULL);
    pack_int(&packed, "job", (int64_t)job->id);
    pack_int(&packed, "seq", ++job->seq);
    report_event(&packed, job->server->engine, event);
    if (job->delivery == DELIVER_POLLED)
        record(job, pack_finish(&packed));
    else if (job->connection)
        notify(job, pack_finish(&packed));
    pack_free(&packed);
}

static void stream(struct job *job, const struct event *event)
{
    struct error err;

    if (job->silenced || event->type == EVENT_ACCEPTED)
        return;
    if (!job->connection || has_room(job->connection, job->delivery, &err)) {
        emit(job, event);
        return;
    }
    emit(job, &(struct event){ .type = EVENT_ERROR, .error = &err });
    stop_computing(job);
}

/* Unlike a result this is never dropped, since the job goes on. */
static void acknowledge(const struct job *job)
{
    struct pack message = { 0 };

    pack_response(&message, job->call_id);
    pack_int(&message, "job", (int64_t)job->id);
    outbox_add_response(&job->connection->outbox, &message);
    connection_wake(job->connection);
}

/* True if the outbox has taken the event, to send its logits from where they lie. */
static bool respond(const struct job *job, struct event *event)
{
    struct pack message = { 0 };

    if (event->type == EVENT_ERROR) {
        connection_fail(job->connection, job->call_id, event->error);
        return false;
    }
    pack_response(&message, job->call_id);
    report_result(&message, job->server->engine, job->kind, event);
    if (!connection_respond(job->connection, job->call_id, &message) || !event->result->logits.data)
        return false;
    outbox_add_borrowed(&job->connection->outbox, event->result->logits, event);
    return true;
}

/* True if the event has been taken. */
static bool deliver(struct job *job, struct event *event)
{
    bool was_prepared = job->prepared;

    mark_prepared(job);
    if (job->delivery == DELIVER_RESULT || (!was_prepared && event->type == EVENT_ERROR))
        return is_final(event) && job->connection && respond(job, event);
    if (!was_prepared && job->connection)
        acknowledge(job);
    stream(job, event);
    return false;
}

void jobs_refuse(struct connection *connection, const struct error *err)
{
    struct event last = { .type = EVENT_ERROR, .error = err };

    LIST_EACH (struct job, job, &connection->jobs, link) {
        if (job->delivery == DELIVER_RESULT || !job->prepared)
            connection_fail(connection, job->call_id, err);
        else if (!job->silenced)
            emit(job, &last);
        mark_prepared(job);
    }
    polls_refuse(connection, err);
    jobs_abandon(connection);
}

static void finish(struct job *job, const struct event *event)
{
    job->finished = true;
    job->server->held_bytes -= job->bytes;
    if (job->kind >= REQUEST_SCORE)
        joblog_write(job, event);
    polls_wake(job);
    if (job->connection)
        connection_wake(job->connection);
    if (!job->connection || job->delivery != DELIVER_POLLED || job->seq == 0)
        release(job);
}

void jobs_route(struct server *server, struct event *event)
{
    struct job *job = event->type == EVENT_STATE ? NULL : map_get(&server->jobs, MAP_KEY(event->id));
    bool taken = job && deliver(job, event);

    if (job && is_final(event))
        finish(job, event);
    if (!taken)
        event_free(event);
}
