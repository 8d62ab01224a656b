/* A softmax as its solvers see it: a reduction, and then a map that uses its results. */
#pragma once

#include "blocks/walk.h"
#include "core/problem.h"
#include <kiln/softmax.h>

enum { SOFTMAX_OUT, SOFTMAX_IN, SOFTMAX_DY }; /* operands: y or dx; x or y; and dy if backward */

typedef struct {
    problem base;
    u32 axes;
    bool log, backward;
    walk walk; /* over the operands, and last the sums, which are never stored */
} softmax_problem;

extern const family softmax_family;

static inline const softmax_problem *as_softmax(const problem *p) { return (const softmax_problem *)p; }

kiln_status softmax_reference(const problem *p, const call *c, sink *out);

/* The CPU solver's kernel, for each instruction set. */
typedef void softmax_kernel(const softmax_problem *p, const call *c);
