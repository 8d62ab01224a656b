/* Fusion plans. plan.c keeps the chain and arguments.c its pointers; steps.c turns both into native calls, as few as
 * it can; execute.c compiles and runs those. */
#pragma once

#include "conv/conv.h"
#include "tensor.h"

enum { MOST_OPERATIONS = 8 };

typedef enum {
    FUSED_CONV = 1,
    FUSED_BIAS,
    FUSED_ACTIVATION,
    FUSED_NORM_INFERENCE,
    FUSED_NORM_TRAINING,
    FUSED_ACTIVATION_BACKWARD,
    FUSED_NORM_BACKWARD,
} fused_kind;

/* "a convolution" and so on. */
const char *fused_kind_name(fused_kind kind);

typedef struct {
    fused_kind kind;
    int place;           /* in its plan */
    kiln_tensor operand; /* the filter, the bias, or the parameters of batch-norm inference */
    convolution conv;
    miopenActivationMode_t activation;
    miopenBatchNormMode_t norm_mode;
    bool running; /* whether training moves the running statistics */
} fused_op;

typedef struct {
    miopenFusionDirection_t direction;
    tensor input;
    bool compiled;
    int count;
    fused_op ops[MOST_OPERATIONS];
    miopenFusionOpDescriptor_t tokens[MOST_OPERATIONS]; /* each stands for a copy of its operation */
} fusion_plan;

typedef struct {
    fused_kind kind; /* 0 until they are set */
    blend factors;
    const void *data; /* the filter, the bias, or the y of an activation's gradient */
    double a, b, c;   /* an activation's parameters */
    kiln_batch_norm_args norm;
    bool has_running, has_saved;
} fused_args;

typedef struct {
    fused_args of[MOST_OPERATIONS];
} fusion_args;

extern const object_kind fusion_plan_kind, fused_op_kind, fusion_args_kind;

/* One native call. Its arguments point to its own factors, so it is never copied. */
typedef struct {
    union {
        kiln_activation activation;
        kiln_arithmetic arithmetic;
        kiln_batch_norm norm;
        kiln_bias bias;
        kiln_conv conv;
    } problem;
    union {
        kiln_activation_args activation;
        kiln_arithmetic_args arithmetic;
        kiln_batch_norm_args norm;
        kiln_bias_args bias;
        kiln_conv_args conv;
    } args;
    blend factors;
    job job;
} fused_step;

typedef struct {
    const fusion_plan *plan;
    const fusion_args *args;
    kiln_tensor input, output;
    const void *input_data;
    void *output_data, *workspace;
    size_t workspace_bytes;
} fusion_call;

typedef struct {
    int count;
    fused_step items[MOST_OPERATIONS];
} fused_steps;

/* The chain must have passed fusion_check_chain, which gives UnsupportedOp if it cannot be run. */
miopenStatus_t fusion_check_chain(const fusion_plan *plan);
miopenStatus_t fusion_steps(const fusion_call *call, fused_steps *out);
