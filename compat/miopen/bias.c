#include "bias.h"

#include "run.h"
#include "tensor.h"
#include <inttypes.h>

miopenStatus_t bias_to_native(miopenTensorDescriptor_t descriptor, const char *name, const kiln_tensor *y,
                              kiln_tensor *out) {
    kiln_tensor t;
    TRY(descriptor_to_native(descriptor, name, &t));
    if (t.rank != y->rank || t.rank < 2)
        return bad_parameter("%s has rank %u and the output %u, but they must be equal and at least 2", name, t.rank,
                             y->rank);
    for (uint32_t i = 0; i < t.rank; i++) {
        int64_t expected = i == 1 ? y->shape[1] : 1;
        if (t.shape[i] != expected)
            return bad_parameter("length %u of %s is %" PRId64 ", but must be %" PRId64, i, name, t.shape[i], expected);
    }
    *out = (kiln_tensor){.type = t.type, .rank = 1, .shape = {t.shape[1]}, .stride = {t.stride[1]}};
    return miopenStatusSuccess;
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
    return job_run(h, &(job){.problem = &problem, .addresses = ADDRESSES(dy, db)}, &args);
}
