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
static bool usable, has_comgr;
static char description[sizeof((kiln_device *)0)->compiler];

/* hipRTC loads it with its first program. */
static void bind_comgr(void) {
    void *program;
    if (!hiprtc.create(&program, "\n", "nothing", 0, NULL, NULL)) hiprtc.destroy(&program);
    void *library = dlopen("libamd_comgr.so.3", RTLD_NOW | RTLD_NOLOAD);
    if (!library) library = dlopen("libamd_comgr.so.2", RTLD_NOW | RTLD_NOLOAD);
    has_comgr = library && !library_bind(library, (const char *[]){COMGR_FUNCTIONS(NAME_FUNCTION) NULL}, &comgr);
}

/* hiprtcVersion gives the same number in every release, but the library's file is named after the release. */
static void describe(void *library) {
    Dl_info file;
    char path[PATH_MAX];
    bool found = dladdr(dlsym(library, "hiprtcCreateProgram"), &file) && realpath(file.dli_fname, path);
    const char *suffix = found ? strstr(strrchr(path, '/'), ".so.") : NULL;
    snprintf(description, sizeof description, "hipRTC%s%.64s", suffix ? " " : "", suffix ? suffix + 4 : "");
}

static void load(void) {
    char trouble[140];
    const char *named = getenv("KILN_HIPRTC");
    if (named && !*named) named = NULL;
    void *library = named ? dlopen(named, RTLD_NOW) : rocm_open("libhiprtc", trouble, sizeof trouble);
    usable = library && !library_bind(library, (const char *[]){HIPRTC_FUNCTIONS(NAME_FUNCTION) NULL}, &hiprtc);
    if (usable) bind_comgr(), describe(library);
    else
        snprintf(description, sizeof description,
                 "hipRTC is not usable (%.140s); install ROCm 6 or 7, or set KILN_HIPRTC to the path of libhiprtc.so",
                 library || named ? dlerror() : trouble);
}

/* hipRTC 6 crashes on an architecture that it does not know. */
static bool is_known(const char *isa) {
    size_t count;
    if (!has_comgr || comgr.amd_comgr_get_isa_count(&count)) return true;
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
