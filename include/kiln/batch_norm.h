/* Batch normalisation and its gradients.
 *
 * A feature is the m elements of x that share a scale. With its mean and its biased variance,
 *     r = 1 / sqrt(variance + epsilon),   y = alpha f(scale (x - mean) r + bias) + beta y. */
#ifndef KILN_BATCH_NORM_H
#define KILN_BATCH_NORM_H

#include <kiln/activation.h>
#include <kiln/core.h>

enum {
    /* Takes the statistics from x. Saves mean and r, and moves the running statistics, if the problem has them:
     * running = (1 - momentum) running + momentum batch, where the batch's variance is the unbiased one. */
    KILN_BATCH_NORM_TRAINING = 0x1000,
    KILN_BATCH_NORM_INFERENCE = 0x1001, /* reads the running statistics instead */
    /* dx, dscale and dbias from x and dy. Reads the saved statistics if the problem has them, or works them out. */
    KILN_BATCH_NORM_TRAINING_BACKWARD = 0x1002,
    KILN_BATCH_NORM_INFERENCE_BACKWARD = 0x1003, /* the same, with the running statistics as constants */
};

typedef struct {
    uint32_t size, op;
    /* One shape and one type (f32, f16 or bf16), and each its own strides. Backward, y describes dy. */
    kiln_tensor x, y, dx;
    /* The form of scale, bias, dscale and dbias, in any of those types. It has x's rank, and size 1 on the axes that
     * the statistics run over: (1, C, 1, 1) is the spatial kind, and (1, C, H, W) the per-activation kind. */
    kiln_tensor parameters;
    /* Statistics have the parameters' shape and strides, and these types. 0 leaves a pair out. */
    uint32_t running_type, saved_type;
    kiln_function function; /* f: KILN_IDENTITY, KILN_RELU, KILN_CLIPPED_RELU or KILN_CLAMP */
} kiln_batch_norm;

/* A pass ignores what it has no use for. y may be the same memory as x, and dx as x or dy, given the same strides. */
typedef struct {
    uint64_t size;
    void *workspace;
    uint64_t workspace_bytes;
    /* On the host; NULL means 1 and 0. The first two blend y or dx, and the others dscale and dbias. */
    const float *alpha, *beta, *parameter_alpha, *parameter_beta;
    double epsilon, momentum;
    const void *x;
    void *y;
    const void *scale, *bias; /* NULL means 1 and 0. A backward pass needs the bias only for f. */
    void *running_mean, *running_variance;
    void *saved_mean, *saved_inverse_deviation; /* the second is r */
    const void *dy;
    void *dx, *dscale, *dbias; /* the last two may be NULL */
} kiln_batch_norm_args;

#endif
