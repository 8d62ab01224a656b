/* The part of MIOpen's build configuration that programs test for. */
#ifndef MIOPEN_CONFIG_H
#define MIOPEN_CONFIG_H

#define MIOPEN_BACKEND_HIP 1
#define MIOPEN_BACKEND_OPENCL 0

#endif
