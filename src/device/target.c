/* A GPU that is not there. Planning on it compiles kernels into the cache, for a machine that has one. */
#include "device/backends.h"
#include "device/hiprtc.h"
#include "device/matrix_check.h"
#include "device/nvrtc.h"

#include <stdio.h>

typedef struct {
    int capability, units, shared_kib;
    double matrix_flops, vector_flops, memory_rate;
} model;

/* Rough figures of a common part of each architecture, so that cost models choose much as they will there. */
static const model models[] = {
    {75, 40, 64, 4e12, 8e12, 0.27e12},       /* T4 */
    {80, 108, 163, 260e12, 19.5e12, 1.7e12}, /* A100 */
    {86, 72, 99, 62e12, 31e12, 0.51e12},     /* A10 */
    {87, 16, 163, 11e12, 5.3e12, 0.2e12},    /* Orin */
    {89, 142, 99, 183e12, 92e12, 0.73e12},   /* L40S */
    {90, 132, 227, 575e12, 67e12, 2.85e12},  /* H100 */
    {100, 148, 227, 640e12, 74e12, 6.5e12},  /* B200 */
    {103, 148, 227, 154e12, 77e12, 6.5e12},  /* B300 */
    {120, 188, 99, 234e12, 117e12, 1.36e12}, /* RTX PRO 6000 */
    {121, 48, 99, 60e12, 30e12, 0.2e12},     /* GB10 */
};

static kiln_status unknown_target(int capability) {
    char known[COUNT(models) * 8];
    for (int i = 0, at = 0; i < COUNT(models); i++) at += sprintf(known + at, i ? ", %d" : "%d", models[i].capability);
    return bad_argument("%d is not a compute capability that kiln knows; those are %s", capability, known);
}

static kiln_status nvidia_open(kiln_device *device, int capability) {
    const model *m = models;
    while (m < models + COUNT(models) && m->capability != capability) m++;
    if (m == models + COUNT(models)) return unknown_target(capability);
    nvrtc_attach(device, capability);
    if (!device->gpu.can_compile) return failure(KILN_NO_DEVICE, "%s", device->compiler);
    snprintf(device->name, sizeof device->name, "sm:%d", capability);
    snprintf(device->model, sizeof device->model, "compile-only GPU");
    device->units = m->units;
    device->gpu.cooperative = true;
    device->gpu.shared_bytes = m->shared_kib << 10;
    device->gpu.matrix_flops = m->matrix_flops;
    device->gpu.vector_flops = m->vector_flops;
    device->gpu.memory_rate = m->memory_rate;
    return KILN_OK;
}

typedef struct {
    int architecture, units;
    double hertz, memory_rate;
} amd_model;

/* Likewise. The last stands for any other. */
static const amd_model amd_models[] = {
    {0x90a, 104, 1.7e9, 1.4e12},  /* MI210 */
    {0x942, 304, 2.1e9, 2.3e12},  /* MI300X */
    {0x1030, 40, 2.25e9, 0.4e12}, /* RX 6900 XT */
    {0x1100, 48, 2.5e9, 0.4e12},  /* RX 7900 XTX */
    {0x1201, 32, 2.9e9, 0.3e12},  /* RX 9070 XT */
    {0, 32, 2e9, 0.4e12},
};

static kiln_status amd_open(kiln_device *device, int architecture) {
    const amd_model *m = amd_models;
    while (m->architecture && m->architecture != architecture) m++;
    char isa[16];
    snprintf(isa, sizeof isa, "gfx%x", architecture);
    snprintf(device->name, sizeof device->name, "gfx:%x", architecture);
    snprintf(device->model, sizeof device->model, "compile-only GPU");
    device->units = m->units;
    device->gpu.memory_rate = m->memory_rate;
    hiprtc_attach(device, isa, m->hertz);
    if (!device->gpu.can_compile) return failure(KILN_NO_DEVICE, "%s", device->compiler);
    return matrix_check_compile(device);
}

static kiln_status target_load(kiln_device *device, const text *binary, kernel *k) {
    (void)device;
    return binary->length ? KILN_OK : failure(KILN_COMPILE_FAILED, "%s compiled to nothing", k->entry);
}

static void target_unload(kiln_device *device, kernel *k) { (void)device, (void)k; }

static kiln_status target_launch(const kernel *k, launch_shape shape, const void *args, void *stream) {
    (void)shape, (void)args, (void)stream;
    return failure(KILN_UNSUPPORTED, "%s only compiles", k->device->name);
}

/* Its memory is the host's. */
backend nvidia_target_backend(void) {
    backend b = cpu_backend;
    b.name = "sm", b.open = nvidia_open, b.compile = nvrtc_compile;
    b.load = target_load, b.unload = target_unload, b.launch = target_launch;
    return b;
}

backend amd_target_backend(void) {
    backend b = nvidia_target_backend();
    b.name = "gfx", b.open = amd_open, b.compile = hiprtc_compile;
    return b;
}
