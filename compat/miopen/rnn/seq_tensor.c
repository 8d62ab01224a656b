/* The descriptor of a batch of sequences, and the calls that take one. */
#include "rnn/rnn.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    sequences s; /* it owns the lengths, which are NULL until it is set */
    miopenDataType_t type;
    bool has_marker;
    uint32_t marker; /* the bits of one element */
} seq_tensor;

static void release_seq_tensor(void *object) { free(((seq_tensor *)object)->s.lengths); }

static const object_kind seq_tensor_kind = {"a sequence tensor descriptor", sizeof(seq_tensor), release_seq_tensor};

miopenStatus_t miopenCreateSeqTensorDescriptor(miopenSeqTensorDescriptor_t *tensorDesc) {
    return object_create(&seq_tensor_kind, &(seq_tensor){.type = miopenFloat}, tensorDesc);
}

miopenStatus_t miopenDestroySeqTensorDescriptor(miopenSeqTensorDescriptor_t tensorDesc) {
    return object_destroy(&seq_tensor_kind, tensorDesc);
}

static miopenStatus_t count_rows(const int *lengths, sequences *s) {
    for (int b = 0; b < s->batch; s->rows += lengths[b++]) {
        if (lengths[b] < 0 || lengths[b] > s->steps)
            return bad_parameter("sequenceLenArray[%d] is %d, outside 0 to %" PRId64, b, lengths[b], s->steps);
        if (s->layout == miopenRNNDataSeqMajorNotPadded && b && lengths[b] > lengths[b - 1])
            return bad_parameter(
                "sequenceLenArray[%d] is %d and follows %d, but without padding the longest come first", b, lengths[b],
                lengths[b - 1]);
    }
    return miopenStatusSuccess;
}

miopenStatus_t miopenSetRNNDataSeqTensorDescriptor(miopenSeqTensorDescriptor_t seqTensorDesc, miopenDataType_t dataType,
                                                   miopenRNNBaseLayout_t layout, int maxSequenceLen, int batchSize,
                                                   int vectorSize, const int *sequenceLenArray, void *paddingMarker) {
    OPEN(seq_tensor, t, seqTensorDesc);
    TRY(check_network_type(dataType));
    TRY(check_range(layout, miopenRNNDataSeqMajorNotPadded, miopenRNNDataBatchMajorPadded, "layout"));
    TRY(check_range(maxSequenceLen, 1, INT32_MAX, "maxSequenceLen"));
    TRY(check_range(batchSize, 1, INT32_MAX, "batchSize"));
    TRY(check_range(vectorSize, 1, INT32_MAX, "vectorSize"));
    REQUIRE(sequenceLenArray);
    seq_tensor made = {{layout, maxSequenceLen, batchSize, vectorSize}, dataType, paddingMarker != NULL};
    TRY(count_rows(sequenceLenArray, &made.s));
    if (paddingMarker) memcpy(&made.marker, paddingMarker, (size_t)element_bytes(dataType));
    made.s.lengths = malloc((size_t)batchSize * sizeof(int32_t));
    if (!made.s.lengths) return failure(miopenStatusUnknownError, "out of host memory for %d lengths", batchSize);
    memcpy(made.s.lengths, sequenceLenArray, (size_t)batchSize * sizeof(int32_t));
    release_seq_tensor(t);
    *t = made;
    return miopenStatusSuccess;
}

miopenStatus_t miopenGetRNNDataSeqTensorDescriptor(miopenSeqTensorDescriptor_t seqTensorDesc,
                                                   miopenDataType_t *dataType, miopenRNNBaseLayout_t *layout,
                                                   int *maxSequenceLen, int *batchSize, int *vectorSize,
                                                   int sequenceLenArrayLimit, int *sequenceLenArray,
                                                   void *paddingMarker) {
    OPEN(seq_tensor, t, seqTensorDesc);
    if (sequenceLenArray) TRY(check_range(sequenceLenArrayLimit, 0, INT32_MAX, "sequenceLenArrayLimit"));
    if (dataType) *dataType = t->type;
    if (layout) *layout = t->s.layout;
    if (maxSequenceLen) *maxSequenceLen = (int)t->s.steps;
    if (batchSize) *batchSize = (int)t->s.batch;
    if (vectorSize) *vectorSize = (int)t->s.width;
    for (int b = 0; sequenceLenArray && b < sequenceLenArrayLimit && b < t->s.batch; b++)
        sequenceLenArray[b] = t->s.lengths[b];
    if (paddingMarker && t->has_marker) memcpy(paddingMarker, &t->marker, (size_t)element_bytes(t->type));
    return miopenStatusSuccess;
}

static double marker_value(const seq_tensor *t) {
    if (t->type == miopenHalf) {
        int exponent = (int)(t->marker >> 10 & 31), fraction = (int)(t->marker & 1023);
        double size = exponent == 31 ? (fraction ? NAN : INFINITY)
                      : exponent     ? (fraction + 1024) * 0x1p-25 * (1 << exponent)
                                     : fraction * 0x1p-24;
        return t->marker >> 15 ? -size : size;
    }
    uint32_t bits = t->type == miopenFloat ? t->marker : t->marker << 16;
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* ---- Calls ---- */

static miopenStatus_t check_set(const network *n, const seq_tensor *t, const char *name) {
    if (!t->s.lengths) return bad_parameter("%s has not been set", name);
    if (t->type == n->type) return miopenStatusSuccess;
    return bad_parameter("%s has type %d, but the RNN has type %d", name, (int)t->type, (int)n->type);
}

static miopenStatus_t check_same(int64_t found, int64_t wanted, const char *what) {
    if (found == wanted) return miopenStatusSuccess;
    return bad_parameter("yDesc has %s %" PRId64 ", but xDesc and the RNN make it %" PRId64, what, found, wanted);
}

static miopenStatus_t check_output(const network *n, const sequences *x, const sequences *y) {
    TRY(check_same(y->layout, x->layout, "layout"));
    TRY(check_same(y->steps, x->steps, "maxSequenceLen"));
    TRY(check_same(y->batch, x->batch, "batchSize"));
    TRY(check_same(y->width, directions_of(n) * n->hidden, "vectorSize"));
    for (int64_t b = 0; b < x->batch; b++) TRY(check_same(y->lengths[b], x->lengths[b], "a length of"));
    return miopenStatusSuccess;
}

miopenStatus_t miopenGetRNNTempSpaceSizes(miopenHandle_t handle, miopenRNNDescriptor_t rnnDesc,
                                          miopenSeqTensorDescriptor_t xDesc, miopenRNNFWDMode_t fwdMode,
                                          size_t *workSpaceSize, size_t *reserveSpaceSize) {
    OPEN(context, h, handle);
    OPEN(network, n, rnnDesc);
    OPEN(seq_tensor, x, xDesc);
    TRY(check_set(n, x, "xDesc"));
    TRY(check_range(fwdMode, 0, miopenRNNInference, "fwdMode"));
    sequences longest = x->s;
    longest.rows = longest.steps * longest.batch;
    size_t workspace, reserve = 0;
    bool trains = fwdMode == miopenRNNTraining;
    TRY(rnn_workspace_bytes(h, n, &longest, trains ? KILN_RNN_BACKWARD_WEIGHTS : KILN_RNN_FORWARD, &workspace));
    if (trains) TRY(rnn_reserve_bytes(n, &longest, &reserve));
    if (workSpaceSize) *workSpaceSize = workspace;
    if (reserveSpaceSize) *reserveSpaceSize = reserve;
    return miopenStatusSuccess;
}

static miopenStatus_t run_sequences(miopenHandle_t handle, miopenRNNDescriptor_t rnnDesc,
                                    miopenSeqTensorDescriptor_t xDesc, miopenSeqTensorDescriptor_t yDesc,
                                    rnn_call *call) {
    OPEN(context, h, handle);
    OPEN(network, n, rnnDesc);
    OPEN(seq_tensor, x, xDesc);
    TRY(check_set(n, x, "xDesc"));
    if (call->op != KILN_RNN_BACKWARD_WEIGHTS) {
        OPEN(seq_tensor, y, yDesc);
        TRY(check_set(n, y, "yDesc"));
        TRY(check_output(n, &x->s, &y->s));
        call->args.padding = marker_value(call->op == KILN_RNN_BACKWARD_DATA ? x : y);
    }
    return rnn_run(h, n, &x->s, call);
}

miopenStatus_t miopenRNNForward(miopenHandle_t handle, miopenRNNDescriptor_t rnnDesc, miopenRNNFWDMode_t fwdMode,
                                miopenSeqTensorDescriptor_t xDesc, const void *x, miopenTensorDescriptor_t hDesc,
                                const void *hx, void *hy, miopenTensorDescriptor_t cDesc, const void *cx, void *cy,
                                miopenSeqTensorDescriptor_t yDesc, void *y, const void *w, size_t weightSpaceSize,
                                void *workSpace, size_t workSpaceNumBytes, void *reserveSpace,
                                size_t reserveSpaceNumBytes) {
    TRY(check_range(fwdMode, 0, miopenRNNInference, "fwdMode"));
    uint32_t op = fwdMode == miopenRNNTraining ? KILN_RNN_FORWARD_TRAINING : KILN_RNN_FORWARD;
    kiln_rnn_args args = {0,        workSpace, workSpaceNumBytes, reserveSpace, reserveSpaceNumBytes,
                          .w = w,   .x = x,    .hx = hx,          .cx = cx,     .y = y,
                          .hy = hy, .cy = cy};
    return run_sequences(handle, rnnDesc, xDesc, yDesc,
                         &(rnn_call){op, args, hDesc, cDesc, hDesc, cDesc, weightSpaceSize});
}

miopenStatus_t miopenRNNBackwardSeqData(miopenHandle_t handle, miopenRNNDescriptor_t rnnDesc,
                                        miopenSeqTensorDescriptor_t yDesc, const void *y, const void *dy,
                                        miopenTensorDescriptor_t hDesc, const void *hx, const void *dhy, void *dhx,
                                        miopenTensorDescriptor_t cDesc, const void *cx, const void *dcy, void *dcx,
                                        miopenSeqTensorDescriptor_t xDesc, void *dx, const void *w,
                                        size_t weightSpaceSize, void *workSpace, size_t workSpaceNumBytes,
                                        void *reserveSpace, size_t reserveSpaceNumBytes) {
    (void)y, (void)hx, (void)cx;
    kiln_rnn_args args = {0,        workSpace,  workSpaceNumBytes, reserveSpace, reserveSpaceNumBytes, .w = w,
                          .dy = dy, .dhy = dhy, .dcy = dcy,        .dx = dx,     .dhx = dhx,           .dcx = dcx};
    return run_sequences(handle, rnnDesc, xDesc, yDesc,
                         &(rnn_call){KILN_RNN_BACKWARD_DATA, args, hDesc, cDesc, hDesc, cDesc, weightSpaceSize});
}

miopenStatus_t miopenRNNBackwardWeightsSeqTensor(miopenHandle_t handle, miopenRNNDescriptor_t rnnDesc,
                                                 miopenSeqTensorDescriptor_t xDesc, const void *x,
                                                 miopenTensorDescriptor_t hDesc, const void *hx,
                                                 miopenSeqTensorDescriptor_t yDesc, const void *y, void *dw,
                                                 size_t weightSpaceSize, void *workSpace, size_t workSpaceNumBytes,
                                                 const void *reserveSpace, size_t reserveSpaceNumBytes) {
    (void)hx, (void)y;
    UNREAD(tensor, hDesc);
    UNREAD(seq_tensor, yDesc);
    kiln_rnn_args args = {0,      workSpace, workSpaceNumBytes, (void *)reserveSpace, reserveSpaceNumBytes,
                          .x = x, .dw = dw};
    return run_sequences(handle, rnnDesc, xDesc, yDesc,
                         &(rnn_call){KILN_RNN_BACKWARD_WEIGHTS, args, .weight_bytes = weightSpaceSize});
}
