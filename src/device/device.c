/* Opening devices by name, and the public calls on them. */
#include "core/store.h"
#include "device/backends.h"
#include "device/kernel.h"
#include "device/matrix_check.h"

#include <kiln/runtime.h>
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static _Thread_local char selected[sizeof((kiln_device *)0)->name];

kiln_status device_open(const backend *b, int index, kiln_device **out) {
    kiln_device *device = calloc(1, sizeof *device);
    if (!device) return out_of_memory("a device");
    device->backend = b;
    atomic_init(&device->references, 1);
    pthread_mutex_init(&device->gpu.lock, NULL);
    pthread_cond_init(&device->gpu.kernel_settled, NULL);
    store_locate(device->cache_dir, sizeof device->cache_dir);
    kiln_status status = b->open(device, index);
    if (status) kiln_device_close(device);
    else *out = device;
    return status;
}

kiln_device *device_retain(kiln_device *device) {
    atomic_fetch_add(&device->references, 1);
    return device;
}

void kiln_device_close(kiln_device *device) {
    if (!device || atomic_fetch_sub(&device->references, 1) > 1) return;
    kernels_release(device);
    if (device->backend->close) device->backend->close(device);
    pthread_mutex_destroy(&device->gpu.lock);
    pthread_cond_destroy(&device->gpu.kernel_settled);
    free(device);
}

static backend nvidia_target, amd_target;
static void make_targets(void) { nvidia_target = nvidia_target_backend(), amd_target = amd_target_backend(); }

static kiln_status parse_name(const char *name, const backend **b, int *index) {
    static const backend *const backends[] = {&cpu_backend, &cuda_backend, &hip_backend, &nvidia_target, &amd_target};
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_targets);
    size_t length = strcspn(name, ":");
    const char *number = name[length] ? name + length + 1 : "0";
    for (int i = 0; i < COUNT(backends); i++) {
        *b = backends[i];
        bool hexadecimal = *b == &amd_target;
        size_t digits = strspn(number, hexadecimal ? "0123456789abcdef" : "0123456789");
        *index = (int)strtol(number, NULL, hexadecimal ? 16 : 10);
        if (strlen((*b)->name) == length && !strncmp(name, (*b)->name, length) && digits && digits < 5 &&
            !number[digits])
            return KILN_OK;
    }
    return bad_argument(
        "\"%.100s\" names no device; the forms are cpu, cuda, cuda:N, hip and hip:N, and sm:N or gfx:N to "
        "compile only",
        name);
}

static kiln_status open_named(const char *name, kiln_device **device) {
    const backend *b;
    int index;
    TRY(parse_name(name, &b, &index));
    return device_open(b, index, device);
}

static bool open_if_usable(const backend *b, int index, kiln_device **device) {
    kiln_status status = device_open(b, index, device);
    if (!status && (*device)->gpu.can_compile) return true;
    log_line("passing over %s: %s", b->name, status ? kiln_last_error() : (*device)->compiler);
    kiln_device_close(*device);
    *device = NULL;
    return false;
}

/* A program that uses AMD's runtime will bring pointers and streams of its current GPU. */
static kiln_status open_best(kiln_device **device) {
    int current;
    bool opened = hip_is_the_programs(&current)
                      ? open_if_usable(&hip_backend, current, device)
                      : open_if_usable(&cuda_backend, 0, device) || open_if_usable(&hip_backend, 0, device);
    return opened ? KILN_OK : device_open(&cpu_backend, 0, device);
}

kiln_status kiln_device_select(const char *name) {
    const backend *b;
    int index;
    if (name) TRY(parse_name(name, &b, &index));
    snprintf(selected, sizeof selected, "%s", name ? name : "");
    return KILN_OK;
}

kiln_status kiln_device_open(const char *name, kiln_device **device) {
    if (!device) return bad_argument("kiln_device_open: the place for the device is NULL");
    *device = NULL;
    if (name || *selected) return open_named(name ? name : selected, device);
    name = getenv("KILN_DEVICE");
    if (name && *name) {
        kiln_status status = open_named(name, device);
        return status ? failure(status, "KILN_DEVICE: %s", kiln_last_error()) : KILN_OK;
    }
    return open_best(device);
}

kiln_status kiln_device_describe(const kiln_device *device, kiln_device_info *info) {
    if (!device || !info) return bad_argument("kiln_device_describe: %s is NULL", device ? "info" : "the device");
    const char *note = device->gpu.matrix_note;
    kiln_device_info mine = {
        .units = (u32)(device->kind == DEVICE_CPU ? omp_get_max_threads() : device->units),
        .memory_bytes = device->memory_bytes,
        .name = device->name,
        .model = device->model,
        .isa = device->isa,
        .compiler = device->compiler,
        .cache_dir = device->cache_dir,
        .driver = device->driver,
        .matrix_unit = *note || device->kind == DEVICE_CPU ? note : matrix_unit_name(device->gpu.matrix_unit)};
    return write_sized(info, info->size, &mine, sizeof mine, sizeof mine.size, "info");
}

kiln_status kiln_alloc(kiln_device *device, size_t bytes, void **memory) {
    if (!device || !memory) return bad_argument("kiln_alloc: %s is NULL", device ? "memory" : "the device");
    *memory = NULL;
    return bytes ? device->backend->alloc(device, bytes, memory) : KILN_OK;
}

void kiln_free(kiln_device *device, void *memory) {
    if (device && memory) device->backend->free(device, memory);
}

kiln_status kiln_copy(kiln_device *device, void *to, const void *from, size_t bytes, void *stream) {
    if (!device) return bad_argument("kiln_copy: the device is NULL");
    if (!bytes) return KILN_OK;
    if (!to || !from) return bad_argument("kiln_copy: the %s of %zu bytes is NULL", to ? "source" : "target", bytes);
    TRY(device->backend->copy(device, to, from, bytes, stream));
    return kiln_synchronize(device, stream);
}

kiln_status kiln_synchronize(kiln_device *device, void *stream) {
    if (!device) return bad_argument("kiln_synchronize: the device is NULL");
    return device->backend->synchronize(device, stream);
}
