/* Activations: one function applied to each element, and its gradient. */
#ifndef KILN_ACTIVATION_H
#define KILN_ACTIVATION_H

#include <kiln/core.h>

enum {
    KILN_ACTIVATION_FORWARD = 0x200,  /* y = alpha f(x) + beta y */
    KILN_ACTIVATION_BACKWARD = 0x201, /* dx = alpha dy f'(x) + beta dx */
};

/* a, b and c are the parameters in kiln_function. Each mode gives NaN for NaN. */
typedef enum {
    KILN_IDENTITY = 0,     /* x */
    KILN_SIGMOID = 1,      /* 1 / (1 + e^-x) */
    KILN_SCALED_TANH = 2,  /* b tanh(a x) */
    KILN_RELU = 3,         /* max(x, 0) */
    KILN_SOFTPLUS = 4,     /* ln(1 + e^x) */
    KILN_ABS = 5,          /* |x| */
    KILN_POWER = 6,        /* (a + b x)^c, and 0 where a + b x <= 1e-6 (1e-4 for f16) */
    KILN_CLIPPED_RELU = 7, /* min(max(x, 0), a) */
    KILN_LEAKY_RELU = 8,   /* x > 0 ? x : a x */
    KILN_ELU = 9,          /* x > 0 ? x : a (e^x - 1) */
    KILN_CLAMP = 10,       /* max(min(x, b), a) */
    KILN_GELU = 11,        /* x (1 + erf(x / sqrt 2)) / 2 */
    KILN_GELU_TANH = 12,   /* x (1 + tanh(sqrt(2 / pi) (x + 0.044715 x^3))) / 2 */
    KILN_SILU = 13,        /* x / (1 + e^-x) */
    KILN_TANH = 14,        /* tanh(x) */
} kiln_function_mode;

typedef struct {
    uint32_t mode;
    float a, b, c;
} kiln_function;

/* All tensors have one shape and one type (f32, f16 or bf16), and each has its own strides. */
typedef struct {
    uint32_t size, op;
    kiln_function function;
    /* Forward takes x and y. Backward takes dy, dx and one of x and y; given both, it reads x. y alone will do where
     * it decides the gradient, which is what a forward pass in place or fused leaves behind: the identity, sigmoid,
     * both tanh modes, ReLU, softplus, and leaky ReLU and ELU with a >= 0. */
    kiln_tensor x, y, dy, dx;
} kiln_activation;

/* The output may be the same memory as an input with the same strides. */
typedef struct {
    uint64_t size;
    void *workspace;
    uint64_t workspace_bytes;
    const float *alpha, *beta; /* on the host; NULL means 1 and 0. With beta 0 the output is never read. */
    const void *x;
    void *y; /* only read by the backward pass */
    const void *dy;
    void *dx;
} kiln_activation_args;

#endif
