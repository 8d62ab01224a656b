/* Each pass of a convolution, described as a matrix product. */
#pragma once

#include "blocks/gpu/gemm.h"
#include "ops/conv/conv.h"
#include "ops/conv/gpu_phases_args.h"

enum { CONV_PIXEL_RUN = 4 };

typedef struct {
    gemm gemm;   /* settled */
    bool phased; /* it runs on gpu_phases.cu, with the next two */
    phase_axis phases[3];
    i64 phase_filters;
} conv_product;

/* `staging` is as in gpu_staging.h: the inputs are a and b. */
void conv_product_of(const conv_problem *p, int staging, conv_product *product);
