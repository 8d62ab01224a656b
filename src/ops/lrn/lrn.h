/* Local response normalisation as its solvers see it: a walk in which one or two axes have a window. */
#pragma once

#include "blocks/walk.h"
#include "core/problem.h"
#include <kiln/lrn.h>

enum { LRN_OUT, LRN_X, LRN_DY }; /* the output is y or dx */

typedef struct {
    problem base;
    kiln_lrn given;
    bool backward;
    walk walk;     /* over the operands; its rank is at most 5 */
    u32 windowed;  /* a bit for each axis of the walk that has the window */
    double factor; /* of the window's sum */
} lrn_problem;

extern const family lrn_family;

static inline const lrn_problem *as_lrn(const problem *p) { return (const lrn_problem *)p; }

kiln_status lrn_reference(const problem *p, const call *c, sink *out);

/* The CPU solver's kernel, for each instruction set. */
typedef void lrn_kernel(const lrn_problem *p, const call *c);
