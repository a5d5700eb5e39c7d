#include "tests/kernel/rig.h"

#include <math.h>
#include <string.h>

#include "base/alloc.h"
#include "base/rng.h"
#include "tests/synth/values.h"

static struct rig *rig_on(struct device *dev)
{
    struct rig *rig = test_alloc(sizeof *rig);

    test_defer_device(dev);
    *rig = (struct rig){ .dev = dev, .step = { .op = dev->ops, .device = dev }, .rng = 1 };
    return rig;
}

struct rig *rig_open(enum activations activations, int threads)
{
    return rig_on(target_open(activations, threads));
}

struct rig *rig_target(void)
{
    return rig_open(ACTIVATIONS_INT8, 0);
}

struct rig *rig_twin(void)
{
    return rig_on(twin_open());
}

void rig_rows(struct rig *rig, const struct row *rows, int n)
{
    struct row *all = test_alloc(n * sizeof *all);

    rig->step.context = 1;
    for (int i = 0; i < n; i++) {
        all[i] = rows ? rows[i] : (struct row){ .position = i };
        rig->step.context = MAX(rig->step.context, all[i].position + 1);
    }
    rig->step.rows = rig_put(rig, all, n * sizeof *all);
    rig->step.n_rows = n;
}

void *rig_put(struct rig *rig, const void *values, size_t bytes)
{
    struct error err;
    void *array = rig->dev->alloc(rig->dev, MAX(bytes, 1), &err);

    CHECK_OK(array, err);
    if (bytes)
        rig->dev->upload(rig->dev, array, values, bytes);
    return array;
}

void *rig_blank(struct rig *rig, size_t bytes)
{
    void *ones = memset(xmalloc(bytes), 0xFF, bytes), *array = rig_put(rig, ones, bytes);

    free(ones);
    return array;
}

float *rig_floats(struct rig *rig, size_t n, float deviation)
{
    float *values = xmalloc(n * sizeof *values);

    synth_values(values, QUANT_F32, n, deviation, 0, rng_next(&rig->rng));
    float *array = rig_put(rig, values, n * sizeof *values);
    free(values);
    return array;
}

/* Each rig has a source of its own, since a back end that copies it may release its pages. */
struct weight rig_weight(struct rig *rig, struct weight weight, enum weight_use use)
{
    uint64_t n_values = (uint64_t)weight.cols * weight.rows * weight.count;
    void *source = test_alloc(quant_bytes(weight.type, n_values));
    float deviation = use == WEIGHT_TABLE ? 1 : 1 / sqrtf((float)weight.cols);
    struct error err;

    synth_values(source, weight.type, n_values, deviation, 0, rng_next(&rig->rng));
    CHECK_OK(rig->dev->load(rig->dev, &weight, use, source, &err), err);
    rig_finish(rig);
    return weight;
}

void *rig_get(struct rig *rig, const void *array, size_t bytes)
{
    void *values = test_alloc(bytes);

    if (bytes)
        rig->dev->download(rig->dev, values, array, bytes);
    rig_finish(rig);
    return values;
}

bool rig_rehearse(struct rig *rig)
{
    if (rig->dev->rehearse)
        rig->dev->rehearse(rig->dev);
    return rig->dev->rehearse;
}

void rig_reserve(struct rig *rig)
{
    struct error err;

    CHECK_OK(rig->dev->reserve(rig->dev, &err), err);
}

void rig_finish(struct rig *rig)
{
    struct error err;

    CHECK_OK(rig->dev->finish(rig->dev, &err), err);
}
