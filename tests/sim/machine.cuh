/* machine.cuh: what the simulator's own files share. Everything here is used under the lock that a sim_call holds. */
#pragma once

#include <cuda_runtime.h>
#include <map>
#include <mutex>
#include <sanitizer/asan_interface.h>
#include <string>
#include <vector>

#include "base/macro.h"
#include "tests/sim/sim.h"

/* ---- machine.cpp */

struct sim_machine {
    sim_settings settings;
    sim_counters counters;
    uint64_t random;
    bool has_hung;
    std::map<std::string, uint64_t, std::less<>> runs;
};

extern sim_machine machine;
int current_card(); /* of the calling thread */

extern std::mutex machine_lock;

/* Most calls of CUDA's runtime work on the thread's card. On a thread that has none they start card 0, whoever it
 * belongs to, and that takes some hundreds of MiB of it. Here it is a fault. */
enum call_kind { ON_THE_THREADS_CARD, ON_NO_CARD };
void require_chosen_card();

/* Lasts as long as one call of the runtime: holds the lock, counts the call and decides whether it fails. */
struct sim_call {
    explicit sim_call(call_kind kind = ON_THE_THREADS_CARD);
    ~sim_call();
    cudaError_t status;
};

/* What becomes of the call with this number. */
cudaError_t fate_of(uint64_t call);
uint64_t random_below(uint64_t bound);

/* ---- memory.cpp */

/* Zeroed pages that cost nothing until touched, between two stretches that fault. `bytes` is a whole number of pages.
 */
char *map_guarded(size_t bytes);
/* Poison is a NaN in every float format, and a huge index. */
void poison(void *memory, size_t bytes);
bool is_poison(const void *memory, size_t bytes);

constexpr int PINNED = -1;
constexpr size_t CANARY_BYTES = 64; /* watched before an allocation; behind it, all up to the guard is */

/* What lies unused behind an array of scratch memory. */
struct gap {
    char *start;
    size_t bytes, array_bytes;
};

struct allocation {
    char *start;
    size_t bytes;
    int card;                      /* or PINNED */
    int maker;                     /* the thread's card at the time, which even pinned memory belongs to */
    mutable std::vector<gap> gaps; /* ascending */
};

/* The one that holds this address or ends at it; NULL if none does. */
const allocation *allocation_at(const void *address);
void check_canaries(const allocation *memory);
bool has_allocations(int card);

/* Stands in an argument for a pointer that the card could not follow. So many bytes on either side of it fault. */
void *unreachable_address();
constexpr size_t UNREACHABLE_BYTES = 64 << 20;

/* ---- launch.cpp */

struct launch {
    const char *name;
    sim_kernel kernel;
    dim3 grid, block;
    size_t shared_bytes;
    bool blocks_backwards, warps_backwards, lanes_backwards;
    std::vector<uint4> storage;
    std::vector<void *> arguments;     /* into `storage` */
    std::vector<const void *> reached; /* the pointers among them */
    std::vector<gap> gaps;             /* of their allocations, as they were at the call */
    bool hangs;
    uint64_t blocks_started;
    std::vector<struct block *> paused;
};

/* The launch whose code is running, for reports. */
extern const launch *current_launch;

enum progress { STUCK, ADVANCED, FINISHED };

/* Runs blocks until all are done or have to wait for something outside them. Then it can run again. */
progress launch_advance(launch *work);

/* ---- block.cpp */

struct block *block_start(const launch *work, uint3 index);
/* True once all its threads have returned, and then the block is gone. False if it can only pause. */
bool block_advance(struct block *b);
bool in_kernel();

/* ---- stream.cpp */

struct sim_stream;
int stream_card(const sim_stream *stream);
/* Takes over `work`. */
void stream_add_launch(sim_stream *stream, launch *work);
/* Runs all that is queued for a card, or for all cards if PINNED. */
void drain(int card);
/* For what is STUCK, but in no deadlock: another thread of the host may yet issue what it needs, or give up on it. */
progress wait_for_host();

/* ---- peers.cpp */

bool has_peers(int card);
/* For an argument that points into another card. False if the current one has no access to it. */
bool reach_peer(launch *work, const allocation *memory, void **pointer);

/* ---- graph.cpp */

/* For calls that allocate, free or wait: an error that also spoils the capture, if this thread has begun one. */
cudaError_t refuse_in_capture();

/* ---- fault.cpp */

/* From now on a signal raised by a kernel is reported as a fault. */
void catch_signals();
