#include "device/hiprtc.h"

#include "device/hip_api.h"
#include "device/kernel.h"
#include "device/library.h"
#include "device/rocm.h"
#include "device/rtc.h"
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static rtc_functions hiprtc;
static struct { COMGR_FUNCTIONS(DECLARE_FUNCTION) } comgr; /* hipRTC's other half, which holds the compiler */
static bool usable, lists_isas;
static char description[sizeof((kiln_device *)0)->compiler];

/* hiprtcVersion gives the same number in every release, but the library's file is named after the release. */
static void describe(void *library) {
    Dl_info file;
    char path[PATH_MAX];
    bool found = dladdr(dlsym(library, "hiprtcCreateProgram"), &file) && realpath(file.dli_fname, path);
    const char *suffix = found ? strstr(strrchr(path, '/'), ".so.") : NULL;
    snprintf(description, sizeof description, "hipRTC%s%.64s", suffix ? " " : "", suffix ? suffix + 4 : "");
}

/* Gives NULL, or what is wrong. */
static const char *bind(void *library) {
    if (library_bind(library, (const char *[]){HIPRTC_FUNCTIONS(NAME_FUNCTION) NULL}, &hiprtc)) return dlerror();
    void *other_half = rocm_open_comgr(library);
    if (!other_half) return "found no libamd_comgr for it"; /* hipRTC would crash */
    lists_isas = !library_bind(other_half, (const char *[]){COMGR_FUNCTIONS(NAME_FUNCTION) NULL}, &comgr);
    return NULL;
}

static void load(void) {
    char not_found[140];
    const char *named = getenv("KILN_HIPRTC");
    if (named && !*named) named = NULL;
    void *library = named ? dlopen(named, RTLD_NOW) : rocm_open("libhiprtc", not_found, sizeof not_found);
    const char *trouble = library ? bind(library) : named ? dlerror() : not_found;
    usable = library && !trouble;
    if (usable) describe(library);
    else
        snprintf(description, sizeof description,
                 "hipRTC is not usable (%.140s); install ROCm 6 or 7, or set KILN_HIPRTC to the path of libhiprtc.so",
                 trouble);
}

/* hipRTC 6 crashes on an architecture that it does not know. */
static bool is_known(const char *isa) {
    size_t count;
    if (!lists_isas || comgr.amd_comgr_get_isa_count(&count)) return true;
    for (size_t i = 0; i < count; i++) {
        const char *name; /* such as "amdgcn-amd-amdhsa--gfx90a" */
        if (!comgr.amd_comgr_get_isa_name(i, &name) && (name = strstr(name, "--")) && !strcmp(name + 2, isa))
            return true;
    }
    return false;
}

typedef struct {
    const char *start; /* of its name */
    int wave;
    matrix_kind unit;
    int vector_flops, matrix_flops; /* f32 and f16, of one unit in one cycle. From gfx10 on, HIP counts pairs as one. */
} architecture;

/* The first match counts. */
static const architecture architectures[] = {
    {"gfx90a", 64, MATRIX_MFMA, 128, 1024},
    {"gfx94", 64, MATRIX_MFMA, 128, 2048},
    {"gfx950", 64, MATRIX_MFMA, 128, 2048},
    {"gfx110", 32, MATRIX_WMMA_GFX11, 256, 1024},
    {"gfx115", 32, MATRIX_WMMA_GFX11, 256, 1024},
    {"gfx120", 32, MATRIX_WMMA_GFX12, 256, 2048},
    {"gfx1", 32, MATRIX_NONE, 256},
    {"", 64, MATRIX_NONE, 128},
};

void hiprtc_attach(kiln_device *device, const char *name, double hertz) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    /* Code that names no features, such as xnack, runs with them or without. */
    snprintf(device->isa, sizeof device->isa, "%.*s", (int)strcspn(name, ":"), name);
    device->gpu.can_compile = usable && is_known(device->isa);
    if (!usable || device->gpu.can_compile) snprintf(device->compiler, sizeof device->compiler, "%s", description);
    else
        snprintf(device->compiler, sizeof device->compiler, "%.100s does not know %s; a newer ROCm may", description,
                 device->isa);

    const architecture *a = architectures;
    while (strncmp(name, a->start, strlen(a->start)) != 0) a++;
    device->kind = DEVICE_GPU;
    device->gpu.wave = a->wave;
    device->gpu.shared_bytes = 64 << 10;
    device->gpu.matrix_unit = a->unit;
    device->gpu.prelude = embedded_text("blocks/gpu/amd.cuh");
    /* Nobody has measured these, so products are taken to reach half of the peak. */
    device->gpu.vector_flops = hertz * device->units * a->vector_flops;
    device->gpu.matrix_flops = hertz * device->units * (a->unit ? a->matrix_flops : a->vector_flops) / 2;
}

kiln_status hiprtc_compile(kiln_device *device, const char *source, text *binary) {
    char target[64];
    snprintf(target, sizeof target, "--offload-arch=%s", device->isa);
    const char *options[] = {target, "-O3", "-std=c++17", "-fno-strict-aliasing", "--hiprtc-no-builtin-header", "-w"};
    return rtc_compile(&hiprtc, device, source, options, COUNT(options), binary, NULL);
}
