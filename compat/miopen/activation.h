/* The activation descriptor, for the calls that fuse one. */
#pragma once

#include "status.h"

miopenStatus_t activation_to_native(miopenActivationDescriptor_t activDesc, kiln_function *out);

miopenStatus_t activation_check_mode(miopenActivationMode_t mode);
kiln_function activation_function(miopenActivationMode_t mode, double alpha, double beta, double gamma);
