/* Where memory allows, quantised matrices are copied into a layout that spares the kernels some of their steps, and
 * onto huge pages. Each NUMA node gets its own rows of every matrix. */
#include <errno.h>
#include <string.h>

#include "base/log.h"
#include "engine/backend/cpu/products/jobs.h"
#include "engine/backend/cpu/products/products.h"
#include "engine/gguf/mapping.h"

#define ROOM_BYTES ((size_t)64 << 20) /* small matrices share a block, and so its huge pages */
#define LARGE_TABLE_BYTES ((size_t)128 << 20)
#define TASK_BYTES ((size_t)4 << 20)

/* ---- Choosing */

/* Copies cannot be evicted. If not all would fit with room to spare, only what every token reads is copied. Growth
 * comes out of the fifth of the spare memory that history leaves alone. */
struct copies copies_plan(const struct cpu *cpu, uint64_t free_bytes)
{
    if (cpu->weight_bytes >= free_bytes / 3 * 2)
        return (struct copies){ .budget = free_bytes / 3 };
    uint64_t growth = (free_bytes - cpu->weight_bytes) / 6;
    if (cpu->level == CPU_LEVEL_AVX512)
        growth = MIN(growth, cpu->weight_bytes / 12);
    return (struct copies){ .budget = free_bytes, .growth = growth, .of_experts = true };
}

/* More bytes pay only while the threads cannot unpack as fast as memory delivers. AVX-512 is quick with all but the two
 * largest codebooks. */
static bool growth_pays(const struct cpu *cpu, enum quant_type type)
{
    int most_threads = type == QUANT_IQ1_S ? 32 : type == QUANT_IQ2_S ? 8 : 0;

    return cpu->level != CPU_LEVEL_AVX512 || pool_threads(cpu->pool) <= most_threads;
}

static size_t matrix_bytes(const struct weight *weight, enum layout layout)
{
    return layout_row_bytes(layout, weight->type, weight->cols) *
           ROUND_UP((size_t)weight->rows, layout == LAYOUT_FILE ? 1 : BAND);
}

static size_t growth_of(const struct weight *weight, enum layout layout)
{
    return (matrix_bytes(weight, layout) - matrix_bytes(weight, LAYOUT_INTERLEAVED)) * weight->count;
}

static enum layout choose_layout(const struct cpu *cpu, const struct weight *weight, enum weight_use use)
{
    const struct copies *copies = &cpu->products->copies;
    bool wanted = use == WEIGHT_MATRIX || (use == WEIGHT_EXPERTS && copies->of_experts);

    if (!wanted || !weight_is_integer(cpu, weight))
        return LAYOUT_FILE;
    size_t growth = directs[weight->type].bits ? growth_of(weight, LAYOUT_DIRECT) : SIZE_MAX;
    bool direct = growth == 0 || (growth <= copies->growth && growth_pays(cpu, weight->type));
    enum layout layout = direct ? LAYOUT_DIRECT : LAYOUT_INTERLEAVED;
    size_t bytes = matrix_bytes(weight, layout) * weight->count;
    return bytes && bytes <= copies->budget ? layout : LAYOUT_FILE;
}

/* ---- Copying */

/* The bands of all the matrices are numbered in one sequence. */
struct copying {
    const struct kernels *kernels;
    struct matrix first;
    enum layout layout;
    int n_nodes;
    uint8_t *out;
    size_t node_stride, matrix_stride, band_bytes, bands_per_matrix, bands_per_task, n_bands;
};

static uint8_t *band_target(const struct copying *c, size_t band)
{
    int row = (int)(band % c->bands_per_matrix) * BAND, node = 0;

    while (node_first_row(c->first.rows, node + 1, c->n_nodes) <= row)
        node++;
    row -= node_first_row(c->first.rows, node, c->n_nodes);
    return c->out + node * c->node_stride + band / c->bands_per_matrix * c->matrix_stride + row / BAND * c->band_bytes;
}

static const uint8_t *band_source(const struct copying *c, size_t band)
{
    size_t row = band / c->bands_per_matrix * c->first.rows + band % c->bands_per_matrix * BAND;

    return c->first.data + row * c->first.row_bytes;
}

static void copy_bands(void *context, int task, int thread)
{
    const struct copying *c = context;
    size_t first = task * c->bands_per_task, end = MIN(first + c->bands_per_task, c->n_bands);

    (void)thread;
    for (size_t band = first; band < end; band++) {
        size_t within = band % c->bands_per_matrix;
        struct matrix matrix = c->first;

        matrix.data = band_source(c, band - within);
        c->kernels->arrange(band_target(c, band), c->layout, &matrix, (int)within * BAND);
    }
    mapping_release((struct stretch){ band_source(c, first), band_source(c, end) - band_source(c, first) });
}

static bool add_block(struct cpu *cpu, size_t stride, struct error *err)
{
    struct copies *copies = &cpu->products->copies;
    const struct nodes *nodes = pool_nodes(cpu->pool);
    uint8_t *block = cpu->device.alloc(&cpu->device, nodes->count * stride, err);

    if (!block)
        return false;
    copies->block = block;
    copies->stride = copies->room = stride;
    for (int n = 0; nodes->count > 1 && n < nodes->count && !copies->misplaced; n++) {
        copies->misplaced = !node_provide(&nodes->each[n], block + n * stride, stride);
        if (copies->misplaced)
            log_warn("weights may lie far from their threads: NUMA node %d: %s", nodes->each[n].id, strerror(errno));
    }
    return true;
}

/* That many bytes on each node. Returns those of the first. */
static uint8_t *take_room(struct cpu *cpu, size_t bytes, struct error *err)
{
    struct copies *copies = &cpu->products->copies;

    if (bytes > copies->room && !add_block(cpu, ROUND_UP(MAX(bytes, ROOM_BYTES), HUGE_PAGE), err))
        return NULL;
    copies->room -= bytes;
    return copies->block + (copies->stride - copies->room - bytes);
}

/* From one of a weight's matrices to the next. */
static size_t matrix_stride(const struct cpu *cpu, const struct weight *weight, enum layout layout)
{
    size_t bands = DIV_UP(DIV_UP(weight->rows, BAND), pool_nodes(cpu->pool)->count);

    if (layout == LAYOUT_FILE)
        return matrix_bytes(weight, layout);
    return bands * BAND * layout_row_bytes(layout, weight->type, weight->cols);
}

static bool copy_weight(struct cpu *cpu, struct weight *weight, enum layout layout, struct error *err)
{
    struct copies *copies = &cpu->products->copies;
    struct copying c = { cpu->products->kernels, weight_matrix(weight, 0), layout, pool_nodes(cpu->pool)->count,
                         .matrix_stride = matrix_stride(cpu, weight, layout) };

    c.out = take_room(cpu, ROUND_UP(c.matrix_stride * weight->count, CACHE_LINE), err);
    if (!c.out)
        return false;
    c.node_stride = copies->stride;
    c.band_bytes = BAND * layout_row_bytes(layout, weight->type, weight->cols);
    c.bands_per_matrix = DIV_UP(weight->rows, BAND);
    c.bands_per_task = DIV_UP(TASK_BYTES, c.band_bytes);
    c.n_bands = c.bands_per_matrix * weight->count;
    pool_run(cpu->pool, (int)DIV_UP(c.n_bands, c.bands_per_task), copy_bands, &c);
    /* The kernel maps a page's neighbours with it, and some of those had been released. */
    mapping_release((struct stretch){ weight->data, matrix_bytes(weight, LAYOUT_FILE) * weight->count });
    weight->layout = weight_layout(layout, c.node_stride);
    weight->data = c.out;
    copies->budget -= matrix_bytes(weight, layout) * weight->count;
    copies->growth -= growth_of(weight, layout);
    return true;
}

static bool list_experts(struct device *dev, struct weight *weight, size_t stride, struct error *err)
{
    const void **table = dev->alloc(dev, weight->count * sizeof *table, err);

    for (int e = 0; table && e < weight->count; e++)
        table[e] = (const uint8_t *)weight->data + e * stride;
    weight->experts = table;
    return table;
}

static bool is_large(const struct weight *table)
{
    return matrix_bytes(table, LAYOUT_FILE) >= LARGE_TABLE_BYTES;
}

/* The kernel maps up to a huge page around each row that is read, so that a whole table would soon count as resident.
 * The rest is left alone: a tied head may read the same bytes in every step. */
void products_release_row(const struct weight *table, int row)
{
    const size_t row_bytes = quant_bytes(table->type, table->cols), lead = (uintptr_t)table->data % HUGE_PAGE;
    const size_t at = lead + row * row_bytes, first = MAX(at / HUGE_PAGE * HUGE_PAGE, lead) - lead;
    const size_t end = MIN(ROUND_UP(at + row_bytes, HUGE_PAGE) - lead, matrix_bytes(table, LAYOUT_FILE));

    if (is_large(table))
        mapping_release((struct stretch){ (const uint8_t *)table->data + first, end - first });
}

bool products_load(struct device *dev, struct weight *weight, enum weight_use use, const void *source,
                   struct error *err)
{
    struct cpu *cpu = cpu_of(dev);
    enum layout layout = choose_layout(cpu, weight, use);

    weight->layout = LAYOUT_FILE;
    weight->data = source;
    weight->experts = NULL;
    if (use == WEIGHT_TABLE && is_large(weight))
        mapping_release((struct stretch){ source, matrix_bytes(weight, LAYOUT_FILE) });
    if (layout != LAYOUT_FILE && !copy_weight(cpu, weight, layout, err))
        return false;
    return use != WEIGHT_EXPERTS || list_experts(dev, weight, matrix_stride(cpu, weight, layout), err);
}
