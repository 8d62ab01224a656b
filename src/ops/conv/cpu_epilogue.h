/* From a buffer of sums to the output. */
#pragma once

#include "ops/conv/cpu_window.h"

/* Sums for a block of the output. With i8 inputs they hold the bits of i32. */
typedef struct {
    float *values, *spare; /* `count` floats each, in whole cache lines; only an i32 output needs the spare */
    i64 count;
    const i64 *stride;
    const tensor_view *output;
    box_block block;
    const window *apart; /* if not NULL, its phases lie one after another in the values */
} sum_block;

/* The output is just the sums. */
static inline bool is_plain(const conv_problem *p, const call *c) {
    return c->alpha == 1 && c->beta == 0 && !p->bias_type && !p->has_residual && !p->function.mode;
}

typedef struct {
    /* Applies alpha, beta, bias, residual and function, which spoils the sums, and stores them. */
    void (*finish)(const conv_problem *p, const call *c, const sum_block *sums);
    /* totals += parts, or totals = parts if `first`. The parts are whole numbers in f32, and the totals are i32. */
    void (*add_integers)(float *totals, const float *parts, i64 count, bool first);
} epilogue_kernels;

ISA_DECLARE(const epilogue_kernels, conv_epilogue);

static inline void finish_sums(const conv_problem *p, const call *c, const sum_block *sums) {
    ISA_PICK(p->base.device, conv_epilogue)->finish(p, c, sums);
}
