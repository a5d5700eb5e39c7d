/* machine.cpp: the simulated machine's settings, its cards, and the failures that tests order. */
#include "tests/sim/machine.cuh"

#include <inttypes.h>
#include <stdio.h>

#include "base/rng.h"

static const struct setting {
    const char *name;
    uint64_t sim_settings::*field;
    uint64_t preset, most;
} setting_table[] = {
    { "seed", &sim_settings::seed, 1, UINT64_MAX },
    { "cards", &sim_settings::cards, SIM_MAX_CARDS, SIM_MAX_CARDS },
    { "memory_mib", &sim_settings::memory_mib, 80 << 10, 1 << 20 },
    { "capability", &sim_settings::capability, 80, 999 },
    /* Few keep the grids that are sized by them small, and so quick. */
    { "processors", &sim_settings::processors, 4, 1024 },
    { "driver", &sim_settings::driver, CUDART_VERSION, 99000 },
    { "peers", &sim_settings::peers, SIM_PEERS_WORKING, SIM_PEERS_HANGING },
    { "nccl", &sim_settings::nccl, 1, 1 },
    { "fail_at", &sim_settings::fail_at, 0, UINT64_MAX },
    { "lose_at", &sim_settings::lose_at, 0, UINT64_MAX },
    { "hang_at", &sim_settings::hang_at, 0, UINT64_MAX },
};

std::mutex machine_lock;
static thread_local int chosen_card;
static thread_local bool has_chosen; /* or has tried to, and was told of the failure */

/* ---- Settings */

/* Returns what follows one NAME=NUMBER and its comma. */
static const char *parse_setting(sim_settings *settings, const char *text)
{
    char name[16];
    uint64_t value;
    int length = 0;

    if (sscanf(text, " %15[a-z_] = %" SCNu64 " %n", name, &value, &length) == 2)
        for (const setting &row : setting_table)
            if (!strcmp(name, row.name) && value <= row.most) {
                settings->*row.field = value;
                return text + length + (text[length] == ',');
            }
    fprintf(stderr, "sim: DSD_SIM: \"%s\" is not NAME=NUMBER with a known name and a number in its range\n", text);
    exit(EXIT_FAILURE);
}

sim_settings sim_presets()
{
    sim_settings settings = {};

    for (const setting &row : setting_table)
        settings.*row.field = row.preset;
    for (const char *text = getenv("DSD_SIM"); text && *text;)
        text = parse_setting(&settings, text);
    return settings;
}

sim_machine machine = { sim_presets(), {}, machine.settings.seed };

void sim_configure(sim_settings settings)
{
    std::lock_guard held(machine_lock);
    uint64_t live = machine.counters.live;

    machine = { settings, {}, settings.seed };
    machine.counters.live = live;
}

sim_counters sim_count()
{
    std::lock_guard held(machine_lock);

    return machine.counters;
}

uint64_t sim_runs(const char *name)
{
    std::lock_guard held(machine_lock);

    return machine.runs[name];
}

uint64_t random_below(uint64_t bound)
{
    return rng_below(&machine.random, bound);
}

/* ---- Calls */

cudaError_t fate_of(uint64_t call)
{
    const sim_settings &settings = machine.settings;

    if (settings.driver / 1000 < CUDART_VERSION / 1000)
        return cudaErrorInsufficientDriver;
    if (!settings.cards)
        return cudaErrorNoDevice;
    if (call == settings.fail_at || (settings.lose_at && call >= settings.lose_at))
        return cudaErrorLaunchFailure;
    return cudaSuccess;
}

void require_chosen_card()
{
    if (!has_chosen)
        sim_fault("a call of CUDA would start a card that its thread has not chosen");
}

sim_call::sim_call(call_kind kind)
{
    machine_lock.lock();
    status = fate_of(++machine.counters.calls);
    if (kind == ON_THE_THREADS_CARD)
        require_chosen_card();
}

sim_call::~sim_call()
{
    machine_lock.unlock();
}

const char *cudaGetErrorString(cudaError_t status)
{
    static const std::pair<cudaError_t, const char *> texts[] = {
        { cudaErrorInvalidValue, "invalid argument" },
        { cudaErrorMemoryAllocation, "out of memory" },
        { cudaErrorInvalidConfiguration, "invalid configuration argument" },
        { cudaErrorInvalidDevice, "invalid device ordinal" },
        { cudaErrorLaunchFailure, "simulated failure" },
        { cudaErrorStreamCaptureUnsupported, "not permitted during a capture" },
        { cudaErrorStreamCaptureInvalidated, "the capture was spoilt by an earlier error" },
        { cudaErrorStreamCaptureUnjoined, "a captured stream was not joined" },
        { cudaErrorStreamCaptureIsolation, "a capture waits for work outside it" },
    };

    for (auto [known, text] : texts)
        if (known == status)
            return text;
    return "unknown error";
}

/* ---- Cards */

cudaError_t cudaDriverGetVersion(int *version)
{
    std::lock_guard held(machine_lock);

    *version = (int)machine.settings.driver;
    return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int *count)
{
    sim_call call(ON_NO_CARD);

    *count = call.status ? 0 : (int)machine.settings.cards;
    return call.status;
}

static cudaError_t check_card(const sim_call &call, int card)
{
    return call.status || (uint64_t)card < machine.settings.cards ? call.status : cudaErrorInvalidDevice;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp *properties, int device)
{
    sim_call call(ON_NO_CARD);
    int capability = (int)machine.settings.capability;

    *properties = { "simulated GPU",
                    capability / 10,
                    capability % 10,
                    (int)machine.settings.processors,
                    384,
                    machine.settings.memory_mib << 20 };
    return check_card(call, device);
}

cudaError_t cudaDeviceGetAttribute(int *value, cudaDeviceAttr, int device)
{
    sim_call call(ON_NO_CARD);

    *value = 7251000; /* the memory clock of an A40, in kHz */
    return check_card(call, device);
}

cudaError_t cudaDeviceReset()
{
    sim_call call;

    if (has_allocations(chosen_card))
        sim_fault("card %d is reset, which frees memory that is still in use", chosen_card);
    has_chosen = false;
    return call.status;
}

int current_card()
{
    return chosen_card;
}

cudaError_t cudaSetDevice(int device)
{
    sim_call call(ON_NO_CARD);
    cudaError_t status = check_card(call, device);

    has_chosen = true;
    if (!status)
        chosen_card = device;
    return status;
}
