/* The loss of connectionist temporal classification, and its gradient. */
#ifndef MIOPEN_API_CTC_H
#define MIOPEN_API_CTC_H

#include <miopen/api/tensor.h>

typedef enum { MIOPEN_CTC_LOSS_ALGO_DETERMINISTIC = 0 } miopenCTCLossAlgo_t;

typedef struct miopenCTCLossDescriptor *miopenCTCLossDescriptor_t;

/* It starts with float, class 0 as the blank, and the softmax on. */
MIOPEN_EXPORT miopenStatus_t miopenCreateCTCLossDescriptor(miopenCTCLossDescriptor_t *ctcLossDesc);
MIOPEN_EXPORT miopenStatus_t miopenDestroyCTCLossDescriptor(miopenCTCLossDescriptor_t ctcLossDesc);
/* With the softmax, `probs` holds logits and the gradient is by them. Without it, `probs` holds the logarithms of
 * probabilities, and the gradient is by the probabilities themselves. */
MIOPEN_EXPORT miopenStatus_t miopenSetCTCLossDescriptor(miopenCTCLossDescriptor_t ctcLossDesc,
                                                        miopenDataType_t dataType, int blank_label_id,
                                                        bool apply_softmax_layer);
/* Any place may be NULL. */
MIOPEN_EXPORT miopenStatus_t miopenGetCTCLossDescriptor(miopenCTCLossDescriptor_t ctcLossDesc,
                                                        miopenDataType_t *dataType, int *blank_label_id,
                                                        bool *apply_softmax_layer);

/* `probs` and `gradients` are (steps, batch, classes), and `losses` has one value of their type for each sample.
 * `labels` holds each sample's in turn. It and the lengths may be on the host or on the device: both calls read them
 * after the stream's earlier work, and wait for that. */
MIOPEN_EXPORT miopenStatus_t miopenGetCTCLossWorkspaceSize(miopenHandle_t handle, miopenTensorDescriptor_t probsDesc,
                                                           miopenTensorDescriptor_t gradientsDesc, const int *labels,
                                                           const int *labelLengths, const int *inputLengths,
                                                           miopenCTCLossAlgo_t algo,
                                                           miopenCTCLossDescriptor_t ctcLossDesc,
                                                           size_t *workSpaceSize);
MIOPEN_EXPORT miopenStatus_t miopenCTCLoss(miopenHandle_t handle, miopenTensorDescriptor_t probsDesc, const void *probs,
                                           const int *labels, const int *labelLengths, const int *inputLengths,
                                           void *losses, miopenTensorDescriptor_t gradientsDesc, void *gradients,
                                           miopenCTCLossAlgo_t algo, miopenCTCLossDescriptor_t ctcLossDesc,
                                           void *workSpace, size_t workSpaceSize);

#endif
