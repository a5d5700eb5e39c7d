/* published.h: the header of DeepSeek-V4.1-Flash in UD-IQ2_XXS, made from its shapes, so that it can be planned before
 * it is downloaded. It has no tokenizer. dsd-bench fills smaller ones with random weights. */
#pragma once

#include "base/error.h"
#include "engine/gguf/quant.h"

#define PUBLISHED_NAME "unsloth/DeepSeek-V4.1-Flash-1017-GGUF:UD-IQ2_XXS"
#define PUBLISHED_MIN_LAYERS 6
#define PUBLISHED_LAYERS 40
#define PUBLISHED_EXPERTS 384
#define PUBLISHED_EXPERTS_USED 6

/* Widths and types are always the real ones. Fewer layers keep the proportions of the schedule. */
struct published_shape {
    const char *name;
    int layers, experts;
    int buckets; /* rows of the Engram table for each look-up */
    int tp;      /* above 1, it has only the busiest rank's share of what --tp splits */
};

extern const struct published_shape published_in_full;

/* A tensor, and the values that would keep activations in range. */
struct blank {
    enum quant_type type;
    uint64_t offset, n_values; /* from the start of the file */
    float deviation, mean;
};

/* A memory file. Its tensors are a hole, which reads as zeros and takes no memory until then. */
struct hollow_file {
    int fd;
    char path[32];
    uint64_t bytes;
    struct blank *blanks;
    size_t n_blanks;
};

/* The caller closes `fd` and frees `blanks`, unless this fails. */
bool published_make(struct hollow_file *file, struct published_shape shape, struct error *err);
