/* The CPU back end's threads and memory, and what it reads of the host. */
#include <errno.h>
#include <ftw.h>
#include <linux/mempolicy.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "base/file.h"
#include "base/rng.h"
#include "engine/backend/cpu/cpu.h"
#include "engine/backend/cpu/host.h"
#include "engine/backend/cpu/rank.h"
#include "tests/kernel/rig.h"

#define THREADS 7 /* more than a small host has */
#define MAX_TASKS 40
#define PATIENCE_MS 20000
#define GIB (1ull << 30)

/* ---- The pool */

static void free_pool(void *pool)
{
    pool_free(pool);
}

static struct pool *new_pool(int threads)
{
    struct error err;
    struct pool *pool = pool_new(threads, &err);

    CHECK_OK(pool, err);
    test_defer(free_pool, pool);
    return pool;
}

/* Plain integers, so that a race shows under ThreadSanitizer. */
struct tally {
    int by_task[MAX_TASKS], by_thread[THREADS];
};

static void count(void *job, int task, int thread)
{
    struct tally *tally = job;

    tally->by_task[task]++;
    tally->by_thread[thread]++;
}

static void each_task_runs_once_and_has_ended_on_return(void)
{
    struct pool *pool = new_pool(THREADS);
    uint64_t rng = 1;

    for (int round = 0; round < 20000; round++) {
        struct tally tally = { 0 };
        int n = (int)rng_below(&rng, MAX_TASKS + 1), total = 0;
        pool_run(pool, n, count, &tally);
        for (int task = 0; task < MAX_TASKS; task++)
            CHECK(tally.by_task[task] == (task < n));
        for (int thread = 0; thread < THREADS; thread++)
            total += tally.by_thread[thread];
        CHECK(total == n);
    }
}

/* Ends only once every thread holds a task. */
static void meet(void *job, int task, int thread)
{
    atomic_int *arrived = job;

    (void)task;
    *arrived |= 1 << thread;
    for (double start = clock_ms(); *arrived != (1 << THREADS) - 1 && clock_ms() < start + PATIENCE_MS;)
        sched_yield();
}

/* Whether the other threads get no processor time while this one gets some milliseconds of it. */
static bool others_rest(void)
{
    double own = clock_read_ms(CLOCK_THREAD_CPUTIME_ID), others = clock_read_ms(CLOCK_PROCESS_CPUTIME_ID) - own;

    while (clock_read_ms(CLOCK_THREAD_CPUTIME_ID) < own + 20)
        sched_yield();
    return clock_read_ms(CLOCK_PROCESS_CPUTIME_ID) - clock_read_ms(CLOCK_THREAD_CPUTIME_ID) < others + 0.05;
}

static void wait_for_rest(void)
{
    for (double start = clock_ms(); !others_rest();)
        CHECK_THAT(clock_ms() < start + PATIENCE_MS, "the workers never sleep");
}

static void idle_workers_sleep_and_all_wake_for_the_next_job(void)
{
    struct pool *pool = new_pool(THREADS);

    for (int round = 0; round < 2; round++) {
        atomic_int arrived = 0;
        pool_run(pool, THREADS, meet, &arrived);
        CHECK(arrived == (1 << THREADS) - 1);
        wait_for_rest();
    }
}

static void an_absurd_number_of_threads_is_refused(void)
{
    struct error err;

    CHECK(!cpu_open(&(struct device_options){ .threads = POOL_MAX_THREADS + 1 }, &err));
    CHECK(err.code == ERR_INVALID && strstr(err.msg, "threads"));
}

/* ---- The host, as made-up /proc and /sys show it */

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *walk)
{
    (void)info;
    (void)kind;
    (void)walk;
    return remove(path);
}

static void remove_tree(void *root)
{
    nftw(root, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
    free(root);
}

static const char *new_root(const char *name)
{
    char *root = xstrdup("/tmp/dsd-host-XXXXXX");

    test_case("%s", name);
    test_defer(remove_tree, root);
    CHECK(mkdtemp(root));
    return root;
}

static void put(const char *root, const char *name, const char *text)
{
    char *path = xasprintf("%s/%s", root, name), *slash = strrchr(path, '/');
    struct error err;

    test_defer(free, path);
    *slash = '\0';
    CHECK_OK(file_make_dirs(path, 0700, &err), err);
    *slash = '/';
    CHECK_OK(file_replace(path, (struct str[]){ str_of(text) }, 1, &err), err);
}

static cpu_set_t affinity(void)
{
    cpu_set_t mask;

    CHECK(sched_getaffinity(0, sizeof mask, &mask) == 0);
    return mask;
}

static void threads_stay_within_every_quota_rounded_down(void)
{
    cpu_set_t mask = affinity();
    const int all = CPU_COUNT(&mask);
    const char *root = new_root("version 2");

    CHECK(host_threads(root) == all);
    put(root, "proc/self/cgroup", "0::/user.slice/dsd\n");
    put(root, "sys/fs/cgroup/user.slice/dsd/cpu.max", "max 100000\n");
    CHECK(host_threads(root) == all);
    put(root, "sys/fs/cgroup/user.slice/dsd/cpu.max", "125000 50000\n");
    CHECK(host_threads(root) == MIN(all, 2));
    put(root, "sys/fs/cgroup/user.slice/cpu.max", "190000 100000\n");
    CHECK(host_threads(root) == 1);
    put(root, "sys/fs/cgroup/cpu.max", "20000 100000\n");
    CHECK(host_threads(root) == 1);

    root = new_root("version 1, in a container");
    put(root, "proc/self/cgroup", "5:memory:/docker/1\n4:cpu,cpuacct:/docker/1\n");
    put(root, "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
    put(root, "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "-1\n");
    CHECK(host_threads(root) == all);
    put(root, "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "150000\n");
    CHECK(host_threads(root) == 1);
}

static void hardware_threads_of_one_core_count_once(void)
{
    cpu_set_t mask = affinity();
    const char *root = new_root("one core");
    char name[96];

    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        snprintf(name, sizeof name, "sys/devices/system/cpu/cpu%d/topology/thread_siblings_list", cpu);
        if (CPU_ISSET(cpu, &mask))
            put(root, name, "0-1023\n");
    }
    CHECK(host_threads(root) == 1);
}

static void free_memory_stays_within_every_limit_and_counts_the_cache(void)
{
    const char *root = new_root("memory");

    put(root, "proc/meminfo", "MemTotal:  33554432 kB\nMemFree:  1024 kB\nMemAvailable:   16777216 kB\n");
    put(root, "proc/self/cgroup", "3:memory:/old\n0::/a/b\n");
    put(root, "sys/fs/cgroup/a/b/memory.max", "max\n");
    put(root, "sys/fs/cgroup/memory/old/memory.limit_in_bytes", "9223372036854771712\n");
    CHECK(host_free_bytes(root) == 16 * GIB);
    put(root, "sys/fs/cgroup/a/memory.max", "8589934592\n");
    put(root, "sys/fs/cgroup/a/memory.stat", "anon 1073741824\nfile 6442450944\ninactive_anon 5\n");
    CHECK(host_free_bytes(root) == 7 * GIB);
    put(root, "sys/fs/cgroup/memory/old/memory.limit_in_bytes", "4294967296\n");
    put(root, "sys/fs/cgroup/memory/old/memory.stat", "cache 7\nrss 9\ntotal_rss 1073741824\n");
    CHECK(host_free_bytes(root) == 3 * GIB);
    put(root, "sys/fs/cgroup/memory/old/memory.limit_in_bytes", "4096\n");
    CHECK(host_free_bytes(root) == 0);
}

/* ---- NUMA nodes */

static int first_processor(void)
{
    cpu_set_t mask = affinity();
    int processor = 0;

    while (!CPU_ISSET(processor, &mask))
        processor++;
    return processor;
}

static void threads_stay_within_the_affinity_mask(void)
{
    cpu_set_t all = affinity(), one;

    CPU_ZERO(&one);
    CPU_SET(first_processor(), &one);
    CHECK(sched_setaffinity(0, sizeof one, &one) == 0);
    const int threads = host_threads("");
    CHECK(sched_setaffinity(0, sizeof all, &all) == 0);
    CHECK(threads == 1);
}

static void nodes_are_those_with_processors_that_we_may_use(void)
{
    const char *root = new_root("nodes");
    cpu_set_t mask = affinity();
    char list[32];

    CHECK(nodes_of_host(root, 8).count == 1);
    snprintf(list, sizeof list, "%d,5000-5001\n", first_processor());
    put(root, "sys/devices/system/node/online", "0-2,5\n");
    put(root, "sys/devices/system/node/node0/cpulist", "\n");
    put(root, "sys/devices/system/node/node1/cpulist", list);
    put(root, "sys/devices/system/node/node2/cpulist", "2000-2063\n");
    put(root, "sys/devices/system/node/node5/cpulist", "0,1-99999999999\n");
    struct nodes nodes = nodes_of_host(root, 8);
    CHECK(nodes.count == 2 && nodes.each[0].id == 1 && nodes.each[1].id == 5);
    CHECK(CPU_COUNT(&nodes.each[0].processors) == 1 && CPU_EQUAL(&nodes.each[1].processors, &mask));
    CHECK(nodes_of_host(root, 1).count == 1);
}

static void threads_are_dealt_to_nodes_by_their_processors(void)
{
    struct nodes nodes = { .count = 3 };
    int homes[3] = { 0 };

    for (int processor = 0; processor < 28; processor++)
        CPU_SET(processor, &nodes.each[processor < 16 ? 0 : processor < 20 ? 1 : 2].processors);
    for (int thread = 0; thread < 14; thread++)
        homes[nodes_home(&nodes, thread, 14)]++;
    CHECK(homes[0] == 8 && homes[1] == 2 && homes[2] == 4);
}

/* Every node has just the first processor. */
static struct pool *pool_on_nodes(int count)
{
    struct nodes nodes = { .count = count };
    struct error err;

    for (int n = 0; n < count; n++)
        CPU_SET(first_processor(), &nodes.each[n].processors);
    struct pool *pool = pool_new_on(&nodes, THREADS, &err);
    CHECK_OK(pool, err);
    test_defer(free_pool, pool);
    return pool;
}

static void tasks_run_once_however_they_are_shared(void)
{
    struct pool *pool = pool_on_nodes(3);
    uint64_t rng = 1;

    for (int round = 0; round < 2000; round++) {
        struct tally tally = { 0 };
        int ends[THREADS];

        for (int t = 0; t < THREADS; t++)
            ends[t] = (t ? ends[t - 1] : 0) + (int)rng_below(&rng, 2) * (int)rng_below(&rng, MAX_TASKS / THREADS);
        pool_run_shares(pool, ends, count, &tally);
        for (int task = 0; task < MAX_TASKS; task++)
            CHECK(tally.by_task[task] == (task < ends[THREADS - 1]));
    }
}

struct meeting {
    atomic_int arrived;
    int tasks[THREADS], processors[THREADS];
};

static void note_and_meet(void *job, int task, int thread)
{
    struct meeting *meeting = job;
    cpu_set_t mask;

    meeting->tasks[thread] = task;
    meeting->processors[thread] = sched_getaffinity(0, sizeof mask, &mask) == 0 ? CPU_COUNT(&mask) : 0;
    meet(&meeting->arrived, task, thread);
}

static void a_worker_stays_on_its_node_and_takes_its_share_first(void)
{
    struct pool *pool = pool_on_nodes(2);
    struct meeting meeting = { 0 };
    cpu_set_t mask = affinity();

    wait_for_rest();
    pool_run_shares(pool, (int[THREADS]){ 1, 2, 3, 4, 5, 6, 7 }, note_and_meet, &meeting);
    for (int thread = 0; thread < THREADS; thread++)
        CHECK(meeting.tasks[thread] == thread && meeting.processors[thread] == (thread ? 1 : CPU_COUNT(&mask)));
}

static void memory_is_asked_of_its_node(void)
{
    struct device *dev = rig_target()->dev;
    struct nodes nodes = nodes_of_host("", 1);
    struct error err;
    char *block = dev->alloc(dev, 2 * HUGE_PAGE, &err);
    int modes[2];

    CHECK_OK(block, err);
    if (!node_provide(&nodes.each[0], block + HUGE_PAGE, HUGE_PAGE)) {
        CHECK(errno == EPERM || errno == ENOSYS); /* as in many containers */
        return;
    }
    for (int i = 0; i < 2; i++)
        CHECK(syscall(SYS_get_mempolicy, &modes[i], NULL, 0UL, block + i * HUGE_PAGE, (long)MPOL_F_ADDR) == 0);
    CHECK(modes[0] == MPOL_DEFAULT && modes[1] == MPOL_PREFERRED);
}

/* ---- Memory and ranks */

static void memory_is_committed_only_where_it_is_touched(void)
{
    struct device *dev = rig_target()->dev;
    struct error err;
    char *block = dev->alloc(dev, GIB, &err);
    unsigned char resident;

    CHECK_OK(block, err);
    block[0] = block[GIB - 1] = 1;
    CHECK(mincore(block + GIB / 2, 1, &resident) == 0 && !(resident & 1));
    CHECK(!dev->alloc(dev, SIZE_MAX - 5, &err) && err.code == ERR_TOO_LARGE);
}

#define TABLE_BYTES ((size_t)128 << 20)
#define FAR_BYTES ((size_t)4 << 20) /* more than one fault maps */

static void unmap_table(void *table)
{
    munmap(table, TABLE_BYTES);
}

static long count_faults(void)
{
    struct rusage usage;

    CHECK(getrusage(RUSAGE_THREAD, &usage) == 0);
    return usage.ru_minflt + usage.ru_majflt;
}

/* A tied head reads the whole table in every step, and must not have to fault it in again. */
static void a_large_table_is_unmapped_only_where_it_was_read_and_keeps_its_values(void)
{
    struct rig *rig = rig_target();
    struct weight table = { .type = QUANT_F32, .cols = 1024, .rows = TABLE_BYTES / 4096, .count = 1 };
    float *values = mmap(NULL, TABLE_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0), out[1024];
    struct error err;

    CHECK(values != MAP_FAILED);
    test_defer(unmap_table, values);
    values[5 * 1024] = 3;
    CHECK_OK(rig->dev->load(rig->dev, &table, WEIGHT_TABLE, values, &err), err);
    rig_rows(rig, &(struct row){ .token = 5 }, 1);
    for (size_t at = FAR_BYTES; at < TABLE_BYTES; at += FAR_BYTES)
        values[at / sizeof *values] = 4;
    RUN(rig, embed, out, &table, 1);
    long before = count_faults();
    for (size_t at = FAR_BYTES; at < TABLE_BYTES; at += FAR_BYTES)
        CHECK(((volatile float *)values)[at / sizeof *values] == 4);
    CHECK(count_faults() - before < (long)(TABLE_BYTES / FAR_BYTES / 2));
    before = count_faults();
    CHECK(out[0] == 3 && ((volatile float *)values)[5 * 1024] == 3);
    CHECK(count_faults() > before);
}

static int better_than(const float *values, int n, int i)
{
    int better = 0;

    for (int j = 0; j < n; j++)
        better += values[j] > values[i] || (values[j] == values[i] && j < i);
    return better;
}

static void the_top_is_right_for_values_that_differ_in_any_digit(void)
{
    static const float centres[] = { 0, 1, -1, 1e30f }, spreads[] = { 0, 1e-42f, 1e-6f, 1e-3f, 100 };
    enum { N = 150 };
    float values[N];
    uint32_t spare[N];
    int32_t top[N];
    uint64_t rng = 1;

    for (int round = 0; round < 400; round++) {
        int n = 1 + (int)rng_below(&rng, N), k = 1 + (int)rng_below(&rng, n), found = 0;
        for (int i = 0; i < n; i++)
            values[i] = (round % 8 ? centres[round % 4] : -0.0f) + spreads[round % 5] * rng_signed(&rng);
        rank_top(top, k, values, n, spare);
        for (int i = 0; i < n; i++) {
            int better = better_than(values, n, i);
            CHECK(better >= k || top[found++] == i);
            CHECK(better != k - 1 || rank_kth(values, n, k, spare) == values[i]);
        }
    }
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        HOST_TEST(each_task_runs_once_and_has_ended_on_return),
        HOST_TEST(idle_workers_sleep_and_all_wake_for_the_next_job),
        HOST_TEST(an_absurd_number_of_threads_is_refused),
        HOST_TEST(threads_stay_within_every_quota_rounded_down),
        HOST_TEST(hardware_threads_of_one_core_count_once),
        HOST_TEST(free_memory_stays_within_every_limit_and_counts_the_cache),
        HOST_TEST(threads_stay_within_the_affinity_mask),
        HOST_TEST(nodes_are_those_with_processors_that_we_may_use),
        HOST_TEST(threads_are_dealt_to_nodes_by_their_processors),
        HOST_TEST(tasks_run_once_however_they_are_shared),
        HOST_TEST(a_worker_stays_on_its_node_and_takes_its_share_first),
        HOST_TEST(memory_is_asked_of_its_node),
        HOST_TEST(memory_is_committed_only_where_it_is_touched),
        HOST_TEST(a_large_table_is_unmapped_only_where_it_was_read_and_keeps_its_values),
        HOST_TEST(the_top_is_right_for_values_that_differ_in_any_digit),
    };

    return harness_main(argc, argv, tests, COUNT(tests));
}
