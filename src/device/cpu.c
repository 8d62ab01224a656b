/* The CPU as a device. */
#include "device/backends.h"
#include "device/cpu_isa.h"
#include "device/runtime.h"

#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { ALIGNMENT = 128 };

static kiln_status cpu_open(kiln_device *device, int index) {
    if (index) return failure(KILN_NO_DEVICE, "there is no cpu:%d; all cores together are the device cpu", index);
    TRY(cpu_identify(device));
    device->kind = DEVICE_CPU;
    snprintf(device->name, sizeof device->name, "cpu");
    device->memory_bytes = (u64)sysconf(_SC_PHYS_PAGES) * (u64)sysconf(_SC_PAGESIZE);
    device->cpu.l1_bytes = max_of(sysconf(_SC_LEVEL1_DCACHE_SIZE), 32 << 10);
    device->cpu.l2_bytes = max_of(sysconf(_SC_LEVEL2_CACHE_SIZE), 256 << 10);
#ifdef __x86_64__
    device->cpu.slow_last_cache = __builtin_cpu_is("intel") && __builtin_cpu_supports("avx512f"); /* a server's mesh */
#endif
    return KILN_OK;
}

static kiln_status cpu_alloc(kiln_device *device, size_t bytes, void **memory) {
    if (!posix_memalign(memory, ALIGNMENT, bytes)) return KILN_OK;
    return failure(KILN_OUT_OF_MEMORY, "%s has no room for %zu bytes", device->name, bytes);
}

static void cpu_free(kiln_device *device, void *memory) {
    (void)device;
    free(memory);
}

static kiln_status cpu_copy(kiln_device *device, void *to, const void *from, size_t bytes, void *stream) {
    (void)device, (void)stream;
    memmove(to, from, bytes);
    return KILN_OK;
}

static kiln_status cpu_synchronize(kiln_device *device, void *stream) {
    (void)device, (void)stream;
    return KILN_OK;
}

static kiln_status cpu_time(kiln_device *device, timed_work work, void *context, int repeats, double *seconds) {
    (void)device;
    double start = omp_get_wtime();
    for (int i = 0; i < repeats; i++) TRY(work(context, NULL));
    *seconds = omp_get_wtime() - start;
    return KILN_OK;
}

const backend cpu_backend = {.name = "cpu",
                             .open = cpu_open,
                             .alloc = cpu_alloc,
                             .free = cpu_free,
                             .copy = cpu_copy,
                             .synchronize = cpu_synchronize,
                             .time = cpu_time,
                             .runtime = &cpu_runtime};
