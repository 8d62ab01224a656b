/* A pooling as its solvers see it: always five axes. */
#pragma once

#include "core/problem.h"
#include "ops/pooling/axis_args.h"
#include <kiln/pooling.h>

typedef struct {
    problem base;
    kiln_pooling given; /* checked, with its defaults filled in */
    bool backward, in_image;
    bool channels_last; /* the channels are x's innermost axis */
    /* Axes that can be are joined: the batch with channels that follow it, and those that one window covers whole. */
    pool_axis axis[POOL_AXES];
} pooling_problem;

extern const family pooling_family;

static inline const pooling_problem *as_pooling(const problem *p) { return (const pooling_problem *)p; }

/* True if one window is the whole axis, with no padding. */
static inline bool axis_is_covered(const pool_axis *a) {
    return a->out == 1 && a->window == a->in && a->dilation == 1 && !a->pad;
}

static inline double pooling_taps(const pooling_problem *p) {
    return (double)p->axis[AXIS_D].window * (double)p->axis[AXIS_H].window * (double)p->axis[AXIS_W].window;
}

kiln_status pooling_reference(const problem *p, const call *c, sink *out);
void pooling_sample(rng *r, void *description);
double pooling_trial_index(const problem *p, i64 index, rng *r);

/* The CPU solver's kernel, for each instruction set. */
typedef void pooling_kernel(const pooling_problem *p, const call *c);
