/* The calls for streams, events and pinned memory, which CUDA's driver and HIP have under different names. */
#pragma once

#include <stddef.h>

/* Handles and device addresses are all passed as pointers. */
typedef struct {
    int (*count)(int *gpus);
    int (*synchronize)(void);
    int (*priorities)(int *least, int *greatest);
    int (*memory_left)(size_t *left, size_t *total);
    int (*host_alloc)(void **memory, size_t bytes, unsigned flags);
    int (*host_free)(void *memory);
    int (*fill)(void *to, unsigned char value, size_t bytes, void *stream);
    int (*stream_create)(void **stream, unsigned flags, int priority);
    int (*stream_destroy)(void *stream);
    int (*stream_query)(void *stream);
    int (*stream_wait)(void *stream, void *event, unsigned flags);
    int (*stream_call)(void *stream, void (*function)(void *), void *context);
    int (*event_create)(void **event, unsigned flags);
    int (*event_destroy)(void *event);
    int (*event_record)(void *event, void *stream);
    int (*event_query)(void *event);
    int (*event_synchronize)(void *event);
    int (*event_milliseconds)(float *elapsed, void *start, void *stop);
} driver_functions;

/* Both vendors give them these numbers. */
enum { ERROR_OUT_OF_MEMORY = 2, ERROR_INVALID_HANDLE = 400, ERROR_NOT_READY = 600 };
enum { HOST_PORTABLE = 1, HOST_MAPPED = 2, STREAM_NON_BLOCKING = 1 };
