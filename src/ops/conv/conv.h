/* A convolution as its solvers see it: always plain, and always with three spatial axes.
 *
 * A transposed convolution is the plain one with x and y exchanged, so its forward pass arrives here as backward data
 * (with the epilogue, and perhaps in i8) and its backward data as forward. Missing axes come first and have size 1.
 *
 * On each axis, tap t joins position o of y to position  o * stride - pad + t * dilation  of x, if x has it. Nothing
 * else ties the two sizes: some positions of either may be joined to nothing, and any size of an input may be 0. */
#pragma once

#include "core/problem.h"
#include <kiln/conv.h>

enum { CONV_X, CONV_W, CONV_Y, CONV_BIAS, CONV_RESIDUAL }; /* operands; a gradient takes its tensor's place */

typedef enum { PASS_FORWARD, PASS_BACKWARD_DATA, PASS_BACKWARD_WEIGHTS } conv_pass;

typedef struct {
    i64 x, y, taps; /* sizes */
    i64 stride, dilation, pad;
} conv_axis;

/* In elements, and 0 on an axis of size 1. `outer` steps over the batch, or in w over the filters. */
typedef struct {
    i64 outer, channel, spatial[3];
} conv_strides;

typedef struct {
    problem base;
    conv_pass pass;
    int output; /* CONV_Y, CONV_X or CONV_W, by the pass */
    i64 batch, groups;
    i64 channels, filters; /* of x and of y, in each group */
    conv_axis axis[3];
    conv_strides x, w, y;
    u32 type, output_type; /* they differ only for i8 */

    /* output = function(alpha sum + beta output + bias + gamma residual), on the output's channels and positions.
     * An i32 output has only alpha and beta, applied in double. Backward weights likewise has only those two. */
    u32 bias_type; /* 0 if there is none */
    i64 bias_stride;
    bool has_residual;
    conv_strides residual;
    kiln_function function;
} conv_problem;

extern const family conv_family;

static inline const conv_problem *as_conv(const problem *p) { return (const conv_problem *)p; }
static inline bool conv_is_packed(const conv_problem *p) { return p->base.flags & KILN_PACKED_WEIGHTS; }
static inline i64 conv_taps(const conv_problem *p) { return p->axis[0].taps * p->axis[1].taps * p->axis[2].taps; }
static inline i64 conv_x_pixels(const conv_problem *p) { return p->axis[0].x * p->axis[1].x * p->axis[2].x; }
static inline i64 conv_y_pixels(const conv_problem *p) { return p->axis[0].y * p->axis[1].y * p->axis[2].y; }

/* The strides of a checked tensor of rank 3 to 5, spread over three spatial axes. */
conv_strides conv_strides_of(const kiln_tensor *t);

kiln_status conv_reference(const problem *p, const call *c, sink *out);
void conv_sample(rng *r, void *description);
