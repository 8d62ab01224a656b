/* The back ends that kiln ships. */
#pragma once

#include "core/device.h"

extern const backend cpu_backend, cuda_backend, hip_backend;
/* GPUs that only compile. The index is a compute capability, or the digits of an AMD architecture as in 0x90a. */
backend nvidia_target_backend(void);
backend amd_target_backend(void);

/* Whether the program has itself loaded AMD's runtime, and if so which GPU this thread has made current. */
bool hip_is_the_programs(int *index);
