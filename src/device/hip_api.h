/* The part of HIP 6 and 7 that kiln calls, declared here so that it builds without ROCm.
 * tests/headers/hip.cpp holds it to the real headers. */
#pragma once

#include "core/base.h"
#include "device/driver_api.h"

/* hipDeviceProp_tR0600. */
typedef struct {
    char name[256], unused_0[32];
    size_t memory_bytes, shared_bytes;
    int unused_1, wave, unused_2[9], clock_khz, unused_3[9], units, unused_4[54];
    int memory_khz, bus_bits, unused_5[14], reads_pageable_memory, unused_6[121];
    char architecture[256], unused_7[56];
} hip_properties;

/* hipPointerAttribute_t. */
typedef struct {
    int memory_type, device;
    void *on_device, *on_host;
    int is_managed;
    unsigned flags;
} hip_pointer;

/* Handles are all passed as pointers. */
#define HIP_FUNCTIONS(FUNCTION)                                                                                        \
    FUNCTION(hipGetDevicePropertiesR0600, hip_properties *, int)                                                       \
    FUNCTION(hipRuntimeGetVersion, int *)                                                                              \
    FUNCTION(hipGetLastError, void)                                                                                    \
    FUNCTION(hipGetDeviceCount, int *)                                                                                 \
    FUNCTION(hipGetDevice, int *)                                                                                      \
    FUNCTION(hipSetDevice, int)                                                                                        \
    FUNCTION(hipDeviceSynchronize, void)                                                                               \
    FUNCTION(hipMalloc, void **, size_t)                                                                               \
    FUNCTION(hipFree, void *)                                                                                          \
    FUNCTION(hipMemcpyAsync, void *, const void *, size_t, int, void *)                                                \
    FUNCTION(hipPointerGetAttributes, hip_pointer *, const void *)                                                     \
    FUNCTION(hipStreamSynchronize, void *)                                                                             \
    FUNCTION(hipStreamIsCapturing, void *, int *)                                                                      \
    FUNCTION(hipModuleLoadData, void **, const void *)                                                                 \
    FUNCTION(hipModuleUnload, void *)                                                                                  \
    FUNCTION(hipModuleGetFunction, void **, void *, const char *)                                                      \
    FUNCTION(hipModuleLaunchKernel, void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,      \
             void *, void **, void **)

/* By their fields of driver_functions. */
#define HIP_RUNTIME_FUNCTIONS(FUNCTION)                                                                                \
    FUNCTION(hipGetDeviceCount, count)                                                                                 \
    FUNCTION(hipDeviceSynchronize, synchronize)                                                                        \
    FUNCTION(hipDeviceGetStreamPriorityRange, priorities)                                                              \
    FUNCTION(hipMemGetInfo, memory_left)                                                                               \
    FUNCTION(hipHostMalloc, host_alloc)                                                                                \
    FUNCTION(hipHostFree, host_free)                                                                                   \
    FUNCTION(hipMemsetD8Async, fill)                                                                                   \
    FUNCTION(hipStreamCreateWithPriority, stream_create)                                                               \
    FUNCTION(hipStreamDestroy, stream_destroy)                                                                         \
    FUNCTION(hipStreamQuery, stream_query)                                                                             \
    FUNCTION(hipStreamWaitEvent, stream_wait)                                                                          \
    FUNCTION(hipLaunchHostFunc, stream_call)                                                                           \
    FUNCTION(hipEventCreateWithFlags, event_create)                                                                    \
    FUNCTION(hipEventDestroy, event_destroy)                                                                           \
    FUNCTION(hipEventRecord, event_record)                                                                             \
    FUNCTION(hipEventQuery, event_query)                                                                               \
    FUNCTION(hipEventSynchronize, event_synchronize)                                                                   \
    FUNCTION(hipEventElapsedTime, event_milliseconds)

/* hipGetErrorString, the one that gives no status. */
typedef const char *(*hip_error_string)(int code);

enum { HIP_NO_DEVICE = 100, HIP_COPY_ANY_WAY = 4, HIP_MEMORY_UNKNOWN = 0 };

#define HIPRTC_FUNCTIONS(FUNCTION) RTC_FUNCTIONS(FUNCTION, hiprtc, Code)

#define COMGR_FUNCTIONS(FUNCTION)                                                                                      \
    FUNCTION(amd_comgr_get_isa_count, size_t *)                                                                        \
    FUNCTION(amd_comgr_get_isa_name, size_t, const char **)
