/* device.cu: a card as a struct device: finding it, its memory, and its one stream. */
#include <stdio.h>
#include <unistd.h>

#include "engine/backend/cuda/staging.cuh"

extern "C" {
#include "base/alloc.h"
#include "base/crew.h"
#include "engine/backend/card.h"
}

constexpr int LEAST_CAPABILITY = 8;
constexpr size_t SCRATCH_ALIGNMENT = 256;
constexpr size_t SCRATCH_GAP = 256;       /* behind each array, where the simulator watches for an overrun */
constexpr size_t GRANULE = 2 << 20;       /* a card's page, which cudaMalloc shares only among small allocations */
constexpr double LEAST_MEMORY_GB_S = 100; /* for a card that does not tell its clock */
constexpr double MIB = 1 << 20;

/* By default CUDA loads each kernel at its first launch, which takes memory and stalls the stream while serving. This
 * runs before main, since changing the environment is safe only while there is one thread. */
__attribute__((constructor)) static void load_kernels_at_start()
{
    setenv("CUDA_MODULE_LOADING", "EAGER", 1);
}

/* ---- The stream */

static void device_attach(struct device *dev)
{
    cuda_check(cuda_of(dev), cudaSetDevice(cuda_of(dev)->gpu), "choosing it");
}

bool cuda_check(cuda_device *cuda, cudaError_t status, const char *what)
{
    if (status != cudaSuccess && !cuda->failure.code)
        error_format(&cuda->failure, ERR_INTERNAL, "%s failed: %s: %s", cuda->device.name, what,
                     cudaGetErrorString(status));
    return !cuda->failure.code;
}

bool cuda_is_sound(const cuda_device *cuda, struct error *err)
{
    if (cuda->failure.code)
        *err = cuda->failure;
    return !cuda->failure.code;
}

void cuda_copy(cuda_device *cuda, void *to, const void *from, size_t bytes, cudaMemcpyKind kind)
{
    if (bytes && !cuda->failure.code)
        cuda_check(cuda, cudaMemcpyAsync(to, from, bytes, kind, cuda->stream), "copying");
}

static void device_copy(struct device *dev, void *to, const void *from, size_t bytes)
{
    cuda_copy(cuda_of(dev), to, from, bytes, cudaMemcpyDeviceToDevice);
}

static bool device_finish(struct device *dev, struct error *err)
{
    cuda_device *cuda = cuda_of(dev);

    if (cuda_check(cuda, cudaStreamSynchronize(cuda->stream), "running kernels"))
        staging_deliver(cuda);
    return cuda_is_sound(cuda, err);
}

/* ---- Memory */

static uint64_t device_free_bytes(struct device *dev)
{
    size_t free_bytes, total_bytes;

    return cuda_check(cuda_of(dev), cudaMemGetInfo(&free_bytes, &total_bytes), "measuring memory") ? free_bytes : 0;
}

static void *device_alloc(struct device *dev, size_t bytes, struct error *err)
{
    cuda_device *cuda = cuda_of(dev);
    void *memory = nullptr;
    cudaError_t status = cuda->failure.code ? cudaSuccess : cudaMalloc(&memory, MAX(bytes, 1));

    if (status == cudaErrorMemoryAllocation) {
        error_format(err, ERR_TOO_LARGE, "%s is out of memory: %.1f MiB more are needed and %.1f MiB are free",
                     dev->name, bytes / MIB, device_free_bytes(dev) / MIB);
        return nullptr;
    }
    cuda_check(cuda, status, "allocating memory");
    if (!cuda_is_sound(cuda, err))
        return nullptr;
    void *grown = xgrow(cuda->allocations, &cuda->allocations_capacity, cuda->n_allocations + 1, sizeof memory);
    cuda->allocations = static_cast<void **>(grown);
    return cuda->allocations[cuda->n_allocations++] = memory;
}

void cuda_free(cuda_device *cuda, void *memory)
{
    for (size_t i = cuda->n_allocations; i--;)
        if (cuda->allocations[i] == memory) {
            cuda->allocations[i] = cuda->allocations[--cuda->n_allocations];
            cuda_check(cuda, cudaStreamSynchronize(cuda->stream), "running kernels");
            cuda_check(cuda, cudaFree(memory), "freeing memory");
            return;
        }
}

void *scratch::take_bytes(size_t bytes)
{
    auto &pool = cuda->scratch;
    size_t offset = pool.used;

    pool.used += ROUND_UP(bytes + SCRATCH_GAP, SCRATCH_ALIGNMENT);
    pool.peak = MAX(pool.peak, pool.used);
    if (pool.used > pool.capacity && !cuda->rehearsing && !cuda->failure.code)
        error_format(&cuda->failure, ERR_INTERNAL, "%s: an op needs %zu bytes of scratch memory, but %zu were reserved",
                     cuda->device.name, pool.used, pool.capacity);
    if (pool.used <= pool.capacity) {
        MARK_SCRATCH(pool.base + offset, bytes, pool.used - offset);
    }
    /* Without a pool no kernel will see the address, but an op may still take NULL to mean "absent". */
    uintptr_t base = pool.base ? reinterpret_cast<uintptr_t>(pool.base) : SCRATCH_ALIGNMENT;
    return reinterpret_cast<void *>(base + offset); // NOLINT(performance-no-int-to-ptr): it may be no object's address
}

int *scratch::counters(size_t n)
{
    auto &counters = cuda->counters;

    counters.peak = MAX(counters.peak, n);
    if (n > counters.capacity && !cuda->rehearsing && !cuda->failure.code)
        error_format(&cuda->failure, ERR_INTERNAL, "%s: an op needs %zu counters, but %zu were reserved",
                     cuda->device.name, n, counters.capacity);
    return counters.base;
}

static void device_rehearse(struct device *dev)
{
    cuda_of(dev)->rehearsing = true;
}

static uint64_t device_estimate(struct device *dev)
{
    cuda_device *cuda = cuda_of(dev);
    const uint64_t bytes = cuda->scratch.peak + cuda->counters.peak * sizeof(int);

    cuda->rehearsing = false;
    cuda->scratch.peak = cuda->scratch.capacity;
    cuda->counters.peak = cuda->counters.capacity;
    return bytes;
}

static bool reserve_counters(cuda_device *cuda, struct error *err)
{
    auto &counters = cuda->counters;
    const size_t bytes = counters.peak * sizeof *counters.base;

    if (counters.peak <= counters.capacity)
        return true;
    cuda_free(cuda, counters.base);
    counters.base = static_cast<int *>(device_alloc(&cuda->device, bytes, err));
    counters.peak = counters.capacity = counters.base ? counters.peak : 0;
    if (counters.base)
        cuda_check(cuda, cudaMemsetAsync(counters.base, 0, bytes, cuda->stream), "clearing memory");
    return counters.base && cuda_is_sound(cuda, err);
}

static bool device_reserve(struct device *dev, struct error *err)
{
    cuda_device *cuda = cuda_of(dev);
    auto &pool = cuda->scratch;

    cuda->rehearsing = false;
    if (!reserve_counters(cuda, err))
        return error_prefix(err, "scratch memory");
    if (pool.peak <= pool.capacity)
        return cuda_is_sound(cuda, err);
    cuda_free(cuda, pool.base);
    pool.base = static_cast<char *>(device_alloc(dev, pool.peak, err));
    pool.peak = pool.capacity = pool.base ? pool.peak : 0;
    return pool.base || error_prefix(err, "scratch memory");
}

/* ---- Opening and closing */

/* Nothing can be done about a failure here, and a lost card fails every call. */
static void device_close(struct device *dev)
{
    cuda_device *cuda = cuda_of(dev);

    if (cuda->fork)
        device_close(&cuda->fork->device);
    if (cuda->stream) {
        cudaStreamSynchronize(cuda->stream);
        cudaStreamDestroy(cuda->stream);
    }
    cuda_forget_recordings(cuda);
    for (size_t i = 0; i < cuda->n_allocations; i++)
        cudaFree(cuda->allocations[i]);
    staging_close(cuda);
    crew_stop(cuda->placers);
    free(cuda->allocations);
    free(cuda);
}

static bool open_stream(cuda_device *cuda)
{
    return cuda_check(cuda, cudaStreamCreateWithFlags(&cuda->stream, cudaStreamNonBlocking), "creating a stream") &&
           staging_open(cuda);
}

static struct device *device_fork(struct device *dev, struct error *err)
{
    cuda_device *fork = cuda_of(dev)->fork = static_cast<cuda_device *>(xcalloc(1, sizeof(cuda_device)));

    fork->device = *dev;
    fork->gpu = cuda_of(dev)->gpu;
    fork->placers = crew_start("dsd-place", 0);
    open_stream(fork);
    return cuda_is_sound(fork, err) ? &fork->device : nullptr;
}

/* The runtime gives one status both for no driver and for an old one. */
static bool explain_driver(struct error *err)
{
    int version = 0;

    cudaDriverGetVersion(&version);
    if (version)
        return error_set(err, ERR_INTERNAL,
                         "the NVIDIA driver serves CUDA %d.%d, but this build needs %d: update the "
                         "driver, or build with an older toolkit",
                         version / 1000, version % 1000 / 10, CUDART_VERSION / 1000);
    if (access("/dev/nvidiactl", F_OK) == 0)
        return error_set(err, ERR_INTERNAL, "there is an NVIDIA card, but its driver's libcuda.so.1 cannot be loaded");
    return error_set(err, ERR_NOT_FOUND, "no CUDA card: the NVIDIA driver is not installed");
}

static bool find_card(cudaDeviceProp *card, int gpu, struct error *err)
{
    int count = 0;
    cudaError_t status = cudaGetDeviceCount(&count);

    if (status == cudaErrorInsufficientDriver || status == cudaErrorStubLibrary)
        return explain_driver(err);
    if (status == cudaErrorNoDevice)
        return error_set(err, ERR_NOT_FOUND, "no CUDA card: the NVIDIA driver shows none");
    if (status == cudaSuccess && (gpu < 0 || gpu >= count))
        return error_set(err, ERR_INVALID, "there is no CUDA card %d among the %d that are visible", gpu, count);
    if (status != cudaSuccess || (status = cudaGetDeviceProperties(card, gpu)) != cudaSuccess)
        return error_set(err, ERR_INTERNAL, "CUDA cannot start: %s", cudaGetErrorString(status));
    if (card->major < LEAST_CAPABILITY)
        return error_set(err, ERR_INTERNAL, "cuda:%d (%s) has compute capability %d.%d, but dsd needs %d.0 or later",
                         gpu, card->name, card->major, card->minor, LEAST_CAPABILITY);
    return true;
}

static void name_card(char *name, const cudaDeviceProp *card, int gpu)
{
    snprintf(name, DEVICE_NAME_BYTES, "cuda:%d (%.64s)", gpu, card->name);
}

bool cuda_describe(struct card *card, int gpu, struct error *err)
{
    cudaDeviceProp found;
    int clock_khz = 0;

    if (!find_card(&found, gpu, err))
        return false;
    cudaError_t status = cudaDeviceGetAttribute(&clock_khz, cudaDevAttrMemoryClockRate, gpu);
    *card = { "", gpu, 10 * found.major + found.minor, found.multiProcessorCount, found.totalGlobalMem, 0, 0, 0 };
    name_card(card->name, &found, gpu);
    card->memory_gb_s = MAX(2 * clock_khz * 1e3 * found.memoryBusWidth / 8 / 1e9, LEAST_MEMORY_GB_S);
    return status == cudaSuccess || error_set(err, ERR_INTERNAL, "CUDA cannot start: %s", cudaGetErrorString(status));
}

bool cuda_has_card(int gpu)
{
    int count = 0;

    return cudaGetDeviceCount(&count) == cudaSuccess && gpu < count;
}

void cuda_release(int gpu)
{
    if (cudaSetDevice(gpu) == cudaSuccess)
        cudaDeviceReset();
}

/* C++17 has no designated initialisers, so these are in the order of struct ops. No two share a type. */
static const struct ops cuda_ops = {
    cuda_embed,        cuda_rmsnorm,  cuda_splice,       cuda_project,        cuda_project_groups,
    cuda_rotate,       cuda_remember, cuda_pool,         cuda_select,         cuda_attend,
    cuda_hc_mix,       cuda_hc_read,  cuda_hc_write,     cuda_engram_add,     cuda_route,
    cuda_feed_forward, cuda_sample,   cuda_read_project, cuda_attend_project, cuda_read_mixture,
};

static cuda_device *device_new(const cudaDeviceProp *card, const struct device_options *options)
{
    auto *cuda = static_cast<cuda_device *>(xcalloc(1, sizeof(cuda_device)));
    struct device *dev = &cuda->device;

    cuda->gpu = options->gpu;
    cuda->multiprocessors = card->multiProcessorCount;
    cuda->activations = options->activations;
    name_card(dev->name, card, options->gpu);
    snprintf(dev->arithmetic, sizeof dev->arithmetic, "%s %d sm_%d %s", CUDA_FLAVOUR, CUDART_VERSION,
             10 * card->major + card->minor, options->activations == ACTIVATIONS_F32 ? "f32" : "int8");
    dev->ops = &cuda_ops;
    dev->granule = GRANULE;
    dev->attach = device_attach;
    dev->free_bytes = device_free_bytes;
    dev->alloc = device_alloc;
    dev->load = cuda_load;
    dev->rehearse = device_rehearse;
    dev->reserve = device_reserve;
    dev->estimate = device_estimate;
    dev->record = cuda_record;
    dev->keep = cuda_keep;
    dev->replay = cuda_replay;
    dev->pin = staging_pin;
    dev->upload = staging_upload;
    dev->download = staging_download;
    dev->copy = device_copy;
    dev->finish = device_finish;
    dev->mail = &cuda_mail_ops;
    dev->place = cuda_place;
    dev->fork = device_fork;
    dev->close = device_close;
    return cuda;
}

struct device *cuda_open(const struct device_options *options, struct error *err)
{
    cudaDeviceProp card;

    if (!find_card(&card, options->gpu, err))
        return nullptr;

    cuda_device *cuda = device_new(&card, options);
    if (cuda_check(cuda, cudaSetDevice(options->gpu), "opening it") && open_stream(cuda))
        return &cuda->device;
    *err = cuda->failure;
    device_close(&cuda->device);
    return nullptr;
}
