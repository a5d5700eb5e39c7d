#include "engine/gguf/quant.h"

#include <math.h>

#include "base/portable.h"
#include "engine/gguf/codebooks.h"

float f16_to_f32(uint16_t half)
{
    uint32_t sign = (uint32_t)(half & 0x8000) << 16, rest = half & 0x7FFFu;

    if (rest >= 0x7C00)
        return float_of_bits(sign | 0x7F800000 | rest << 13);
    if (rest < 0x400)
        return float_of_bits(sign | bits_of_float((float)rest * 0x1p-24f));
    return float_of_bits(sign | ((rest << 13) + (112u << 23)));
}

uint16_t f32_to_f16(float value)
{
    uint32_t sign = bits_of_float(value) >> 16 & 0x8000, rest = bits_of_float(value) & 0x7FFFFFFF;

    if (rest >= 143u << 23)
        return (uint16_t)(sign | (rest > 0x7F800000 ? 0x7E00 : 0x7C00));
    if (rest < 113u << 23) /* subnormal: adding 0.5 rounds to a multiple of 2^-24 */
        return (uint16_t)(sign | (bits_of_float(float_of_bits(rest) + 0.5f) - bits_of_float(0.5f)));
    return (uint16_t)(sign | (rest - (112u << 23) + 0xFFF + (rest >> 13 & 1)) >> 13);
}

/* ---- Fields of a block */

static unsigned u16_at(const uint8_t *p)
{
    return p[0] | (unsigned)p[1] << 8;
}

static uint32_t u32_at(const uint8_t *p)
{
    return u16_at(p) | u16_at(p + 2) << 16;
}

static float f16_at(const uint8_t *p)
{
    return f16_to_f32((uint16_t)u16_at(p));
}

static int field(uint32_t word, int first_bit, int n_bits)
{
    return (int)(word >> first_bit & ((1u << n_bits) - 1));
}

/* Code i, where each run of `run` bytes holds 8 / n_bits runs of codes, from the low bits up. */
static int striped(const uint8_t *codes, int i, int run, int n_bits)
{
    int per_byte = 8 / n_bits, stripe = i / run;

    return field(codes[stripe / per_byte * run + i % run], stripe % per_byte * n_bits, n_bits);
}

static int nibble(const uint8_t *bytes, int i)
{
    return striped(bytes, i, 1, 4);
}

/* Eight sign bits, of which the last makes the count of minus signs even. */
static int even_signs(int seven)
{
    return seven | __builtin_parity((unsigned)seven) << 7;
}

static void put_signed(float *out, float scale, uint64_t magnitudes, int signs)
{
    for (int i = 0; i < 8; i++)
        out[i] = scale * (float)(uint8_t)(magnitudes >> 8 * i) * (signs >> i & 1 ? -1.0f : 1.0f);
}

static void put_ternary(float *out, float scale, int index, bool shift_down)
{
    for (int i = 0; i < 8; i++)
        out[i] = scale * ((float)(int8_t)(iq1_s_grid[index] >> 8 * i) + (shift_down ? -0.125f : 0.125f));
}

/* ---- One block of each type. The comments give the layout: field[bytes]; d and dmin are F16. */

static void decode_f32(float *out, const uint8_t *b)
{
    *out = float_of_bits(u32_at(b));
}

static void decode_f16(float *out, const uint8_t *b)
{
    *out = f16_at(b);
}

static void decode_bf16(float *out, const uint8_t *b)
{
    *out = float_of_bits(u16_at(b) << 16);
}

/* d, codes[16] */
static void decode_q4_0(float *out, const uint8_t *b)
{
    float d = f16_at(b);

    for (int i = 0; i < 32; i++)
        out[i] = d * (float)(striped(b + 2, i, 16, 4) - 8);
}

/* d, fifth bits[4], codes[16] */
static void decode_q5_0(float *out, const uint8_t *b)
{
    float d = f16_at(b);

    for (int i = 0; i < 32; i++)
        out[i] = d * (float)((striped(b + 6, i, 16, 4) | field(u32_at(b + 2), i, 1) << 4) - 16);
}

/* d, values[32] */
static void decode_q8_0(float *out, const uint8_t *b)
{
    float d = f16_at(b);

    for (int i = 0; i < 32; i++)
        out[i] = d * (float)(int8_t)b[2 + i];
}

/* scale and minimum of each 16[16], codes[64], d, dmin */
static void decode_q2_k(float *out, const uint8_t *b)
{
    for (int g = 0; g < 16; g++) {
        float scale = f16_at(b + 80) * (float)(b[g] & 15), minimum = f16_at(b + 82) * (float)(b[g] >> 4);

        for (int i = 16 * g; i < 16 * g + 16; i++)
            out[i] = scale * (float)striped(b + 16, i, 32, 2) - minimum;
    }
}

/* third bits[32], codes[64], low scale bits[8], high scale bits[4], d */
static void decode_q3_k(float *out, const uint8_t *b)
{
    for (int g = 0; g < 16; g++) {
        float scale = f16_at(b + 108) * (float)((striped(b + 96, g, 8, 4) | striped(b + 104, g, 4, 2) << 4) - 32);

        for (int i = 16 * g; i < 16 * g + 16; i++)
            out[i] = scale * (float)((striped(b + 32, i, 32, 2) | striped(b, i, 32, 1) << 2) - 4);
    }
}

/* d, dmin, a 6-bit scale and minimum for each 32[12], then the codes and, in Q5_K, their fifth bits before them */
static void decode_k_with_minimum(float *out, const uint8_t *b, const uint8_t *codes, const uint8_t *fifth)
{
    for (int g = 0; g < 8; g++) {
        const uint8_t *s = b + 4 + g % 4;
        float scale = f16_at(b) * (float)(g < 4 ? s[0] & 63 : (s[8] & 15) | s[0] >> 6 << 4);
        float minimum = f16_at(b + 2) * (float)(g < 4 ? s[4] & 63 : s[8] >> 4 | s[4] >> 6 << 4);

        for (int i = 32 * g; i < 32 * g + 32; i++)
            out[i] = scale * (float)(striped(codes, i, 32, 4) | (fifth ? striped(fifth, i, 32, 1) << 4 : 0)) - minimum;
    }
}

static void decode_q4_k(float *out, const uint8_t *b)
{
    decode_k_with_minimum(out, b, b + 16, NULL);
}

static void decode_q5_k(float *out, const uint8_t *b)
{
    decode_k_with_minimum(out, b, b + 48, b + 16);
}

/* low four bits[128], high two bits[64], a signed scale for each 16[16], d */
static void decode_q6_k(float *out, const uint8_t *b)
{
    for (int g = 0; g < 16; g++) {
        float scale = f16_at(b + 208) * (float)(int8_t)b[192 + g];

        for (int i = 16 * g; i < 16 * g + 16; i++)
            out[i] = scale * (float)((striped(b, i, 64, 4) | striped(b + 128, i, 32, 2) << 4) - 32);
    }
}

/* d, then for each 32: indices[4], and a word of four 7-bit signs and a scale. g counts groups of 8, here and below. */
static void decode_iq2_xxs(float *out, const uint8_t *b)
{
    for (int g = 0; g < 32; g++) {
        const uint8_t *part = b + 2 + g / 4 * 8;
        uint32_t word = u32_at(part + 4);

        put_signed(out + 8 * g, f16_at(b) * (0.5f + (float)(word >> 28)) * 0.25f, iq2_xxs_grid[part[g % 4]],
                   even_signs(field(word, g % 4 * 7, 7)));
    }
}

/* d, a 9-bit index and 7 signs for each 8[64], a scale for each 16[8] */
static void decode_iq2_xs(float *out, const uint8_t *b)
{
    for (int g = 0; g < 32; g++) {
        unsigned code = u16_at(b + 2 + 2 * g);

        put_signed(out + 8 * g, f16_at(b) * (0.5f + (float)nibble(b + 66, g / 2)) * 0.25f, iq2_xs_grid[code & 511],
                   even_signs(field(code, 9, 7)));
    }
}

/* d, indices[32], signs[32], high two index bits[8], a scale for each 16[8] */
static void decode_iq2_s(float *out, const uint8_t *b)
{
    for (int g = 0; g < 32; g++)
        put_signed(out + 8 * g, f16_at(b) * (0.5f + (float)nibble(b + 74, g / 2)) * 0.25f,
                   iq2_s_grid[b[2 + g] | striped(b + 66, g, 1, 2) << 8], b[34 + g]);
}

/* d, an index for each 4[64], for each 32 a word of four 7-bit signs and a scale[32] */
static void decode_iq3_xxs(float *out, const uint8_t *b)
{
    for (int g = 0; g < 32; g++) {
        uint32_t word = u32_at(b + 66 + g / 4 * 4);

        put_signed(out + 8 * g, f16_at(b) * (0.5f + (float)(word >> 28)) * 0.5f,
                   iq3_xxs_grid[b[2 + 2 * g]] | (uint64_t)iq3_xxs_grid[b[3 + 2 * g]] << 32,
                   even_signs(field(word, g % 4 * 7, 7)));
    }
}

/* d, an index for each 4[64], ninth index bits[8], signs[32], a scale for each 32[4] */
static void decode_iq3_s(float *out, const uint8_t *b)
{
    for (int g = 0; g < 32; g++) {
        uint64_t magnitudes = 0;

        for (int i = 2 * g; i < 2 * g + 2; i++)
            magnitudes |= (uint64_t)iq3_s_grid[b[2 + i] | striped(b + 66, i, 1, 1) << 8] << i % 2 * 32;
        put_signed(out + 8 * g, f16_at(b) * (float)(1 + 2 * nibble(b + 106, g / 4)), magnitudes, b[74 + g]);
    }
}

/* d, indices[32], for each 32 a word of four 3-bit index tops, a 3-bit scale and the shift's sign[16] */
static void decode_iq1_s(float *out, const uint8_t *b)
{
    for (int g = 0; g < 32; g++) {
        unsigned word = u16_at(b + 34 + g / 4 * 2);

        put_ternary(out + 8 * g, f16_at(b) * (float)(1 + 2 * field(word, 12, 3)),
                    b[2 + g] | field(word, g % 4 * 3, 3) << 8, word >> 15);
    }
}

/* indices[32], a 3-bit index top and shift sign for each 8[16], words of four 3-bit scales and a nibble of d[8] */
static void decode_iq1_m(float *out, const uint8_t *b)
{
    float d = f16_to_f32((uint16_t)(b[49] >> 4 | b[51] >> 4 << 4 | b[53] >> 4 << 8 | b[55] >> 4 << 12));

    for (int g = 0; g < 32; g++) {
        int top = nibble(b + 32, g), scale = field(u16_at(b + 48 + g / 8 * 2), g / 2 % 4 * 3, 3);

        put_ternary(out + 8 * g, d * (float)(1 + 2 * scale), b[g] | (top & 7) << 8, top >> 3);
    }
}

static void put_looked_up(float *out, float scale, const int8_t values[16], const uint8_t *codes)
{
    for (int i = 0; i < 32; i++)
        out[i] = scale * (float)values[striped(codes, i, 16, 4)];
}

/* d, codes[16] */
static void decode_iq4_nl(float *out, const uint8_t *b)
{
    put_looked_up(out, f16_at(b), iq4_nl_values, b + 2);
}

/* d, high two scale bits[2], low four scale bits[4], codes[128] */
static void decode_iq4_xs(float *out, const uint8_t *b)
{
    for (int g = 0; g < 8; g++)
        put_looked_up(out + 32 * g, f16_at(b) * (float)((nibble(b + 4, g) | striped(b + 2, g, 1, 2) << 4) - 32),
                      iq4_nl_values, b + 8 + 16 * g);
}

/* exponent[1], codes[16] */
static void decode_mxfp4(float *out, const uint8_t *b)
{
    put_looked_up(out, ldexpf(1, b[0] - 128), mxfp4_values, b + 1);
}

/* exponent[1], E4M3 codes[32] */
static void decode_mxfp8(float *out, const uint8_t *b)
{
    float scale = ldexpf(1, b[0] - 127);

    for (int i = 0; i < 32; i++) {
        unsigned sign = b[1 + i] & 0x80u, rest = b[1 + i] & 0x7Fu;

        /* The same bits in an F16 mean 2^-8 times as much, subnormals included. */
        out[i] = rest == 0x7F ? NAN : f16_to_f32((uint16_t)(sign << 8 | rest << 7)) * 256 * scale;
    }
}

static const struct codec {
    struct quant_format format;
    void (*decode)(float *out, const uint8_t *block);
} codecs[QUANT_TYPE_LIMIT] = {
    [QUANT_F32] = { { "F32", 1, 4 }, decode_f32 },
    [QUANT_F16] = { { "F16", 1, 2 }, decode_f16 },
    [QUANT_BF16] = { { "BF16", 1, 2 }, decode_bf16 },
    [QUANT_Q4_0] = { { "Q4_0", 32, 18 }, decode_q4_0 },
    [QUANT_Q5_0] = { { "Q5_0", 32, 22 }, decode_q5_0 },
    [QUANT_Q8_0] = { { "Q8_0", 32, 34 }, decode_q8_0 },
    [QUANT_Q2_K] = { { "Q2_K", 256, 84 }, decode_q2_k },
    [QUANT_Q3_K] = { { "Q3_K", 256, 110 }, decode_q3_k },
    [QUANT_Q4_K] = { { "Q4_K", 256, 144 }, decode_q4_k },
    [QUANT_Q5_K] = { { "Q5_K", 256, 176 }, decode_q5_k },
    [QUANT_Q6_K] = { { "Q6_K", 256, 210 }, decode_q6_k },
    [QUANT_IQ1_S] = { { "IQ1_S", 256, 50 }, decode_iq1_s },
    [QUANT_IQ1_M] = { { "IQ1_M", 256, 56 }, decode_iq1_m },
    [QUANT_IQ2_XXS] = { { "IQ2_XXS", 256, 66 }, decode_iq2_xxs },
    [QUANT_IQ2_XS] = { { "IQ2_XS", 256, 74 }, decode_iq2_xs },
    [QUANT_IQ2_S] = { { "IQ2_S", 256, 82 }, decode_iq2_s },
    [QUANT_IQ3_XXS] = { { "IQ3_XXS", 256, 98 }, decode_iq3_xxs },
    [QUANT_IQ3_S] = { { "IQ3_S", 256, 110 }, decode_iq3_s },
    [QUANT_IQ4_NL] = { { "IQ4_NL", 32, 18 }, decode_iq4_nl },
    [QUANT_IQ4_XS] = { { "IQ4_XS", 256, 136 }, decode_iq4_xs },
    [QUANT_MXFP4] = { { "MXFP4", 32, 17 }, decode_mxfp4 },
    [QUANT_MXFP8] = { { "MXFP8", 32, 33 }, decode_mxfp8 },
};

const struct quant_format *quant_format(uint32_t type)
{
    return type < QUANT_TYPE_LIMIT && codecs[type].decode ? &codecs[type].format : NULL;
}

const char *quant_name(uint32_t type)
{
    return quant_format(type) ? quant_format(type)->name : type == QUANT_I32 ? "I32" : NULL;
}

uint64_t quant_bytes(enum quant_type type, uint64_t n_values)
{
    return n_values / (uint64_t)codecs[type].format.block_values * (uint64_t)codecs[type].format.block_bytes;
}

void quant_decode(float *out, enum quant_type type, const void *blocks, size_t n_values)
{
    const struct codec *codec = &codecs[type];
    const uint8_t *block = blocks;

    for (size_t i = 0; i < n_values; i += (size_t)codec->format.block_values, block += codec->format.block_bytes)
        codec->decode(out + i, block);
}
