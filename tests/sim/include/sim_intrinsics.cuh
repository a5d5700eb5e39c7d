/* sim_intrinsics.cuh: the built-in functions of device code. The approximate ones (__expf, rsqrtf...) are left out on
 * purpose, since the host cannot give their bits. */
#pragma once

#include <math.h>
#include <string.h>
#include <type_traits>

#include "sim_threads.cuh"

#define __global__
#define __device__
#define __host__
#define __grid_constant__
#define __forceinline__ inline
/* C++ cannot ask a function pointer for an attribute, so the bound is left as a run of no-ops before the kernel. */
#define SIM_THREADS_PER_NOP 8
#ifdef __clang__ /* which takes no template's parameter there, and so gets the largest bound */
#define SIM_NOPS(...) (1024 / SIM_THREADS_PER_NOP)
#else
#define SIM_NOPS(threads, ...) ((threads) / SIM_THREADS_PER_NOP)
#endif
#define __launch_bounds__(...) __attribute__((patchable_function_entry(SIM_NOPS(__VA_ARGS__), SIM_NOPS(__VA_ARGS__))))
#define __align__(bytes) __attribute__((aligned(bytes)))

/* ---- Bits and numbers */

template <class To, class From>
static inline To sim_bits(From from)
{
    To to = {};

    memcpy(&to, &from, sizeof to < sizeof from ? sizeof to : sizeof from);
    return to;
}

#define __float_as_uint(x) sim_bits<unsigned, float>(x)
#define __float_as_int(x) sim_bits<int, float>(x)
#define __uint_as_float(x) sim_bits<float, unsigned>(x)
#define __int_as_float(x) sim_bits<float, int>(x)
#define __popc(x) __builtin_popcount(x)
#define __ffs(x) __builtin_ffs(x)

static inline int __clz(int x)
{
    return x ? __builtin_clz(x) : 32;
}

/* Saturates, and gives 0 for NaN. */
static inline int __float2int_rn(float x)
{
    return x != x ? 0 : x >= 0x1p31f ? INT32_MAX : x <= -0x1p31f ? INT32_MIN : (int)rintf(x);
}

/* As fminf and fmaxf, these pass over a NaN. */
template <class A, class B, class T = std::common_type_t<A, B, int>>
static inline T min(A a, B b)
{
    return (T)b < (T)a || a != a ? (T)b : (T)a; // NOLINT(misc-redundant-expression): true of NaN
}

template <class A, class B, class T = std::common_type_t<A, B, int>>
static inline T max(A a, B b)
{
    return (T)b > (T)a || a != a ? (T)b : (T)a; // NOLINT(misc-redundant-expression): true of NaN
}

/* Unlike PTX's prmt, it ignores the top bit of each selector. */
static inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selectors)
{
    uint64_t bytes = (uint64_t)high << 32 | low;
    unsigned result = 0;

    for (int i = 0; i < 4; i++)
        result |= (unsigned)(bytes >> 8 * (selectors >> 4 * i & 7) & 0xFF) << 8 * i;
    return result;
}

static inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift)
{
    return (unsigned)(((uint64_t)high << 32 | low) >> shift % 32);
}

static inline int __dp4a(int a, int b, int sum)
{
    for (int shift = 0; shift < 32; shift += 8)
        sum = (int)((unsigned)sum + (unsigned)((int8_t)(a >> shift) * (int8_t)(b >> shift)));
    return sum;
}

/* ---- Memory. One thread runs at a time, so every access is atomic and in order. */

template <class T>
static inline T __ldg(const T *address)
{
    return *address;
}

#define __ldcs __ldg
#define __ldcg __ldg
#define __ldcv __ldg
#define __threadfence_system __threadfence

/* Kernels take turns, but the host's threads read pinned memory meanwhile, so the compiler must keep the order. */
static inline void __threadfence()
{
    __atomic_thread_fence(__ATOMIC_ACQ_REL);
}

#define SIM_ATOMIC(name, result)                                                   \
    template <class T>                                                             \
    static inline T name(T *address, std::common_type_t<T> value)                  \
    {                                                                              \
        static_assert(std::is_integral_v<T>, "float atomics have no fixed order"); \
        T old = *address;                                                          \
        *address = (result);                                                       \
        return old;                                                                \
    }

SIM_ATOMIC(atomicAdd, (old + value))
SIM_ATOMIC(atomicOr, (old | value))
SIM_ATOMIC(atomicMax, max(old, value))
SIM_ATOMIC(atomicMin, min(old, value))
SIM_ATOMIC(atomicExch, value)

/* ---- Blocks and warps */

#define SIM_HERE int line = __builtin_LINE()

static inline void __syncthreads(SIM_HERE)
{
    sim_barrier(false, line);
}

static inline int __syncthreads_count(int vote, SIM_HERE)
{
    sim_barrier(vote, line);
    return sim_votes;
}

static inline int __syncthreads_or(int vote, SIM_HERE)
{
    return __syncthreads_count(vote, line) > 0;
}

template <class T>
static inline const uint64_t *sim_exchange_among(unsigned mask, T value, int line)
{
    static_assert(std::is_arithmetic_v<T> && sizeof value <= sizeof(uint64_t), "lanes exchange numbers");
    if (mask != 0xFFFFFFFF)
        sim_fault("the warp operation at line %d leaves lanes out", line);
    sim_exchange(sim_bits<uint64_t>(value), line);
    return sim_exchanged;
}

static inline void __syncwarp(unsigned mask = 0xFFFFFFFF, SIM_HERE)
{
    sim_exchange_among(mask, 0, line);
}

/* `source` is the lane to read, given this one, the operand `n`, and the first lane of this run of `width`. */
#define SIM_SHUFFLE(name, source)                                                 \
    template <class T>                                                            \
    static inline T name(unsigned mask, T value, int n, int width = 32, SIM_HERE) \
    {                                                                             \
        int lane = sim_lane, first = lane & -width;                               \
        return sim_bits<T>(sim_exchange_among(mask, value, line)[source]);        \
    }

SIM_SHUFFLE(__shfl_sync, first + (n & (width - 1)))
SIM_SHUFFLE(__shfl_xor_sync, (lane ^ n) < first + width ? lane ^ n : lane)
SIM_SHUFFLE(__shfl_up_sync, lane - n >= first ? lane - n : lane)
SIM_SHUFFLE(__shfl_down_sync, lane + n < first + width ? lane + n : lane)

static inline unsigned __ballot_sync(unsigned mask, int vote, SIM_HERE)
{
    const uint64_t *votes = sim_exchange_among(mask, vote ? 1u << sim_lane : 0, line);
    uint64_t all = 0;

    for (int lane = 0; lane < 32; lane++)
        all |= votes[lane];
    return (unsigned)all;
}

#define __any_sync(mask, vote) (__ballot_sync(mask, vote) != 0)
#define __all_sync(mask, vote) (__ballot_sync(mask, !(vote)) == 0)
