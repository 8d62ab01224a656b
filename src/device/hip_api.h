/* The part of HIP 6 and 7 that kiln calls, declared here so that it builds without ROCm.
 * tests/headers/hip.cpp holds it to the real headers. */
#pragma once

#include "core/base.h"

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
    FUNCTION(hipDeviceGetStreamPriorityRange, int *, int *)                                                            \
    FUNCTION(hipMemGetInfo, size_t *, size_t *)                                                                        \
    FUNCTION(hipMalloc, void **, size_t)                                                                               \
    FUNCTION(hipFree, void *)                                                                                          \
    FUNCTION(hipHostMalloc, void **, size_t, unsigned)                                                                 \
    FUNCTION(hipHostFree, void *)                                                                                      \
    FUNCTION(hipMemcpyAsync, void *, const void *, size_t, int, void *)                                                \
    FUNCTION(hipMemsetAsync, void *, int, size_t, void *)                                                              \
    FUNCTION(hipPointerGetAttributes, hip_pointer *, const void *)                                                     \
    FUNCTION(hipStreamCreateWithPriority, void **, unsigned, int)                                                      \
    FUNCTION(hipStreamDestroy, void *)                                                                                 \
    FUNCTION(hipStreamSynchronize, void *)                                                                             \
    FUNCTION(hipStreamQuery, void *)                                                                                   \
    FUNCTION(hipStreamWaitEvent, void *, void *, unsigned)                                                             \
    FUNCTION(hipStreamIsCapturing, void *, int *)                                                                      \
    FUNCTION(hipLaunchHostFunc, void *, void (*)(void *), void *)                                                      \
    FUNCTION(hipEventCreate, void **)                                                                                  \
    FUNCTION(hipEventDestroy, void *)                                                                                  \
    FUNCTION(hipEventRecord, void *, void *)                                                                           \
    FUNCTION(hipEventQuery, void *)                                                                                    \
    FUNCTION(hipEventSynchronize, void *)                                                                              \
    FUNCTION(hipEventElapsedTime, float *, void *, void *)                                                             \
    FUNCTION(hipModuleLoadData, void **, const void *)                                                                 \
    FUNCTION(hipModuleUnload, void *)                                                                                  \
    FUNCTION(hipModuleGetFunction, void **, void *, const char *)                                                      \
    FUNCTION(hipModuleLaunchKernel, void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,      \
             void *, void **, void **)

/* hipGetErrorString, the one that gives no status. */
typedef const char *(*hip_error_string)(int code);

enum { HIP_OUT_OF_MEMORY = 2, HIP_NO_DEVICE = 100, HIP_INVALID_HANDLE = 400, HIP_NOT_READY = 600 };
enum { HIP_HOST_PORTABLE = 1, HIP_HOST_MAPPED = 2, HIP_STREAM_NON_BLOCKING = 1 };
enum { HIP_COPY_ANY_WAY = 4, HIP_MEMORY_UNKNOWN = 0 };

#define HIPRTC_FUNCTIONS(FUNCTION) RTC_FUNCTIONS(FUNCTION, hiprtc, Code)

#define COMGR_FUNCTIONS(FUNCTION)                                                                                      \
    FUNCTION(amd_comgr_get_isa_count, size_t *)                                                                        \
    FUNCTION(amd_comgr_get_isa_name, size_t, const char **)
