/* dot.cu: int8 products by `dp4a`, a slot at a time. A block takes a strip, and a thread one segment of one row.
 * Two slots go to neighbouring blocks, which meet in the L2 cache: a branch for the second would split the code for a
 * tile, and the compiler would no longer start its loads together. */
#include "engine/backend/cuda/products/ending.cuh"
#include "engine/backend/cuda/products/int8.cuh"

struct dot_memory : job_memory {
    input_tile staged[MAX_SEGMENTS];
    float sums[MAX_SEGMENTS * STRIP];
};

/* Starts a copy into shared memory, which the threads of a segment share. */
static __device__ __forceinline__ void stage_tile(input_tile *to, const input_tile *from)
{
    constexpr int pieces = sizeof *from / PIECE;

#pragma unroll
    for (int first = 0; first < pieces; first += STRIP)
        if (const int piece = first + threadIdx.x % STRIP; piece < pieces)
            copy_async(reinterpret_cast<uint4 *>(to) + piece, reinterpret_cast<const uint4 *>(from) + piece);
}

template <int scaling>
static __device__ __forceinline__ float add_pair(float sum, const group (&w)[2], const input_tile *x, int pair)
{
    const uint4 q[] = { x->q[pair][0], x->q[pair][1], x->q[pair][2], x->q[pair][3] };
    const float minimum[] = { w[0].minimum[0], w[0].minimum[1], w[1].minimum[0], w[1].minimum[1] };
    float scale[2];

    load_floats(scale, x->scale + 2 * pair);
#pragma unroll
    for (int g = 0; g < 2; g++) {
        int dot = DOT_ORIGIN;
#pragma unroll
        for (int i = 0; i < GROUP / 4; i++) {
            dot = __dp4a((int)w[g].q[i], (int)word_of(q[i % 4], 2 * g + i / 4), dot);
            if (i == 7 || (i == 3 && scaling & TWO_SCALES)) {
                sum = add_span(sum, dot, w[g].scale[i / 4], scale[g]);
                dot = DOT_ORIGIN;
            }
        }
    }
    return scaling & WITH_MINIMUMS ? add_minimums(sum, minimum, x->sum + 4 * pair) : sum;
}

/* x is on its way into shared memory, so that it and the weights cost one wait between them.
 * In a row's last tile, blocks past the end repeat the last one, and meet zeros. */
template <class Format>
static __device__ __forceinline__ float add_tile(float sum, const char *strip, int tile, int n_groups,
                                                 const input_tile *x, const void *codebook)
{
    constexpr int n_blocks = TILE / Format::values, each = Format::values / GROUP;
    const int row = afresh(threadIdx.x) & (STRIP - 1);
    held_block<Format> blocks[n_blocks];

#pragma unroll
    for (int b = 0; b < n_blocks; b++)
        blocks[b].fetch({ strip, each > 1 ? tile : min(tile * n_blocks + b, n_groups - 1), row });
    await_copies();
    __syncwarp();
#pragma unroll
    for (int g = 0; g < GROUPS; g += 2) {
        if (g && tile * GROUPS + g >= n_groups) /* which also keeps later pairs' inputs out of the registers */
            break;
        const group pair[] = { Format::unpack(blocks[g / each], g % each, codebook),
                               Format::unpack(blocks[(g + 1) / each], (g + 1) % each, codebook) };
        sum = add_pair<Format::scaling>(sum, pair, x, g / 2);
    }
    return sum;
}

static __global__ void __launch_bounds__(MAX_SEGMENTS *STRIP, 2)
    dot_products(const __grid_constant__ job j, segments cut)
{
    SHARED(dot_memory, shared);

    do_items(j, shared, 1, { shared->sums, cut.count, STRIP, STRIP }, [&](const matrix &w, const item &it) {
        const char *strip = it.data + it.first_row / STRIP * w.strip_bytes;
        const unsigned x = first_tile(j, it, 0, cut);
        const int segment = afresh(threadIdx.x) / STRIP;
        float sum = 0;

#pragma unroll 1
        for (int i = 0; i < cut.tiles_each; i++) {
            /* A half warp with no tile left keeps in step with the other, and its sum is dropped. */
            const int tile = cut.start(segment) + i, read = min(tile, cut.n_tiles - 1);

            __syncwarp();
            stage_tile(&shared->staged[segment], input_tiles(j) + (x + read));
            with_format(w.type, [&](auto format) {
                const float next = add_tile<decltype(format)>(sum, strip, read, cut.n_groups, &shared->staged[segment],
                                                              shared->codebook);
                sum = tile == read ? next : sum;
            });
        }
        shared->sums[threadIdx.x] = sum;
    });
    end_strips(j);
}

void launch_dot(const struct step *s, job *j)
{
    const segments cut(j->tasks[0].w.cols);
    const unsigned grid = plan_job(s, j, STRIP, 1);

    LAUNCH(s, dot_products, grid, ROUND_UP(cut.count * STRIP, WARP), sizeof(dot_memory), *j, cut);
}
