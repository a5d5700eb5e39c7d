/* floats.cu: products with F32 activations, and embedding.
 *
 * A row is cut into pieces of equal width, which are dealt out in turn to a number of chains that follows from the
 * weight's shape. A thread sums one chain, value by value, for a tile of rows and slots whose size changes no bits. */
#include "engine/backend/cuda/products/ending.cuh"

constexpr int THREADS = 128;

static __device__ __forceinline__ float short_value(enum quant_type type, uint32_t low_bits)
{
    return type == QUANT_F16 ? half_value(low_bits) : __uint_as_float(low_bits << 16);
}

/* Piece `index` of a row of a plain float type, or of any block type. */
template <int width>
static __device__ __forceinline__ void read_piece(float (&out)[width], const matrix &w, enum quant_type type,
                                                  const char *data, int row, int index, const void *codebook)
{
    const size_t at = (size_t)row * w.cols + index * width;

    if constexpr (width == GROUP) {
        const group g = unpack_group(type, data + row / STRIP * w.strip_bytes, row % STRIP, index, codebook);
#pragma unroll
        for (int i = 0; i < GROUP; i++)
            out[i] = group_value(g, i);
    } else if (type == QUANT_F32) {
        load_floats(out, reinterpret_cast<const float *>(data) + at);
    } else if constexpr (width == 1) {
        out[0] = short_value(type, __ldg(reinterpret_cast<const uint16_t *>(data) + at));
    } else {
        const uint2 v = __ldg(reinterpret_cast<const uint2 *>(data + at * sizeof(uint16_t)));
        out[0] = short_value(type, v.x), out[1] = short_value(type, v.x >> 16);
        out[2] = short_value(type, v.y), out[3] = short_value(type, v.y >> 16);
    }
}

/* The values in a piece. */
static __host__ __device__ int piece_width(const matrix &w)
{
    return w.tile_bytes ? GROUP : w.cols % 4 ? 1 : 4;
}

/* Few rows need many chains to fill a card; short rows need few. */
static int count_chains(const matrix &w)
{
    const int most = w.tile_bytes ? THREADS / STRIP : w.rows <= 512 ? THREADS : WARP;
    int chains = 1;

    while (chains < most && 2 * chains * GROUP <= w.cols)
        chains *= 2;
    return chains;
}

/* Packs the two numbers that decide the kernel and the order of its sums. */
int float_method(const matrix &w)
{
    return count_chains(w) * (GROUP + 1) + piece_width(w);
}

/* One thread's tile, and the chain that it sums. */
template <int width, int rows, int batch>
struct chain {
    static constexpr int unrolled = width == GROUP || rows * batch > 16 ? 1 : batch > 1 ? 2 : 4;
    /* NOLINTNEXTLINE(bugprone-branch-clone): the branches are alike only where the width is 4 */
    static constexpr int stretch = MIN(width, 4); /* values that a slot adds before the next has its turn */
    float sums[batch][rows];
    const float *x[batch];
    int first_row, first_piece, step, n_slots;

    __device__ __forceinline__ void add(const matrix &w, enum quant_type type, const char *data, const void *codebook)
    {
#pragma unroll unrolled
        for (int piece = first_piece; piece < w.cols / width; piece += step) {
            float weights[rows][width];
#pragma unroll
            for (int r = 0; r < rows; r++)
                read_piece(weights[r], w, type, data, min(first_row + r, w.rows - 1), piece, codebook);
#pragma unroll
            for (int k = 0; k < width; k += stretch)
#pragma unroll
                for (int i = 0; i < batch; i++) {
                    if (width != 4 && i >= afresh(n_slots)) /* for the fast tiles, spare sums cost less than branches */
                        break;
                    add_stretch(sums[i], weights, x[i] + piece * width, k);
                }
        }
    }
    static __device__ __forceinline__ void add_stretch(float (&to)[rows], const float (&weights)[rows][width],
                                                       const float *piece, int first)
    {
        float values[stretch];

        load_floats(values, piece + first);
#pragma unroll
        for (int r = 0; r < rows; r++) {
            to[r] = fmaf(weights[r][first], values[0], to[r]);
            if constexpr (stretch == 4)
                to[r] = fmaf(weights[r][first + 3], values[3],
                             fmaf(weights[r][first + 2], values[2], fmaf(weights[r][first + 1], values[1], to[r])));
        }
    }
};

/* Odd, so that the chains of a warp store to different banks. */
static __host__ __device__ int part_stride(int batch, int height)
{
    return batch * height | 1;
}

/* The tiles that few rows of a plain router take. */
template <int width, int batch>
constexpr bool can_route = width == 4 && batch <= 4;

/* Neighbouring lanes read neighbouring memory: the next piece of a plain row, or the next row of a strip. */
template <int width, int rows, int batch>
static __global__ void __launch_bounds__(THREADS, rows *batch > 16 ? 2 : 4)
    float_products(const __grid_constant__ job j, int chains)
{
    SHARED(job_memory, shared);
    const uint4 *codebook = shared->codebook;
    const int n_tiles = j.height / rows, id = threadIdx.x;
    const int tile = width == GROUP ? id % n_tiles : id / chains, part = width == GROUP ? id / n_tiles : id % chains;
    const parts p = { reinterpret_cast<float *>(shared + 1), chains, part_stride(batch, j.height), j.height };

    do_items(j, shared, batch, p, [&](const matrix &w, const item &it) {
        chain<width, rows, batch> c = { {}, {}, it.first_row + tile * rows, part, chains, it.run.count };

        if (id >= n_tiles * chains || c.first_row >= it.high)
            return;
#pragma unroll
        for (int i = 0; i < batch; i++)
            c.x[i] = static_cast<const float *>(j.inputs) + (size_t)input_at(j, it, i) * w.cols;
        if (width != 4) /* the fast tiles get a loop for each type, with no branch in it */
            c.add(w, w.type, it.data, codebook);
        else if (w.type == QUANT_F32)
            c.add(w, QUANT_F32, it.data, codebook);
        else if (w.type == QUANT_F16)
            c.add(w, QUANT_F16, it.data, codebook);
        else
            c.add(w, QUANT_BF16, it.data, codebook);
#pragma unroll
        for (int i = 0; i < batch * rows; i++)
            p.sums[part * p.stride + i / rows * j.height + tile * rows + i % rows] = c.sums[i / rows][i % rows];
    });
    if constexpr (can_route<width, batch>)
        end_logits(j);
}

template <int width, int rows, int batch>
static void launch_floats(const struct step *s, job *j)
{
    const int chains = count_chains(j->tasks[0].w);
    int tallest = 0;

    if (j->ending.kind != END_ROUTE || !can_route<width, batch>)
        j->ending.kind = END_NOTHING;
    for (int k = 0; k < j->n_tasks; k++)
        tallest = MAX(tallest, j->tasks[k].w.rows / j->groups);
    const int n_tiles = MIN(THREADS / chains, DIV_UP(tallest, rows));
    const unsigned grid = plan_job(s, j, n_tiles * rows, batch);
    const size_t bytes = sizeof(job_memory) + chains * part_stride(batch, j->height) * sizeof(float);

    LAUNCH(s, (float_products<width, rows, batch>), grid, ROUND_UP(n_tiles * chains, WARP), bytes, *j, chains);
}

void multiply_floats(const struct step *s, job *j, const float *x)
{
    const int width = piece_width(j->tasks[0].w);

    j->inputs = x;
    if (width == GROUP)
        launch_floats<GROUP, 1, 8>(s, j);
    else if (width == 1)
        launch_floats<1, 1, 8>(s, j);
    else if (j->slots.typical == 1)
        launch_floats<4, 2, 1>(s, j);
    else if (j->slots.typical <= 16)
        launch_floats<4, 4, 4>(s, j);
    else
        launch_floats<4, 8, 8>(s, j);
}

/* ---- Embedding */

/* A block a row. With no `rows`, those of the table in order. */
template <int width>
static __global__ void __launch_bounds__(width == 1 ? MAX_THREADS : 256)
    embed_rows(float *out, const struct row *rows, matrix table, int copies)
{
    const int row = rows ? max(rows[blockIdx.x].token, 0) : (int)blockIdx.x;

    out += (size_t)blockIdx.x * copies * table.cols;
    for (int piece = threadIdx.x; piece < table.cols / width; piece += blockDim.x) {
        float values[width];

        read_piece(values, table, table.type, table.data, row, piece, table.codebook);
#pragma unroll 1
        for (int copy = 0; copy < copies; copy++)
#pragma unroll
            for (int i = 0; i < width; i++)
                out[copy * table.cols + piece * width + i] = values[i];
    }
}

static void decode_rows(const struct step *s, float *out, const struct weight *table, const struct row *rows,
                        int n_rows, int copies)
{
    const matrix m = matrix_of(table);

    if (m.tile_bytes)
        LAUNCH(s, embed_rows<GROUP>, n_rows, threads_for(m.cols, GROUP, 256), 0, out, rows, m, copies);
    else
        LAUNCH(s, embed_rows<1>, n_rows, threads_for(m.cols, 4, MAX_THREADS), 0, out, rows, m, copies);
}

void cuda_embed(const struct step *s, float *out, const struct weight *table, int copies)
{
    decode_rows(s, out, table, s->rows, s->n_rows, copies);
}

const float *weight_as_floats(const struct step *s, scratch *memory, const struct weight *weight)
{
    if (weight->type == QUANT_F32)
        return static_cast<const float *>(weight->data);
    float *copy = memory->take<float>((size_t)weight->rows * weight->cols);
    decode_rows(s, copy, weight, NULL, s->n_rows ? weight->rows : 0, 1);
    return copy;
}
