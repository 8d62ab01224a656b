/* Reductions, and their descriptor. */
#include "search.h"
#include "tensor.h"

typedef struct {
    miopenReduceTensorOp_t op;
    miopenDataType_t compute_type;
    miopenNanPropagation_t nan;
    miopenReduceTensorIndices_t indices;
    miopenIndicesType_t index_type;
} reduction;

static const object_kind reduction_kind = {"a reduction descriptor", sizeof(reduction)};

static const kiln_reduce_mode native_modes[] = {
    [MIOPEN_REDUCE_TENSOR_ADD] = KILN_REDUCE_SUM,      [MIOPEN_REDUCE_TENSOR_MUL] = KILN_REDUCE_PRODUCT,
    [MIOPEN_REDUCE_TENSOR_MIN] = KILN_REDUCE_MIN,      [MIOPEN_REDUCE_TENSOR_MAX] = KILN_REDUCE_MAX,
    [MIOPEN_REDUCE_TENSOR_AMAX] = KILN_REDUCE_ABS_MAX, [MIOPEN_REDUCE_TENSOR_AVG] = KILN_REDUCE_MEAN,
    [MIOPEN_REDUCE_TENSOR_NORM1] = KILN_REDUCE_NORM1,  [MIOPEN_REDUCE_TENSOR_NORM2] = KILN_REDUCE_NORM2};

miopenStatus_t miopenCreateReduceTensorDescriptor(miopenReduceTensorDescriptor_t *reduceTensorDesc) {
    return object_create(&reduction_kind, &(reduction){.compute_type = miopenFloat}, reduceTensorDesc);
}

miopenStatus_t miopenDestroyReduceTensorDescriptor(miopenReduceTensorDescriptor_t reduceTensorDesc) {
    return object_destroy(&reduction_kind, reduceTensorDesc);
}

miopenStatus_t miopenSetReduceTensorDescriptor(miopenReduceTensorDescriptor_t reduceTensorDesc,
                                               miopenReduceTensorOp_t reduceTensorOp,
                                               miopenDataType_t reduceTensorCompType,
                                               miopenNanPropagation_t reduceTensorNanOpt,
                                               miopenReduceTensorIndices_t reduceTensorIndices,
                                               miopenIndicesType_t reduceTensorIndicesType) {
    OPEN(reduction, r, reduceTensorDesc);
    TRY(check_range(reduceTensorOp, 0, COUNT(native_modes) - 1, "reduceTensorOp"));
    TRY(type_check(reduceTensorCompType));
    TRY(check_range(reduceTensorNanOpt, 0, MIOPEN_PROPAGATE_NAN, "reduceTensorNanOpt"));
    TRY(check_range(reduceTensorIndices, 0, MIOPEN_REDUCE_TENSOR_FLATTENED_INDICES, "reduceTensorIndices"));
    TRY(check_range(reduceTensorIndicesType, 0, MIOPEN_8BIT_INDICES, "reduceTensorIndicesType"));
    *r = (reduction){reduceTensorOp, reduceTensorCompType, reduceTensorNanOpt, reduceTensorIndices,
                     reduceTensorIndicesType};
    return miopenStatusSuccess;
}

miopenStatus_t miopenGetReduceTensorDescriptor(miopenReduceTensorDescriptor_t reduceTensorDesc,
                                               miopenReduceTensorOp_t *reduceTensorOp,
                                               miopenDataType_t *reduceTensorCompType,
                                               miopenNanPropagation_t *reduceTensorNanOpt,
                                               miopenReduceTensorIndices_t *reduceTensorIndices,
                                               miopenIndicesType_t *reduceTensorIndicesType) {
    OPEN(reduction, r, reduceTensorDesc);
    if (!(reduceTensorOp && reduceTensorCompType && reduceTensorNanOpt && reduceTensorIndices &&
          reduceTensorIndicesType))
        return bad_parameter("one of the places for the settings is NULL");
    *reduceTensorOp = r->op, *reduceTensorCompType = r->compute_type, *reduceTensorNanOpt = r->nan;
    *reduceTensorIndices = r->indices, *reduceTensorIndicesType = r->index_type;
    return miopenStatusSuccess;
}

static miopenStatus_t describe(miopenReduceTensorDescriptor_t reduceTensorDesc, miopenTensorDescriptor_t aDesc,
                               miopenTensorDescriptor_t cDesc, kiln_reduce *d) {
    OPEN(reduction, r, reduceTensorDesc);
    bool extreme = r->op >= MIOPEN_REDUCE_TENSOR_MIN && r->op <= MIOPEN_REDUCE_TENSOR_AMAX;
    *d = (kiln_reduce){sizeof *d, KILN_REDUCE, native_modes[r->op], .skip_nan = extreme && !r->nan};
    TRY(TO_NATIVE(aDesc, &d->x));
    TRY(TO_NATIVE(cDesc, &d->y));
    if (!extreme || !r->indices) return miopenStatusSuccess;
    if (r->index_type > MIOPEN_64BIT_INDICES)
        return failure(miopenStatusUnknownError, "indices have 32 or 64 bits, but the descriptor asks for %d",
                       r->index_type == MIOPEN_16BIT_INDICES ? 16 : 8);
    d->indices = kiln_dense(r->index_type == MIOPEN_32BIT_INDICES ? KILN_I32 : KILN_I64, d->y.rank, d->y.shape);
    return miopenStatusSuccess;
}

miopenStatus_t miopenGetReductionIndicesSize(miopenHandle_t handle, miopenReduceTensorDescriptor_t reduceTensorDesc,
                                             miopenTensorDescriptor_t aDesc, miopenTensorDescriptor_t cDesc,
                                             size_t *sizeInBytes) {
    size_t workspace_bytes; /* asked for only to have the shapes checked */
    TRY(miopenGetReductionWorkspaceSize(handle, reduceTensorDesc, aDesc, cDesc, &workspace_bytes));
    REQUIRE(sizeInBytes);
    kiln_reduce d;
    TRY(describe(reduceTensorDesc, aDesc, cDesc, &d));
    *sizeInBytes = d.indices.type ? kiln_tensor_bytes(&d.indices) : 0;
    return miopenStatusSuccess;
}

miopenStatus_t miopenGetReductionWorkspaceSize(miopenHandle_t handle, miopenReduceTensorDescriptor_t reduceTensorDesc,
                                               miopenTensorDescriptor_t aDesc, miopenTensorDescriptor_t cDesc,
                                               size_t *sizeInBytes) {
    OPEN(context, h, handle);
    REQUIRE(sizeInBytes);
    kiln_reduce d;
    TRY(describe(reduceTensorDesc, aDesc, cDesc, &d));
    return as_unknown(search_workspace(h, &(job){.problem = &d}, sizeInBytes));
}

miopenStatus_t miopenReduceTensor(miopenHandle_t handle, miopenReduceTensorDescriptor_t reduceTensorDesc, void *indices,
                                  size_t indicesSizeInBytes, void *workspace, size_t workspaceSizeInBytes,
                                  const void *alpha, miopenTensorDescriptor_t aDesc, const void *A, const void *beta,
                                  miopenTensorDescriptor_t cDesc, void *C) {
    OPEN(context, h, handle);
    kiln_reduce d;
    blend b;
    TRY(describe(reduceTensorDesc, aDesc, cDesc, &d));
    TRY(blend_read(alpha, beta, &b));
    REQUIRE(A);
    REQUIRE(C);
    if (d.indices.type && indicesSizeInBytes < kiln_tensor_bytes(&d.indices))
        return failure(miopenStatusUnknownError, "the indices have %zu bytes, but need %zu", indicesSizeInBytes,
                       kiln_tensor_bytes(&d.indices));
    kiln_reduce_args args = {sizeof args, workspace, workspaceSizeInBytes, &b.alpha, &b.beta, A, C, indices};
    return as_unknown(job_run(h, &(job){.problem = &d, .addresses = ADDRESSES(A)}, &args));
}
