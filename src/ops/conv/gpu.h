/* What the GPU solvers of convolution share. */
#pragma once

#include "blocks/gpu/epilogue.h"
#include "ops/conv/conv.h"

static inline epilogue_form conv_epilogue_form(const conv_problem *p) {
    return (epilogue_form){p->output_type, p->bias_type, p->has_residual, p->function};
}

static inline epilogue_args conv_epilogue_args(const conv_problem *p, const call *c) {
    epilogue_form form = conv_epilogue_form(p);
    epilogue_args e = epilogue_of(&form, c->data[p->output]);
    e.bias = c->data[CONV_BIAS], e.residual = c->data[CONV_RESIDUAL];
    e.alpha = c->alpha, e.beta = c->beta, e.gamma = c->gamma;
    return e;
}

/* With few channels, staging a channels-first y for backward weights would cost more than the product. */
static inline bool conv_reads_y_in_place(const conv_problem *p) {
    return p->output == CONV_W && p->channels < 16 && p->groups == 1 && p->y.channel != 1;
}

/* Whether conv.hopper is the first choice for the layer, whatever its sizes. */
bool conv_hopper_takes(const conv_problem *p);
