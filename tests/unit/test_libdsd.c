/* libdsd's public calls, against a socket that the test itself serves. A call that waited would hang the test. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/rng.h"
#include "client/libdsd/dsd.h"
#include "conf/paths.h"
#include "libproto/frame.h"
#include "libproto/pack.h"
#include "libproto/value.h"

struct rig {
    char dir[32];
    struct sockaddr_un address;
    int listener, peer;
    struct framer framer;
    struct dsd_options options;
    struct dsd *dsd;
};

static int set_up(void **state)
{
    struct rig *rig = *state = xmalloc(sizeof *rig);

    *rig =
        (struct rig){ .dir = "/tmp/dsd-XXXXXX", .address.sun_family = AF_UNIX, .framer.limits = FRAME_LIMITS_CLIENT };
    assert_non_null(mkdtemp(rig->dir));
    snprintf(rig->address.sun_path, sizeof rig->address.sun_path, "%s/socket", rig->dir);
    rig->listener = socket(AF_UNIX, SOCK_STREAM, 0);
    assert_int_equal(bind(rig->listener, (struct sockaddr *)&rig->address, sizeof rig->address), 0);
    assert_int_equal(listen(rig->listener, 0), 0);
    rig->options = (struct dsd_options){ .size = sizeof rig->options, .socket = rig->address.sun_path, .token = "key" };
    assert_non_null(rig->dsd = dsd_open(&rig->options, NULL));
    rig->peer = accept(rig->listener, NULL, NULL);
    return 0;
}

static int tear_down(void **state)
{
    struct rig *rig = *state;

    dsd_close(rig->dsd);
    close(rig->peer);
    close(rig->listener);
    unlink(rig->address.sun_path);
    rmdir(rig->dir);
    framer_free(&rig->framer);
    free(rig);
    return 0;
}

/* Gives the library a turn before each read, as an event loop would. */
static struct frame next_request(struct rig *rig)
{
    const struct dsd_message *message;
    struct frame frame;
    struct error err;
    char block[1 << 16];

    while (framer_next(&rig->framer, &frame, &err) != FRAME_READY) {
        if (dsd_events(rig->dsd) & POLLOUT)
            assert_true(dsd_receive(rig->dsd, &message, 0, NULL));
        ssize_t got = recv(rig->peer, block, sizeof block, MSG_DONTWAIT);
        assert_true(got > 0);
        framer_feed(&rig->framer, block, (size_t)got);
    }
    return frame;
}

static void say(struct rig *rig, struct pack *p)
{
    struct str bytes = pack_finish(p);

    assert_int_equal(write(rig->peer, bytes.data, bytes.len), bytes.len);
    pack_free(p);
}

static void respond(struct rig *rig, uint32_t id, const char *key, int64_t value)
{
    struct pack p = { 0 };

    pack_response(&p, id);
    pack_int(&p, key, value);
    say(rig, &p);
}

static void say_event(struct rig *rig, int64_t job, const char *type)
{
    struct pack p = { 0 };

    pack_notification(&p, "event");
    pack_map(&p, NULL);
    pack_int(&p, "job", job);
    pack_text(&p, "type", type);
    if (strcmp(type, "done") == 0)
        pack_map(&p, "result");
    say(rig, &p);
}

static const struct dsd_message *next_message(struct rig *rig)
{
    const struct dsd_message *message;

    assert_true(dsd_receive(rig->dsd, &message, 0, NULL));
    return message;
}

static void greet(struct rig *rig)
{
    struct frame hello = next_request(rig);

    assert_true(str_is(field_str(value_array(hello.params).items, "token"), "key"));
    assert_null(next_message(rig));
    respond(rig, hello.id, "protocol", 1);
    assert_int_equal(next_message(rig)->kind, DSD_READY);
}

static void large_requests_wait_in_the_library_and_arrive_in_order(void **state)
{
    struct rig *rig = *state;
    enum { N = 12, MOST = 1 << 20 };
    char *text = xcalloc(MOST, 1);
    uint32_t ids[N], lengths[N];
    uint64_t rng = 3;

    greet(rig);
    for (int sent = 0, received = 0; received < N;) {
        if (sent < N && (sent == received || rng_below(&rng, 2))) {
            json_object *params = json_object_new_object();

            lengths[sent] = sent ? (uint32_t)rng_below(&rng, MOST) : MOST;
            json_object_object_add(params, "text", json_object_new_string_len(text, (int)lengths[sent]));
            assert_true(dsd_send(rig->dsd, "tokenize", params, &ids[sent], NULL));
            assert_true(sent++ || dsd_events(rig->dsd) & POLLOUT);
            json_object_put(params);
        } else {
            struct frame frame = next_request(rig);

            assert_int_equal(frame.id, ids[received]);
            assert_int_equal(field_str(value_array(frame.params).items, "text").len, lengths[received++]);
        }
    }
    assert_int_equal(dsd_events(rig->dsd), POLLIN);
    free(text);
}

static bool refuse_event(json_object *event, void *count)
{
    (void)event;
    ++*(int *)count;
    return false;
}

static void a_stream_that_is_given_up_is_cancelled_and_leaves_other_jobs_their_events(void **state)
{
    struct rig *rig = *state;
    int count = 0;

    greet(rig);
    respond(rig, 2, "job", 7);
    say_event(rig, 6, "delta");
    say_event(rig, 7, "delta");
    say_event(rig, 7, "done");
    json_object *result = dsd_stream(rig->dsd, NULL, refuse_event, &count, NULL);
    assert_non_null(result);
    json_object_put(result);
    assert_int_equal(count, 1);
    assert_true(str_is(next_request(rig).method, "submit"));
    struct frame cancel = next_request(rig);
    assert_int_equal(cancel.type, FRAME_NOTIFICATION);
    assert_int_equal(field_int(value_array(cancel.params).items, "job", 0), 7);
    assert_int_equal(next_message(rig)->job, 6);
    assert_null(next_message(rig));
}

static void a_lost_daemon_raises_no_signal_and_its_last_words_arrive(void **state)
{
    struct rig *rig = *state;
    const struct dsd_message *message;
    struct dsd_error err;

    greet(rig);
    say_event(rig, 1, "done");
    shutdown(rig->peer, SHUT_RDWR);
    assert_true(dsd_send(rig->dsd, "cancel", NULL, NULL, &err));
    assert_int_equal(next_message(rig)->job, 1);
    assert_false(dsd_receive(rig->dsd, &message, 0, &err));
    assert_true(err.code == DSD_UNAVAILABLE && err.retryable);
    assert_null(dsd_call(rig->dsd, "status", NULL, NULL));
}

static void a_full_backlog_is_busy_at_once(void **state)
{
    struct rig *rig = *state;
    struct dsd *waiting[16];
    struct dsd_error err;
    size_t n = 0;

    while (n < COUNT(waiting) && (waiting[n] = dsd_open(&rig->options, &err)))
        n++;
    assert_true(n < COUNT(waiting));
    assert_int_equal(err.code, DSD_BUSY);
    while (n)
        dsd_close(waiting[--n]);
}

static void options_from_a_later_header_serve_unless_a_new_one_is_set(void **state)
{
    struct rig *rig = *state;
    struct {
        struct dsd_options known;
        int64_t added;
    } later = { rig->options, 1 };
    struct dsd_error err;

    later.known.size = sizeof later;
    assert_null(dsd_open(&later.known, &err));
    assert_int_equal(err.code, DSD_INVALID);
    later.added = 0;
    struct dsd *dsd = dsd_open(&later.known, &err);
    assert_non_null(dsd);
    dsd_close(dsd);
    later.known.size = 0;
    assert_null(dsd_open(&later.known, &err));
    assert_non_null(strstr(err.message, "size"));
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(large_requests_wait_in_the_library_and_arrive_in_order),
        TEST(a_stream_that_is_given_up_is_cancelled_and_leaves_other_jobs_their_events),
        TEST(a_lost_daemon_raises_no_signal_and_its_last_words_arrive),
        TEST(a_full_backlog_is_busy_at_once),
        TEST(options_from_a_later_header_serve_unless_a_new_one_is_set),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
