/* device.h: a place where weights live and ops run. A back end embeds struct device in its own state.
 * One thread at a time uses a device. All memory is taken before serving and freed by `close`.
 * This header is also read as CUDA C++. */
#pragma once

#include "base/error.h"
#include "engine/backend/mailbox.h"

enum device_kind { DEVICE_AUTO, DEVICE_CPU, DEVICE_CUDA };

/* What quantised weights are multiplied by. F32 is the reference arithmetic. */
enum activations { ACTIVATIONS_INT8, ACTIVATIONS_F32 };

enum cpu_level { CPU_LEVEL_AUTO, CPU_LEVEL_PORTABLE, CPU_LEVEL_AVX2, CPU_LEVEL_AVX512 };

struct device_options {
    enum device_kind kind;
    enum activations activations;
    int threads; /* 0: as many as the host gives us, less `busy_cores` */
    enum cpu_level cpu_level;
    int gpu;               /* among the visible cards */
    uint64_t weight_bytes; /* all that will be loaded, so that a back end can tell whether copies would fit */
    bool in_place;         /* the CPU reads every weight from its file, even where copies would fit */
    int busy_cores;
};

enum weight_use {
    WEIGHT_MATRIX,  /* for products; the back end may rearrange it */
    WEIGHT_EXPERTS, /* the same, reached through the `experts` table */
    WEIGHT_HOSTED,  /* experts with no source yet: `place` brings some, and the caller keeps their table */
    WEIGHT_TABLE,   /* for `embed` */
};

#define DEVICE_NAME_BYTES 96
#define PLACED_ROWS 16 /* a card fills a quantised matrix up to a multiple of this */

/* Of one of a weight's matrices, on a card. */
static inline size_t placed_bytes(const struct weight *weight)
{
    const int rows = quant_format(weight->type)->block_values > 1 ? ROUND_UP(weight->rows, PLACED_ROWS) : weight->rows;

    return (size_t)rows * quant_bytes(weight->type, (size_t)weight->cols);
}

struct recording;

struct device {
    const struct ops *ops;
    char name[DEVICE_NAME_BYTES]; /* for people: "cpu (avx512, 8 threads)", "cuda:0 (NVIDIA H100)" */
    char arithmetic[48];          /* two devices with the same string and build give the same bits */
    size_t granule; /* an allocation of more than half of this takes a whole number of them; 0: no rounding */
    bool is_host;   /* its memory is the host's, committed as it is touched, and weights can stay in their file */

    struct link *link; /* to the other ranks; NULL if there are none */
    int rank;

    /* Makes it the calling thread's, which it is at first for the thread that opened it. NULL if any thread will do. */
    void (*attach)(struct device *dev);
    uint64_t (*free_bytes)(struct device *dev);
    /* Aligned to 256 bytes, with any contents. */
    void *(*alloc)(struct device *dev, size_t bytes, struct error *err);
    /* Completes `weight`, whose type and shape are set, from `source`: bytes of a file mapping, in the file's layout,
     * that outlive the device. A back end that copies them calls mapping_release as it goes. */
    bool (*load)(struct device *dev, struct weight *weight, enum weight_use use, const void *source, struct error *err);

    /* Between these two, ops compute nothing and touch no array; they only note the scratch memory that they would
     * need for that many rows or fewer. The second reserves it. NULL if ops take host memory as they go. */
    void (*rehearse)(struct device *dev);
    bool (*reserve)(struct device *dev, struct error *err);
    /* Ends a rehearsal in place of `reserve`, returns the bytes that it would take, and forgets them. */
    uint64_t (*estimate)(struct device *dev);

    /* Between these two, ops run nothing and are recorded with their arguments; nothing else may be called. A recording
     * lasts until `close`, and needs `reserve` to have been called for the last time. NULL if ops cost little to issue.
     */
    void (*record)(struct device *dev);
    const struct recording *(*keep)(struct device *dev, struct error *err);
    /* Issues the recorded ops again, in one call. */
    void (*replay)(struct device *dev, const struct recording *recording);

    /* Host memory that `upload` reads directly, with no wait however much it is. What was uploaded from it must stay as
     * it is until `finish`. NULL if `is_host`. */
    void *(*pin)(struct device *dev, size_t bytes, struct error *err);
    /* Ordered with the ops. Unless pinned, `from` is free again when upload returns; a download has arrived after
     * `finish`. */
    void (*upload)(struct device *dev, void *to, const void *from, size_t bytes);
    void (*download)(struct device *dev, void *to, const void *from, size_t bytes);
    void (*copy)(struct device *dev, void *to, const void *from, size_t bytes);
    /* Waits for all that was issued. A failure is final: the device is lost. */
    bool (*finish)(struct device *dev, struct error *err);

    /* These three serve experts that stay in the host's memory, and are NULL if `is_host`. */
    const struct mail_ops *mail;
    /* Uploads n matrices of a hosted weight from the file's layout. Each takes placed_bytes from `to` on. */
    void (*place)(struct device *dev, void *to, const struct weight *weight, const void *source, int n);
    /* Another way into the same memory, for `place` and `finish`. It runs beside the ops, takes no thread but the
     * caller's, and is closed with the device, which has one at most. */
    struct device *(*fork)(struct device *dev, struct error *err);

    void (*close)(struct device *dev);
};

/* DEVICE_AUTO takes a card if it can, and logs a warning if it passes over one. */
struct device *device_open(const struct device_options *options, struct error *err);

/* The back ends, for device_open and for tests. */
struct device *twin_open(void);
struct device *cpu_open(const struct device_options *options, struct error *err);
/* The level that cpu_open would take. */
const char *cpu_kernels_name(const struct device_options *options);
/* ERR_NOT_FOUND if the machine has no card, or no driver to show one. */
struct device *cuda_open(const struct device_options *options, struct error *err);
