/* Batch normalisation: y = scale (x - mean) / sqrt(variance + epsilon) + bias.
 *
 * Statistics come in pairs, and if either pointer of a pair is NULL both are left out. The _V2 calls let the statistics
 * have another type than scale and bias. The Activation calls also apply PASTHRU, RELU, CLIPPEDRELU or CLAMP to y. */
#ifndef MIOPEN_API_BATCH_NORM_H
#define MIOPEN_API_BATCH_NORM_H

#include <miopen/api/activation.h>

typedef enum {
    miopenBNPerActivation = 0, /* parameters are (1, C, [D,] H, W) */
    miopenBNSpatial = 1        /* parameters are (1, C, [1,] 1, 1) */
} miopenBatchNormMode_t;

/* Describes the parameters for this x and mode, always in float. */
MIOPEN_EXPORT miopenStatus_t miopenDeriveBNTensorDescriptor(miopenTensorDescriptor_t derivedBnDesc,
                                                            miopenTensorDescriptor_t xDesc,
                                                            miopenBatchNormMode_t bn_mode);

/* running = (1 - expAvgFactor) running + expAvgFactor batch, with the batch's unbiased variance.
 * resultSaveInvVariance gets 1 / sqrt(variance + epsilon). */
MIOPEN_EXPORT miopenStatus_t miopenBatchNormalizationForwardTraining(
    miopenHandle_t handle, miopenBatchNormMode_t bn_mode, void *alpha, void *beta, miopenTensorDescriptor_t xDesc,
    const void *x, miopenTensorDescriptor_t yDesc, void *y, miopenTensorDescriptor_t bnScaleBiasMeanVarDesc,
    void *bnScale, void *bnBias, double expAvgFactor, void *resultRunningMean, void *resultRunningVariance,
    double epsilon, void *resultSaveMean, void *resultSaveInvVariance);
MIOPEN_EXPORT miopenStatus_t miopenBatchNormalizationForwardTraining_V2(
    miopenHandle_t handle, miopenBatchNormMode_t bn_mode, void *alpha, void *beta, miopenTensorDescriptor_t xDesc,
    const void *x, miopenTensorDescriptor_t yDesc, void *y, miopenTensorDescriptor_t scaleDesc,
    miopenTensorDescriptor_t biasDesc, miopenTensorDescriptor_t meanDesc, miopenTensorDescriptor_t varianceDesc,
    void *bnScale, void *bnBias, double expAvgFactor, void *resultRunningMean, void *resultRunningVariance,
    double epsilon, void *resultSaveMean, void *resultSaveInvVariance);
MIOPEN_EXPORT miopenStatus_t miopenBatchNormForwardTrainingActivation(
    miopenHandle_t handle, miopenBatchNormMode_t bn_mode, void *alpha, void *beta, miopenTensorDescriptor_t xDesc,
    const void *x, miopenTensorDescriptor_t yDesc, void *y, miopenTensorDescriptor_t scaleDesc,
    miopenTensorDescriptor_t biasDesc, miopenTensorDescriptor_t meanDesc, miopenTensorDescriptor_t varianceDesc,
    void *bnScale, void *bnBias, double expAvgFactor, void *resultRunningMean, void *resultRunningVariance,
    double epsilon, void *resultSaveMean, void *resultSaveInvVariance, miopenActivationDescriptor_t activDesc);

/* Without the estimates, these take the batch's own statistics. */
MIOPEN_EXPORT miopenStatus_t miopenBatchNormalizationForwardInference(
    miopenHandle_t handle, miopenBatchNormMode_t bn_mode, void *alpha, void *beta, miopenTensorDescriptor_t xDesc,
    const void *x, miopenTensorDescriptor_t yDesc, void *y, miopenTensorDescriptor_t bnScaleBiasMeanVarDesc,
    void *bnScale, void *bnBias, void *estimatedMean, void *estimatedVariance, double epsilon);
MIOPEN_EXPORT miopenStatus_t miopenBatchNormalizationForwardInference_V2(
    miopenHandle_t handle, miopenBatchNormMode_t bn_mode, void *alpha, void *beta, miopenTensorDescriptor_t xDesc,
    const void *x, miopenTensorDescriptor_t yDesc, void *y, miopenTensorDescriptor_t scaleDesc,
    miopenTensorDescriptor_t biasDesc, miopenTensorDescriptor_t meanDesc, miopenTensorDescriptor_t varianceDesc,
    void *bnScale, void *bnBias, void *estimatedMean, void *estimatedVariance, double epsilon);
MIOPEN_EXPORT miopenStatus_t miopenBatchNormForwardInferenceActivation(
    miopenHandle_t handle, miopenBatchNormMode_t bn_mode, void *alpha, void *beta, miopenTensorDescriptor_t xDesc,
    const void *x, miopenTensorDescriptor_t yDesc, void *y, miopenTensorDescriptor_t scaleDesc,
    miopenTensorDescriptor_t biasDesc, miopenTensorDescriptor_t meanDesc, miopenTensorDescriptor_t varianceDesc,
    void *bnScale, void *bnBias, void *estimatedMean, void *estimatedVariance, double epsilon,
    miopenActivationDescriptor_t activDesc);

/* Without the saved statistics, these work them out again, which is their only use of epsilon. */
MIOPEN_EXPORT miopenStatus_t miopenBatchNormalizationBackward(
    miopenHandle_t handle, miopenBatchNormMode_t bn_mode, const void *alphaDataDiff, const void *betaDataDiff,
    const void *alphaParamDiff, const void *betaParamDiff, miopenTensorDescriptor_t xDesc, const void *x,
    miopenTensorDescriptor_t dyDesc, const void *dy, miopenTensorDescriptor_t dxDesc, void *dx,
    miopenTensorDescriptor_t bnScaleBiasDiffDesc, const void *bnScale, void *resultBnScaleDiff, void *resultBnBiasDiff,
    double epsilon, const void *savedMean, const void *savedInvVariance);
MIOPEN_EXPORT miopenStatus_t miopenBatchNormalizationBackward_V2(
    miopenHandle_t handle, miopenBatchNormMode_t bn_mode, const void *alphaDataDiff, const void *betaDataDiff,
    const void *alphaParamDiff, const void *betaParamDiff, miopenTensorDescriptor_t xDesc, const void *x,
    miopenTensorDescriptor_t dyDesc, const void *dy, miopenTensorDescriptor_t dxDesc, void *dx,
    miopenTensorDescriptor_t scaleDesc, miopenTensorDescriptor_t biasDesc, miopenTensorDescriptor_t meanDesc,
    miopenTensorDescriptor_t varianceDesc, const void *bnScale, void *resultBnScaleDiff, void *resultBnBiasDiff,
    double epsilon, const void *savedMean, const void *savedInvVariance);
MIOPEN_EXPORT miopenStatus_t miopenBatchNormBackwardActivation(
    miopenHandle_t handle, miopenBatchNormMode_t bn_mode, const void *alphaDataDiff, const void *betaDataDiff,
    const void *alphaParamDiff, const void *betaParamDiff, miopenTensorDescriptor_t xDesc, const void *x,
    miopenTensorDescriptor_t dyDesc, const void *dy, miopenTensorDescriptor_t dxDesc, void *dx,
    miopenTensorDescriptor_t scaleDesc, miopenTensorDescriptor_t biasDesc, miopenTensorDescriptor_t meanDesc,
    miopenTensorDescriptor_t varianceDesc, const void *bnScale, const void *bnBias, void *resultBnScaleDiff,
    void *resultBnBiasDiff, double epsilon, const void *savedMean, const void *savedInvVariance,
    miopenActivationDescriptor_t activDesc);

#endif
