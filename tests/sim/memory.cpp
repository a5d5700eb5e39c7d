/* memory.cpp: each allocation is a mapping of its own, put as close to a guard as its alignment allows. It starts as a
 * private view of one file of poison, so that only the pages that are written cost anything. */
#include <errno.h>
#include <map>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/sim/machine.cuh"

constexpr size_t GUARD_BYTES = 1 << 20, ALIGNMENT = 256, CARD_PAGE_BYTES = 2 << 20;
constexpr size_t TILE_BYTES = 1 << 20, MOST_TILES = 256; /* beyond them an allocation starts as zeros */
constexpr uint16_t POISON = 0x7FF5;

static std::map<const void *, allocation, std::greater<>> allocations;
static size_t card_bytes_used[SIM_MAX_CARDS];

static void *must_map(void *address, size_t bytes, int protection, int flags, int fd)
{
    void *mapped = mmap(address, bytes, protection, flags | MAP_NORESERVE | (fd < 0 ? MAP_ANONYMOUS : 0), fd, 0);

    if (mapped == MAP_FAILED)
        sim_fault("the host cannot map %zu bytes: %s", bytes, strerror(errno));
    return mapped;
}

static size_t whole_pages(size_t bytes)
{
    static const size_t page = sysconf(_SC_PAGESIZE);

    return ROUND_UP(bytes, page);
}

char *map_guarded(size_t bytes)
{
    char *all = static_cast<char *>(must_map(nullptr, bytes + 2 * GUARD_BYTES, PROT_NONE, MAP_PRIVATE, -1));

    return static_cast<char *>(must_map(all + GUARD_BYTES, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_FIXED, -1));
}

/* ---- Poison */

struct poison_tile {
    int fd;
    const char *bytes;
};

static poison_tile make_tile()
{
    int fd = memfd_create("poison", MFD_CLOEXEC);

    if (fd < 0 || ftruncate(fd, TILE_BYTES))
        sim_fault("the host cannot make a file in memory: %s", strerror(errno));
    auto *words = static_cast<uint16_t *>(must_map(nullptr, TILE_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, fd));
    std::fill_n(words, TILE_BYTES / sizeof *words, POISON);
    return { fd, reinterpret_cast<const char *>(words) };
}

static const poison_tile &tile()
{
    static const poison_tile made = make_tile();

    return made;
}

static const char *poison_for(const void *memory)
{
    return tile().bytes + (uintptr_t)memory % sizeof POISON;
}

void poison(void *memory, size_t bytes)
{
    memcpy(memory, poison_for(memory), bytes);
}

bool is_poison(const void *memory, size_t bytes)
{
    return memcmp(memory, poison_for(memory), bytes) == 0;
}

/* ---- Allocations */

static size_t padded_bytes(size_t bytes)
{
    return ROUND_UP(bytes, ALIGNMENT);
}

/* Of the card's memory. Only small allocations share a page. */
static size_t charged_bytes(size_t bytes)
{
    return bytes > CARD_PAGE_BYTES / 2 ? ROUND_UP(bytes, CARD_PAGE_BYTES) : padded_bytes(bytes);
}

static size_t mapped_bytes(size_t bytes)
{
    return whole_pages(CANARY_BYTES + padded_bytes(bytes));
}

const allocation *allocation_at(const void *address)
{
    auto found = allocations.lower_bound(address);

    if (found == allocations.end() || (uintptr_t)address - (uintptr_t)found->first > found->second.bytes)
        return nullptr;
    return &found->second;
}

bool has_allocations(int card)
{
    for (const auto &[start, memory] : allocations)
        if (memory.maker == card)
            return true;
    return false;
}

/* Under AddressSanitizer even reading a canary is a fault, so it does the watching. */
static void fence_canaries([[maybe_unused]] const allocation *memory)
{
    ASAN_POISON_MEMORY_REGION(memory->start - CANARY_BYTES, CANARY_BYTES);
    ASAN_POISON_MEMORY_REGION(memory->start + memory->bytes, padded_bytes(memory->bytes) - memory->bytes);
}

static void check_and_unfence(const allocation *memory)
{
    char *before = memory->start - CANARY_BYTES, *behind = memory->start + memory->bytes;
    size_t slack = padded_bytes(memory->bytes) - memory->bytes;

    ASAN_UNPOISON_MEMORY_REGION(before, CANARY_BYTES);
    ASAN_UNPOISON_MEMORY_REGION(behind, slack);
    if (!is_poison(before, CANARY_BYTES) || !is_poison(behind, slack))
        sim_fault("a write outside an allocation of %zu bytes", memory->bytes);
}

void check_canaries(const allocation *memory)
{
    check_and_unfence(memory);
    fence_canaries(memory);
}

static char *map_poisoned(size_t bytes)
{
    size_t mapped = mapped_bytes(bytes);
    char *pages = map_guarded(mapped), *start = pages + mapped - padded_bytes(bytes);

    for (size_t at = 0; at < mapped && at < MOST_TILES * TILE_BYTES; at += TILE_BYTES)
        must_map(pages + at, MIN(TILE_BYTES, mapped - at), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_FIXED, tile().fd);
    if (mapped > MOST_TILES * TILE_BYTES)
        poison(start + bytes, padded_bytes(bytes) - bytes);
    return start;
}

static size_t card_bytes_free()
{
    size_t total = machine.settings.memory_mib << 20;

    return total - MIN(total, card_bytes_used[current_card()]);
}

static cudaError_t allocate(void **memory, size_t bytes, int card)
{
    sim_call call;

    *memory = nullptr;
    if (call.status || !bytes)
        return call.status;
    if (cudaError_t refusal = refuse_in_capture())
        return refusal;
    if (card != PINNED && charged_bytes(bytes) > card_bytes_free())
        return cudaErrorMemoryAllocation;
    if (card != PINNED)
        card_bytes_used[card] += charged_bytes(bytes);
    char *start = map_poisoned(bytes);
    fence_canaries(&(allocations[start] = { start, bytes, card, current_card() }));
    machine.counters.allocations++;
    machine.counters.live++;
    *memory = start;
    return cudaSuccess;
}

/* Even a call that fails gives the memory back, as losing a card does, so that `live` shows only true leaks. */
static cudaError_t release(void *start, bool pinned)
{
    sim_call call;
    const allocation *memory = allocation_at(start);

    if (!start)
        return call.status;
    if (!memory || memory->start != start || (memory->card == PINNED) != pinned)
        sim_fault("freeing %p, which is no allocation of that kind", start);
    if (cudaError_t refusal = refuse_in_capture())
        return refusal;
    machine.counters.waits++;
    drain(!pinned && has_peers(memory->card) ? PINNED : memory->card);
    check_and_unfence(memory);
    if (!pinned)
        card_bytes_used[memory->card] -= charged_bytes(memory->bytes);
    size_t mapped = mapped_bytes(memory->bytes);
    munmap(memory->start + padded_bytes(memory->bytes) - mapped - GUARD_BYTES, mapped + 2 * GUARD_BYTES);
    allocations.erase(start);
    machine.counters.live--;
    return call.status;
}

cudaError_t cudaMalloc(void **memory, size_t bytes)
{
    return allocate(memory, bytes, current_card());
}

cudaError_t cudaMallocHost(void **memory, size_t bytes)
{
    return allocate(memory, bytes, PINNED);
}

cudaError_t cudaFree(void *memory)
{
    return release(memory, false);
}

cudaError_t cudaFreeHost(void *memory)
{
    return release(memory, true);
}

void sim_mark_scratch(char *start, size_t bytes, size_t room)
{
    std::lock_guard held(machine_lock);
    std::vector<gap> &gaps = allocation_at(start)->gaps;

    while (!gaps.empty() && gaps.back().start >= start)
        gaps.pop_back();
    gaps.push_back({ start + bytes, room - bytes, bytes });
}

cudaError_t cudaMemGetInfo(size_t *free_bytes, size_t *total_bytes)
{
    sim_call call;

    if (!call.status) {
        *free_bytes = card_bytes_free();
        *total_bytes = machine.settings.memory_mib << 20;
    }
    return call.status;
}

void *unreachable_address()
{
    static char *middle =
        static_cast<char *>(must_map(nullptr, 2 * UNREACHABLE_BYTES, PROT_NONE, MAP_PRIVATE, -1)) + UNREACHABLE_BYTES;

    return middle;
}
