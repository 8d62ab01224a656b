#include "device/nvrtc.h"

#include "device/kernel.h"
#include "device/library.h"
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define NVRTC_FUNCTIONS(FUNCTION)                                                                                      \
    FUNCTION(nvrtcVersion, int *, int *)                                                                               \
    FUNCTION(nvrtcCreateProgram, void **, const char *, const char *, int, const char *const *, const char *const *)   \
    FUNCTION(nvrtcDestroyProgram, void **)                                                                             \
    FUNCTION(nvrtcCompileProgram, void *, int, const char *const *)                                                    \
    FUNCTION(nvrtcGetProgramLogSize, void *, size_t *)                                                                 \
    FUNCTION(nvrtcGetProgramLog, void *, char *)                                                                       \
    FUNCTION(nvrtcGetCUBINSize, void *, size_t *)                                                                      \
    FUNCTION(nvrtcGetCUBIN, void *, char *)

static struct { NVRTC_FUNCTIONS(DECLARE_FUNCTION) } nvrtc;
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
    int major = 0, minor = 0;
    usable = library && !missing && !nvrtc.nvrtcVersion(&major, &minor);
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

/* Appends a part of a program that is read by a size call and a copy call. */
static kiln_status fetch(void *program, int (*get_size)(void *, size_t *), int (*get)(void *, char *), text *out) {
    size_t size = 0;
    if (get_size(program, &size)) return failure(KILN_COMPILE_FAILED, "NVRTC did not hand over its output");
    char *bytes = calloc(1, size + 1);
    if (!bytes) return out_of_memory("NVRTC's output");
    get(program, bytes);
    text_append(out, bytes, size);
    free(bytes);
    return KILN_OK;
}

kiln_status nvrtc_compile(kiln_device *device, const char *source, text *binary) {
    char target[64];
    snprintf(target, sizeof target, "--gpu-architecture=%s", device->isa);
    const char *options[] = {target, "--std=c++17", "--diag-suppress=177" /* unused functions */,
                             "--ptxas-options=--warn-on-local-memory-usage"};
    void *program;
    int code = nvrtc.nvrtcCreateProgram(&program, source, "prelude", 0, NULL, NULL);
    if (code) return failure(KILN_COMPILE_FAILED, "nvrtcCreateProgram gave error %d", code);
    code = nvrtc.nvrtcCompileProgram(program, COUNT(options), options);
    text log = {0};
    kiln_status status = fetch(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog, &log);
    const char *said = log.chars ? log.chars : "";
    if (code)
        status = failure(KILN_COMPILE_FAILED, "%s failed for %s (error %d): %s", description, device->isa, code, said);
    else if (*said) log_line("%s", said);
    if (!status) status = fetch(program, nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN, binary);
    text_free(&log);
    nvrtc.nvrtcDestroyProgram(&program);
    return status;
}
