/* store.h: how the values of one head lie in a row of a store, and how they are rounded on their way there.
 *
 * A row is its heads, one after another, so that no scale is shared between two. A head of a scaled type is padded with
 * zeros to whole blocks, and holds the codes of all its blocks and then their scales. A value is its code times its
 * scale. Four-bit codes i and i + 16 of a block share a byte, i in its lower half. A NaN spoils its scale.
 *
 *                 code   scale              to each   from the largest magnitude m
 *   STORE_Q8      int8   F16                32        m / 127
 *   STORE_MXFP8   E4M3   a power of two     32        max(m, 1e-4) / 448, rounded up
 *   STORE_FP4     E2M1   E4M3               16        max(m, 6 × 2^-9) / 6
 *   STORE_MXFP4   E2M1   a power of two     32        max(m, 6 × 2^-126) / 6, rounded up
 *
 * This header is also read as CUDA C++. */
#pragma once

#include <math.h>
#include <string.h>

#include "base/macro.h"
#include "engine/backend/ops.h"

#define STORE_BLOCK 32
#define F16_MAX 65504.0f
#define E4M3_MAX 448.0f
#define E2M1_MAX 6.0f

/* ---- Layout */

PORTABLE bool store_is_scaled(enum store_type type)
{
    return type != STORE_F16 && type != STORE_F32;
}

PORTABLE bool store_has_nibbles(enum store_type type)
{
    return type == STORE_FP4 || type == STORE_MXFP4;
}

/* The values that share a scale. */
PORTABLE int store_run(enum store_type type)
{
    return type == STORE_FP4 ? STORE_BLOCK / 2 : STORE_BLOCK;
}

/* Of a scaled type: where a head's scales begin. */
PORTABLE int store_code_bytes(enum store_type type, int dim)
{
    return ROUND_UP(dim, STORE_BLOCK) / (store_has_nibbles(type) ? 2 : 1);
}

/* A head of a scaled type is whole words. */
PORTABLE int store_head_bytes(enum store_type type, int dim)
{
    if (!store_is_scaled(type))
        return dim * (type == STORE_F32 ? 4 : 2);
    const int scale_bytes = DIV_UP(dim, STORE_BLOCK) * (type == STORE_Q8 || type == STORE_FP4 ? 2 : 1);
    return store_code_bytes(type, dim) + ROUND_UP(scale_bytes, 4);
}

/* ---- Small floats */

/* NaN stays. */
PORTABLE float saturated(float x, float largest)
{
    return fabsf(x) > largest ? copysignf(largest, x) : x;
}

PORTABLE uint16_t f16_code(float x)
{
#ifdef __CUDA_ARCH__
    return __half_as_ushort(__float2half_rn(saturated(x, F16_MAX)));
#else
    return f32_to_f16(saturated(x, F16_MAX));
#endif
}

PORTABLE float f16_value(uint16_t code)
{
#ifdef __CUDA_ARCH__
    return __half2float(__ushort_as_half(code));
#else
    return f16_to_f32(code);
#endif
}

/* The nearest magnitude with `digits` bits after the point, ties to even, where normal numbers begin at 2^lowest. A sum
 * with a power of two whose last place is the step does the rounding, and has the count of steps in its lowest bits. */
PORTABLE unsigned small_float_code(float size, int digits, int lowest)
{
    const uint32_t exponent = MAX(bits_of_float(size) >> 23, (uint32_t)(127 + lowest));
    const uint32_t rounder = (exponent + 23 - digits) << 23;

    return ((exponent - 127 - lowest) << digits) + bits_of_float(size + float_of_bits(rounder)) - rounder;
}

PORTABLE float small_float_value(unsigned code, int digits, int lowest)
{
    const unsigned exponent = MAX(code >> digits, 1u) - 1;

    return (float)(code - (exponent << digits)) * float_of_bits((exponent + 127 + lowest - digits) << 23);
}

/* These two saturate. */
PORTABLE unsigned e4m3_code(float x)
{
    return bits_of_float(x) >> 31 << 7 | small_float_code(fabsf(x) < E4M3_MAX ? fabsf(x) : E4M3_MAX, 3, -6);
}

PORTABLE unsigned e2m1_code(float x)
{
    return bits_of_float(x) >> 31 << 3 | small_float_code(fabsf(x) < E2M1_MAX ? fabsf(x) : E2M1_MAX, 1, 0);
}

PORTABLE float e4m3_value(unsigned code)
{
    const float size = code % 128 == 127 ? NAN : small_float_value(code % 128, 3, -6);

    return code & 128 ? -size : size;
}

PORTABLE float e2m1_value(unsigned code)
{
    return code & 8 ? -small_float_value(code % 8, 1, 0) : small_float_value(code % 8, 1, 0);
}

/* ---- Scales and codes */

/* Orders magnitudes as integers do, with NaN on top. */
PORTABLE uint32_t magnitude_of(float x)
{
    return bits_of_float(x) & INT32_MAX;
}

/* `largest` is the magnitude_of the largest value that shares the scale. */
PORTABLE unsigned store_scale_code(enum store_type type, uint32_t largest)
{
    const bool is_nan = largest > magnitude_of(INFINITY);
    const float m = float_of_bits(largest);

    if (type == STORE_Q8)
        return f16_code(m / 127);
    if (type == STORE_FP4)
        return is_nan ? 127 : e4m3_code(MAX(m, E2M1_MAX * 0x1p-9f) / E2M1_MAX);
    const float least = type == STORE_MXFP8 ? MAX(m, 1e-4f) / E4M3_MAX : MAX(m, E2M1_MAX * 0x1p-126f) / E2M1_MAX;
    return is_nan ? 255 : (bits_of_float(least) + (1 << 23) - 1) >> 23;
}

PORTABLE float store_scale_value(enum store_type type, unsigned code)
{
    if (type == STORE_Q8)
        return f16_value((uint16_t)code);
    return type == STORE_FP4 ? e4m3_value(code) : code == 255 ? NAN : float_of_bits(code << 23);
}

/* What store_code needs of the scale: the scale itself, or for Q8 its reciprocal before rounding, as in GGUF. */
PORTABLE float store_step(enum store_type type, uint32_t largest)
{
    if (type == STORE_Q8)
        return 1 / CLAMP(float_of_bits(largest) / 127, 0x1p-126f, F16_MAX);
    return store_scale_value(type, store_scale_code(type, largest));
}

PORTABLE unsigned store_code(enum store_type type, float x, float step)
{
    if (type != STORE_Q8)
        return type == STORE_MXFP8 ? e4m3_code(x / step) : e2m1_code(x / step);
    const float size = fabsf(x * step);
    const int nearest = (int)((size < 127 ? size : 127) + 0x1.fffffep-2f); /* a tie goes away from zero */
    return (uint8_t)(x < 0 ? -nearest : nearest);
}

PORTABLE float store_code_value(enum store_type type, unsigned code)
{
    return type == STORE_Q8 ? (float)(int8_t)code : type == STORE_MXFP8 ? e4m3_value(code) : e2m1_value(code);
}

/* What x would be once stored. */
PORTABLE float store_rounded(enum store_type type, float x, uint32_t largest)
{
    return store_code_value(type, store_code(type, x, store_step(type, largest))) *
           store_scale_value(type, store_scale_code(type, largest));
}

/* ---- Heads */

/* That of the head's value i. */
PORTABLE float store_scale(enum store_type type, const char *head, int dim, int i)
{
    const uint8_t *scales = (const uint8_t *)head + store_code_bytes(type, dim);
    const unsigned run = (unsigned)i / store_run(type);

    return store_scale_value(type, type == STORE_Q8 ? ((const uint16_t *)scales)[run] : scales[run]);
}

PORTABLE void store_put_scale(enum store_type type, char *head, int dim, int i, unsigned code)
{
    uint8_t *scales = (uint8_t *)head + store_code_bytes(type, dim);

    if (type == STORE_Q8)
        ((uint16_t *)scales)[i / store_run(type)] = (uint16_t)code;
    else
        scales[i / store_run(type)] = (uint8_t)code;
}

/* The head's value i, for any type. */
PORTABLE float store_value(enum store_type type, const char *head, int dim, int i)
{
    const uint8_t *codes = (const uint8_t *)head;

    if (!store_is_scaled(type))
        return type == STORE_F32 ? ((const float *)head)[i] : f16_value(((const uint16_t *)head)[i]);
    const unsigned code = store_has_nibbles(type) ? codes[i / 32 * 16 + i % 16] >> (i & 16) / 4 & 15 : codes[i];
    return store_code_value(type, code) * store_scale(type, head, dim, i);
}

/* Writes the block that begins at value `first`, from x [STORE_BLOCK]. */
PORTABLE void store_put_block(enum store_type type, char *head, int dim, int first, const float *x)
{
    uint8_t codes[STORE_BLOCK] = { 0 };

    for (int run = 0; run < STORE_BLOCK; run += store_run(type)) {
        uint32_t largest = 0;

        for (int i = run; i < run + store_run(type); i++)
            largest = MAX(largest, magnitude_of(x[i]));
        store_put_scale(type, head, dim, first + run, store_scale_code(type, largest));
        const float step = store_step(type, largest);
        for (int i = run; i < run + store_run(type); i++)
            codes[i] = (uint8_t)store_code(type, x[i], step);
    }
    for (int i = 0; store_has_nibbles(type) && i < STORE_BLOCK / 2; i++)
        codes[i] |= codes[i + STORE_BLOCK / 2] << 4;
    memcpy(head + store_code_bytes(type, first), codes, store_code_bytes(type, STORE_BLOCK));
}

/* Writes every byte of a head of a scaled type, from x [dim]. */
PORTABLE void store_put_head(enum store_type type, char *head, int dim, const float *x)
{
    memset(head + store_head_bytes(type, dim) - 4, 0, 4);
    for (int first = 0; first < dim; first += STORE_BLOCK) {
        float block[STORE_BLOCK] = { 0 };

        memcpy(block, x + first, MIN(dim - first, STORE_BLOCK) * sizeof *x);
        store_put_block(type, head, dim, first, block);
    }
}
