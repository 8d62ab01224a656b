/* Reductions over the axes on which C has length 1. */
#ifndef MIOPEN_API_REDUCE_H
#define MIOPEN_API_REDUCE_H

#include <miopen/api/tensor.h>

#define MIOPEN_API_VERSION_REDUCE_TENSOR 1

typedef enum {
    MIOPEN_REDUCE_TENSOR_ADD = 0,
    MIOPEN_REDUCE_TENSOR_MUL = 1,
    MIOPEN_REDUCE_TENSOR_MIN = 2,
    MIOPEN_REDUCE_TENSOR_MAX = 3,
    MIOPEN_REDUCE_TENSOR_AMAX = 4, /* the largest |x| */
    MIOPEN_REDUCE_TENSOR_AVG = 5,
    MIOPEN_REDUCE_TENSOR_NORM1 = 6,
    MIOPEN_REDUCE_TENSOR_NORM2 = 7
} miopenReduceTensorOp_t;

/* Whether NaN wins in MIN, MAX and AMAX. The others always pass it on. */
typedef enum { MIOPEN_NOT_PROPAGATE_NAN = 0, MIOPEN_PROPAGATE_NAN = 1 } miopenNanPropagation_t;

/* For MIN, MAX and AMAX: each result's row-major place within the reduced axes, in the row-major order of C. */
typedef enum {
    MIOPEN_REDUCE_TENSOR_NO_INDICES = 0,
    MIOPEN_REDUCE_TENSOR_FLATTENED_INDICES = 1
} miopenReduceTensorIndices_t;

/* The first two can be computed. */
typedef enum {
    MIOPEN_32BIT_INDICES = 0,
    MIOPEN_64BIT_INDICES = 1,
    MIOPEN_16BIT_INDICES = 2,
    MIOPEN_8BIT_INDICES = 3
} miopenIndicesType_t;

typedef struct miopenReduceTensorDescriptor *miopenReduceTensorDescriptor_t;

MIOPEN_EXPORT miopenStatus_t miopenCreateReduceTensorDescriptor(miopenReduceTensorDescriptor_t *reduceTensorDesc);
MIOPEN_EXPORT miopenStatus_t miopenDestroyReduceTensorDescriptor(miopenReduceTensorDescriptor_t reduceTensorDesc);
/* The arithmetic is in float whatever the compute type. */
MIOPEN_EXPORT miopenStatus_t miopenSetReduceTensorDescriptor(miopenReduceTensorDescriptor_t reduceTensorDesc,
                                                             miopenReduceTensorOp_t reduceTensorOp,
                                                             miopenDataType_t reduceTensorCompType,
                                                             miopenNanPropagation_t reduceTensorNanOpt,
                                                             miopenReduceTensorIndices_t reduceTensorIndices,
                                                             miopenIndicesType_t reduceTensorIndicesType);
MIOPEN_EXPORT miopenStatus_t miopenGetReduceTensorDescriptor(miopenReduceTensorDescriptor_t reduceTensorDesc,
                                                             miopenReduceTensorOp_t *reduceTensorOp,
                                                             miopenDataType_t *reduceTensorCompType,
                                                             miopenNanPropagation_t *reduceTensorNanOpt,
                                                             miopenReduceTensorIndices_t *reduceTensorIndices,
                                                             miopenIndicesType_t *reduceTensorIndicesType);

MIOPEN_EXPORT miopenStatus_t miopenGetReductionIndicesSize(miopenHandle_t handle,
                                                           miopenReduceTensorDescriptor_t reduceTensorDesc,
                                                           miopenTensorDescriptor_t aDesc,
                                                           miopenTensorDescriptor_t cDesc, size_t *sizeInBytes);
MIOPEN_EXPORT miopenStatus_t miopenGetReductionWorkspaceSize(miopenHandle_t handle,
                                                             miopenReduceTensorDescriptor_t reduceTensorDesc,
                                                             miopenTensorDescriptor_t aDesc,
                                                             miopenTensorDescriptor_t cDesc, size_t *sizeInBytes);
MIOPEN_EXPORT miopenStatus_t miopenReduceTensor(miopenHandle_t handle, miopenReduceTensorDescriptor_t reduceTensorDesc,
                                                void *indices, size_t indicesSizeInBytes, void *workspace,
                                                size_t workspaceSizeInBytes, const void *alpha,
                                                miopenTensorDescriptor_t aDesc, const void *A, const void *beta,
                                                miopenTensorDescriptor_t cDesc, void *C);

#endif
