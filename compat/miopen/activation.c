#include "activation.h"

#include "run.h"
#include "tensor.h"
#include <inttypes.h>
#include <string.h>

typedef struct {
    miopenActivationMode_t mode;
    double alpha, beta, gamma;
} activation;

static const object_kind activation_kind = {"an activation descriptor", sizeof(activation)};

static const kiln_function_mode native_modes[] = {
    [miopenActivationPASTHRU] = KILN_IDENTITY,     [miopenActivationLOGISTIC] = KILN_SIGMOID,
    [miopenActivationTANH] = KILN_SCALED_TANH,     [miopenActivationRELU] = KILN_RELU,
    [miopenActivationSOFTRELU] = KILN_SOFTPLUS,    [miopenActivationABS] = KILN_ABS,
    [miopenActivationPOWER] = KILN_POWER,          [miopenActivationCLIPPEDRELU] = KILN_CLIPPED_RELU,
    [miopenActivationLEAKYRELU] = KILN_LEAKY_RELU, [miopenActivationELU] = KILN_ELU,
    [miopenActivationCLAMP] = KILN_CLAMP};

miopenStatus_t activation_check_mode(miopenActivationMode_t mode) {
    return check_range(mode, 0, COUNT(native_modes) - 1, "the activation mode");
}

kiln_function activation_function(miopenActivationMode_t mode, double alpha, double beta, double gamma) {
    return (kiln_function){native_modes[mode], (float)alpha, (float)beta, (float)gamma};
}

miopenStatus_t miopenCreateActivationDescriptor(miopenActivationDescriptor_t *activDesc) {
    return object_create(&activation_kind, &(activation){miopenActivationPASTHRU}, activDesc);
}

miopenStatus_t miopenDestroyActivationDescriptor(miopenActivationDescriptor_t activDesc) {
    return object_destroy(&activation_kind, activDesc);
}

miopenStatus_t miopenSetActivationDescriptor(miopenActivationDescriptor_t activDesc, miopenActivationMode_t mode,
                                             double activAlpha, double activBeta, double activGamma) {
    OPEN(activation, a, activDesc);
    TRY(activation_check_mode(mode));
    *a = (activation){mode, activAlpha, activBeta, activGamma};
    return miopenStatusSuccess;
}

miopenStatus_t miopenGetActivationDescriptor(miopenActivationDescriptor_t activDesc, miopenActivationMode_t *mode,
                                             double *activAlpha, double *activBeta, double *activGamma) {
    OPEN(activation, a, activDesc);
    if (!(mode && activAlpha && activBeta && activGamma))
        return bad_parameter("one of the places for the mode and its parameters is NULL");
    *mode = a->mode, *activAlpha = a->alpha, *activBeta = a->beta, *activGamma = a->gamma;
    return miopenStatusSuccess;
}

miopenStatus_t activation_to_native(miopenActivationDescriptor_t activDesc, kiln_function *out) {
    OPEN(activation, a, activDesc);
    *out = activation_function(a->mode, a->alpha, a->beta, a->gamma);
    return miopenStatusSuccess;
}

/* MIOpen asks only for equal numbers of elements. A row-major tensor can take any shape of its size, so those take the
 * shape of one that cannot. Whatever still differs, kiln refuses. */
static void match_shapes(kiln_tensor *const *tensors, int count) {
    const kiln_tensor *model = tensors[0];
    bool differ = false;
    for (int i = 1; i < count; i++) differ |= memcmp(tensors[i]->shape, model->shape, sizeof model->shape) != 0;
    if (!differ) return;
    for (int i = 0; i < count; i++)
        if (!native_is_row_major(tensors[i])) model = tensors[i];
    for (int i = 0; i < count; i++) native_reshape(tensors[i], model);
}

miopenStatus_t miopenActivationForward(miopenHandle_t handle, miopenActivationDescriptor_t activDesc, const void *alpha,
                                       miopenTensorDescriptor_t xDesc, const void *x, const void *beta,
                                       miopenTensorDescriptor_t yDesc, void *y) {
    OPEN(context, h, handle);
    kiln_activation problem = {.size = sizeof problem, .op = KILN_ACTIVATION_FORWARD};
    blend b;
    TRY(activation_to_native(activDesc, &problem.function));
    TRY(TO_NATIVE(xDesc, &problem.x));
    TRY(TO_NATIVE(yDesc, &problem.y));
    TRY(blend_read(alpha, beta, &b));
    match_shapes((kiln_tensor *[]){&problem.x, &problem.y}, 2);
    kiln_activation_args args = {.size = sizeof args, .alpha = &b.alpha, .beta = &b.beta, .x = x, .y = y};
    return job_run(h, &(job){.problem = &problem, .addresses = ADDRESSES(x, y)}, &args);
}

/* MIOpen takes these gradients from y, so programs count on them after a forward pass in place has overwritten x. */
static bool gradient_reads_y(kiln_function f, const void *x, const void *y) {
    return f.mode == KILN_SIGMOID || f.mode == KILN_SCALED_TANH || (f.mode == KILN_ELU && x == y && f.a >= 0);
}

miopenStatus_t miopenActivationBackward(miopenHandle_t handle, miopenActivationDescriptor_t activDesc,
                                        const void *alpha, miopenTensorDescriptor_t yDesc, const void *y,
                                        miopenTensorDescriptor_t dyDesc, const void *dy, miopenTensorDescriptor_t xDesc,
                                        const void *x, const void *beta, miopenTensorDescriptor_t dxDesc, void *dx) {
    OPEN(context, h, handle);
    kiln_activation problem = {.size = sizeof problem, .op = KILN_ACTIVATION_BACKWARD};
    blend b;
    TRY(activation_to_native(activDesc, &problem.function));
    TRY(TO_NATIVE(yDesc, &problem.y));
    TRY(TO_NATIVE(dyDesc, &problem.dy));
    TRY(TO_NATIVE(xDesc, &problem.x));
    TRY(TO_NATIVE(dxDesc, &problem.dx));
    TRY(blend_read(alpha, beta, &b));
    if (native_elements(&problem.x) != native_elements(&problem.y))
        return bad_parameter("xDesc has %" PRId64 " elements, but yDesc has %" PRId64, native_elements(&problem.x),
                             native_elements(&problem.y));
    bool from_y = gradient_reads_y(problem.function, x, y);
    *(from_y ? &problem.x : &problem.y) = (kiln_tensor){0};
    match_shapes((kiln_tensor *[]){from_y ? &problem.y : &problem.x, &problem.dy, &problem.dx}, 3);
    kiln_activation_args args = {
        .size = sizeof args, .alpha = &b.alpha, .beta = &b.beta, .x = x, .y = (void *)y, .dy = dy, .dx = dx};
    return job_run(h, &(job){.problem = &problem, .addresses = ADDRESSES(from_y ? y : x, dy, dx)}, &args);
}
