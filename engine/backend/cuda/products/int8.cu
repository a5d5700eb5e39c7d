/* int8.cu: rounds activations to int8, and picks the kernel for them. */
#include "engine/backend/cuda/products/int8.cuh"

/* A thread for each quad, of rows that are padded to whole pairs. */
static __global__ void round_inputs(input_tile *out, const float *x, size_t n_rows, int cols)
{
    const size_t index = (size_t)blockIdx.x * blockDim.x + threadIdx.x, quads = ROUND_UP(cols, PAIR) / 4;
    const size_t row = index / quads;
    const int col = index % quads * 4;

    round_quad(out + row * tiles_in(cols), col, row < n_rows ? load_quad(x + row * cols, col, cols) : float4{},
               row < n_rows);
}

void round_rows(const struct step *s, input_tile *out, const float *x, size_t n_rows, int cols)
{
    constexpr int threads = 128;

    LAUNCH(s, round_inputs, DIV_UP(n_rows * ROUND_UP(cols, PAIR) / 4, threads), threads, 0, out, x, n_rows, cols);
}

static const input_tile *rounded(const struct step *s, scratch *memory, const job *j, const float *x)
{
    const int cols = j->tasks[0].w.cols;
    const size_t n_rows = (size_t)(j->slots.count / j->slots.per_input) * j->groups;
    input_tile *tiles = take_tiles(memory, n_rows, cols);

    round_rows(s, tiles, x, n_rows, cols);
    return tiles;
}

/* Bands must be strips, and for rounding make up whole pairs of groups. */
static bool can_end(const job *j)
{
    const int rows = j->tasks[0].w.rows;

    if (j->slots.run_length > NARROW_BATCH)
        return false;
    return j->ending.kind == END_SUM ||
           (j->ending.kind == END_ROUND && rows % PAIR == 0 && rows / j->groups % STRIP == 0);
}

void multiply_int8(const struct step *s, job *j, operand x)
{
    scratch memory(s);

    j->inputs = x.tiles ? x.tiles : rounded(s, &memory, j, x.values);
    if (!can_end(j))
        j->ending.kind = END_NOTHING;
    if (j->slots.run_length == 1)
        launch_dot(s, j);
    else if (j->slots.run_length <= NARROW_BATCH)
        launch_narrow(s, j);
    else
        launch_wide(s, j);
}
