/* Whose turn it is, with time that the test deals out itself. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>

#include <cmocka.h>

#include "engine/sched/queue.h"

#define N_STAYING 3
#define N_PASSING 8 /* at any one time */
#define N_JOBS 100
#define JOB_MS 10

struct ticket {
    struct job job;
    struct request request;
    char client[16];
};

/* The first jobs are one client's, and each of the others has a client of its own. */
static void arrive(struct queue *queue, struct ticket tickets[], int id)
{
    struct ticket *t = &tickets[id];

    snprintf(t->client, sizeof t->client, "%d", id < N_STAYING ? 0 : id);
    t->request = (struct request){ .owner = "owner", .client = t->client, .priority = PRIORITY_NORMAL };
    t->job = (struct job){ .id = (uint64_t)id, .request = &t->request };
    queue_enter(queue, &t->job, 0);
}

static void clients_that_come_and_go_and_one_that_stays_take_turns(void **state)
{
    static struct ticket tickets[N_JOBS];
    int n_arrived = 0, turns[N_JOBS] = { 0 };
    struct queue queue;

    (void)state;
    queue_init(&queue);
    while (n_arrived < N_STAYING + N_PASSING)
        arrive(&queue, tickets, n_arrived++);
    for (int turn = 0; turn < N_JOBS; turn++) {
        struct job *job = lane_next(&queue.lanes[PRIORITY_NORMAL]);

        turns[job->id] = turn;
        queue_seat(&queue, job);
        queue_charge(job, JOB_MS);
        queue_leave(&queue, job);
        if (job->id >= N_STAYING && n_arrived < N_JOBS)
            arrive(&queue, tickets, n_arrived++);
    }
    for (int id = 1; id < N_STAYING; id++)
        assert_in_range(turns[id] - turns[id - 1], N_PASSING / 2, 2 * (N_PASSING + 1));
    queue_free(&queue);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(clients_that_come_and_go_and_one_that_stays_take_turns),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
