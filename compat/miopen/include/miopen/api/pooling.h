/* Pooling in 1, 2 or 3 dimensions. */
#ifndef MIOPEN_API_POOLING_H
#define MIOPEN_API_POOLING_H

#include <miopen/api/tensor.h>

typedef enum {
    miopenPoolingMax = 0,
    miopenPoolingAverage = 1,         /* divides by the number of elements in the window */
    miopenPoolingAverageInclusive = 2 /* divides by the window's size, padding included */
} miopenPoolingMode_t;

typedef enum {
    miopenPoolingWorkspaceIndexMask = 0, /* the row-major place in the window, padding included */
    miopenPoolingWorkspaceIndexImage = 1 /* the row-major place in the channel */
} miopenPoolingWorkspaceIndexMode_t;

typedef enum {
    miopenIndexUint8 = 0,
    miopenIndexUint16 = 1,
    miopenIndexUint32 = 2,
    miopenIndexUint64 = 3
} miopenIndexType_t;

typedef struct miopenPoolingDescriptor *miopenPoolingDescriptor_t;

MIOPEN_EXPORT miopenStatus_t miopenCreatePoolingDescriptor(miopenPoolingDescriptor_t *poolDesc);
MIOPEN_EXPORT miopenStatus_t miopenDestroyPoolingDescriptor(miopenPoolingDescriptor_t poolDesc);
/* These two also reset the indices: to Uint8, and to Mask, or Image for three axes. */
MIOPEN_EXPORT miopenStatus_t miopenSet2dPoolingDescriptor(miopenPoolingDescriptor_t poolDesc, miopenPoolingMode_t mode,
                                                          int windowHeight, int windowWidth, int pad_h, int pad_w,
                                                          int stride_h, int stride_w);
MIOPEN_EXPORT miopenStatus_t miopenSetNdPoolingDescriptor(miopenPoolingDescriptor_t poolDesc, miopenPoolingMode_t mode,
                                                          int nbDims, const int *windowDimA, const int *padA,
                                                          const int *stridesA);
MIOPEN_EXPORT miopenStatus_t miopenGet2dPoolingDescriptor(miopenPoolingDescriptor_t poolDesc, miopenPoolingMode_t *mode,
                                                          int *windowHeight, int *windowWidth, int *pad_h, int *pad_w,
                                                          int *stride_h, int *stride_w);
/* Writes at most nbDimsRequested entries of each array. Any place may be NULL. */
MIOPEN_EXPORT miopenStatus_t miopenGetNdPoolingDescriptor(miopenPoolingDescriptor_t poolDesc, int nbDimsRequested,
                                                          miopenPoolingMode_t *mode, int *nbDims, int *windowDimA,
                                                          int *padA, int *stridesA);
MIOPEN_EXPORT miopenStatus_t miopenSetPoolingIndexType(miopenPoolingDescriptor_t poolDesc,
                                                       miopenIndexType_t index_type);
MIOPEN_EXPORT miopenStatus_t miopenGetPoolingIndexType(miopenPoolingDescriptor_t poolDesc,
                                                       miopenIndexType_t *index_type);
MIOPEN_EXPORT miopenStatus_t miopenSetPoolingWorkSpaceIndexMode(miopenPoolingDescriptor_t poolDesc,
                                                                miopenPoolingWorkspaceIndexMode_t workspace_index);
MIOPEN_EXPORT miopenStatus_t miopenGetPoolingWorkSpaceIndexMode(miopenPoolingDescriptor_t poolDesc,
                                                                miopenPoolingWorkspaceIndexMode_t *workspace_index);

/* On each spatial axis, max(1, floor((x + 2 pad - window) / stride) + 1). `dims` is the room in the array. */
MIOPEN_EXPORT miopenStatus_t miopenGetPoolingForwardOutputDim(miopenPoolingDescriptor_t poolDesc,
                                                              miopenTensorDescriptor_t tensorDesc, int *n, int *c,
                                                              int *h, int *w);
MIOPEN_EXPORT miopenStatus_t miopenGetPoolingNdForwardOutputDim(miopenPoolingDescriptor_t poolDesc,
                                                                miopenTensorDescriptor_t tensorDesc, int dims,
                                                                int *tensorDimArr);
/* The workspace holds an index for each maximum, in row-major order. The first call assumes Uint8. */
MIOPEN_EXPORT miopenStatus_t miopenPoolingGetWorkSpaceSize(miopenTensorDescriptor_t yDesc, size_t *workSpaceSize);
MIOPEN_EXPORT miopenStatus_t miopenPoolingGetWorkSpaceSizeV2(miopenPoolingDescriptor_t poolDesc,
                                                             miopenTensorDescriptor_t yDesc, size_t *workSpaceSize);

/* y may also have the size that rounding up gives. Only `do_backward` writes the workspace. */
MIOPEN_EXPORT miopenStatus_t miopenPoolingForward(miopenHandle_t handle, miopenPoolingDescriptor_t poolDesc,
                                                  const void *alpha, miopenTensorDescriptor_t xDesc, const void *x,
                                                  const void *beta, miopenTensorDescriptor_t yDesc, void *y,
                                                  bool do_backward, void *workSpace, size_t workSpaceSize);
/* Reads dy and the workspace, and neither x nor y. */
MIOPEN_EXPORT miopenStatus_t miopenPoolingBackward(miopenHandle_t handle, miopenPoolingDescriptor_t poolDesc,
                                                   const void *alpha, miopenTensorDescriptor_t yDesc, const void *y,
                                                   miopenTensorDescriptor_t dyDesc, const void *dy,
                                                   miopenTensorDescriptor_t xDesc, const void *x, const void *beta,
                                                   miopenTensorDescriptor_t dxDesc, void *dx, void *workSpace);

#endif
