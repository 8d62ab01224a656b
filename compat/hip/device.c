/* HIP's devices are all of the kind that kiln opens by default, or the one alone that KILN_DEVICE names by number. */
#include "stand_in.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_DEVICES = 64, NAME_BYTES = 32 };

static int device_count;
static char names[MOST_DEVICES][NAME_BYTES], trouble[512];
static _Atomic(kiln_device *) opened[MOST_DEVICES]; /* on first use, because a context costs a GPU much memory */
static _Thread_local int current_id;

static void list_devices(void) {
    kiln_device *first;
    kiln_device_info info = {.size = sizeof info};
    kiln_device_state state = {.size = sizeof state};
    if (kiln_device_open(NULL, &first) || kiln_device_describe(first, &info) || kiln_device_query(first, &state)) {
        snprintf(trouble, sizeof trouble, "%s", kiln_last_error());
        kiln_device_close(first);
        return;
    }
    opened[0] = first;
    snprintf(names[0], NAME_BYTES, "%s", info.name);
    const char *named = getenv("KILN_DEVICE");
    bool alone = named && strchr(named, ':');
    for (device_count = 1; !alone && device_count < (int)state.count && device_count < MOST_DEVICES; device_count++)
        snprintf(names[device_count], NAME_BYTES, "%.*s:%d", (int)strcspn(info.name, ":"), info.name, device_count);
}

hipError_t hipInit(unsigned flags) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    REQUIRE(flags == 0);
    pthread_once(&once, list_devices);
    return device_count ? hipSuccess : failure(hipErrorNoDevice, "%s", trouble);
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
