/* rounded.cuh: activations as int8 products read them. Where it can, the kernel that makes them also rounds them. */
#pragma once

#include "engine/backend/cuda/products/layout.cuh"
#include "engine/backend/cuda/quads.cuh"
#include "engine/backend/cuda/reduce.cuh"

constexpr int PAIRS = GROUPS / 2, PAIR = 2 * GROUP;

/* 256 activations. Past the end of a row, the rest of a pair of groups is 0, and later pairs hold anything. */
struct __align__(16) input_tile
{
    uint4 q[PAIRS][4];     /* [pair of groups][t]: word t of each of its four halves, as a lane of `mma` needs them */
    float scale[GROUPS];   /* NaN if a value of the group was not finite */
    float sum[2 * GROUPS]; /* of each 16 rounded values */
};

/* The input of some products. */
struct operand {
    const float *values;
    const input_tile *tiles; /* the same, rounded; NULL if nothing has done that yet */
};

static __host__ __device__ __forceinline__ int tiles_in(int cols)
{
    return DIV_UP(cols, TILE);
}

static inline input_tile *take_tiles(scratch *memory, size_t n_rows, int cols)
{
    return memory->take<input_tile>(n_rows * tiles_in(cols));
}

/* Rounds x [n_rows, cols], in a launch of its own. */
void round_rows(const struct step *s, input_tile *out, const float *x, size_t n_rows, int cols);
/* Whether products by this weight read rounded activations. */
bool takes_rounded(const struct step *s, const struct weight *weight);

/* Below this, 127 over a group's largest magnitude would overflow, and the group counts as zeros. */
constexpr float NEGLIGIBLE = 1e-36f;

/* Every lane calls this, and each eight bring one group in order. They write it to `row` if `wanted`. */
static __device__ __forceinline__ void round_quad(input_tile *row, int col, float4 v, bool wanted)
{
    const float values[] = { v.x, v.y, v.z, v.w };
    uint32_t largest_bits = 0, word = 0; /* as integers, magnitudes keep their order and NaN is above all */
    int sum = 0;

#pragma unroll
    for (float value : values)
        largest_bits = max(largest_bits, __float_as_uint(fabsf(value)));
    const float largest = __uint_as_float(warp_max<GROUP / 4>(largest_bits));
    const float scale = largest < INFINITY ? largest / 127 : NAN, inverse = largest > NEGLIGIBLE ? 127 / largest : 0;

#pragma unroll
    for (int i = 0; i < 4; i++) {
        const int code = __float2int_rn(values[i] * inverse);
        word |= (uint32_t)(code & 255) << 8 * i;
        sum += code;
    }
    sum = warp_sum<4>(sum);
    if (!wanted)
        return;
    input_tile *tile = row + (unsigned)col / TILE;
    const unsigned half = (unsigned)col % TILE / 16, t = (unsigned)col / 4 % 4;

    reinterpret_cast<uint32_t *>(&tile->q[half / 4][t])[half % 4] = word;
    if (t == 0)
        tile->sum[half] = scale * (float)sum;
    if (t == 0 && half % 2 == 0)
        tile->scale[half / 2] = scale;
}
