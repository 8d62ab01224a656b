/* Statuses, and the handle: a device, a stream, and the plans made so far. */
#ifndef MIOPEN_API_HANDLE_H
#define MIOPEN_API_HANDLE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
#define MIOPEN_EXPORT extern "C" __attribute__((visibility("default")))
#else
#define MIOPEN_EXPORT __attribute__((visibility("default")))
#endif

/* A call that fails also prints "MIOpen Error: " and the reason to stderr. */
typedef enum {
    miopenStatusSuccess = 0,
    miopenStatusNotInitialized = 1,
    miopenStatusInvalidValue = 2,
    miopenStatusBadParm = 3,
    miopenStatusAllocFailed = 4,
    miopenStatusInternalError = 5,
    miopenStatusNotImplemented = 6,
    miopenStatusUnknownError = 7,
    miopenStatusUnsupportedOp = 8,
    miopenStatusGpuOperationsSkipped = 9,
    miopenStatusVersionMismatch = 10
} miopenStatus_t;

typedef enum {
    miopenTuningPolicyNone = 1,
    miopenTuningPolicyDbUpdate = 2,
    miopenTuningPolicySearch = 3,
    miopenTuningPolicySearchDbUpdate = 4,
    miopenTuningPolicyDbClean = 5
} miopenTuningPolicy_t;

typedef struct miopenHandle *miopenHandle_t;
/* The device's own kind of stream, such as a cudaStream_t. A CPU ignores it. */
typedef struct ihipStream_t *miopenAcceleratorQueue_t;
typedef void *(*miopenAllocatorFunction)(void *context, size_t sizeBytes);
typedef void (*miopenDeallocatorFunction)(void *context, void *memory);

/* The enumerator's name. */
MIOPEN_EXPORT const char *miopenGetErrorString(miopenStatus_t error);
/* Any of the three may be NULL. */
MIOPEN_EXPORT miopenStatus_t miopenGetVersion(size_t *major, size_t *minor, size_t *patch);

/* Opens the device that KILN_DEVICE names, or else the best one. */
MIOPEN_EXPORT miopenStatus_t miopenCreate(miopenHandle_t *handle);
MIOPEN_EXPORT miopenStatus_t miopenCreateWithStream(miopenHandle_t *handle, miopenAcceleratorQueue_t stream);
/* Like every other Destroy call, it accepts NULL. */
MIOPEN_EXPORT miopenStatus_t miopenDestroy(miopenHandle_t handle);

/* The stream is borrowed, and never destroyed. */
MIOPEN_EXPORT miopenStatus_t miopenSetStream(miopenHandle_t handle, miopenAcceleratorQueue_t streamID);
MIOPEN_EXPORT miopenStatus_t miopenGetStream(miopenHandle_t handle, miopenAcceleratorQueue_t *streamID);
/* For the buffers on which Find measures. A NULL allocator restores both defaults. */
MIOPEN_EXPORT miopenStatus_t miopenSetAllocator(miopenHandle_t handle, miopenAllocatorFunction allocator,
                                                miopenDeallocatorFunction deallocator, void *allocatorContext);

/* While profiling is on, each call waits for its work, and the kernel time is the latest call's, in milliseconds. */
MIOPEN_EXPORT miopenStatus_t miopenEnableProfiling(miopenHandle_t handle, bool enable);
MIOPEN_EXPORT miopenStatus_t miopenGetKernelTime(miopenHandle_t handle, float *time);

/* The policy is only kept: the find mode decides what is measured. */
MIOPEN_EXPORT miopenStatus_t miopenSetTuningPolicy(miopenHandle_t handle, miopenTuningPolicy_t newValue);
MIOPEN_EXPORT miopenStatus_t miopenGetTuningPolicy(miopenHandle_t handle, miopenTuningPolicy_t *value);

#endif
