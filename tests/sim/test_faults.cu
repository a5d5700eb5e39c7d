/* Plants faults in small kernels and in the calls around them, to show that the simulator catches each. */
#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "engine/backend/cuda/reduce.cuh"
#include "tests/sim/sim.h"

extern "C" {
#include "tests/kernel/rig.h"
}

constexpr int SEEDS = 8, N = 2 * WARP;

static struct rig *rig_seeded(uint64_t seed)
{
    sim_settings settings = sim_presets();

    settings.seed = seed;
    sim_configure(settings);
    return rig_target();
}

static int *ints(struct rig *rig, int n)
{
    return static_cast<int *>(rig_put(rig, test_alloc(n * sizeof(int)), n * sizeof(int)));
}

static const int *fetched(struct rig *rig, const int *array, int n)
{
    return static_cast<const int *>(rig_get(rig, array, n * sizeof(int)));
}

/* ---- Faults that end the program */

/* What a child says as it dies of plant(rig). */
template <class Plant>
static const char *last_words(Plant plant)
{
    constexpr size_t most = 1 << 14;
    char *words = static_cast<char *>(test_alloc(most));
    struct rig *rig = rig_target();
    int fd = memfd_create("stderr", 0), status;
    pid_t child = fork();

    if (child == 0) {
        const rlimit no_core = {};
        setrlimit(RLIMIT_CORE, &no_core);
        dup2(fd, STDERR_FILENO);
        plant(rig);
        cudaStreamSynchronize(cuda_of(rig->dev)->stream);
        _exit(0);
    }
    CHECK(waitpid(child, &status, 0) == child && pread(fd, words, most - 1, 0) >= 0);
    close(fd);
    CHECK_THAT(status != 0, "the fault went unnoticed");
    return words;
}

/* A sanitizer may see the fault first. It has its own words, but also names the place. */
static void check_words(const char *words, const char *place, const char *cause)
{
    bool sanitized = strstr(words, "AddressSanitizer: use-after-poison") || strstr(words, "misaligned address");

    CHECK_THAT(sanitized || (strstr(words, place) && strstr(words, cause)), "no \"%s\" and \"%s\" in: %s", place, cause,
               words);
}

#define CHECK_FAULT(place, cause, ...) check_words(last_words([&](struct rig *rig) { __VA_ARGS__; }), place, cause)
#define CHECK_KERNEL_FAULT(cause, kernel, ...) \
    CHECK_FAULT("kernel " #kernel, cause, LAUNCH(rig->dev, kernel, __VA_ARGS__))

static __global__ void write_at(int *array, int index)
{
    array[index] = 1;
}

static __global__ void read_at(int *array, int index)
{
    array[0] = array[index];
}

static void an_overrun_of_device_memory_is_caught(void)
{
    CHECK_KERNEL_FAULT("outside an allocation of 40 bytes", write_at, 1, WARP, 0, ints(rig, 10), 10);
    CHECK_KERNEL_FAULT("outside an allocation of 40 bytes", write_at, 1, WARP, 0, ints(rig, 10), -1);
    CHECK_KERNEL_FAULT("outside any allocation", write_at, 1, WARP, 0, ints(rig, 10), 10000);
    CHECK_KERNEL_FAULT("outside any allocation", read_at, 1, WARP, 0, ints(rig, 64), 64);
    CHECK_FAULT("a copy's destination", "outside", rig->dev->copy(rig->dev, ints(rig, 10), ints(rig, 11), 44));
}

/* An op that takes two arrays, and writes at that index of the first. */
static void write_in_scratch(struct rig *rig, int index)
{
    for (int pass = 0; pass < 2; pass++) {
        scratch memory(&rig->step);

        pass ? rig_reserve(rig) : (void)rig_rehearse(rig);
        int *first = memory.take<int>(N);
        memory.take<int>(N);
        LAUNCH(rig->dev, write_at, 1, WARP, 0, first, index);
    }
}

static void an_overrun_from_one_scratch_array_towards_the_next_is_caught(void)
{
    struct rig *sound = rig_target();

    write_in_scratch(sound, N - 1);
    rig_finish(sound);
    CHECK_FAULT("kernel write_at", "outside a scratch array of 256 bytes", write_in_scratch(rig, N));
}

static __global__ void write_shared_at(int index)
{
    SHARED(int, array);

    array[index] = 1;
}

static void an_overrun_of_shared_memory_is_caught(void)
{
    CHECK_KERNEL_FAULT("40 bytes of shared memory", write_shared_at, 1, WARP, 40, 10);
    CHECK_KERNEL_FAULT("40 bytes of shared memory", write_shared_at, 1, WARP, 40, -1);
    CHECK_KERNEL_FAULT("40 bytes of shared memory", write_shared_at, 1, WARP, 40, 1000);
    CHECK_KERNEL_FAULT("0 bytes of shared memory", write_shared_at, 1, WARP, 0, 0);
}

template <class T>
static __global__ void copy_from(int *array, int byte)
{
    *reinterpret_cast<T *>(array) = *reinterpret_cast<T *>(reinterpret_cast<char *>(array) + byte);
}

static __global__ void read_part_of_vector(int *array, int first)
{
    int4 vector = *reinterpret_cast<const int4 *>(array + first);

    array[0] = vector.x + vector.w;
}

static void a_misaligned_access_is_caught(void)
{
    CHECK_KERNEL_FAULT("misaligned", copy_from<uint4>, 1, WARP, 0, ints(rig, N), 24);
    CHECK_KERNEL_FAULT("misaligned", read_part_of_vector, 1, WARP, 0, ints(rig, N), 2);
    CHECK_KERNEL_FAULT("misaligned", copy_from<float2>, 1, WARP, 0, ints(rig, N), 12);
    CHECK_KERNEL_FAULT("misaligned", copy_from<int>, 1, WARP, 0, ints(rig, N), 34);
}

static __global__ void barrier_for_some(unsigned threads)
{
    if (threadIdx.x < threads)
        __syncthreads();
}

static __global__ void shuffle_for_some(unsigned lanes, unsigned mask)
{
    if (threadIdx.x < lanes)
        __shfl_xor_sync(mask, 1, 1);
    __syncthreads();
}

static void threads_that_part_at_a_barrier_or_shuffle_are_caught(void)
{
    CHECK_KERNEL_FAULT("the warps of a block diverged", barrier_for_some, 1, N, 0, WARP);
    CHECK_KERNEL_FAULT("the lanes of a warp diverged", barrier_for_some, 1, N, 0, 5);
    CHECK_KERNEL_FAULT("the lanes of a warp diverged", shuffle_for_some, 1, WARP, 0, 16, ALL_LANES);
    CHECK_KERNEL_FAULT("leaves lanes out", shuffle_for_some, 1, WARP, 0, WARP, 0xFFFF);
}

struct nested {
    int count;
    struct {
        float scale;
        int *arrays[2];
    } inner;
};

static __global__ void follow(nested argument, int which)
{
    argument.inner.arrays[which][0] = 1;
}

static int *on_another_card()
{
    void *memory;

    CHECK(!cudaSetDevice(1) && !cudaMalloc(&memory, 4) && !cudaSetDevice(0));
    return static_cast<int *>(memory);
}

static void a_pointer_that_the_card_cannot_follow_is_caught(void)
{
    int on_host = 0;

    CHECK_KERNEL_FAULT("does not point into the card's memory", write_at, 1, WARP, 0, &on_host, 0);
    CHECK_KERNEL_FAULT("does not point into the card's memory", follow, 1, WARP, 0,
                       nested{ 1, { 1, { ints(rig, 1), &on_host } } }, 1);
    CHECK_KERNEL_FAULT("argument 1 points into card 1", write_at, 1, WARP, 0, on_another_card(), 0);
    CHECK_FAULT("a copy's source", "not in the card's memory", rig->dev->copy(rig->dev, ints(rig, 1), &on_host, 4));
}

static __global__ void wait_for(const volatile int *flag)
{
    while (threadIdx.x == 0 && !*flag)
        sim_pause();
    __syncthreads();
}

static void a_wait_that_cannot_end_is_reported_as_a_deadlock(void)
{
    CHECK_FAULT("deadlock", "wait_for on card 0", LAUNCH(rig->dev, wait_for, 1, N, 0, ints(rig, 1)));
}

static void finish_on_another_thread(struct rig *rig)
{
    auto finish = [](void *stream) -> void * {
        cudaStreamSynchronize(static_cast<cudaStream_t>(stream));
        return nullptr;
    };
    pthread_t thread;

    CHECK(!pthread_create(&thread, nullptr, finish, cuda_of(rig->dev)->stream) && !pthread_join(thread, nullptr));
}

static void pin_and_reset(int card)
{
    void *memory;

    CHECK(!cudaSetDevice(card) && !cudaMallocHost(&memory, 4) && !cudaDeviceReset());
}

static void starting_a_card_unasked_or_resetting_one_in_use_is_caught(void)
{
    CHECK_FAULT("a call of CUDA", "has not chosen", finish_on_another_thread(rig));
    CHECK_FAULT("a call of CUDA", "has not chosen", CHECK(!cudaSetDevice(1) && !cudaDeviceReset()); rig_finish(rig));
    CHECK_FAULT("card 1", "still in use", (void)rig; pin_and_reset(1));
}

/* ---- Faults that spoil the result */

/* Of SEEDS orders, those in which run(rig, out) does not leave out[i] = i. */
template <class Run>
static int wrong_runs(Run run)
{
    int wrong = 0;

    for (int seed = 0; seed < SEEDS; seed++) {
        struct rig *rig = rig_seeded(seed);
        int *out = ints(rig, N), i = 0;
        run(rig, out);
        for (const int *got = fetched(rig, out, N); i < N && got[i] == i;)
            i++;
        wrong += i < N;
    }
    return wrong;
}

#define WRONG_RUNS(kernel, grid, threads, ...) \
    wrong_runs(                                \
        [](struct rig *rig, int *out) { LAUNCH(rig->dev, kernel, grid, threads, N * sizeof(int), out, __VA_ARGS__); })

static __global__ void swap_through_shared(int *out, int distance, bool wait)
{
    SHARED(int, values);

    values[threadIdx.x ^ distance] = threadIdx.x ^ distance;
    if (wait && distance < WARP)
        __syncwarp();
    else if (wait)
        __syncthreads();
    out[threadIdx.x] = values[threadIdx.x];
}

static void a_missing_barrier_spoils_the_result(void)
{
    CHECK(WRONG_RUNS(swap_through_shared, 1, N, WARP, true) == 0);
    CHECK(WRONG_RUNS(swap_through_shared, 1, N, WARP, false) == SEEDS);
    CHECK(WRONG_RUNS(swap_through_shared, 1, N, 1, true) == 0);
    CHECK(WRONG_RUNS(swap_through_shared, 1, N, 1, false) == SEEDS);
}

/* Right only if the first half of the grid runs before the second. */
static __global__ void lean_on_earlier_threads(int *out, int half)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;

    out[i] = i < half ? i : out[i - half] + half;
}

static void leaning_on_the_order_of_blocks_or_warps_spoils_the_result(void)
{
    CHECK(WRONG_RUNS(lean_on_earlier_threads, 2, WARP, WARP) % SEEDS != 0);
    CHECK(WRONG_RUNS(lean_on_earlier_threads, 1, N, WARP) % SEEDS != 0);
}

static __global__ void count_through_a_copy(int *out, int groups_left_pending)
{
    SHARED(int, values);

    out[threadIdx.x] = values[threadIdx.x] = threadIdx.x;
    sim_copy_async(&values[threadIdx.x], &out[threadIdx.x], sizeof(int), sizeof(int));
    sim_commit_copies();
    sim_commit_copies();
    sim_wait_copies(groups_left_pending);
    out[threadIdx.x] = values[threadIdx.x];
}

static void an_asynchronous_copy_lands_only_at_its_wait(void)
{
    CHECK(WRONG_RUNS(count_through_a_copy, 1, N, 1) == 0);
    CHECK(WRONG_RUNS(count_through_a_copy, 1, N, 2) == SEEDS);
}

static __global__ void count(int *out)
{
    out[threadIdx.x] = threadIdx.x;
}

/* It lasts until the test ends. */
static cudaStream_t second_stream()
{
    cudaStream_t stream;

    CHECK(!cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    test_defer([](void *made) { cudaStreamDestroy(static_cast<cudaStream_t>(made)); }, stream);
    return stream;
}

template <bool wait>
static void count_on_another_stream(struct rig *rig, int *out)
{
    cudaStream_t other = second_stream();
    cudaEvent_t counted;
    void *arguments[] = { &out };

    rig_finish(rig);
    CHECK(!cudaEventCreateWithFlags(&counted, cudaEventDisableTiming));
    CHECK(!cudaLaunchKernel(count, 1, N, arguments, 0, other) && !cudaEventRecord(counted, other));
    CHECK(!wait || !cudaStreamWaitEvent(cuda_of(rig->dev)->stream, counted, 0));
    cudaEventDestroy(counted);
}

static void a_missing_event_wait_spoils_the_result(void)
{
    CHECK(wrong_runs(count_on_another_stream<true>) == 0);
    CHECK(wrong_runs(count_on_another_stream<false>) > 0);
}

static void a_kernel_may_wait_for_another_stream(void)
{
    for (int seed = 0; seed < SEEDS; seed++) {
        struct rig *rig = rig_seeded(seed);
        int *flag = ints(rig, 1);
        rig_finish(rig);
        LAUNCH(rig->dev, wait_for, 2, N, 0, flag);
        CHECK(!cudaMemsetAsync(flag, 1, sizeof *flag, second_stream()));
        CHECK(*fetched(rig, flag, 1) == 0x01010101);
    }
}

struct note {
    int text, change;
    volatile int is_asked, is_answered;
};

/* Were the fence no barrier to the compiler, it would read the text only once. The wait does without
 * sim_pause, as that call would be a barrier itself. */
static __global__ void ask_host(note *n)
{
    if (threadIdx.x != 0)
        return;
    const int before = n->text;

    n->is_asked = 1;
    while (!n->is_answered) {
    }
    __threadfence_system();
    n->change = n->text - before;
}

static void *answer(void *asked)
{
    note *n = static_cast<note *>(asked);

    while (!__atomic_load_n(&n->is_asked, __ATOMIC_ACQUIRE))
        sched_yield();
    n->text++;
    __atomic_store_n(&n->is_answered, 1, __ATOMIC_RELEASE);
    return nullptr;
}

static void after_a_fence_a_kernel_sees_what_the_host_wrote(void)
{
    struct rig *rig = rig_target();
    void *pinned;
    pthread_t host;

    CHECK(!cudaMallocHost(&pinned, sizeof(note)));
    note *n = static_cast<note *>(memset(pinned, 0, sizeof(note)));
    CHECK(!pthread_create(&host, nullptr, answer, n));
    LAUNCH(rig->dev, ask_host, 1, WARP, 0, n);
    rig_finish(rig);
    CHECK(!pthread_join(host, nullptr) && n->change == 1);
    CHECK(!cudaFreeHost(n));
}

static int count_mappings()
{
    FILE *maps = fopen("/proc/self/maps", "r");
    int n = 0;

    CHECK(maps);
    for (int c; (c = getc(maps)) != EOF;)
        n += c == '\n';
    fclose(maps);
    return n;
}

static __global__ void __launch_bounds__(MAX_THREADS) pause_once(int)
{
    if (threadIdx.x == 0)
        sim_pause();
    __syncthreads();
}

static void threads_that_wait_do_not_use_up_the_hosts_mappings(void)
{
    constexpr int blocks = 4;
    struct rig *rig = rig_target();
    const int before = count_mappings();

    LAUNCH(rig->dev, pause_once, blocks, MAX_THREADS, 0, 0);
    rig_finish(rig);
    CHECK(count_mappings() - before < blocks * MAX_THREADS / 4);
}

static void memory_that_was_never_written_holds_nan(void)
{
    struct rig *rig = rig_target();
    struct error err;
    void *memory = rig->dev->alloc(rig->dev, 4, &err);

    CHECK(isnan(*static_cast<float *>(rig_get(rig, memory, 4))));
    CHECK(isnan(__half2float(*static_cast<__half *>(rig_get(rig, memory, 2)))));
}

/* ---- What a card refuses */

static __global__ void __launch_bounds__(MAX_THREADS) idle(int)
{
}

static bool launches(dim3 grid, int threads, size_t shared_bytes)
{
    struct device *dev = rig_target()->dev;
    struct error err;

    LAUNCH(dev, idle, grid, threads, shared_bytes, 0);
    bool launched = dev->finish(dev, &err);
    CHECK(launched || strstr(err.msg, "idle: invalid"));
    return launched;
}

static void launches_past_a_cards_limits_fail(void)
{
    CHECK(launches(dim3(1, 65535), WARP, 0) && !launches(dim3(1, 65536), WARP, 0));
    CHECK(launches(1, MAX_THREADS, 0) && !launches(1, MAX_THREADS + WARP, 0));
    CHECK(launches(1, WARP, MAX_SHARED_BYTES) && !launches(1, WARP, MAX_SHARED_BYTES + 1));
}

template <int threads>
static __global__ void __launch_bounds__(threads, 2) bounded(int)
{
}

static void a_block_beyond_its_launch_bounds_is_caught(void)
{
    CHECK(strstr(last_words([](struct rig *rig) { LAUNCH(rig->dev, bounded<96>, 1, 128, 0, 0); }), "allow 96"));
    CHECK(strstr(last_words([](struct rig *rig) { LAUNCH(rig->dev, count, 1, 288, 0, nullptr); }), "allow 256"));
}

static void large_shared_memory_must_be_asked_for(void)
{
    int index = 0;
    void *arguments[] = { &index };
    cudaStream_t stream = cuda_of(rig_target()->dev)->stream;

    CHECK(cudaLaunchKernel(write_shared_at, 1, WARP, arguments, 48 << 10, stream) == cudaSuccess);
    CHECK(cudaLaunchKernel(write_shared_at, 1, WARP, arguments, 49 << 10, stream) == cudaErrorInvalidValue);
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(an_overrun_of_device_memory_is_caught),
        TEST(an_overrun_from_one_scratch_array_towards_the_next_is_caught),
        TEST(an_overrun_of_shared_memory_is_caught),
        TEST(a_misaligned_access_is_caught),
        TEST(threads_that_part_at_a_barrier_or_shuffle_are_caught),
        TEST(a_pointer_that_the_card_cannot_follow_is_caught),
        TEST(a_wait_that_cannot_end_is_reported_as_a_deadlock),
        TEST(starting_a_card_unasked_or_resetting_one_in_use_is_caught),
        TEST(a_missing_barrier_spoils_the_result),
        TEST(leaning_on_the_order_of_blocks_or_warps_spoils_the_result),
        TEST(an_asynchronous_copy_lands_only_at_its_wait),
        TEST(a_missing_event_wait_spoils_the_result),
        TEST(a_kernel_may_wait_for_another_stream),
        TEST(after_a_fence_a_kernel_sees_what_the_host_wrote),
        TEST(threads_that_wait_do_not_use_up_the_hosts_mappings),
        TEST(memory_that_was_never_written_holds_nan),
        TEST(launches_past_a_cards_limits_fail),
        TEST(a_block_beyond_its_launch_bounds_is_caught),
        TEST(large_shared_memory_must_be_asked_for),
    };

    return harness_main(argc, argv, tests, COUNT(tests));
}
