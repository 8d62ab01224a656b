/* The calls of kiln/runtime.h: checks, and then the back end's function. */
#include "device/runtime.h"

#define NEED(pointer)                                                                                                  \
    do {                                                                                                               \
        if (!(pointer)) return bad_argument("%s: %s is NULL", __func__, #pointer);                                     \
    } while (0)

static const runtime *runtime_of(const kiln_device *device) { return device->backend->runtime; }

kiln_status kiln_device_query(kiln_device *device, kiln_device_state *state) {
    NEED(device);
    NEED(state);
    kiln_device_state mine = {.wave = (u32)device->gpu.wave, .shared_bytes = (u32)device->gpu.shared_bytes};
    TRY(runtime_of(device)->query(device, &mine));
    return write_sized(state, state->size, &mine, sizeof mine, sizeof mine.size, "state");
}

kiln_status kiln_device_synchronize(kiln_device *device) {
    NEED(device);
    return runtime_of(device)->synchronize(device);
}

/* ---- Memory ---- */

kiln_status kiln_host_alloc(kiln_device *device, size_t bytes, void **memory) {
    NEED(device);
    NEED(memory);
    *memory = NULL;
    return bytes ? runtime_of(device)->host_alloc(device, bytes, memory) : KILN_OK;
}

void kiln_host_free(kiln_device *device, void *memory) {
    if (device && memory) runtime_of(device)->host_free(device, memory);
}

kiln_status kiln_copy_async(kiln_device *device, void *to, const void *from, size_t bytes, void *stream) {
    NEED(device);
    if (!bytes) return KILN_OK;
    NEED(to);
    NEED(from);
    return device->backend->copy(device, to, from, bytes, stream);
}

kiln_status kiln_fill_async(kiln_device *device, void *to, uint8_t value, size_t bytes, void *stream) {
    NEED(device);
    if (!bytes) return KILN_OK;
    NEED(to);
    return runtime_of(device)->fill(device, to, value, bytes, stream);
}

/* ---- Streams ---- */

kiln_status kiln_stream_create(kiln_device *device, uint32_t flags, int32_t priority, void **stream) {
    NEED(device);
    NEED(stream);
    *stream = NULL;
    if (flags & ~(u32)KILN_STREAM_INDEPENDENT) return bad_argument("kiln_stream_create: unknown flags in %#x", flags);
    return runtime_of(device)->stream_create(device, flags, priority, stream);
}

void kiln_stream_destroy(kiln_device *device, void *stream) {
    if (device && stream) runtime_of(device)->stream_destroy(device, stream);
}

kiln_status kiln_stream_query(kiln_device *device, void *stream, int *finished) {
    NEED(device);
    NEED(finished);
    return runtime_of(device)->stream_query(device, stream, finished);
}

kiln_status kiln_stream_wait(kiln_device *device, void *stream, void *event) {
    NEED(device);
    NEED(event);
    return runtime_of(device)->stream_wait(device, stream, event);
}

kiln_status kiln_stream_call(kiln_device *device, void *stream, void (*function)(void *), void *context) {
    NEED(device);
    NEED(function);
    return runtime_of(device)->stream_call(device, stream, function, context);
}

/* ---- Events ---- */

kiln_status kiln_event_create(kiln_device *device, void **event) {
    NEED(device);
    NEED(event);
    *event = NULL;
    return runtime_of(device)->event_create(device, event);
}

void kiln_event_destroy(kiln_device *device, void *event) {
    if (device && event) runtime_of(device)->event_destroy(device, event);
}

kiln_status kiln_event_record(kiln_device *device, void *event, void *stream) {
    NEED(device);
    NEED(event);
    return runtime_of(device)->event_record(device, event, stream);
}

kiln_status kiln_event_query(kiln_device *device, void *event, int *finished) {
    NEED(device);
    NEED(event);
    NEED(finished);
    return runtime_of(device)->event_query(device, event, finished);
}

kiln_status kiln_event_synchronize(kiln_device *device, void *event) {
    NEED(device);
    NEED(event);
    return runtime_of(device)->event_synchronize(device, event);
}

kiln_status kiln_event_seconds(kiln_device *device, void *start, void *stop, double *seconds) {
    NEED(device);
    NEED(start);
    NEED(stop);
    NEED(seconds);
    TRY(kiln_event_synchronize(device, start));
    TRY(kiln_event_synchronize(device, stop));
    return runtime_of(device)->event_seconds(device, start, stop, seconds);
}
