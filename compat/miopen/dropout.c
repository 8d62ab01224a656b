/* The dropout descriptor. */
#include "dropout.h"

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
    (void)handle;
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
