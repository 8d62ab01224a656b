/* The part of NVIDIA's driver API that kiln calls, declared here so that it builds without CUDA.
 * tests/headers/cuda.cpp holds all of it to the real header. */
#pragma once

#include "core/base.h"
#include "device/driver_api.h"

#include <stdalign.h>

/* The driver's CUlaunchAttribute and CUlaunchConfig. */
typedef struct {
    int id;
    alignas(8) unsigned value[16];
} launch_attribute;

typedef struct {
    unsigned blocks[3], threads[3], shared_bytes;
    void *stream;
    const launch_attribute *attributes;
    unsigned attribute_count;
} launch_config;

/* Handles and device addresses are all passed as pointers. */
#define CUDA_FUNCTIONS(FUNCTION)                                                                                       \
    FUNCTION(cuInit, unsigned)                                                                                         \
    FUNCTION(cuDriverGetVersion, int *)                                                                                \
    FUNCTION(cuGetErrorString, int, const char **)                                                                     \
    FUNCTION(cuDeviceGetCount, int *)                                                                                  \
    FUNCTION(cuDeviceGet, int *, int)                                                                                  \
    FUNCTION(cuDeviceGetName, char *, int, int)                                                                        \
    FUNCTION(cuDeviceGetAttribute, int *, int, int)                                                                    \
    FUNCTION(cuDeviceTotalMem_v2, size_t *, int)                                                                       \
    FUNCTION(cuDevicePrimaryCtxRetain, void **, int)                                                                   \
    FUNCTION(cuDevicePrimaryCtxRelease_v2, int)                                                                        \
    FUNCTION(cuCtxPushCurrent_v2, void *)                                                                              \
    FUNCTION(cuCtxPopCurrent_v2, void **)                                                                              \
    FUNCTION(cuCtxSynchronize, void)                                                                                   \
    FUNCTION(cuMemAlloc_v2, void **, size_t)                                                                           \
    FUNCTION(cuMemFree_v2, void *)                                                                                     \
    FUNCTION(cuMemcpyAsync, void *, const void *, size_t, void *)                                                      \
    FUNCTION(cuPointerGetAttribute, void *, int, const void *)                                                         \
    FUNCTION(cuStreamCreate, void **, unsigned)                                                                        \
    FUNCTION(cuStreamDestroy_v2, void *)                                                                               \
    FUNCTION(cuStreamSynchronize, void *)                                                                              \
    FUNCTION(cuStreamIsCapturing, void *, int *)                                                                       \
    FUNCTION(cuStreamBeginCapture_v2, void *, int)                                                                     \
    FUNCTION(cuStreamEndCapture, void *, void **)                                                                      \
    FUNCTION(cuGraphInstantiateWithFlags, void **, void *, unsigned long long)                                         \
    FUNCTION(cuGraphLaunch, void *, void *)                                                                            \
    FUNCTION(cuGraphExecDestroy, void *)                                                                               \
    FUNCTION(cuGraphDestroy, void *)                                                                                   \
    FUNCTION(cuEventCreate, void **, unsigned)                                                                         \
    FUNCTION(cuEventDestroy_v2, void *)                                                                                \
    FUNCTION(cuEventRecordWithFlags, void *, void *, unsigned)                                                         \
    FUNCTION(cuEventElapsedTime, float *, void *, void *)                                                              \
    FUNCTION(cuModuleLoadData, void **, const void *)                                                                  \
    FUNCTION(cuModuleUnload, void *)                                                                                   \
    FUNCTION(cuModuleGetFunction, void **, void *, const char *)                                                       \
    FUNCTION(cuFuncSetAttribute, void *, int, int)                                                                     \
    FUNCTION(cuOccupancyMaxActiveBlocksPerMultiprocessor, int *, void *, int, size_t)                                  \
    FUNCTION(cuOccupancyMaxActiveClusters, int *, void *, const launch_config *)                                       \
    FUNCTION(cuTensorMapEncodeTiled, void *, int, unsigned, const void *, const u64 *, const u64 *, const u32 *,       \
             const u32 *, int, int, int, int)                                                                          \
    FUNCTION(cuLaunchKernelEx, const launch_config *, void *, const void **, void **)

enum {
    DEVICE_CLOCK_KHZ = 13,
    DEVICE_MULTIPROCESSORS = 16,
    DEVICE_MEMORY_KHZ = 36,
    DEVICE_BUS_BITS = 37,
    DEVICE_MAJOR = 75,
    DEVICE_MINOR = 76,
    DEVICE_READS_PAGEABLE_MEMORY = 88,
    DEVICE_COOPERATIVE_LAUNCH = 95,
    DEVICE_SHARED_BYTES = 97,
};
enum { FUNCTION_SHARED_BYTES = 8, FUNCTION_LARGE_CLUSTERS = 14, POINTER_MEMORY_TYPE = 2 };
enum { LAUNCH_COOPERATIVE = 2, LAUNCH_CLUSTER = 4, LAUNCH_EARLY = 6 };
enum { CAPTURE_THREAD_LOCAL = 1, EVENT_RECORD_IN_GRAPH = 1 };
enum { MAP_16_BITS = 1, MAP_SWIZZLE_128 = 3, MAP_PREFETCH_128 = 2 };

/* By their fields of driver_functions. */
#define CUDA_RUNTIME_FUNCTIONS(FUNCTION)                                                                               \
    FUNCTION(cuDeviceGetCount, count)                                                                                  \
    FUNCTION(cuCtxSynchronize, synchronize)                                                                            \
    FUNCTION(cuCtxGetStreamPriorityRange, priorities)                                                                  \
    FUNCTION(cuMemGetInfo_v2, memory_left)                                                                             \
    FUNCTION(cuMemHostAlloc, host_alloc)                                                                               \
    FUNCTION(cuMemFreeHost, host_free)                                                                                 \
    FUNCTION(cuMemsetD8Async, fill)                                                                                    \
    FUNCTION(cuStreamCreateWithPriority, stream_create)                                                                \
    FUNCTION(cuStreamDestroy_v2, stream_destroy)                                                                       \
    FUNCTION(cuStreamQuery, stream_query)                                                                              \
    FUNCTION(cuStreamWaitEvent, stream_wait)                                                                           \
    FUNCTION(cuLaunchHostFunc, stream_call)                                                                            \
    FUNCTION(cuEventCreate, event_create)                                                                              \
    FUNCTION(cuEventDestroy_v2, event_destroy)                                                                         \
    FUNCTION(cuEventRecord, event_record)                                                                              \
    FUNCTION(cuEventQuery, event_query)                                                                                \
    FUNCTION(cuEventSynchronize, event_synchronize)                                                                    \
    FUNCTION(cuEventElapsedTime, event_milliseconds)

#define NVRTC_FUNCTIONS(FUNCTION) RTC_FUNCTIONS(FUNCTION, nvrtc, CUBIN)
typedef int (*nvrtc_version)(int *major, int *minor);
