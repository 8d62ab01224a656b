/* HIP's devices are all of the kind that kiln opens by default, or the one alone that KILN_DEVICE names by number. */
#include "stand_in.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_DEVICES = 64, NAME_BYTES = 32 };

static atomic_int device_count; /* 0 until the list is whole */
static char names[MOST_DEVICES][NAME_BYTES];
static _Atomic(kiln_device *) opened[MOST_DEVICES]; /* on first use, because a context costs a GPU much memory */
static _Thread_local int current_id;

static hipError_t list_devices(void) {
    kiln_device *first;
    kiln_device_info info = {.size = sizeof info};
    kiln_device_state state = {.size = sizeof state};
    kiln_status status = kiln_device_open(NULL, &first);
    if (!status) status = kiln_device_describe(first, &info);
    if (!status) status = kiln_device_query(first, &state);
    if (status) {
        kiln_device_close(first);
        return failure(status == KILN_OUT_OF_MEMORY ? hipErrorOutOfMemory : hipErrorNoDevice, "%s", kiln_last_error());
    }
    opened[0] = first;
    snprintf(names[0], NAME_BYTES, "%s", info.name);
    const char *named = getenv("KILN_DEVICE");
    bool alone = named && strchr(named, ':');
    int count = 1;
    for (; !alone && count < (int)state.count && count < MOST_DEVICES; count++)
        snprintf(names[count], NAME_BYTES, "%.*s:%d", (int)strcspn(info.name, ":"), info.name, count);
    device_count = count;
    return hipSuccess;
}

/* A failure is not remembered, since it may have been for lack of memory. */
hipError_t hipInit(unsigned flags) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    REQUIRE(flags == 0);
    if (device_count) return hipSuccess;
    pthread_mutex_lock(&lock);
    hipError_t error = device_count ? hipSuccess : list_devices();
    pthread_mutex_unlock(&lock);
    return error;
}

hipError_t device_numbered(int id, hip_device *device) {
    *device = (hip_device){0};
    TRY(hipInit(0));
    if (id < 0 || id >= device_count)
        return failure(hipErrorInvalidDevice, "there is no device %d among the %d", id, device_count);
    if (!opened[id]) {
        kiln_device *mine, *none = NULL;
        TRY(from_kiln(kiln_device_open(names[id], &mine)));
        if (!atomic_compare_exchange_strong(&opened[id], &none, mine)) kiln_device_close(mine);
    }
    *device = (hip_device){id, opened[id]};
    return hipSuccess;
}

hipError_t device_current(hip_device *device) { return device_numbered(current_id, device); }

hipError_t device_state(hip_device device, kiln_device_info *info, kiln_device_state *state) {
    *info = (kiln_device_info){.size = sizeof *info};
    *state = (kiln_device_state){.size = sizeof *state};
    TRY(from_kiln(kiln_device_describe(device.native, info)));
    return from_kiln(kiln_device_query(device.native, state));
}

hipError_t hipGetDeviceCount(int *count) {
    REQUIRE(count);
    hipError_t error = hipInit(0);
    *count = device_count;
    return error;
}

hipError_t hipSetDevice(int deviceId) {
    hip_device device;
    TRY(device_numbered(deviceId, &device));
    current_id = deviceId;
    return from_kiln(kiln_device_select(names[deviceId])); /* which is how miopenCreate learns of it */
}

hipError_t hipGetDevice(int *deviceId) {
    REQUIRE(deviceId);
    TRY(hipInit(0));
    *deviceId = current_id;
    return hipSuccess;
}

hipError_t hipDeviceSynchronize(void) {
    hip_device device;
    TRY(device_current(&device));
    return from_kiln(kiln_device_synchronize(device.native));
}

hipError_t hipDeviceReset(void) {
    TRY(hipDeviceSynchronize());
    objects_destroy_all(current_id);
    return hipSuccess;
}

hipError_t hipRuntimeGetVersion(int *runtimeVersion) {
    REQUIRE(runtimeVersion);
    *runtimeVersion = HIP_VERSION;
    return hipSuccess;
}

hipError_t hipDriverGetVersion(int *driverVersion) { return hipRuntimeGetVersion(driverVersion); }
