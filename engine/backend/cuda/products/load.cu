/* load.cu: takes weights from the file's mapping to the card, in the layout of layout.cuh. Several threads
 * rearrange them straight into one pinned buffer, while the card fetches those before it. */
#include <stdlib.h>
#include <string.h>

#include "engine/backend/cuda/products/unpack.cuh"
#include "engine/backend/cuda/staging.cuh"

extern "C" {
#include "base/alloc.h"
#include "base/crew.h"
#include "engine/gguf/codebooks.h"
#include "engine/gguf/mapping.h"
}

constexpr size_t TASK_BYTES = 512 << 10;
constexpr size_t MOST_HELPERS = 7; /* threads beside the caller */
constexpr int CODEBOOK_ALIGNMENT = 256;
static_assert(STRIP == PLACED_ROWS);

struct packing {
    enum quant_type type;
    int values, bytes, lead, scaling, codebook_bytes;
};

#define ROW(TYPE, Format) \
    { QUANT_##TYPE, Format::values, Format::bytes, Format::lead, Format::scaling, Format::codebook_bytes },
static const packing packings[] = { EACH_FORMAT(ROW) };

static const struct {
    enum quant_type type;
    const void *entries;
} codebooks[] = {
    { QUANT_IQ1_S, iq1_s_grid },   { QUANT_IQ1_M, iq1_s_grid },     { QUANT_IQ2_XXS, iq2_xxs_grid },
    { QUANT_IQ2_XS, iq2_xs_grid }, { QUANT_IQ2_S, iq2_s_grid },     { QUANT_IQ3_XXS, iq3_xxs_grid },
    { QUANT_IQ3_S, iq3_s_grid },   { QUANT_IQ4_NL, iq4_nl_values }, { QUANT_IQ4_XS, iq4_nl_values },
    { QUANT_MXFP4, mxfp4_values },
};

/* NULL for plain floats. */
static const packing *packing_of(enum quant_type type)
{
    for (const packing &p : packings)
        if (p.type == type)
            return &p;
    return NULL;
}

static size_t codebook_room(const packing *p)
{
    return p ? ROUND_UP(p->codebook_bytes, CODEBOOK_ALIGNMENT) : 0;
}

matrix matrix_of(const struct weight *weight)
{
    const packing *p = packing_of(weight->type);
    matrix m = {};

    m.data = static_cast<const char *>(weight->data);
    m.experts = weight->experts;
    m.strip_bytes = STRIP * quant_bytes(weight->type, weight->cols);
    m.type = weight->type, m.rows = weight->rows, m.cols = weight->cols;
    if (p) {
        /* A rehearsal may come before the weights. */
        m.codebook = m.data ? reinterpret_cast<const uint4 *>(m.data - codebook_room(p)) : NULL;
        m.tile_bytes = STRIP * p->bytes * (TILE / p->values);
        m.codebook_bytes = p->codebook_bytes, m.scaling = p->scaling;
    }
    return m;
}

/* See set_ternary. */
static void upload_ternary_codebook(struct device *dev, void *to)
{
    uint32_t entries[COUNT(iq1_s_grid)] = {};

    for (size_t e = 0; e < COUNT(entries); e++)
        for (int i = 0; i < 8; i++)
            entries[e] |= (uint32_t)((int8_t)(iq1_s_grid[e] >> 8 * i) + 1) << (i % 4 * 8 + i / 4 * 4);
    dev->upload(dev, to, entries, sizeof entries);
}

static void upload_codebook(struct device *dev, void *to, const packing *p)
{
    for (const auto &codebook : codebooks) {
        if (codebook.type != p->type)
            continue;
        if (codebook.entries == iq1_s_grid)
            upload_ternary_codebook(dev, to);
        else
            dev->upload(dev, to, codebook.entries, p->codebook_bytes);
    }
}

/* ---- Rearranging. A cell is the 16 blocks of a strip that cover the same columns; for plain floats, a byte. */

struct repacking {
    const packing *p;
    const char *source;
    size_t rows, row_bytes, cell_bytes;
    size_t first, n; /* the cells at hand */
    char *to;
};

static size_t cells_per_task(const repacking *r)
{
    return TASK_BYTES / r->cell_bytes;
}

/* The first row of a cell's strip, among those of all matrices, and how many rows the strip has. */
struct strip_rows {
    size_t first, n;
};

static strip_rows rows_of(const repacking *r, size_t cell)
{
    const size_t strip = cell / (r->row_bytes / r->p->bytes), per_matrix = DIV_UP(r->rows, STRIP);
    const size_t first = strip % per_matrix * STRIP;

    return { strip / per_matrix * r->rows + first, MIN(r->rows - first, STRIP) };
}

static void interleave_block(char *cell, size_t row, const char *from, const packing *p)
{
    const int tail = p->bytes % PIECE, body = p->bytes - tail, lead = p->lead;
    char *tail_to = cell + body * STRIP + row * tail;

    for (int at = 0; at < body; at += PIECE)
        memcpy(cell + at * STRIP + row * PIECE, from + lead + at, PIECE);
    for (int at = 0; at < tail; at++)
        tail_to[at] = at < tail - lead ? from[lead + body + at] : from[at - (tail - lead)];
}

static void interleave(char *to, const repacking *r, size_t cell, size_t end)
{
    const size_t per_strip = r->row_bytes / r->p->bytes;

    for (size_t n; cell < end; cell += n, to += n * r->cell_bytes) {
        const strip_rows rows = rows_of(r, cell);
        const char *from = r->source + rows.first * r->row_bytes + cell % per_strip * r->p->bytes;

        n = MIN(end - cell, per_strip - cell % per_strip);
        if (rows.n < STRIP)
            memset(to, 0, n * r->cell_bytes);
        for (size_t row = 0; row < rows.n; row++)
            for (size_t i = 0; i < n; i++)
                interleave_block(to + i * r->cell_bytes, row, from + row * r->row_bytes + i * r->p->bytes, r->p);
    }
}

static void repack_task(void *context, size_t task)
{
    const repacking *r = static_cast<const repacking *>(context);
    const size_t skipped = task * cells_per_task(r), first = r->first + skipped;
    const size_t n = MIN(cells_per_task(r), r->n - skipped);

    if (r->p)
        interleave(r->to + skipped * r->cell_bytes, r, first, first + n);
    else
        memcpy(r->to + skipped, r->source + first, n);
}

/* The bytes of the source that no cell from this one on reads. */
static size_t bytes_before(const repacking *r, size_t cell)
{
    return r->p ? rows_of(r, cell).first * r->row_bytes : cell;
}

/* Uploads n matrices. A source that is `spent` is released on the way. */
static void upload_cells(cuda_device *cuda, struct crew *crew, char *to, const struct weight *weight,
                         const void *source, size_t n, bool spent)
{
    const packing *p = packing_of(weight->type);
    const size_t bytes = n * placed_bytes(weight);
    repacking r = {};
    piece room;

    r.p = p, r.source = static_cast<const char *>(source), r.rows = weight->rows;
    r.row_bytes = quant_bytes(weight->type, weight->cols), r.cell_bytes = p ? (size_t)STRIP * p->bytes : 1;
    for (; (room = staging_take(cuda, bytes - r.first * r.cell_bytes, r.cell_bytes)).bytes; r.first += r.n) {
        struct errand errand = {};

        r.to = room.pinned, r.n = room.bytes / r.cell_bytes;
        errand.run = repack_task, errand.context = &r, errand.n_tasks = DIV_UP(r.n, cells_per_task(&r));
        crew_post(crew, &errand);
        crew_finish(crew, &errand);
        cuda_copy(cuda, to + r.first * r.cell_bytes, room.pinned, room.bytes, cudaMemcpyHostToDevice);
        if (const size_t before = bytes_before(&r, r.first); spent)
            mapping_release({ r.source + before, bytes_before(&r, r.first + r.n) - before });
    }
}

void cuda_place(struct device *dev, void *to, const struct weight *weight, const void *source, int n)
{
    cuda_device *cuda = cuda_of(dev);

    if (!cuda->placers)
        cuda->placers = crew_start("dsd-place", MOST_HELPERS);
    upload_cells(cuda, cuda->placers, static_cast<char *>(to), weight, source, n, false);
}

/* ---- Loading */

static bool upload_expert_table(struct device *dev, struct weight *weight, size_t matrix_bytes, struct error *err)
{
    const size_t bytes = weight->count * sizeof *weight->experts;
    void *table = dev->alloc(dev, bytes, err);

    if (!table)
        return false;
    auto *places = static_cast<const char **>(xcalloc(1, bytes));
    for (int e = 0; e < weight->count; e++)
        places[e] = static_cast<const char *>(weight->data) + e * matrix_bytes;
    dev->upload(dev, table, places, bytes);
    free(places);
    weight->experts = static_cast<const void *const *>(table);
    return true;
}

bool cuda_load(struct device *dev, struct weight *weight, enum weight_use use, const void *source, struct error *err)
{
    const packing *p = packing_of(weight->type);
    const size_t count = use == WEIGHT_HOSTED ? 0 : weight->count, matrix_bytes = placed_bytes(weight);

    if (!p && quant_format(weight->type)->block_values > 1)
        return error_set(err, ERR_INVALID, "a card cannot multiply by %s weights", quant_format(weight->type)->name);
    auto *memory = static_cast<char *>(dev->alloc(dev, codebook_room(p) + count * matrix_bytes, err));
    if (!memory)
        return false;
    char *data = memory + codebook_room(p);
    weight->data = data, weight->layout = p != NULL, weight->experts = NULL;
    if (p)
        upload_codebook(dev, memory, p);
    struct crew *crew = crew_start("dsd-repack", MIN(count * matrix_bytes / TASK_BYTES, MOST_HELPERS));
    upload_cells(cuda_of(dev), crew, data, weight, source, count, true);
    crew_stop(crew);
    return use != WEIGHT_EXPERTS || upload_expert_table(dev, weight, matrix_bytes, err);
}
