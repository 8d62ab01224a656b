/* Devices that exist only in tests. */
#pragma once

#include "core/device.h"

/* Takes what kiln_device_open takes, and also GPUs that are simulated on the host:
 *   sim:32                 32 lanes in a wave, NVIDIA's matrix unit, clusters and cooperative launches
 *   sim:64                 64 lanes and AMD's MFMA
 *   sim:gfx11, sim:gfx12   32 lanes and either generation of AMD's WMMA
 *   sim:fma32, sim:fma64   no matrix unit
 */
kiln_status test_device_open(const char *name, kiln_device **device);

/* It keeps its memory on the host, as the CPU does. */
backend simulator_backend(void);
/* The index that opens a model such as "gfx11", or -1. */
int simulator_index(const char *model);
