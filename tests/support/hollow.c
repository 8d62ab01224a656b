#include "support/hollow.h"

#include <assert.h>

static kiln_status compile(kiln_device *device, const char *source, text *binary) {
    (void)device, (void)source;
    text_printf(binary, "hollow");
    return KILN_OK;
}

static kiln_status launch(const kernel *k, launch_shape shape, const void *args, void *stream) {
    (void)args, (void)stream;
    assert(shape.blocks > 0 && shape.threads > 0 && shape.threads <= 1024);
    assert(shape.shared_bytes >= 0 && shape.shared_bytes <= k->device->gpu.shared_bytes);
    return KILN_OK;
}

void hollow_out(kiln_device *device, backend *copy) {
    *copy = *device->backend;
    copy->compile = compile;
    device->backend = copy;
    *device->cache_dir = 0;
}

kiln_device *hollow_gpu_open(void) {
    static backend hollow;
    kiln_device *device;
    if (kiln_device_open("sm:90", &device)) return NULL;
    hollow_out(device, &hollow);
    hollow.launch = launch;
    return device;
}
