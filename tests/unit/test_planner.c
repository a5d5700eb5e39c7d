/* The planner under a cgroup's memory limit, with the published model's shapes. The Makefile has this program's calls
 * of file_read wrapped, so that what it reads of /proc and /sys is made up. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "engine/plan/planner.h"
#include "engine/plan/published.h"

#define GIB (UINT64_C(1) << 30)

/* Of the process's cgroup, on a machine with 512 GiB. */
static struct group {
    const char *limit_file;
    uint64_t limit, anonymous, in_tmpfs;
} group;

/* NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's name */
bool __wrap_file_read(struct buf *out, const char *path, size_t limit, struct error *err)
{
    const char *name = strstr(path, "/service/");

    (void)limit;
    if (strcmp(path, "/proc/meminfo") == 0)
        buf_puts(out, "MemTotal: 536870912 kB\nMemAvailable: 536870912 kB\n");
    else if (strcmp(path, "/proc/self/cgroup") == 0)
        buf_puts(out, "0::/service\n");
    else if (name && strcmp(name, "/service/memory.stat") == 0)
        buf_printf(out, "anon %" PRIu64 "\nfile 999999999999\nshmem %" PRIu64 "\n", group.anonymous, group.in_tmpfs);
    else if (name && strcmp(name + strlen("/service/"), group.limit_file) == 0)
        buf_printf(out, "%" PRIu64 "\n", group.limit);
    else
        return error_set(err, ERR_NOT_FOUND, "%s is absent", path);
    return true;
}

struct fixture {
    struct gguf *file;
    struct model *model;
    struct placement placed;
    struct error err;
};

static int set_up(void **state)
{
    static struct fixture f;
    struct findings findings = { 0 };
    struct hollow_file hollow;

    assert_true(published_make(&hollow, published_in_full, &f.err));
    f.file = gguf_open(hollow.path, &findings);
    f.model = model_read(f.file, &findings);
    findings_free(&findings);
    close(hollow.fd);
    free(hollow.blanks);
    *state = &f;
    return 0;
}

static int tear_down(void **state)
{
    struct fixture *f = *state;

    model_free(f->model);
    gguf_close(f->file);
    return 0;
}

static bool place(struct fixture *f, struct group limits, int tp)
{
    const struct wish wish = {
        .team = { .device = { DEVICE_CPU, .threads = 1 }, .link.mesh = { 1, tp } },
        .plan = { .slots = 4, .spare_bytes = 4 * GIB },
    };

    group = limits;
    if (!planner_place(&f->placed, f->model, &wish, &f->err))
        return false;
    team_close(f->placed.team);
    return true;
}

static void what_is_free_is_the_limit_less_what_cannot_be_evicted(void **state)
{
    struct fixture *f = *state;

    assert_true(place(f, (struct group){ "memory.max", 256 * GIB, 40 * GIB, 16 * GIB }, 1));
    assert_int_equal(f->placed.ram_bytes, 200 * GIB);
    assert_int_equal(model_budget(f->model, 0)->free_bytes, 200 * GIB);
    assert_false(f->placed.plan.paged_weights);
    assert_in_range(f->placed.spare_ram_bytes, 1, 200 * GIB - model_info(f->model)->weight_bytes);
    assert_true(place(f, (struct group){ "memory.high", .limit = 64 * GIB }, 1));
    assert_int_equal(f->placed.ram_bytes, 64 * GIB);
}

static void under_a_low_limit_the_weights_are_paged_and_the_rest_fits(void **state)
{
    struct fixture *f = *state;
    const struct model_plan *plan = &f->placed.plan;

    assert_true(place(f, (struct group){ "memory.max", 6 * GIB, .anonymous = 2 * GIB }, 1));
    const struct budget *b = model_budget(f->model, 0);

    assert_true(plan->paged_weights);
    assert_int_equal(f->placed.spare_ram_bytes, 0);
    assert_true(plan->page_bytes * plan->pages + plan->spare_bytes + b->window_bytes + b->array_bytes < 4 * GIB);
}

static void what_cannot_be_paged_is_refused_with_the_limit(void **state)
{
    struct fixture *f = *state;

    assert_false(place(f, (struct group){ "memory.max", .limit = GIB / 4 }, 1));
    assert_non_null(strstr(f->err.msg, "has 256.0 MiB free, too little"));
    assert_false(place(f, (struct group){ "memory.max", .limit = 64 * GIB }, 2)); /* whose shares are copies */
    assert_non_null(strstr(f->err.msg, "has 32.0 GiB free, too little"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(what_is_free_is_the_limit_less_what_cannot_be_evicted),
        cmocka_unit_test(under_a_low_limit_the_weights_are_paged_and_the_rest_fits),
        cmocka_unit_test(what_cannot_be_paged_is_refused_with_the_limit),
    };

    return cmocka_run_group_tests(tests, set_up, tear_down);
}
