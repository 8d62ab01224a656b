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
/* Frees or destroys an object, which works whichever device is current. A failure is only logged. */
void hip_release(const kiln_device *device, int (*destroy)(void *), void *object);

/* Binds the functions that hip_runtime calls. Gives the first name that the library lacks, or NULL. */
const char *hip_runtime_bind(void *library);
