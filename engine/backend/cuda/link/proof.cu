/* proof.cu: chooses where the boards live, and proves that each rank can read those that it needs. Some hosts advertise
 * peer access that then gives wrong data, or none. */
#include "engine/backend/cuda/link/boards.cuh"

extern "C" {
#include "base/alloc.h"
#include "base/clock.h"
#include "base/log.h"
}

constexpr int PATTERNS = 2; /* the second shows a stale copy of the first */
constexpr int PROOF_THREADS = 256;

static __device__ __forceinline__ uint4 pattern(uint32_t seed, uint32_t i)
{
    const uint32_t word = (seed * 0x01000193 + i + 1) * 0x9E3779B1;

    return seed ? uint4{ word, ~word, word ^ seed, i } : uint4{};
}

/* A seed of 0 clears it. */
static __global__ void write_pattern(uint4 *board, int n, uint32_t seed)
{
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x)
        board[i] = pattern(seed, i);
}

static __global__ void check_pattern(uint32_t *wrong, const uint4 *board, int n, uint32_t seed)
{
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) {
        const uint4 got = __ldcv(board + i), wanted = pattern(seed, i);

        if (got.x != wanted.x || got.y != wanted.y || got.z != wanted.z || got.w != wanted.w)
            *wrong = 1;
    }
}

static int n_ranks(const cuda_link *l)
{
    return mesh_ranks(l->link.options.mesh);
}

static size_t board_bytes(const cuda_link *l)
{
    return l->boards->n_tracks * sizeof(track);
}

/* Each of the two reads the other's board. */
static bool are_neighbours(const cuda_link *l, int a, int b)
{
    const struct mesh mesh = l->link.options.mesh;

    return a != b && (a / mesh.tp == b / mesh.tp || mesh_receiver(mesh, a) == b || mesh_receiver(mesh, b) == a);
}

/* Calls visit(reader, owner) until it is false. */
template <class Visit>
static bool each_pair(const cuda_link *l, Visit visit)
{
    for (int owner = 0; owner < n_ranks(l); owner++)
        for (int reader = 0; reader < n_ranks(l); reader++)
            if (are_neighbours(l, reader, owner) && !visit(reader, owner))
                return false;
    return true;
}

/* ERR_UNAVAILABLE says that this memory will not do, but that all cards are still sound. */
static bool refuse(const cuda_link *l, int reader, int owner, const char *verb, struct error *err)
{
    return error_set(err, ERR_UNAVAILABLE, "%s %s %s through %s", l->link.devices[reader]->name, verb,
                     l->link.devices[owner]->name, l->link.name);
}

/* ---- The proof */

static bool write_boards(cuda_link *l, uint32_t seed, struct error *err)
{
    for (int rank = 0; rank < n_ranks(l); rank++) {
        cuda_device *cuda = link_card(l, rank);

        LAUNCH(&cuda->device, write_pattern, cuda->multiprocessors, PROOF_THREADS, 0,
               reinterpret_cast<uint4 *>(l->boards->of[rank]), board_bytes(l) / sizeof(uint4), seed ? seed + rank : 0);
        LAUNCH(&cuda->device, write_pattern, 1, PROOF_THREADS, 0, reinterpret_cast<uint4 *>(l->boards->own[rank]),
               l->boards->n_tracks * sizeof(counts) / sizeof(uint4), 0);
        if (!link_settle(l, rank, link_start_patience_ms(l), err))
            return false;
    }
    return true;
}

static bool read_board(cuda_link *l, int reader, int owner, uint32_t seed, struct error *err)
{
    cuda_device *cuda = link_card(l, reader);
    uint32_t *verdict = &l->boards->own[reader]->summed, wrong = 0;
    const double began_ms = clock_ms();

    LAUNCH(&cuda->device, check_pattern, 4 * cuda->multiprocessors, PROOF_THREADS, 0, verdict,
           reinterpret_cast<const uint4 *>(l->boards->of[owner]), board_bytes(l) / sizeof(uint4), seed + owner);
    cuda->device.download(&cuda->device, &wrong, verdict, sizeof wrong);
    if (!link_settle(l, reader, link_start_patience_ms(l), err))
        return error_prefix(err, "reading %s through %s%s", l->link.devices[owner]->name, l->link.name,
                            l->boards->pinned[0] ? "" : ", which --link host avoids");

    const double gb_s = board_bytes(l) / (clock_ms() - began_ms) / 1e6;
    l->link.least_gb_s = l->link.least_gb_s ? MIN(l->link.least_gb_s, gb_s) : gb_s;
    return !wrong || refuse(l, reader, owner, "reads wrong data from", err);
}

/* Leaves the boards clear. */
static bool prove(cuda_link *l, struct error *err)
{
    for (uint32_t seed = MAX_RANKS; seed <= PATTERNS * MAX_RANKS; seed += MAX_RANKS) {
        l->link.least_gb_s = 0;
        if (!write_boards(l, seed, err) ||
            !each_pair(l, [&](int reader, int owner) { return read_board(l, reader, owner, seed, err); }))
            return false;
    }
    return write_boards(l, 0, err);
}

/* ---- The two places */

static bool allow_peer(cuda_link *l, int reader, int owner, struct error *err)
{
    cuda_device *cuda = link_card(l, reader);
    const int peer = cuda_of(l->link.devices[owner])->gpu;
    int able = 0;

    if (peer == cuda->gpu)
        return true;
    cudaError_t status = cudaDeviceCanAccessPeer(&able, cuda->gpu, peer);
    if (status == cudaSuccess)
        status = able ? cudaDeviceEnablePeerAccess(peer, 0) : cudaErrorPeerAccessUnsupported;
    if (status == cudaErrorPeerAccessUnsupported || status == cudaErrorTooManyPeers)
        return error_set(err, ERR_NOT_FOUND, "%s has no peer access to %s", cuda->device.name,
                         l->link.devices[owner]->name);
    return status == cudaErrorPeerAccessAlreadyEnabled || cuda_check(cuda, status, "enabling peer access") ||
           cuda_is_sound(cuda, err);
}

static bool open_on_cards(cuda_link *l, struct error *err)
{
    l->link.name = "peer memory";
    if (!each_pair(l, [&](int reader, int owner) { return allow_peer(l, reader, owner, err); }))
        return false;
    for (int rank = 0; rank < n_ranks(l); rank++) {
        struct device *dev = &link_card(l, rank)->device;

        if (!(l->boards->of[rank] = static_cast<track *>(dev->alloc(dev, board_bytes(l), err))))
            return false;
    }
    return prove(l, err);
}

/* With unified addressing, every card reaches pinned memory at the host's address. */
static bool open_on_host(cuda_link *l, struct error *err)
{
    l->link.name = "pinned host memory";
    for (int rank = 0; rank < n_ranks(l); rank++) {
        cuda_device *cuda = link_card(l, rank);
        void *board = nullptr;

        cuda_free(cuda, l->boards->of[rank]);
        bool ok = cuda_check(cuda, cudaMallocHost(&board, board_bytes(l)), "pinning host memory");
        l->boards->of[rank] = l->boards->pinned[rank] = static_cast<track *>(board);
        if (!ok)
            return cuda_is_sound(cuda, err);
    }
    return prove(l, err);
}

/* A waiting block may leave its multiprocessor too small for another kernel's. Ranks that share a card therefore wait
 * on at most half of its multiprocessors, so that the rank that they wait for can run. */
static int most_tracks(const cuda_link *l, const cuda_device *cuda)
{
    int sharers = 0;

    for (int rank = 0; rank < n_ranks(l); rank++)
        sharers += cuda_of(l->link.devices[rank])->gpu == cuda->gpu;
    return sharers <= 1 ? cuda->multiprocessors : MAX(cuda->multiprocessors / (2 * sharers), 2);
}

static bool make_counts(cuda_link *l, struct error *err)
{
    l->boards->n_tracks = MAX_TRACKS;
    for (int rank = 0; rank < n_ranks(l); rank++) {
        cuda_device *cuda = link_card(l, rank);
        void *own = cuda->device.alloc(&cuda->device, MAX_TRACKS * sizeof(counts), err);

        if (!own)
            return false;
        l->boards->own[rank] = static_cast<counts *>(own);
        l->boards->n_tracks = MIN(l->boards->n_tracks, most_tracks(l, cuda));
    }
    return true;
}

bool boards_open(cuda_link *l, struct error *err)
{
    const enum link_kind kind = l->link.options.kind;

    l->boards = static_cast<boards *>(xcalloc(1, sizeof(boards)));
    l->link.ops = &board_collectives;
    if (!make_counts(l, err))
        return false;
    if (kind == LINK_HOST)
        return open_on_host(l, err);
    if (open_on_cards(l, err))
        return true;
    if (kind == LINK_PEER || (err->code != ERR_NOT_FOUND && err->code != ERR_UNAVAILABLE))
        return false;
    if (err->code == ERR_UNAVAILABLE)
        log_warn("%s, so ranks will use pinned host memory", err->msg);
    return open_on_host(l, err);
}

void boards_close(cuda_link *l)
{
    for (int rank = 0; l->boards && rank < n_ranks(l); rank++)
        cudaFreeHost(l->boards->pinned[rank]);
    free(l->boards);
}
