/* Streams, events and pinned memory of an NVIDIA GPU. */
#include "device/cuda.h"
#include "device/cuda_api.h"
#include "device/library.h"
#include "device/runtime.h"

static struct { CUDA_RUNTIME_FUNCTIONS(DECLARE_FUNCTION) } cuda;

const char *cuda_runtime_bind(void *library) {
    return library_bind(library, (const char *[]){CUDA_RUNTIME_FUNCTIONS(NAME_FUNCTION) NULL}, &cuda);
}

/* One call of the driver in the context of `device`. */
#define CUDA(function, ...)                                                                                            \
    (cuda_enter(device) ? KILN_DEVICE_FAILED : cuda_leave(cuda.function(__VA_ARGS__), #function))

static kiln_status query(kiln_device *device, kiln_device_state *state) {
    int count = 0;
    size_t total;
    TRY(CUDA(cuDeviceGetCount, &count));
    state->count = (u32)count;
    TRY(CUDA(cuMemGetInfo_v2, &state->free_bytes, &total));
    return CUDA(cuCtxGetStreamPriorityRange, &state->least_priority, &state->greatest_priority);
}

static kiln_status synchronize(kiln_device *device) { return CUDA(cuCtxSynchronize, ); }

static kiln_status host_alloc(kiln_device *device, size_t bytes, void **memory) {
    return CUDA(cuMemHostAlloc, memory, bytes, HOST_PORTABLE | HOST_MAPPED);
}

static void host_free(kiln_device *device, void *memory) { (void)CUDA(cuMemFreeHost, memory); }

static kiln_status fill(kiln_device *device, void *to, u8 value, size_t bytes, void *stream) {
    return CUDA(cuMemsetD8Async, to, value, bytes, stream);
}

/* Ends a call that asks whether work has finished. */
static kiln_status leave_query(int code, const char *function, int *finished) {
    *finished = !code;
    return cuda_leave(code == ERROR_NOT_READY ? 0 : code, function);
}

/* ---- Streams ---- */

static kiln_status stream_create(kiln_device *device, u32 flags, i32 priority, void **stream) {
    return CUDA(cuStreamCreateWithPriority, stream, flags & KILN_STREAM_INDEPENDENT ? STREAM_NON_BLOCKING : 0,
                priority);
}

static void stream_destroy(kiln_device *device, void *stream) { (void)CUDA(cuStreamDestroy_v2, stream); }

static kiln_status stream_query(kiln_device *device, void *stream, int *finished) {
    TRY(cuda_enter(device));
    return leave_query(cuda.cuStreamQuery(stream), "cuStreamQuery", finished);
}

static kiln_status stream_wait(kiln_device *device, void *stream, void *event) {
    return CUDA(cuStreamWaitEvent, stream, event, 0);
}

static kiln_status stream_call(kiln_device *device, void *stream, void (*function)(void *), void *context) {
    return CUDA(cuLaunchHostFunc, stream, function, context);
}

/* ---- Events ---- */

static kiln_status event_create(kiln_device *device, void **event) { return CUDA(cuEventCreate, event, 0); }
static void event_destroy(kiln_device *device, void *event) { (void)CUDA(cuEventDestroy_v2, event); }
static kiln_status event_synchronize(kiln_device *device, void *event) { return CUDA(cuEventSynchronize, event); }

static kiln_status event_record(kiln_device *device, void *event, void *stream) {
    return CUDA(cuEventRecord, event, stream);
}

static kiln_status event_query(kiln_device *device, void *event, int *finished) {
    TRY(cuda_enter(device));
    return leave_query(cuda.cuEventQuery(event), "cuEventQuery", finished);
}

static kiln_status event_seconds(kiln_device *device, void *start, void *stop, double *seconds) {
    float milliseconds = 0;
    TRY(cuda_enter(device));
    int code = cuda.cuEventElapsedTime(&milliseconds, start, stop);
    kiln_status status = cuda_leave(code, "cuEventElapsedTime");
    if (code == ERROR_INVALID_HANDLE) return bad_argument("kiln_event_seconds: an event has not been recorded");
    if (!status) *seconds = milliseconds * 1e-3;
    return status;
}

const runtime cuda_runtime = {.query = query,
                              .synchronize = synchronize,
                              .host_alloc = host_alloc,
                              .host_free = host_free,
                              .fill = fill,
                              .stream_create = stream_create,
                              .stream_destroy = stream_destroy,
                              .stream_query = stream_query,
                              .stream_wait = stream_wait,
                              .stream_call = stream_call,
                              .event_create = event_create,
                              .event_destroy = event_destroy,
                              .event_record = event_record,
                              .event_query = event_query,
                              .event_synchronize = event_synchronize,
                              .event_seconds = event_seconds};
