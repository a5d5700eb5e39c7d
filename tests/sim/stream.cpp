/* stream.cpp: streams are queues that run only while the host waits, and then in a seeded order.
 * Whichever thread waits runs them all. When they need work that is yet to be issued, it lets other threads in. */
#include <algorithm>
#include <chrono>
#include <condition_variable>

#include "tests/sim/stream.cuh"

/* Turns in a row on which nothing but pauses happened. */
constexpr int DEADLOCK_TURNS = 10000, IDLE_TURNS_PER_STREAM = 64;
constexpr std::chrono::milliseconds NAP(2);

static std::vector<sim_stream *> streams;
static std::condition_variable_any stirred;
static bool host_may_help; /* since the last progress */

/* ---- Running */

[[noreturn]] static void report_deadlock()
{
    std::string stuck;

    for (const sim_stream *stream : streams)
        if (!stream->queue.empty())
            stuck += std::string(" ") + stream->queue.front().name + " on card " + std::to_string(stream->card) + ";";
    sim_fault("deadlock:%s nothing can advance", stuck.c_str());
}

static sim_stream *pick_busy_stream()
{
    sim_stream *picked = nullptr;
    uint64_t seen = 0;

    for (sim_stream *stream : streams)
        if (!stream->queue.empty() && random_below(++seen) == 0)
            picked = stream;
    return picked;
}

progress wait_for_host()
{
    host_may_help = true;
    return STUCK;
}

/* A kernel that looks at the clock has a deadline. */
uint64_t sim_clock_ns()
{
    wait_for_host();
    return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

/* False if it has come to a standstill that other threads may end, after giving them a moment. */
template <class Condition>
static bool run_a_while(Condition holds)
{
    bool moved = false;

    for (size_t idle_turns = 0; !holds() && !(host_may_help && idle_turns > IDLE_TURNS_PER_STREAM * streams.size());) {
        sim_stream *stream = pick_busy_stream();
        if (!stream || (idle_turns >= DEADLOCK_TURNS && !host_may_help))
            report_deadlock();
        progress made = stream->queue.front().advance();
        idle_turns = made == STUCK ? idle_turns + 1 : 0;
        host_may_help &= made == STUCK;
        moved |= made != STUCK;
        if (made == FINISHED)
            stream->queue.pop_front();
    }
    if (moved)
        stirred.notify_all();
    if (!holds())
        stirred.wait_for(machine_lock, NAP);
    return holds();
}

template <class Condition>
static void run_until(Condition holds)
{
    while (!run_a_while(holds))
        continue;
}

void drain(int card)
{
    auto is_busy = [=](const sim_stream *s) { return (card == PINNED || s->card == card) && !s->queue.empty(); };

    run_until([&] { return std::none_of(streams.begin(), streams.end(), is_busy); });
}

cudaError_t stream_add(sim_stream *stream, task work)
{
    if (is_capturing(stream->point)) {
        machine.counters.captured += work.is_kernel;
        capture_add(&stream->point, std::move(work));
    } else {
        if (machine.settings.hang_at && machine.counters.calls >= machine.settings.hang_at &&
            !std::exchange(machine.has_hung, true))
            stream->queue.push_back({ "a hang", wait_for_host });
        machine.counters.launches += work.is_kernel;
        machine.counters.kernels += work.is_kernel;
        stream->queue.push_back(std::move(work));
    }
    return cudaSuccess;
}

template <class Action>
static cudaError_t enqueue(sim_stream *stream, const char *name, Action action)
{
    auto at_once = [=] {
        action();
        return FINISHED;
    };

    return stream_add(stream, { name, at_once });
}

/* ---- Streams */

int stream_card(const sim_stream *stream)
{
    if (std::find(streams.begin(), streams.end(), stream) == streams.end())
        sim_fault("%p is not a stream; the default one is not simulated", (const void *)stream);
    return stream->card;
}

void stream_add_launch(sim_stream *stream, launch *work)
{
    stream_add(stream,
               { work->name, [owned = std::shared_ptr<launch>(work)] { return launch_advance(&*owned); }, true });
}

/* CUDA's own exit handler unloads the kernels, and so waits for them. */
static void check_exit()
{
    for (const sim_stream *stream : streams)
        if (!stream->queue.empty())
            sim_fault("the program's exit would wait for %s on card %d", stream->queue.front().name, stream->card);
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned)
{
    [[maybe_unused]] static const int once = atexit(check_exit);
    const char *loading = getenv("CUDA_MODULE_LOADING");
    sim_call call;

    if (loading && !strcmp(loading, "LAZY"))
        sim_fault("kernels would be loaded at their first launch, which can block");
    if (call.status)
        return call.status;
    streams.push_back(*stream = new sim_stream{ current_card() });
    machine.counters.live++;
    return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream)
{
    sim_call call;

    drain(stream_card(stream));
    streams.erase(std::find(streams.begin(), streams.end(), stream));
    delete stream;
    machine.counters.live--;
    return call.status;
}

template <class Condition>
static cudaError_t wait_until(const capture_point &point, Condition holds)
{
    sim_call call;
    cudaError_t refusal = is_capturing(point) ? capture_refuse(point) : refuse_in_capture();

    machine.counters.waits++;
    if (call.status || refusal)
        return call.status ? call.status : refusal;
    run_until(holds);
    return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream)
{
    return wait_until(stream->point, [=] { return stream->queue.empty(); });
}

/* Only the answer that ends a poll counts as a call, so that the count does not depend on time. */
cudaError_t cudaStreamQuery(cudaStream_t stream)
{
    std::unique_lock held(machine_lock);

    require_chosen_card();
    if (!fate_of(machine.counters.calls + 1) && !run_a_while([=] { return stream->queue.empty(); }))
        return cudaErrorNotReady;
    return fate_of(++machine.counters.calls);
}

/* ---- Copies */

static void require_range(const char *what, const void *address, size_t bytes, int card)
{
    const allocation *memory = allocation_at(address);

    if (!memory || memory->card != card)
        sim_fault("%s is not in %s memory", what, card == PINNED ? "pinned" : "the card's");
    size_t offset = static_cast<const char *>(address) - memory->start;
    if (bytes > memory->bytes - offset)
        sim_fault("%s, %zu bytes at offset %zu, is outside an allocation of %zu", what, bytes, offset, memory->bytes);
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, cudaMemcpyKind kind, cudaStream_t stream)
{
    sim_call call;

    if (call.status || !bytes)
        return call.status;
    require_range("a copy's source", from, bytes, kind == cudaMemcpyHostToDevice ? PINNED : stream_card(stream));
    require_range("a copy's destination", to, bytes, kind == cudaMemcpyDeviceToHost ? PINNED : stream_card(stream));
    if ((uintptr_t)to - (uintptr_t)from < bytes || (uintptr_t)from - (uintptr_t)to < bytes)
        sim_fault("a copy's source and destination overlap");
    machine.counters.copies++;
    return enqueue(stream, "a copy", [=] { memcpy(to, from, bytes); });
}

cudaError_t cudaMemsetAsync(void *to, int byte, size_t bytes, cudaStream_t stream)
{
    sim_call call;

    if (call.status || !bytes)
        return call.status;
    require_range("a fill", to, bytes, stream_card(stream));
    return enqueue(stream, "a fill", [=] { memset(to, byte, bytes); });
}

/* ---- Events */

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned)
{
    sim_call call;

    if (call.status)
        return call.status;
    *event = new sim_event;
    machine.counters.live++;
    return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event)
{
    sim_call call;

    delete event;
    machine.counters.live--;
    return call.status;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream)
{
    sim_call call;

    if (call.status)
        return call.status;
    event->point = stream->point;
    if (is_capturing(stream->point))
        return cudaSuccess;
    event->reached = std::make_shared<bool>(false);
    return enqueue(stream, "an event", [reached = event->reached] { *reached = true; });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned)
{
    sim_call call;

    if (call.status)
        return call.status;
    if (is_capturing(stream->point) || is_capturing(event->point))
        return capture_join(&stream->point, event->point);
    return stream_add(stream, { "a wait for an event", [seen = event->reached] { return *seen ? FINISHED : STUCK; } });
}

cudaError_t cudaEventSynchronize(cudaEvent_t event)
{
    return wait_until(event->point, [=] { return *event->reached; });
}
