#include "handle.h"

#include "command.h"
#include <string.h>

static void release(void *object) {
    context *h = object;
    cache_destroy(h->cache);
    scratch_destroy(h->scratch, h->device);
    kiln_event_destroy(h->device, h->start);
    kiln_event_destroy(h->device, h->stop);
    kiln_device_close(h->device);
}

const object_kind context_kind = {"a handle", sizeof(context), release};

static miopenStatus_t start(context *h) {
    kiln_device_info info = {.size = sizeof info};
    TRY(from_kiln(kiln_device_open(NULL, &h->device)));
    TRY(from_kiln(kiln_device_describe(h->device, &info)));
    h->is_gpu = strcmp(info.name, "cpu") != 0;
    h->cache = cache_create();
    h->scratch = scratch_create();
    return h->cache && h->scratch ? miopenStatusSuccess
                                  : failure(miopenStatusUnknownError, "out of host memory for a handle");
}

miopenStatus_t miopenCreateWithStream(miopenHandle_t *handle, miopenAcceleratorQueue_t stream) {
    REQUIRE(handle);
    context h = {.stream = stream, .tuning_policy = miopenTuningPolicyNone, .logs_commands = commands_wanted()};
    miopenStatus_t status = start(&h);
    if (!status) status = object_create(&context_kind, &h, handle);
    if (status) release(&h);
    return status;
}

miopenStatus_t miopenCreate(miopenHandle_t *handle) { return miopenCreateWithStream(handle, NULL); }
miopenStatus_t miopenDestroy(miopenHandle_t handle) { return object_destroy(&context_kind, handle); }

miopenStatus_t miopenSetStream(miopenHandle_t handle, miopenAcceleratorQueue_t streamID) {
    OPEN(context, h, handle);
    h->stream = streamID;
    return miopenStatusSuccess;
}

miopenStatus_t miopenGetStream(miopenHandle_t handle, miopenAcceleratorQueue_t *streamID) {
    OPEN(context, h, handle);
    REQUIRE(streamID);
    *streamID = h->stream;
    return miopenStatusSuccess;
}

miopenStatus_t miopenSetAllocator(miopenHandle_t handle, miopenAllocatorFunction allocator,
                                  miopenDeallocatorFunction deallocator, void *allocatorContext) {
    OPEN(context, h, handle);
    h->allocator = allocator;
    h->deallocator = deallocator;
    h->allocator_context = allocatorContext;
    return miopenStatusSuccess;
}

miopenStatus_t miopenEnableProfiling(miopenHandle_t handle, bool enable) {
    OPEN(context, h, handle);
    if (enable && !h->start) TRY(from_kiln(kiln_event_create(h->device, &h->start)));
    if (enable && !h->stop) TRY(from_kiln(kiln_event_create(h->device, &h->stop)));
    h->profiling = enable;
    return miopenStatusSuccess;
}

miopenStatus_t miopenGetKernelTime(miopenHandle_t handle, float *time) {
    OPEN(context, h, handle);
    REQUIRE(time);
    *time = h->kernel_milliseconds;
    return miopenStatusSuccess;
}

miopenStatus_t miopenSetTuningPolicy(miopenHandle_t handle, miopenTuningPolicy_t newValue) {
    OPEN(context, h, handle);
    TRY(check_range(newValue, miopenTuningPolicyNone, miopenTuningPolicyDbClean, "the tuning policy"));
    h->tuning_policy = newValue;
    return miopenStatusSuccess;
}

miopenStatus_t miopenGetTuningPolicy(miopenHandle_t handle, miopenTuningPolicy_t *value) {
    OPEN(context, h, handle);
    REQUIRE(value);
    *value = h->tuning_policy;
    return miopenStatusSuccess;
}
