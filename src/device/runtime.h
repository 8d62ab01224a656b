/* The part of a back end that serves kiln/runtime.h, whose calls have checked the arguments. */
#pragma once

#include "core/device.h"
#include <kiln/runtime.h>

struct runtime {
    kiln_status (*query)(kiln_device *device, kiln_device_state *state);
    kiln_status (*synchronize)(kiln_device *device);
    kiln_status (*host_alloc)(kiln_device *device, size_t bytes, void **memory);
    void (*host_free)(kiln_device *device, void *memory);
    kiln_status (*fill)(kiln_device *device, void *to, u8 value, size_t bytes, void *stream);

    kiln_status (*stream_create)(kiln_device *device, u32 flags, i32 priority, void **stream);
    void (*stream_destroy)(kiln_device *device, void *stream);
    kiln_status (*stream_query)(kiln_device *device, void *stream, int *finished);
    kiln_status (*stream_wait)(kiln_device *device, void *stream, void *event);
    kiln_status (*stream_call)(kiln_device *device, void *stream, void (*function)(void *), void *context);

    kiln_status (*event_create)(kiln_device *device, void **event);
    void (*event_destroy)(kiln_device *device, void *event);
    kiln_status (*event_record)(kiln_device *device, void *event, void *stream);
    kiln_status (*event_query)(kiln_device *device, void *event, int *finished);
    kiln_status (*event_synchronize)(kiln_device *device, void *event);
    kiln_status (*event_seconds)(kiln_device *device, void *start, void *stop, double *seconds);

    const struct driver *driver; /* a GPU's: the vendor's functions that serve all of these */
};

extern const runtime cpu_runtime, cuda_runtime, hip_runtime;
