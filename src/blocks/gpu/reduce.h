/* Reductions over any axes on a GPU: output = alpha result + beta output, for any strides and float types.
 *
 * The walk's operands, from REDUCE_IN on, are the call's first ones. If the outputs are too few to fill the GPU,
 * the terms are cut into parts, whose results wait in the workspace for a second pass of the same kernel. */
#pragma once

#include "blocks/gpu/gpu.h"
#include "blocks/gpu/reduce_args.h"
#include "blocks/walk.h"

typedef struct {
    const kernel *kernel;
    launch_shape shape;
    reduce_args args;
} reduce_pass;

/* A solver's state. */
typedef struct {
    reduce_pass first, second;
    float factor;
} reduce_state;

void reduce_propose(const problem *p, const walk *w, proposals *out);
kiln_status reduce_build(kiln_plan *plan, const walk *w, reducer r);
kiln_status reduce_launch(const kiln_plan *plan, const call *c);
