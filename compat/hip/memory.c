#include "stand_in.h"

hipError_t hipMemGetInfo(size_t *free, size_t *total) {
    hip_device device;
    kiln_device_info info;
    kiln_device_state state;
    TRY(device_current(&device));
    TRY(device_state(device, &info, &state));
    if (free) *free = state.free_bytes;
    if (total) *total = info.memory_bytes;
    return hipSuccess;
}

static hipError_t allocate(object_kind kind, size_t size, void **ptr) {
    REQUIRE(ptr);
    *ptr = NULL;
    object o = {.bytes = size, .kind = kind};
    TRY(device_current(&o.device));
    TRY(from_kiln((kind == HOST_MEMORY ? kiln_host_alloc : kiln_alloc)(o.device.native, size, &o.address)));
    return size ? object_add(o, ptr) : hipSuccess;
}

hipError_t hipMalloc(void **ptr, size_t size) { return allocate(DEVICE_MEMORY, size, ptr); }

hipError_t hipHostMalloc(void **ptr, size_t size, unsigned flags) {
    (void)flags; /* it is always portable, mapped and coherent */
    return allocate(HOST_MEMORY, size, ptr);
}

hipError_t hipHostFree(void *ptr) { return ptr ? object_destroy(ptr, HOST_MEMORY) : hipSuccess; }

/* AMD's takes pinned memory as well. Programs also pass NULL, to start the device. */
hipError_t hipFree(void *ptr) {
    object o;
    if (!ptr) return hipInit(0);
    return object_destroy(ptr, object_at(ptr, &o) && o.kind == HOST_MEMORY ? HOST_MEMORY : DEVICE_MEMORY);
}

hipError_t hipHostGetDevicePointer(void **devPtr, void *hostPtr, unsigned flags) {
    object o;
    REQUIRE(devPtr && flags == 0);
    if (!object_at(hostPtr, &o) || o.kind != HOST_MEMORY)
        return failure(hipErrorInvalidValue, "%p is not in memory from hipHostMalloc", hostPtr);
    *devPtr = hostPtr;
    return hipSuccess;
}

/* Memory from elsewhere has no known end. */
static hipError_t check_room(const void *start, size_t bytes) {
    object o;
    if (!object_at(start, &o)) return hipSuccess;
    size_t room = o.bytes - (size_t)((const char *)start - (const char *)o.address);
    if (bytes <= room) return hipSuccess;
    return failure(hipErrorInvalidValue, "%zu bytes do not fit in the %zu from %p to the end of its allocation", bytes,
                   room, start);
}

hipError_t hipMemcpyAsync(void *dst, const void *src, size_t sizeBytes, hipMemcpyKind kind, hipStream_t stream) {
    if ((unsigned)kind > hipMemcpyDefault && kind != hipMemcpyDeviceToDeviceNoCU)
        return failure(hipErrorInvalidMemcpyDirection, "%u is not a hipMemcpyKind", (unsigned)kind);
    object s;
    TRY(stream_find(stream, &s));
    TRY(check_room(dst, sizeBytes));
    TRY(check_room(src, sizeBytes));
    return from_kiln(kiln_copy_async(s.device.native, dst, src, sizeBytes, s.address));
}

hipError_t hipMemcpy(void *dst, const void *src, size_t sizeBytes, hipMemcpyKind kind) {
    TRY(hipMemcpyAsync(dst, src, sizeBytes, kind, NULL));
    return hipStreamSynchronize(NULL);
}

hipError_t hipMemcpyHtoD(hipDeviceptr_t dst, const void *src, size_t sizeBytes) {
    return hipMemcpy(dst, src, sizeBytes, hipMemcpyHostToDevice);
}

hipError_t hipMemcpyDtoH(void *dst, hipDeviceptr_t src, size_t sizeBytes) {
    return hipMemcpy(dst, src, sizeBytes, hipMemcpyDeviceToHost);
}

hipError_t hipMemcpyDtoD(hipDeviceptr_t dst, hipDeviceptr_t src, size_t sizeBytes) {
    return hipMemcpy(dst, src, sizeBytes, hipMemcpyDeviceToDevice);
}

hipError_t hipMemsetAsync(void *dst, int value, size_t sizeBytes, hipStream_t stream) {
    object s;
    TRY(stream_find(stream, &s));
    TRY(check_room(dst, sizeBytes));
    return from_kiln(kiln_fill_async(s.device.native, dst, (uint8_t)value, sizeBytes, s.address));
}

hipError_t hipMemset(void *dst, int value, size_t sizeBytes) {
    TRY(hipMemsetAsync(dst, value, sizeBytes, NULL));
    return hipStreamSynchronize(NULL);
}
