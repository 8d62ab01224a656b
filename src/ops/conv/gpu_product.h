/* Each pass of a convolution, described as a matrix product. */
#pragma once

#include "blocks/gpu/gemm.h"
#include "ops/conv/conv.h"
#include "ops/conv/gpu_phases_args.h"

typedef struct {
    int input[2];   /* the operands that are the product's a and b */
    bool staged[2]; /* they are read from copies made by relayout.h */
    gemm gemm;      /* settled */
    bool phased;    /* it runs on gpu_phases.cu, with the next two */
    phase_axis phases[3];
    i64 phase_filters;
} conv_product;

/* How many groups relayout.h is to see in an operand's channels. */
static inline i64 conv_groups_in(const conv_problem *p, int index) { return index == CONV_W ? 1 : p->groups; }

/* `staging` has a bit for a and for b. */
void conv_product_of(const conv_problem *p, int staging, conv_product *product);
