/* A convolution as the halo and walk kernels see it: in any pass, windows slide over an input.
 *
 * Backward data reads dy with the filter reversed, and has its stride as `phases`. Backward weights has x as its input
 * and dy as its output. The batch takes the place of a missing axis, so that a tile can span images. */
#pragma once

#include "ops/conv/gpu_partial.h"

#include "ops/conv/gpu_window_args.h"

/* Input i meets output o through tap t if  i phases = o stride + t dilation - pad.  Stride or phases is 1. */
typedef struct {
    i64 in, out, taps, stride, phases, dilation, pad;
} window_axis;

typedef struct {
    window_strides stride;
    i64 group;                   /* channels in a group */
    int pack;                    /* elements in 16 bytes */
    int channel_run, column_run; /* the longest aligned runs; an output's hold for the residual too */
} window_image;

typedef struct {
    const conv_problem *conv;
    bool weights; /* the pass */
    window_axis axis[3];
    i64 outer;
    window_image in, out;
    window_strides residual;
    window_filter w;
} window_problem;

/* Offsets are 32 bits wide, and are also formed for places in the padding. */
bool window_is_too_large(const conv_problem *p);
/* False if its sums are empty, or if it is too large. */
bool window_problem_of(const conv_problem *p, window_problem *w);

static inline i64 floor_quotient(i64 a, i64 b) { return a >= 0 ? a / b : -ceil_div(-a, b); }

/* The inputs that the first `outputs` outputs meet. */
static inline i64 first_met(const window_axis *a) { return -floor_quotient(a->pad, a->phases); }
static inline i64 last_met(const window_axis *a, i64 outputs) {
    return floor_quotient((outputs - 1) * a->stride + (a->taps - 1) * a->dilation - a->pad, a->phases);
}
static inline i64 span_met(const window_axis *a, i64 outputs) {
    return max_of(last_met(a, outputs) - first_met(a) + 1, 1);
}
/* How far into the filter the input at `origin` lies for the first output. */
static inline i64 lead_of(const window_axis *a, i64 origin) { return origin * a->phases + a->pad; }

/* What gpu_window.cuh needs, for cells of this many rows. */
void window_prefix(kernel_prefix *prefix, const window_problem *w, i64 rows);

/* Backward weights: adds the time to add up `splits` partial sums, and gives their bytes. Other passes have none. */
size_t window_partial_bytes(const window_problem *w, i64 splits, double *seconds);
kiln_status window_build_finish(const window_problem *w, i64 splits, gemm_plan *finish, window_partial *partial);
