/* Sums over any axes on a GPU: output = alpha sum + beta output, for any strides and float types.
 *
 * The walk's operands, REDUCE_IN and REDUCE_OUT, are the call's first two. If the outputs are too few to fill the GPU,
 * the terms are cut into parts, whose sums wait in the workspace for a second pass of the same kernel. */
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
} reduce_state;

void reduce_propose(const problem *p, const walk *w, proposals *out);
kiln_status reduce_build(kiln_plan *plan, const walk *w);
kiln_status reduce_launch(const kiln_plan *plan, const call *c);
