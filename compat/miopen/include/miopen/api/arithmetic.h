/* Filling, scaling, copying and combining tensors. */
#ifndef MIOPEN_API_ARITHMETIC_H
#define MIOPEN_API_ARITHMETIC_H

#include <miopen/api/tensor.h>

typedef enum {
    miopenTensorOpAdd = 0,
    miopenTensorOpMul = 1,
    miopenTensorOpMin = 2,
    miopenTensorOpMax = 3
} miopenTensorOp_t;

/* C = op(alpha1 A, alpha2 B) + beta C. Each length of B is C's or 1. A has as many elements as C, and may be C. */
MIOPEN_EXPORT miopenStatus_t miopenOpTensor(miopenHandle_t handle, miopenTensorOp_t tensorOp, const void *alpha1,
                                            miopenTensorDescriptor_t aDesc, const void *A, const void *alpha2,
                                            miopenTensorDescriptor_t bDesc, const void *B, const void *beta,
                                            miopenTensorDescriptor_t cDesc, void *C);
/* For these two, `alpha` points to a value of the tensor's own type. */
MIOPEN_EXPORT miopenStatus_t miopenSetTensor(miopenHandle_t handle, miopenTensorDescriptor_t yDesc, void *y,
                                             const void *alpha);
MIOPEN_EXPORT miopenStatus_t miopenScaleTensor(miopenHandle_t handle, miopenTensorDescriptor_t yDesc, void *y,
                                               const void *alpha);
/* y = alpha x + beta y, for one type and shape with any strides. In int8 the channels of one may be those of the other
 * rounded up to a multiple of 4: spare ones in x are left out, and spare ones in y become 0. */
MIOPEN_EXPORT miopenStatus_t miopenTransformTensor(miopenHandle_t handle, const void *alpha,
                                                   miopenTensorDescriptor_t xDesc, const void *x, const void *beta,
                                                   miopenTensorDescriptor_t yDesc, void *y);

#endif
