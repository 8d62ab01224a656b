/* Streams, events and pinned memory of an AMD GPU. */
#include "device/hip.h"
#include "device/runtime.h"

static kiln_status query(kiln_device *device, kiln_device_state *state) {
    int count = 0;
    size_t total;
    TRY(HIP(hipGetDeviceCount, &count));
    state->count = (u32)count;
    TRY(HIP(hipMemGetInfo, &state->free_bytes, &total));
    return HIP(hipDeviceGetStreamPriorityRange, &state->least_priority, &state->greatest_priority);
}

static kiln_status synchronize(kiln_device *device) { return HIP(hipDeviceSynchronize, ); }

static kiln_status host_alloc(kiln_device *device, size_t bytes, void **memory) {
    return HIP(hipHostMalloc, memory, bytes, HIP_HOST_PORTABLE | HIP_HOST_MAPPED);
}

static void host_free(kiln_device *device, void *memory) { hip_released(device, hip.hipHostFree(memory)); }

static kiln_status fill(kiln_device *device, void *to, u8 value, size_t bytes, void *stream) {
    return HIP(hipMemsetAsync, to, value, bytes, stream);
}

/* Ends a call that asks whether work has finished. */
static kiln_status leave_query(int code, const char *function, int *finished) {
    *finished = !code;
    if (code == HIP_NOT_READY) hip.hipGetLastError();
    return hip_leave(code == HIP_NOT_READY ? 0 : code, function);
}

/* ---- Streams ---- */

static kiln_status stream_create(kiln_device *device, u32 flags, i32 priority, void **stream) {
    return HIP(hipStreamCreateWithPriority, stream, flags & KILN_STREAM_INDEPENDENT ? HIP_STREAM_NON_BLOCKING : 0,
               priority);
}

static void stream_destroy(kiln_device *device, void *stream) { hip_released(device, hip.hipStreamDestroy(stream)); }

static kiln_status stream_query(kiln_device *device, void *stream, int *finished) {
    TRY(hip_enter(device));
    return leave_query(hip.hipStreamQuery(stream), "hipStreamQuery", finished);
}

static kiln_status stream_wait(kiln_device *device, void *stream, void *event) {
    return HIP(hipStreamWaitEvent, stream, event, 0);
}

static kiln_status stream_call(kiln_device *device, void *stream, void (*function)(void *), void *context) {
    return HIP(hipLaunchHostFunc, stream, function, context);
}

/* ---- Events ---- */

static kiln_status event_create(kiln_device *device, void **event) { return HIP(hipEventCreate, event); }
static void event_destroy(kiln_device *device, void *event) { hip_released(device, hip.hipEventDestroy(event)); }
static kiln_status event_synchronize(kiln_device *device, void *event) { return HIP(hipEventSynchronize, event); }

static kiln_status event_record(kiln_device *device, void *event, void *stream) {
    return HIP(hipEventRecord, event, stream);
}

static kiln_status event_query(kiln_device *device, void *event, int *finished) {
    TRY(hip_enter(device));
    return leave_query(hip.hipEventQuery(event), "hipEventQuery", finished);
}

static kiln_status event_seconds(kiln_device *device, void *start, void *stop, double *seconds) {
    float milliseconds = 0;
    TRY(hip_enter(device));
    int code = hip.hipEventElapsedTime(&milliseconds, start, stop);
    kiln_status status = hip_leave(code, "hipEventElapsedTime");
    if (code == HIP_INVALID_HANDLE) return bad_argument("kiln_event_seconds: an event has not been recorded");
    if (!status) *seconds = milliseconds * 1e-3;
    return status;
}

const runtime hip_runtime = {.query = query,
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
