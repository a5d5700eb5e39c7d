/* quant.h: the number formats of GGUF tensors, and the plain decoder that defines each. Stateless. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The values are those in the file. */
enum quant_type {
    QUANT_F32 = 0,
    QUANT_F16 = 1,
    QUANT_Q4_0 = 2,
    QUANT_Q5_0 = 6,
    QUANT_Q8_0 = 8,
    QUANT_Q2_K = 10,
    QUANT_Q3_K = 11,
    QUANT_Q4_K = 12,
    QUANT_Q5_K = 13,
    QUANT_Q6_K = 14,
    QUANT_IQ2_XXS = 16,
    QUANT_IQ2_XS = 17,
    QUANT_IQ3_XXS = 18,
    QUANT_IQ1_S = 19,
    QUANT_IQ4_NL = 20,
    QUANT_IQ3_S = 21,
    QUANT_IQ2_S = 22,
    QUANT_IQ4_XS = 23,
    QUANT_I32 = 26, /* tables of indices only; it has no quant_format */
    QUANT_IQ1_M = 29,
    QUANT_BF16 = 30,
    QUANT_MXFP4 = 39,
    QUANT_MXFP8 = 43, /* unsloth's: a scale byte and 32 E4M3 codes. Engram tables only; no device reads it. */
    QUANT_TYPE_LIMIT
};

struct quant_format {
    const char *name;
    int block_values, block_bytes; /* a block of one value is a plain float */
};

/* NULL for a type that dsd cannot read. */
const struct quant_format *quant_format(uint32_t type);
/* Of a format, or of QUANT_I32; NULL for any other type. */
const char *quant_name(uint32_t type);
/* n_values is a whole number of blocks, here and below. */
uint64_t quant_bytes(enum quant_type type, uint64_t n_values);
/* `blocks` may have any alignment. */
void quant_decode(float *out, enum quant_type type, const void *blocks, size_t n_values);

float f16_to_f32(uint16_t half);
uint16_t f32_to_f16(float value); /* to nearest, ties to even */
