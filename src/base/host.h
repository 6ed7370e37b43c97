/* What this process may use of the machine: instruction sets, cores and memory. */
#ifndef FURL_BASE_HOST_H
#define FURL_BASE_HOST_H

#include <stdbool.h>
#include <stddef.h>

/* Each covers all that the Makefile turns on for files named after it, and is false off x86. */
bool host_has_avx2(void);
bool host_has_avx512(void);

/* Compiles a function, and all that it calls, for where host_has_avx2 holds. */
#ifdef __x86_64__
#define FOR_AVX2 __attribute__((target("avx2,fma,bmi,bmi2,popcnt"), flatten))
#else
#define FOR_AVX2
#endif

void host_processor_name(char *out, size_t capacity);

/* The affinity mask's cores, or fewer under a cgroup's quota. At least 1. */
size_t host_cores(void);

/* What can be taken without swapping and without passing a cgroup's limit. The page cache counts as free. */
size_t host_available_bytes(void);

/* The cgroup limits alone, or SIZE_MAX for none. `membership` is a file like /proc/self/cgroup, and `mount` a folder
 * like /sys/fs/cgroup, of either version. */
size_t cgroup_cores(const char *membership, const char *mount);
size_t cgroup_available_bytes(const char *membership, const char *mount);

#endif
