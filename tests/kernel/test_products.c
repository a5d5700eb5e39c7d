/* The ops that read weight matrices: against their twins, and against themselves for the bits of a row. */
#include <math.h>
#include <string.h>
#include <sys/mman.h>

#include "base/rng.h"
#include "engine/backend/cpu/products/jobs.h"
#include "tests/kernel/rig.h"
#include "tests/synth/values.h"

#define EXACT 2e-5          /* for CHECK_CLOSE, where only the order of F32 sums differs */
#define ONE_ROUNDING 0.01   /* relative error of a product whose input is rounded to 8 bits; 0.007 is expected */
#define TWO_ROUNDINGS 0.025 /* of a feed-forward network, whose inner values have long tails */

static const enum quant_type types[] = {
    QUANT_F32,     QUANT_F16,    QUANT_BF16,  QUANT_Q4_0,    QUANT_Q5_0,  QUANT_Q8_0,  QUANT_IQ4_NL,
    QUANT_MXFP4,   QUANT_Q2_K,   QUANT_Q3_K,  QUANT_Q4_K,    QUANT_Q5_K,  QUANT_Q6_K,  QUANT_IQ4_XS,
    QUANT_IQ2_XXS, QUANT_IQ2_XS, QUANT_IQ2_S, QUANT_IQ3_XXS, QUANT_IQ3_S, QUANT_IQ1_S, QUANT_IQ1_M,
};

/* ---- Rigs and inputs */

/* That many nodes, which are all the host's first. */
static struct nodes described_nodes(int count)
{
    struct nodes nodes = nodes_of_host("", 1);

    while (nodes.count < count)
        nodes.each[nodes.count++] = nodes.each[0];
    return nodes;
}

/* The target with other options, if it is the CPU. */
static struct rig *rig_with(int n_nodes, struct device_options options)
{
    struct rig *rig = rig_open(ACTIVATIONS_INT8, options.threads);
    struct nodes nodes = described_nodes(n_nodes);
    struct error err;

    if (target_is_cuda())
        return rig;
    struct rig *other = memcpy(test_alloc(sizeof *rig), rig, sizeof *rig);
    options.cpu_level = cpu_of(rig->dev)->level;
    other->dev = other->step.device = cpu_open_on(&nodes, &options, &err);
    CHECK_OK(other->dev, err);
    test_defer_device(other->dev);
    other->step.op = other->dev->ops;
    return other;
}

/* Reads its weights from where the file has them. Like the next, it has a node for each thread. */
static struct rig *rig_in_place(int threads)
{
    return rig_with(threads, (struct device_options){ .threads = threads, .in_place = true });
}

/* Expects a model so large that copies of the tests' weights may grow. */
static struct rig *rig_growing(int threads)
{
    return rig_with(threads, (struct device_options){ .threads = threads, .weight_bytes = 64 << 20 });
}

/* The same values from now on, whatever the rig did before. */
static struct rig *reseeded(struct rig *rig, uint64_t seed)
{
    rig->rng = seed;
    return rig;
}

/* Values that rounding to 8 bits keeps: whole multiples of a power of two, which reach 127 in every 32. */
static float *whole_floats(struct rig *rig, size_t n_rows, size_t cols)
{
    float *x = test_alloc(n_rows * cols * sizeof *x), unit = 0;
    size_t peak = 0;

    for (size_t i = 0; i < n_rows * cols; i++) {
        size_t col = i % cols;
        int code = (int)rng_below(&rig->rng, 255) - 127;

        if (col % 256 == 0)
            unit = ldexpf(1, -5 - (int)rng_below(&rig->rng, 3));
        if (col % 32 == 0)
            peak = rng_below(&rig->rng, 32);
        x[i] = unit * (float)(col % 32 != peak ? code : code < 0 ? -127 : 127);
    }
    return rig_put(rig, x, n_rows * cols * sizeof *x);
}

static struct weight matrix(struct rig *rig, enum quant_type type, int cols, int rows)
{
    return rig_weight(rig, (struct weight){ .type = type, .cols = cols, .rows = rows, .count = 1 }, WEIGHT_MATRIX);
}

/* More than one long block, and for other types a width that is no multiple of anything larger than their block. */
static int awkward_cols(enum quant_type type)
{
    int block = quant_format(type)->block_values;

    return block == 256 ? 512 : block == 32 ? 352 : 301;
}

static double relative_error(const float *got, const float *wanted, size_t n)
{
    double error = 0, size = 0;

    for (size_t i = 0; i < n; i++) {
        error += ((double)got[i] - wanted[i]) * ((double)got[i] - wanted[i]);
        size += (double)wanted[i] * wanted[i];
    }
    return sqrt(error / size);
}

static void check_near(const float *got, const float *wanted, size_t n, double tolerance)
{
    double error = relative_error(got, wanted, n);

    CHECK_THAT(error < tolerance, "the relative error is %g, above %g", error, tolerance);
    CHECK_CLOSE(got, wanted, n, 8 * tolerance);
}

/* ---- Products */

static float *times(struct rig *rig, const struct weight *w, const float *x, int n_rows)
{
    size_t bytes = sizeof(float) * n_rows * w->rows;
    struct product product = { .out = rig_blank(rig, bytes), .weight = w };

    rig_rows(rig, NULL, n_rows);
    RUN(rig, project, &product, 1, x);
    return rig_get(rig, product.out, bytes);
}

struct sizes {
    enum quant_type type;
    int cols, rows, n_rows;
    bool precise;
};

static float *projected(struct rig *rig, struct sizes s, bool whole)
{
    struct weight w = { .type = s.type, .cols = s.cols, .rows = s.rows, .count = 1, .precise = s.precise };

    test_case("%s, %d x %d, %d rows", quant_format(s.type)->name, s.cols, s.rows, s.n_rows);
    w = rig_weight(reseeded(rig, s.n_rows + s.cols), w, WEIGHT_MATRIX);
    return times(rig, &w, whole ? whole_floats(rig, s.n_rows, s.cols) : rig_floats(rig, s.n_rows * s.cols, 1),
                 s.n_rows);
}

static void check_exact(struct rig *rig, struct rig *twin, struct sizes s, bool whole)
{
    CHECK_CLOSE(projected(rig, s, whole), projected(twin, s, whole), s.n_rows * s.rows, EXACT);
}

static void every_type_is_exact_on_inputs_that_need_no_rounding(void)
{
    static const int counts[] = { 1, 5, 19, 2, 3, 4, 6, 8, 70 };
    struct rig *rig = rig_target(), *twin = rig_twin();

    for (size_t i = 0; i < COUNT(types); i++)
        for (size_t k = 0; k < (target_is_slow() ? 3 : COUNT(counts)); k++)
            check_exact(rig, twin, (struct sizes){ types[i], awkward_cols(types[i]), 45, counts[k], false }, true);
}

static void every_type_is_within_the_rounding_of_its_input(void)
{
    struct rig *rig = rig_target(), *twin = rig_twin();

    for (size_t i = 0; i < COUNT(types); i++) {
        struct sizes s = { types[i], awkward_cols(types[i]), 64, 9, false };
        check_near(projected(rig, s, false), projected(twin, s, false), s.n_rows * s.rows, ONE_ROUNDING);
    }
}

static void f32_activations_and_precise_weights_round_nothing(void)
{
    struct rig *f32 = rig_open(ACTIVATIONS_F32, 0), *rig = rig_target(), *twin = rig_twin();

    for (size_t i = 0; i < COUNT(types); i++) {
        check_exact(f32, twin, (struct sizes){ types[i], awkward_cols(types[i]), 37, 1 + i % 9, false }, false);
        check_exact(rig, twin, (struct sizes){ types[i], 1536, 11, 2, true }, false);
    }
}

static void any_shape_works(void)
{
    struct rig *rig = rig_target(), *twin = rig_twin();
    uint64_t rng = 1;

    for (int i = 0; i < (target_is_slow() ? 12 : 120); i++) {
        enum quant_type type = types[i % COUNT(types)];
        int block = quant_format(type)->block_values, cols = block * (1 + (int)rng_below(&rng, 1600 / block));

        check_exact(rig, twin, (struct sizes){ type, cols, 8 + rng_below(&rng, 90), 1 + rng_below(&rng, 14), false },
                    true);
    }
    check_exact(rig, twin, (struct sizes){ QUANT_F32, 1, 1, 30, false }, false);
    check_exact(rig, twin, (struct sizes){ QUANT_BF16, 7, 3, 60, false }, false);
    check_exact(rig, twin, (struct sizes){ QUANT_Q8_0, 32, 1, 300, false }, true);
}

static void products_are_exact_at_the_real_widths(void)
{
    static const struct sizes real[] = {
        { QUANT_F32, 20480, 24, 2, true },    { QUANT_Q8_0, 5120, 512, 1, false },
        { QUANT_F32, 5120, 384, 3, true },    { QUANT_BF16, 1280, 4096, 1, false },
        { QUANT_Q8_0, 8192, 160, 13, false }, { QUANT_Q6_K, 5120, 1280, 2, false },
        { QUANT_Q5_K, 2304, 5120, 1, false },
    };
    struct rig *rig = rig_target(), *twin = rig_twin();

    for (size_t i = 0; i < (target_is_slow() ? 2 : COUNT(real)); i++)
        check_exact(rig, twin, real[i], true);
}

static float *six_products(struct rig *rig, int n_rows, int rows)
{
    static const enum quant_type mixed[MAX_PRODUCTS] = { QUANT_Q8_0, QUANT_BF16,  QUANT_Q6_K,
                                                         QUANT_Q8_0, QUANT_IQ2_S, QUANT_Q4_K };
    struct weight weights[MAX_PRODUCTS];
    struct product products[MAX_PRODUCTS];
    float *x = whole_floats(rig, n_rows, 256), *out = rig_floats(rig, MAX_PRODUCTS * n_rows * rows, 1);

    for (int i = 0; i < MAX_PRODUCTS; i++) { /* each leaves a gap, which must stay as it was */
        weights[i] = matrix(rig, mixed[i], 256, rows - 7 * i);
        products[i] =
            (struct product){ out + i * n_rows * rows, &weights[i], i % 3 ? rig_floats(rig, rows, 1) : NULL, i % 2 };
    }
    rig_rows(rig, NULL, n_rows);
    RUN(rig, project, products, MAX_PRODUCTS, x);
    rig->step.n_rows = 0;
    RUN(rig, project, products, MAX_PRODUCTS, x);
    return rig_get(rig, out, sizeof *out * MAX_PRODUCTS * n_rows * rows);
}

static void products_of_one_input_keep_their_own_type_bias_and_sum(void)
{
    for (int n_rows = 1; n_rows < 20; n_rows += 6)
        CHECK_CLOSE(six_products(rig_target(), n_rows, 50), six_products(rig_twin(), n_rows, 50),
                    MAX_PRODUCTS * n_rows * 50, EXACT);
}

static float *grouped(struct rig *rig, struct sizes s, int groups)
{
    struct weight w = matrix(reseeded(rig, groups), s.type, s.cols, s.rows);
    size_t bytes = sizeof(float) * s.n_rows * s.rows;
    float *x = whole_floats(rig, s.n_rows * groups, s.cols), *out = rig_blank(rig, bytes);

    test_case("%s, %d rows in %d groups", quant_format(s.type)->name, s.rows, groups);
    rig_rows(rig, NULL, s.n_rows);
    RUN(rig, project_groups, out, &w, groups, x);
    return rig_get(rig, out, bytes);
}

static void each_group_of_rows_reads_its_own_input(void)
{
    static const struct sizes cases[] = {
        { QUANT_Q8_0, 96, 3 * 64, 1, false },   { QUANT_Q6_K, 256, 3 * 21, 1, false },
        { QUANT_Q8_0, 288, 3 * 45, 11, false }, { QUANT_F32, 40, 3 * 5, 2, false },
        { QUANT_F16, 64, 3 * 37, 7, false },    { QUANT_IQ2_XS, 256, 3 * 8, 3, false },
    };
    struct rig *rig = rig_target(), *twin = rig_twin();

    for (const struct sizes *s = cases; s < cases + COUNT(cases); s++)
        CHECK_CLOSE(grouped(rig, *s, 3), grouped(twin, *s, 3), s->n_rows * s->rows, EXACT);
}

/* ---- Extremes */

static struct weight loaded(struct rig *rig, struct weight w, const void *source)
{
    struct error err;

    CHECK_OK(rig->dev->load(rig->dev, &w, WEIGHT_MATRIX, source, &err), err);
    return w;
}

/* Whether a block's scale is neither huge nor tiny. */
static bool is_sensible(enum quant_type type, const uint8_t *block)
{
    float values[256], size = 0;
    int n = quant_format(type)->block_values;

    quant_decode(values, type, block, n);
    for (int i = 0; i < n; i++)
        size += fabsf(values[i]);
    return size > 0.1f && size < 1e5f;
}

/* Constant bytes give the largest codes of a type, and constant inputs then its largest sums. 0x80 is Q8_0's -128. */
static float *saturated(struct rig *rig, enum quant_type type, int byte, int n_rows)
{
    enum { COLS = 256, ROWS = 4 };
    size_t bytes = quant_bytes(type, COLS * ROWS);
    uint8_t *source = test_alloc(bytes);
    float x[2][COLS];

    synth_values(source, type, COLS * ROWS, 1, 0, 1);
    for (size_t i = 0; i < bytes; i++) {
        int was = source[i];

        source[i] = byte;
        if (!is_sensible(type, source + i - i % quant_format(type)->block_bytes))
            source[i] = was;
    }
    for (int i = 0; i < COLS; i++)
        x[0][i] = 127, x[1][i] = -127;
    struct weight w = loaded(rig, (struct weight){ .type = type, .cols = COLS, .rows = ROWS, .count = 1 }, source);
    return times(rig, &w, rig_put(rig, x, sizeof x), n_rows);
}

static void the_largest_codes_do_not_overflow(void)
{
    static const int bytes[] = { 0x80, 0xFF, 0x7F, 0x00 };
    struct rig *rig = rig_target(), *twin = rig_twin();

    for (size_t i = 3; i < COUNT(types); i++)
        for (size_t k = 0; k < (target_is_slow() ? 2 : COUNT(bytes)); k++) {
            int n_rows = 1 + (i + k) % 2;

            test_case("%s of bytes %#x", quant_format(types[i])->name, bytes[k]);
            CHECK_CLOSE(saturated(rig, types[i], bytes[k], n_rows), saturated(twin, types[i], bytes[k], n_rows),
                        4 * n_rows, EXACT);
        }
}

static void an_input_that_is_not_finite_spoils_its_row_alone(void)
{
    enum { COLS = 512, ROWS = 20 };
    static const float odd[] = { NAN, 0, INFINITY, 1e-42f, -INFINITY };
    struct rig *rig = rig_target();
    float x[COUNT(odd)][COLS] = { 0 };

    for (size_t t = 0; t < COUNT(odd); t++)
        x[t][100 * t + 7] = odd[t];
    for (size_t i = 0; i < COUNT(types); i++) {
        struct weight w = matrix(rig, types[i], COLS, ROWS);
        const float *out = times(rig, &w, rig_put(rig, x, sizeof x), COUNT(odd));

        test_case("%s", quant_format(types[i])->name);
        for (size_t k = 0; k < COUNT(odd) * ROWS; k++)
            CHECK(isfinite(odd[k / ROWS]) ? fabsf(out[k]) < 1e-30f : !isfinite(out[k]));
    }
}

static void experts_stay_in_their_file_unless_all_the_weights_fit(void)
{
    for (int fits = 0; fits < 2; fits++) {
        struct weight dense = { .type = QUANT_Q8_0, .cols = 32, .rows = 2, .count = 1 }, routed = dense;
        const void *source = test_alloc(quant_bytes(QUANT_Q8_0, 64));
        struct error err;
        struct device *dev =
            cpu_open(&(struct device_options){ .threads = 1, .weight_bytes = fits ? 136 : 1ULL << 60 }, &err);

        CHECK_OK(dev, err);
        test_defer_device(dev);
        CHECK_OK(dev->load(dev, &dense, WEIGHT_MATRIX, source, &err), err);
        CHECK_OK(dev->load(dev, &routed, WEIGHT_EXPERTS, source, &err), err);
        CHECK(dense.data != source);
        CHECK((routed.experts[0] != source) == fits);
    }
}

static void copies_grow_only_by_the_share_that_is_planned(void)
{
    enum { COLS = 256, ROWS = 32 };
    size_t bytes = quant_bytes(QUANT_IQ2_S, COLS * ROWS), growth = ROWS * 24;
    struct rig *rig = rig_growing(1);
    struct cpu *cpu = cpu_of(rig->dev);

    CHECK(copies_plan(cpu, cpu->weight_bytes / 2 * 3).growth == 0);
    CHECK(copies_plan(cpu, 2 * cpu->weight_bytes).growth <= cpu->weight_bytes / 5);
    CHECK(cpu->level != CPU_LEVEL_AVX512 || copies_plan(cpu, 1ULL << 50).growth < cpu->weight_bytes / 10);
    cpu->products->copies = (struct copies){ .budget = 100 * bytes, .growth = 3 * growth - 1 };
    for (int i = 0; i < 3; i++)
        CHECK(matrix(rig, QUANT_IQ2_S, COLS, ROWS).layout % N_LAYOUTS == (i < 2 ? LAYOUT_DIRECT : LAYOUT_INTERLEAVED));
    CHECK(matrix(rig, QUANT_Q6_K, COLS, ROWS).layout % N_LAYOUTS == LAYOUT_DIRECT);
}

#define FENCED_BYTES ((size_t)1 << 20)

static void unmap_fenced(void *memory)
{
    munmap(memory, 2 * FENCED_BYTES);
}

static void nothing_is_read_past_the_end_of_a_tensor(void)
{
    uint8_t *memory = mmap(NULL, 2 * FENCED_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    struct rig *copied = rig_target(), *in_place = rig_in_place(2);

    CHECK(memory != MAP_FAILED);
    test_defer(unmap_fenced, memory);
    CHECK(mprotect(memory + FENCED_BYTES, FENCED_BYTES, PROT_NONE) == 0);
    for (size_t i = 0; i < COUNT(types) * (target_is_slow() ? 1 : 2); i++) {
        struct weight w = { .type = types[i % COUNT(types)], .rows = i < COUNT(types) ? 19 : 32, .count = 1 };

        w.cols = awkward_cols(w.type);
        uint8_t *source = memory + FENCED_BYTES - quant_bytes(w.type, w.cols * w.rows);
        synth_values(source, w.type, w.cols * w.rows, 1, 0, i);
        struct weight a = loaded(reseeded(copied, i), w, source), b = loaded(reseeded(in_place, i), w, source);
        CHECK_SAME(times(copied, &a, rig_floats(copied, w.cols, 1), 1),
                   times(in_place, &b, rig_floats(in_place, w.cols, 1), 1), w.rows * sizeof(float));
    }
}

/* ---- Feed-forward networks */

struct network {
    enum quant_type gate, up, down;
    int width, inner, experts, used; /* no experts: a dense one */
    float limit;
    bool add;
};

static const struct network networks[] = {
    { QUANT_Q8_0, QUANT_Q8_0, QUANT_Q8_0, 96, 160, 0, 0, 0, false },
    { QUANT_Q4_K, QUANT_BF16, QUANT_Q5_0, 256, 96, 0, 0, 0.7f, true },
    { QUANT_IQ1_S, QUANT_IQ2_XXS, QUANT_IQ3_XXS, 256, 256, 5, 3, 1.5f, true },
    { QUANT_MXFP4, QUANT_Q8_0, QUANT_Q4_0, 32, 32, 300, 6, 0, false },
    { QUANT_F32, QUANT_F32, QUANT_F16, 35, 21, 4, 1, 1, false },
};

/* The device's arrays, for all the rows. */
struct network_case {
    const struct network *network;
    struct ffn ffn;
    struct routes routes;
    const float *x, *before;
};

static struct routes random_routes(struct rig *rig, const struct network *n, int n_rows)
{
    int32_t *experts = test_alloc(sizeof *experts * n_rows * n->used);

    for (int t = 0; t < n_rows; t++) {
        int last = (int)rng_below(&rig->rng, n->experts), step = 1 + (int)rng_below(&rig->rng, n->experts / n->used);
        for (int k = 0; k < n->used; k++)
            experts[t * n->used + k] = (last + (n->used - k) * step) % n->experts;
    }
    return (struct routes){ n->used, rig_put(rig, experts, sizeof *experts * n_rows * n->used),
                            rig_floats(rig, n_rows * n->used, 1) };
}

static struct network_case make_network(struct rig *rig, const struct network *n, int n_rows)
{
    enum weight_use use = n->experts ? WEIGHT_EXPERTS : WEIGHT_MATRIX;
    int count = MAX(n->experts, 1);
    struct network_case c = { .network = n, .ffn.limit = n->limit };

    test_case("%s gate, %d experts, %d rows", quant_format(n->gate)->name, n->experts, n_rows);
    reseeded(rig, n_rows);
    c.ffn.gate =
        rig_weight(rig, (struct weight){ .type = n->gate, .cols = n->width, .rows = n->inner, .count = count }, use);
    c.ffn.up =
        rig_weight(rig, (struct weight){ .type = n->up, .cols = n->width, .rows = n->inner, .count = count }, use);
    c.ffn.down =
        rig_weight(rig, (struct weight){ .type = n->down, .cols = n->inner, .rows = n->width, .count = count }, use);
    if (n->experts)
        c.routes = random_routes(rig, n, n_rows);
    c.x = rig_floats(rig, n_rows * n->width, 1);
    c.before = rig_get(rig, rig_floats(rig, n_rows * n->width, 0.2f), sizeof(float) * n_rows * n->width);
    return c;
}

static float *fed(struct rig *rig, struct network_case c, int first, int n_rows)
{
    const struct network *n = c.network;
    size_t bytes = sizeof(float) * n_rows * n->width;
    float *out = n->add ? rig_put(rig, c.before + first * n->width, bytes) : rig_blank(rig, bytes);

    if (n->experts) {
        c.routes.experts += first * n->used;
        c.routes.gains += first * n->used;
    }
    rig_rows(rig, NULL, n_rows);
    RUN(rig, feed_forward, out, n->add, c.x + first * n->width, &c.ffn, n->experts ? &c.routes : NULL);
    return rig_get(rig, out, bytes);
}

static float *fed_whole(struct rig *rig, const struct network *n, int n_rows)
{
    return fed(rig, make_network(rig, n, n_rows), 0, n_rows);
}

static void networks_match_their_twin(void)
{
    static const int counts[] = { 1, 14, 4, 50 };
    struct rig *rig = rig_target(), *f32 = rig_open(ACTIVATIONS_F32, 0), *twin = rig_twin();

    for (const struct network *n = networks; n < networks + COUNT(networks); n++)
        for (size_t k = 0; k < (target_is_slow() ? 2 : COUNT(counts)); k++) {
            const float *wanted = fed_whole(twin, n, counts[k]);

            CHECK_CLOSE(fed_whole(f32, n, counts[k]), wanted, counts[k] * n->width, EXACT);
            check_near(fed_whole(rig, n, counts[k]), wanted, counts[k] * n->width, TWO_ROUNDINGS);
        }
}

static void experts_match_their_twin_at_the_real_widths(void)
{
    int inner = target_is_slow() ? 256 : 2304, used = target_is_slow() ? 1 : 2;
    struct network n = { QUANT_IQ2_XXS, QUANT_IQ2_XXS, QUANT_IQ2_S, 5120, inner, 2, used, 10, false };

    check_near(fed_whole(rig_target(), &n, 1), fed_whole(rig_twin(), &n, 1), n.width, TWO_ROUNDINGS);
}

static void a_clamp_does_not_hide_nan(void)
{
    struct rig *rig = rig_target();
    struct network_case c = make_network(rig, &networks[2], 1);
    float x[256] = { [9] = NAN };

    c.x = rig_put(rig, x, sizeof x);
    const float *out = fed(rig, c, 0, 1);
    for (size_t i = 0; i < COUNT(x); i++)
        CHECK(isnan(out[i]));
}

/* ---- The invariant */

static const int batches[] = { 1, 3, 9, 2, 4, 5, 6, 7, 8, 17, 33, 65 };

static size_t count_batches(void)
{
    return target_is_slow() ? 3 : COUNT(batches);
}

static void a_row_has_the_same_bits_in_any_batch_layout_and_thread_count(void)
{
    struct rig *all = rig_open(ACTIVATIONS_INT8, 1), *parts[] = { rig_growing(3), rig_in_place(2) };
    int n_rows = target_is_slow() ? 40 : 300, rows = target_is_slow() ? 20 : 70;

    for (size_t i = 0; i < COUNT(types); i++) {
        int cols = awkward_cols(types[i]);
        struct weight w = matrix(reseeded(all, i), types[i], cols, rows);
        const float *wanted = times(all, &w, rig_floats(all, n_rows * cols, 1), n_rows);

        for (size_t p = 0; p < (target_is_cuda() ? 1 : COUNT(parts)); p++) {
            w = matrix(reseeded(parts[p], i), types[i], cols, rows);
            const float *x = rig_floats(parts[p], n_rows * cols, 1);
            int end = n_rows;

            for (size_t k = 0; k < count_batches(); k++) {
                end -= batches[k];
                test_case("%s, %d rows, rig %zu", quant_format(types[i])->name, batches[k], p);
                CHECK_SAME(times(parts[p], &w, x + end * cols, batches[k]), wanted + end * rows,
                           sizeof(float) * batches[k] * rows);
            }
        }
    }
}

static void check_network_bits(struct rig *all, struct rig *part, const struct network *n)
{
    int n_rows = target_is_slow() ? 24 : 520, first = 0;
    const float *wanted = fed_whole(all, n, n_rows);
    struct network_case c = make_network(part, n, n_rows);

    for (size_t k = 0; k < count_batches(); first += batches[k++])
        CHECK_SAME(fed(part, c, first, batches[k]), wanted + first * n->width, sizeof(float) * batches[k] * n->width);
    CHECK_SAME(fed(part, c, n_rows - 1, 1), wanted + (n_rows - 1) * n->width, sizeof(float) * n->width);
}

static void a_row_of_a_network_has_the_same_bits_in_any_batch(void)
{
    for (const struct network *n = networks; n < networks + COUNT(networks); n++)
        check_network_bits(rig_growing(3), rig_in_place(1), n);
    check_network_bits(rig_open(ACTIVATIONS_F32, 1), rig_open(ACTIVATIONS_F32, 4), &networks[1]);
}

static void results_have_the_same_bits_on_any_number_of_nodes(void)
{
    struct rig *one = rig_growing(1);
    uint64_t rng = 2;

    for (int n_nodes = 2; n_nodes < 8; n_nodes += 3) {
        struct rig *many = rig_with(n_nodes, (struct device_options){ .threads = 3 });

        for (size_t i = 0; i < COUNT(types); i++) {
            int groups = 1 + (int)rng_below(&rng, 4), rows = groups * (1 + (int)rng_below(&rng, 70));
            struct sizes s = { types[i], awkward_cols(types[i]), rows, 1 + rng_below(&rng, 14), false };

            CHECK_SAME(grouped(many, s, groups), grouped(one, s, groups), sizeof(float) * s.n_rows * rows);
        }
        for (const struct network *n = networks; n < networks + COUNT(networks); n++)
            CHECK_SAME(fed_whole(many, n, 3), fed_whole(one, n, 3), sizeof(float) * 3 * n->width);
    }
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(every_type_is_exact_on_inputs_that_need_no_rounding),
        TEST(every_type_is_within_the_rounding_of_its_input),
        TEST(f32_activations_and_precise_weights_round_nothing),
        TEST(any_shape_works),
        TEST(products_are_exact_at_the_real_widths),
        TEST(products_of_one_input_keep_their_own_type_bias_and_sum),
        TEST(each_group_of_rows_reads_its_own_input),
        TEST(the_largest_codes_do_not_overflow),
        TEST(an_input_that_is_not_finite_spoils_its_row_alone),
        TEST(nothing_is_read_past_the_end_of_a_tensor),
        HOST_TEST(experts_stay_in_their_file_unless_all_the_weights_fit),
        HOST_TEST(copies_grow_only_by_the_share_that_is_planned),
        TEST(networks_match_their_twin),
        TEST(experts_match_their_twin_at_the_real_widths),
        TEST(a_clamp_does_not_hide_nan),
        TEST(a_row_has_the_same_bits_in_any_batch_layout_and_thread_count),
        TEST(a_row_of_a_network_has_the_same_bits_in_any_batch),
        HOST_TEST(results_have_the_same_bits_on_any_number_of_nodes),
    };

    return harness_main(argc, argv, tests, COUNT(tests));
}
