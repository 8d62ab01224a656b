/* MIOpen's bias tensors, for the calls that fuse one. */
#pragma once

#include "status.h"

/* MIOpen describes a bias as (1, channels, 1...) with y's rank, and kiln as (channels). */
miopenStatus_t bias_flatten(const kiln_tensor *t, const char *name, const kiln_tensor *y, kiln_tensor *out);
miopenStatus_t bias_to_native(miopenTensorDescriptor_t descriptor, const char *name, const kiln_tensor *y,
                              kiln_tensor *out);
