/* tiles.cu: attention on tensor cores, in F16. A block takes queries that share keys: heads of one group, and in a
 * dense model's prompt those of several rows. Each 16 of them are the rows of operand A for a team of warps, which
 * split a tile's keys to score them, and then the values' columns to sum them. A key that a query does not see adds
 * exactly nothing, so neither a query's company nor the size of its team leaves a trace in its bits. */
#include "engine/backend/cuda/attend/splits.cuh"

constexpr int TEAM_QUERIES = 16;
constexpr int DEPTH = 16;         /* of one `mma` */
constexpr int WARP_STRETCHES = 4; /* of 16 value columns, for each warp */
constexpr int WARP_COLUMNS = 16 * WARP_STRETCHES;
constexpr int MAX_WARPS = 8;

struct tiling {
    int teams, team_shift; /* a team has 1 << team_shift warps */
    int heads, rows;       /* the most that a block takes */

    __device__ __forceinline__ int team() const
    {
        return warp_id() >> team_shift;
    }
    __device__ __forceinline__ int member() const
    {
        return warp_id() & ((1 << team_shift) - 1);
    }
};

struct team_scores {
    float of[TEAM_QUERIES][KEY_TILE + 8];
};

/* A block's queries, row by row and then head by head. */
struct query_list {
    int kv_head, first_head, n_heads;
    int count; /* 0 if an earlier row's block takes this row too */

    static __device__ __forceinline__ bool joins_previous(const attend_job &j, tiling tiles, int t)
    {
        const struct row *row = j.step.rows + t;

        return t % tiles.rows && t < j.step.n_rows && row[0].slot == row[-1].slot &&
               row[0].position == row[-1].position + 1 &&
               split_length_for(row[0].position + 1) == split_length_for(row[0].position);
    }
    __device__ __forceinline__ query_list(const attend_job &j, tiling tiles)
    {
        const int sharing = j.a.heads / j.a.kv_heads, per_group = DIV_UP(sharing, tiles.heads);
        const int skipped = blockIdx.x % per_group * tiles.heads;
        int rows = !joins_previous(j, tiles, blockIdx.z);

        kv_head = blockIdx.x / per_group;
        first_head = kv_head * sharing + skipped;
        n_heads = min(tiles.heads, sharing - skipped);
        while (rows && joins_previous(j, tiles, blockIdx.z + rows))
            rows++;
        count = rows * n_heads;
    }
    /* Among all heads of all rows. */
    __device__ __forceinline__ size_t place(const attend_job &j, int query) const
    {
        return (size_t)(blockIdx.z + query / n_heads) * j.a.heads + first_head + query % n_heads;
    }
};

/* F16 rows in shared memory, an odd number of 16-byte pieces apart so that eight of them meet all banks. */
struct half_rows {
    uint4 *base;
    int stride;

    static __host__ __device__ int stride_for(int dim)
    {
        return dim / 8 + 1;
    }
    __device__ __forceinline__ uint32_t *words(int row) const
    {
        return reinterpret_cast<uint32_t *>(base + row * stride);
    }
    /* What this lane names to load the 16 by 16 values from there on. */
    __device__ __forceinline__ const uint4 *corner(int row, int col) const
    {
        return base + (row + lane_id() % 16) * stride + col / 8 + lane_id() / 16;
    }
};

static __device__ __forceinline__ void stage_queries(half_rows to, const attend_job &j, const query_list &queries,
                                                     int teams)
{
    const float scale = 1 / sqrtf((float)j.a.dim);
    const int each = blockDim.x / (teams * TEAM_QUERIES), query = threadIdx.x / each;
    const int read = min(query, queries.count - 1), t = blockIdx.z + read / queries.n_heads;
    const float4 *q = reinterpret_cast<const float4 *>(j.q + queries.place(j, read) * j.a.dim);

    if (query >= ROUND_UP(queries.count, TEAM_QUERIES))
        return;
#pragma unroll 4
    for (int i = threadIdx.x % each; i < j.a.dim / 4; i += each) {
        const float4 v = turn_quad(q[i], j.extras.queries, t, 4 * i);
        reinterpret_cast<uint2 *>(to.words(query))[i] =
            make_uint2(half_pair(v.x * scale, v.y * scale), half_pair(v.z * scale, v.w * scale));
    }
}

/* Up to a whole DEPTH, the last key is repeated: its weight will be 0, which a NaN would survive. */
static __device__ __forceinline__ void gather(half_rows to, const attend_job &j, const key_list &keys,
                                              const struct store &recent, int first, int n, int kv_head)
{
    const int each = blockDim.x / KEY_TILE, k = threadIdx.x / each;

    if (k < ROUND_UP(n, DEPTH))
        stage_head(to.base + k * to.stride, keys.head(j, recent, first + min(k, n - 1), kv_head), j.a.dim,
                   threadIdx.x % each, each);
}

/* Of the tile's n keys, this lane's two queries see the first seen[0] and seen[1]. */
static __device__ __forceinline__ void score_tile(team_scores *to, tiling tiles, half_rows q, half_rows keys, int n,
                                                  const int (&seen)[2], int dim)
{
    for (int first = tiles.member() * 8; first < ROUND_UP(n, DEPTH); first += 8 << tiles.team_shift) {
        const uint32_t *key = keys.words(first + fragment_row()) + fragment_word();
        const int k = first + 2 * fragment_word();
        float scores[4] = {};

#pragma unroll 4
        for (int d = 0; d < dim; d += DEPTH) {
            uint32_t a[4];
            load_matrices(a, q.corner(tiles.team() * TEAM_QUERIES, d));
            mma_f16(scores, a, key[d / 2], key[d / 2 + 4]);
        }
#pragma unroll
        for (int i = 0; i < 4; i++)
            to->of[fragment_row() + i / 2 * 8][k + i % 2] = k + i % 2 < seen[i / 2] ? scores[i] : -INFINITY;
    }
}

static __device__ __forceinline__ float quick_exp(float x)
{
    return exp2f(x * (float)M_LOG2E);
}

static __device__ __forceinline__ int query_of_lane(tiling tiles, int h)
{
    return tiles.team() * TEAM_QUERIES + fragment_row() + 8 * h;
}

/* A lane's share of a split: two queries, and a quarter of their keys' totals. Each warp keeps its own softmax. */
struct query_sums {
    tiling tiles;
    softmax running[2] = { { -INFINITY, 0 }, { -INFINITY, 0 } };
    float sums[2 * WARP_STRETCHES][4] = {};

    __device__ __forceinline__ int column(int stretch) const
    {
        return (tiles.member() + (stretch << tiles.team_shift)) * 16;
    }
    static __device__ __forceinline__ float2 score_pair(const team_scores *shared, int h, int first)
    {
        return reinterpret_cast<const float2 *>(shared->of[fragment_row() + 8 * h] + first)[fragment_word()];
    }
    __device__ __forceinline__ void raise_best(const team_scores *shared, int n)
    {
#pragma unroll
        for (int h = 0; h < 2; h++) {
            float best = running[h].best;
            for (int first = 0; first < n; first += 8)
                best = fmaxf(best, fmaxf(score_pair(shared, h, first).x, score_pair(shared, h, first).y));
            best = warp_max<4>(best);

            const float decay = quick_exp(running[h].best - best);
            running[h] = { best, running[h].total * decay };
#pragma unroll
            for (int i = 0; i < 4 * WARP_STRETCHES; i++)
                sums[i / 2][2 * h + i % 2] *= decay;
        }
    }
    __device__ __forceinline__ void add_keys(const team_scores *shared, half_rows values, int first, int dim)
    {
        uint32_t weights[4], b[4];

#pragma unroll
        for (int i = 0; i < 4; i++) {
            const float2 scores = score_pair(shared, i % 2, first + i / 2 * 8);
            const float x = quick_exp(scores.x - running[i % 2].best), y = quick_exp(scores.y - running[i % 2].best);

            running[i % 2].total += x + y;
            weights[i] = half_pair(x, y);
        }
#pragma unroll
        for (int stretch = 0; stretch < WARP_STRETCHES; stretch++)
            if (column(stretch) < dim) {
                load_transposed(b, values.corner(first, column(stretch)));
                mma_f16(sums[2 * stretch], weights, b[0], b[1]);
                mma_f16(sums[2 * stretch + 1], weights, b[2], b[3]);
            }
    }
    __device__ __forceinline__ void add_tile(const team_scores *shared, half_rows values, int n, int dim)
    {
        raise_best(shared, n);
        for (int k = 0; k < n; k += DEPTH)
            add_keys(shared, values, k, dim);
    }
    __device__ __forceinline__ void store(const attend_job &j, const query_list &queries, int split,
                                          const bool (&in_split)[2]) const
    {
#pragma unroll
        for (int h = 0; h < 2; h++) {
            const softmax whole = { running[h].best, warp_sum<4>(running[h].total) };
            const size_t index = queries.place(j, query_of_lane(tiles, h)) * j.most_splits + split;

            if (in_split[h] && tiles.member() + fragment_word() == 0)
                j.softmaxes[index] = whole;
#pragma unroll
            for (int i = 0; i < 2 * WARP_STRETCHES; i++)
                if (const int col = column(i / 2) + i % 2 * 8; in_split[h] && col < j.a.dim)
                    reinterpret_cast<float2 *>(j.sums + index * j.a.dim + col)[fragment_word()] =
                        make_float2(sums[i][2 * h], sums[i][2 * h + 1]);
        }
    }
};

static __host__ __device__ bool has_own_values(const attend_job &j)
{
    return j.keys.base != j.values.base;
}

static __global__ void __launch_bounds__(MAX_WARPS *WARP, 2)
    attend_tiles(const __grid_constant__ attend_job j, const tiling tiles)
{
    SHARED(reduction, counting);
    key_list list(j, counting);
    const query_list queries(j, tiles);
    team_scores *all_scores = reinterpret_cast<team_scores *>(counting + 1), *scores = all_scores + tiles.team();
    const half_rows q = { reinterpret_cast<uint4 *>(all_scores + tiles.teams), half_rows::stride_for(j.a.dim) };
    const half_rows keys = { q.base + tiles.teams * TEAM_QUERIES * q.stride, q.stride };
    const half_rows values = { keys.base + (has_own_values(j) ? KEY_TILE * q.stride : 0), q.stride };
    const bool has_queries = tiles.team() * TEAM_QUERIES < queries.count;
    auto end_of = [&](int query) { return query < queries.count ? list.count + query / queries.n_heads : 0; };
    const int ends[] = { end_of(query_of_lane(tiles, 0)), end_of(query_of_lane(tiles, 1)) };

    if (!queries.count)
        return;
    list.extend(queries.count / queries.n_heads - 1);
    list.each_split([&](int split, int first, int end) {
        query_sums mine = { tiles };

        for (int tile = first; tile < end; tile += KEY_TILE) {
            const int n = min(KEY_TILE, end - tile);

            gather(keys, j, list, j.keys, tile, n, queries.kv_head);
            if (has_own_values(j))
                gather(values, j, list, j.values, tile, n, queries.kv_head);
            if (split == (int)blockIdx.y && tile == first)
                stage_queries(q, j, queries, tiles.teams);
            await_copies();
            __syncthreads();
            if (has_queries)
                score_tile(scores, tiles, q, keys, n, { ends[0] - tile, ends[1] - tile }, j.a.dim);
            __syncthreads();
            if (has_queries)
                mine.add_tile(scores, values, n, j.a.dim);
            __syncthreads();
        }
        mine.store(j, queries, split, { first < ends[0], first < ends[1] });
    });
    if (!is_last_of_its_splits(j))
        return;
#pragma unroll 1
    for (int query = warp_id(); query < queries.count; query += blockDim.x / WARP) {
        const int later_rows = (queries.count - 1 - query) / queries.n_heads;
        merge_splits(j, queries.place(j, query), DIV_UP(list.count - later_rows, list.split_length));
    }
}

/* ---- Launching */

static size_t tensor_bytes(const attend_job &j, int teams)
{
    const int rows = teams * TEAM_QUERIES + KEY_TILE * (has_own_values(j) ? 2 : 1);

    return sizeof(reduction) + teams * sizeof(team_scores) +
           (size_t)rows * half_rows::stride_for(j.a.dim) * sizeof(uint4);
}

bool suits_tensor_cores(const attend_job &j)
{
    return j.keys.type != STORE_F32 && j.compressed.type != STORE_F32 && j.a.dim % DEPTH == 0 &&
           j.a.dim <= MAX_WARPS * WARP_COLUMNS && tensor_bytes(j, 1) <= MAX_SHARED_BYTES;
}

/* Rows can share keys if they see all that is before them. Teams shrink while there are queries for more of them. */
static tiling tiling_for(const attend_job &j)
{
    const bool is_dense = !j.a.window && !j.a.bounded && !j.a.compressed;
    const int sharing = j.a.heads / j.a.kv_heads, queries = is_dense ? sharing * j.step.n_rows : 0;
    tiling tiles = { 1, j.a.dim <= 4 * WARP_COLUMNS ? 2 : 3, 0, 0 };

    for (int shift = 2, teams = 2; shift >= 0; shift--, teams *= 2)
        if (queries > teams / 2 * TEAM_QUERIES && j.a.dim <= WARP_COLUMNS << shift &&
            tensor_bytes(j, teams) <= MAX_SHARED_BYTES)
            tiles = { teams, shift, 0, 0 };
    tiles.heads = MIN(sharing, tiles.teams * TEAM_QUERIES);
    tiles.rows = is_dense ? tiles.teams * TEAM_QUERIES / tiles.heads : 1;
    return tiles;
}

void launch_attend_tiles(const struct step *s, const attend_job &j)
{
    const tiling tiles = tiling_for(j);
    const dim3 grid = split_grid(s, j, j.a.kv_heads * DIV_UP(j.a.heads / j.a.kv_heads, tiles.heads), tiles.rows);

    LAUNCH(s, attend_tiles, grid, (tiles.teams << tiles.team_shift) * WARP, tensor_bytes(j, tiles.teams), j, tiles);
}
