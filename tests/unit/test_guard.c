/* A mapped model that is cut short harms no thread that reads it. cmocka would replace the handler of SIGBUS in every
 * test after the first, so there is one. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "base/thread.h"
#include "engine/gguf/guard.h"
#include "engine/gguf/preload.h"

static void *read_last_byte(void *argument)
{
    const struct gguf_shard *shard = argument;

    return ((const volatile char *)shard->data)[shard->bytes - 1] ? argument : NULL;
}

static void a_read_past_the_new_end_is_survived_and_remembered(void **state)
{
    char path[] = "/tmp/dsd-XXXXXX";
    int fd = mkstemp(path);
    struct buf bytes = { 0 };
    struct findings findings = { 0 };
    struct error err;
    struct stat before = { 0 };
    pthread_t reader;
    void *nonzero;

    (void)state;
    assert_true(file_read(&bytes, "tests/data/llama.gguf", 1 << 26, &err) && file_write_fd(fd, bytes.data, bytes.len));
    struct gguf *file = gguf_open(path, &findings);
    struct guard *guard = guard_start(file, &err);
    assert_true(guard && unlink(path) == 0 && fstat(fd, &before) == 0 && guard_check(guard, &err));

    assert_int_equal(ftruncate(fd, 0), 0);
    struct preload *preload =
        preload_start(&(struct stretch){ file->shards->data, bytes.len }, 1, 2, mapping_populate_huge);
    preload_next(preload);
    preload_stop(preload);
    xthread_create(&reader, "reader", read_last_byte, file->shards);
    assert_true(pthread_join(reader, &nonzero) == 0 && !nonzero);

    /* Even if the file then looks as it did, as it would after an error of the disk. */
    assert_true(ftruncate(fd, before.st_size) == 0 &&
                futimens(fd, (struct timespec[]){ before.st_atim, before.st_mtim }) == 0);
    assert_false(guard_check(guard, &err));
    assert_non_null(strstr(err.msg, path));
    guard_stop(guard);
    gguf_close(file);
    findings_free(&findings);
    buf_free(&bytes);
    close(fd);
}

int main(void)
{
    const struct CMUnitTest tests[] = { cmocka_unit_test(a_read_past_the_new_end_is_survived_and_remembered) };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
