/* The CTC loss as its solvers see it. */
#pragma once

#include "core/problem.h"
#include "ops/ctc/shape_args.h"
#include <kiln/ctc.h>

typedef struct {
    problem base;
    ctc_shape shape;
    bool has_gradient;
} ctc_problem;

extern const family ctc_family;

static inline const ctc_problem *as_ctc(const problem *p) { return (const ctc_problem *)p; }

/* For calls on host memory. */
static inline int ctc_length(const call *c, int which, i64 sample) { return ((const i32 *)c->data[which])[sample]; }
static inline int ctc_class(const ctc_shape *s, const call *c, i64 sample, i64 state) {
    if (state % 2 == 0) return s->blank;
    return ((const i32 *)c->data[CTC_LABELS])[sample * s->label_stride[0] + state / 2 * s->label_stride[1]];
}

kiln_status ctc_reference(const problem *p, const call *c, sink *out);

/* The CPU solver's kernels, for each instruction set. A thread needs this many floats of scratch for a sample. */
typedef struct {
    i64 (*scratch_floats)(const ctc_problem *p);
    void (*run_sample)(const ctc_problem *p, const call *c, int sample, float *scratch);
} ctc_kernels;
