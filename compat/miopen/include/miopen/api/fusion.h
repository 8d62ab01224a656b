/* Fusion plans: a chain of operations that is described once and executed by one call.
 *
 * A forward chain gives what the separate calls would if the first read the input and wrote the output, and the others
 * worked in place on the output. That also says what each one's `alpha` and `beta` do; NULL means 1 and 0. Only the
 * first may be a convolution. A backward chain is the gradient of a batch norm, an activation, or a batch norm followed
 * by an activation: its input is dy, its output is dx, and the order of its operations makes no difference. */
#ifndef MIOPEN_API_FUSION_H
#define MIOPEN_API_FUSION_H

#include <miopen/api/batch_norm.h>
#include <miopen/api/convolution.h>

/* Only a vertical plan compiles. */
typedef enum { miopenVerticalFusion = 0, miopenHorizontalFusion = 1 } miopenFusionDirection_t;

typedef struct miopenFusionPlanDescriptor *miopenFusionPlanDescriptor_t;
typedef struct miopenFusionOpDescriptor *miopenFusionOpDescriptor_t;
typedef struct miopenOperatorDescriptor *miopenOperatorDescriptor_t; /* no call takes one */
typedef struct miopenOperatorArgs *miopenOperatorArgs_t;

/* ---- Plans. They copy the descriptors that they are given, and own up to 8 operations. ---- */

MIOPEN_EXPORT miopenStatus_t miopenCreateFusionPlan(miopenFusionPlanDescriptor_t *fusePlanDesc,
                                                    miopenFusionDirection_t fuseDirection,
                                                    miopenTensorDescriptor_t inputDesc);
MIOPEN_EXPORT miopenStatus_t miopenDestroyFusionPlan(miopenFusionPlanDescriptor_t fusePlanDesc);
MIOPEN_EXPORT miopenStatus_t miopenFusionPlanGetOp(miopenFusionPlanDescriptor_t fusePlanDesc, int op_idx,
                                                   miopenFusionOpDescriptor_t *op);

MIOPEN_EXPORT miopenStatus_t miopenCreateOpConvForward(miopenFusionPlanDescriptor_t fusePlanDesc,
                                                       miopenFusionOpDescriptor_t *convOp,
                                                       miopenConvolutionDescriptor_t convDesc,
                                                       miopenTensorDescriptor_t wDesc);
MIOPEN_EXPORT miopenStatus_t miopenCreateOpBiasForward(miopenFusionPlanDescriptor_t fusePlanDesc,
                                                       miopenFusionOpDescriptor_t *biasOp,
                                                       miopenTensorDescriptor_t bDesc);
MIOPEN_EXPORT miopenStatus_t miopenCreateOpActivationForward(miopenFusionPlanDescriptor_t fusePlanDesc,
                                                             miopenFusionOpDescriptor_t *activFwdOp,
                                                             miopenActivationMode_t mode);
MIOPEN_EXPORT miopenStatus_t miopenCreateOpActivationBackward(miopenFusionPlanDescriptor_t fusePlanDesc,
                                                              miopenFusionOpDescriptor_t *activBwdOp,
                                                              miopenActivationMode_t mode);
MIOPEN_EXPORT miopenStatus_t miopenCreateOpBatchNormInference(miopenFusionPlanDescriptor_t fusePlanDesc,
                                                              miopenFusionOpDescriptor_t *bnOp,
                                                              miopenBatchNormMode_t bn_mode,
                                                              miopenTensorDescriptor_t bnScaleBiasMeanVarDesc);
/* The parameters and statistics of these two are as miopenDeriveBNTensorDescriptor describes them. */
MIOPEN_EXPORT miopenStatus_t miopenCreateOpBatchNormForward(miopenFusionPlanDescriptor_t fusePlanDesc,
                                                            miopenFusionOpDescriptor_t *bnFwdOp,
                                                            miopenBatchNormMode_t bn_mode, bool runningMeanVariance);
MIOPEN_EXPORT miopenStatus_t miopenCreateOpBatchNormBackward(miopenFusionPlanDescriptor_t fusePlanDesc,
                                                             miopenFusionOpDescriptor_t *bnBwdOp,
                                                             miopenBatchNormMode_t bn_mode);

/* Checks the chain and compiles its kernels. It is needed again after another operation is added. */
MIOPEN_EXPORT miopenStatus_t miopenCompileFusionPlan(miopenHandle_t handle, miopenFusionPlanDescriptor_t fusePlanDesc);
/* What miopenExecuteFusionPlan_v2 can make use of, whatever `algo` is. Any less will do. */
MIOPEN_EXPORT miopenStatus_t miopenFusionPlanGetWorkSpaceSize(miopenHandle_t handle,
                                                              miopenFusionPlanDescriptor_t fusePlanDesc,
                                                              size_t *workSpaceSize, miopenConvFwdAlgorithm_t algo);
/* The first gives Direct and Winograd, as MIOpen always does. The second has no effect: kiln takes its best solver. */
MIOPEN_EXPORT miopenStatus_t miopenFusionPlanConvolutionGetAlgo(miopenFusionPlanDescriptor_t fusePlanDesc,
                                                                int requestAlgoCount, int *returnedAlgoCount,
                                                                miopenConvFwdAlgorithm_t *returnedAlgos);
MIOPEN_EXPORT miopenStatus_t miopenFusionPlanConvolutionSetAlgo(miopenFusionPlanDescriptor_t fusePlanDesc,
                                                                miopenConvFwdAlgorithm_t algo);

/* ---- Arguments. They are kept by the operation's place in its plan, and may change without compiling again. ---- */

MIOPEN_EXPORT miopenStatus_t miopenCreateOperatorArgs(miopenOperatorArgs_t *args);
MIOPEN_EXPORT miopenStatus_t miopenDestroyOperatorArgs(miopenOperatorArgs_t args);
MIOPEN_EXPORT miopenStatus_t miopenSetOpArgsConvForward(miopenOperatorArgs_t args, miopenFusionOpDescriptor_t convOp,
                                                        const void *alpha, const void *beta, const void *w);
MIOPEN_EXPORT miopenStatus_t miopenSetOpArgsBiasForward(miopenOperatorArgs_t args, miopenFusionOpDescriptor_t biasOp,
                                                        const void *alpha, const void *beta, const void *bias);
MIOPEN_EXPORT miopenStatus_t miopenSetOpArgsActivForward(miopenOperatorArgs_t args,
                                                         miopenFusionOpDescriptor_t activFwdOp, const void *alpha,
                                                         const void *beta, double activAlpha, double activBeta,
                                                         double activGamma);
/* y, and the batch norm's x below, are laid out as the plan's input is. */
MIOPEN_EXPORT miopenStatus_t miopenSetOpArgsActivBackward(miopenOperatorArgs_t args,
                                                          miopenFusionOpDescriptor_t activBwdOp, const void *alpha,
                                                          const void *beta, const void *y, const void *reserved,
                                                          double activAlpha, double activBeta, double activGamma);
MIOPEN_EXPORT miopenStatus_t miopenSetOpArgsBatchNormInference(miopenOperatorArgs_t args,
                                                               miopenFusionOpDescriptor_t bnOp, const void *alpha,
                                                               const void *beta, const void *bnScale,
                                                               const void *bnBias, const void *estimatedMean,
                                                               const void *estimatedVariance, double epsilon);
MIOPEN_EXPORT miopenStatus_t miopenSetOpArgsBatchNormForward(miopenOperatorArgs_t args, miopenFusionOpDescriptor_t bnOp,
                                                             const void *alpha, const void *beta, const void *bnScale,
                                                             const void *bnBias, void *savedMean,
                                                             void *savedInvVariance, void *runningMean,
                                                             void *runningVariance, double expAvgFactor,
                                                             double epsilon);
MIOPEN_EXPORT miopenStatus_t miopenSetOpArgsBatchNormBackward(miopenOperatorArgs_t args,
                                                              miopenFusionOpDescriptor_t bnOp, const void *alpha,
                                                              const void *beta, const void *x, const void *bnScale,
                                                              const void *bnBias, void *resultBnScaleDiff,
                                                              void *resultBnBiasDiff, const void *savedMean,
                                                              const void *savedInvVariance);

/* ---- Executing. inputDesc must equal the plan's; the output may have any strides. ---- */

MIOPEN_EXPORT miopenStatus_t miopenExecuteFusionPlan(miopenHandle_t handle, miopenFusionPlanDescriptor_t fusePlanDesc,
                                                     miopenTensorDescriptor_t inputDesc, const void *input,
                                                     miopenTensorDescriptor_t outputDesc, void *output,
                                                     miopenOperatorArgs_t args);
MIOPEN_EXPORT miopenStatus_t miopenExecuteFusionPlan_v2(miopenHandle_t handle,
                                                        miopenFusionPlanDescriptor_t fusePlanDesc,
                                                        miopenTensorDescriptor_t inputDesc, const void *input,
                                                        miopenTensorDescriptor_t outputDesc, void *output,
                                                        miopenOperatorArgs_t args, void *workspace,
                                                        size_t workspaceSize);

#endif
