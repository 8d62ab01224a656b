/* Streams and events of a device that works at once. A stream is only an address of its own, and an event is a time. */
#include "device/runtime.h"

#include <math.h>
#include <omp.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static kiln_status query(kiln_device *device, kiln_device_state *state) {
    (void)device;
    state->count = 1;
    state->free_bytes = (u64)sysconf(_SC_AVPHYS_PAGES) * (u64)sysconf(_SC_PAGESIZE);
    return KILN_OK;
}

static kiln_status synchronize(kiln_device *device) {
    (void)device;
    return KILN_OK;
}

static kiln_status fill(kiln_device *device, void *to, u8 value, size_t bytes, void *stream) {
    (void)device, (void)stream;
    memset(to, value, bytes);
    return KILN_OK;
}

static kiln_status stream_create(kiln_device *device, u32 flags, i32 priority, void **stream) {
    (void)flags, (void)priority;
    return kiln_alloc(device, 1, stream);
}

static kiln_status is_finished(kiln_device *device, void *stream_or_event, int *finished) {
    (void)device, (void)stream_or_event;
    *finished = 1;
    return KILN_OK;
}

static kiln_status stream_wait(kiln_device *device, void *stream, void *event) {
    (void)stream, (void)event;
    return synchronize(device);
}

static kiln_status stream_call(kiln_device *device, void *stream, void (*function)(void *), void *context) {
    (void)device, (void)stream;
    function(context);
    return KILN_OK;
}

static kiln_status event_create(kiln_device *device, void **event) {
    TRY(kiln_alloc(device, sizeof(double), event));
    *(double *)*event = NAN;
    return KILN_OK;
}

static kiln_status event_record(kiln_device *device, void *event, void *stream) {
    (void)device, (void)stream;
    *(double *)event = omp_get_wtime();
    return KILN_OK;
}

static kiln_status event_synchronize(kiln_device *device, void *event) {
    (void)event;
    return synchronize(device);
}

static kiln_status event_seconds(kiln_device *device, void *start, void *stop, double *seconds) {
    (void)device;
    double elapsed = *(double *)stop - *(double *)start;
    if (isnan(elapsed)) return bad_argument("kiln_event_seconds: an event has not been recorded");
    *seconds = elapsed;
    return KILN_OK;
}

const runtime cpu_runtime = {.query = query,
                             .synchronize = synchronize,
                             .host_alloc = kiln_alloc,
                             .host_free = kiln_free,
                             .fill = fill,
                             .stream_create = stream_create,
                             .stream_destroy = kiln_free,
                             .stream_query = is_finished,
                             .stream_wait = stream_wait,
                             .stream_call = stream_call,
                             .event_create = event_create,
                             .event_destroy = kiln_free,
                             .event_record = event_record,
                             .event_query = is_finished,
                             .event_synchronize = event_synchronize,
                             .event_seconds = event_seconds};
