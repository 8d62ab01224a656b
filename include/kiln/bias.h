/* A bias for each channel, and its gradient. A convolution can also add its bias itself: see kiln_conv. */
#ifndef KILN_BIAS_H
#define KILN_BIAS_H

#include <kiln/core.h>

enum {
    KILN_BIAS_FORWARD = 0x300,  /* y[n,k,...] = alpha (x[n,k,...] + bias[k]) + beta y[n,k,...] */
    KILN_BIAS_BACKWARD = 0x301, /* dbias[k] = alpha sum(dy[n,k,...]) + beta dbias[k] */
};

typedef struct {
    uint32_t size, op;
    kiln_tensor x;    /* forward only; y's shape and type */
    kiln_tensor y;    /* or dy: (batch, channels, ...) in f32, f16 or bf16 */
    kiln_tensor bias; /* or dbias: (channels), in y's type or f32 */
} kiln_bias;

/* y may be the same memory as x if their strides are the same. */
typedef struct {
    uint64_t size;
    void *workspace;
    uint64_t workspace_bytes;
    const float *alpha, *beta; /* on the host; NULL means 1 and 0. With beta 0 the output is never read. */
    const void *x, *bias;
    void *y;
    const void *dy;
    void *dbias;
} kiln_bias_args;

#endif
