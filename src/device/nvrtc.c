#include "device/nvrtc.h"

#include "device/cuda_api.h"
#include "device/kernel.h"
#include "device/library.h"
#include "device/rtc.h"
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static rtc_functions nvrtc;
static nvrtc_version get_version;
static bool usable;
static char description[sizeof((kiln_device *)0)->compiler];

/* NVRTC opens its other half by name alone, which fails outside the loader's path unless that is loaded already. */
static void load_builtins(const char *nvrtc_path, int major, int minor) {
    const char *slash = strrchr(nvrtc_path, '/');
    char path[PATH_MAX];
    int folder = slash ? (int)(slash - nvrtc_path) + 1 : 0;
    snprintf(path, sizeof path, "%.*slibnvrtc-builtins.so.%d.%d", folder, nvrtc_path, major, minor);
    dlopen(path, RTLD_NOW);
}

static void load(void) {
    static const char *const places[] = {"libnvrtc.so.13", "libnvrtc.so.12", "/usr/local/cuda/lib64/libnvrtc.so"};
    const char *named = getenv("KILN_NVRTC");
    if (named && !*named) named = NULL;
    void *library = named ? dlopen(named, RTLD_NOW) : NULL;
    for (int i = 0; !named && !library && i < COUNT(places); i++) library = dlopen(places[i], RTLD_NOW);
    const char *missing =
        library ? library_bind(library, (const char *[]){NVRTC_FUNCTIONS(NAME_FUNCTION) NULL}, &nvrtc) : NULL;
    if (library && !missing) missing = library_bind(library, (const char *[]){"nvrtcVersion", NULL}, &get_version);
    int major = 0, minor = 0;
    usable = library && !missing && !get_version(&major, &minor);
    if (usable && named) load_builtins(named, major, minor);
    if (usable) snprintf(description, sizeof description, "NVRTC %d.%d", major, minor);
    else
        snprintf(description, sizeof description,
                 "NVRTC is not usable (%.120s); install CUDA 12 or 13, or set KILN_NVRTC to the path of libnvrtc.so",
                 !library && !named ? "found no libnvrtc.so.13 or .12" : dlerror());
}

void nvrtc_attach(kiln_device *device, int capability) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    snprintf(device->isa, sizeof device->isa, "sm_%d%s", capability, capability == 90 ? "a" : "");
    snprintf(device->compiler, sizeof device->compiler, "%s", description);
    device->kind = DEVICE_GPU;
    device->gpu.can_compile = usable;
    device->gpu.capability = capability;
    device->gpu.wave = 32;
    device->gpu.cluster = capability == 90 || capability == 100 ? 16 : capability > 90 ? 8 : 0;
    device->gpu.matrix_unit = capability >= 80 ? MATRIX_MMA : MATRIX_NONE;
    device->gpu.prelude = embedded_text("blocks/gpu/nvidia.cuh");
}

/* How many blocks a kernel wants on a unit was measured on Hopper. Elsewhere, one fewer is better than spilling. */
kiln_status nvrtc_compile(kiln_device *device, const char *source, text *binary) {
    char target[64];
    snprintf(target, sizeof target, "--gpu-architecture=%s", device->isa);
    const char *options[] = {target, "--std=c++17", "--diag-suppress=177" /* unused functions */,
                             "--ptxas-options=--warn-on-local-memory-usage", "-DONE_BLOCK_FEWER"};
    bool spills;
    TRY(rtc_compile(&nvrtc, device, source, options, COUNT(options) - 1, binary, &spills));
    if (!spills || device->gpu.capability == 90) return KILN_OK;
    text_free(binary);
    return rtc_compile(&nvrtc, device, source, options, COUNT(options), binary, NULL);
}
