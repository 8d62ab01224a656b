/* The back ends that kiln ships. */
#pragma once

#include "core/device.h"

extern const backend cpu_backend, cuda_backend;
