/* A real GPU, or else the simulated one, for a group of cmocka tests. */
#pragma once

#include "core/device.h"

/* They hold between cmocka's calls of the two functions. */
extern kiln_device *device;
extern bool simulated;
int open_gpu(void **state);
int close_gpu(void **state);
