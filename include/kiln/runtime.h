/* Streams, events and transfers, for programs that have no GPU runtime of their own.
 *
 * On a GPU streams and events are the vendor's own objects, and either side may use the other's. A CPU does all work
 * before the call that queues it returns, so its streams are always finished and its events only note the time. */
#ifndef KILN_RUNTIME_H
#define KILN_RUNTIME_H

#include <kiln/core.h>

/* ---- Devices ---- */

/* From now on, kiln_device_open(NULL) on this thread opens the device of this name. NULL undoes that. */
KILN_API kiln_status kiln_device_select(const char *name);

typedef struct {
    uint32_t size;
    uint32_t count; /* the machine's devices of this kind, this one included */
    uint64_t free_bytes;
    int32_t least_priority, greatest_priority; /* of streams; a lower number goes first */
    uint32_t wave, shared_bytes;               /* a GPU's lanes that run in step, and a block's shared memory */
} kiln_device_state;

KILN_API kiln_status kiln_device_query(kiln_device *device, kiln_device_state *state);
/* Waits for the work of all streams. */
KILN_API kiln_status kiln_device_synchronize(kiln_device *device);

/* ---- Memory ---- */

/* Host memory that the device can read and write at the same address. Zero bytes give NULL. */
KILN_API kiln_status kiln_host_alloc(kiln_device *device, size_t bytes, void **memory);
/* Accepts NULL. */
KILN_API void kiln_host_free(kiln_device *device, void *memory);

/* Queues a copy in any direction. A source in ordinary host memory has been read when the call returns. */
KILN_API kiln_status kiln_copy_async(kiln_device *device, void *to, const void *from, size_t bytes, void *stream);
/* Queues the setting of each byte. */
KILN_API kiln_status kiln_fill_async(kiln_device *device, void *to, uint8_t value, size_t bytes, void *stream);

/* ---- Streams ---- */

typedef enum {
    KILN_STREAM_INDEPENDENT = 1 << 0, /* its work and the default stream's do not wait for each other */
} kiln_stream_flags;

/* A priority outside the device's range counts as the nearest one inside. 0 is the usual one. */
KILN_API kiln_status kiln_stream_create(kiln_device *device, uint32_t flags, int32_t priority, void **stream);
/* Accepts NULL. Queued work still runs. */
KILN_API void kiln_stream_destroy(kiln_device *device, void *stream);
/* Gives 1 if all queued work has finished, and otherwise 0. */
KILN_API kiln_status kiln_stream_query(kiln_device *device, void *stream, int *finished);
/* Later work on the stream waits for the event's latest recording. */
KILN_API kiln_status kiln_stream_wait(kiln_device *device, void *stream, void *event);
/* Queues a function of the host. It may run on another thread, and must not use the device. */
KILN_API kiln_status kiln_stream_call(kiln_device *device, void *stream, void (*function)(void *context),
                                      void *context);

/* ---- Events ---- */

KILN_API kiln_status kiln_event_create(kiln_device *device, void **event);
/* Accepts NULL. */
KILN_API void kiln_event_destroy(kiln_device *device, void *event);
/* Marks the end of the work queued on the stream so far. */
KILN_API kiln_status kiln_event_record(kiln_device *device, void *event, void *stream);
/* Gives 1 if the marked work has finished or none was marked, and otherwise 0. */
KILN_API kiln_status kiln_event_query(kiln_device *device, void *event, int *finished);
KILN_API kiln_status kiln_event_synchronize(kiln_device *device, void *event);
/* Waits for two recorded events, and gives the time from the first to the second. */
KILN_API kiln_status kiln_event_seconds(kiln_device *device, void *start, void *stop, double *seconds);

#endif
