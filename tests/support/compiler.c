/* A GPU that only compiles: planning on it shows that NVRTC takes the kernels for a target. */
#include "device/backends.h"
#include "device/nvrtc.h"
#include "support/devices.h"

#include <stdio.h>

/* The index is the compute capability. Sizes and rates are an H100's, except for the shared memory. */
static kiln_status compiler_open(kiln_device *device, int capability) {
    nvrtc_attach(device, capability);
    if (!device->gpu.can_compile) return failure(KILN_NO_DEVICE, "%s", device->compiler);
    snprintf(device->name, sizeof device->name, "sm:%d", capability);
    snprintf(device->model, sizeof device->model, "compile-only GPU");
    device->units = 132;
    device->gpu.cooperative = true;
    device->gpu.shared_bytes = (capability == 75 ? 64 : capability == 80 ? 163 : capability == 90 ? 227 : 99) << 10;
    device->gpu.matrix_flops = 575e12, device->gpu.vector_flops = 67e12, device->gpu.memory_rate = 2.85e12;
    return KILN_OK;
}

static kiln_status compiler_load(kiln_device *device, const text *binary, kernel *k) {
    (void)device;
    return binary->length ? KILN_OK : failure(KILN_COMPILE_FAILED, "%s compiled to nothing", k->entry);
}

static void compiler_unload(kiln_device *device, kernel *k) { (void)device, (void)k; }

static kiln_status compiler_launch(const kernel *k, launch_shape shape, const void *args, void *stream) {
    (void)shape, (void)args, (void)stream;
    return failure(KILN_UNSUPPORTED, "%s only compiles", k->device->name);
}

backend compiler_backend(void) {
    backend b = cpu_backend;
    b.name = "sm", b.open = compiler_open, b.compile = nvrtc_compile;
    b.load = compiler_load, b.unload = compiler_unload, b.launch = compiler_launch;
    return b;
}
