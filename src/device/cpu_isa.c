#include "device/cpu_isa.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The values of KILN_ISA. They are one ladder for all processors, so any of them is a cap on any machine. */
typedef enum { PORTABLE, NEON, AVX2, AVX512, AVX512_VNNI, AVX512_BF16, AMX, LEVELS } level;
static const char *const level_names[LEVELS] = {"portable",    "neon",        "avx2", "avx512",
                                                "avx512_vnni", "avx512_bf16", "amx"};

#if defined(__x86_64__)
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Linux lets a process use the tile registers only once it has asked. */
static bool obtain_amx(void) {
    enum { TILE_BF16_INT8 = 1 << 22 | 1 << 24 | 1 << 25, REQUEST_PERMISSION = 0x1023, TILE_DATA = 18 };
    u32 unused, features = 0;
    __get_cpuid_count(7, 0, &unused, &unused, &unused, &features);
    return (features & TILE_BF16_INT8) == TILE_BF16_INT8 && !syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA);
}

static level best_level(level cap) {
    if (cap < AVX2 || !__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return PORTABLE;
    bool wide = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
    if (cap < AVX512 || !wide) return AVX2;
    if (cap < AVX512_VNNI || !__builtin_cpu_supports("avx512vnni")) return AVX512;
    if (cap < AVX512_BF16 || !__builtin_cpu_supports("avx512bf16")) return AVX512_VNNI;
    return cap == AMX && obtain_amx() ? AMX : AVX512_BF16;
}

static cpu_isa isa_of(level l) { return l >= AVX512 ? ISA_AVX512 : l == AVX2 ? ISA_AVX2 : ISA_PORTABLE; }

static void read_model(char *model, size_t capacity) {
    u32 words[13] = {0};
    for (u32 *w = words, leaf = 0x80000002; w < words + 12; w += 4, leaf++) __get_cpuid(leaf, w, w + 1, w + 2, w + 3);
    char *brand = (char *)words;
    for (size_t end = strlen(brand); end && brand[end - 1] == ' ';) brand[--end] = 0;
    snprintf(model, capacity, "%s", *brand ? brand + strspn(brand, " ") : "x86-64");
}
#else
#ifdef __aarch64__
static level best_level(level cap) { return cap < NEON ? PORTABLE : NEON; }
static cpu_isa isa_of(level l) { return l == NEON ? ISA_NEON : ISA_PORTABLE; }
#else
static level best_level(level cap) { return (void)cap, PORTABLE; }
static cpu_isa isa_of(level l) { return (void)l, ISA_PORTABLE; }
#endif
static void read_model(char *model, size_t capacity) { snprintf(model, capacity, "CPU"); }
#endif

static kiln_status read_cap(level *cap) {
    const char *name = getenv("KILN_ISA");
    *cap = AMX;
    if (!name || !*name) return KILN_OK;
    for (*cap = PORTABLE; *cap < LEVELS; ++*cap)
        if (!strcmp(name, level_names[*cap])) return KILN_OK;
    return bad_argument(
        "KILN_ISA is \"%.100s\"; it may be portable, neon, avx2, avx512, avx512_vnni, avx512_bf16 or amx", name);
}

kiln_status cpu_identify(kiln_device *device) {
    level cap;
    TRY(read_cap(&cap));
    level best = best_level(cap);
    device->cpu.isa = isa_of(best);
    device->cpu.dots = (cpu_dots)max_of((i64)best - AVX512, DOTS_NONE);
    /* Tuning records are filed under this name, so the extensions of AVX-512 show in the choices instead. */
    snprintf(device->isa, sizeof device->isa, "%s", level_names[min_of(best, AVX512)]);
    read_model(device->model, sizeof device->model);
    return KILN_OK;
}
