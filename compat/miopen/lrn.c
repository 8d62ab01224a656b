/* Local response normalisation, and its descriptor. */
#include "run.h"
#include "tensor.h"

typedef struct {
    miopenLRNMode_t mode;
    unsigned window; /* 0 until it is set */
    double alpha, beta, k;
} lrn;

static const object_kind lrn_kind = {"an LRN descriptor", sizeof(lrn)};

miopenStatus_t miopenCreateLRNDescriptor(miopenLRNDescriptor_t *lrnDesc) {
    return object_create(&lrn_kind, &(lrn){miopenLRNWithinChannel}, lrnDesc);
}

miopenStatus_t miopenDestroyLRNDescriptor(miopenLRNDescriptor_t lrnDesc) { return object_destroy(&lrn_kind, lrnDesc); }

miopenStatus_t miopenSetLRNDescriptor(miopenLRNDescriptor_t lrnDesc, miopenLRNMode_t mode, unsigned int lrnN,
                                      double lrnAlpha, double lrnBeta, double lrnK) {
    OPEN(lrn, l, lrnDesc);
    TRY(check_range(mode, miopenLRNWithinChannel, miopenLRNCrossChannel, "the LRN mode"));
    TRY(check_range(lrnN, 1, UINT32_MAX, "lrnN"));
    *l = (lrn){mode, lrnN, lrnAlpha, lrnBeta, lrnK};
    return miopenStatusSuccess;
}

miopenStatus_t miopenGetLRNDescriptor(miopenLRNDescriptor_t lrnDesc, miopenLRNMode_t *mode, unsigned int *lrnN,
                                      double *lrnAlpha, double *lrnBeta, double *lrnK) {
    OPEN(lrn, l, lrnDesc);
    if (!(mode && lrnN && lrnAlpha && lrnBeta && lrnK))
        return bad_parameter("one of the places for the settings is NULL");
    *mode = l->mode, *lrnN = l->window, *lrnAlpha = l->alpha, *lrnBeta = l->beta, *lrnK = l->k;
    return miopenStatusSuccess;
}

miopenStatus_t miopenLRNGetWorkSpaceSize(miopenTensorDescriptor_t yDesc, size_t *workSpaceSize) {
    OPEN(tensor, y, yDesc);
    REQUIRE(workSpaceSize);
    *workSpaceSize = 0;
    return miopenStatusSuccess;
}

/* `d` brings its op and its tensors, and `args` their data. */
static miopenStatus_t run(miopenHandle_t handle, miopenLRNDescriptor_t lrnDesc, blend b, kiln_lrn *d,
                          kiln_lrn_args args) {
    OPEN(context, h, handle);
    OPEN(lrn, l, lrnDesc);
    if (!l->window) return bad_parameter("lrnDesc has not been set");
    d->size = sizeof *d;
    d->mode = l->mode == miopenLRNCrossChannel ? KILN_LRN_ACROSS_CHANNELS : KILN_LRN_WITHIN_CHANNEL;
    d->before = (l->window - 1) / 2, d->after = l->window / 2;
    d->offset = l->k, d->weight = l->alpha, d->exponent = l->beta;
    args.size = sizeof args, args.alpha = &b.alpha, args.beta = &b.beta;
    return as_unknown(
        job_run(h, &(job){.problem = d, .addresses = ADDRESSES(args.x, args.y, args.dy, args.dx)}, &args));
}

miopenStatus_t miopenLRNForward(miopenHandle_t handle, miopenLRNDescriptor_t lrnDesc, const void *alpha,
                                miopenTensorDescriptor_t xDesc, const void *x, const void *beta,
                                miopenTensorDescriptor_t yDesc, void *y, bool do_backward, void *workSpace) {
    (void)do_backward, (void)workSpace;
    kiln_lrn d = {.op = KILN_LRN_FORWARD};
    TRY(TO_NATIVE(xDesc, &d.x));
    TRY(TO_NATIVE(yDesc, &d.y));
    REQUIRE(x);
    REQUIRE(y);
    return run(handle, lrnDesc, blend_or_default(alpha, beta), &d, (kiln_lrn_args){.x = x, .y = y});
}

miopenStatus_t miopenLRNBackward(miopenHandle_t handle, miopenLRNDescriptor_t lrnDesc, const void *alpha,
                                 miopenTensorDescriptor_t yDesc, const void *y, miopenTensorDescriptor_t dyDesc,
                                 const void *dy, miopenTensorDescriptor_t xDesc, const void *x, const void *beta,
                                 miopenTensorDescriptor_t dxDesc, void *dx, const void *workSpace) {
    (void)y, (void)workSpace;
    OPEN(tensor, unread, yDesc);
    kiln_lrn d = {.op = KILN_LRN_BACKWARD};
    TRY(TO_NATIVE(dyDesc, &d.y));
    TRY(TO_NATIVE(xDesc, &d.x));
    TRY(TO_NATIVE(dxDesc, &d.dx));
    if (!(dy && x && dx)) return bad_parameter("%s is NULL", !dy ? "dy" : !x ? "x" : "dx");
    return run(handle, lrnDesc, blend_or_default(alpha, beta), &d, (kiln_lrn_args){.x = x, .dy = dy, .dx = dx});
}
