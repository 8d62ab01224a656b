/* Only the host's side of HIP is here: kiln compiles no kernels but its own. */
#ifndef HIP_HIP_RUNTIME_H
#define HIP_HIP_RUNTIME_H

#include <hip/hip_runtime_api.h>

/* Programs count on getting these from AMD's header. */
#include <assert.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#endif
