/* GPUs for testing the host's side of every GPU solver quickly. */
#pragma once

#include "core/device.h"

/* Makes a compile-only device skip compiling. It is left with no cache folder, and with `copy` for its back end. */
void hollow_out(kiln_device *device, backend *copy);
/* Such a Hopper, whose launches do nothing. NULL if there is no NVRTC. */
kiln_device *hollow_gpu_open(void);
