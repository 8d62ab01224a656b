/* MIOpen's C API as kiln provides it. Names, values and layouts are MIOpen's. The beta API is not part of it.
 *
 * Tensor data and workspaces are memory of the handle's device. `alpha` and `beta` point to floats on the host, at any
 * address: a call stores alpha * result + beta * output, and with beta 0 it never reads the output. */
#ifndef MIOPEN_MIOPEN_H
#define MIOPEN_MIOPEN_H

#include <miopen/api/activation.h>
#include <miopen/api/arithmetic.h>
#include <miopen/api/batch_norm.h>
#include <miopen/api/convolution.h>
#include <miopen/api/ctc.h>
#include <miopen/api/dropout.h>
#include <miopen/api/find.h>
#include <miopen/api/fusion.h>
#include <miopen/api/handle.h>
#include <miopen/api/immediate.h>
#include <miopen/api/lrn.h>
#include <miopen/api/mha.h>
#include <miopen/api/pooling.h>
#include <miopen/api/reduce.h>
#include <miopen/api/rnn.h>
#include <miopen/api/softmax.h>
#include <miopen/api/tensor.h>
#include <miopen/config.h>
#include <miopen/version.h>

/* Programs count on getting HIP from AMD's header. */
#if __has_include(<hip/hip_runtime_api.h>)
#include <hip/hip_runtime_api.h>
#endif

#endif
