/* cuda.cuh: what every file of the CUDA back end is written against. nvcc compiles these files for cards, and g++
 * compiles the same files for the simulator in tests/sim. docs/cuda.md has the rules that keep both possible.
 *
 * An op takes scratch memory, launches kernels on the device's one stream and returns. It never waits, allocates or
 * reads device memory, so that a step can be captured as a graph. */
#pragma once

#include <cuda_fp16.h>
#include <cuda_runtime.h>
#include <math.h>

extern "C" {
#include "engine/backend/device.h"
}

#if CUDART_VERSION < 11070 /* before it, a large argument may be copied to local memory, which is only slower */
#define __grid_constant__
#endif

constexpr int WARP = 32;
constexpr unsigned ALL_LANES = 0xFFFFFFFF;
constexpr int MAX_THREADS = 1024; /* a kernel that runs more than 256 must say so in __launch_bounds__ */

/* The least among the supported cards: a multiprocessor of sm_86 or sm_120 has 100 KiB, and keeps 1 for each block. */
constexpr size_t MAX_SHARED_BYTES = 99 << 10, SHARED_BYTES_OF_TWO_BLOCKS = 98 << 10;

struct cuda_device {
    struct device device;
    int gpu;             /* among the visible cards */
    int multiprocessors; /* may shape a grid, but never the order of a sum */
    enum activations activations;
    cudaStream_t stream;
    struct error failure; /* the first; after it nothing more is issued */
    bool rehearsing, recording;
    struct recording *recordings; /* the latest */
    struct {
        char *base;
        size_t capacity, used, peak;
    } scratch;
    struct {
        int *base;
        size_t capacity, peak;
    } counters;
    struct staging *staging;
    struct crew *placers; /* the threads of `place` */
    cuda_device *fork;
    void **allocations;
    size_t n_allocations, allocations_capacity;
};

static inline cuda_device *cuda_of(struct device *dev)
{
    return CONTAINER_OF(dev, cuda_device, device);
}

static inline cuda_device *cuda_of(const struct step *s)
{
    return cuda_of(s->device);
}

/* Remembers a failure for `finish`. True while the device is sound. */
bool cuda_check(cuda_device *cuda, cudaError_t status, const char *what);
bool cuda_is_sound(const cuda_device *cuda, struct error *err);
void cuda_copy(cuda_device *cuda, void *to, const void *from, size_t bytes, cudaMemcpyKind kind);
/* Gives back what `alloc` gave, once all that was issued has run. For loading only. NULL is fine. */
void cuda_free(cuda_device *cuda, void *memory);

/* ---- Scratch memory */

/* What is taken through it is the op's until it goes out of scope; scopes nest. In a rehearsal an op must take the most
 * that it would for that many rows or fewer. */
class scratch
{
  public:
    explicit scratch(const struct step *s) : cuda(cuda_of(s)), mark(cuda->scratch.used)
    {
    }
    scratch(const scratch &) = delete;
    ~scratch()
    {
        cuda->scratch.used = mark;
    }
    /* Aligned to 256 bytes, with any contents. Never NULL. */
    template <class T>
    T *take(size_t n)
    {
        return static_cast<T *>(take_bytes(n * sizeof(T)));
    }
    /* For `arrives_last`. Every launch gets the same ones, finds them 0 and leaves them so. */
    int *counters(size_t n);

  private:
    void *take_bytes(size_t bytes);
    cuda_device *cuda;
    size_t mark;
};

/* ---- Launching */

/* LAUNCH(step or device, kernel, grid, threads, shared_bytes, arguments...). It does nothing in a rehearsal, after a
 * failure or for an empty grid. Put a template's name in parentheses. Blocks are whole warps along x. Only x of a grid
 * may pass 65535. Descriptions such as struct step go by value, and their pointers to host memory are of no use. */
#define LAUNCH(where, kernel, ...) cuda_launch(cuda_of(where), #kernel, kernel, __VA_ARGS__)

/* `T *name`: the block's shared memory, aligned to 16 bytes, with any contents. There is no static __shared__. */
// NOLINTNEXTLINE(bugprone-macro-parentheses): a type and a declared name cannot be in parentheses
#define SHARED(T, name) auto *name = static_cast<T *>(shared_memory())

#ifdef __CUDACC__ /* the simulator has its own of each */
static __device__ __forceinline__ void *shared_memory()
{
    extern __shared__ uint4 dynamic_shared[];
    return dynamic_shared;
}
#define KERNEL_HANDLE(kernel, name) reinterpret_cast<const void *>(kernel)
#define CUDA_FLAVOUR "cuda"
#define MARK_SCRATCH(start, bytes, room)
#endif

/* Keeps an argument from deciding a template's types, so that it converts to the kernel's parameter. */
template <class T>
struct converted {
    using type = T;
};

template <class... Parameter>
static void cuda_launch(cuda_device *cuda, const char *name, void (*kernel)(Parameter...), dim3 grid, int threads,
                        size_t shared_bytes, typename converted<Parameter>::type... argument)
{
    constexpr size_t without_asking = 48 << 10;
    constexpr auto shared_limit = cudaFuncAttributeMaxDynamicSharedMemorySize;
    void *arguments[] = { &argument... };

    if (cuda->rehearsing || cuda->failure.code || !grid.x || !grid.y || !grid.z)
        return;
    if (shared_bytes > without_asking &&
        !cuda_check(cuda, cudaFuncSetAttribute(kernel, shared_limit, MAX_SHARED_BYTES), name))
        return;
    auto handle = KERNEL_HANDLE(kernel, name);
    cuda_check(cuda, cudaLaunchKernel(handle, grid, dim3(threads), arguments, shared_bytes, cuda->stream), name);
}

/* Whole warps, at most `most` threads, for n items at about `each` a thread. */
static inline int threads_for(int n, int each, int most)
{
    return CLAMP(DIV_UP(n, each * WARP) * WARP, WARP, most);
}

static __device__ __forceinline__ int lane_id()
{
    return threadIdx.x % WARP;
}

static __device__ __forceinline__ int warp_id()
{
    return threadIdx.x / WARP;
}

/* ---- The entries of struct device and struct ops that have files of their own */

bool cuda_load(struct device *dev, struct weight *weight, enum weight_use use, const void *source, struct error *err);
void cuda_place(struct device *dev, void *to, const struct weight *weight, const void *source, int n);
extern const struct mail_ops cuda_mail_ops;
void cuda_record(struct device *dev);
const struct recording *cuda_keep(struct device *dev, struct error *err);
void cuda_replay(struct device *dev, const struct recording *recording);
void cuda_forget_recordings(cuda_device *cuda);

void cuda_embed(const struct step *s, float *out, const struct weight *table, int copies);
void cuda_rmsnorm(const struct step *s, float *out, const float *x, int width, struct norm norm);
void cuda_splice(const struct step *s, void *out, int out_stride, const void *x, int x_stride, int width);
void cuda_project(const struct step *s, const struct product products[], int n_products, const float *x);
void cuda_project_groups(const struct step *s, float *out, const struct weight *weight, int groups, const float *x);
void cuda_rotate(const struct step *s, float *x, const struct heads *heads);
void cuda_remember(const struct step *s, const struct store *store, const float *x, const struct heads *heads);
void cuda_pool(const struct step *s, float *out, const struct pooling *pooling);
void cuda_select(const struct step *s, int32_t *chosen, const struct indexer *indexer);
void cuda_attend(const struct step *s, float *out, const float *q, const struct attention *attention);
void cuda_hc_mix(const struct step *s, struct hc_mix *mix, const float *X, const struct hc_weights *weights);
void cuda_hc_read(const struct step *s, float *out, const float *X, int width, const struct hc_mix *mix,
                  struct norm norm);
void cuda_hc_write(const struct step *s, float *X, const float *y, int width, const struct hc_mix *mix);
void cuda_engram_add(const struct step *s, float *X, const float *u, const float *gate, int width, float eps);
void cuda_route(const struct step *s, const struct routes *routes, const float *logits, const struct router *router);
void cuda_feed_forward(const struct step *s, float *out, bool add, const float *x, const struct ffn *ffn,
                       const struct routes *routes);
void cuda_sample(const struct step *s, struct drawn *out, const float *logits, int vocabulary,
                 const struct draw *draws);
void cuda_read_project(const struct step *s, const struct product products[], int n_products, const struct source *in);
void cuda_attend_project(const struct step *s, const struct product *out, const struct attention_layer *a);
void cuda_read_mixture(const struct step *s, float *out, bool add, const struct mixture *m, const struct source *in);
