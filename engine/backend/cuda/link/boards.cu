/* boards.cu: the collectives of our own link. */
#include "engine/backend/cuda/link/boards.cuh"
#include "engine/backend/cuda/ptx.cuh"

constexpr int POLLS_PER_LOOK = 16;         /* at the alarm and the clock */
constexpr size_t MEETING_BYTES = 96 << 10; /* an estimate of what the bus moves in the time of one more round */
constexpr int FEW_THREADS = 128, MANY_THREADS = 512; /* of a block */
constexpr int IN_FLIGHT = 4;                         /* loads of one thread, which hide the bus's latency */

/* The ranks that take part in a collective. */
struct party {
    track *boards[MAX_TP];
    int ranks[MAX_TP];
    int n, me;
    counts *own;
    volatile uint32_t *alarm;
    uint64_t patience_ns;
};

static __device__ __forceinline__ int block_threads()
{
    return blockDim.x;
}

/* An array of words, as vectors of which the last may be short. */
struct words {
    uint32_t *data;
    size_t n;
};

static __device__ __forceinline__ uint4 get(const words &x, size_t vector)
{
    const uint32_t *at = x.data + 4 * vector;
    const size_t left = x.n - 4 * vector;

    if (left >= 4)
        return *reinterpret_cast<const uint4 *>(at);
    return { at[0], left > 1 ? at[1] : 0, left > 2 ? at[2] : 0, 0 };
}

static __device__ __forceinline__ void put(const words &x, size_t vector, uint4 value)
{
    uint32_t *at = x.data + 4 * vector;
    const size_t left = x.n - 4 * vector;

    if (left >= 4) {
        *reinterpret_cast<uint4 *>(at) = value;
        return;
    }
    at[0] = value.x;
    if (left > 1)
        at[1] = value.y;
    if (left > 2)
        at[2] = value.z;
}

/* Calls visit(first vector, n) for each piece of the block's stretch of x. */
template <class Visit>
static __device__ __forceinline__ void each_piece(const words &x, Visit visit)
{
    const size_t all = DIV_UP(x.n, 4), each = DIV_UP(all, gridDim.x), end = MIN(all, (blockIdx.x + 1) * each);

    for (size_t first = blockIdx.x * each; first < end; first += PIECE_VECTORS)
        visit(first, (int)MIN(end - first, (size_t)PIECE_VECTORS));
}

static __device__ __forceinline__ track &track_of(const party &p, int k)
{
    return p.boards[k][blockIdx.x];
}

/* ---- Rounds */

/* Once the whole block has done its reading and writing, and before any of its lanes can begin to wait. */
static __device__ __forceinline__ void show(uint32_t *count, uint32_t round)
{
    __syncthreads();
    if (threadIdx.x == 0) {
        __threadfence_system();
        *static_cast<volatile uint32_t *>(count) = round;
    }
    __syncwarp();
}

/* For one thread. False after the alarm, which it raises itself at the deadline. */
static __device__ __forceinline__ bool poll(const party &p, int k, const volatile uint32_t *count, uint32_t round)
{
    uint64_t began_ns = 0;

    for (unsigned polls = 1; (int32_t)(*count - round) < 0; polls++) {
        let_others_run();
        if (polls % POLLS_PER_LOOK)
            continue;
        if (*p.alarm)
            return false;
        began_ns = began_ns ? began_ns : clock_ns();
        if (clock_ns() > began_ns + p.patience_ns)
            *p.alarm = alarm_for(p.ranks[p.me], p.ranks[k]);
    }
    __threadfence_system();
    return true;
}

/* The block waits for one count of one rank. */
static __device__ __forceinline__ bool await(const party &p, int k, const uint32_t *count, uint32_t round)
{
    return !__syncthreads_or(threadIdx.x == 0 && !poll(p, k, count, round));
}

/* Shows a round of summands, and waits for everybody else's. */
static __device__ __forceinline__ bool meet(const party &p, uint32_t round)
{
    const int k = threadIdx.x;

    show(&track_of(p, p.me).shown.summed, round);
    return !__syncthreads_or(k < p.n && k != p.me && !poll(p, k, &track_of(p, k).shown.summed, round));
}

/* Vectors i to end - 1 of another rank's piece go to x, from its vector `first` + i on. */
static __device__ __forceinline__ void fetch(const words &x, size_t first, const uint4 *piece, int i, int end)
{
    for (i += threadIdx.x; i < end; i += IN_FLIGHT * block_threads()) {
        uint4 values[IN_FLIGHT] = {};

#pragma unroll
        for (int j = 0; j < IN_FLIGHT; j++)
            if (i + j * block_threads() < end)
                values[j] = __ldcv(piece + i + j * block_threads());
#pragma unroll
        for (int j = 0; j < IN_FLIGHT; j++)
            if (i + j * block_threads() < end)
                put(x, first + i + j * block_threads(), values[j]);
    }
}

/* ---- All-reduce */

static __device__ __forceinline__ uint32_t plus(uint32_t a, uint32_t b)
{
    return __float_as_uint(__uint_as_float(a) + __uint_as_float(b));
}

/* Of everybody's vector i in a round, in rank order. */
static __device__ __forceinline__ uint4 sum_of(const party &p, uint32_t round, int i, uint4 mine)
{
    uint4 terms[MAX_TP], sum = {};

#pragma unroll
    for (int k = 0; k < MAX_TP; k++)
        terms[k] = k < p.n && k != p.me ? __ldcv(&track_of(p, k).summands[round % 2][i]) : mine;
#pragma unroll
    for (int k = 0; k < MAX_TP; k++)
        if (k < p.n)
            sum = { plus(sum.x, terms[k].x), plus(sum.y, terms[k].y), plus(sum.z, terms[k].z),
                    plus(sum.w, terms[k].w) };
    return sum;
}

/* Each rank sums all of a piece or, if `sliced`, one slice, which it shows in a second round. The bits are the same. */
static __global__ void __launch_bounds__(MANY_THREADS)
    all_reduce(const __grid_constant__ party p, words x, bool contributes, bool sliced)
{
    track &mine = track_of(p, p.me);
    uint32_t round = p.own[blockIdx.x].summed;

    each_piece(x, [&](size_t first, int n) {
        auto summand = [&](int i) { return contributes ? get(x, first + i) : uint4{}; };
        auto edge = [&](int k) { return n * k / p.n; };
        const int from = sliced ? edge(p.me) : 0, to = sliced ? edge(p.me + 1) : n;

        round++;
        for (int i = threadIdx.x; i < n; i += block_threads())
            if (!sliced || i < from || i >= to)
                mine.summands[round % 2][i] = summand(i);
        if (!meet(p, round))
            return;
        for (int i = from + threadIdx.x; i < to; i += block_threads()) {
            const uint4 sum = sum_of(p, round, i, summand(i));

            put(x, first + i, sum);
            if (sliced)
                mine.summands[(round + 1) % 2][i] = sum;
        }
        if (!sliced || !meet(p, ++round))
            return;
        for (int turn = 1; turn < p.n; turn++) {
            const int k = (p.me + turn) % p.n;

            fetch(x, first, track_of(p, k).summands[round % 2], edge(k), edge(k + 1));
        }
    });
    if (threadIdx.x == 0)
        p.own[blockIdx.x].summed = round;
}

/* ---- From one rank to another */

constexpr int SENDER = 0, RECEIVER = 1;

/* `place` is the sender's in its stage. */
static __global__ void __launch_bounds__(MANY_THREADS) send_words(const __grid_constant__ party p, words x, int place)
{
    track &mine = track_of(p, SENDER);
    uint32_t round = p.own[blockIdx.x].sent;

    each_piece(x, [&](size_t first, int n) {
        if (!await(p, RECEIVER, &track_of(p, RECEIVER).shown.taken[place], ++round - 2))
            return;
        for (int i = threadIdx.x; i < n; i += block_threads())
            mine.parcels[round % 2][i] = get(x, first + i);
        show(&mine.shown.sent, round);
    });
    if (threadIdx.x == 0)
        p.own[blockIdx.x].sent = round;
}

/* What never came reads as zeros, which are safe as indices. */
static __global__ void __launch_bounds__(MANY_THREADS)
    receive_words(const __grid_constant__ party p, words x, int place)
{
    const track &theirs = track_of(p, SENDER);
    uint32_t round = p.own[blockIdx.x].taken[place];

    each_piece(x, [&](size_t first, int n) {
        if (await(p, SENDER, &theirs.shown.sent, ++round)) {
            fetch(x, first, theirs.parcels[round % 2], 0, n);
            show(&track_of(p, RECEIVER).shown.taken[place], round);
        } else {
            for (int i = threadIdx.x; i < n; i += block_threads())
                put(x, first + i, {});
        }
    });
    if (threadIdx.x == 0)
        p.own[blockIdx.x].taken[place] = round;
}

/* ---- The host's side */

static party party_of(const struct step *s, const int ranks[], int n)
{
    const cuda_link *l = link_of(s->device);
    party p = {};

    for (p.n = 0; p.n < n; p.n++) {
        p.boards[p.n] = l->boards->of[p.ranks[p.n] = ranks[p.n]];
        p.me = ranks[p.n] == s->device->rank ? p.n : p.me;
    }
    p.own = l->boards->own[s->device->rank];
    p.alarm = l->alarm;
    p.patience_ns = l->link.options.timeout_ms * UINT64_C(1000000);
    return p;
}

static words words_of(const struct step *s, const void *x, int each)
{
    return { static_cast<uint32_t *>(const_cast<void *>(x)), (size_t)s->n_rows * each };
}

static unsigned tracks_for(const struct step *s, words x)
{
    return MIN(DIV_UP(x.n, 4 * FEW_THREADS), (size_t)link_of(s->device)->boards->n_tracks);
}

/* A large message needs many threads: the bus is busy only while many loads are in flight, and a thread has few. */
static int threads_of(const struct step *s, words x)
{
    return x.n > (size_t)4 * MANY_THREADS * tracks_for(s, x) ? MANY_THREADS : FEW_THREADS;
}

static void board_all_reduce(const struct step *s, float *x, int width, bool contributes)
{
    const int n = s->device->link->options.mesh.tp;
    const words all = words_of(s, x, width);
    const size_t saved_bytes = all.n * sizeof *x * (n - 1) * MAX(n - 2, 0) / n; /* of each rank's reading, by slicing */
    int ranks[MAX_TP];

    for (int k = 0; k < n; k++)
        ranks[k] = s->device->rank / n * n + k;
    LAUNCH(s, all_reduce, tracks_for(s, all), threads_of(s, all), 0, party_of(s, ranks, n), all, contributes,
           saved_bytes > MEETING_BYTES);
}

static void board_send(const struct step *s, const void *x, int each)
{
    const struct mesh mesh = s->device->link->options.mesh;
    const int ranks[] = { s->device->rank, mesh_receiver(mesh, s->device->rank) };
    const words all = words_of(s, x, each);

    LAUNCH(s, send_words, tracks_for(s, all), threads_of(s, all), 0, party_of(s, ranks, 2), all,
           ranks[SENDER] % mesh.tp);
}

static void board_receive(const struct step *s, void *x, int each, int from)
{
    const int ranks[] = { from, s->device->rank };
    const words all = words_of(s, x, each);

    LAUNCH(s, receive_words, tracks_for(s, all), threads_of(s, all), 0, party_of(s, ranks, 2), all,
           from % s->device->link->options.mesh.tp);
}

const struct collectives board_collectives = { board_all_reduce, board_send, board_receive, link_copy_rows };
