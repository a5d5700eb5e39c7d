/* sim_threads.cuh: what a kernel sees of the simulator, and the hooks that the twins of PTX wrappers are built from.
 * Each CUDA thread is a fiber. One runs at a time, until it has to meet its warp or its block. `line` says where, and
 * threads that wait at different lines have diverged, which is a fault. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "sim_vectors.cuh"

extern uint3 threadIdx, blockIdx;
extern dim3 blockDim, gridDim;
extern int sim_lane;
extern void *sim_shared;

static inline void *shared_memory()
{
    return sim_shared;
}

/* Ends the program, naming the kernel, block and thread if one is running. */
[[noreturn]] void sim_fault(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* A fault unless these bytes are in the block's shared memory, at a multiple of `alignment`. */
void sim_require_shared(const void *address, size_t bytes, size_t alignment);

/* Waits for the block. Then sim_votes is the number of threads whose vote was true. */
void sim_barrier(bool vote, int line);
extern int sim_votes;
/* Waits for the warp. Then sim_exchanged is what each lane gave. */
void sim_exchange(uint64_t mine, int line);
extern const uint64_t *sim_exchanged;
void sim_meet(void *mine, void (*compute)(void *const lanes[]), int line);
/* Lets everything else advance. Every loop that waits for memory to change calls it. */
void sim_pause();
/* The host's own time. A wait that looks at it is not taken for a deadlock. */
uint64_t sim_clock_ns();

/* Each lane brings a struct of operands and results; `compute` runs once, on all 32, and then the lanes go on:
 *     mma_lane mine = { a, b, c };
 *     sim_warp_collective<mma_lane, multiply_fragments>(mine); */
template <class Lane, void (*compute)(Lane *const lanes[])>
static inline void sim_warp_collective(Lane &mine, int line = __builtin_LINE())
{
    auto typed = [](void *const lanes[]) { compute(reinterpret_cast<Lane *const *>(lanes)); };

    sim_meet(&mine, typed, line);
}

/* cp.async: 4, 8 or 16 bytes, of which `valid` are read and the rest are zero. The destination is poisoned at once, and
 * the copy lands only when this thread waits for its group. */
void sim_copy_async(void *shared, const void *global, int bytes, int valid);
void sim_commit_copies();
void sim_wait_copies(int groups_left_pending);
