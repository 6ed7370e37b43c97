#include "base/host.h"

#include <limits.h>
#include <sched.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/checked.h"

enum { LINE_BYTES = 1024 };

bool host_has_avx2(void)
{
#ifdef __x86_64__
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi") &&
           __builtin_cpu_supports("bmi2") && __builtin_cpu_supports("popcnt");
#else
    return false;
#endif
}

bool host_has_avx512(void)
{
#ifdef __x86_64__
    return host_has_avx2() && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
           __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq");
#else
    return false;
#endif
}

/* Gives the rest of the first line that starts with `key`, in `line`; or NULL. */
static char *find_line(const char *folder, const char *name, const char *key, char line[LINE_BYTES])
{
    char path[PATH_MAX];
    FILE *file = snprintf(path, sizeof path, "%s/%s", folder, name) < (int)sizeof path ? fopen(path, "re") : NULL;
    if (!file)
        return NULL;
    char *rest = NULL;
    while (!rest && fgets(line, LINE_BYTES, file))
        if (strncmp(line, key, strlen(key)) == 0)
            rest = line + strlen(key);
    (void)fclose(file);
    return rest;
}

/* The number in a given place after `key`. "max" and -1, which both mean no limit, give `absent`. */
static size_t find_number(const char *folder, const char *name, const char *key, int place, size_t absent)
{
    char line[LINE_BYTES];
    char *at = find_line(folder, name, key, line);
    long long value = -1;
    for (int i = 0; at && i <= place; i++) {
        char *end;
        value = strtoll(at, &end, 10);
        at = end == at ? NULL : end;
    }
    return at && value >= 0 ? (size_t)value : absent;
}

void host_processor_name(char *out, size_t capacity)
{
    char line[LINE_BYTES];
    const char *name = find_line("/proc", "cpuinfo", "model name", line);
    name = name ? name + strspn(name, "\t :") : "CPU";
    (void)snprintf(out, capacity, "%.*s", (int)strcspn(name, "\n"), name);
}

static size_t cores_of_group(const char *folder)
{
    size_t quota = find_number(folder, "cpu.max", "", 0, find_number(folder, "cpu.cfs_quota_us", "", 0, 0));
    size_t period = find_number(folder, "cpu.max", "", 1, find_number(folder, "cpu.cfs_period_us", "", 0, 0));
    /* Rounded down, since a team that outruns its quota is stopped for the rest of each period. */
    return quota && period ? max_size(quota / period, 1) : SIZE_MAX;
}

static size_t bytes_of_group(const char *folder)
{
    size_t limit = find_number(folder, "memory.max", "", 0, SIZE_MAX);
    bool unified = limit != SIZE_MAX;
    if (!unified)
        limit = find_number(folder, "memory.limit_in_bytes", "", 0, SIZE_MAX);
    if (limit > SIZE_MAX / 4) /* version 1 writes no limit as nearly 2^63 */
        return SIZE_MAX;
    size_t used = find_number(folder, unified ? "memory.current" : "memory.usage_in_bytes", "", 0, 0);
    size_t cached = find_number(folder, "memory.stat", unified ? "active_file " : "total_active_file ", 0, 0) +
                    find_number(folder, "memory.stat", unified ? "inactive_file " : "total_inactive_file ", 0, 0);
    return limit - min_size(limit, used - min_size(used, cached));
}

static bool lists(char *controllers, const char *controller)
{
    for (const char *name; (name = strsep(&controllers, ","));)
        if (strcmp(name, controller) == 0)
            return true;
    return false;
}

/* A limit on any ancestor binds too. In a container the deeper folders may be missing, and the mount is the group. */
static size_t tightest_limit(const char *membership, const char *mount, const char *controller,
                             size_t (*limit_of)(const char *folder))
{
    FILE *file = fopen(membership, "re");
    if (!file)
        return SIZE_MAX;
    size_t limit = SIZE_MAX;
    char line[LINE_BYTES];
    while (fgets(line, sizeof line, file)) {
        char *rest = line;
        (void)strsep(&rest, ":");
        char *controllers = strsep(&rest, ":");
        char *group = strsep(&rest, "\n");
        if (!group)
            continue;
        bool unified = !*controllers;
        if (!unified && !lists(controllers, controller))
            continue;
        for (char *end = group + strlen(group); end; end = strrchr(group, '/')) {
            char folder[PATH_MAX];
            *end = '\0';
            if (snprintf(folder, sizeof folder, "%s/%s%s", mount, unified ? "" : controller, group) < PATH_MAX)
                limit = min_size(limit, limit_of(folder));
        }
    }
    (void)fclose(file);
    return limit;
}

size_t cgroup_cores(const char *membership, const char *mount)
{
    return tightest_limit(membership, mount, "cpu", cores_of_group);
}

size_t cgroup_available_bytes(const char *membership, const char *mount)
{
    return tightest_limit(membership, mount, "memory", bytes_of_group);
}

size_t host_cores(void)
{
    cpu_set_t mask;
    long cores = sched_getaffinity(0, sizeof mask, &mask) == 0 ? CPU_COUNT(&mask) : sysconf(_SC_NPROCESSORS_ONLN);
    return min_size(cores > 0 ? (size_t)cores : 1, cgroup_cores("/proc/self/cgroup", "/sys/fs/cgroup"));
}

size_t host_available_bytes(void)
{
    size_t installed_kib = (size_t)sysconf(_SC_PHYS_PAGES) * ((size_t)sysconf(_SC_PAGESIZE) / 1024);
    size_t bytes = find_number("/proc", "meminfo", "MemAvailable:", 0, installed_kib) * 1024;
    return min_size(bytes, cgroup_available_bytes("/proc/self/cgroup", "/sys/fs/cgroup"));
}
