/* Streams, events and pinned memory of an NVIDIA or an AMD GPU. */
#include "device/cuda.h"
#include "device/cuda_api.h"
#include "device/hip.h"
#include "device/library.h"
#include "device/runtime.h"

#define SLOT(field) (offsetof(driver_functions, field) / sizeof(void *))
#define NAME_SLOT(name, field) [SLOT(field)] = #name,

struct driver {
    kiln_status (*enter)(const kiln_device *device);
    kiln_status (*leave)(int code, const char *function);
    void (*release)(const kiln_device *device, int (*destroy)(void *), void *object);
    const char *names[sizeof(driver_functions) / sizeof(void *) + 1];
    driver_functions functions;
};

static void cuda_release(const kiln_device *device, int (*destroy)(void *), void *object) {
    if (!cuda_enter(device)) cuda_leave(destroy(object), "releasing an object");
}

static struct driver cuda_driver = {cuda_enter, cuda_leave, cuda_release, {CUDA_RUNTIME_FUNCTIONS(NAME_SLOT)}};
static struct driver hip_driver = {hip_enter, hip_leave, hip_release, {HIP_RUNTIME_FUNCTIONS(NAME_SLOT)}};

const char *cuda_runtime_bind(void *library) {
    return library_bind(library, cuda_driver.names, &cuda_driver.functions);
}
const char *hip_runtime_bind(void *library) { return library_bind(library, hip_driver.names, &hip_driver.functions); }

#define DRIVER (device->backend->runtime->driver)
/* One call of the vendor's with `device` current. */
#define CALL(field, ...)                                                                                               \
    (DRIVER->enter(device) ? KILN_DEVICE_FAILED                                                                        \
                           : DRIVER->leave(DRIVER->functions.field(__VA_ARGS__), DRIVER->names[SLOT(field)]))
#define RELEASE(field, object) DRIVER->release(device, DRIVER->functions.field, object)

static kiln_status query(kiln_device *device, kiln_device_state *state) {
    int count = 0;
    size_t total;
    TRY(CALL(count, &count));
    state->count = (u32)count;
    TRY(CALL(memory_left, &state->free_bytes, &total));
    return CALL(priorities, &state->least_priority, &state->greatest_priority);
}

static kiln_status synchronize(kiln_device *device) { return CALL(synchronize, ); }

static kiln_status host_alloc(kiln_device *device, size_t bytes, void **memory) {
    return CALL(host_alloc, memory, bytes, HOST_PORTABLE | HOST_MAPPED);
}

static void host_free(kiln_device *device, void *memory) { RELEASE(host_free, memory); }

static kiln_status fill(kiln_device *device, void *to, u8 value, size_t bytes, void *stream) {
    return CALL(fill, to, value, bytes, stream);
}

static kiln_status ask_if_finished(kiln_device *device, int (*ask)(void *), const char *name, void *object,
                                   int *finished) {
    TRY(DRIVER->enter(device));
    int code = ask(object);
    *finished = !code;
    if (code == ERROR_NOT_READY && DRIVER == &hip_driver) hip.hipGetLastError(); /* HIP keeps even this as an error */
    return DRIVER->leave(code == ERROR_NOT_READY ? 0 : code, name);
}

/* ---- Streams ---- */

static kiln_status stream_create(kiln_device *device, u32 flags, i32 priority, void **stream) {
    return CALL(stream_create, stream, flags & KILN_STREAM_INDEPENDENT ? STREAM_NON_BLOCKING : 0, priority);
}

static void stream_destroy(kiln_device *device, void *stream) { RELEASE(stream_destroy, stream); }

static kiln_status stream_query(kiln_device *device, void *stream, int *finished) {
    return ask_if_finished(device, DRIVER->functions.stream_query, DRIVER->names[SLOT(stream_query)], stream, finished);
}

static kiln_status stream_wait(kiln_device *device, void *stream, void *event) {
    return CALL(stream_wait, stream, event, 0);
}

static kiln_status stream_call(kiln_device *device, void *stream, void (*function)(void *), void *context) {
    return CALL(stream_call, stream, function, context);
}

/* ---- Events ---- */

static kiln_status event_create(kiln_device *device, void **event) { return CALL(event_create, event, 0); }
static void event_destroy(kiln_device *device, void *event) { RELEASE(event_destroy, event); }
static kiln_status event_synchronize(kiln_device *device, void *event) { return CALL(event_synchronize, event); }

static kiln_status event_record(kiln_device *device, void *event, void *stream) {
    return CALL(event_record, event, stream);
}

static kiln_status event_query(kiln_device *device, void *event, int *finished) {
    return ask_if_finished(device, DRIVER->functions.event_query, DRIVER->names[SLOT(event_query)], event, finished);
}

static kiln_status event_seconds(kiln_device *device, void *start, void *stop, double *seconds) {
    float milliseconds = 0;
    TRY(DRIVER->enter(device));
    int code = DRIVER->functions.event_milliseconds(&milliseconds, start, stop);
    kiln_status status = DRIVER->leave(code, DRIVER->names[SLOT(event_milliseconds)]);
    if (code == ERROR_INVALID_HANDLE) return bad_argument("kiln_event_seconds: an event has not been recorded");
    if (!status) *seconds = milliseconds * 1e-3;
    return status;
}

#define RUNTIME_ON(vendor)                                                                                             \
    {                                                                                                                  \
        query, synchronize, host_alloc, host_free, fill, stream_create, stream_destroy, stream_query, stream_wait,     \
            stream_call, event_create, event_destroy, event_record, event_query, event_synchronize, event_seconds,     \
            &vendor##_driver                                                                                           \
    }
const runtime cuda_runtime = RUNTIME_ON(cuda), hip_runtime = RUNTIME_ON(hip);
