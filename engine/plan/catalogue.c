#include "engine/plan/catalogue.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/str.h"

#define MAX_CARD_BYTES 0x1p40
#define MAX_GB_S 1e5
#define ITEM_BYTES 48

/* NVIDIA's figures, with the memory as nvidia-smi shows it. */
static const struct known {
    const char *name;
    int mib, gb_s, multiprocessors, capability;
} known[] = {
    { "RTX 3060", 12288, 360, 28, 86 },        { "RTX 3090", 24576, 936, 82, 86 },
    { "RTX 4070", 12282, 504, 46, 89 },        { "RTX 4080", 16376, 717, 76, 89 },
    { "RTX 4090", 24564, 1008, 128, 89 },      { "RTX 5080", 16303, 960, 84, 120 },
    { "RTX 5090", 32607, 1792, 170, 120 },     { "RTX A6000", 49140, 768, 84, 86 },
    { "RTX PRO 6000", 97887, 1792, 188, 120 }, { "A40", 46068, 696, 84, 86 },
    { "L40S", 46068, 864, 142, 89 },           { "A100", 81920, 1935, 108, 80 },
    { "H100", 81559, 3350, 132, 90 },          { "H200", 143771, 4800, 132, 90 },
};

static const struct known middling = { .gb_s = 600, .multiprocessors = 64, .capability = 86 };

struct plain {
    char text[ITEM_BYTES];
};

/* In lower case, and without spaces or "rtx". */
static struct plain plain_of(struct str text)
{
    struct plain plain = { 0 };

    for (size_t i = 0, n = 0; i < text.len && n + 1 < sizeof plain.text; i++)
        if (!isspace((unsigned char)text.data[i]))
            plain.text[n++] = (char)tolower((unsigned char)text.data[i]);
    for (char *brand; (brand = strstr(plain.text, "rtx"));)
        memmove(brand, brand + 3, strlen(brand + 3) + 1);
    return plain;
}

static struct card card_like(const struct known *k, const char *name, uint64_t bytes)
{
    struct card card = {
        .capability = k->capability, .multiprocessors = k->multiprocessors, .total_bytes = bytes, .memory_gb_s = k->gb_s
    };

    snprintf(card.name, sizeof card.name, "%s", name);
    return card;
}

static bool read_name_or_size(struct card *card, const char *text)
{
    for (const struct known *k = known; k < known + COUNT(known); k++)
        if (strcmp(plain_of(str_of(k->name)).text, text) == 0) {
            *card = card_like(k, k->name, (uint64_t)k->mib << 20);
            return true;
        }
    char *unit;
    double bytes = strtod(text, &unit);

    bytes *= !strcmp(unit, "gb")                          ? 1e9
             : !strcmp(unit, "gib") || !strcmp(unit, "g") ? 0x1p30
             : !strcmp(unit, "mib")                       ? 0x1p20
                                                          : 0;
    if (!(bytes >= 1 && bytes <= MAX_CARD_BYTES))
        return false;
    *card = card_like(&middling, size_text((uint64_t)bytes).text, (uint64_t)bytes);
    return true;
}

static bool read_item(struct card *card, long *count, struct plain item)
{
    char *name, *speed = strchr(item.text, '@'), *end;

    *count = strtol(item.text, &name, 10);
    if (*name++ != 'x') {
        *count = 1;
        name = item.text;
    }
    if (speed)
        *speed++ = '\0';
    if (*count < 1 || !read_name_or_size(card, name))
        return false;
    if (!speed)
        return true;
    card->memory_gb_s = strtod(speed, &end);
    return !*end && card->memory_gb_s >= 1 && card->memory_gb_s <= MAX_GB_S;
}

static bool refuse(struct str item, struct error *err)
{
    struct buf names = { 0 };

    for (size_t i = 0; i < COUNT(known); i++)
        buf_printf(&names, ", %s", known[i].name);
    error_format(err, ERR_INVALID,
                 "\"%.*s\" is not [COUNTx]CARD[@GB/s], such as 5xA40 or 2x24GiB@936; CARD is a size or one of%s",
                 (int)MIN(item.len, ITEM_BYTES), item.data, names.data + 1);
    buf_free(&names);
    return false;
}

bool catalogue_read(struct card cards[], int *n, int most, const char *text, struct error *err)
{
    *n = 0;
    if (strcmp(plain_of(str_of(text)).text, "none") == 0)
        return true;
    for (struct str item = { .data = text }; item.data;
         item.data = item.data[item.len] ? item.data + item.len + 1 : NULL) {
        struct card card;
        long count;

        item.len = strcspn(item.data, ",");
        if (!*plain_of(item).text)
            continue;
        if (item.len >= ITEM_BYTES || !read_item(&card, &count, plain_of(item)))
            return refuse(item, err);
        if (count > most - *n)
            return error_set(err, ERR_INVALID, "that is more than %d cards", most);
        for (; count--; ++*n) {
            cards[*n] = card;
            cards[*n].gpu = *n;
            snprintf(cards[*n].name, sizeof card.name, "card %d (%.32s)", *n, card.name);
        }
    }
    return true;
}
