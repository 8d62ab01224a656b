/* What the files of the CUDA back end share. */
#pragma once

#include "core/device.h"

/* Makes the device's context current. If that succeeds, cuda_leave must follow. */
kiln_status cuda_enter(const kiln_device *device);
/* Restores the thread's context, and gives the status for what the driver's function returned. */
kiln_status cuda_leave(int code, const char *function);

/* Binds the functions that cuda_runtime calls. Gives the first name that the driver lacks, or NULL. */
const char *cuda_runtime_bind(void *library);
