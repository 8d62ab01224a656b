/* What both kernels of softmax need. */
#pragma once

#include "blocks/gpu/common.cuh"
#include "ops/softmax/gpu_args.h"

#define LOG2_E 1.44269504f
#define LN_2 0.693147181f

DEVICE float exp_of(float x) { return fast_exp2(LOG2_E * x); }
DEVICE float gradient_of(float y, float dy, float sum) { return LOG ? fmaf(-exp_of(y), sum, dy) : y * (dy - sum); }
