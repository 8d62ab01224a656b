/* The CPU as a device. */
#include "device/backends.h"
#include "device/runtime.h"

#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#ifdef __x86_64__
#include <cpuid.h>
#endif

enum { ALIGNMENT = 128 };

static const char *const isa_names[ISA_COUNT] = {"portable", "avx2", "avx512"};

#ifdef __x86_64__
static cpu_isa best_isa(void) {
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return ISA_PORTABLE;
    bool wide = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
    return wide ? ISA_AVX512 : ISA_AVX2;
}

static void read_model(char *model, size_t capacity) {
    u32 words[13] = {0};
    for (u32 *w = words, leaf = 0x80000002; w < words + 12; w += 4, leaf++) __get_cpuid(leaf, w, w + 1, w + 2, w + 3);
    char *brand = (char *)words;
    for (size_t end = strlen(brand); end && brand[end - 1] == ' ';) brand[--end] = 0;
    snprintf(model, capacity, "%s", *brand ? brand + strspn(brand, " ") : "x86-64");
}
#else
static cpu_isa best_isa(void) { return ISA_PORTABLE; }
static void read_model(char *model, size_t capacity) { snprintf(model, capacity, "CPU"); }
#endif

static kiln_status choose_isa(cpu_isa *isa) {
    *isa = best_isa();
    const char *cap = getenv("KILN_ISA");
    if (!cap || !*cap) return KILN_OK;
    for (int i = 0; i < ISA_COUNT; i++) {
        if (strcmp(cap, isa_names[i]) != 0) continue;
        *isa = (cpu_isa)min_of(*isa, i);
        return KILN_OK;
    }
    return bad_argument("KILN_ISA is \"%.100s\"; it may be portable, avx2 or avx512", cap);
}

static kiln_status cpu_open(kiln_device *device, int index) {
    if (index) return failure(KILN_NO_DEVICE, "there is no cpu:%d; all cores together are the device cpu", index);
    TRY(choose_isa(&device->cpu.isa));
    device->kind = DEVICE_CPU;
    snprintf(device->name, sizeof device->name, "cpu");
    snprintf(device->isa, sizeof device->isa, "%s", isa_names[device->cpu.isa]);
    read_model(device->model, sizeof device->model);
    device->memory_bytes = (u64)sysconf(_SC_PHYS_PAGES) * (u64)sysconf(_SC_PAGESIZE);
    device->cpu.l1_bytes = max_of(sysconf(_SC_LEVEL1_DCACHE_SIZE), 32 << 10);
    device->cpu.l2_bytes = max_of(sysconf(_SC_LEVEL2_CACHE_SIZE), 256 << 10);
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
