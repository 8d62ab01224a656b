/* Local response normalisation: y = x (lrnK + lrnAlpha / places * the window's sum of x^2)^-lrnBeta. */
#ifndef MIOPEN_API_LRN_H
#define MIOPEN_API_LRN_H

#include <miopen/api/tensor.h>

typedef enum {
    miopenLRNWithinChannel = 0, /* the window is lrnN by lrnN pixels */
    miopenLRNCrossChannel = 1   /* it is lrnN channels */
} miopenLRNMode_t;

typedef struct miopenLRNDescriptor *miopenLRNDescriptor_t;

MIOPEN_EXPORT miopenStatus_t miopenCreateLRNDescriptor(miopenLRNDescriptor_t *lrnDesc);
MIOPEN_EXPORT miopenStatus_t miopenDestroyLRNDescriptor(miopenLRNDescriptor_t lrnDesc);
MIOPEN_EXPORT miopenStatus_t miopenSetLRNDescriptor(miopenLRNDescriptor_t lrnDesc, miopenLRNMode_t mode,
                                                    unsigned int lrnN, double lrnAlpha, double lrnBeta, double lrnK);
MIOPEN_EXPORT miopenStatus_t miopenGetLRNDescriptor(miopenLRNDescriptor_t lrnDesc, miopenLRNMode_t *mode,
                                                    unsigned int *lrnN, double *lrnAlpha, double *lrnBeta,
                                                    double *lrnK);

/* Gives 0: the backward pass works from x and dy alone. */
MIOPEN_EXPORT miopenStatus_t miopenLRNGetWorkSpaceSize(miopenTensorDescriptor_t yDesc, size_t *workSpaceSize);
/* Here `alpha` and `beta` may be NULL, for 1 and 0. */
MIOPEN_EXPORT miopenStatus_t miopenLRNForward(miopenHandle_t handle, miopenLRNDescriptor_t lrnDesc, const void *alpha,
                                              miopenTensorDescriptor_t xDesc, const void *x, const void *beta,
                                              miopenTensorDescriptor_t yDesc, void *y, bool do_backward,
                                              void *workSpace);
MIOPEN_EXPORT miopenStatus_t miopenLRNBackward(miopenHandle_t handle, miopenLRNDescriptor_t lrnDesc, const void *alpha,
                                               miopenTensorDescriptor_t yDesc, const void *y,
                                               miopenTensorDescriptor_t dyDesc, const void *dy,
                                               miopenTensorDescriptor_t xDesc, const void *x, const void *beta,
                                               miopenTensorDescriptor_t dxDesc, void *dx, const void *workSpace);

#endif
