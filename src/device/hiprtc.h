/* AMD's run-time compiler, loaded on first use, and what kiln knows of each architecture. It needs no GPU. */
#pragma once

#include "core/device.h"

/* Sets what the device's fields say of compiling for an architecture such as "gfx90a:xnack-": isa, prelude, wave,
 * shared memory, matrix unit, and the compiler's name or why there is none. The rates follow from the device's units,
 * which must be set, and their clock. */
void hiprtc_attach(kiln_device *device, const char *architecture, double hertz);
kiln_status hiprtc_compile(kiln_device *device, const char *source, text *binary);
