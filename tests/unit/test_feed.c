/* The inputs that the host computes for a step, and what it asks the disk for ahead of need. */
#include <sched.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdint.h>

#include <cmocka.h>

#include "engine/model/feed.h"

#define LENGTH 300

struct log {
    atomic_int requested[LENGTH], n_requested;
};

static void note_request(const void *source, const int32_t *tokens, int position)
{
    struct log *log = (struct log *)source;

    (void)tokens;
    log->requested[position]++;
    log->n_requested++;
}

static void write_token(const void *source, float *out, const int32_t *tokens, int position)
{
    out[0] = (float)tokens[position];
    out[1] = (float)((const struct log *)source)->requested[position];
}

static void every_feed_is_asked_for_each_row_before_any_is_written_in_its_place(void **state)
{
    (void)state;
    for (int n_rows = 0; n_rows < LENGTH; n_rows = 2 * n_rows + 1) {
        struct log log = { 0 };
        const struct feed feed = { write_token, note_request, &log, 2 };
        struct feeder *feeder = feeder_new();
        int32_t tokens[LENGTH];
        const int32_t *row_tokens[LENGTH];
        struct row rows[LENGTH];
        float out[LENGTH][2];

        for (int t = 0; t < n_rows; t++) {
            tokens[t] = 1000 + t;
            row_tokens[t] = tokens;
            rows[t] = (struct row){ .position = n_rows - 1 - t };
        }
        feeder_add(feeder, &feed);
        feeder_add(feeder, &feed);
        feeder_request(feeder, rows, row_tokens, n_rows);
        feeder_fill(feeder, out[0], &feed, rows, row_tokens, n_rows);
        for (int t = 0; t < n_rows; t++)
            assert_true(out[t][0] == (float)(1000 + rows[t].position) && out[t][1] == 2);
        feeder_free(feeder);
    }
}

static void known_tokens_after_a_sequence_are_requested_up_to_a_chunk(void **state)
{
    static const int32_t tokens[LENGTH];
    const struct model_span spans[] = {
        { .slot = 0, .tokens = tokens, .first = 0, .n = 10, .n_known = LENGTH },
        { .slot = 0, .tokens = tokens, .first = 10, .n = 20, .n_known = LENGTH },
        { .slot = 1, .tokens = tokens, .first = 150, .n = 1, .n_known = 151 },
        { .slot = 2, .tokens = tokens, .first = 200, .n = 50, .n_known = 255 },
    };
    struct log log = { 0 };
    struct feeder *feeder = feeder_new();

    (void)state;
    feeder_add(feeder, &(struct feed){ write_token, note_request, &log, 2 });
    feeder_look_ahead(feeder, spans, 4, 100);
    while (log.n_requested < 105)
        sched_yield();
    feeder_rest(feeder);
    for (int position = 0; position < LENGTH; position++)
        assert_int_equal(log.requested[position],
                         (position >= 30 && position < 130) || (position >= 250 && position < 255));
    feeder_free(feeder);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_feed_is_asked_for_each_row_before_any_is_written_in_its_place),
        cmocka_unit_test(known_tokens_after_a_sequence_are_requested_up_to_a_chunk),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
