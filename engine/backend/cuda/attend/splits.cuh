/* splits.cuh: what the two attention kernels share. A row's keys are cut into *splits*, whose length follows from their
 * number alone. A block works through a split a tile at a time, with a running softmax, and leaves its sums in scratch
 * memory. The last of a query's blocks merges the splits and the sink. A grid is heads by splits by rows. */
#pragma once

#include "engine/backend/cuda/coarse.cuh"
#include "engine/backend/cuda/history.cuh"

constexpr int KEY_TILE = 64;
constexpr int MIN_SPLIT = 2 * KEY_TILE, MAX_SPLITS = WARP;

/* Of some keys: their best score, and the sum of exp(score - best). */
struct __align__(8) softmax
{
    float best, total;
};

/* A batch of rows. */
struct attend_job {
    struct step step;
    struct attention a; /* its stores are the copies below */
    struct store keys, values, compressed;
    const float *q;
    float *out;
    attend_extras extras;
    int most_splits;
    int *counters;      /* one for each of a grid's x and z */
    softmax *softmaxes; /* [T, heads, most_splits] */
    float *sums;        /* [T, heads, most_splits, dim]: the sum of exp(score - best) value */

    __device__ __forceinline__ size_t split_index(int t, int head, int split) const
    {
        return ((size_t)t * a.heads + head) * most_splits + split;
    }
};

static __device__ __forceinline__ int split_length_for(int n_keys)
{
    return max(MIN_SPLIT, ROUND_UP(DIV_UP(n_keys, MAX_SPLITS), KEY_TILE));
}

/* The keys of row blockIdx.z: recent positions, and then the chosen rows. */
struct key_list {
    const int32_t *chosen;
    int slot, first, n_recent, count, split_length;

    /* The whole block calls this. */
    __device__ __forceinline__ key_list(const attend_job &j, reduction *shared)
    {
        const struct row row = j.step.rows[blockIdx.z];

        chosen = j.a.chosen + (size_t)blockIdx.z * j.a.top_k;
        slot = row.slot;
        first = max(j.a.window ? max(row.position + 1 - j.a.window, 0) : 0, j.a.bounded ? row.floor : 0);
        n_recent = max(row.position + 1 - first, 0);
        count = n_recent + (j.a.top_k ? block_count_below(shared, chosen, j.a.top_k, INT32_MAX) : 0);
        if (attention_sees_all(&j.a))
            count += (row.position + 1) >> j.compressed.ratio_shift;
        split_length = split_length_for(count);
    }
    __device__ __forceinline__ stored_head head(const attend_job &j, const struct store &recent, int i,
                                                int kv_head) const
    {
        const struct store &store = i < n_recent ? recent : j.compressed;
        const char *row = store_row(&store, &j.step, slot,
                                    i < n_recent ? first + i
                                    : j.a.top_k  ? chosen[i - n_recent]
                                                 : i - n_recent);

        return { row + kv_head * store_head_bytes(store.type, j.a.dim), store.type };
    }
    /* To the keys of the row that many positions later, where there are only recent ones. */
    __device__ __forceinline__ void extend(int positions)
    {
        n_recent += positions, count += positions;
    }
    /* use(split, its first key, its end), for this block's splits. */
    template <class Use>
    __device__ __forceinline__ void each_split(Use use) const
    {
        for (int split = blockIdx.y; split * split_length < count; split += gridDim.y)
            use(split, split * split_length, min((split + 1) * split_length, count));
    }
};

/* ---- Merging. A warp takes one head of one row, at its `place` among all. */

static __device__ __forceinline__ bool is_last_of_its_splits(const attend_job &j)
{
    return arrives_last(j.counters + blockIdx.z * gridDim.x + blockIdx.x, gridDim.y);
}

/* What the sums of this lane's split count for in the result. */
static __device__ __forceinline__ float split_share(const attend_job &j, size_t place, int n_splits)
{
    const float2 *splits = reinterpret_cast<const float2 *>(j.softmaxes + place * j.most_splits);
    const float2 mine = lane_id() < n_splits ? __ldcg(splits + lane_id()) : make_float2(-INFINITY, 0);
    const float sink = j.a.sinks ? j.a.sinks[(unsigned)place % j.a.heads] : -INFINITY;
    const float best = fmaxf(warp_max(mine.x), sink), share = expf(mine.x - best);

    return share / (warp_sum(share * mine.y) + expf(sink - best));
}

static __device__ __forceinline__ void put_result(const attend_job &j, size_t place, int d, float4 v)
{
    const unsigned t = (unsigned)place / j.a.heads, col = (unsigned)place % j.a.heads * j.a.dim + d;

    v = turn_quad(v, j.extras.results, t, d);
    store_quad(j.out + place * j.a.dim, d, j.a.dim, v);
    if (const unsigned cols = j.extras.cols; j.extras.tiles) {
        const size_t row = (size_t)t * (j.a.heads * j.a.dim / cols) + col / cols;
        round_quad(j.extras.tiles + row * tiles_in(cols), col % cols, v, d < j.a.dim);
    }
}

static __device__ __forceinline__ void merge_splits(const attend_job &j, size_t place, int n_splits)
{
    constexpr int each = 4, stretch = 4 * WARP; /* quads of a lane; values of a warp's quads */
    const float share = split_share(j, place, n_splits), *splits = j.sums + place * j.most_splits * j.a.dim;

#pragma unroll 1
    for (int first = 0; first < j.a.dim; first += each * stretch) {
        float4 sums[each] = {};
#pragma unroll 2
        for (int split = 0; split < n_splits; split++) {
            const float of_split = __shfl_sync(ALL_LANES, share, split);
#pragma unroll
            for (int i = 0; i < each; i++)
                sums[i] = add_scaled(sums[i], of_split,
                                     load_quad(splits + split * j.a.dim, first + i * stretch + 4 * lane_id(), j.a.dim));
        }
#pragma unroll
        for (int i = 0; i < each; i++)
            if (first + i * stretch < j.a.dim)
                put_result(j, place, first + i * stretch + 4 * lane_id(), sums[i]);
    }
}

/* ---- Launching */

/* Once heads and rows fill the card, a block takes several splits, and no block is left without one. */
static inline dim3 split_grid(const struct step *s, const attend_job &j, int head_blocks, int rows_each)
{
    const int wanted = DIV_UP(4 * cuda_of(s)->multiprocessors, head_blocks * DIV_UP(j.step.n_rows, rows_each));

    return dim3(head_blocks, MIN(wanted, j.most_splits), j.step.n_rows);
}

bool suits_tensor_cores(const attend_job &j);
void launch_attend_tiles(const struct step *s, const attend_job &j);
void launch_attend_plainly(const struct step *s, const attend_job &j);
