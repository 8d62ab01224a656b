/* The dropout descriptor, and dropout as a layer. */
#include "dropout.h"

#include "run.h"
#include "tensor.h"
#include <inttypes.h>
#include <stdlib.h>

/* The count goes up in strides of this odd number, so that seeds 1, 2, 3 do not draw each other's later masks. */
#define DRAW_STRIDE UINT64_C(0x9e3779b97f4a7c15)

typedef dropout_settings *generator;

static void release_generator(void *object) {
    dropout_settings *d = *(generator *)object;
    d->states = NULL; /* the caller is now free to release that memory */
    dropout_release(d);
}

static const object_kind generator_kind = {"a dropout descriptor", sizeof(generator), release_generator};

void dropout_retain(dropout_settings *d) {
    if (d) d->references++;
}

void dropout_release(dropout_settings *d) {
    if (d && !--d->references) free(d);
}

miopenStatus_t dropout_find(miopenDropoutDescriptor_t dropoutDesc, dropout_settings **out) {
    OPEN(generator, g, dropoutDesc);
    *out = *g;
    return miopenStatusSuccess;
}

miopenStatus_t miopenCreateDropoutDescriptor(miopenDropoutDescriptor_t *dropoutDesc) {
    dropout_settings *d = calloc(1, sizeof *d);
    if (!d) return failure(miopenStatusUnknownError, "out of host memory for %s", generator_kind.name);
    d->references = 1;
    miopenStatus_t status = object_create(&generator_kind, (const void *)&d, dropoutDesc);
    if (status) free(d);
    return status;
}

miopenStatus_t miopenDestroyDropoutDescriptor(miopenDropoutDescriptor_t dropoutDesc) {
    return object_destroy(&generator_kind, dropoutDesc);
}

miopenStatus_t miopenDropoutGetStatesSize(miopenHandle_t handle, size_t *stateSizeInBytes) {
    OPEN(context, h, handle);
    REQUIRE(stateSizeInBytes);
    *stateSizeInBytes = sizeof(uint64_t);
    return miopenStatusSuccess;
}

miopenStatus_t miopenRestoreDropoutDescriptor(miopenDropoutDescriptor_t dropoutDesc, miopenHandle_t handle,
                                              float dropout, void *states, size_t stateSizeInBytes,
                                              unsigned long long seed, bool use_mask, bool state_evo,
                                              miopenRNGType_t rng_mode) {
    OPEN(context, h, handle);
    dropout_settings *d;
    TRY(dropout_find(dropoutDesc, &d));
    TRY(check_range(rng_mode, MIOPEN_RNG_PSEUDO_XORWOW, MIOPEN_RNG_PSEUDO_XORWOW, "rng_mode"));
    if (states && stateSizeInBytes < sizeof(uint64_t))
        return failure(miopenStatusUnknownError, "the dropout states have %zu bytes, but need %zu", stateSizeInBytes,
                       sizeof(uint64_t));
    if ((uintptr_t)states % sizeof(uint64_t))
        return bad_parameter("the dropout states at %p are not aligned to %zu bytes", states, sizeof(uint64_t));
    d->probability = dropout, d->seed = seed, d->states = states, d->use_mask = use_mask, d->evolves = state_evo;
    return miopenStatusSuccess;
}

miopenStatus_t miopenSetDropoutDescriptor(miopenDropoutDescriptor_t dropoutDesc, miopenHandle_t handle, float dropout,
                                          void *states, size_t stateSizeInBytes, unsigned long long seed, bool use_mask,
                                          bool state_evo, miopenRNGType_t rng_mode) {
    TRY(miopenRestoreDropoutDescriptor(dropoutDesc, handle, dropout, states, stateSizeInBytes, seed, use_mask,
                                       state_evo, rng_mode));
    OPEN(context, h, handle);
    OPEN(generator, g, dropoutDesc);
    (*g)->draws = 0;
    return states ? from_kiln(kiln_copy(h->device, states, &(uint64_t){0}, sizeof(uint64_t), h->stream))
                  : miopenStatusSuccess;
}

miopenStatus_t miopenGetDropoutDescriptor(miopenDropoutDescriptor_t dropoutDesc, miopenHandle_t handle, float *dropout,
                                          void **states, unsigned long long *seed, bool *use_mask, bool *state_evo,
                                          miopenRNGType_t *rng_mode) {
    UNREAD(context, handle);
    dropout_settings *d;
    TRY(dropout_find(dropoutDesc, &d));
    if (dropout) *dropout = d->probability;
    if (states) *states = d->states;
    if (seed) *seed = d->seed;
    if (use_mask) *use_mask = d->use_mask;
    if (state_evo) *state_evo = d->evolves;
    if (rng_mode) *rng_mode = MIOPEN_RNG_PSEUDO_XORWOW;
    return miopenStatusSuccess;
}

static miopenStatus_t advance(const context *h, dropout_settings *d) {
    if (!d->states) {
        d->draws += DRAW_STRIDE;
        return miopenStatusSuccess;
    }
    uint64_t draws;
    TRY(from_kiln(kiln_copy(h->device, &draws, d->states, sizeof draws, h->stream)));
    draws += DRAW_STRIDE;
    return from_kiln(kiln_copy(h->device, d->states, &draws, sizeof draws, h->stream));
}

miopenStatus_t dropout_take(context *h, dropout_settings *d, bool fresh, dropout_draw *out) {
    if (!(d->probability >= 0 && d->probability <= 1))
        return failure(miopenStatusUnknownError, "the dropout probability is %g, outside 0 to 1", d->probability);
    if (fresh && d->evolves) TRY(advance(h, d));
    *out = (dropout_draw){d->probability, d->seed + (d->states ? 0 : d->draws), d->states};
    return miopenStatusSuccess;
}

/* ---- The layer ---- */

miopenStatus_t miopenDropoutGetReserveSpaceSize(miopenTensorDescriptor_t xDesc, size_t *reserveSpaceSizeInBytes) {
    kiln_tensor x;
    TRY(TO_NATIVE(xDesc, &x));
    REQUIRE(reserveSpaceSizeInBytes);
    *reserveSpaceSizeInBytes = (size_t)native_elements(&x);
    return miopenStatusSuccess;
}

static miopenStatus_t check_noise(miopenTensorDescriptor_t noise_shape, const kiln_tensor *x) {
    kiln_tensor noise;
    TRY(TO_NATIVE(noise_shape, &noise));
    if (noise.rank == x->rank && native_elements(&noise) == native_elements(x)) return miopenStatusSuccess;
    return failure(miopenStatusUnknownError,
                   "noise_shape has rank %u and %" PRId64 " elements, but the data has %u and %" PRId64, noise.rank,
                   native_elements(&noise), x->rank, native_elements(x));
}

/* `problem` brings x and y, and `args` the three pointers. */
static miopenStatus_t drop(miopenHandle_t handle, miopenDropoutDescriptor_t dropoutDesc, bool forward,
                           kiln_dropout *problem, kiln_dropout_args args, size_t mask_bytes) {
    OPEN(context, h, handle);
    dropout_settings *d;
    TRY(dropout_find(dropoutDesc, &d));
    if (!args.x || !args.y) return bad_parameter("the data of the %s is NULL", args.x ? "output" : "input");
    bool reads_mask = d->use_mask || (args.mask && !forward);
    size_t needed = reads_mask || args.mask ? (size_t)native_elements(&problem->x) : 0;
    if (needed > (args.mask ? mask_bytes : 0))
        return failure(miopenStatusUnknownError, "the reserve space has %zu bytes, but the mask needs %zu",
                       args.mask ? mask_bytes : 0, needed);
    problem->size = sizeof *problem, problem->op = reads_mask ? KILN_DROPOUT_APPLY : KILN_DROPOUT_DRAW;
    if (args.mask) problem->mask = kiln_dense(KILN_BOOL, problem->x.rank, problem->x.shape);

    /* Planning first means that a problem which is refused leaves the count of draws alone. */
    job j = {.problem = problem, .addresses = ADDRESSES(args.x, args.y, args.mask)};
    bool fresh = forward && !reads_mask;
    if (fresh && d->evolves) TRY(as_unknown(job_prepare(h, &j, 0)));
    dropout_draw draw;
    TRY(dropout_take(h, d, fresh, &draw));
    args.size = sizeof args, args.probability = draw.probability;
    args.seed = draw.seed, args.device_seed = draw.device_seed;
    return as_unknown(job_run(h, &j, &args));
}

miopenStatus_t miopenDropoutForward(miopenHandle_t handle, miopenDropoutDescriptor_t dropoutDesc,
                                    miopenTensorDescriptor_t noise_shape, miopenTensorDescriptor_t xDesc, const void *x,
                                    miopenTensorDescriptor_t yDesc, void *y, void *reserveSpace,
                                    size_t reserveSpaceSizeInBytes) {
    kiln_dropout problem = {0};
    TRY(TO_NATIVE(xDesc, &problem.x));
    TRY(TO_NATIVE(yDesc, &problem.y));
    TRY(check_noise(noise_shape, &problem.x));
    return drop(handle, dropoutDesc, true, &problem, (kiln_dropout_args){.x = x, .y = y, .mask = reserveSpace},
                reserveSpaceSizeInBytes);
}

miopenStatus_t miopenDropoutBackward(miopenHandle_t handle, miopenDropoutDescriptor_t dropoutDesc,
                                     miopenTensorDescriptor_t noise_shape, miopenTensorDescriptor_t dyDesc,
                                     const void *dy, miopenTensorDescriptor_t dxDesc, void *dx, void *reserveSpace,
                                     size_t reserveSpaceSizeInBytes) {
    kiln_dropout problem = {0};
    TRY(TO_NATIVE(dyDesc, &problem.x));
    TRY(TO_NATIVE(dxDesc, &problem.y));
    TRY(check_noise(noise_shape, &problem.x));
    return drop(handle, dropoutDesc, false, &problem, (kiln_dropout_args){.x = dy, .y = dx, .mask = reserveSpace},
                reserveSpaceSizeInBytes);
}
