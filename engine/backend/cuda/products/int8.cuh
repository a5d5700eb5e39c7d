/* int8.cuh: the arithmetic of quantised weights times int8 activations, which `dp4a` and `mma` kernels share to the
 * bit.
 *
 * A row is cut into at most 16 segments of whole tiles. Within a segment each pair of groups in turn does one
 * `add_span` for each of its scales, and then `add_minimums` if its format has them. The dot products are exact
 * integers. The segments' sums are then added in order. */
#pragma once

#include "engine/backend/cuda/products/job.cuh"

constexpr int MAX_SEGMENTS = 16;

struct segments {
    int n_groups, n_tiles, tiles_each, count;

    explicit segments(int cols)
        : n_groups(cols / GROUP), n_tiles(DIV_UP(cols, TILE)), tiles_each(DIV_UP(n_tiles, MAX_SEGMENTS)),
          count(DIV_UP(n_tiles, tiles_each))
    {
    }
    __device__ __forceinline__ int start(int segment) const
    {
        return min(segment * tiles_each, n_tiles);
    }
};

/* Dot products start from the bits of 1.5 × 2^23. They stay below 2^22, so the result is a float already, and no
 * conversion, which sm_80 does at a quarter of the rate, is needed. */
constexpr int DOT_ORIGIN = 0x4B400000;

/* The origin times a scale is exact, so the inner operation rounds just scale × dot. */
static __device__ __forceinline__ float add_span(float sum, int dot, float weight_scale, float input_scale)
{
    return fmaf(fmaf(__int_as_float(dot), weight_scale, -0x1.8p23f * weight_scale), input_scale, sum);
}

/* For the four halves of a pair of groups. */
static __device__ __forceinline__ float add_minimums(float sum, const float (&minimum)[4], const float *input_sums)
{
    float input_sum[4];

    load_floats(input_sum, input_sums);
#pragma unroll
    for (int half = 0; half < 4; half++)
        sum = fmaf(-minimum[half], input_sum[half], sum);
    return sum;
}

static __device__ __forceinline__ const input_tile *input_tiles(const job &j)
{
    return static_cast<const input_tile *>(j.inputs);
}

/* Where among them slot i of an item starts. An index takes half the registers of a pointer. */
static __device__ __forceinline__ unsigned first_tile(const job &j, const item &it, int i, const segments &cut)
{
    return input_at(j, it, i) * cut.n_tiles;
}

/* The most slots of a run that the `mma` kernels take at a time. */
constexpr int NARROW_BATCH = 16, WIDE_BATCH = 64;

void launch_dot(const struct step *s, job *j);
void launch_narrow(const struct step *s, job *j);
void launch_wide(const struct step *s, job *j);
