/* mma.cu: int8 products for more slots, on tensor cores. A warp unpacks two groups of a strip at a time, a group to a
 * lane, and takes them through shared memory to become operand A. Each column of eight slots is an operand B.
 * In the narrow kernel a block's warps share a strip and split its segments; in the wide one each has its own strip. */
#include "engine/backend/cuda/products/ending.cuh"
#include "engine/backend/cuda/products/int8.cuh"

constexpr int COLUMN = 8; /* slots */

/* Two groups of one row. This and the next are an odd number of pieces long, so eight rows meet all banks. */
struct unpacked_row {
    uint4 q[2][2];
    float scale[4], minimum[4];
    uint4 padding;
};

struct staged_tile : input_tile {
    uint4 padding;
};

/* The slots that a lane meets in a column: the one whose codes it supplies, and the two whose sums it holds. */
struct column_inputs {
    unsigned codes, sums[2];

    /* index(i) is that of the column's slot i. Rows 2t and 2t + 1 of B are slots t and t + 4, whose staged codes lie in
     * different banks. */
    template <class Index>
    static __device__ __forceinline__ column_inputs of(Index index)
    {
        return { index(fragment_row() / 2 + fragment_row() % 2 * 4),
                 { index(fragment_word()), index(fragment_word() + 4) } };
    }
};

static __device__ __forceinline__ void publish(unpacked_row *rows, const group &g)
{
    unpacked_row &row = rows[lane_id() % STRIP];
    const int which = lane_id() / STRIP;

    __syncwarp();
    row.q[which][0] = make_uint4(g.q[0], g.q[1], g.q[2], g.q[3]);
    row.q[which][1] = make_uint4(g.q[4], g.q[5], g.q[6], g.q[7]);
    reinterpret_cast<float2 *>(row.scale)[which] = make_float2(g.scale[0], g.scale[1]);
    reinterpret_cast<float2 *>(row.minimum)[which] = make_float2(g.minimum[0], g.minimum[1]);
    __syncwarp();
}

/* A lane's share of a pair of groups, with `spans` scales to a group. */
template <int spans>
struct codes_term {
    uint32_t a[2][4];
    float scale[2][4];

    __device__ __forceinline__ explicit codes_term(const unpacked_row *rows)
    {
#pragma unroll
        for (int i = 0; i < 2; i++) {
            load_matrices(a[i], &rows[lane_id() % STRIP].q[i][lane_id() / STRIP]);
            load_floats(scale[i], rows[fragment_row() + 8 * i].scale);
        }
    }
    template <class Tile>
    __device__ __forceinline__ void add(float (&sums)[4], const Tile *tiles, column_inputs x, int pair) const
    {
        const uint4 b = tiles[x.codes].q[pair][fragment_word()];
        float input_scale[2][2];

        load_floats(input_scale[0], tiles[x.sums[0]].scale + 2 * pair);
        load_floats(input_scale[1], tiles[x.sums[1]].scale + 2 * pair);
#pragma unroll
        for (int half = 0; half < 4; half += 2 / spans) {
            int dots[4] = { DOT_ORIGIN, DOT_ORIGIN, DOT_ORIGIN, DOT_ORIGIN };

            if (spans == 2)
                mma_int8_k16(dots, a[half / 2][half % 2 * 2], a[half / 2][half % 2 * 2 + 1], word_of(b, half));
            else
                mma_int8_k32(dots, a[half / 2], word_of(b, half), word_of(b, half + 1));
#pragma unroll
            for (int i = 0; i < 4; i++)
                sums[i] = add_span(sums[i], dots[i], scale[i / 2][half], input_scale[i % 2][half / 2]);
        }
    }
};

struct minimums_term {
    float minimum[2][4];

    __device__ __forceinline__ explicit minimums_term(const unpacked_row *rows)
    {
        load_floats(minimum[0], rows[fragment_row()].minimum);
        load_floats(minimum[1], rows[fragment_row() + 8].minimum);
    }
    template <class Tile>
    __device__ __forceinline__ void add(float (&sums)[4], const Tile *tiles, column_inputs x, int pair) const
    {
#pragma unroll
        for (int i = 0; i < 4; i++)
            sums[i] = add_minimums(sums[i], minimum[i / 2], tiles[x.sums[i % 2]].sum + 4 * pair);
    }
};

/* A warp's view of its strip. */
struct strip_reader {
    const matrix &w;
    const char *strip;
    unpacked_row *rows;
    const void *codebook;

    __device__ __forceinline__ void prefetch_tile(int tile) const
    {
        constexpr int sector = 32;
        const unsigned end = min((unsigned)(tile + 1) * w.tile_bytes, (unsigned)w.strip_bytes);

#pragma unroll 1
        for (unsigned at = tile * w.tile_bytes + lane_id() * sector; at < end; at += WARP * sector)
            prefetch(strip + at);
    }
};

/* Takes a tile's pairs of groups from `first` up to `end`. add(term, column, pair) adds a term to that column's sums.
 * Past the run's end, columns are skipped `together` at a time, since a branch for each would leave the tensor cores'
 * latency exposed. A group past the row's end meets zeros. */
template <int columns, int together, class Add>
static __device__ __forceinline__ void add_pairs(const strip_reader &r, int tile, int first, int end, int n_slots,
                                                 Add add)
{
    const int n_groups = r.w.cols / GROUP;

#pragma unroll 1
    for (int pair = first; pair < end && tile * GROUPS + 2 * pair < n_groups; pair++) {
        const int index = min(tile * GROUPS + 2 * pair + lane_id() / STRIP, n_groups - 1);
        auto add_columns = [&](const auto &term) {
#pragma unroll
            for (int c = 0; c < columns; c++)
                if (c < together || c / together * together * COLUMN < n_slots)
                    add(term, c, pair);
        };

        publish(r.rows, unpack_group(r.w.type, r.strip, afresh(lane_id()) & (STRIP - 1), index, r.codebook));
        if (r.w.scaling & TWO_SCALES)
            add_columns(codes_term<2>(r.rows));
        else
            add_columns(codes_term<1>(r.rows));
        if (r.w.scaling & WITH_MINIMUMS)
            add_columns(minimums_term(r.rows));
    }
}

/* to[slot * height + row of the strip] */
template <int columns>
static __device__ __forceinline__ void store_sums(float *to, int height, const float (&sums)[columns][4])
{
    to += afresh(fragment_word() * height + fragment_row());
#pragma unroll
    for (int c = 0; c < columns; c++)
#pragma unroll
        for (int i = 0; i < 4; i++)
            to[(c * COLUMN + i % 2 * 4) * height + i / 2 * 8] = sums[c][i];
}

/* ---- Narrow */

/* The launch gives room for as many warps and segments as there are. */
struct narrow_memory : job_memory {
    struct {
        unpacked_row rows[STRIP];
        unsigned first_tiles[NARROW_BATCH];
        float sums[NARROW_BATCH * STRIP];
    } of_warp[MAX_SEGMENTS];
};

/* The bound is above any launch: it leaves registers for two blocks of the ten warps that 5120 columns make. */
static __global__ void __launch_bounds__(20 * WARP) narrow_products(const __grid_constant__ job j, segments cut)
{
    constexpr int columns = NARROW_BATCH / COLUMN;
    SHARED(narrow_memory, shared);
    const parts p = { shared->of_warp[0].sums, cut.count, sizeof shared->of_warp[0] / sizeof(float), STRIP };

    do_items(j, shared, NARROW_BATCH, p, [&](const matrix &w, const item &it) {
        const int warp = afresh(warp_id());
        const strip_reader r = { w, it.data + it.first_row / STRIP * w.strip_bytes, shared->of_warp[warp].rows,
                                 shared->codebook };
        const int first = cut.start(warp), end = cut.start(warp + 1);
        unsigned *first_tiles = shared->of_warp[warp].first_tiles;
        float sums[columns][4] = {};

        r.prefetch_tile(first);
        if (lane_id() < NARROW_BATCH) /* `publish` makes them visible */
            first_tiles[lane_id()] = first_tile(j, it, lane_id(), cut);
#pragma unroll 1
        for (int tile = first; tile < end; tile++) {
            if (tile + 1 < end)
                r.prefetch_tile(tile + 1);
            add_pairs<columns, 1>(r, tile, 0, PAIRS, it.run.count, [&](const auto &term, int c, int pair) {
                const column_inputs x = column_inputs::of([&](int i) { return (first_tiles + c * COLUMN)[i] + tile; });
                term.add(sums[c], input_tiles(j), x, pair);
            });
        }
        store_sums(shared->of_warp[afresh(warp_id())].sums, STRIP, sums);
    });
    end_strips(j);
}

void launch_narrow(const struct step *s, job *j)
{
    const segments cut(j->tasks[0].w.cols);
    const size_t bytes = sizeof(job_memory) + cut.count * sizeof(narrow_memory::of_warp[0]);
    const unsigned grid = plan_job(s, j, STRIP, NARROW_BATCH);

    LAUNCH(s, narrow_products, grid, cut.count * WARP, bytes, *j, cut);
}

/* ---- Wide */

/* Two such blocks leave each thread the registers for a segment's sums and their totals. */
constexpr int WIDE_WARPS = 6, WIDE_HEIGHT = WIDE_WARPS * STRIP;
constexpr int COPIERS = WIDE_WARPS * WARP / WIDE_BATCH; /* threads that stage one slot */
constexpr int HALF_PAIRS = PAIRS / 2;

struct wide_memory : job_memory {
    unpacked_row rows[WIDE_WARPS][STRIP];
    union {
        staged_tile staged[WIDE_BATCH];
        float sums[WIDE_BATCH * WIDE_HEIGHT];
    };
};

static_assert(2 * sizeof(wide_memory) <= SHARED_BYTES_OF_TWO_BLOCKS);

/* Starts to copy what the first or second half of a tile's values have in each of its arrays. */
static __device__ __forceinline__ void stage_half(input_tile *to, const input_tile *from, int which)
{
    constexpr int codes = sizeof to->q / PIECE / 2, scales = sizeof to->scale / PIECE / 2;
    constexpr int sums = sizeof to->sum / PIECE / 2;
    const int copier = threadIdx.x % COPIERS;
    auto copy = [&](int piece) {
        copy_async(reinterpret_cast<uint4 *>(to) + piece, reinterpret_cast<const uint4 *>(from) + piece);
    };

    static_assert(scales + sums == COPIERS, "each copier takes one piece of the scales or of the sums");
#pragma unroll
    for (int first = 0; first < codes; first += COPIERS)
        if (first + copier < codes)
            copy(which * codes + first + copier);
    copy(2 * codes + (copier < scales ? which * scales : scales + which * sums) + copier);
}

template <int columns>
static __device__ __forceinline__ void close_segment(float (&totals)[columns][4], float (&sums)[columns][4])
{
#pragma unroll
    for (int i = 0; i < 4 * columns; i++) {
        totals[i / 4][i % 4] += sums[i / 4][i % 4];
        sums[i / 4][i % 4] = 0;
    }
}

/* While half a tile is multiplied, the next half's activations and the next tile's weights are on their way. */
static __global__ void __launch_bounds__(WIDE_WARPS *WARP, 2) wide_products(const __grid_constant__ job j, segments cut)
{
    constexpr int columns = WIDE_BATCH / COLUMN, together = 2;
    const int n_halves = DIV_UP(cut.n_groups, 2 * HALF_PAIRS);
    SHARED(wide_memory, shared);

    do_items(j, shared, WIDE_BATCH, { shared->sums, 1, 0, WIDE_HEIGHT }, [&](const matrix &w, const item &it) {
        const int strip = it.first_row / STRIP + warp_id();
        const bool multiplies = strip * STRIP < it.high;
        const bool stages = (int)threadIdx.x / COPIERS < ROUND_UP(it.run.count, together * COLUMN);
        const strip_reader r = { w, it.data + multiplies * strip * w.strip_bytes, shared->rows[warp_id()],
                                 shared->codebook };
        const unsigned x = first_tile(j, it, threadIdx.x / COPIERS, cut);
        const column_inputs own = column_inputs::of([](unsigned i) { return i; });
        float totals[columns][4] = {}, sums[columns][4] = {};

#pragma unroll 1
        for (int half = -1; half < n_halves; half++) {
            const int next = half + 1, tile = half >> 1, first = (half & 1) * HALF_PAIRS;
            auto add = [&](const auto &term, int c, int pair) {
                term.add(sums[c], shared->staged + c * COLUMN, own, pair);
            };

            if (next < n_halves && stages)
                stage_half(&shared->staged[threadIdx.x / COPIERS], input_tiles(j) + (x + (next >> 1)), next & 1);
            if (half < 0 || first == 0)
                r.prefetch_tile(tile + 1);
            if (half >= 0 && multiplies)
                add_pairs<columns, together>(r, tile, first, first + HALF_PAIRS, it.run.count, add);
            if (next % (2 * cut.tiles_each) == 0 || next == n_halves)
                close_segment(totals, sums);
            await_copies();
            __syncthreads();
        }
        store_sums(shared->sums + warp_id() * STRIP, WIDE_HEIGHT, totals);
    });
}

void launch_wide(const struct step *s, job *j)
{
    const unsigned grid = plan_job(s, j, WIDE_HEIGHT, WIDE_BATCH);

    LAUNCH(s, wide_products, grid, WIDE_WARPS * WARP, sizeof(wide_memory), *j, segments(j->tasks[0].w.cols));
}
