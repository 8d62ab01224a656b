/* What the files of the HIP stand-in share: failing, the devices, and the objects that the program holds. */
#pragma once

#include <hip/hip_runtime_api.h>
#include <kiln/kiln.h>
#include <stdbool.h>

/* ---- error.c ---- */

/* Keeps the error for hipGetLastError, prints the sentence if AMD_LOG_LEVEL asks for errors, and gives the error. */
hipError_t failure(hipError_t error, const char *format, ...) __attribute__((format(printf, 2, 3)));
hipError_t from_kiln(kiln_status status);

#define TRY(call)                                                                                                      \
    do {                                                                                                               \
        hipError_t tried = (call);                                                                                     \
        if (tried) return tried;                                                                                       \
    } while (0)

#define REQUIRE(condition)                                                                                             \
    do {                                                                                                               \
        if (!(condition)) return failure(hipErrorInvalidValue, "%s needs %s", __func__, #condition);                   \
    } while (0)

/* ---- device.c ---- */

typedef struct {
    int id;
    kiln_device *native; /* open for the life of the process */
} hip_device;

hipError_t device_numbered(int id, hip_device *device);
hipError_t device_current(hip_device *device);
hipError_t device_state(hip_device device, kiln_device_info *info, kiln_device_state *state);

/* ---- objects.c ---- */

typedef enum { DEVICE_MEMORY, HOST_MEMORY, STREAM, EVENT } object_kind;

/* Whatever is handed out is noted, so that a stale or foreign one is refused rather than followed. */
typedef struct {
    void *address;
    size_t bytes; /* 1 for a stream or an event */
    object_kind kind;
    hip_device device;
    unsigned flags;
    int priority;
} object;

/* Notes the object and gives its address to the caller. If there is no room for the note, it frees the object. */
hipError_t object_add(object o, void *place);
/* Finds the object that covers an address. */
bool object_at(const void *address, object *found);
/* The address must be the start of an object of this kind. */
hipError_t object_find(const void *address, object_kind kind, object *found);
hipError_t object_destroy(const void *address, object_kind kind);
void objects_destroy_all(int device_id);

/* ---- stream.c ---- */

/* Also takes the current device's default streams. */
hipError_t stream_find(hipStream_t stream, object *found);
