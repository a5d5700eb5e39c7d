#include "tests/kernel/harness.h"

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/alloc.h"
#include "base/clock.h"
#include "engine/backend/cpu/cpu.h"
#include "engine/backend/cpu/host.h"

#define FEW_THREADS 3 /* divides hardly any shape evenly */

struct deferred {
    void (*release)(void *);
    void *object;
    struct deferred *earlier;
};

static struct device_options target;
static bool is_simulated;
static struct deferred *latest;
static char case_name[256];
static jmp_buf test_end;
static int n_passed, n_failed;

static struct device *open_device(const struct device_options *options, struct error *err)
{
    return options->kind == DEVICE_CUDA ? cuda_open(options, err) : cpu_open(options, err);
}

struct device *target_open(enum activations activations, int threads)
{
    struct device_options options = target;
    struct error err;

    options.activations = activations;
    options.threads = threads ? threads : FEW_THREADS;
    struct device *dev = open_device(&options, &err);
    CHECK_OK(dev, err);
    return dev;
}

bool target_is_cuda(void)
{
    return target.kind == DEVICE_CUDA;
}

bool target_is_slow(void)
{
    return is_simulated;
}

void test_defer(void (*release)(void *), void *object)
{
    latest = xmemdup(&(struct deferred){ release, object, latest }, sizeof *latest);
}

static void close_device(void *dev)
{
    ((struct device *)dev)->close(dev);
}

void test_defer_device(struct device *dev)
{
    test_defer(close_device, dev);
}

void *test_alloc(size_t bytes)
{
    void *data = xcalloc(1, bytes);

    test_defer(free, data);
    return data;
}

void test_case(const char *format, ...)
{
    va_list args;

    va_start(args, format);
    vsnprintf(case_name, sizeof case_name, format, args);
    va_end(args);
}

const void *test_mark(void)
{
    return latest;
}

void test_release(const void *mark)
{
    while (latest != mark) {
        struct deferred next = *latest;
        free(latest);
        latest = next.earlier;
        next.release(next.object);
    }
}

void test_fail(const char *file, int line, const char *format, ...)
{
    va_list args;

    printf("%s:%d: %s%s", file, line, case_name, *case_name ? ": " : "");
    va_start(args, format);
    vprintf(format, args);
    va_end(args);
    putchar('\n');
    test_release(NULL);
    longjmp(test_end, 1);
}

void check_close(const char *file, int line, const float *got, const float *wanted, size_t n, double tolerance)
{
    double squares = 0;

    for (size_t i = 0; i < n; i++)
        squares += (double)wanted[i] * wanted[i];
    double rms = sqrt(squares / (double)n);
    for (size_t i = 0; i < n; i++) {
        double allowed = tolerance * (fabsf(wanted[i]) + rms);
        if (!(fabsf(got[i] - wanted[i]) <= allowed) || isinf(allowed))
            test_fail(file, line, "value %zu of %zu is %.9g, not %.9g within %.3g", i, n, got[i], wanted[i], allowed);
    }
}

void check_same(const char *file, int line, const void *got, const void *wanted, size_t bytes)
{
    const unsigned char *a = got, *b = wanted;
    size_t i = 0;

    if (bytes == 0 || memcmp(a, b, bytes) == 0)
        return;
    while (a[i] == b[i])
        i++;
    test_fail(file, line, "byte %zu of %zu (word %zu) is 0x%02x, not 0x%02x", i, bytes, i / 4, a[i], b[i]);
}

static bool passes(const struct test *test)
{
    *case_name = '\0';
    if (setjmp(test_end))
        return false;
    test->run();
    test_release(NULL);
    return true;
}

static bool skips_long_tests(void)
{
#ifdef __SANITIZE_ADDRESS__
    return true;
#else
    return is_simulated;
#endif
}

static void run_tests(const struct test tests[], size_t n_tests, const char *filter, const char *label, bool host_only)
{
    for (const struct test *test = tests; test < tests + n_tests; test++) {
        if (test->host_only != host_only || !strstr(test->name, filter))
            continue;
        if (test->is_long && skips_long_tests()) {
            printf("skip %-8s %s\n", label, test->name);
            continue;
        }
        double start = clock_ms();
        bool passed = passes(test);
        printf("%-4s %-8s %s (%.0f ms)\n", passed ? "ok" : "FAIL", label, test->name, clock_ms() - start);
        *(passed ? &n_passed : &n_failed) += 1;
    }
}

static void run_on_cpu(const struct test tests[], size_t n_tests, const char *filter)
{
    target.kind = DEVICE_CPU;
    run_tests(tests, n_tests, filter, "host", true);
    for (target.cpu_level = CPU_LEVEL_PORTABLE; target.cpu_level <= host_level(); target.cpu_level++)
        run_tests(tests, n_tests, filter, cpu_level_name(target.cpu_level), false);
}

static void run_on_cuda(const struct test tests[], size_t n_tests, const char *filter)
{
    struct error err;

    target.kind = DEVICE_CUDA;
    struct device *dev = open_device(&target, &err);
    if (!dev) {
        printf("%s: %s\n", err.code == ERR_NOT_FOUND ? "skipped, as there is no card" : "FAIL", err.msg);
        n_failed += err.code != ERR_NOT_FOUND;
        return;
    }
    is_simulated = strcasestr(dev->name, "simulat");
    printf("on %s\n", dev->name);
    dev->close(dev);
    run_tests(tests, n_tests, filter, is_simulated ? "sim" : "cuda", false);
}

int harness_main(int argc, char **argv, const struct test tests[], size_t n_tests)
{
    bool on_cuda = argc > 1 && strcmp(argv[1], "cuda") == 0;

    if (argc < 2 || argc > 3 || (!on_cuda && strcmp(argv[1], "cpu") != 0)) {
        fprintf(stderr, "usage: %s cpu|cuda [PART OF A TEST'S NAME]\n", argv[0]);
        return 2;
    }
    setvbuf(stdout, NULL, _IOLBF, 0);
    (on_cuda ? run_on_cuda : run_on_cpu)(tests, n_tests, argc == 3 ? argv[2] : "");
    printf("%d passed, %d failed\n", n_passed, n_failed);
    return n_failed != 0;
}
