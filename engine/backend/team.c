#include "engine/backend/team.h"

#include "base/alloc.h"
#include "base/str.h"
#include "base/thread.h"
#include "engine/backend/cpu/host.h"

struct threads {
    const struct team *team;
    pthread_mutex_t lock;
    pthread_cond_t posted, done;
    pthread_t ids[MAX_RANKS];
    int n_started;
    uint64_t n_posted;
    team_job *job; /* NULL: leave */
    void *context;
    int n_working;
    struct error failure;
};

struct team team_of_one(struct device *dev)
{
    return (struct team){ .mesh = { 1, 1 }, .devices = { dev } };
}

struct device *team_device(const struct team *team, int rank)
{
    struct device *dev = team->devices[rank];

    if (team->link && dev->attach)
        dev->attach(dev);
    return dev;
}

uint64_t team_free_bytes(const struct team *team, int rank)
{
    struct device *dev = team_device(team, rank);
    uint64_t bytes = dev->free_bytes(dev);
    int sharers = 1;

    for (int other = 0; other < mesh_ranks(team->mesh); other++)
        sharers += other != rank && team->homes[other] == team->homes[rank];
    return (bytes - MIN(bytes, team->reserve_bytes)) / sharers;
}

bool team_finish(const struct team *team, int rank, struct error *err)
{
    struct device *dev = team_device(team, rank);

    return team->link ? team->link->finish(dev, err) : dev->finish(dev, err);
}

/* ---- Threads. A launch can block until another rank has made its own, so no thread may serve two. */

/* Holds the lock before and after. */
static void work(struct threads *t, int rank)
{
    struct error err;

    pthread_mutex_unlock(&t->lock);
    team_device(t->team, rank);
    bool ok = t->job(t->context, rank, &err);
    pthread_mutex_lock(&t->lock);
    if (!ok && !t->failure.code) {
        t->failure = err;
        t->team->link->cut(t->team->link);
    }
    if (--t->n_working == 0)
        pthread_cond_signal(&t->done);
}

static void *rank_thread(void *argument)
{
    struct threads *t = argument;

    pthread_mutex_lock(&t->lock);
    for (uint64_t rank = (uint64_t)++t->n_started, n_seen = 0;; n_seen++) {
        while (t->n_posted == n_seen)
            pthread_cond_wait(&t->posted, &t->lock);
        if (!t->job)
            break;
        work(t, (int)rank);
    }
    pthread_mutex_unlock(&t->lock);
    return NULL;
}

static void post(struct threads *t, team_job *job, void *context)
{
    t->job = job;
    t->context = context;
    t->n_working = mesh_ranks(t->team->mesh);
    t->failure.code = ERR_NONE;
    t->n_posted++;
    pthread_cond_broadcast(&t->posted);
}

bool team_run(const struct team *team, team_job *job, void *context, struct error *err)
{
    struct threads *t = team->threads;

    if (!t)
        return job(context, 0, err);
    pthread_mutex_lock(&t->lock);
    post(t, job, context);
    work(t, 0);
    while (t->n_working)
        pthread_cond_wait(&t->done, &t->lock);
    pthread_mutex_unlock(&t->lock);
    if (t->failure.code)
        *err = t->failure;
    return !t->failure.code;
}

static struct threads *threads_start(const struct team *team)
{
    struct threads *t = xmalloc(sizeof *t);

    *t = (struct threads){
        .team = team,
        .lock = PTHREAD_MUTEX_INITIALIZER,
        .posted = PTHREAD_COND_INITIALIZER,
        .done = PTHREAD_COND_INITIALIZER,
    };
    for (int i = 1; i < mesh_ranks(team->mesh); i++)
        xthread_create(&t->ids[i], "dsd-rank", rank_thread, t);
    return t;
}

static void threads_stop(struct threads *t)
{
    pthread_mutex_lock(&t->lock);
    post(t, NULL, NULL);
    pthread_mutex_unlock(&t->lock);
    for (int i = 1; i < mesh_ranks(t->team->mesh); i++)
        pthread_join(t->ids[i], NULL);
    free(t);
}

/* ---- Opening and closing */

/* No device may close while another could still read its memory. */
static bool come_to_rest(const struct team *team)
{
    struct error ignored;

    team->link->cut(team->link);
    for (int rank = 0; rank < mesh_ranks(team->mesh) && !team->link->wedged; rank++)
        team_finish(team, rank, &ignored);
    return !team->link->wedged;
}

void team_close(struct team *team)
{
    static struct team *volatile wedged; /* is kept until the program ends, which alone can free its cards */

    if (!team)
        return;
    if (team->threads)
        threads_stop(team->threads);
    if (team->link && !come_to_rest(team)) {
        wedged = team;
        (void)wedged;
        return;
    }
    for (int rank = 0; rank < MAX_RANKS && team->devices[rank]; rank++)
        team_device(team, rank)->close(team->devices[rank]);
    if (team->link)
        team->link->close(team->link);
    free(team);
}

bool team_refuse_unlike(const char *one, const char *other, struct error *err)
{
    return error_set(err, ERR_INVALID,
                     "%s and %s cannot share a layer, since they round differently: choose like cards with --gpus, or "
                     "use --layer-split",
                     one, other);
}

/* Whatever the ranks of a stage all compute decides their experts and rows, so it must come out the same. */
static bool check_alike(const struct team *team, struct error *err)
{
    for (int rank = 0; rank < mesh_ranks(team->mesh); rank++) {
        const struct device *dev = team->devices[rank], *first = team->devices[rank - rank % team->mesh.tp];

        if (!str_is(str_of(dev->arithmetic), first->arithmetic))
            return team_refuse_unlike(first->name, dev->name, err);
    }
    return true;
}

static bool link_up(struct team *team, const struct link_options *options, struct error *err)
{
    if (mesh_ranks(team->mesh) == 1)
        return true;
    if (!check_alike(team, err))
        return false;
    for (int rank = 0; rank < mesh_ranks(team->mesh); rank++)
        team->devices[rank]->rank = rank;
    if (team->devices[0]->is_host)
        team->link = twin_link_open(options, team->devices);
    else if (!cuda_link_open(&team->link, options, team->devices, err))
        return false;
    team->threads = threads_start(team);
    return true;
}

struct team *team_join(struct device *const devices[], const struct link_options *options, struct error *err)
{
    struct team *team = xcalloc(1, sizeof *team);

    team->mesh = options->mesh;
    for (int rank = 0; rank < mesh_ranks(team->mesh); rank++) {
        team->devices[rank] = devices[rank];
        team->homes[rank] = rank;
    }
    if (link_up(team, options, err))
        return team;
    team_close(team);
    return NULL;
}

static struct device *open_rank(struct team *team, const struct team_options *options, int rank, struct error *err)
{
    struct device_options mine = options->device;
    int n_ranks = mesh_ranks(team->mesh);

    mine.gpu = options->n_gpus ? options->gpus[rank] : mine.gpu + rank;
    if (n_ranks > 1 && mine.kind == DEVICE_AUTO)
        mine.kind = DEVICE_CUDA;
    if (mine.kind == DEVICE_CPU && n_ranks > 1)
        mine.threads = MAX((mine.threads ? mine.threads : host_threads("")) / n_ranks, 1);

    struct device *dev = device_open(&mine, err);
    if (dev && !dev->is_host) {
        team->homes[rank] = mine.gpu;
        team->reserve_bytes = options->reserve_bytes;
    }
    return dev;
}

static bool open_ranks(struct team *team, const struct team_options *options, struct error *err)
{
    const struct mesh asked = team->mesh = options->link.mesh;

    if (options->n_gpus && options->n_gpus < mesh_ranks(asked))
        return error_set(err, ERR_INVALID, "--tp %d with --layer-split %d needs %d cards, but --gpus names %d",
                         asked.tp, asked.stages, mesh_ranks(asked), options->n_gpus);
    for (int rank = 0; rank < mesh_ranks(team->mesh); rank++)
        if (!(team->devices[rank] = open_rank(team, options, rank, err)))
            return rank && error_prefix(err, "--tp %d with --layer-split %d needs %d devices", asked.tp, asked.stages,
                                        mesh_ranks(asked));
    return true;
}

struct team *team_open(const struct team_options *options, struct error *err)
{
    struct team *team = xcalloc(1, sizeof *team);

    if (open_ranks(team, options, err) && link_up(team, &options->link, err))
        return team;
    team_close(team);
    return NULL;
}
