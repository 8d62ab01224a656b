/* What stands behind a miopenDropoutDescriptor_t. */
#pragma once

#include "handle.h"

/* Shared by the descriptor and the networks that use it, so they see its changes and may outlive it. */
typedef struct {
    _Atomic int references;
    float probability;
    uint64_t seed;
    void *states; /* the count of draws, on the device; or NULL, and then it is `draws` */
    _Atomic uint64_t draws;
    bool use_mask, evolves;
} dropout_settings;

/* Valid as long as the descriptor is. */
miopenStatus_t dropout_find(miopenDropoutDescriptor_t dropoutDesc, dropout_settings **out);
/* Both accept NULL. */
void dropout_retain(dropout_settings *d);
void dropout_release(dropout_settings *d);

/* What a native call takes: its masks follow from `seed` plus, if that is not NULL, *device_seed. */
typedef struct {
    float probability;
    uint64_t seed;
    const uint64_t *device_seed;
} dropout_draw;

/* Checks the probability. A `fresh` draw is a forward pass's: it first advances the count, if the state evolves. */
miopenStatus_t dropout_take(context *h, dropout_settings *d, bool fresh, dropout_draw *out);
