/* Batch normalisation. Each of the three passes has three calls, which differ in what they let the caller say. */
#include "batch_norm.h"

#include "activation.h"
#include "run.h"
#include "tensor.h"
#include <inttypes.h>

static int64_t parameter_length(miopenBatchNormMode_t mode, const kiln_tensor *x, uint32_t axis) {
    return axis == 1 || (axis && mode == miopenBNPerActivation) ? x->shape[axis] : 1;
}

miopenStatus_t batch_norm_parameters(miopenBatchNormMode_t bn_mode, const kiln_tensor *x, kiln_tensor *out) {
    TRY(check_range(bn_mode, miopenBNPerActivation, miopenBNSpatial, "bn_mode"));
    TRY(check_range(x->rank, 2, KILN_MAX_RANK, "the rank of x"));
    int64_t shape[KILN_MAX_RANK];
    for (uint32_t i = 0; i < x->rank; i++) shape[i] = parameter_length(bn_mode, x, i);
    *out = kiln_dense(KILN_F32, x->rank, shape);
    return miopenStatusSuccess;
}

miopenStatus_t batch_norm_check(miopenBatchNormMode_t bn_mode, const kiln_tensor *x, const kiln_tensor *parameters) {
    kiln_tensor expected;
    TRY(batch_norm_parameters(bn_mode, x, &expected));
    return check_shape(parameters, "the parameters' descriptor", &expected, miopenStatusBadParm);
}

kiln_function batch_norm_function(kiln_function f) {
    bool bounded = f.mode == KILN_CLIPPED_RELU || f.mode == KILN_CLAMP;
    return (kiln_function){f.mode, bounded ? f.a : 0, f.mode == KILN_CLAMP ? f.b : 0};
}

miopenStatus_t miopenDeriveBNTensorDescriptor(miopenTensorDescriptor_t derivedBnDesc, miopenTensorDescriptor_t xDesc,
                                              miopenBatchNormMode_t bn_mode) {
    kiln_tensor x, parameters;
    size_t lengths[KILN_MAX_RANK];
    TRY(TO_NATIVE(xDesc, &x));
    TRY(batch_norm_parameters(bn_mode, &x, &parameters));
    for (uint32_t i = 0; i < x.rank; i++) lengths[i] = (size_t)parameters.shape[i];
    return miopenSetTensorDescriptorV2(derivedBnDesc, miopenFloat, (int)x.rank, lengths, NULL);
}

/* ---- What the passes share ---- */

typedef struct {
    miopenHandle_t handle;
    miopenBatchNormMode_t mode;
    miopenTensorDescriptor_t x, y, scale, bias, mean, variance; /* backward, y stands for dy */
    const miopenActivationDescriptor_t *activation;             /* NULL in the calls that take none */
} norm_objects;

#define OBJECTS(y, activation)                                                                                         \
    ((norm_objects){handle, bn_mode, xDesc, y, scaleDesc, biasDesc, meanDesc, varianceDesc, activation})

static miopenStatus_t open_pair(miopenTensorDescriptor_t first, const char *first_name, miopenTensorDescriptor_t second,
                                const char *second_name, kiln_tensor *out) {
    OPEN_NAMED(tensor, a, first, first_name);
    OPEN_NAMED(tensor, b, second, second_name);
    if (tensor_equal(a, b)) return tensor_to_native(a, first_name, out);
    return failure(a->type == b->type ? miopenStatusBadParm : miopenStatusNotImplemented,
                   "%s and %s must have the same type, lengths and strides", first_name, second_name);
}

/* The statistics' type. They must otherwise be like the parameters. */
static miopenStatus_t open_statistics(const norm_objects *o, const kiln_tensor *parameters, uint32_t *type) {
    kiln_tensor t;
    TRY(open_pair(o->mean, "the mean's descriptor", o->variance, "the variance's descriptor", &t));
    TRY(check_shape(&t, "the mean's descriptor", parameters, miopenStatusBadParm));
    for (uint32_t i = 0; i < t.rank; i++)
        if (t.shape[i] > 1 && t.stride[i] != parameters->stride[i])
            return failure(miopenStatusNotImplemented,
                           "stride %u is %" PRId64 " for the mean, but %" PRId64 " for the scale", i, t.stride[i],
                           parameters->stride[i]);
    *type = t.type;
    return miopenStatusSuccess;
}

/* `d` brings the op, and dx if there is one. `args` brings all but its size. */
static miopenStatus_t run(norm_objects o, kiln_batch_norm *d, kiln_batch_norm_args *args) {
    OPEN_NAMED(context, h, o.handle, "handle");
    d->size = sizeof *d, args->size = sizeof *args;
    TRY(descriptor_to_native(o.x, "xDesc", &d->x));
    TRY(descriptor_to_native(o.y, d->dx.type ? "dyDesc" : "yDesc", &d->y));
    TRY(open_pair(o.scale, "the scale's descriptor", o.bias, "the bias's descriptor", &d->parameters));
    TRY(batch_norm_check(o.mode, &d->x, &d->parameters));
    if (args->running_mean && args->running_variance) TRY(open_statistics(&o, &d->parameters, &d->running_type));
    if (args->saved_mean && args->saved_inverse_deviation) TRY(open_statistics(&o, &d->parameters, &d->saved_type));
    if (o.activation) TRY(activation_to_native(*o.activation, &d->function));
    d->function = batch_norm_function(d->function);
    if (!args->scale) return bad_parameter("bnScale is NULL");
    if (!args->bias && (!d->dx.type || d->function.mode)) return bad_parameter("bnBias is NULL");
    return job_run(
        h, &(job){.problem = d, .addresses = ADDRESSES(args->x, args->y, args->dy, args->dx), .borrows = true}, args);
}

static miopenStatus_t forward(norm_objects o, uint32_t op, const void *alpha, const void *beta,
                              kiln_batch_norm_args args) {
    blend b;
    TRY(blend_read(alpha, beta, &b));
    args.alpha = &b.alpha, args.beta = &b.beta;
    if (!args.running_mean || !args.running_variance) op = KILN_BATCH_NORM_TRAINING;
    return run(o, &(kiln_batch_norm){.op = op}, &args);
}

static miopenStatus_t backward(norm_objects o, miopenTensorDescriptor_t dxDesc, const void *const factors[4],
                               kiln_batch_norm_args args) {
    kiln_batch_norm d = {.op = KILN_BATCH_NORM_TRAINING_BACKWARD};
    blend data, parameters;
    TRY(TO_NATIVE(dxDesc, &d.dx));
    TRY(blend_read(factors[0], factors[1], &data));
    TRY(blend_read(factors[2], factors[3], &parameters));
    args.alpha = &data.alpha, args.beta = &data.beta;
    args.parameter_alpha = &parameters.alpha, args.parameter_beta = &parameters.beta;
    return run(o, &d, &args);
}

/* ---- Training ---- */

#define TRAIN(activation)                                                                                              \
    forward(OBJECTS(yDesc, activation), KILN_BATCH_NORM_TRAINING, alpha, beta,                                         \
            (kiln_batch_norm_args){.epsilon = epsilon,                                                                 \
                                   .momentum = expAvgFactor,                                                           \
                                   .x = x,                                                                             \
                                   .y = y,                                                                             \
                                   .scale = bnScale,                                                                   \
                                   .bias = bnBias,                                                                     \
                                   .running_mean = resultRunningMean,                                                  \
                                   .running_variance = resultRunningVariance,                                          \
                                   .saved_mean = resultSaveMean,                                                       \
                                   .saved_inverse_deviation = resultSaveInvVariance})

miopenStatus_t miopenBatchNormalizationForwardTraining(miopenHandle_t handle, miopenBatchNormMode_t bn_mode,
                                                       void *alpha, void *beta, miopenTensorDescriptor_t xDesc,
                                                       const void *x, miopenTensorDescriptor_t yDesc, void *y,
                                                       miopenTensorDescriptor_t bnScaleBiasMeanVarDesc, void *bnScale,
                                                       void *bnBias, double expAvgFactor, void *resultRunningMean,
                                                       void *resultRunningVariance, double epsilon,
                                                       void *resultSaveMean, void *resultSaveInvVariance) {
    return miopenBatchNormalizationForwardTraining_V2(
        handle, bn_mode, alpha, beta, xDesc, x, yDesc, y, bnScaleBiasMeanVarDesc, bnScaleBiasMeanVarDesc,
        bnScaleBiasMeanVarDesc, bnScaleBiasMeanVarDesc, bnScale, bnBias, expAvgFactor, resultRunningMean,
        resultRunningVariance, epsilon, resultSaveMean, resultSaveInvVariance);
}

miopenStatus_t miopenBatchNormalizationForwardTraining_V2(
    miopenHandle_t handle, miopenBatchNormMode_t bn_mode, void *alpha, void *beta, miopenTensorDescriptor_t xDesc,
    const void *x, miopenTensorDescriptor_t yDesc, void *y, miopenTensorDescriptor_t scaleDesc,
    miopenTensorDescriptor_t biasDesc, miopenTensorDescriptor_t meanDesc, miopenTensorDescriptor_t varianceDesc,
    void *bnScale, void *bnBias, double expAvgFactor, void *resultRunningMean, void *resultRunningVariance,
    double epsilon, void *resultSaveMean, void *resultSaveInvVariance) {
    return TRAIN(NULL);
}

miopenStatus_t miopenBatchNormForwardTrainingActivation(
    miopenHandle_t handle, miopenBatchNormMode_t bn_mode, void *alpha, void *beta, miopenTensorDescriptor_t xDesc,
    const void *x, miopenTensorDescriptor_t yDesc, void *y, miopenTensorDescriptor_t scaleDesc,
    miopenTensorDescriptor_t biasDesc, miopenTensorDescriptor_t meanDesc, miopenTensorDescriptor_t varianceDesc,
    void *bnScale, void *bnBias, double expAvgFactor, void *resultRunningMean, void *resultRunningVariance,
    double epsilon, void *resultSaveMean, void *resultSaveInvVariance, miopenActivationDescriptor_t activDesc) {
    return TRAIN(&activDesc);
}

/* ---- Inference ---- */

#define INFER(activation)                                                                                              \
    forward(OBJECTS(yDesc, activation), KILN_BATCH_NORM_INFERENCE, alpha, beta,                                        \
            (kiln_batch_norm_args){.epsilon = epsilon,                                                                 \
                                   .x = x,                                                                             \
                                   .y = y,                                                                             \
                                   .scale = bnScale,                                                                   \
                                   .bias = bnBias,                                                                     \
                                   .running_mean = estimatedMean,                                                      \
                                   .running_variance = estimatedVariance})

miopenStatus_t miopenBatchNormalizationForwardInference(miopenHandle_t handle, miopenBatchNormMode_t bn_mode,
                                                        void *alpha, void *beta, miopenTensorDescriptor_t xDesc,
                                                        const void *x, miopenTensorDescriptor_t yDesc, void *y,
                                                        miopenTensorDescriptor_t bnScaleBiasMeanVarDesc, void *bnScale,
                                                        void *bnBias, void *estimatedMean, void *estimatedVariance,
                                                        double epsilon) {
    return miopenBatchNormalizationForwardInference_V2(
        handle, bn_mode, alpha, beta, xDesc, x, yDesc, y, bnScaleBiasMeanVarDesc, bnScaleBiasMeanVarDesc,
        bnScaleBiasMeanVarDesc, bnScaleBiasMeanVarDesc, bnScale, bnBias, estimatedMean, estimatedVariance, epsilon);
}

miopenStatus_t miopenBatchNormalizationForwardInference_V2(
    miopenHandle_t handle, miopenBatchNormMode_t bn_mode, void *alpha, void *beta, miopenTensorDescriptor_t xDesc,
    const void *x, miopenTensorDescriptor_t yDesc, void *y, miopenTensorDescriptor_t scaleDesc,
    miopenTensorDescriptor_t biasDesc, miopenTensorDescriptor_t meanDesc, miopenTensorDescriptor_t varianceDesc,
    void *bnScale, void *bnBias, void *estimatedMean, void *estimatedVariance, double epsilon) {
    return INFER(NULL);
}

miopenStatus_t miopenBatchNormForwardInferenceActivation(
    miopenHandle_t handle, miopenBatchNormMode_t bn_mode, void *alpha, void *beta, miopenTensorDescriptor_t xDesc,
    const void *x, miopenTensorDescriptor_t yDesc, void *y, miopenTensorDescriptor_t scaleDesc,
    miopenTensorDescriptor_t biasDesc, miopenTensorDescriptor_t meanDesc, miopenTensorDescriptor_t varianceDesc,
    void *bnScale, void *bnBias, void *estimatedMean, void *estimatedVariance, double epsilon,
    miopenActivationDescriptor_t activDesc) {
    return INFER(&activDesc);
}

/* ---- Gradients ---- */

#define DIFFERENTIATE(activation, bnBias)                                                                              \
    backward(OBJECTS(dyDesc, activation), dxDesc,                                                                      \
             (const void *[]){alphaDataDiff, betaDataDiff, alphaParamDiff, betaParamDiff},                             \
             (kiln_batch_norm_args){.epsilon = epsilon,                                                                \
                                    .x = x,                                                                            \
                                    .scale = bnScale,                                                                  \
                                    .bias = (bnBias),                                                                  \
                                    .saved_mean = (void *)savedMean,                                                   \
                                    .saved_inverse_deviation = (void *)savedInvVariance,                               \
                                    .dy = dy,                                                                          \
                                    .dx = dx,                                                                          \
                                    .dscale = resultBnScaleDiff,                                                       \
                                    .dbias = resultBnBiasDiff})

miopenStatus_t miopenBatchNormalizationBackward(
    miopenHandle_t handle, miopenBatchNormMode_t bn_mode, const void *alphaDataDiff, const void *betaDataDiff,
    const void *alphaParamDiff, const void *betaParamDiff, miopenTensorDescriptor_t xDesc, const void *x,
    miopenTensorDescriptor_t dyDesc, const void *dy, miopenTensorDescriptor_t dxDesc, void *dx,
    miopenTensorDescriptor_t bnScaleBiasDiffDesc, const void *bnScale, void *resultBnScaleDiff, void *resultBnBiasDiff,
    double epsilon, const void *savedMean, const void *savedInvVariance) {
    return miopenBatchNormalizationBackward_V2(
        handle, bn_mode, alphaDataDiff, betaDataDiff, alphaParamDiff, betaParamDiff, xDesc, x, dyDesc, dy, dxDesc, dx,
        bnScaleBiasDiffDesc, bnScaleBiasDiffDesc, bnScaleBiasDiffDesc, bnScaleBiasDiffDesc, bnScale, resultBnScaleDiff,
        resultBnBiasDiff, epsilon, savedMean, savedInvVariance);
}

miopenStatus_t miopenBatchNormalizationBackward_V2(
    miopenHandle_t handle, miopenBatchNormMode_t bn_mode, const void *alphaDataDiff, const void *betaDataDiff,
    const void *alphaParamDiff, const void *betaParamDiff, miopenTensorDescriptor_t xDesc, const void *x,
    miopenTensorDescriptor_t dyDesc, const void *dy, miopenTensorDescriptor_t dxDesc, void *dx,
    miopenTensorDescriptor_t scaleDesc, miopenTensorDescriptor_t biasDesc, miopenTensorDescriptor_t meanDesc,
    miopenTensorDescriptor_t varianceDesc, const void *bnScale, void *resultBnScaleDiff, void *resultBnBiasDiff,
    double epsilon, const void *savedMean, const void *savedInvVariance) {
    return DIFFERENTIATE(NULL, NULL);
}

miopenStatus_t miopenBatchNormBackwardActivation(
    miopenHandle_t handle, miopenBatchNormMode_t bn_mode, const void *alphaDataDiff, const void *betaDataDiff,
    const void *alphaParamDiff, const void *betaParamDiff, miopenTensorDescriptor_t xDesc, const void *x,
    miopenTensorDescriptor_t dyDesc, const void *dy, miopenTensorDescriptor_t dxDesc, void *dx,
    miopenTensorDescriptor_t scaleDesc, miopenTensorDescriptor_t biasDesc, miopenTensorDescriptor_t meanDesc,
    miopenTensorDescriptor_t varianceDesc, const void *bnScale, const void *bnBias, void *resultBnScaleDiff,
    void *resultBnBiasDiff, double epsilon, const void *savedMean, const void *savedInvVariance,
    miopenActivationDescriptor_t activDesc) {
    return DIFFERENTIATE(&activDesc, bnBias);
}
