/* What stands behind a miopenHandle_t. */
#pragma once

#include "cache.h"
#include "object.h"
#include "scratch.h"

typedef struct {
    kiln_device *device;
    bool is_gpu;
    cache *cache;
    scratch *scratch;
    miopenAcceleratorQueue_t stream;
    miopenAllocatorFunction allocator;
    miopenDeallocatorFunction deallocator;
    void *allocator_context;
    miopenTuningPolicy_t tuning_policy;
    bool logs_commands, profiling;
    void *start, *stop; /* events, made when profiling is first turned on */
    int open_calls;     /* see job_begin */
    float kernel_milliseconds;
} context;

extern const object_kind context_kind;
