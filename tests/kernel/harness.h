/* harness.h: the runner of the kernel and model tests. It needs only libc.
 *
 *     test_NAME cpu|cuda [PART OF A TEST'S NAME]
 *
 * `cpu` runs each test on every level that the host supports; `cuda` on the card or the simulator, whichever is
 * linked. Tests run from the root of the repository. rig.h has the means to run an op beside its twin. */
#pragma once

#include "engine/backend/device.h"

struct test {
    const char *name;
    void (*run)(void);
    bool host_only; /* has nothing to do with the target: runs once, under `cpu` */
    /* Left out under ASan, where shorter tests run the same kernels, and in the simulator, which
     * tests/e2e/test_conformance.py holds to the same gates. */
    bool is_long;
};

/* clang-format off */
#define TEST(function) { #function, function, false, false }
#define HOST_TEST(function) { #function, function, true, false }
#define LONG_TEST(function) { #function, function, false, true }
/* clang-format on */

/* Returns the exit status. */
int harness_main(int argc, char **argv, const struct test tests[], size_t n_tests);

/* ---- The target */

/* A new device of the kind and level under test, which the caller closes. 0 threads: a few. */
struct device *target_open(enum activations activations, int threads);
bool target_is_cuda(void);
/* The simulator: take fewer and smaller cases. */
bool target_is_slow(void);

/* ---- Checks. One that fails ends its test, after running what was deferred. */

/* Calls `release` when the test ends, the latest first. */
void test_defer(void (*release)(void *), void *object);
void test_defer_device(struct device *dev); /* closes it then */
/* Releases at once all that was deferred since the mark, for a test of many cases. */
const void *test_mark(void);
void test_release(const void *mark);
/* Zeroed host memory that lasts until the test ends. */
void *test_alloc(size_t bytes);
/* Names the case at hand, for the message of a failure. */
void test_case(const char *format, ...) PRINTF_LIKE(1, 2);

__attribute__((noreturn)) void test_fail(const char *file, int line, const char *format, ...) PRINTF_LIKE(3, 4);
void check_close(const char *file, int line, const float *got, const float *wanted, size_t n, double tolerance);
void check_same(const char *file, int line, const void *got, const void *wanted, size_t bytes);

#define FAIL(...) test_fail(__FILE__, __LINE__, __VA_ARGS__)
#define CHECK(condition) ((condition) ? (void)0 : FAIL("%s", #condition))
#define CHECK_THAT(condition, ...) ((condition) ? (void)0 : FAIL(__VA_ARGS__))
/* For a call that fills `err`, a struct error, when it fails. */
#define CHECK_OK(call, err) CHECK_THAT(call, "%s", (err).msg)
/* Each value is within tolerance × (its size + the root mean square of `wanted`). NaN is close to nothing. */
#define CHECK_CLOSE(got, wanted, n, tolerance) check_close(__FILE__, __LINE__, got, wanted, n, tolerance)
#define CHECK_SAME(got, wanted, bytes) check_same(__FILE__, __LINE__, got, wanted, bytes)
