#include "engine/gguf/preload.h"

#include "base/alloc.h"
#include "base/crew.h"

#define TASK_BYTES ((uint64_t)4 << 20)
#define LEAD_SHARE 32 /* the readers stay this part of the whole ahead, since what they have read takes memory */

struct part {
    struct stretch stretch;
    void (*populate)(struct stretch);
    struct errand errand;
};

struct preload {
    struct crew *crew;
    size_t n, n_posted, n_taken;
    uint64_t lead_bytes, wanted_lead_bytes;
    struct part parts[];
};

static void read_piece(void *context, size_t task)
{
    const struct part *part = context;
    uint64_t at = task * TASK_BYTES;

    part->populate(
        (struct stretch){ (const char *)part->stretch.data + at, MIN(TASK_BYTES, part->stretch.bytes - at) });
}

static void keep_lead(struct preload *p)
{
    while (p->n_posted < p->n && p->lead_bytes <= p->wanted_lead_bytes) {
        struct part *part = &p->parts[p->n_posted++];

        part->errand = (struct errand){ read_piece, part, .n_tasks = DIV_UP(part->stretch.bytes, TASK_BYTES) };
        crew_post(p->crew, &part->errand);
        p->lead_bytes += part->stretch.bytes;
    }
}

struct preload *preload_start(const struct stretch stretches[], size_t n, int n_readers,
                              void (*populate)(struct stretch))
{
    struct preload *p = xcalloc(1, sizeof *p + n * sizeof *p->parts);

    for (; p->n < n; p->n++) {
        p->parts[p->n] = (struct part){ .stretch = stretches[p->n], .populate = populate };
        p->wanted_lead_bytes += stretches[p->n].bytes / LEAD_SHARE;
    }
    p->crew = crew_start("dsd-read", n_readers);
    keep_lead(p);
    return p;
}

void preload_next(struct preload *preload)
{
    struct part *part = &preload->parts[preload->n_taken++];

    preload->lead_bytes -= part->stretch.bytes;
    keep_lead(preload);
    crew_finish(preload->crew, &part->errand);
}

void preload_stop(struct preload *preload)
{
    if (!preload)
        return;
    while (preload->n_posted > preload->n_taken)
        crew_withdraw(preload->crew, &preload->parts[--preload->n_posted].errand);
    crew_stop(preload->crew);
    free(preload);
}
