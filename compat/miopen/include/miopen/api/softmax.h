/* Softmax and log-softmax. They follow any strides, and may work in place. */
#ifndef MIOPEN_API_SOFTMAX_H
#define MIOPEN_API_SOFTMAX_H

#include <miopen/api/tensor.h>

/* FAST is the same as ACCURATE: both subtract the maximum first. */
typedef enum { MIOPEN_SOFTMAX_FAST = 0, MIOPEN_SOFTMAX_ACCURATE = 1, MIOPEN_SOFTMAX_LOG = 2 } miopenSoftmaxAlgorithm_t;

typedef enum {
    MIOPEN_SOFTMAX_MODE_INSTANCE = 0, /* over every axis but the first */
    MIOPEN_SOFTMAX_MODE_CHANNEL = 1   /* over the channels */
} miopenSoftmaxMode_t;

typedef struct miopenSoftmaxDescriptor *miopenSoftmaxDescriptor_t;

/* These two mean ACCURATE and CHANNEL. */
MIOPEN_EXPORT miopenStatus_t miopenSoftmaxForward(miopenHandle_t handle, const void *alpha,
                                                  miopenTensorDescriptor_t xDesc, const void *x, const void *beta,
                                                  miopenTensorDescriptor_t yDesc, void *y);
MIOPEN_EXPORT miopenStatus_t miopenSoftmaxBackward(miopenHandle_t handle, const void *alpha,
                                                   miopenTensorDescriptor_t yDesc, const void *y,
                                                   miopenTensorDescriptor_t dyDesc, const void *dy, const void *beta,
                                                   miopenTensorDescriptor_t dxDesc, void *dx);
MIOPEN_EXPORT miopenStatus_t miopenSoftmaxForward_V2(miopenHandle_t handle, const void *alpha,
                                                     miopenTensorDescriptor_t xDesc, const void *x, const void *beta,
                                                     miopenTensorDescriptor_t yDesc, void *y,
                                                     miopenSoftmaxAlgorithm_t algorithm, miopenSoftmaxMode_t mode);
MIOPEN_EXPORT miopenStatus_t miopenSoftmaxBackward_V2(miopenHandle_t handle, const void *alpha,
                                                      miopenTensorDescriptor_t yDesc, const void *y,
                                                      miopenTensorDescriptor_t dyDesc, const void *dy, const void *beta,
                                                      miopenTensorDescriptor_t dxDesc, void *dx,
                                                      miopenSoftmaxAlgorithm_t algorithm, miopenSoftmaxMode_t mode);

/* The descriptor only keeps its settings. MIOpen's stable API has no call that takes it, nor one that destroys it. */
MIOPEN_EXPORT miopenStatus_t miopenCreateSoftmaxDescriptor(miopenSoftmaxDescriptor_t *softmaxDesc);
MIOPEN_EXPORT miopenStatus_t miopenSetSoftmaxDescriptor(miopenSoftmaxDescriptor_t softmaxDesc, float alpha, float beta,
                                                        miopenSoftmaxAlgorithm_t algorithm, miopenSoftmaxMode_t mode);
MIOPEN_EXPORT miopenStatus_t miopenGetSoftmaxDescriptor(miopenSoftmaxDescriptor_t softmaxDesc, float *alpha,
                                                        float *beta, miopenSoftmaxAlgorithm_t *algorithm,
                                                        miopenSoftmaxMode_t *mode);

#endif
