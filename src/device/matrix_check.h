/* A check of an AMD GPU's matrix unit against plain FMA, since kiln's use of it has never been tried on hardware. */
#pragma once

#include "core/device.h"

/* Part of opening a device. It runs once in a process for each model. If the results differ, the code does not compile,
 * or KILN_MATRIX_UNIT is 0, the device is left without a matrix unit, and the log and its matrix_note say why. Any
 * other failure is the device's, and is returned. */
kiln_status matrix_check(kiln_device *device);
/* Only puts the check's kernels into the cache. */
kiln_status matrix_check_compile(kiln_device *device);
const char *matrix_unit_name(matrix_kind unit);
