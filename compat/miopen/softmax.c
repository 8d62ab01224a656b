/* Softmax, and its descriptor. */
#include "run.h"
#include "tensor.h"

typedef struct {
    float alpha, beta;
    miopenSoftmaxAlgorithm_t algorithm;
    miopenSoftmaxMode_t mode;
} softmax;

static const object_kind softmax_kind = {"a softmax descriptor", sizeof(softmax)};

static miopenStatus_t check_settings(miopenSoftmaxAlgorithm_t algorithm, miopenSoftmaxMode_t mode) {
    TRY(check_range(algorithm, MIOPEN_SOFTMAX_FAST, MIOPEN_SOFTMAX_LOG, "the softmax algorithm"));
    return check_range(mode, MIOPEN_SOFTMAX_MODE_INSTANCE, MIOPEN_SOFTMAX_MODE_CHANNEL, "the softmax mode");
}

miopenStatus_t miopenCreateSoftmaxDescriptor(miopenSoftmaxDescriptor_t *softmaxDesc) {
    return object_create(&softmax_kind, &(softmax){1, 0, MIOPEN_SOFTMAX_ACCURATE, MIOPEN_SOFTMAX_MODE_CHANNEL},
                         softmaxDesc);
}

miopenStatus_t miopenSetSoftmaxDescriptor(miopenSoftmaxDescriptor_t softmaxDesc, float alpha, float beta,
                                          miopenSoftmaxAlgorithm_t algorithm, miopenSoftmaxMode_t mode) {
    OPEN(softmax, s, softmaxDesc);
    TRY(check_settings(algorithm, mode));
    *s = (softmax){alpha, beta, algorithm, mode};
    return miopenStatusSuccess;
}

miopenStatus_t miopenGetSoftmaxDescriptor(miopenSoftmaxDescriptor_t softmaxDesc, float *alpha, float *beta,
                                          miopenSoftmaxAlgorithm_t *algorithm, miopenSoftmaxMode_t *mode) {
    OPEN(softmax, s, softmaxDesc);
    if (!(alpha && beta && algorithm && mode)) return bad_parameter("one of the places for the settings is NULL");
    *alpha = s->alpha, *beta = s->beta, *algorithm = s->algorithm, *mode = s->mode;
    return miopenStatusSuccess;
}

/* `d` brings its op and its tensors, and `args` their data. */
static miopenStatus_t run(miopenHandle_t handle, miopenSoftmaxAlgorithm_t algorithm, miopenSoftmaxMode_t mode,
                          const void *alpha, const void *beta, kiln_softmax *d, kiln_softmax_args args) {
    OPEN(context, h, handle);
    blend b;
    TRY(blend_read(alpha, beta, &b));
    TRY(check_settings(algorithm, mode));
    TRY(check_range(d->y.rank, 2, KILN_MAX_RANK, "the rank of yDesc"));
    d->size = sizeof *d, d->log = algorithm == MIOPEN_SOFTMAX_LOG;
    d->axes = mode == MIOPEN_SOFTMAX_MODE_CHANNEL ? 1 << 1 : (1u << d->y.rank) - 2;
    args.size = sizeof args, args.alpha = &b.alpha, args.beta = &b.beta;
    return job_run(h, &(job){.problem = d, .addresses = ADDRESSES(args.x, args.y, args.dy, args.dx), .borrows = true},
                   &args);
}

miopenStatus_t miopenSoftmaxForward_V2(miopenHandle_t handle, const void *alpha, miopenTensorDescriptor_t xDesc,
                                       const void *x, const void *beta, miopenTensorDescriptor_t yDesc, void *y,
                                       miopenSoftmaxAlgorithm_t algorithm, miopenSoftmaxMode_t mode) {
    kiln_softmax d = {.op = KILN_SOFTMAX_FORWARD};
    TRY(TO_NATIVE(xDesc, &d.x));
    TRY(TO_NATIVE(yDesc, &d.y));
    return run(handle, algorithm, mode, alpha, beta, &d, (kiln_softmax_args){.x = x, .y = y});
}

miopenStatus_t miopenSoftmaxBackward_V2(miopenHandle_t handle, const void *alpha, miopenTensorDescriptor_t yDesc,
                                        const void *y, miopenTensorDescriptor_t dyDesc, const void *dy,
                                        const void *beta, miopenTensorDescriptor_t dxDesc, void *dx,
                                        miopenSoftmaxAlgorithm_t algorithm, miopenSoftmaxMode_t mode) {
    kiln_softmax d = {.op = KILN_SOFTMAX_BACKWARD};
    TRY(TO_NATIVE(yDesc, &d.y));
    TRY(TO_NATIVE(dyDesc, &d.dy));
    TRY(TO_NATIVE(dxDesc, &d.dx));
    return run(handle, algorithm, mode, alpha, beta, &d, (kiln_softmax_args){.y = (void *)y, .dy = dy, .dx = dx});
}

miopenStatus_t miopenSoftmaxForward(miopenHandle_t handle, const void *alpha, miopenTensorDescriptor_t xDesc,
                                    const void *x, const void *beta, miopenTensorDescriptor_t yDesc, void *y) {
    return miopenSoftmaxForward_V2(handle, alpha, xDesc, x, beta, yDesc, y, MIOPEN_SOFTMAX_ACCURATE,
                                   MIOPEN_SOFTMAX_MODE_CHANNEL);
}

miopenStatus_t miopenSoftmaxBackward(miopenHandle_t handle, const void *alpha, miopenTensorDescriptor_t yDesc,
                                     const void *y, miopenTensorDescriptor_t dyDesc, const void *dy, const void *beta,
                                     miopenTensorDescriptor_t dxDesc, void *dx) {
    return miopenSoftmaxBackward_V2(handle, alpha, yDesc, y, dyDesc, dy, beta, dxDesc, dx, MIOPEN_SOFTMAX_ACCURATE,
                                    MIOPEN_SOFTMAX_MODE_CHANNEL);
}
