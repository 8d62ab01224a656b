/* For kernels of backward weights that leave partial sums in the workspace, as [split][filter][tap][channel]. */
#pragma once

#include "blocks/gpu/gemm.h"
#include "ops/conv/gpu.h"

/* dw as the product whose partial sums gemm_finish.cu adds up. */
static inline gemm conv_weights_as_product(const conv_problem *p) {
    gemm g = {.type = p->type, .epilogue = conv_epilogue_form(p), .access[GEMM_OUT].run = 1};
    gemm_digit(&g, GEMM_M, 0, p->groups * p->filters);
    gemm_digit(&g, GEMM_N, 0, p->channels);
    g.view[GEMM_OUT].along[GEMM_M].stride[0] = p->w.outer;
    g.view[GEMM_OUT].along[GEMM_N].stride[0] = p->w.channel;
    for (int d = 1; d <= 3; d++) {
        gemm_digit(&g, GEMM_N, d, p->axis[3 - d].taps);
        g.view[GEMM_OUT].along[GEMM_N].stride[d] = p->w.spatial[3 - d];
    }
    g.wide = tensor_span(&p->base.operands[CONV_W].tensor) > NARROW_INDEX_LIMIT / 4;
    return g;
}

/* Adds them up into dw, if the plan has been built. */
static inline kiln_status conv_finish_weights(const gemm_plan *plan, epilogue_args epilogue, const call *c) {
    if (!plan->finish) return KILN_OK;
    gemm_args args;
    gemm_bind(plan, &args, NULL, NULL, epilogue, c->workspace);
    return gemm_launch(plan, &args, c->stream);
}
