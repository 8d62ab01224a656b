/* Convolution (cross-correlation) in 1, 2 or 3 dimensions: descriptors, Find, and the three passes. */
#ifndef MIOPEN_API_CONVOLUTION_H
#define MIOPEN_API_CONVOLUTION_H

#include <miopen/api/activation.h>
#include <miopen/api/tensor.h>

typedef enum {
    miopenConvolution = 0, /* w is (outputs, inputs / groups, taps...) */
    miopenTranspose = 1,   /* w is (inputs, outputs / groups, taps...) */
    miopenGroupConv = 2,   /* these two mean miopenConvolution: only the group count makes groups */
    miopenDepthwise = 3
} miopenConvolutionMode_t;

/* No call takes it, but programs name it. */
typedef enum { miopenPaddingDefault = 0, miopenPaddingSame = 1, miopenPaddingValid = 2 } miopenPaddingMode_t;

typedef enum {
    MIOPEN_CONVOLUTION_ATTRIB_FP16_ALT_IMPL = 0,     /* -1, 0 or 1; only kept */
    MIOPEN_CONVOLUTION_ATTRIB_DETERMINISTIC = 1,     /* 0 or 1; results repeat with either */
    MIOPEN_CONVOLUTION_ATTRIB_FP8_ROUNDING_MODE = 2, /* 0 or 1; only kept */
    MIOPEN_CONVOLUTION_ATTRIB_MATH_TYPE = 3          /* 0 permits TF32; it starts as 1, which forbids it */
} miopenConvolutionAttrib_t;

/* Normal always measures, Fast never does, and the others measure a problem that has no tuning record. */
typedef enum {
    miopenConvolutionFindModeNormal = 1,
    miopenConvolutionFindModeFast = 2,
    miopenConvolutionFindModeHybrid = 3,
    miopenConvolutionFindModeDynamicHybrid = 5,
    miopenConvolutionFindModeTrustVerify = 6,
    miopenConvolutionFindModeTrustVerifyFull = 7,
    miopenConvolutionFindModeDefault = 5
} miopenConvolutionFindMode_t;

typedef enum {
    miopenConvolutionAlgoGEMM = 0,
    miopenConvolutionAlgoDirect = 1,
    miopenConvolutionAlgoFFT = 2,
    miopenConvolutionAlgoWinograd = 3,
    miopenConvolutionAlgoImplicitGEMM = 5
} miopenConvAlgorithm_t;

typedef enum {
    miopenConvolutionFwdAlgoGEMM = 0,
    miopenConvolutionFwdAlgoDirect = 1,
    miopenConvolutionFwdAlgoFFT = 2,
    miopenConvolutionFwdAlgoWinograd = 3,
    miopenConvolutionFwdAlgoImplicitGEMM = 5
} miopenConvFwdAlgorithm_t;

typedef enum {
    miopenConvolutionBwdDataAlgoGEMM = 0,
    miopenConvolutionBwdDataAlgoDirect = 1,
    miopenConvolutionBwdDataAlgoFFT = 2,
    miopenConvolutionBwdDataAlgoWinograd = 3,
    miopenTransposeBwdDataAlgoGEMM = 4,
    miopenConvolutionBwdDataAlgoImplicitGEMM = 5
} miopenConvBwdDataAlgorithm_t;

typedef enum {
    miopenConvolutionBwdWeightsAlgoGEMM = 0,
    miopenConvolutionBwdWeightsAlgoDirect = 1,
    miopenConvolutionBwdWeightsAlgoWinograd = 3,
    miopenConvolutionBwdWeightsAlgoImplicitGEMM = 5
} miopenConvBwdWeightsAlgorithm_t;

typedef struct {
    union {
        miopenConvFwdAlgorithm_t fwd_algo;
        miopenConvBwdWeightsAlgorithm_t bwd_weights_algo;
        miopenConvBwdDataAlgorithm_t bwd_data_algo;
    };
    float time;    /* milliseconds */
    size_t memory; /* bytes of workspace */
} miopenConvAlgoPerf_t;

typedef struct miopenConvolutionDescriptor *miopenConvolutionDescriptor_t;

/* ---- The descriptor ---- */

/* It starts as 2-D, with no padding, stride 1, dilation 1 and one group. */
MIOPEN_EXPORT miopenStatus_t miopenCreateConvolutionDescriptor(miopenConvolutionDescriptor_t *convDesc);
MIOPEN_EXPORT miopenStatus_t miopenDestroyConvolutionDescriptor(miopenConvolutionDescriptor_t convDesc);

/* Both also reset the groups, the output padding, the attributes and the find mode. */
MIOPEN_EXPORT miopenStatus_t miopenInitConvolutionDescriptor(miopenConvolutionDescriptor_t convDesc,
                                                             miopenConvolutionMode_t c_mode, int pad_h, int pad_w,
                                                             int stride_h, int stride_w, int dilation_h,
                                                             int dilation_w);
MIOPEN_EXPORT miopenStatus_t miopenInitConvolutionNdDescriptor(miopenConvolutionDescriptor_t convDesc, int spatialDim,
                                                               const int *padA, const int *strideA,
                                                               const int *dilationA, miopenConvolutionMode_t c_mode);

MIOPEN_EXPORT miopenStatus_t miopenGetConvolutionDescriptor(miopenConvolutionDescriptor_t convDesc,
                                                            miopenConvolutionMode_t *c_mode, int *pad_h, int *pad_w,
                                                            int *stride_h, int *stride_w, int *dilation_h,
                                                            int *dilation_w);
/* Copies the first `requestedSpatialDim` entries. `spatialDim` and `c_mode` may be NULL. */
MIOPEN_EXPORT miopenStatus_t miopenGetConvolutionNdDescriptor(miopenConvolutionDescriptor_t convDesc,
                                                              int requestedSpatialDim, int *spatialDim, int *padA,
                                                              int *strideA, int *dilationA,
                                                              miopenConvolutionMode_t *c_mode);
MIOPEN_EXPORT miopenStatus_t miopenGetConvolutionSpatialDim(miopenConvolutionDescriptor_t convDesc, int *spatialDim);

MIOPEN_EXPORT miopenStatus_t miopenSetConvolutionGroupCount(miopenConvolutionDescriptor_t convDesc, int groupCount);
MIOPEN_EXPORT miopenStatus_t miopenGetConvolutionGroupCount(miopenConvolutionDescriptor_t convDesc, int *groupCount);
MIOPEN_EXPORT miopenStatus_t miopenSetConvolutionAttribute(miopenConvolutionDescriptor_t convDesc,
                                                           miopenConvolutionAttrib_t attr, int value);
MIOPEN_EXPORT miopenStatus_t miopenGetConvolutionAttribute(miopenConvolutionDescriptor_t convDesc,
                                                           miopenConvolutionAttrib_t attr, int *value);
/* The mode starts as MIOPEN_FIND_MODE says, by name or number. */
MIOPEN_EXPORT miopenStatus_t miopenSetConvolutionFindMode(miopenConvolutionDescriptor_t convDesc,
                                                          miopenConvolutionFindMode_t findMode);
MIOPEN_EXPORT miopenStatus_t miopenGetConvolutionFindMode(miopenConvolutionDescriptor_t convDesc,
                                                          miopenConvolutionFindMode_t *findMode);

/* Extra outputs at the high end, fewer than the stride. Only the two size queries read them: a pass goes by yDesc. */
MIOPEN_EXPORT miopenStatus_t miopenSetTransposeConvOutputPadding(miopenConvolutionDescriptor_t convDesc, int adj_h,
                                                                 int adj_w);
MIOPEN_EXPORT miopenStatus_t miopenSetTransposeConvNdOutputPadding(miopenConvolutionDescriptor_t convDesc,
                                                                   int spatialDim, const int *adjA);

MIOPEN_EXPORT miopenStatus_t miopenGetConvolutionForwardOutputDim(miopenConvolutionDescriptor_t convDesc,
                                                                  miopenTensorDescriptor_t inputTensorDesc,
                                                                  miopenTensorDescriptor_t filterDesc, int *n, int *c,
                                                                  int *h, int *w);
MIOPEN_EXPORT miopenStatus_t miopenGetConvolutionNdForwardOutputDim(miopenConvolutionDescriptor_t convDesc,
                                                                    miopenTensorDescriptor_t inputTensorDesc,
                                                                    miopenTensorDescriptor_t filterDesc, int *nDim,
                                                                    int *outputTensorDimA);

/* ---- The passes ----
 *
 * The workspace size is enough for whatever Find may choose. Find lists the fastest way of each algorithm that fits
 * the workspace, fastest first, and touches none of the buffers. A pass needs no Find and no workspace: `algo` selects
 * among what Find listed on this handle, and otherwise the best way that fits is taken. */

MIOPEN_EXPORT miopenStatus_t miopenConvolutionForwardGetWorkSpaceSize(
    miopenHandle_t handle, miopenTensorDescriptor_t wDesc, miopenTensorDescriptor_t xDesc,
    miopenConvolutionDescriptor_t convDesc, miopenTensorDescriptor_t yDesc, size_t *workSpaceSize);
MIOPEN_EXPORT miopenStatus_t miopenFindConvolutionForwardAlgorithm(
    miopenHandle_t handle, miopenTensorDescriptor_t xDesc, const void *x, miopenTensorDescriptor_t wDesc, const void *w,
    miopenConvolutionDescriptor_t convDesc, miopenTensorDescriptor_t yDesc, void *y, int requestAlgoCount,
    int *returnedAlgoCount, miopenConvAlgoPerf_t *perfResults, void *workSpace, size_t workSpaceSize,
    bool exhaustiveSearch);
MIOPEN_EXPORT miopenStatus_t miopenConvolutionForward(miopenHandle_t handle, const void *alpha,
                                                      miopenTensorDescriptor_t xDesc, const void *x,
                                                      miopenTensorDescriptor_t wDesc, const void *w,
                                                      miopenConvolutionDescriptor_t convDesc,
                                                      miopenConvFwdAlgorithm_t algo, const void *beta,
                                                      miopenTensorDescriptor_t yDesc, void *y, void *workSpace,
                                                      size_t workSpaceSize);

MIOPEN_EXPORT miopenStatus_t miopenConvolutionBackwardDataGetWorkSpaceSize(
    miopenHandle_t handle, miopenTensorDescriptor_t dyDesc, miopenTensorDescriptor_t wDesc,
    miopenConvolutionDescriptor_t convDesc, miopenTensorDescriptor_t dxDesc, size_t *workSpaceSize);
MIOPEN_EXPORT miopenStatus_t miopenFindConvolutionBackwardDataAlgorithm(
    miopenHandle_t handle, miopenTensorDescriptor_t dyDesc, const void *dy, miopenTensorDescriptor_t wDesc,
    const void *w, miopenConvolutionDescriptor_t convDesc, miopenTensorDescriptor_t dxDesc, void *dx,
    int requestAlgoCount, int *returnedAlgoCount, miopenConvAlgoPerf_t *perfResults, void *workSpace,
    size_t workSpaceSize, bool exhaustiveSearch);
MIOPEN_EXPORT miopenStatus_t miopenConvolutionBackwardData(miopenHandle_t handle, const void *alpha,
                                                           miopenTensorDescriptor_t dyDesc, const void *dy,
                                                           miopenTensorDescriptor_t wDesc, const void *w,
                                                           miopenConvolutionDescriptor_t convDesc,
                                                           miopenConvBwdDataAlgorithm_t algo, const void *beta,
                                                           miopenTensorDescriptor_t dxDesc, void *dx, void *workSpace,
                                                           size_t workSpaceSize);

MIOPEN_EXPORT miopenStatus_t miopenConvolutionBackwardWeightsGetWorkSpaceSize(
    miopenHandle_t handle, miopenTensorDescriptor_t dyDesc, miopenTensorDescriptor_t xDesc,
    miopenConvolutionDescriptor_t convDesc, miopenTensorDescriptor_t dwDesc, size_t *workSpaceSize);
MIOPEN_EXPORT miopenStatus_t miopenFindConvolutionBackwardWeightsAlgorithm(
    miopenHandle_t handle, miopenTensorDescriptor_t dyDesc, const void *dy, miopenTensorDescriptor_t xDesc,
    const void *x, miopenConvolutionDescriptor_t convDesc, miopenTensorDescriptor_t dwDesc, void *dw,
    int requestAlgoCount, int *returnedAlgoCount, miopenConvAlgoPerf_t *perfResults, void *workSpace,
    size_t workSpaceSize, bool exhaustiveSearch);
MIOPEN_EXPORT miopenStatus_t miopenConvolutionBackwardWeights(miopenHandle_t handle, const void *alpha,
                                                              miopenTensorDescriptor_t dyDesc, const void *dy,
                                                              miopenTensorDescriptor_t xDesc, const void *x,
                                                              miopenConvolutionDescriptor_t convDesc,
                                                              miopenConvBwdWeightsAlgorithm_t algo, const void *beta,
                                                              miopenTensorDescriptor_t dwDesc, void *dw,
                                                              void *workSpace, size_t workSpaceSize);

/* ---- Bias, whose lengths are (1, channels, 1...) ---- */

/* y = alpha (y + b) + beta y, so alpha 1 and beta 0 add the bias. */
MIOPEN_EXPORT miopenStatus_t miopenConvolutionForwardBias(miopenHandle_t handle, const void *alpha,
                                                          miopenTensorDescriptor_t bDesc, const void *b,
                                                          const void *beta, miopenTensorDescriptor_t yDesc, void *y);
MIOPEN_EXPORT miopenStatus_t miopenConvolutionBackwardBias(miopenHandle_t handle, const void *alpha,
                                                           miopenTensorDescriptor_t dyDesc, const void *dy,
                                                           const void *beta, miopenTensorDescriptor_t dbDesc, void *db);

/* y = activation(alpha1 conv(x, w) + alpha2 z + bias), in one pass. A NULL alpha means 1. z may be y. To leave out z or
 * the bias, give NULL for both its data and its descriptor; z is also left out when alpha2 is 0. */
MIOPEN_EXPORT miopenStatus_t miopenConvolutionBiasActivationForward(
    miopenHandle_t handle, const void *alpha1, miopenTensorDescriptor_t xDesc, const void *x,
    miopenTensorDescriptor_t wDesc, const void *w, miopenConvolutionDescriptor_t convDesc,
    miopenConvFwdAlgorithm_t algo, void *workspace, size_t workspaceSizeInBytes, const void *alpha2,
    miopenTensorDescriptor_t zDesc, const void *z, miopenTensorDescriptor_t biasDesc, const void *bias,
    miopenActivationDescriptor_t activationDesc, miopenTensorDescriptor_t yDesc, void *y);

#endif
