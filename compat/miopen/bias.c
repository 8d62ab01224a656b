#include "bias.h"

#include "run.h"
#include "tensor.h"

miopenStatus_t bias_flatten(const kiln_tensor *t, const char *name, const kiln_tensor *y, kiln_tensor *out) {
    TRY(check_range(y->rank, 2, KILN_MAX_RANK, "the output's rank"));
    kiln_tensor expected = {.rank = y->rank, .shape = {1, y->shape[1], 1, 1, 1, 1, 1, 1}};
    TRY(check_shape(t, name, &expected, miopenStatusBadParm));
    *out = (kiln_tensor){.type = t->type, .rank = 1, .shape = {t->shape[1]}, .stride = {t->stride[1]}};
    return miopenStatusSuccess;
}

miopenStatus_t bias_to_native(miopenTensorDescriptor_t descriptor, const char *name, const kiln_tensor *y,
                              kiln_tensor *out) {
    kiln_tensor t;
    TRY(descriptor_to_native(descriptor, name, &t));
    return bias_flatten(&t, name, y, out);
}

miopenStatus_t miopenConvolutionForwardBias(miopenHandle_t handle, const void *alpha, miopenTensorDescriptor_t bDesc,
                                            const void *b, const void *beta, miopenTensorDescriptor_t yDesc, void *y) {
    OPEN(context, h, handle);
    kiln_bias problem = {.size = sizeof problem, .op = KILN_BIAS_FORWARD};
    blend scale;
    TRY(TO_NATIVE(yDesc, &problem.y));
    TRY(bias_to_native(bDesc, "bDesc", &problem.y, &problem.bias));
    TRY(blend_read(alpha, beta, &scale));
    problem.x = problem.y;
    kiln_bias_args args = {.size = sizeof args, .alpha = &scale.alpha, .beta = &scale.beta, .x = y, .bias = b, .y = y};
    return job_run(h, &(job){.problem = &problem, .addresses = ADDRESSES(b, y)}, &args);
}

miopenStatus_t miopenConvolutionBackwardBias(miopenHandle_t handle, const void *alpha, miopenTensorDescriptor_t dyDesc,
                                             const void *dy, const void *beta, miopenTensorDescriptor_t dbDesc,
                                             void *db) {
    OPEN(context, h, handle);
    kiln_bias problem = {.size = sizeof problem, .op = KILN_BIAS_BACKWARD};
    blend scale;
    TRY(TO_NATIVE(dyDesc, &problem.y));
    TRY(bias_to_native(dbDesc, "dbDesc", &problem.y, &problem.bias));
    TRY(blend_read(alpha, beta, &scale));
    kiln_bias_args args = {.size = sizeof args, .alpha = &scale.alpha, .beta = &scale.beta, .dy = dy, .dbias = db};
    return job_run(h, &(job){.problem = &problem, .addresses = ADDRESSES(dy, db), .borrows = true}, &args);
}
