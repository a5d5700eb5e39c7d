/* Sleeping threads, and the read-ahead that is built on them. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdint.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cmocka.h>

#include "base/crew.h"
#include "base/rng.h"
#include "engine/gguf/preload.h"

#define N_ERRANDS 6
#define MAX_TASKS 40
#define N_STRETCHES 9
#define STRETCH_BYTES ((size_t)600 << 10)

static void count(void *counts, size_t task)
{
    ((atomic_int *)counts)[task]++;
}

static void a_task_runs_once_if_finished_and_at_most_once_if_withdrawn(void **state)
{
    struct crew *crew = crew_start("test", 3);
    uint64_t seed = 1;

    (void)state;
    for (int round = 0; round < 200; round++) {
        atomic_int counts[N_ERRANDS][MAX_TASKS] = { 0 };
        struct errand errands[N_ERRANDS];

        for (int e = 0; e < N_ERRANDS; e++) {
            errands[e] = (struct errand){ count, counts[e], .n_tasks = rng_below(&seed, MAX_TASKS + 1) };
            crew_post(crew, &errands[e]);
        }
        for (int i = 0, first = (int)rng_below(&seed, N_ERRANDS); i < N_ERRANDS; i++) {
            int e = (first + i) % N_ERRANDS, finished = (int)rng_below(&seed, 2);

            (finished ? crew_finish : crew_withdraw)(crew, &errands[e]);
            for (size_t task = 0; task < MAX_TASKS; task++) {
                int exists = task < errands[e].n_tasks;

                assert_in_range(counts[e][task], exists && finished, exists);
            }
        }
    }
    crew_stop(crew);
}

static void a_stretch_is_in_memory_when_its_turn_comes_and_far_ones_are_not(void **state)
{
    int fd = memfd_create("holes", 0);
    struct stretch stretches[N_STRETCHES];

    (void)state;
    assert_int_equal(ftruncate(fd, 8 * N_STRETCHES * STRETCH_BYTES), 0);
    char *file = mmap(NULL, 8 * N_STRETCHES * STRETCH_BYTES, PROT_READ, MAP_SHARED, fd, 0);
    for (size_t i = 0; i < N_STRETCHES; i++)
        stretches[i] = (struct stretch){ file + 8 * i * STRETCH_BYTES + i, STRETCH_BYTES };

    struct preload *preload = preload_start(stretches, N_STRETCHES, 4, mapping_populate_huge);
    for (int i = 0; i < N_STRETCHES / 2; i++) {
        preload_next(preload);
        assert_true(mapping_resident_share(stretches[i]) == 1);
    }
    preload_stop(preload);
    assert_true(mapping_resident_share(stretches[N_STRETCHES - 1]) == 0);
    munmap(file, 8 * N_STRETCHES * STRETCH_BYTES);
    close(fd);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_task_runs_once_if_finished_and_at_most_once_if_withdrawn),
        cmocka_unit_test(a_stretch_is_in_memory_when_its_turn_comes_and_far_ones_are_not),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
