/* job.cuh: what the product kernels share: how a launch is cut into items, and how an item's sums reach the output.
 *
 * A slot is one row of output: a token, or with experts one (token, route) pair. A run is some slots that meet the same
 * matrix, and a band is some rows of that matrix. A block takes (run, band) items in turn. Its threads each sum a part
 * of a row, and `deliver` adds the parts in order. How a row is parted depends on the weight's shape alone. */
#pragma once

#include "engine/backend/cuda/products/rounded.cuh"
#include "engine/backend/cuda/products/unpack.cuh"
#include "engine/backend/cuda/route.cuh"

constexpr int FEW_ROWS = 16; /* up to here, launches cost more than the work that they would spread over the card */

enum delivery {
    DELIVER_STORE,
    DELIVER_ADD,
    DELIVER_SWIGLU, /* the output holds the gate's product, and this is the up product */
};

struct task {
    matrix w;
    float *out; /* [slots, w.rows] */
    const float *bias;
    enum delivery delivery;
    float limit; /* of SwiGLU */
    bool int8;
    int first_band, bands_per_group, group_rows; /* set by `plan_job` */
};

struct run {
    int expert, first, count;
};

/* The slots of a launch. With experts, runs come from `sorted` or else are single slots. */
struct slots {
    int count, run_length;
    int typical;   /* slots that meet one matrix */
    int per_input; /* consecutive slots that read the same input */
    int n_experts;
    const int32_t *experts; /* [T, routes], or NULL */
    int per_row;            /* with experts: slots of each row of the step */
    bool with_shared;       /* a row's first slot is no route, and meets the shared network as expert n_experts */
    struct {
        int *order; /* [count]: slots, by expert. NULL: not sorted. */
        run *runs;  /* of `order` */
        int *n_runs;
    } sorted;
};

/* out [T, width] = the slots' outputs, by their gains; added if `add`. */
struct route_sum {
    float *out;
    bool add;
    const float *gains; /* [T, routes] */
};

enum ending_kind { END_NOTHING, END_ROUND, END_SUM, END_ROUTE };

/* What follows from the first task's output. For few rows the same launch does it (ending.cuh), and otherwise one more.
 */
struct ending {
    enum ending_kind kind;
    input_tile *rounded; /* END_ROUND: the output goes here too, as the input of the next product */
    route_sum sum;       /* END_SUM */
    routing routes;      /* END_ROUTE: the output is a router's logits */
    int *counters;
};

struct job {
    task tasks[MAX_PRODUCTS]; /* n_tasks of them, and as many again for shared slots */
    int n_tasks;
    bool gated; /* the tasks are a gate and an up product, and one block does a band of both */
    int groups;
    struct slots slots;
    const void *inputs; /* [slots / per_input, groups] rows */
    struct ending ending;
    int height, n_bands, most_runs;
    int abreast; /* items go through this many runs for one band, then for the next band, and so on */
};

/* What a block is working on: one task, for a band and as much of a run as its kernel takes at a time. One thread works
 * it out in shared memory, which leaves the registers to the sums. */
struct __align__(16) item
{
    int task; /* -1: nothing is left */
    struct run run;
    const char *data; /* of the run's matrix */
    int group, first_row;
    int low, high; /* the band's rows in this range are delivered */
    int needs_codebook;
    /* Where the block stands: */
    unsigned index;          /* among all (run, band) pairs */
    int turn;                /* within it: one for each batch of the run's slots, or two if the job is gated */
    enum quant_type fetched; /* the type whose codebook is in shared memory */
};

constexpr int MAX_CODEBOOK_BYTES = iq2_s::codebook_bytes;

struct job_memory {
    struct item item;
    uint4 codebook[MAX_CODEBOOK_BYTES / PIECE];
};

/* In as few loads as can be; `from` is aligned for them. */
template <int n>
static __device__ __forceinline__ void load_floats(float (&to)[n], const float *from)
{
    if constexpr (n == 1) {
        to[0] = *from;
    } else if constexpr (n == 2) {
        const float2 v = *reinterpret_cast<const float2 *>(from);
        to[0] = v.x, to[1] = v.y;
    } else {
#pragma unroll
        for (int i = 0; i < n; i += 4) {
            const float4 v = *reinterpret_cast<const float4 *>(from + i);
            to[i] = v.x, to[i + 1] = v.y, to[i + 2] = v.z, to[i + 3] = v.w;
        }
    }
}

/* Past the end of a run it repeats the last slot, so that spare lanes read something real. */
static __device__ __forceinline__ int slot_at(const job &j, const item &it, int i)
{
    int place = it.run.first + min(i, it.run.count - 1);

    return j.slots.sorted.order ? j.slots.sorted.order[place] : place;
}

static __device__ __forceinline__ unsigned input_at(const job &j, const item &it, int i)
{
    return (unsigned)slot_at(j, it, i) / afresh(j.slots.per_input) * j.groups + it.group;
}

/* Negative for a route to no expert. */
static __device__ __forceinline__ int expert_of(const slots &s, int slot)
{
    if (s.with_shared && slot % s.per_row == 0)
        return s.n_experts;
    const int expert = s.experts[s.with_shared ? slot - slot / s.per_row - 1 : slot];

    return expert < s.n_experts ? expert : -1;
}

/* Unsorted slots go route by route, which makes neighbours of the shared ones and of repeated rows. */
static __device__ __forceinline__ run run_at(const slots &s, int index)
{
    if (s.sorted.order)
        return s.sorted.runs[index];
    if (!s.experts)
        return { 0, index * s.run_length, min(s.run_length, s.count - index * s.run_length) };
    const int n_rows = s.count / s.per_row, slot = index % n_rows * s.per_row + index / n_rows;
    const int expert = expert_of(s, slot);

    return { expert, slot, expert >= 0 };
}

/* A group's rows need not start on a strip, so its bands start on the strip before. */
static __device__ __forceinline__ void place_band(item &it, const job &j, const task &t, int band)
{
    it.group = band / t.bands_per_group;
    it.low = it.group * t.group_rows;
    it.high = it.low + t.group_rows;
    it.first_row = it.low / STRIP * STRIP + band % t.bands_per_group * j.height;
}

/* Sets up turn `it.turn` of item `it.index`, if it has one. */
static __device__ __forceinline__ bool take_turn(item &it, const job &j, unsigned n_runs, int batch)
{
    const slots &s = j.slots;
    const unsigned abreast = afresh(j.abreast), place = it.index / abreast;
    const unsigned index = place / j.n_bands * abreast + it.index % abreast;
    const run whole = index < n_runs ? run_at(s, index) : run{};
    const int band = place % j.n_bands, done = (it.turn >> j.gated) * batch;
    const bool is_shared = s.with_shared && whole.expert == s.n_experts;
    int k = 0;

    while (!j.gated && k + 1 < j.n_tasks && band >= j.tasks[k + 1].first_band)
        k++;
    place_band(it, j, j.tasks[k], band - j.tasks[k].first_band);
    if (it.first_row >= it.high || done >= whole.count)
        return false;
    it.task = (j.gated ? it.turn % 2 : k) + is_shared * j.n_tasks;
    it.run = { whole.expert, whole.first + done, min(batch, whole.count - done) };

    const matrix &w = j.tasks[it.task].w;
    it.data = s.experts && !is_shared ? static_cast<const char *>(w.experts[whole.expert]) : w.data;
    it.needs_codebook = w.codebook_bytes && w.type != it.fetched;
    it.fetched = w.type;
    if ((!j.gated || it.turn % 2) && done + batch >= whole.count)
        it.index += gridDim.x, it.turn = 0;
    else
        it.turn++;
    return true;
}

static __device__ __forceinline__ item next_item(item it, const job &j, int batch)
{
    const unsigned n_runs = j.slots.sorted.order ? *j.slots.sorted.n_runs : j.most_runs;

#pragma unroll 1
    for (; it.index < ROUND_UP(n_runs, j.abreast) * j.n_bands; it.index += gridDim.x)
        if (take_turn(it, j, n_runs, batch))
            return it;
    it.task = -1;
    return it;
}

static __device__ __forceinline__ void fetch_codebook(uint4 *to, const matrix &w)
{
#pragma unroll 1
    for (int i = threadIdx.x; i < w.codebook_bytes / PIECE; i += blockDim.x)
        copy_async(to + i, w.codebook + i);
    await_copies();
    __syncthreads();
}

/* Shared memory: part p of the sum for slot i of a run and row r of a band is at p stride + i height + r. */
struct parts {
    float *sums;
    int count, stride, height;
};

static __device__ __forceinline__ void deliver(const job &j, const item &it, parts p)
{
    const task &t = j.tasks[it.task];

#pragma unroll 1
    for (int i = afresh(threadIdx.x); i < it.run.count * p.height; i += blockDim.x) {
        const int row = it.first_row + i % p.height;
        if (row < it.low || row >= it.high)
            continue;
        float *out = t.out + (size_t)slot_at(j, it, i / p.height) * t.w.rows + row, sum = 0;

#pragma unroll 4
        for (int part = 0; part < p.count; part++)
            sum += p.sums[part * p.stride + i];
        if (t.bias)
            sum += t.bias[row];
        if (t.delivery != DELIVER_STORE)
            sum = t.delivery == DELIVER_ADD ? sum + *out : scalar_swiglu(*out, sum, t.limit);
        *out = sum;
    }
}

/* Takes the block through its items. multiply(matrix, item) fills `p` for a run of at most `batch` slots. */
template <class Multiply>
static __device__ __forceinline__ void do_items(const job &j, job_memory *shared, int batch, parts p, Multiply multiply)
{
    item &it = shared->item;

    if (threadIdx.x == 0)
        it.index = blockIdx.x, it.turn = 0, it.fetched = QUANT_TYPE_LIMIT;
    for (;;) {
        if (threadIdx.x == 0)
            it = next_item(it, j, batch);
        __syncthreads();
        if (it.task < 0)
            return;
        if (it.needs_codebook)
            fetch_codebook(shared->codebook, j.tasks[it.task].w);
        multiply(j.tasks[it.task].w, it);
        __syncthreads();
        deliver(j, it, p);
        __syncthreads();
    }
}

/* Cuts the job into bands of `height` rows, for a kernel that takes `batch` slots at a time. Returns its grid. */
unsigned plan_job(const struct step *s, job *j, int height, int batch);

static inline job job_of(const slots &rows, int n_tasks)
{
    job j = {};

    j.slots = rows, j.n_tasks = n_tasks, j.groups = 1;
    return j;
}

slots dense_slots(const struct step *s);
task task_of(const struct step *s, float *out, const struct weight *weight, enum delivery delivery);
/* One launch for each kind of kernel that the tasks need, and one for the ending if they cannot do it. */
void multiply(const struct step *s, const job &whole, operand x);
void launch_route_sum(const struct step *s, const job &j);

/* Each is one launch. It sets the ending to END_NOTHING unless it sees to it. */
void multiply_int8(const struct step *s, job *j, operand x);
void multiply_floats(const struct step *s, job *j, const float *x);
/* Tasks that take F32 activations can share a job if this is the same for them. */
int float_method(const matrix &w);
/* The weight itself if it is F32, and otherwise a copy that is decoded now. */
const float *weight_as_floats(const struct step *s, scratch *memory, const struct weight *weight);
