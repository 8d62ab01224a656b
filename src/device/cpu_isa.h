/* What the processor is, and which of its instructions kiln may use. */
#pragma once

#include "core/device.h"

/* Fills in the model, the instruction set and its name, under the cap of KILN_ISA. */
kiln_status cpu_identify(kiln_device *device);
