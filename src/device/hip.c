/* AMD GPUs through the HIP runtime, which is loaded when the first one is opened, unless the program has brought it.
 * kiln leaves each thread's current device as it found it, and leaves none of its errors for hipGetLastError. */
#include "device/hip.h"
#include "device/backends.h"
#include "device/hiprtc.h"
#include "device/matrix_check.h"
#include "device/rocm.h"
#include "device/runtime.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

struct hip_functions hip;
static hip_error_string error_string;
static char runtime_trouble[512]; /* empty if it loaded */
static atomic_bool loaded_by_kiln;
static _Thread_local int device_to_restore;

typedef struct {
    int index;
    bool reads_host_memory;
} hip_state;

/* The runtime is given the code for as long as the module lives, since it does not promise to copy it. */
typedef struct {
    void *handle;
    text code;
} module;

static kiln_status checked(int code, const char *function) {
    if (!code) return KILN_OK;
    hip.hipGetLastError(); /* or the program's next check of a launch would find it */
    return failure(code == ERROR_OUT_OF_MEMORY ? KILN_OUT_OF_MEMORY : KILN_DEVICE_FAILED, "%s: %s (HIP error %d)",
                   function, error_string(code), code);
}

#define CHECKED(function, ...) checked(hip.function(__VA_ARGS__), #function)
/* The same with `device` current. */
#define HIP(function, ...) (hip_enter(device) ? KILN_DEVICE_FAILED : hip_leave(hip.function(__VA_ARGS__), #function))

kiln_status hip_enter(const kiln_device *device) {
    int wanted = ((const hip_state *)device->state)->index, current;
    TRY(CHECKED(hipGetDevice, &current));
    device_to_restore = current == wanted ? -1 : current;
    return current == wanted ? KILN_OK : CHECKED(hipSetDevice, wanted);
}

kiln_status hip_leave(int code, const char *function) {
    kiln_status restored = device_to_restore < 0 ? KILN_OK : CHECKED(hipSetDevice, device_to_restore);
    return code ? checked(code, function) : restored;
}

void hip_release(const kiln_device *device, int (*destroy)(void *), void *object) {
    int code = destroy(object);
    if (!code) return;
    hip.hipGetLastError();
    log_line("%s did not release an object: %s (HIP error %d)", device->name, error_string(code), code);
}

/* ---- Opening ---- */

static void load_runtime(void) {
    char trouble[256];
    loaded_by_kiln = !rocm_is_loaded();
    void *library = rocm_open("libamdhip64", trouble, sizeof trouble);
    if (!library) {
        snprintf(runtime_trouble, sizeof runtime_trouble, "ROCm is not installed (%s)", trouble);
        return;
    }
    const char *missing = library_bind(library, (const char *[]){HIP_FUNCTIONS(NAME_FUNCTION) NULL}, &hip);
    if (!missing) missing = hip_runtime_bind(library);
    if (!missing) missing = library_bind(library, (const char *[]){"hipGetErrorString", NULL}, &error_string);
    if (missing)
        snprintf(runtime_trouble, sizeof runtime_trouble, "the HIP runtime lacks %s; update ROCm to 6.0 or later",
                 missing);
}

static kiln_status start_runtime(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_runtime);
    return *runtime_trouble ? failure(KILN_NO_DEVICE, "%s", runtime_trouble) : KILN_OK;
}

bool hip_is_the_programs(int *index) {
    if (loaded_by_kiln || !rocm_is_loaded() || start_runtime()) return false;
    return !loaded_by_kiln && !CHECKED(hipGetDevice, index);
}

static kiln_status find_gpu(kiln_device *device, int index) {
    int version = 0, count = 0;
    if (CHECKED(hipRuntimeGetVersion, &version)) version = 0;
    snprintf(device->driver, sizeof device->driver, "HIP runtime %d.%d.%d", version / 10000000, version / 100000 % 100,
             version % 100000);
    int code = hip.hipGetDeviceCount(&count);
    kiln_status status = checked(code, "hipGetDeviceCount");
    if (code == HIP_NO_DEVICE || (!code && !count))
        return failure(KILN_NO_DEVICE, "%s is installed, but finds no AMD GPU", version ? device->driver : "ROCm");
    if (status) return failure(KILN_NO_DEVICE, "the HIP runtime did not start: %s", kiln_last_error());
    if (index >= count) return failure(KILN_NO_DEVICE, "there is no hip:%d; the runtime sees %d GPUs", index, count);
    return KILN_OK;
}

static kiln_status hip_open(kiln_device *device, int index) {
    TRY(start_runtime());
    TRY(find_gpu(device, index));
    hip_state *s = device->state = calloc(1, sizeof *s);
    if (!s) return out_of_memory("a device");
    hip_properties p = {0};
    TRY(CHECKED(hipGetDevicePropertiesR0600, &p, index));
    *s = (hip_state){index, p.reads_pageable_memory};

    snprintf(device->name, sizeof device->name, "hip:%d", index);
    snprintf(device->model, sizeof device->model, "%.127s", *p.name ? p.name : "AMD GPU");
    device->memory_bytes = p.memory_bytes;
    device->units = (int)max_of(p.units, 1);
    hiprtc_attach(device, p.architecture, p.clock_khz > 0 ? 1e3 * p.clock_khz : 2e9);
    if (p.wave != device->gpu.wave || p.shared_bytes < (size_t)device->gpu.shared_bytes)
        return failure(
            KILN_UNSUPPORTED,
            "%s has waves of %d lanes and %zu bytes of shared memory, and kiln's code for %s needs %d and %d",
            device->model, p.wave, p.shared_bytes, device->isa, device->gpu.wave, device->gpu.shared_bytes);
    /* The clock is a half of HBM's rate or less, and an eighth of GDDR's or less, which never has so wide a bus. */
    device->gpu.memory_rate = 0.85e3 * (p.bus_bits > 512 ? 2 : 8) * p.memory_khz * p.bus_bits / 8;
    if (device->gpu.memory_rate <= 0) device->gpu.memory_rate = 100e9;
    return matrix_check(device);
}

static void hip_close(kiln_device *device) { free(device->state); }

/* ---- Memory and time ---- */

static kiln_status hip_alloc(kiln_device *device, size_t bytes, void **memory) {
    kiln_status status = HIP(hipMalloc, memory, bytes);
    return status ? failure(status, "%s gave no %zu bytes: %s", device->name, bytes, kiln_last_error()) : KILN_OK;
}

static void hip_free(kiln_device *device, void *memory) { hip_release(device, hip.hipFree, memory); }

static kiln_status hip_copy(kiln_device *device, void *to, const void *from, size_t bytes, void *stream) {
    return HIP(hipMemcpyAsync, to, from, bytes, HIP_COPY_ANY_WAY, stream);
}

static kiln_status hip_synchronize(kiln_device *device, void *stream) { return HIP(hipStreamSynchronize, stream); }

/* A kernel that touches a stray host pointer ends the process. For one, HIP 6 gives an error or an unknown type. */
static bool hip_can_reach(kiln_device *device, const void *memory, void *stream) {
    hip_pointer pointer = {0};
    if (hip.hipPointerGetAttributes(&pointer, memory)) hip.hipGetLastError();
    else if (pointer.memory_type != HIP_MEMORY_UNKNOWN) return true;
    int capturing = 0; /* memory that a graph will allocate does not exist yet */
    (void)HIP(hipStreamIsCapturing, stream, &capturing);
    return capturing || ((const hip_state *)device->state)->reads_host_memory;
}

typedef struct {
    void *stream, *start, *stop;
} stopwatch;

static kiln_status time_on(kiln_device *device, stopwatch *w, timed_work work, void *context, int repeats,
                           double *seconds) {
    TRY(kiln_stream_create(device, KILN_STREAM_INDEPENDENT, 0, &w->stream));
    TRY(kiln_event_create(device, &w->start));
    TRY(kiln_event_create(device, &w->stop));
    TRY(kiln_event_record(device, w->start, w->stream));
    for (int i = 0; i < repeats; i++) TRY(work(context, w->stream));
    TRY(kiln_event_record(device, w->stop, w->stream));
    return kiln_event_seconds(device, w->start, w->stop, seconds);
}

static kiln_status hip_time(kiln_device *device, timed_work work, void *context, int repeats, double *seconds) {
    stopwatch w = {0};
    kiln_status status = time_on(device, &w, work, context, repeats, seconds);
    kiln_event_destroy(device, w.stop);
    kiln_event_destroy(device, w.start);
    kiln_stream_destroy(device, w.stream);
    return status;
}

/* ---- Kernels ---- */

static void release(kiln_device *device, module *m) {
    if (m->handle) hip_release(device, hip.hipModuleUnload, m->handle);
    text_free(&m->code);
    free(m);
}

static kiln_status hip_load(kiln_device *device, const text *binary, kernel *k) {
    module *m = calloc(1, sizeof *m);
    if (!m) return out_of_memory("a kernel");
    text_append(&m->code, binary->chars, binary->length);
    kiln_status status = m->code.failed ? out_of_memory("a kernel") : HIP(hipModuleLoadData, &m->handle, m->code.chars);
    if (!status) status = HIP(hipModuleGetFunction, &k->function, m->handle, k->entry);
    if (status) release(device, m);
    else k->module = m;
    return status;
}

static void hip_unload(kiln_device *device, kernel *k) {
    (void)HIP(hipDeviceSynchronize, ); /* it may still be running */
    release(device, k->module);
}

static kiln_status hip_launch(const kernel *k, launch_shape shape, const void *args, void *stream) {
    const kiln_device *device = k->device;
    if (shape.blocks * shape.threads > UINT32_MAX)
        return failure(KILN_UNSUPPORTED, "%s would need %" PRId64 " threads; HIP's limit is 2^32", k->entry,
                       shape.blocks * shape.threads);
    void *parameters[] = {(void *)args};
    return HIP(hipModuleLaunchKernel, k->function, (unsigned)shape.blocks, 1, 1, (unsigned)shape.threads, 1, 1,
               (unsigned)shape.shared_bytes, stream, parameters, NULL);
}

const backend hip_backend = {.name = "hip",
                             .open = hip_open,
                             .close = hip_close,
                             .alloc = hip_alloc,
                             .free = hip_free,
                             .copy = hip_copy,
                             .synchronize = hip_synchronize,
                             .time = hip_time,
                             .runtime = &hip_runtime,
                             .can_reach = hip_can_reach,
                             .compile = hiprtc_compile,
                             .load = hip_load,
                             .unload = hip_unload,
                             .launch = hip_launch};
