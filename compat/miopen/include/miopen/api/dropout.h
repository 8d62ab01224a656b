/* Dropout. Masks come from Philox and are the same on every device, but are not MIOpen's.
 *
 * A mask follows from the descriptor's seed and from a count of draws, which is all that `states` holds. Without
 * `state_evo` the count stands still, so calls repeat their mask until Set or Restore brings another seed. With it,
 * each forward call first adds one to the count, for which it waits for the stream. */
#ifndef MIOPEN_API_DROPOUT_H
#define MIOPEN_API_DROPOUT_H

#include <miopen/api/tensor.h>

typedef enum { MIOPEN_RNG_PSEUDO_XORWOW = 0 } miopenRNGType_t;

typedef struct miopenDropoutDescriptor *miopenDropoutDescriptor_t;

MIOPEN_EXPORT miopenStatus_t miopenCreateDropoutDescriptor(miopenDropoutDescriptor_t *dropoutDesc);
MIOPEN_EXPORT miopenStatus_t miopenDestroyDropoutDescriptor(miopenDropoutDescriptor_t dropoutDesc);
MIOPEN_EXPORT miopenStatus_t miopenDropoutGetStatesSize(miopenHandle_t handle, size_t *stateSizeInBytes);
/* Starts the count in `states` at 0. `states` may be NULL, and then the descriptor keeps the count. */
MIOPEN_EXPORT miopenStatus_t miopenSetDropoutDescriptor(miopenDropoutDescriptor_t dropoutDesc, miopenHandle_t handle,
                                                        float dropout, void *states, size_t stateSizeInBytes,
                                                        unsigned long long seed, bool use_mask, bool state_evo,
                                                        miopenRNGType_t rng_mode);
/* The same, but leaves `states` as an earlier descriptor left it. */
MIOPEN_EXPORT miopenStatus_t miopenRestoreDropoutDescriptor(miopenDropoutDescriptor_t dropoutDesc,
                                                            miopenHandle_t handle, float dropout, void *states,
                                                            size_t stateSizeInBytes, unsigned long long seed,
                                                            bool use_mask, bool state_evo, miopenRNGType_t rng_mode);
/* The handle and any place may be NULL. */
MIOPEN_EXPORT miopenStatus_t miopenGetDropoutDescriptor(miopenDropoutDescriptor_t dropoutDesc, miopenHandle_t handle,
                                                        float *dropout, void **states, unsigned long long *seed,
                                                        bool *use_mask, bool *state_evo, miopenRNGType_t *rng_mode);

/* The reserve space is the mask: a byte for each element in row-major order, 1 where it is kept. */
MIOPEN_EXPORT miopenStatus_t miopenDropoutGetReserveSpaceSize(miopenTensorDescriptor_t xDesc,
                                                              size_t *reserveSpaceSizeInBytes);
/* Writes the mask if there is a reserve space, or with `use_mask` reads it. `noise_shape` has x's rank and size. */
MIOPEN_EXPORT miopenStatus_t miopenDropoutForward(miopenHandle_t handle, miopenDropoutDescriptor_t dropoutDesc,
                                                  miopenTensorDescriptor_t noise_shape, miopenTensorDescriptor_t xDesc,
                                                  const void *x, miopenTensorDescriptor_t yDesc, void *y,
                                                  void *reserveSpace, size_t reserveSpaceSizeInBytes);
/* Reads the mask, or without a reserve space draws the latest forward call's again. */
MIOPEN_EXPORT miopenStatus_t miopenDropoutBackward(miopenHandle_t handle, miopenDropoutDescriptor_t dropoutDesc,
                                                   miopenTensorDescriptor_t noise_shape,
                                                   miopenTensorDescriptor_t dyDesc, const void *dy,
                                                   miopenTensorDescriptor_t dxDesc, void *dx, void *reserveSpace,
                                                   size_t reserveSpaceSizeInBytes);

#endif
