/* Multi-head attention, which runs through Find 2.0. It has no projections: O = softmax(scale Q K^T + Bias) V.
 *
 * Q, K, V, O and their gradients are (batch, heads, rows, head size), with any strides. The scales, descales, amax
 * values and the dropout probability are one float each on the device, and the seed and the offset one int64. Any of
 * them may be left out: a scale is then 1, and the probability 0. docs/attention.md lists the arguments. */
#ifndef MIOPEN_API_MHA_H
#define MIOPEN_API_MHA_H

#include <miopen/api/find.h>

/* A run takes a pointer to one of these on the host as miopenTensorMhaMask. Causal lets query i see keys 0 to i. */
typedef enum { miopenMhaMaskNone = 0, miopenMhaMaskCausal = 1 } miopenMhaMask_t;

typedef struct miopenMhaDescriptor *miopenMhaDescriptor_t;

/* MIOpen has no call that destroys this descriptor. Its scale starts as 1, and is used as it is. */
MIOPEN_EXPORT miopenStatus_t miopenCreateMhaDescriptor(miopenMhaDescriptor_t *mhaDesc);
MIOPEN_EXPORT miopenStatus_t miopenSetMhaDescriptor(miopenMhaDescriptor_t mhaDesc, float scale);
MIOPEN_EXPORT miopenStatus_t miopenGetMhaDescriptor(miopenMhaDescriptor_t mhaDesc, float *scale);
/* The direction is Forward or Backward. */
MIOPEN_EXPORT miopenStatus_t miopenCreateMhaProblem(miopenProblem_t *problem, miopenMhaDescriptor_t operatorDesc,
                                                    miopenProblemDirection_t direction);

#endif
