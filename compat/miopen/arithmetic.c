/* Filling, scaling, copying and combining tensors. */
#include "run.h"
#include "tensor.h"
#include <inttypes.h>
#include <math.h>
#include <string.h>

static miopenStatus_t run(context *h, kiln_arithmetic *d, kiln_arithmetic_args args) {
    d->size = sizeof *d, args.size = sizeof args;
    return job_run(h, &(job){.problem = d, .addresses = ADDRESSES(args.a, args.b, args.y)}, &args);
}

static miopenStatus_t set(context *h, const kiln_tensor *t, void *y, double value) {
    return run(h, &(kiln_arithmetic){.op = KILN_ARITHMETIC_SET, .y = *t},
               (kiln_arithmetic_args){.y = y, .value = value});
}

static miopenStatus_t check_type(const kiln_tensor *t, const char *name, const kiln_tensor *output) {
    if (t->type == output->type) return miopenStatusSuccess;
    return failure(miopenStatusUnknownError, "%s is %s, but the output is %s", name, kiln_type_name(t->type),
                   kiln_type_name(output->type));
}

miopenStatus_t miopenOpTensor(miopenHandle_t handle, miopenTensorOp_t tensorOp, const void *alpha1,
                              miopenTensorDescriptor_t aDesc, const void *A, const void *alpha2,
                              miopenTensorDescriptor_t bDesc, const void *B, const void *beta,
                              miopenTensorDescriptor_t cDesc, void *C) {
    static const uint32_t ops[] = {[miopenTensorOpAdd] = KILN_ARITHMETIC_ADD,
                                   [miopenTensorOpMul] = KILN_ARITHMETIC_MULTIPLY,
                                   [miopenTensorOpMin] = KILN_ARITHMETIC_MIN,
                                   [miopenTensorOpMax] = KILN_ARITHMETIC_MAX};
    OPEN(context, h, handle);
    TRY(check_range(tensorOp, 0, COUNT(ops) - 1, "tensorOp"));
    kiln_arithmetic d = {.op = ops[tensorOp]};
    TRY(TO_NATIVE(aDesc, &d.a));
    TRY(TO_NATIVE(bDesc, &d.b));
    TRY(TO_NATIVE(cDesc, &d.y));
    if (!(A && B && C)) return bad_parameter("%s is NULL", !A ? "A" : !B ? "B" : "C");
    blend first, second;
    TRY(blend_read(alpha1, beta, &first));
    TRY(blend_read(alpha2, beta, &second));
    native_reshape(&d.a, &d.y);
    TRY(check_shape(&d.a, "aDesc", &d.y, miopenStatusUnknownError));
    TRY(check_type(&d.b, "bDesc", &d.y));
    return as_unknown(
        run(h, &d,
            (kiln_arithmetic_args){
                .alpha = &first.alpha, .beta = &first.beta, .gamma = &second.alpha, .a = A, .b = B, .y = C}));
}

/* ---- Scalars of the tensor's own type ---- */

static double half_value(uint16_t bits) {
    int exponent = bits >> 10 & 31, fraction = bits & 1023;
    double size = exponent == 31 ? (fraction ? NAN : INFINITY)
                  : exponent     ? ldexp(1024 + fraction, exponent - 25)
                                 : ldexp(fraction, -24);
    return bits >> 15 ? -size : size;
}

static double scalar_value(miopenDataType_t type, const void *scalar) {
    union {
        float f32;
        int32_t i32;
        uint32_t u32;
        uint16_t u16;
        int8_t i8;
    } v = {0};
    memcpy(&v, scalar, type_bytes(type));
    switch (type) {
    case miopenHalf: return half_value(v.u16);
    case miopenInt32: return v.i32;
    case miopenInt8: return v.i8;
    case miopenBFloat16: v.u32 = (uint32_t)v.u16 << 16; return v.f32;
    default: return v.f32;
    }
}

/* A type without arithmetic is filled as integers with the same bits, in two halves if it has 8 bytes. */
static miopenStatus_t set_bits(context *h, tensor t, void *y, const void *value) {
    size_t parts = type_bytes(t.type) == 8 ? 2 : 1;
    t.type = parts == 2 ? miopenInt32 : miopenInt8;
    for (int i = 0; i < t.rank; i++) t.stride[i] = t.length[i] > 1 ? t.stride[i] * (int64_t)parts : 1;
    kiln_tensor native;
    TRY(tensor_to_native(&t, "yDesc", &native));
    for (size_t at = 0; at < parts * type_bytes(t.type); at += type_bytes(t.type))
        TRY(set(h, &native, (char *)y + at, scalar_value(t.type, (const char *)value + at)));
    return miopenStatusSuccess;
}

miopenStatus_t miopenSetTensor(miopenHandle_t handle, miopenTensorDescriptor_t yDesc, void *y, const void *alpha) {
    OPEN(context, h, handle);
    OPEN(tensor, t, yDesc);
    REQUIRE(y);
    REQUIRE(alpha);
    if (type_bytes(t->type) == 1 || type_bytes(t->type) == 8) {
        job_begin(h);
        return job_end(h, set_bits(h, *t, y, alpha));
    }
    kiln_tensor native;
    TRY(tensor_to_native(t, "yDesc", &native));
    return set(h, &native, y, scalar_value(t->type, alpha));
}

miopenStatus_t miopenScaleTensor(miopenHandle_t handle, miopenTensorDescriptor_t yDesc, void *y, const void *alpha) {
    OPEN(context, h, handle);
    OPEN(tensor, t, yDesc);
    REQUIRE(alpha);
    kiln_arithmetic d = {.op = KILN_ARITHMETIC_TRANSFORM};
    TRY(tensor_to_native(t, "yDesc", &d.y));
    if (t->type == miopenDouble)
        return failure(miopenStatusNotImplemented, "yDesc is miopenDouble, which this call does not take");
    double value = scalar_value(t->type, alpha);
    float factor = (float)value;
    if (t->type == miopenInt32 && factor != value)
        return failure(miopenStatusNotImplemented, "alpha is %.0f, which a float does not hold exactly", value);
    d.a = d.y;
    return run(h, &d, (kiln_arithmetic_args){.alpha = &factor, .a = y, .y = y});
}

/* ---- Copying ---- */

/* Cuts an int8 pair whose channels differ only by padding down to the smaller number. Gives how many y has to spare. */
static int64_t trim_channels(kiln_tensor *x, kiln_tensor *y) {
    if (y->type != KILN_I8 || x->rank < 2 || y->rank < 2) return 0;
    int64_t fewer = x->shape[1] < y->shape[1] ? x->shape[1] : y->shape[1], spare = y->shape[1] - fewer;
    if (x->shape[1] + y->shape[1] - fewer != (fewer + 3) / 4 * 4) return 0;
    x->shape[1] = y->shape[1] = fewer;
    return spare;
}

static miopenStatus_t transform(context *h, kiln_arithmetic *d, blend b, const void *x, void *y) {
    int64_t spare = trim_channels(&d->a, &d->y);
    TRY(check_shape(&d->a, "xDesc", &d->y, miopenStatusUnknownError));
    TRY(check_type(&d->a, "xDesc", &d->y));
    TRY(run(h, d, (kiln_arithmetic_args){.alpha = &b.alpha, .beta = &b.beta, .a = x, .y = y}));
    if (!spare) return miopenStatusSuccess;
    kiln_tensor padding = d->y;
    padding.shape[1] = spare;
    return set(h, &padding, (int8_t *)y + d->y.shape[1] * d->y.stride[1], 0);
}

miopenStatus_t miopenTransformTensor(miopenHandle_t handle, const void *alpha, miopenTensorDescriptor_t xDesc,
                                     const void *x, const void *beta, miopenTensorDescriptor_t yDesc, void *y) {
    OPEN(context, h, handle);
    kiln_arithmetic d = {.op = KILN_ARITHMETIC_TRANSFORM};
    blend b;
    TRY(TO_NATIVE(xDesc, &d.a));
    TRY(TO_NATIVE(yDesc, &d.y));
    TRY(blend_read(alpha, beta, &b));
    REQUIRE(x);
    job_begin(h);
    return job_end(h, transform(h, &d, b, x, y));
}
