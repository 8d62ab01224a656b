/* Recurrent networks. The weights are one flat buffer in MIOpen's layout, with the gates in the order i, f, o, c for an
 * LSTM and z, r, n for a GRU. States are dense (layers * directions, batch, hidden). A state's buffer may be NULL, for
 * zeros or for "not wanted", and then so may its descriptor. hy may be hx, and cy may be cx.
 *
 * Training is a forward call, backward data and then backward weights, with one reserve space. */
#ifndef MIOPEN_API_RNN_H
#define MIOPEN_API_RNN_H

#include <miopen/api/dropout.h>

typedef enum { miopenRNNRELU = 0, miopenRNNTANH = 1, miopenLSTM = 2, miopenGRU = 3 } miopenRNNMode_t;
typedef enum { miopenRNNlinear = 0, miopenRNNskip = 1 } miopenRNNInputMode_t;
typedef enum { miopenRNNunidirection = 0, miopenRNNbidirection = 1 } miopenRNNDirectionMode_t;
typedef enum { miopenRNNNoBias = 0, miopenRNNwithBias = 1 } miopenRNNBiasMode_t;
/* The algorithm makes no difference. */
typedef enum { miopenRNNdefault = 0, miopenRNNfundamental = 1, miopenRNNroundedDynamic = 2 } miopenRNNAlgo_t;
typedef enum { miopenRNNAlgoGEMM = 0 } miopenRNNGEMMalgoMode_t;
typedef enum { miopenRNNIONotPadded = 0, miopenRNNIOWithPadding = 1 } miopenRNNPaddingMode_t;
typedef enum { miopenRNNTraining = 0, miopenRNNInference = 1 } miopenRNNFWDMode_t;

typedef enum {
    miopenRNNDataUnknownLayout = 0,
    miopenRNNDataSeqMajorNotPadded = 1, /* step 0 of each sequence that has one, then step 1, ...; longest first */
    miopenRNNDataSeqMajorPadded = 2,    /* (steps, batch, width) */
    miopenRNNDataBatchMajorPadded = 3   /* (batch, steps, width) */
} miopenRNNBaseLayout_t;

typedef struct miopenRNNDescriptor *miopenRNNDescriptor_t;
typedef struct miopenSeqTensorDescriptor *miopenSeqTensorDescriptor_t;

/* ---- The network. Both setters turn padding off, and any of a getter's places may be NULL. ---- */

MIOPEN_EXPORT miopenStatus_t miopenCreateRNNDescriptor(miopenRNNDescriptor_t *rnnDesc);
MIOPEN_EXPORT miopenStatus_t miopenDestroyRNNDescriptor(miopenRNNDescriptor_t rnnDesc);
MIOPEN_EXPORT miopenStatus_t miopenSetRNNDescriptor(miopenRNNDescriptor_t rnnDesc, int hsize, int nlayers,
                                                    miopenRNNInputMode_t inMode, miopenRNNDirectionMode_t direction,
                                                    miopenRNNMode_t rnnMode, miopenRNNBiasMode_t biasMode,
                                                    miopenRNNAlgo_t algo, miopenDataType_t dataType);
/* `dropoutDesc` may be NULL. The network sees its later changes, and may outlive it. */
MIOPEN_EXPORT miopenStatus_t miopenSetRNNDescriptor_V2(miopenRNNDescriptor_t rnnDesc, int hsize, int nlayers,
                                                       miopenDropoutDescriptor_t dropoutDesc,
                                                       miopenRNNInputMode_t inMode, miopenRNNDirectionMode_t direction,
                                                       miopenRNNMode_t rnnMode, miopenRNNBiasMode_t biasMode,
                                                       miopenRNNAlgo_t algo, miopenDataType_t dataType);
MIOPEN_EXPORT miopenStatus_t miopenGetRNNDescriptor(miopenRNNDescriptor_t rnnDesc, miopenRNNMode_t *rnnMode,
                                                    miopenRNNAlgo_t *algoMode, miopenRNNInputMode_t *inputMode,
                                                    miopenRNNDirectionMode_t *dirMode, miopenRNNBiasMode_t *biasMode,
                                                    int *hiddenSize, int *layer);
/* Gives the dropout descriptor that was set, or NULL. */
MIOPEN_EXPORT miopenStatus_t miopenGetRNNDescriptor_V2(miopenRNNDescriptor_t rnnDesc, int *hiddenSize, int *layer,
                                                       miopenDropoutDescriptor_t *dropoutDesc,
                                                       miopenRNNInputMode_t *inputMode,
                                                       miopenRNNDirectionMode_t *dirMode, miopenRNNMode_t *rnnMode,
                                                       miopenRNNBiasMode_t *biasMode, miopenRNNAlgo_t *algoMode,
                                                       miopenDataType_t *dataType);
/* With padding, the calls that take a descriptor for each step give every step the rows of the first. The rows that a
 * step lacks are neither read nor written. */
MIOPEN_EXPORT miopenStatus_t miopenSetRNNPaddingMode(miopenRNNDescriptor_t rnnDesc, miopenRNNPaddingMode_t paddingMode);
MIOPEN_EXPORT miopenStatus_t miopenGetRNNPaddingMode(miopenRNNDescriptor_t rnnDesc,
                                                     miopenRNNPaddingMode_t *paddingMode);

/* ---- Weights. `layer` counts layer * directions + direction. An id is a gate's number for the input's matrix or bias,
 * and that plus the number of gates for the recurrent one. xDesc is (batch, width). Sizes are in bytes, and offsets in
 * elements. Without biases, the calls that get, set or locate one succeed and touch nothing. ---- */

MIOPEN_EXPORT miopenStatus_t miopenGetRNNParamsSize(miopenHandle_t handle, miopenRNNDescriptor_t rnnDesc,
                                                    miopenTensorDescriptor_t xDesc, size_t *numBytes,
                                                    miopenDataType_t dtype);
MIOPEN_EXPORT miopenStatus_t miopenGetRNNParamsDescriptor(miopenHandle_t handle, miopenRNNDescriptor_t rnnDesc,
                                                          miopenTensorDescriptor_t xDesc,
                                                          miopenTensorDescriptor_t wDesc, miopenDataType_t dtype);
MIOPEN_EXPORT miopenStatus_t miopenGetRNNLayerParamSize(miopenHandle_t handle, miopenRNNDescriptor_t rnnDesc, int layer,
                                                        miopenTensorDescriptor_t xDesc, int paramID, size_t *numBytes);
MIOPEN_EXPORT miopenStatus_t miopenGetRNNLayerBiasSize(miopenHandle_t handle, miopenRNNDescriptor_t rnnDesc, int layer,
                                                       int biasID, size_t *numBytes);
/* These four set the block's descriptor, then give its offset or copy it to device memory, unless that is NULL.
 */
MIOPEN_EXPORT miopenStatus_t miopenGetRNNLayerParamOffset(miopenRNNDescriptor_t rnnDesc, int layer,
                                                          miopenTensorDescriptor_t xDesc, int paramID,
                                                          miopenTensorDescriptor_t paramDesc, size_t *layerParamOffset);
MIOPEN_EXPORT miopenStatus_t miopenGetRNNLayerBiasOffset(miopenRNNDescriptor_t rnnDesc, int layer,
                                                         miopenTensorDescriptor_t xDesc, int biasID,
                                                         miopenTensorDescriptor_t biasDesc, size_t *layerBiasOffset);
MIOPEN_EXPORT miopenStatus_t miopenGetRNNLayerParam(miopenHandle_t handle, miopenRNNDescriptor_t rnnDesc, int layer,
                                                    miopenTensorDescriptor_t xDesc, miopenTensorDescriptor_t wDesc,
                                                    const void *w, int paramID, miopenTensorDescriptor_t paramDesc,
                                                    void *layerParam);
MIOPEN_EXPORT miopenStatus_t miopenGetRNNLayerBias(miopenHandle_t handle, miopenRNNDescriptor_t rnnDesc, int layer,
                                                   miopenTensorDescriptor_t xDesc, miopenTensorDescriptor_t wDesc,
                                                   const void *w, int biasID, miopenTensorDescriptor_t biasDesc,
                                                   void *layerBias);
MIOPEN_EXPORT miopenStatus_t miopenSetRNNLayerParam(miopenHandle_t handle, miopenRNNDescriptor_t rnnDesc, int layer,
                                                    miopenTensorDescriptor_t xDesc, miopenTensorDescriptor_t wDesc,
                                                    void *w, int paramID, miopenTensorDescriptor_t paramDesc,
                                                    const void *layerParam);
MIOPEN_EXPORT miopenStatus_t miopenSetRNNLayerBias(miopenHandle_t handle, miopenRNNDescriptor_t rnnDesc, int layer,
                                                   miopenTensorDescriptor_t xDesc, miopenTensorDescriptor_t wDesc,
                                                   void *w, int biasID, miopenTensorDescriptor_t biasDesc,
                                                   const void *layerBias);

/* ---- Calls with a descriptor of (batch, width) for each step. The batch never grows from step to step. ---- */

MIOPEN_EXPORT miopenStatus_t miopenGetRNNWorkspaceSize(miopenHandle_t handle, miopenRNNDescriptor_t rnnDesc,
                                                       int sequenceLen, const miopenTensorDescriptor_t *xDesc,
                                                       size_t *numBytes);
MIOPEN_EXPORT miopenStatus_t miopenGetRNNTrainingReserveSize(miopenHandle_t handle, miopenRNNDescriptor_t rnnDesc,
                                                             int sequenceLen, const miopenTensorDescriptor_t *xDesc,
                                                             size_t *numBytes);
MIOPEN_EXPORT miopenStatus_t miopenGetRNNInputTensorSize(miopenHandle_t handle, miopenRNNDescriptor_t rnnDesc,
                                                         int seqLen, miopenTensorDescriptor_t *xDesc, size_t *numBytes);
MIOPEN_EXPORT miopenStatus_t miopenGetRNNHiddenTensorSize(miopenHandle_t handle, miopenRNNDescriptor_t rnnDesc,
                                                          int seqLen, miopenTensorDescriptor_t *xDesc,
                                                          size_t *numBytes);
MIOPEN_EXPORT miopenStatus_t miopenRNNForwardInference(
    miopenHandle_t handle, miopenRNNDescriptor_t rnnDesc, int sequenceLen, const miopenTensorDescriptor_t *xDesc,
    const void *x, miopenTensorDescriptor_t hxDesc, const void *hx, miopenTensorDescriptor_t cxDesc, const void *cx,
    miopenTensorDescriptor_t wDesc, const void *w, const miopenTensorDescriptor_t *yDesc, void *y,
    miopenTensorDescriptor_t hyDesc, void *hy, miopenTensorDescriptor_t cyDesc, void *cy, void *workSpace,
    size_t workSpaceNumBytes);
MIOPEN_EXPORT miopenStatus_t miopenRNNForwardTraining(
    miopenHandle_t handle, miopenRNNDescriptor_t rnnDesc, int sequenceLen, const miopenTensorDescriptor_t *xDesc,
    const void *x, miopenTensorDescriptor_t hxDesc, const void *hx, miopenTensorDescriptor_t cxDesc, const void *cx,
    miopenTensorDescriptor_t wDesc, const void *w, const miopenTensorDescriptor_t *yDesc, void *y,
    miopenTensorDescriptor_t hyDesc, void *hy, miopenTensorDescriptor_t cyDesc, void *cy, void *workSpace,
    size_t workSpaceNumBytes, void *reserveSpace, size_t reserveSpaceNumBytes);
/* Reads neither y, hx, cx nor the biases. */
MIOPEN_EXPORT miopenStatus_t miopenRNNBackwardData(
    miopenHandle_t handle, miopenRNNDescriptor_t rnnDesc, int sequenceLen, const miopenTensorDescriptor_t *yDesc,
    const void *y, const miopenTensorDescriptor_t *dyDesc, const void *dy, miopenTensorDescriptor_t dhyDesc,
    const void *dhy, miopenTensorDescriptor_t dcyDesc, const void *dcy, miopenTensorDescriptor_t wDesc, const void *w,
    miopenTensorDescriptor_t hxDesc, const void *hx, miopenTensorDescriptor_t cxDesc, const void *cx,
    const miopenTensorDescriptor_t *dxDesc, void *dx, miopenTensorDescriptor_t dhxDesc, void *dhx,
    miopenTensorDescriptor_t dcxDesc, void *dcx, void *workSpace, size_t workSpaceNumBytes, void *reserveSpace,
    size_t reserveSpaceNumBytes);
/* Overwrites dw. Reads neither y nor hx. */
MIOPEN_EXPORT miopenStatus_t miopenRNNBackwardWeights(miopenHandle_t handle, miopenRNNDescriptor_t rnnDesc,
                                                      int sequenceLen, const miopenTensorDescriptor_t *xDesc,
                                                      const void *x, miopenTensorDescriptor_t hxDesc, const void *hx,
                                                      const miopenTensorDescriptor_t *yDesc, const void *y,
                                                      miopenTensorDescriptor_t dwDesc, void *dw, void *workSpace,
                                                      size_t workSpaceNumBytes, const void *reserveSpace,
                                                      size_t reserveSpaceNumBytes);

/* ---- Calls with one descriptor for all steps ---- */

MIOPEN_EXPORT miopenStatus_t miopenCreateSeqTensorDescriptor(miopenSeqTensorDescriptor_t *tensorDesc);
MIOPEN_EXPORT miopenStatus_t miopenDestroySeqTensorDescriptor(miopenSeqTensorDescriptor_t tensorDesc);
/* Copies a length for each sequence, and the element at `paddingMarker`, from the host. An output's padding is filled
 * with that element, or with 0 if it is NULL. */
MIOPEN_EXPORT miopenStatus_t miopenSetRNNDataSeqTensorDescriptor(miopenSeqTensorDescriptor_t seqTensorDesc,
                                                                 miopenDataType_t dataType,
                                                                 miopenRNNBaseLayout_t layout, int maxSequenceLen,
                                                                 int batchSize, int vectorSize,
                                                                 const int *sequenceLenArray, void *paddingMarker);
MIOPEN_EXPORT miopenStatus_t miopenGetRNNDataSeqTensorDescriptor(miopenSeqTensorDescriptor_t seqTensorDesc,
                                                                 miopenDataType_t *dataType,
                                                                 miopenRNNBaseLayout_t *layout, int *maxSequenceLen,
                                                                 int *batchSize, int *vectorSize,
                                                                 int sequenceLenArrayLimit, int *sequenceLenArray,
                                                                 void *paddingMarker);
/* Enough for any lengths up to the descriptor's greatest. Either place may be NULL. */
MIOPEN_EXPORT miopenStatus_t miopenGetRNNTempSpaceSizes(miopenHandle_t handle, miopenRNNDescriptor_t rnnDesc,
                                                        miopenSeqTensorDescriptor_t xDesc, miopenRNNFWDMode_t fwdMode,
                                                        size_t *workSpaceSize, size_t *reserveSpaceSize);
MIOPEN_EXPORT miopenStatus_t miopenRNNForward(miopenHandle_t handle, miopenRNNDescriptor_t rnnDesc,
                                              miopenRNNFWDMode_t fwdMode, miopenSeqTensorDescriptor_t xDesc,
                                              const void *x, miopenTensorDescriptor_t hDesc, const void *hx, void *hy,
                                              miopenTensorDescriptor_t cDesc, const void *cx, void *cy,
                                              miopenSeqTensorDescriptor_t yDesc, void *y, const void *w,
                                              size_t weightSpaceSize, void *workSpace, size_t workSpaceNumBytes,
                                              void *reserveSpace, size_t reserveSpaceNumBytes);
MIOPEN_EXPORT miopenStatus_t miopenRNNBackwardSeqData(miopenHandle_t handle, miopenRNNDescriptor_t rnnDesc,
                                                      miopenSeqTensorDescriptor_t yDesc, const void *y, const void *dy,
                                                      miopenTensorDescriptor_t hDesc, const void *hx, const void *dhy,
                                                      void *dhx, miopenTensorDescriptor_t cDesc, const void *cx,
                                                      const void *dcy, void *dcx, miopenSeqTensorDescriptor_t xDesc,
                                                      void *dx, const void *w, size_t weightSpaceSize, void *workSpace,
                                                      size_t workSpaceNumBytes, void *reserveSpace,
                                                      size_t reserveSpaceNumBytes);
MIOPEN_EXPORT miopenStatus_t miopenRNNBackwardWeightsSeqTensor(miopenHandle_t handle, miopenRNNDescriptor_t rnnDesc,
                                                               miopenSeqTensorDescriptor_t xDesc, const void *x,
                                                               miopenTensorDescriptor_t hDesc, const void *hx,
                                                               miopenSeqTensorDescriptor_t yDesc, const void *y,
                                                               void *dw, size_t weightSpaceSize, void *workSpace,
                                                               size_t workSpaceNumBytes, const void *reserveSpace,
                                                               size_t reserveSpaceNumBytes);

#endif
