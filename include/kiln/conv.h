/* Convolution (cross-correlation) in 1, 2 or 3 dimensions, plain or transposed, and its gradients. */
#ifndef KILN_CONV_H
#define KILN_CONV_H

#include <kiln/activation.h>
#include <kiln/core.h>

enum {
    KILN_CONV_FORWARD = 0x100,          /* y = f(alpha conv(x, w) + beta y + bias + gamma residual) */
    KILN_CONV_BACKWARD_DATA = 0x101,    /* dx = alpha (gradient from dy and w) + beta dx */
    KILN_CONV_BACKWARD_WEIGHTS = 0x102, /* dw = alpha (gradient from x and dy) + beta dw */
};

/* x, w and y have one type: f32, f16 or bf16. The forward pass also takes x and w in i8, with y in i32 or f32.
 * In the backward passes they describe the gradients too: y stands for dy, and x or w for the result. */
typedef struct {
    uint32_t size, op;
    kiln_tensor x; /* (batch, channels, spatial...) */
    kiln_tensor w; /* (filters, channels / groups, taps...); transposed: (channels, filters / groups, taps...) */
    kiln_tensor y; /* (batch, filters, spatial...); kiln_conv_output works it out */

    /* One entry for each spatial axis, outermost first. */
    int64_t stride[3], dilation[3]; /* 0 means 1 */
    int64_t pad[3];                 /* zeros at both ends; transposed: outputs dropped from both ends */
    int64_t pad_extra[3];           /* added to `pad` at the high end alone; may be negative down to -pad */
    int64_t output_pad[3];          /* transposed only: more outputs at the high end, below max(stride, dilation) */
    int64_t groups;                 /* 0 means 1 */
    int64_t transposed;             /* 0 or 1 */

    /* The epilogue, for a forward pass with a floating-point y. Each part is optional. */
    kiln_tensor bias;       /* (filters), in y's type or f32 */
    kiln_tensor residual;   /* y's shape and type, with any strides */
    kiln_function function; /* f */
} kiln_conv;

/* A pass ignores the pointers that it has no use for. The output shares no memory with an input, except that y may be
 * the same memory as the residual if their strides are the same. */
typedef struct {
    uint64_t size;
    void *workspace;
    uint64_t workspace_bytes;
    const float *alpha, *beta, *gamma; /* on the host; NULL means 1, 0 and 1. With beta 0 the output is never read. */
    const void *x, *w;
    void *y;
    const void *bias, *residual;
    const kiln_packed *packed_w; /* in place of w, for a plan made with KILN_PACKED_WEIGHTS */
    const void *dy;
    void *dx, *dw;
} kiln_conv_args;

/* The y that goes with the rest of `conv`, whose own y and op are not read. It has no gaps, is channels-last if x is,
 * and has x's type (i32 for i8). `y` may point to conv->y. */
KILN_API kiln_status kiln_conv_output(const kiln_conv *conv, kiln_tensor *y);

#endif
