/* What stands behind a miopenHandle_t. */
#pragma once

#include "cache.h"
#include "object.h"

typedef struct {
    kiln_device *device;
    bool is_gpu;
    cache *cache;
    miopenAcceleratorQueue_t stream;
    miopenAllocatorFunction allocator;
    miopenDeallocatorFunction deallocator;
    void *allocator_context;
    miopenTuningPolicy_t tuning_policy;
    bool profiling;
    float kernel_milliseconds;
} context;

extern const object_kind context_kind;
