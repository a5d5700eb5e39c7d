/* The loader's arithmetic against published values, and its temper on damaged headers. */
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/file.h"
#include "base/rng.h"
#include "engine/gguf/header.h"
#include "engine/gguf/writer.h"
#include "engine/model/rotary.h"
#include "tests/kernel/harness.h"

#define SAMPLE_VALUES 2048
#define F16_INFINITY 0x7C00
#define MUTATIONS 200

static struct buf read_data(const char *folder, const char *name, const char *suffix)
{
    struct buf data = { 0 };
    struct error err;
    char path[128];

    snprintf(path, sizeof path, "tests/data/%s%s%s", folder, name, suffix);
    CHECK_OK(file_read(&data, path, 1 << 24, &err), err);
    test_defer(free, data.data);
    return data;
}

static void every_type_decodes_to_the_values_that_ggml_gives(void)
{
    float *values = test_alloc(SAMPLE_VALUES * sizeof *values);
    int n_types = 0;

    for (enum quant_type type = 0; type < QUANT_TYPE_LIMIT; type++) {
        if (!quant_format(type) || type == QUANT_F32 || type == QUANT_MXFP8)
            continue;
        const char *name = quant_format(type)->name;
        struct buf blocks = read_data("quant-blocks/", name, ".bin");
        char *unaligned = (char *)test_alloc(blocks.len + 1) + 1;

        test_case("%s", name);
        CHECK(blocks.len == quant_bytes(type, SAMPLE_VALUES));
        quant_decode(values, type, memcpy(unaligned, blocks.data, blocks.len), SAMPLE_VALUES);
        CHECK_SAME(values, read_data("quant-blocks/", name, ".f32").data, SAMPLE_VALUES * sizeof *values);
        n_types++;
    }
    CHECK(n_types == 20);
}

/* By the format's definition, and 65536 for infinity: where the next value would be. */
static float f16_value(int bits)
{
    int exponent = bits >> 10, fraction = bits & 0x3FF;

    return ldexpf((float)(exponent ? 0x400 + fraction : fraction), MAX(exponent, 1) - 25);
}

static void every_f16_converts_exactly_and_floats_round_to_the_nearest_even(void)
{
    for (int bits = 0; bits < F16_INFINITY; bits++) {
        float value = f16_value(bits), halfway = (value + f16_value(bits + 1)) / 2;

        test_case("%#x", bits);
        CHECK(f16_to_f32((uint16_t)bits) == value && f16_to_f32((uint16_t)(bits | 0x8000)) == -value);
        CHECK(f32_to_f16(value) == bits && f32_to_f16(-value) == (bits | 0x8000));
        CHECK(f32_to_f16(nextafterf(halfway, 0)) == bits && f32_to_f16(nextafterf(halfway, INFINITY)) == bits + 1);
        CHECK(f32_to_f16(halfway) == bits + bits % 2);
    }
    CHECK(f16_to_f32(F16_INFINITY) == INFINITY && f32_to_f16(1e30f) == F16_INFINITY);
    CHECK(isnan(f16_to_f32(F16_INFINITY + 1)) && isnan(f16_to_f32(f32_to_f16(NAN))));
}

/* ---- Files in memory */

struct opened {
    int fd;
    struct findings findings;
    struct gguf *file;
    struct model *model;
    struct device *dev;
};

static void close_opened(void *object)
{
    struct opened *o = object;

    if (o->dev)
        o->dev->close(o->dev);
    model_free(o->model);
    gguf_close(o->file);
    findings_free(&o->findings);
    close(o->fd);
}

static struct opened *open_bytes(struct str bytes)
{
    struct opened *o = test_alloc(sizeof *o);
    char path[32];

    o->fd = memfd_create("model", MFD_CLOEXEC);
    test_defer(close_opened, o);
    CHECK(write(o->fd, bytes.data, bytes.len) == (ssize_t)bytes.len);
    snprintf(path, sizeof path, "/proc/self/fd/%d", o->fd);
    o->file = gguf_open(path, &o->findings);
    return o;
}

static struct opened *open_published_scaling(void)
{
    struct gguf_writer writer = { 0 };
    struct buf header = { 0 };

    gguf_put_string(&writer, "deepseek41.rope.scaling.type", STR("yarn"));
    gguf_put_f32(&writer, "deepseek41.rope.scaling.factor", 16);
    gguf_put_u32(&writer, "deepseek41.rope.scaling.original_context_length", 65536);
    gguf_writer_finish(&writer, &header);
    test_defer(free, header.data);
    return open_bytes(buf_str(&header));
}

static void rotary_frequencies_are_the_published_ones(void)
{
    struct opened *o = open_published_scaling();
    struct rotary plain, yarn;

    o->model = xcalloc(1, sizeof *o->model);
    struct reader r = { .architecture = "deepseek41",
                        .model = o->model,
                        .rank = &(struct rank){ 0 },
                        .file = o->file,
                        .findings = &o->findings };
    rotary_declare(&r, &plain, 32, 10000);
    rotary_declare(&r, &yarn, 32, 160000);
    rotary_read_scaling(&yarn, &r, 160000);

    const double pairs[][2] = {
        { plain.frequencies[1], 0.74989421 },   { plain.frequencies[31], 1.3335214e-4 },
        { yarn.frequencies[1], 0.68765602 },    { yarn.frequencies[16], 2.265625e-3 },
        { yarn.frequencies[20], 2.9697778e-4 }, { yarn.frequencies[31], 5.680529e-7 },
    };
    for (size_t i = 0; i < COUNT(pairs); i++)
        CHECK_THAT(fabs(pairs[i][0] / pairs[i][1] - 1) < 1e-7, "%.9g, not %.9g", pairs[i][0], pairs[i][1]);
}

/* ---- Damage */

/* Where a name ends: a type, a count, a value or a shape follows within a few bytes. */
static size_t after_a_name(uint64_t *rng, const struct gguf *sound)
{
    struct str name = rng_below(rng, 4) ? sound->values[rng_below(rng, sound->n_values)].key
                                        : sound->tensors[rng_below(rng, sound->n_tensors)].name;

    return (size_t)(name.data + name.len - (const char *)sound->shards[0].data);
}

static void mutate(uint64_t *rng, char *bytes, const struct gguf *sound)
{
    static const uint64_t edges[] = { 0, 1, 2, 3, 8, 9, 43, 255, 65536, INT32_MAX, UINT32_MAX, 1ull << 63, UINT64_MAX };
    size_t at = rng_below(rng, 8) ? after_a_name(rng, sound) + 4 * rng_below(rng, 1 + rng_below(rng, 8))
                                  : rng_below(rng, rng_below(rng, 2) ? 32 : sound->shards[0].header_bytes);

    if (rng_below(rng, 2))
        memcpy(bytes + at, &edges[rng_below(rng, COUNT(edges))], rng_below(rng, 4) ? 4 : 8);
    else
        bytes[at] = (char)(bytes[at] ^ 1 << rng_below(rng, 8));
}

static void check_it_runs(struct opened *o)
{
    const int32_t tokens[] = { 0, 1, 2, model_info(o->model)->vocabulary - 1 };
    struct model_plan plan = { .kv = KV_F16, .slots = 1, .chunk = COUNT(tokens), .context = COUNT(tokens) };
    const struct model_span span = {
        .tokens = tokens, .n = COUNT(tokens), .n_draws = 1, .draws = &(struct draw){ 0 }, .drawn = &(struct drawn){ 0 }
    };
    struct error err;

    o->dev = target_open(ACTIVATIONS_INT8, 1);
    CHECK_OK(model_plan(o->model, o->dev, &plan, &err) && model_load(o->model, NULL, NULL, &err), err);
    model_map_page(o->model, 0, 0, 0);
    CHECK_OK(model_step(o->model, &span, 1, &err), err);
}

static bool runs_or_is_refused(struct str original, const struct gguf *sound, uint64_t rng)
{
    char *bytes = memcpy(test_alloc(original.len), original.data, original.len);

    for (uint64_t n = 1 + rng_below(&rng, 2); n; n--)
        mutate(&rng, bytes, sound);
    struct opened *o = open_bytes((struct str){ bytes, original.len });
    o->model = o->file ? model_read(o->file, &o->findings) : NULL;
    if (o->model)
        check_it_runs(o);
    else
        CHECK(o->findings.n_errors > 0);
    return o->model != NULL;
}

static void a_damaged_header_is_refused_with_a_cause_or_runs(void)
{
    static const char *const models[] = { "micro", "llama" };

    for (size_t m = 0; m < COUNT(models); m++) {
        struct buf original = read_data("", models[m], ".gguf");
        const struct gguf *sound = open_bytes(buf_str(&original))->file;
        int n_ran = 0;

        for (int seed = 0; seed < MUTATIONS; seed++) {
            const void *mark = test_mark();

            test_case("%s, seed %d", models[m], seed);
            n_ran += runs_or_is_refused(buf_str(&original), sound, (uint64_t)seed);
            test_release(mark);
        }
        CHECK(n_ran > 0 && n_ran < MUTATIONS / 2);
    }
}

/* From the heap, where a sanitizer would see a read past the end. */
static void a_header_cut_anywhere_is_refused_as_truncated(void)
{
    struct buf whole = read_data("", "llama", ".gguf");
    size_t end = open_bytes(buf_str(&whole))->file->shards[0].header_bytes - GGUF_ALIGNMENT;

    for (size_t len = 4; len < end; len += 7) {
        char *cut = memcpy(xcalloc(len, 1), whole.data, len);
        struct arena arena = { 0 };
        struct header header;
        struct error err;
        bool parsed = header_parse(&header, (struct str){ cut, len }, GGUF_ENTRIES, &arena, &err);

        arena_free(&arena);
        free(cut);
        test_case("%zu bytes", len);
        CHECK_THAT(!parsed && strstr(err.msg, "truncated"), "%s", parsed ? "accepted" : err.msg);
    }
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        HOST_TEST(every_type_decodes_to_the_values_that_ggml_gives),
        HOST_TEST(every_f16_converts_exactly_and_floats_round_to_the_nearest_even),
        HOST_TEST(rotary_frequencies_are_the_published_ones),
        HOST_TEST(a_damaged_header_is_refused_with_a_cause_or_runs),
        HOST_TEST(a_header_cut_anywhere_is_refused_as_truncated),
    };

    return harness_main(argc, argv, tests, COUNT(tests));
}
