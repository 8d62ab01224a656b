/* A GPU for testing the host's side of every GPU solver quickly. */
#pragma once

#include "core/device.h"

/* It has no cache folder. NULL if there is no NVRTC. */
kiln_device *hollow_gpu_open(void);
