/* NVIDIA's run-time compiler, loaded on first use. It needs no GPU. */
#pragma once

#include "core/device.h"

/* Sets what the device's fields say of compiling for a compute capability such as 90: isa, prelude, wave, matrix unit,
 * and the compiler's name or why there is none. */
void nvrtc_attach(kiln_device *device, int capability);
kiln_status nvrtc_compile(kiln_device *device, const char *source, text *binary);
