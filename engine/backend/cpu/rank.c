#include "engine/backend/cpu/rank.h"

#include <stdbool.h>
#include <string.h>

#include "base/portable.h"

#define DIGIT_BITS 11
#define DIGITS (1u << DIGIT_BITS)
#define SIGN 0x80000000u

/* Keys have the order of their values, and give NaN a place too. Adding 0 makes the two zeros one. */
static uint32_t key_of(float value)
{
    const uint32_t bits = bits_of_float(value + 0);

    return bits ^ (-(bits >> 31) | SIGN);
}

static float value_of(uint32_t key)
{
    return float_of_bits(key & SIGN ? key ^ SIGN : ~key);
}

/* Keeps the keys with the digit at which a walk down from the largest has gathered *wanted, and returns how many they
 * are. What larger digits held is taken off *wanted. */
static int narrow(uint32_t *keys, int n, int shift, uint64_t *wanted, bool by_mass)
{
    uint64_t held[DIGITS] = { 0 };
    uint32_t digit = DIGITS - 1;
    int kept = 0;

    for (int i = 0; i < n; i++)
        held[(keys[i] >> shift) % DIGITS] += by_mass ? (uint64_t)(int64_t)value_of(keys[i]) : 1;
    for (; digit > 0 && held[digit] < *wanted; digit--)
        *wanted -= held[digit];
    for (int i = 0; i < n; i++)
        if ((keys[i] >> shift) % DIGITS == digit)
            keys[kept++] = keys[i];
    return kept;
}

/* Leaves in *wanted what the values equal to the cut must still give. */
static uint32_t find_cut(const float *values, int n, uint64_t *wanted, bool by_mass, uint32_t *keys)
{
    static const int shifts[] = { 32 - DIGIT_BITS, 32 - 2 * DIGIT_BITS, 0 };

    for (int i = 0; i < n; i++)
        keys[i] = key_of(values[i]);
    for (int pass = 0; pass < 3 && n > 1; pass++)
        n = narrow(keys, n, shifts[pass], wanted, by_mass);
    return keys[0];
}

float rank_kth(const float *values, int n, int k, uint32_t *spare)
{
    return value_of(find_cut(values, n, &(uint64_t){ k }, false, spare));
}

float rank_by_mass(const float *masses, int n, uint64_t wanted, uint32_t *spare)
{
    return value_of(find_cut(masses, n, &wanted, true, spare));
}

void rank_top(int32_t *out, int k, const float *values, int n, uint32_t *spare)
{
    if (n <= k) {
        for (int i = 0; i < k; i++)
            out[i] = i < n ? i : -1;
        return;
    }
    uint64_t ties = k;
    uint32_t cut = find_cut(values, n, &ties, false, spare);
    for (int i = 0, found = 0; found < k; i++) {
        uint32_t key = key_of(values[i]);
        bool takes_tie = key == cut && ties > 0;
        ties -= takes_tie;
        out[found] = i;
        found += key > cut || takes_tie;
    }
}
