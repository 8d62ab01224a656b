/* The network's descriptor, and checking tensors against it. */
#include "rnn/rnn.h"

#include <inttypes.h>

static void release_network(void *object) { dropout_release(((network *)object)->dropout); }

const object_kind network_kind = {"an RNN descriptor", sizeof(network), release_network};

miopenStatus_t miopenCreateRNNDescriptor(miopenRNNDescriptor_t *rnnDesc) {
    return object_create(&network_kind, &(network){.layers = 1, .cell = miopenRNNTANH, .type = miopenFloat}, rnnDesc);
}

miopenStatus_t miopenDestroyRNNDescriptor(miopenRNNDescriptor_t rnnDesc) {
    return object_destroy(&network_kind, rnnDesc);
}

miopenStatus_t check_network_type(miopenDataType_t type) {
    if (type == miopenFloat || type == miopenHalf || type == miopenBFloat16) return miopenStatusSuccess;
    return bad_parameter("dataType is %d, but an RNN takes float, half or bfloat16", (int)type);
}

kiln_type native_type(miopenDataType_t type) {
    return type == miopenFloat ? KILN_F32 : type == miopenHalf ? KILN_F16 : KILN_BF16;
}

miopenStatus_t miopenSetRNNDescriptor_V2(miopenRNNDescriptor_t rnnDesc, int hsize, int nlayers,
                                         miopenDropoutDescriptor_t dropoutDesc, miopenRNNInputMode_t inMode,
                                         miopenRNNDirectionMode_t direction, miopenRNNMode_t rnnMode,
                                         miopenRNNBiasMode_t biasMode, miopenRNNAlgo_t algo,
                                         miopenDataType_t dataType) {
    OPEN(network, n, rnnDesc);
    TRY(check_range(hsize, 1, INT32_MAX, "hsize"));
    TRY(check_range(nlayers, 1, INT32_MAX, "nlayers"));
    TRY(check_range(inMode, 0, miopenRNNskip, "inMode"));
    TRY(check_range(direction, 0, miopenRNNbidirection, "direction"));
    TRY(check_range(rnnMode, 0, miopenGRU, "rnnMode"));
    TRY(check_range(biasMode, 0, miopenRNNwithBias, "biasMode"));
    TRY(check_range(algo, 0, miopenRNNroundedDynamic, "algo"));
    TRY(check_network_type(dataType));
    dropout_settings *dropout = NULL;
    if (dropoutDesc) TRY(dropout_find(dropoutDesc, &dropout));
    dropout_retain(dropout);
    dropout_release(n->dropout);
    *n = (network){hsize,    nlayers,     rnnMode, inMode, direction, biasMode, algo, miopenRNNIONotPadded,
                   dataType, dropoutDesc, dropout};
    return miopenStatusSuccess;
}

miopenStatus_t miopenSetRNNDescriptor(miopenRNNDescriptor_t rnnDesc, int hsize, int nlayers,
                                      miopenRNNInputMode_t inMode, miopenRNNDirectionMode_t direction,
                                      miopenRNNMode_t rnnMode, miopenRNNBiasMode_t biasMode, miopenRNNAlgo_t algo,
                                      miopenDataType_t dataType) {
    return miopenSetRNNDescriptor_V2(rnnDesc, hsize, nlayers, NULL, inMode, direction, rnnMode, biasMode, algo,
                                     dataType);
}

miopenStatus_t miopenGetRNNDescriptor_V2(miopenRNNDescriptor_t rnnDesc, int *hiddenSize, int *layer,
                                         miopenDropoutDescriptor_t *dropoutDesc, miopenRNNInputMode_t *inputMode,
                                         miopenRNNDirectionMode_t *dirMode, miopenRNNMode_t *rnnMode,
                                         miopenRNNBiasMode_t *biasMode, miopenRNNAlgo_t *algoMode,
                                         miopenDataType_t *dataType) {
    OPEN(network, n, rnnDesc);
    if (hiddenSize) *hiddenSize = n->hidden;
    if (layer) *layer = n->layers;
    if (dropoutDesc) *dropoutDesc = n->dropout_descriptor;
    if (inputMode) *inputMode = n->input;
    if (dirMode) *dirMode = n->direction;
    if (rnnMode) *rnnMode = n->cell;
    if (biasMode) *biasMode = n->bias;
    if (algoMode) *algoMode = n->algorithm;
    if (dataType) *dataType = n->type;
    return miopenStatusSuccess;
}

miopenStatus_t miopenGetRNNDescriptor(miopenRNNDescriptor_t rnnDesc, miopenRNNMode_t *rnnMode,
                                      miopenRNNAlgo_t *algoMode, miopenRNNInputMode_t *inputMode,
                                      miopenRNNDirectionMode_t *dirMode, miopenRNNBiasMode_t *biasMode, int *hiddenSize,
                                      int *layer) {
    return miopenGetRNNDescriptor_V2(rnnDesc, hiddenSize, layer, NULL, inputMode, dirMode, rnnMode, biasMode, algoMode,
                                     NULL);
}

miopenStatus_t miopenSetRNNPaddingMode(miopenRNNDescriptor_t rnnDesc, miopenRNNPaddingMode_t paddingMode) {
    OPEN(network, n, rnnDesc);
    TRY(check_range(paddingMode, 0, miopenRNNIOWithPadding, "paddingMode"));
    n->padding = paddingMode;
    return miopenStatusSuccess;
}

miopenStatus_t miopenGetRNNPaddingMode(miopenRNNDescriptor_t rnnDesc, miopenRNNPaddingMode_t *paddingMode) {
    OPEN(network, n, rnnDesc);
    if (paddingMode) *paddingMode = n->padding;
    return miopenStatusSuccess;
}

kiln_rnn network_to_native(const network *n) {
    static const kiln_rnn_cell cells[] = {[miopenRNNRELU] = KILN_RNN_RELU,
                                          [miopenRNNTANH] = KILN_RNN_TANH,
                                          [miopenLSTM] = KILN_RNN_LSTM,
                                          [miopenGRU] = KILN_RNN_GRU};
    return (kiln_rnn){.size = sizeof(kiln_rnn),
                      .cell = cells[n->cell],
                      .gate_order = KILN_RNN_MIOPEN_ORDER,
                      .layers = (uint32_t)n->layers,
                      .directions = (uint32_t)directions_of(n),
                      .bias = n->bias == miopenRNNwithBias,
                      .skip_input = n->input == miopenRNNskip,
                      .hidden = n->hidden};
}

miopenStatus_t read_lengths(const network *n, miopenTensorDescriptor_t descriptor, const char *name, int rank,
                            int64_t *lengths) {
    kiln_tensor t;
    TRY(descriptor_to_native(descriptor, name, &t));
    if (t.type != native_type(n->type))
        return bad_parameter("%s is %s, but the RNN is %s", name, kiln_type_name(t.type),
                             kiln_type_name(native_type(n->type)));
    if ((int)t.rank < rank) return bad_parameter("%s has %u axes, but needs %d", name, t.rank, rank);
    for (int64_t axis = t.rank - 1, dense = 1; axis >= 0; dense *= t.shape[axis--]) {
        if (axis < rank) lengths[axis] = t.shape[axis];
        else if (t.shape[axis] > 1)
            return bad_parameter("axis %" PRId64 " of %s has length %" PRId64 ", but only the first %d may exceed 1",
                                 axis, name, t.shape[axis], rank);
        if (t.shape[axis] > 1 && t.stride[axis] != dense)
            return bad_parameter("axis %" PRId64 " of %s has stride %" PRId64
                                 ", but an RNN's tensors are dense, which is %" PRId64,
                                 axis, name, t.stride[axis], dense);
    }
    return miopenStatusSuccess;
}

miopenStatus_t check_lengths(const network *n, miopenTensorDescriptor_t descriptor, const char *name, int rank,
                             const int64_t *wanted) {
    int64_t found[KILN_MAX_RANK] = {0};
    TRY(read_lengths(n, descriptor, name, rank, found));
    for (int axis = 0; axis < rank; axis++)
        if (found[axis] != wanted[axis])
            return bad_parameter("axis %d of %s has length %" PRId64 ", but must have %" PRId64, axis, name,
                                 found[axis], wanted[axis]);
    return miopenStatusSuccess;
}
