/* Activations. They follow any strides, and may work in place. */
#ifndef MIOPEN_API_ACTIVATION_H
#define MIOPEN_API_ACTIVATION_H

#include <miopen/api/tensor.h>

/* a, b and c are the descriptor's activAlpha, activBeta and activGamma. */
typedef enum {
    miopenActivationPASTHRU = 0,     /* x */
    miopenActivationLOGISTIC = 1,    /* 1 / (1 + e^-x) */
    miopenActivationTANH = 2,        /* b tanh(a x) */
    miopenActivationRELU = 3,        /* max(x, 0) */
    miopenActivationSOFTRELU = 4,    /* ln(1 + e^x) */
    miopenActivationABS = 5,         /* |x| */
    miopenActivationPOWER = 6,       /* (a + b x)^c, and 0 where a + b x <= 1e-6 (1e-4 for half) */
    miopenActivationCLIPPEDRELU = 7, /* min(max(x, 0), a) */
    miopenActivationLEAKYRELU = 8,   /* x > 0 ? x : a x */
    miopenActivationELU = 9,         /* x > 0 ? x : a (e^x - 1) */
    miopenActivationCLAMP = 10       /* max(min(x, b), a) */
} miopenActivationMode_t;

typedef struct miopenActivationDescriptor *miopenActivationDescriptor_t;

MIOPEN_EXPORT miopenStatus_t miopenCreateActivationDescriptor(miopenActivationDescriptor_t *activDesc);
MIOPEN_EXPORT miopenStatus_t miopenDestroyActivationDescriptor(miopenActivationDescriptor_t activDesc);
MIOPEN_EXPORT miopenStatus_t miopenSetActivationDescriptor(miopenActivationDescriptor_t activDesc,
                                                           miopenActivationMode_t mode, double activAlpha,
                                                           double activBeta, double activGamma);
MIOPEN_EXPORT miopenStatus_t miopenGetActivationDescriptor(miopenActivationDescriptor_t activDesc,
                                                           miopenActivationMode_t *mode, double *activAlpha,
                                                           double *activBeta, double *activGamma);

MIOPEN_EXPORT miopenStatus_t miopenActivationForward(miopenHandle_t handle, miopenActivationDescriptor_t activDesc,
                                                     const void *alpha, miopenTensorDescriptor_t xDesc, const void *x,
                                                     const void *beta, miopenTensorDescriptor_t yDesc, void *y);
/* LOGISTIC and TANH read y, and the others x. After a forward pass in place, give that buffer as both. */
MIOPEN_EXPORT miopenStatus_t miopenActivationBackward(miopenHandle_t handle, miopenActivationDescriptor_t activDesc,
                                                      const void *alpha, miopenTensorDescriptor_t yDesc, const void *y,
                                                      miopenTensorDescriptor_t dyDesc, const void *dy,
                                                      miopenTensorDescriptor_t xDesc, const void *x, const void *beta,
                                                      miopenTensorDescriptor_t dxDesc, void *dx);

#endif
