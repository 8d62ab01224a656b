/* Pooling, and its descriptor. */
#include "run.h"
#include "tensor.h"
#include <limits.h>

enum { MOST_AXES = 3 };

typedef struct {
    miopenPoolingMode_t mode;
    miopenIndexType_t index_type;
    miopenPoolingWorkspaceIndexMode_t index_mode;
    int axes; /* 0 until it is set */
    int window[MOST_AXES], pad[MOST_AXES], stride[MOST_AXES];
} pooling;

static const object_kind pooling_kind = {"a pooling descriptor", sizeof(pooling)};

/* ---- The descriptor ---- */

miopenStatus_t miopenCreatePoolingDescriptor(miopenPoolingDescriptor_t *poolDesc) {
    return object_create(&pooling_kind, &(pooling){miopenPoolingMax}, poolDesc);
}

miopenStatus_t miopenDestroyPoolingDescriptor(miopenPoolingDescriptor_t poolDesc) {
    return object_destroy(&pooling_kind, poolDesc);
}

miopenStatus_t miopenSetNdPoolingDescriptor(miopenPoolingDescriptor_t poolDesc, miopenPoolingMode_t mode, int nbDims,
                                            const int *windowDimA, const int *padA, const int *stridesA) {
    OPEN(pooling, p, poolDesc);
    TRY(check_range(mode, miopenPoolingMax, miopenPoolingAverageInclusive, "the pooling mode"));
    TRY(check_range(nbDims, 1, MOST_AXES, "nbDims"));
    if (!(windowDimA && padA && stridesA)) return bad_parameter("the window, the padding or the strides are NULL");
    pooling value = {mode, miopenIndexUint8,
                     nbDims == 3 ? miopenPoolingWorkspaceIndexImage : miopenPoolingWorkspaceIndexMask, nbDims};
    for (int i = 0; i < nbDims; i++) {
        if (windowDimA[i] < 1 || padA[i] < 0 || stridesA[i] < 1)
            return bad_parameter("spatial axis %d has window %d, padding %d and stride %d; the least are 1, 0 and 1", i,
                                 windowDimA[i], padA[i], stridesA[i]);
        value.window[i] = windowDimA[i], value.pad[i] = padA[i], value.stride[i] = stridesA[i];
    }
    *p = value;
    return miopenStatusSuccess;
}

miopenStatus_t miopenSet2dPoolingDescriptor(miopenPoolingDescriptor_t poolDesc, miopenPoolingMode_t mode,
                                            int windowHeight, int windowWidth, int pad_h, int pad_w, int stride_h,
                                            int stride_w) {
    return miopenSetNdPoolingDescriptor(poolDesc, mode, 2, (int[]){windowHeight, windowWidth}, (int[]){pad_h, pad_w},
                                        (int[]){stride_h, stride_w});
}

miopenStatus_t miopenGetNdPoolingDescriptor(miopenPoolingDescriptor_t poolDesc, int nbDimsRequested,
                                            miopenPoolingMode_t *mode, int *nbDims, int *windowDimA, int *padA,
                                            int *stridesA) {
    OPEN(pooling, p, poolDesc);
    if (mode) *mode = p->mode;
    if (nbDims) *nbDims = p->axes;
    for (int i = 0; i < nbDimsRequested && i < p->axes; i++) {
        if (windowDimA) windowDimA[i] = p->window[i];
        if (padA) padA[i] = p->pad[i];
        if (stridesA) stridesA[i] = p->stride[i];
    }
    return miopenStatusSuccess;
}

static miopenStatus_t check_two_axes(const pooling *p) {
    if (p->axes == 2) return miopenStatusSuccess;
    return failure(miopenStatusUnknownError, "poolDesc has %d spatial axes, but this call is for 2", p->axes);
}

miopenStatus_t miopenGet2dPoolingDescriptor(miopenPoolingDescriptor_t poolDesc, miopenPoolingMode_t *mode,
                                            int *windowHeight, int *windowWidth, int *pad_h, int *pad_w, int *stride_h,
                                            int *stride_w) {
    OPEN(pooling, p, poolDesc);
    if (!(mode && windowHeight && windowWidth && pad_h && pad_w && stride_h && stride_w))
        return bad_parameter("one of the places for the settings is NULL");
    TRY(check_two_axes(p));
    *mode = p->mode, *windowHeight = p->window[0], *windowWidth = p->window[1];
    *pad_h = p->pad[0], *pad_w = p->pad[1], *stride_h = p->stride[0], *stride_w = p->stride[1];
    return miopenStatusSuccess;
}

miopenStatus_t miopenSetPoolingIndexType(miopenPoolingDescriptor_t poolDesc, miopenIndexType_t index_type) {
    OPEN(pooling, p, poolDesc);
    TRY(check_range(index_type, miopenIndexUint8, miopenIndexUint64, "index_type"));
    p->index_type = index_type;
    return miopenStatusSuccess;
}

miopenStatus_t miopenGetPoolingIndexType(miopenPoolingDescriptor_t poolDesc, miopenIndexType_t *index_type) {
    OPEN(pooling, p, poolDesc);
    REQUIRE(index_type);
    *index_type = p->index_type;
    return miopenStatusSuccess;
}

miopenStatus_t miopenSetPoolingWorkSpaceIndexMode(miopenPoolingDescriptor_t poolDesc,
                                                  miopenPoolingWorkspaceIndexMode_t workspace_index) {
    OPEN(pooling, p, poolDesc);
    TRY(check_range(workspace_index, miopenPoolingWorkspaceIndexMask, miopenPoolingWorkspaceIndexImage,
                    "workspace_index"));
    p->index_mode = workspace_index;
    return miopenStatusSuccess;
}

miopenStatus_t miopenGetPoolingWorkSpaceIndexMode(miopenPoolingDescriptor_t poolDesc,
                                                  miopenPoolingWorkspaceIndexMode_t *workspace_index) {
    OPEN(pooling, p, poolDesc);
    REQUIRE(workspace_index);
    *workspace_index = p->index_mode;
    return miopenStatusSuccess;
}

/* ---- Sizes ---- */

static miopenStatus_t check_rank(const pooling *p, const kiln_tensor *t, const char *name) {
    if (!p->axes) return bad_parameter("poolDesc has not been set");
    if (t->rank == (uint32_t)p->axes + 2) return miopenStatusSuccess;
    return failure(miopenStatusUnknownError, "%s has rank %u, but %d spatial axes need %d", name, t->rank, p->axes,
                   p->axes + 2);
}

/* How far the window can slide along spatial axis i of the padded x; negative if it does not fit. */
static int64_t slack(const pooling *p, const kiln_tensor *x, int i) {
    return x->shape[i + 2] + 2 * (int64_t)p->pad[i] - p->window[i];
}

miopenStatus_t miopenGetPoolingNdForwardOutputDim(miopenPoolingDescriptor_t poolDesc,
                                                  miopenTensorDescriptor_t tensorDesc, int dims, int *tensorDimArr) {
    OPEN(pooling, p, poolDesc);
    REQUIRE(tensorDimArr);
    kiln_tensor t;
    TRY(TO_NATIVE(tensorDesc, &t));
    TRY(check_rank(p, &t, "tensorDesc"));
    if (dims < (int)t.rank)
        return bad_parameter("tensorDesc has rank %u, but there is room for %d lengths", t.rank, dims);
    for (int i = 0; i < p->axes; i++) t.shape[i + 2] = slack(p, &t, i) < 0 ? 1 : slack(p, &t, i) / p->stride[i] + 1;
    for (uint32_t i = 0; i < t.rank; i++) TRY(check_range(t.shape[i], 1, INT_MAX, "a length of the output"));
    for (uint32_t i = 0; i < t.rank; i++) tensorDimArr[i] = (int)t.shape[i];
    return miopenStatusSuccess;
}

miopenStatus_t miopenGetPoolingForwardOutputDim(miopenPoolingDescriptor_t poolDesc, miopenTensorDescriptor_t tensorDesc,
                                                int *n, int *c, int *h, int *w) {
    if (!(n && c && h && w)) return bad_parameter("one of the places for the lengths is NULL");
    OPEN(pooling, p, poolDesc);
    TRY(check_two_axes(p));
    int lengths[4] = {0};
    TRY(miopenGetPoolingNdForwardOutputDim(poolDesc, tensorDesc, 4, lengths));
    *n = lengths[0], *c = lengths[1], *h = lengths[2], *w = lengths[3];
    return miopenStatusSuccess;
}

static size_t index_bytes(const pooling *p, const kiln_tensor *y) {
    return p->mode == miopenPoolingMax ? (size_t)native_elements(y) << p->index_type : 0;
}

static miopenStatus_t workspace_size(const pooling *p, miopenTensorDescriptor_t yDesc, size_t *workSpaceSize) {
    kiln_tensor y;
    TRY(TO_NATIVE(yDesc, &y));
    REQUIRE(workSpaceSize);
    *workSpaceSize = index_bytes(p, &y);
    return miopenStatusSuccess;
}

miopenStatus_t miopenPoolingGetWorkSpaceSize(miopenTensorDescriptor_t yDesc, size_t *workSpaceSize) {
    return workspace_size(&(pooling){miopenPoolingMax, miopenIndexUint8}, yDesc, workSpaceSize);
}

miopenStatus_t miopenPoolingGetWorkSpaceSizeV2(miopenPoolingDescriptor_t poolDesc, miopenTensorDescriptor_t yDesc,
                                               size_t *workSpaceSize) {
    OPEN(pooling, p, poolDesc);
    return workspace_size(p, yDesc, workSpaceSize);
}

/* ---- Running ---- */

/* MIOpen fills whatever y it is given. Two kinds reach past the padding, and get more of it: the one output of a window
 * that does not fit, and the size rounded up, which Caffe asks for. */
static int64_t extra_padding(const pooling *p, const kiln_pooling *d, int i) {
    int64_t room = slack(p, &d->x, i);
    if (room < 0) return -room;
    bool rounded_up = room % p->stride[i] && d->y.shape[i + 2] == room / p->stride[i] + 2;
    return rounded_up ? p->stride[i] - room % p->stride[i] : 0;
}

/* `d` brings its op, x and y, and `args` their data and the indices. */
static miopenStatus_t run(context *h, const pooling *p, bool indexed, blend b, kiln_pooling *d,
                          kiln_pooling_args args) {
    static const kiln_pooling_mode modes[] = {KILN_POOL_MAX, KILN_POOL_AVERAGE, KILN_POOL_AVERAGE_PADDED};
    static const kiln_type index_types[] = {KILN_U8, KILN_U16, KILN_I32, KILN_I64};
    TRY(check_rank(p, &d->x, "the input"));
    d->size = sizeof *d, d->mode = modes[p->mode];
    for (int i = 0; i < p->axes; i++) {
        d->window[i] = p->window[i], d->pad[i] = p->pad[i], d->stride[i] = p->stride[i];
        d->pad_extra[i] = extra_padding(p, d, i);
    }
    if (indexed && p->mode == miopenPoolingMax) {
        if (!args.indices)
            return failure(miopenStatusUnknownError, "workSpace is NULL, but holds where the maxima are");
        d->indices = kiln_dense(index_types[p->index_type], d->y.rank, d->y.shape);
        d->index_mode = p->index_mode == miopenPoolingWorkspaceIndexMask ? KILN_INDEX_IN_WINDOW : KILN_INDEX_IN_IMAGE;
    } else args.indices = NULL;
    args.size = sizeof args, args.alpha = &b.alpha, args.beta = &b.beta;
    job j = {.problem = d, .addresses = ADDRESSES(args.x, args.y, args.indices, args.dy, args.dx), .borrows = true};
    return as_unknown(job_run(h, &j, &args));
}

miopenStatus_t miopenPoolingForward(miopenHandle_t handle, miopenPoolingDescriptor_t poolDesc, const void *alpha,
                                    miopenTensorDescriptor_t xDesc, const void *x, const void *beta,
                                    miopenTensorDescriptor_t yDesc, void *y, bool do_backward, void *workSpace,
                                    size_t workSpaceSize) {
    OPEN(context, h, handle);
    OPEN(pooling, p, poolDesc);
    kiln_pooling d = {.op = KILN_POOLING_FORWARD};
    blend b;
    TRY(TO_NATIVE(xDesc, &d.x));
    TRY(TO_NATIVE(yDesc, &d.y));
    TRY(blend_read(alpha, beta, &b));
    REQUIRE(x);
    REQUIRE(y);
    if (do_backward && workSpace && workSpaceSize < index_bytes(p, &d.y))
        return failure(miopenStatusUnknownError, "the workspace has %zu bytes, but the indices need %zu", workSpaceSize,
                       index_bytes(p, &d.y));
    return run(h, p, do_backward, b, &d, (kiln_pooling_args){.x = x, .y = y, .indices = workSpace});
}

miopenStatus_t miopenPoolingBackward(miopenHandle_t handle, miopenPoolingDescriptor_t poolDesc, const void *alpha,
                                     miopenTensorDescriptor_t yDesc, const void *y, miopenTensorDescriptor_t dyDesc,
                                     const void *dy, miopenTensorDescriptor_t xDesc, const void *x, const void *beta,
                                     miopenTensorDescriptor_t dxDesc, void *dx, void *workSpace) {
    (void)x, (void)y;
    OPEN(context, h, handle);
    OPEN(pooling, p, poolDesc);
    OPEN(tensor, unread_y, yDesc);
    OPEN(tensor, unread_x, xDesc);
    kiln_pooling d = {.op = KILN_POOLING_BACKWARD};
    blend b;
    TRY(TO_NATIVE(dyDesc, &d.y));
    TRY(TO_NATIVE(dxDesc, &d.x));
    TRY(blend_read(alpha, beta, &b));
    REQUIRE(dy);
    REQUIRE(dx);
    return run(h, p, true, b, &d, (kiln_pooling_args){.indices = workSpace, .dy = dy, .dx = dx});
}
