#include "engine/backend/cpu/host.h"

#include <math.h>
#include <sched.h>
#include <string.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/file.h"

#define MAX_FILE_BYTES (1 << 20)

enum cpu_level host_level(void)
{
#ifdef __x86_64__
#define HAS(feature) __builtin_cpu_supports(feature)
    /* Every processor with AVX2 has F16C, which older compilers cannot ask about. */
    bool avx2 = HAS("avx2") && HAS("fma") && HAS("bmi") && HAS("bmi2");
    bool avx512 = HAS("avx512f") && HAS("avx512bw") && HAS("avx512dq") && HAS("avx512vl") && HAS("avx512vnni") &&
                  HAS("avx512vbmi") && HAS("gfni");

    if (avx2)
        return avx512 ? CPU_LEVEL_AVX512 : CPU_LEVEL_AVX2;
#endif
    return CPU_LEVEL_PORTABLE;
}

/* Empty if the file is absent. */
static struct buf read_text(const char *dir, const char *name)
{
    char *path = xasprintf("%s/%s", dir, name);
    struct buf text = { 0 };
    struct error ignored;

    file_read(&text, path, MAX_FILE_BYTES, &ignored);
    buf_puts(&text, "\n");
    free(path);
    return text;
}

/* The number that follows `label` in a file, or `otherwise` if there is none or it is negative. */
static double read_number(const char *dir, const char *name, const char *label, double otherwise)
{
    struct buf text = read_text(dir, name);
    char *start = strstr(text.data, label), *end = NULL;
    double number = start ? (double)strtoll(start += strlen(label), &end, 10) : -1;
    bool found = number >= 0 && end != start;

    buf_free(&text);
    return found ? number : otherwise;
}

/* ---- Control groups. Each function reads one directory, of either version. */

static double cores_allowed(const char *dir)
{
    return fmin(read_number(dir, "cpu.max", "", INFINITY) / read_number(dir, "cpu.max", " ", 1),
                read_number(dir, "cpu.cfs_quota_us", "", INFINITY) / read_number(dir, "cpu.cfs_period_us", "", 1));
}

/* Above memory.high, the kernel slows the group to a crawl. */
static double bytes_limit(const char *dir)
{
    return fmin(fmin(read_number(dir, "memory.max", "", INFINITY), read_number(dir, "memory.high", "", INFINITY)),
                read_number(dir, "memory.limit_in_bytes", "", INFINITY));
}

/* Files in a tmpfs cannot be evicted as other files can. Version 1 counts the groups below under "total_". */
static double bytes_allowed(const char *dir)
{
    const char *stat = "memory.stat";
    const double anonymous = read_number(dir, stat, "total_rss ", read_number(dir, stat, "anon ", 0));
    const double in_tmpfs = read_number(dir, stat, "total_shmem ", read_number(dir, stat, "shmem ", 0));

    return bytes_limit(dir) - anonymous - in_tmpfs;
}

/* A container may show only the end of the path, mounted at the top, which the walk also reaches. */
static double least_upwards(const char *root, const char *controllers, char *group, double (*allowed)(const char *))
{
    double least = INFINITY;

    for (char *end = group + strlen(group); end; end = strrchr(group, '/')) {
        *end = '\0';
        char *dir = xasprintf("%s/sys/fs/cgroup/%s%s", root, controllers, group);
        least = fmin(least, allowed(dir));
        free(dir);
    }
    return least;
}

/* Each line is "id:controllers:group", with no controllers in version 2. */
static double least_in_cgroups(const char *root, double (*allowed)(const char *))
{
    struct buf text = read_text(root, "proc/self/cgroup");
    double least = INFINITY;

    for (char *rest = text.data, *line; (line = strsep(&rest, "\n"));) {
        strsep(&line, ":");
        const char *controllers = strsep(&line, ":");
        if (line)
            least = fmin(least, least_upwards(root, controllers, line, allowed));
    }
    buf_free(&text);
    return least;
}

/* A core goes by the number of its first hardware thread. */
static int core_of(const char *root, int cpu)
{
    char *dir = xasprintf("%s/sys/devices/system/cpu/cpu%d/topology", root, cpu);
    double first = read_number(dir, "thread_siblings_list", "", cpu);

    free(dir);
    return (int)first;
}

static int physical_cores(const char *root)
{
    cpu_set_t mask, cores;

    if (sched_getaffinity(0, sizeof mask, &mask) != 0) /* more processors than a set holds */
        return CPU_SETSIZE / 2;
    CPU_ZERO(&cores);
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, &mask))
            CPU_SET(core_of(root, cpu), &cores);
    return CPU_COUNT(&cores);
}

int host_threads(const char *root)
{
    return (int)fmax(1, fmin(physical_cores(root), least_in_cgroups(root, cores_allowed)));
}

uint64_t host_free_bytes(const char *root)
{
    double unused_kib = (double)sysconf(_SC_AVPHYS_PAGES) * (double)sysconf(_SC_PAGESIZE) / 1024;
    double available = read_number(root, "proc/meminfo", "MemAvailable:", unused_kib) * 1024;

    return (uint64_t)fmax(0, fmin(available, least_in_cgroups(root, bytes_allowed)));
}

uint64_t host_total_bytes(const char *root)
{
    double total_kib = (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE) / 1024;

    return (uint64_t)fmin(read_number(root, "proc/meminfo", "MemTotal:", total_kib) * 1024,
                          least_in_cgroups(root, bytes_limit));
}
