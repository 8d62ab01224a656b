/* What fusion plans share with the batch-norm calls. */
#pragma once

#include "status.h"

/* The parameters that MIOpen derives from x: row-major floats. */
miopenStatus_t batch_norm_parameters(miopenBatchNormMode_t bn_mode, const kiln_tensor *x, kiln_tensor *out);
/* That the parameters have the lengths which the mode asks for. */
miopenStatus_t batch_norm_check(miopenBatchNormMode_t bn_mode, const kiln_tensor *x, const kiln_tensor *parameters);
/* A function that batch norm can fuse, without the parameters that it ignores, so that they make no new plans. */
kiln_function batch_norm_function(kiln_function f);
