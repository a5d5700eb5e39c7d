#include "engine/gguf/mapping.h"

#include <sys/mman.h>
#include <unistd.h>

#include "base/macro.h"

/* The kernel cuts a request down to the disk's read-ahead, which may be this low. */
#define REQUEST_BYTES (128u << 10)
#define SAMPLED_PAGES 256

struct pages {
    char *start;
    size_t bytes;
};

static struct pages pages_of(struct stretch stretch)
{
    uintptr_t lead = (uintptr_t)stretch.data % (uintptr_t)getpagesize();

    return (struct pages){ (char *)stretch.data - lead, stretch.bytes + lead };
}

void mapping_scatter(struct stretch stretch)
{
    struct pages pages = pages_of(stretch);

    madvise(pages.start, pages.bytes, MADV_RANDOM);
}

void mapping_request(struct stretch stretch)
{
    struct pages pages = pages_of(stretch);

    for (size_t at = 0; at < pages.bytes; at += REQUEST_BYTES)
        madvise(pages.start + at, MIN(REQUEST_BYTES, pages.bytes - at), MADV_WILLNEED);
}

void mapping_populate(struct stretch stretch)
{
    struct pages pages = pages_of(stretch);

    mapping_request(stretch);
    madvise(pages.start, pages.bytes, MADV_POPULATE_READ);
}

void mapping_populate_huge(struct stretch stretch)
{
    struct pages pages = pages_of(stretch);

    madvise(pages.start, pages.bytes, MADV_HUGEPAGE);
    madvise(pages.start, pages.bytes, MADV_POPULATE_READ);
}

void mapping_release(struct stretch stretch)
{
    uintptr_t page = (uintptr_t)getpagesize(), lead = -(uintptr_t)stretch.data % page;

    if (stretch.bytes >= lead + page)
        madvise((char *)stretch.data + lead, (stretch.bytes - lead) / page * page, MADV_DONTNEED);
}

bool mapping_lock(struct stretch stretch, struct error *err)
{
    struct pages pages = pages_of(stretch);

    return mlock2(pages.start, pages.bytes, MLOCK_ONFAULT) == 0 || error_errno(err, "mlock");
}

double mapping_resident_share(struct stretch stretch)
{
    struct pages pages = pages_of(stretch);
    size_t page = (size_t)getpagesize(), n_pages = DIV_UP(pages.bytes, page);
    size_t n_sampled = MIN(n_pages, SAMPLED_PAGES), n_resident = 0;

    for (size_t i = 0; i < n_sampled; i++) {
        unsigned char flags = 0;

        mincore(pages.start + (2 * i + 1) * n_pages / (2 * n_sampled) * page, 1, &flags);
        n_resident += flags & 1;
    }
    return n_sampled ? (double)n_resident / (double)n_sampled : 0;
}
