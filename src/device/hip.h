/* What the files of the HIP back end share. */
#pragma once

#include "core/device.h"
#include "device/hip_api.h"
#include "device/library.h"

extern struct hip_functions { HIP_FUNCTIONS(DECLARE_FUNCTION) } hip;

/* Makes the device the thread's current one. If that succeeds, hip_leave must follow before the next hip_enter. */
kiln_status hip_enter(const kiln_device *device);
/* Restores the thread's device, and gives the status for what the runtime's function returned. */
kiln_status hip_leave(int code, const char *function);
/* Takes the result of a call that frees or destroys. Those work whichever device is current. */
void hip_released(const kiln_device *device, int code);

/* One call of the runtime with `device` current. */
#define HIP(function, ...) (hip_enter(device) ? KILN_DEVICE_FAILED : hip_leave(hip.function(__VA_ARGS__), #function))
