/* Streams and events. Each is kiln's own, so libMIOpen can pass a stream on as it is. */
#include "stand_in.h"

#include <stdlib.h>

/* The numbers up to hipStreamPerThread stand for the same default streams in CUDA. */
hipError_t stream_find(hipStream_t stream, object *found) {
    if ((uintptr_t)stream > (uintptr_t)hipStreamPerThread) return object_find(stream, STREAM, found);
    *found = (object){.address = stream, .kind = STREAM};
    return device_current(&found->device);
}

/* ---- Streams ---- */

hipError_t hipDeviceGetStreamPriorityRange(int *leastPriority, int *greatestPriority) {
    hip_device device;
    kiln_device_info info;
    kiln_device_state state;
    TRY(device_current(&device));
    TRY(device_state(device, &info, &state));
    if (leastPriority) *leastPriority = state.least_priority;
    if (greatestPriority) *greatestPriority = state.greatest_priority;
    return hipSuccess;
}

hipError_t hipStreamCreateWithPriority(hipStream_t *stream, unsigned flags, int priority) {
    REQUIRE(stream && flags <= hipStreamNonBlocking);
    int least, greatest;
    TRY(hipDeviceGetStreamPriorityRange(&least, &greatest));
    object s = {.bytes = 1,
                .kind = STREAM,
                .flags = flags,
                .priority = priority > least      ? least
                            : priority < greatest ? greatest
                                                  : priority};
    TRY(device_current(&s.device));
    TRY(from_kiln(kiln_stream_create(s.device.native, flags ? KILN_STREAM_INDEPENDENT : 0, s.priority, &s.address)));
    return object_add(s, stream);
}

hipError_t hipStreamCreateWithFlags(hipStream_t *stream, unsigned flags) {
    return hipStreamCreateWithPriority(stream, flags, 0);
}

hipError_t hipStreamCreate(hipStream_t *stream) { return hipStreamCreateWithFlags(stream, hipStreamDefault); }
hipError_t hipStreamDestroy(hipStream_t stream) { return object_destroy(stream, STREAM); }

hipError_t hipStreamSynchronize(hipStream_t stream) {
    object s;
    TRY(stream_find(stream, &s));
    return from_kiln(kiln_synchronize(s.device.native, s.address));
}

hipError_t hipStreamQuery(hipStream_t stream) {
    object s;
    int finished;
    TRY(stream_find(stream, &s));
    TRY(from_kiln(kiln_stream_query(s.device.native, s.address, &finished)));
    return finished ? hipSuccess : hipErrorNotReady;
}

hipError_t hipStreamWaitEvent(hipStream_t stream, hipEvent_t event, unsigned flags) {
    object s, e;
    REQUIRE(flags == 0);
    TRY(stream_find(stream, &s));
    TRY(object_find(event, EVENT, &e));
    return from_kiln(kiln_stream_wait(s.device.native, s.address, e.address));
}

typedef struct {
    hipStreamCallback_t callback;
    hipStream_t stream;
    void *data;
} queued_call;

static void call_back(void *context) {
    queued_call call = *(queued_call *)context;
    free(context);
    call.callback(call.stream, hipSuccess, call.data);
}

hipError_t hipStreamAddCallback(hipStream_t stream, hipStreamCallback_t callback, void *userData, unsigned flags) {
    object s;
    REQUIRE(callback && flags == 0);
    TRY(stream_find(stream, &s));
    queued_call *call = malloc(sizeof *call);
    if (!call) return failure(hipErrorOutOfMemory, "out of host memory for a callback");
    *call = (queued_call){callback, stream, userData};
    kiln_status status = kiln_stream_call(s.device.native, s.address, call_back, call);
    if (status) free(call);
    return from_kiln(status);
}

hipError_t hipStreamGetDevice(hipStream_t stream, int *device) {
    object s;
    REQUIRE(device);
    TRY(stream_find(stream, &s));
    *device = s.device.id;
    return hipSuccess;
}

hipError_t hipStreamGetFlags(hipStream_t stream, unsigned *flags) {
    object s;
    REQUIRE(flags);
    TRY(stream_find(stream, &s));
    *flags = s.flags;
    return hipSuccess;
}

hipError_t hipStreamGetPriority(hipStream_t stream, int *priority) {
    object s;
    REQUIRE(priority);
    TRY(stream_find(stream, &s));
    *priority = s.priority;
    return hipSuccess;
}

/* ---- Events ---- */

hipError_t hipEventCreateWithFlags(hipEvent_t *event, unsigned flags) {
    REQUIRE(event);
    object e = {.bytes = 1, .kind = EVENT, .flags = flags};
    TRY(device_current(&e.device));
    TRY(from_kiln(kiln_event_create(e.device.native, &e.address)));
    return object_add(e, event);
}

hipError_t hipEventCreate(hipEvent_t *event) { return hipEventCreateWithFlags(event, hipEventDefault); }
hipError_t hipEventDestroy(hipEvent_t event) { return object_destroy(event, EVENT); }

hipError_t hipEventRecord(hipEvent_t event, hipStream_t stream) {
    object e, s;
    TRY(object_find(event, EVENT, &e));
    TRY(stream_find(stream, &s));
    if (e.device.id != s.device.id)
        return failure(hipErrorInvalidHandle, "the event is of device %d, and the stream of device %d", e.device.id,
                       s.device.id);
    return from_kiln(kiln_event_record(e.device.native, e.address, s.address));
}

hipError_t hipEventQuery(hipEvent_t event) {
    object e;
    int finished;
    TRY(object_find(event, EVENT, &e));
    TRY(from_kiln(kiln_event_query(e.device.native, e.address, &finished)));
    return finished ? hipSuccess : hipErrorNotReady;
}

hipError_t hipEventSynchronize(hipEvent_t event) {
    object e;
    TRY(object_find(event, EVENT, &e));
    return from_kiln(kiln_event_synchronize(e.device.native, e.address));
}

hipError_t hipEventElapsedTime(float *ms, hipEvent_t start, hipEvent_t stop) {
    object first, last;
    double seconds;
    REQUIRE(ms);
    TRY(object_find(start, EVENT, &first));
    TRY(object_find(stop, EVENT, &last));
    if ((first.flags | last.flags) & hipEventDisableTiming)
        return failure(hipErrorInvalidHandle, "an event was made with hipEventDisableTiming");
    TRY(hipEventQuery(start));
    TRY(hipEventQuery(stop));
    kiln_status status = kiln_event_seconds(first.device.native, start, stop, &seconds);
    if (status == KILN_BAD_ARGUMENT) return failure(hipErrorInvalidHandle, "%s", kiln_last_error());
    if (!status) *ms = (float)(seconds * 1e3);
    return from_kiln(status);
}
