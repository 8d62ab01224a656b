/* A bias as its solvers see it: forward is an element-wise sum, and backward a reduction. */
#pragma once

#include "blocks/walk.h"
#include "core/problem.h"
#include <kiln/bias.h>

enum { BIAS_Y, BIAS_X, BIAS_BIAS };                    /* the operands of the forward pass */
enum { BIAS_DY = REDUCE_IN, BIAS_DBIAS = REDUCE_OUT }; /* and of the backward one */

typedef struct {
    problem base;
    walk walk; /* over the operands, with the bias repeated along every axis but the channels */
} bias_problem;

extern const family bias_family;

static inline const bias_problem *as_bias(const problem *p) { return (const bias_problem *)p; }

kiln_status bias_reference(const problem *p, const call *c, sink *out);

/* The CPU solver's kernel, for each instruction set. */
typedef void bias_kernel(const bias_problem *p, const call *c);
