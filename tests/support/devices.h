/* Devices that exist only in tests. */
#pragma once

#include "core/device.h"

/* Takes what kiln_device_open takes, and also:
 *   sim:32, sim:64   a GPU simulated on the host, with that many lanes in a wave. The first has NVIDIA's matrix unit.
 */
kiln_status test_device_open(const char *name, kiln_device **device);

/* It keeps its memory on the host, as the CPU does. */
backend simulator_backend(void);
