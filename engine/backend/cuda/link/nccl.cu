/* nccl.cu: the link through NCCL, which is loaded when it is asked for, so that neither building nor running needs it.
 * It chooses the order of a sum by the size of the message, so a row's bits then depend on its batch. */
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#include "engine/backend/cuda/link/link.cuh"

extern "C" {
#include "base/alloc.h"
#include "base/thread.h"
}

#ifdef __CUDACC__ /* the simulator has a library of its own */
#define LIBRARY_OPEN(name) dlopen(name, RTLD_NOW)
#define LIBRARY_SYMBOL dlsym
#define LIBRARY_ERROR dlerror
#endif

constexpr int NCCL_SUM = 0, NCCL_INT32 = 2, NCCL_FLOAT32 = 7;
constexpr int TRIAL_VALUES = 256;

using communicator = struct ncclComm *;

struct nccl {
    int (*GetVersion)(int *version);
    const char *(*GetErrorString)(int status);
    int (*CommInitAll)(communicator made[], int n, const int gpus[]);
    int (*CommDestroy)(communicator);
    int (*GroupStart)(), (*GroupEnd)();
    int (*AllReduce)(const void *from, void *to, size_t n, int type, int op, communicator, cudaStream_t);
    int (*Send)(const void *from, size_t n, int type, int peer, communicator, cudaStream_t);
    int (*Recv)(void *to, size_t n, int type, int peer, communicator, cudaStream_t);

    communicator world[MAX_RANKS], stage[MAX_RANKS];
    struct error start_failure;
};

/* By default NCCL connects at the first use of each algorithm, which allocates while other ranks wait. */
__attribute__((constructor)) static void connect_at_start()
{
    setenv("NCCL_RUNTIME_CONNECT", "0", 0);
}

static bool check(cuda_device *cuda, int status, const char *what)
{
    if (status && !cuda->failure.code)
        error_format(&cuda->failure, ERR_INTERNAL, "%s failed: %s: NCCL: %s", cuda->device.name, what,
                     link_of(&cuda->device)->nccl->GetErrorString(status));
    return !cuda->failure.code;
}

/* ---- The collectives */

static bool is_due(const struct step *s, int width)
{
    return s->n_rows && width && !cuda_of(s)->rehearsing && !cuda_of(s)->failure.code;
}

static void nccl_all_reduce(const struct step *s, float *x, int width, bool contributes)
{
    const struct nccl *nccl = link_of(s->device)->nccl;
    const size_t n = (size_t)s->n_rows * width;
    cuda_device *cuda = cuda_of(s);

    if (is_due(s, width) && !contributes)
        cuda_check(cuda, cudaMemsetAsync(x, 0, n * sizeof *x, cuda->stream), "clearing");
    if (is_due(s, width))
        check(cuda, nccl->AllReduce(x, x, n, NCCL_FLOAT32, NCCL_SUM, nccl->stage[s->device->rank], cuda->stream),
              "summing");
}

static void nccl_send(const struct step *s, const void *x, int words)
{
    const struct nccl *nccl = link_of(s->device)->nccl;
    const int rank = s->device->rank, to = mesh_receiver(s->device->link->options.mesh, rank);

    if (is_due(s, words))
        check(cuda_of(s),
              nccl->Send(x, (size_t)s->n_rows * words, NCCL_INT32, to, nccl->world[rank], cuda_of(s)->stream),
              "sending");
}

static void nccl_receive(const struct step *s, void *x, int words, int from)
{
    const struct nccl *nccl = link_of(s->device)->nccl;
    const communicator world = nccl->world[s->device->rank];

    if (is_due(s, words))
        check(cuda_of(s), nccl->Recv(x, (size_t)s->n_rows * words, NCCL_INT32, from, world, cuda_of(s)->stream),
              "receiving");
}

static const struct collectives nccl_collectives = { nccl_all_reduce, nccl_send, nccl_receive, link_copy_rows };

/* ---- Starting */

static bool load_library(struct nccl *nccl, struct error *err)
{
    void *library = LIBRARY_OPEN("libnccl.so.2");
    auto find = [&](auto *function, const char *name) {
        void *address = LIBRARY_SYMBOL(library, name);

        memcpy(function, &address, sizeof address);
        return address != nullptr;
    };

#define FIND(name) find(&nccl->name, "nccl" #name)
    if (library && FIND(GetVersion) && FIND(GetErrorString) && FIND(CommInitAll) && FIND(CommDestroy) &&
        FIND(GroupStart) && FIND(GroupEnd) && FIND(AllReduce) && FIND(Send) && FIND(Recv))
        return true;
    return error_set(err, ERR_INVALID, "--link nccl needs NCCL 2.9 or later: %s", LIBRARY_ERROR());
}

static bool make_communicators(cuda_link *l, struct error *err)
{
    const struct mesh mesh = l->link.options.mesh;
    cuda_device *first = link_card(l, 0);
    int gpus[MAX_RANKS];

    for (int rank = 0; rank < mesh_ranks(mesh); rank++) {
        gpus[rank] = cuda_of(l->link.devices[rank])->gpu;
        for (int other = 0; other < rank; other++)
            if (gpus[other] == gpus[rank])
                return error_set(err, ERR_INVALID, "NCCL cannot have two ranks on %s", l->link.devices[rank]->name);
    }
    bool ok = check(first, l->nccl->CommInitAll(l->nccl->world, mesh_ranks(mesh), gpus), "joining the ranks");
    for (int rank = 0; ok && rank < mesh_ranks(mesh); rank += mesh.tp)
        ok = check(first, l->nccl->CommInitAll(l->nccl->stage + rank, mesh.tp, gpus + rank), "joining a stage");
    return ok || cuda_is_sound(first, err);
}

/* One thread issues a collective for all ranks, which NCCL allows in a group. issue(step, rank) is one rank's part. */
template <class Issue>
static bool issue_for_all(cuda_link *l, Issue issue, struct error *err)
{
    const int n_ranks = mesh_ranks(l->link.options.mesh);
    bool ok = true;

    l->nccl->GroupStart();
    for (int rank = 0; rank < n_ranks; rank++) {
        struct step s = {};

        s.device = &link_card(l, rank)->device, s.n_rows = 1;
        issue(&s, rank);
    }
    check(link_card(l, 0), l->nccl->GroupEnd(), "starting a collective");
    for (int rank = 0; rank < n_ranks && ok; rank++)
        ok = cuda_is_sound(link_card(l, rank), err);
    if (!ok)
        link_wedge(l);
    for (int rank = 0; rank < n_ranks && ok; rank++)
        ok = link_settle(l, rank, link_start_patience_ms(l), err);
    return ok;
}

static bool holds(cuda_link *l, int rank, const float *x, int wanted, struct error *err)
{
    struct device *dev = &link_card(l, rank)->device;
    float values[TRIAL_VALUES];

    dev->download(dev, values, x, sizeof values);
    if (!link_settle(l, rank, link_start_patience_ms(l), err))
        return false;
    for (int i = 0; i < TRIAL_VALUES; i++)
        if (values[i] != (float)(wanted * i))
            return error_set(err, ERR_INTERNAL, "%s gets wrong data", dev->name);
    return true;
}

/* Rank r starts with r + 1 times each value's index, sends that, and then sums it. This also makes every connection. */
static bool try_collectives(cuda_link *l, struct error *err)
{
    const struct mesh mesh = l->link.options.mesh;
    float *x[MAX_RANKS] = {}, values[TRIAL_VALUES];
    auto inbox = [&](int from) { return x[mesh_receiver(mesh, from)] + (1 + from % mesh.tp) * TRIAL_VALUES; };
    auto exchange = [&](const struct step *s, int rank) {
        if (rank != mesh_root(mesh))
            nccl_send(s, x[rank], TRIAL_VALUES);
        for (int from = 0; from < mesh_ranks(mesh); from++)
            if (mesh_receiver(mesh, from) == rank)
                nccl_receive(s, inbox(from), TRIAL_VALUES, from);
    };
    auto sum = [&](const struct step *s, int rank) { nccl_all_reduce(s, x[rank], TRIAL_VALUES, true); };

    for (int rank = 0; rank < mesh_ranks(mesh); rank++) {
        struct device *dev = &link_card(l, rank)->device;

        if (!(x[rank] = static_cast<float *>(dev->alloc(dev, (1 + MAX_TP) * sizeof values, err))))
            return false;
        for (int i = 0; i < TRIAL_VALUES; i++)
            values[i] = (float)((rank + 1) * i);
        dev->upload(dev, x[rank], values, sizeof values);
    }
    bool ok = issue_for_all(l, exchange, err) && issue_for_all(l, sum, err);
    for (int rank = 0; ok && rank < mesh_ranks(mesh); rank++)
        ok = holds(l, rank, x[rank], mesh.tp * (rank - rank % mesh.tp) + mesh.tp * (mesh.tp + 1) / 2, err) &&
             (rank == mesh_root(mesh) || holds(l, mesh_receiver(mesh, rank), inbox(rank), rank + 1, err));
    return ok;
}

static void *start(void *link)
{
    auto *l = static_cast<cuda_link *>(link);

    return make_communicators(l, &l->nccl->start_failure) && try_collectives(l, &l->nccl->start_failure) ? l : nullptr;
}

/* On a host with broken peer access NCCL's own calls may never return, so they get a thread that can be left behind. */
static bool start_with_deadline(cuda_link *l, struct error *err)
{
    const int patience_s = (int)(2 * link_start_patience_ms(l) / 1000) + 1;
    struct timespec until;
    pthread_t thread;
    void *started;

    clock_gettime(CLOCK_MONOTONIC, &until);
    until.tv_sec += patience_s;
    xthread_create(&thread, "dsd-nccl", start, l);
    if (pthread_clockjoin_np(thread, &started, CLOCK_MONOTONIC, &until) == 0) {
        *err = l->nccl->start_failure;
        return started;
    }
    link_wedge(l);
    return error_set(err, ERR_INTERNAL, "it has not started in %d s", patience_s);
}

bool nccl_open(cuda_link *l, struct error *err)
{
    int version = 0;

    l->nccl = static_cast<struct nccl *>(xcalloc(1, sizeof(struct nccl)));
    l->link.ops = &nccl_collectives;
    l->link.name = "NCCL";
    if (!load_library(l->nccl, err))
        return false;
    l->nccl->GetVersion(&version);
    snprintf(l->link.arithmetic, sizeof l->link.arithmetic, "nccl %d", version);
    if (start_with_deadline(l, err))
        return true;
    return err->code == ERR_INTERNAL &&
           error_prefix(err, "testing NCCL, which NCCL_P2P_DISABLE=1 may mend and --link host avoids");
}

void nccl_close(cuda_link *l)
{
    for (int rank = 0; l->nccl && rank < MAX_RANKS; rank++) {
        if (l->nccl->stage[rank])
            l->nccl->CommDestroy(l->nccl->stage[rank]);
        if (l->nccl->world[rank])
            l->nccl->CommDestroy(l->nccl->world[rank]);
    }
    free(l->nccl);
}
