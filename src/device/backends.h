/* The back ends that kiln ships. */
#pragma once

#include "core/device.h"

extern const backend cpu_backend, cuda_backend;
/* A GPU that only compiles; its index is a compute capability. */
backend target_backend(void);
