/* The activation descriptor, for the calls that fuse one. */
#pragma once

#include "status.h"

miopenStatus_t activation_to_native(miopenActivationDescriptor_t activDesc, kiln_function *out);
