/* The arguments of a chain's operations. Bad ones are refused here, so that they cannot stop a chain halfway. */
#include "fusion/fusion.h"

#include <math.h>

const object_kind fusion_args_kind = {"the arguments of a fusion plan", sizeof(fusion_args)};

miopenStatus_t miopenCreateOperatorArgs(miopenOperatorArgs_t *args) {
    return object_create(&fusion_args_kind, &(fusion_args){0}, args);
}

miopenStatus_t miopenDestroyOperatorArgs(miopenOperatorArgs_t args) { return object_destroy(&fusion_args_kind, args); }

static miopenStatus_t set(miopenOperatorArgs_t args, miopenFusionOpDescriptor_t token, const void *alpha,
                          const void *beta, fused_args value) {
    OPEN(fusion_args, all, args);
    OPEN_NAMED(fused_op, op, token, "the operation");
    if (op->kind != value.kind)
        return bad_parameter("the operation is %s, but this call is for %s", fused_kind_name(op->kind),
                             fused_kind_name(value.kind));
    if (!(value.norm.epsilon >= 0) || !isfinite(value.norm.momentum))
        return bad_parameter("epsilon is %g and expAvgFactor %g, but must be 0 or more and finite", value.norm.epsilon,
                             value.norm.momentum);
    value.factors = blend_or_default(alpha, beta);
    value.has_running = value.norm.running_mean && value.norm.running_variance;
    value.has_saved = value.norm.saved_mean && value.norm.saved_inverse_deviation;
    all->of[op->place] = value;
    return miopenStatusSuccess;
}

miopenStatus_t miopenSetOpArgsConvForward(miopenOperatorArgs_t args, miopenFusionOpDescriptor_t convOp,
                                          const void *alpha, const void *beta, const void *w) {
    REQUIRE(w);
    return set(args, convOp, alpha, beta, (fused_args){FUSED_CONV, .data = w});
}

miopenStatus_t miopenSetOpArgsBiasForward(miopenOperatorArgs_t args, miopenFusionOpDescriptor_t biasOp,
                                          const void *alpha, const void *beta, const void *bias) {
    REQUIRE(bias);
    return set(args, biasOp, alpha, beta, (fused_args){FUSED_BIAS, .data = bias});
}

miopenStatus_t miopenSetOpArgsActivForward(miopenOperatorArgs_t args, miopenFusionOpDescriptor_t activFwdOp,
                                           const void *alpha, const void *beta, double activAlpha, double activBeta,
                                           double activGamma) {
    return set(args, activFwdOp, alpha, beta,
               (fused_args){FUSED_ACTIVATION, .a = activAlpha, .b = activBeta, .c = activGamma});
}

miopenStatus_t miopenSetOpArgsActivBackward(miopenOperatorArgs_t args, miopenFusionOpDescriptor_t activBwdOp,
                                            const void *alpha, const void *beta, const void *y, const void *reserved,
                                            double activAlpha, double activBeta, double activGamma) {
    (void)reserved;
    REQUIRE(y);
    return set(args, activBwdOp, alpha, beta,
               (fused_args){FUSED_ACTIVATION_BACKWARD, .data = y, .a = activAlpha, .b = activBeta, .c = activGamma});
}

miopenStatus_t miopenSetOpArgsBatchNormInference(miopenOperatorArgs_t args, miopenFusionOpDescriptor_t bnOp,
                                                 const void *alpha, const void *beta, const void *bnScale,
                                                 const void *bnBias, const void *estimatedMean,
                                                 const void *estimatedVariance, double epsilon) {
    if (!(bnScale && bnBias && estimatedMean && estimatedVariance))
        return bad_parameter("the scale, the bias or one of the estimates is NULL");
    kiln_batch_norm_args norm = {.epsilon = epsilon,
                                 .scale = bnScale,
                                 .bias = bnBias,
                                 .running_mean = (void *)estimatedMean,
                                 .running_variance = (void *)estimatedVariance};
    return set(args, bnOp, alpha, beta, (fused_args){FUSED_NORM_INFERENCE, .norm = norm});
}

miopenStatus_t miopenSetOpArgsBatchNormForward(miopenOperatorArgs_t args, miopenFusionOpDescriptor_t bnOp,
                                               const void *alpha, const void *beta, const void *bnScale,
                                               const void *bnBias, void *savedMean, void *savedInvVariance,
                                               void *runningMean, void *runningVariance, double expAvgFactor,
                                               double epsilon) {
    REQUIRE(bnScale);
    REQUIRE(bnBias);
    kiln_batch_norm_args norm = {.epsilon = epsilon,
                                 .momentum = expAvgFactor,
                                 .scale = bnScale,
                                 .bias = bnBias,
                                 .running_mean = runningMean,
                                 .running_variance = runningVariance,
                                 .saved_mean = savedMean,
                                 .saved_inverse_deviation = savedInvVariance};
    return set(args, bnOp, alpha, beta, (fused_args){FUSED_NORM_TRAINING, .norm = norm});
}

/* With no epsilon among these, the statistics cannot be worked out again. */
miopenStatus_t miopenSetOpArgsBatchNormBackward(miopenOperatorArgs_t args, miopenFusionOpDescriptor_t bnOp,
                                                const void *alpha, const void *beta, const void *x, const void *bnScale,
                                                const void *bnBias, void *resultBnScaleDiff, void *resultBnBiasDiff,
                                                const void *savedMean, const void *savedInvVariance) {
    if (!(x && bnScale && bnBias && savedMean && savedInvVariance))
        return bad_parameter("x, the scale, the bias or one of the saved statistics is NULL");
    kiln_batch_norm_args norm = {.x = x,
                                 .scale = bnScale,
                                 .bias = bnBias,
                                 .saved_mean = (void *)savedMean,
                                 .saved_inverse_deviation = (void *)savedInvVariance,
                                 .dscale = resultBnScaleDiff,
                                 .dbias = resultBnBiasDiff};
    return set(args, bnOp, alpha, beta, (fused_args){FUSED_NORM_BACKWARD, .norm = norm});
}
