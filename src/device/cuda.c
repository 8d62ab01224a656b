/* NVIDIA GPUs through the driver API, which is loaded when the first one is opened. kiln works in a device's primary
 * context, the one that the CUDA runtime and PyTorch use, and leaves each thread's current context as it found it. */
#include "device/cuda.h"
#include "device/backends.h"
#include "device/cuda_api.h"
#include "device/cuda_remedy.h"
#include "device/library.h"
#include "device/nvrtc.h"
#include "device/runtime.h"

#include <stdio.h>
#include <stdlib.h>

enum { OLDEST_CAPABILITY = 75, DRIVER_CAPTURES_EARLY_LAUNCHES = 12030 };

static struct { CUDA_FUNCTIONS(DECLARE_FUNCTION) } cuda;
static char driver_trouble[512]; /* empty if it loaded and started */

typedef struct {
    int handle;
    void *context;
    bool reads_host_memory, launches_early;
} cuda_state;

static const char *error_text(int code) {
    const char *said = NULL;
    cuda.cuGetErrorString(code, &said);
    return said ? said : "unknown error";
}

static kiln_status checked(int code, const char *function) {
    if (!code) return KILN_OK;
    return failure(code == ERROR_OUT_OF_MEMORY ? KILN_OUT_OF_MEMORY : KILN_DEVICE_FAILED, "%s: %s (CUDA error %d)%s",
                   function, error_text(code), code, cuda_remedy(code));
}

#define CUDA(function, ...) checked(cuda.function(__VA_ARGS__), #function)

static kiln_status enter(const kiln_device *device) {
    return CUDA(cuCtxPushCurrent_v2, ((const cuda_state *)device->state)->context);
}

static kiln_status leave(kiln_status status) {
    void *context;
    cuda.cuCtxPopCurrent_v2(&context);
    return status;
}

kiln_status cuda_enter(const kiln_device *device) { return enter(device); }
kiln_status cuda_leave(int code, const char *function) { return leave(checked(code, function)); }

static void load_driver(void) {
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    if (!library) {
        snprintf(driver_trouble, sizeof driver_trouble, "the NVIDIA driver is not installed (%s)", dlerror());
        return;
    }
    const char *missing = library_bind(library, (const char *[]){CUDA_FUNCTIONS(NAME_FUNCTION) NULL}, &cuda);
    if (!missing) missing = cuda_runtime_bind(library);
    int code = missing ? 0 : cuda.cuInit(0);
    if (missing)
        snprintf(driver_trouble, sizeof driver_trouble, "the NVIDIA driver lacks %s; update it to 525 or later",
                 missing);
    if (code)
        snprintf(driver_trouble, sizeof driver_trouble, "the NVIDIA driver did not start: %s (CUDA error %d)%s",
                 error_text(code), code, cuda_remedy(code));
}

static int attribute(const cuda_state *s, int which) {
    int value = 0;
    cuda.cuDeviceGetAttribute(&value, which, s->handle);
    return value;
}

static void describe_speed(kiln_device *device, const cuda_state *s) {
    double cycles = 1e3 * attribute(s, DEVICE_CLOCK_KHZ) * device->units;
    int capability = device->gpu.capability;
    device->gpu.vector_flops = cycles * (capability <= 80 ? 128 : 256);
    /* What mma.sync reaches for each multiprocessor and cycle: data-centre parts end in 0. */
    double matrix = capability == 80 ? 1700 : capability == 90 || capability == 100 ? 2200 : 512;
    device->gpu.matrix_flops = device->gpu.matrix_unit ? cycles * matrix : device->gpu.vector_flops / 2;
    device->gpu.memory_rate = 0.85 * 2e3 * attribute(s, DEVICE_MEMORY_KHZ) * attribute(s, DEVICE_BUS_BITS) / 8;
    if (device->gpu.memory_rate <= 0) device->gpu.memory_rate = 200e9; /* integrated parts report none */
}

static kiln_status cuda_open(kiln_device *device, int index) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_driver);
    if (*driver_trouble) return failure(KILN_NO_DEVICE, "%s", driver_trouble);
    int count = 0;
    TRY(CUDA(cuDeviceGetCount, &count));
    if (index >= count) return failure(KILN_NO_DEVICE, "there is no cuda:%d; the driver sees %d GPUs", index, count);

    cuda_state *s = device->state = calloc(1, sizeof *s);
    if (!s) return out_of_memory("a device");
    size_t memory_bytes;
    TRY(CUDA(cuDeviceGet, &s->handle, index));
    TRY(CUDA(cuDeviceGetName, device->model, sizeof device->model, s->handle));
    TRY(CUDA(cuDeviceTotalMem_v2, &memory_bytes, s->handle));
    int capability = 10 * attribute(s, DEVICE_MAJOR) + attribute(s, DEVICE_MINOR);
    if (capability < OLDEST_CAPABILITY)
        return failure(KILN_UNSUPPORTED, "%s has compute capability %d.%d, and kiln needs 7.5 or later", device->model,
                       capability / 10, capability % 10);
    snprintf(device->name, sizeof device->name, "cuda:%d", index);
    nvrtc_attach(device, capability);
    device->memory_bytes = memory_bytes;
    device->units = attribute(s, DEVICE_MULTIPROCESSORS);
    device->gpu.shared_bytes = attribute(s, DEVICE_SHARED_BYTES);
    if (device->units < 100) device->gpu.cluster = (int)min_of(device->gpu.cluster, 8); /* a slice of a GPU */
    device->gpu.cooperative = attribute(s, DEVICE_COOPERATIVE_LAUNCH);
    describe_speed(device, s);
    s->reads_host_memory = attribute(s, DEVICE_READS_PAGEABLE_MEMORY);
    int driver = 0;
    TRY(CUDA(cuDriverGetVersion, &driver));
    snprintf(device->driver, sizeof device->driver, "CUDA driver %d.%d", driver / 1000, driver / 10 % 100);
    s->launches_early = capability >= 90 && driver >= DRIVER_CAPTURES_EARLY_LAUNCHES;
    return CUDA(cuDevicePrimaryCtxRetain, &s->context, s->handle);
}

static void cuda_close(kiln_device *device) {
    cuda_state *s = device->state;
    if (s && s->context) cuda.cuDevicePrimaryCtxRelease_v2(s->handle);
    free(s);
}

static kiln_status cuda_alloc(kiln_device *device, size_t bytes, void **memory) {
    TRY(enter(device));
    kiln_status status = leave(CUDA(cuMemAlloc_v2, memory, bytes));
    return status ? failure(status, "%s gave no %zu bytes: %s", device->name, bytes, kiln_last_error()) : KILN_OK;
}

static void cuda_free(kiln_device *device, void *memory) {
    if (enter(device)) return;
    cuda.cuMemFree_v2(memory);
    leave(KILN_OK);
}

static kiln_status cuda_copy(kiln_device *device, void *to, const void *from, size_t bytes, void *stream) {
    TRY(enter(device));
    return leave(CUDA(cuMemcpyAsync, to, from, bytes, stream));
}

static kiln_status cuda_synchronize(kiln_device *device, void *stream) {
    TRY(enter(device));
    return leave(CUDA(cuStreamSynchronize, stream));
}

typedef struct {
    void *stream, *start, *stop, *graph, *replay;
} stopwatch;

static kiln_status queue_timed(const stopwatch *w, timed_work work, void *context, int repeats) {
    TRY(CUDA(cuEventRecordWithFlags, w->start, w->stream, EVENT_RECORD_IN_GRAPH));
    for (int i = 0; i < repeats; i++) TRY(work(context, w->stream));
    return CUDA(cuEventRecordWithFlags, w->stop, w->stream, EVENT_RECORD_IN_GRAPH);
}

/* The work is replayed from a graph, so that a short kernel is not timed at the pace at which the host can launch. */
static kiln_status time_replay(stopwatch *w, timed_work work, void *context, int repeats, double *seconds) {
    TRY(CUDA(cuStreamCreate, &w->stream, STREAM_NON_BLOCKING));
    TRY(CUDA(cuEventCreate, &w->start, 0));
    TRY(CUDA(cuEventCreate, &w->stop, 0));
    TRY(CUDA(cuStreamBeginCapture_v2, w->stream, CAPTURE_THREAD_LOCAL));
    kiln_status queued = queue_timed(w, work, context, repeats);
    int ended = cuda.cuStreamEndCapture(w->stream, &w->graph);
    TRY(queued);
    TRY(checked(ended, "cuStreamEndCapture"));
    TRY(CUDA(cuGraphInstantiateWithFlags, &w->replay, w->graph, 0));
    TRY(CUDA(cuGraphLaunch, w->replay, w->stream));
    TRY(CUDA(cuStreamSynchronize, w->stream));
    float milliseconds = 0;
    TRY(CUDA(cuEventElapsedTime, &milliseconds, w->start, w->stop));
    *seconds = milliseconds * 1e-3;
    return KILN_OK;
}

static kiln_status cuda_time(kiln_device *device, timed_work work, void *context, int repeats, double *seconds) {
    TRY(enter(device));
    stopwatch w = {0};
    kiln_status status = time_replay(&w, work, context, repeats, seconds);
    if (w.replay) cuda.cuGraphExecDestroy(w.replay);
    if (w.graph) cuda.cuGraphDestroy(w.graph);
    if (w.stop) cuda.cuEventDestroy_v2(w.stop);
    if (w.start) cuda.cuEventDestroy_v2(w.start);
    if (w.stream) cuda.cuStreamDestroy_v2(w.stream);
    return leave(status);
}

/* A kernel that touches a stray host pointer ruins the whole context, so it is worth a look-up to refuse one. */
static bool cuda_can_reach(kiln_device *device, const void *memory, void *stream) {
    unsigned type = 0;
    if (!cuda.cuPointerGetAttribute(&type, POINTER_MEMORY_TYPE, memory)) return true;
    if (enter(device)) return true;
    int capturing = 0; /* memory that a graph will allocate does not exist yet */
    cuda.cuStreamIsCapturing(stream, &capturing);
    bool known = !cuda.cuPointerGetAttribute(&type, POINTER_MEMORY_TYPE, memory);
    leave(KILN_OK);
    return known || capturing || ((const cuda_state *)device->state)->reads_host_memory;
}

static kiln_status cuda_load(kiln_device *device, const text *binary, kernel *k) {
    TRY(enter(device));
    kiln_status status = CUDA(cuModuleLoadData, &k->module, binary->chars);
    if (status)
        return leave(failure(status, "%s; the driver must be as new as %s", kiln_last_error(), device->compiler));
    status = CUDA(cuModuleGetFunction, &k->function, k->module, k->entry);
    if (!status) status = CUDA(cuFuncSetAttribute, k->function, FUNCTION_SHARED_BYTES, device->gpu.shared_bytes);
    if (!status && device->gpu.cluster > 8) status = CUDA(cuFuncSetAttribute, k->function, FUNCTION_LARGE_CLUSTERS, 1);
    if (status) cuda.cuModuleUnload(k->module);
    return leave(status);
}

static void cuda_unload(kiln_device *device, kernel *k) {
    if (enter(device)) return;
    cuda.cuCtxSynchronize(); /* it may still be running */
    cuda.cuModuleUnload(k->module);
    leave(KILN_OK);
}

static launch_config config_of(launch_shape shape, void *stream, launch_attribute attributes[2]) {
    unsigned count = 0;
    if (shape.cluster > 1) attributes[count++] = (launch_attribute){LAUNCH_CLUSTER, {(unsigned)shape.cluster, 1, 1}};
    if (shape.cooperative) attributes[count++] = (launch_attribute){LAUNCH_COOPERATIVE, {1}};
    return (launch_config){{(unsigned)shape.blocks, 1, 1},
                           {(unsigned)shape.threads, 1, 1},
                           (unsigned)shape.shared_bytes,
                           stream,
                           attributes,
                           count};
}

static kiln_status cuda_launch(const kernel *k, launch_shape shape, const void *args, void *stream) {
    launch_attribute attributes[3];
    launch_config config = config_of(shape, stream, attributes);
    if (shape.early && ((const cuda_state *)k->device->state)->launches_early)
        attributes[config.attribute_count++] = (launch_attribute){LAUNCH_EARLY, {1}};
    TRY(enter(k->device));
    return leave(CUDA(cuLaunchKernelEx, &config, k->function, &args, NULL));
}

static kiln_status cuda_count_resident(const kernel *k, launch_shape shape, i64 *blocks) {
    launch_attribute attributes[2];
    launch_config config = config_of(shape, NULL, attributes);
    int count = 0;
    TRY(enter(k->device));
    kiln_status status = shape.cluster > 1 ? CUDA(cuOccupancyMaxActiveClusters, &count, k->function, &config)
                                           : CUDA(cuOccupancyMaxActiveBlocksPerMultiprocessor, &count, k->function,
                                                  shape.threads, config.shared_bytes);
    *blocks = (i64)count * (shape.cluster > 1 ? shape.cluster : attribute(k->device->state, DEVICE_MULTIPROCESSORS));
    return leave(status);
}

static kiln_status cuda_map_tensor(kiln_device *device, const kiln_tensor *t, const void *data, int rows, void *map) {
    u64 sizes[4], strides[3];
    for (int i = 0; i < 4; i++) sizes[i] = (u64)t->shape[3 - i];
    for (int i = 0; i < 3; i++) strides[i] = t->shape[2 - i] == 1 ? 16 : 2 * (u64)t->stride[2 - i];
    const u32 box[4] = {64, (u32)rows, 1, 1}, steps[4] = {1, 1, 1, 1};
    TRY(enter(device));
    return leave(CUDA(cuTensorMapEncodeTiled, map, MAP_16_BITS, 4, data, sizes, strides, box, steps, 0, MAP_SWIZZLE_128,
                      MAP_PREFETCH_128, 0));
}

static kiln_status cuda_map_boxes(kiln_device *device, const boxed_tensor *t, const void *data, void *map) {
    TRY(enter(device));
    return leave(CUDA(cuTensorMapEncodeTiled, map, MAP_16_BITS, COUNT(t->size), data, t->size, t->stride + 1, t->box,
                      t->step, 0, MAP_SWIZZLE_128, MAP_PREFETCH_128, 0));
}

const backend cuda_backend = {.name = "cuda",
                              .open = cuda_open,
                              .close = cuda_close,
                              .alloc = cuda_alloc,
                              .free = cuda_free,
                              .copy = cuda_copy,
                              .synchronize = cuda_synchronize,
                              .time = cuda_time,
                              .runtime = &cuda_runtime,
                              .can_reach = cuda_can_reach,
                              .compile = nvrtc_compile,
                              .load = cuda_load,
                              .unload = cuda_unload,
                              .launch = cuda_launch,
                              .count_resident = cuda_count_resident,
                              .map_tensor = cuda_map_tensor,
                              .map_boxes = cuda_map_boxes};
