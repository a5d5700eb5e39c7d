/* ptx.cuh: all inline PTX, for sm_80 and later. The simulator runs each wrapper's twin from ptx_twins.cuh instead.
 *
 * A warp holds a matrix in fragments. Lane 4 g + t has, of
 *     A [16, K]: in a[0] and a[1], word t of rows g and g + 8; in a[2] and a[3], word t + 4 of the same rows
 *     B [8, K]:  in b[0] and b[1], words t and t + 4 of row g
 *     D [16, 8]: in d[0] and d[1], columns 2t and 2t + 1 of row g; in d[2] and d[3], those of row g + 8
 * where a word is 32 bits of consecutive values. Each product is D += A · transposed B. All lanes call it together. */
#pragma once

#include "engine/backend/cuda/cuda.cuh"

/* g and t above. */
static __device__ __forceinline__ int fragment_row()
{
    return lane_id() / 4;
}

static __device__ __forceinline__ int fragment_word()
{
    return lane_id() % 4;
}

#ifdef __CUDACC__

/* Signed bytes, K = 32. */
static __device__ __forceinline__ void mma_int8_k32(int (&d)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1)
{
    asm volatile("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
                 : "+r"(d[0]), "+r"(d[1]), "+r"(d[2]), "+r"(d[3])
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

/* Signed bytes, K = 16. */
static __device__ __forceinline__ void mma_int8_k16(int (&d)[4], uint32_t a0, uint32_t a1, uint32_t b0)
{
    asm volatile("mma.sync.aligned.m16n8k16.row.col.s32.s8.s8.s32 {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
                 : "+r"(d[0]), "+r"(d[1]), "+r"(d[2]), "+r"(d[3])
                 : "r"(a0), "r"(a1), "r"(b0));
}

/* F16, K = 16. How the sum is rounded is the card's affair. */
static __device__ __forceinline__ void mma_f16(float (&d)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1)
{
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

static __device__ __forceinline__ uint32_t shared_address(const void *pointer)
{
    return (uint32_t)__cvta_generic_to_shared(pointer);
}

/* Four matrices of 8 by 8 halves. Lane 8 m + r names row r of matrix m: 16 aligned bytes of shared memory.
 * Lane 4 g + t receives word t of row g of each. */
static __device__ __forceinline__ void load_matrices(uint32_t (&out)[4], const void *row)
{
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
                 : "r"(shared_address(row))
                 : "memory");
}

/* The same, with each matrix transposed first. */
static __device__ __forceinline__ void load_transposed(uint32_t (&out)[4], const void *row)
{
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
                 : "r"(shared_address(row))
                 : "memory");
}

/* Starts a copy from global to shared memory. */
static __device__ __forceinline__ void copy_async(uint4 *to, const uint4 *from)
{
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(to)),
                 "l"(__cvta_generic_to_global(from))
                 : "memory");
}

/* Waits for this thread's copies. Others see them after a barrier. */
static __device__ __forceinline__ void await_copies()
{
    asm volatile("cp.async.wait_all;" ::: "memory");
}

/* Asks for the 32 bytes around an address to be brought into the L2 cache. */
static __device__ __forceinline__ void prefetch(const void *global)
{
    asm volatile("prefetch.global.L2 [%0];" ::"l"(__cvta_generic_to_global(global)));
}

/* Hides a value from the optimiser, which would otherwise hoist what follows from it out of a loop, and spill. */
static __device__ __forceinline__ int afresh(int value)
{
    asm volatile("" : "+r"(value));
    return value;
}

/* The card's clock, which may advance in steps of a microsecond or more. */
static __device__ __forceinline__ uint64_t clock_ns()
{
    uint64_t ns;

    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(ns));
    return ns;
}

/* For each turn of a loop that waits for memory to change. */
static __device__ __forceinline__ void let_others_run()
{
    __nanosleep(20);
}

#else
#include "engine/backend/cuda/ptx_twins.cuh"

template <class Sum, void (*twin)(mma_lane<Sum> *const[])>
static inline void simulate_mma(Sum (&d)[4], mma_lane<Sum> mine)
{
    memcpy(mine.d, d, sizeof d);
    sim_warp_collective<mma_lane<Sum>, twin>(mine);
    memcpy(d, mine.d, sizeof d);
}

static inline void mma_int8_k32(int (&d)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1)
{
    simulate_mma<int, twin_mma_int8<32>>(d, { { a[0], a[1], a[2], a[3] }, { b0, b1 } });
}

static inline void mma_int8_k16(int (&d)[4], uint32_t a0, uint32_t a1, uint32_t b0)
{
    simulate_mma<int, twin_mma_int8<16>>(d, { { a0, a1 }, { b0 } });
}

static inline void mma_f16(float (&d)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1)
{
    simulate_mma<float, twin_mma_f16>(d, { { a[0], a[1], a[2], a[3] }, { b0, b1 } });
}

template <bool transposed>
static inline void simulate_load(uint32_t (&out)[4], const void *row)
{
    matrix_lane mine = { static_cast<const uint16_t *>(row) };

    sim_require_shared(row, sizeof(uint4), sizeof(uint4));
    sim_warp_collective<matrix_lane, twin_load_matrices<transposed>>(mine);
    memcpy(out, mine.out, sizeof out);
}

constexpr auto load_matrices = simulate_load<false>;
constexpr auto load_transposed = simulate_load<true>;

static inline void copy_async(uint4 *to, const uint4 *from)
{
    sim_copy_async(to, from, sizeof *to, sizeof *to);
}

static inline void await_copies()
{
    sim_commit_copies();
    sim_wait_copies(0);
}

/* Reads, so that a sanitizer checks the address. */
static inline void prefetch(const void *global)
{
    (void)*static_cast<const volatile char *>(global);
}

static inline int afresh(int value)
{
    return value;
}

constexpr auto clock_ns = sim_clock_ns;
constexpr auto let_others_run = sim_pause;

#endif

/* Two F16 values as a fragment's word. */
static __device__ __forceinline__ uint32_t half_pair(float first, float second)
{
    __half2 pair = __floats2half2_rn(first, second);

    return __half_as_ushort(pair.x) | (uint32_t)__half_as_ushort(pair.y) << 16;
}

static __device__ __forceinline__ float half_value(uint32_t low_bits)
{
    return __half2float(__ushort_as_half((unsigned short)low_bits));
}
