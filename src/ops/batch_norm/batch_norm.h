/* Batch normalisation as its solvers see it: up to two reductions over each feature, then an element-wise pass. */
#pragma once

#include "blocks/walk.h"
#include "core/problem.h"
#include "ops/batch_norm/feature_args.h"
#include <kiln/batch_norm.h>

typedef struct {
    problem base;
    walk walk; /* over x, the output, dy (x again if there is none), and the parameters */
    u32 kept;  /* a bit for each axis of the walk along which the feature changes */
    i64 features, terms;
    bool backward, inference;
    bool measures; /* the statistics come from x */
    kiln_function function;
} batch_norm_problem;

extern const family batch_norm_family;

static inline const batch_norm_problem *as_batch_norm(const problem *p) { return (const batch_norm_problem *)p; }

norm_call norm_call_of(const batch_norm_problem *p, const call *c);

kiln_status batch_norm_reference(const problem *p, const call *c, sink *out);

/* The CPU solver's kernel, for each instruction set. */
typedef void batch_norm_kernel(const batch_norm_problem *p, const call *c);
