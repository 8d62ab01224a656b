/* Sizing the flat weight buffer, and finding, reading and writing one gate's block of it. */
#include "rnn/rnn.h"

static int64_t gates_of(const network *n) { return n->cell == miopenLSTM ? 4 : n->cell == miopenGRU ? 3 : 1; }

static kiln_rnn with_input(const network *n, int64_t width) {
    kiln_rnn rnn = network_to_native(n);
    rnn.x = KILN_DENSE(native_type(n->type), 1, 1, width);
    return rnn;
}

static miopenStatus_t read_width(const network *n, miopenTensorDescriptor_t xDesc, int64_t *width) {
    int64_t lengths[2] = {0};
    TRY(read_lengths(n, xDesc, "xDesc", 2, lengths));
    *width = lengths[1];
    return miopenStatusSuccess;
}

/* ---- The whole buffer ---- */

miopenStatus_t rnn_weight_bytes(const network *n, int64_t width, uint32_t op, size_t *bytes) {
    kiln_rnn rnn = with_input(n, width);
    if (op == KILN_RNN_BACKWARD_DATA) rnn.bias = 0; /* PyTorch claims biases in that call even if it has none */
    kiln_rnn_sizes sizes = {.size = sizeof sizes};
    TRY(from_kiln(kiln_rnn_size(&rnn, &sizes)));
    *bytes = sizes.weight_elements * (size_t)element_bytes(n->type);
    return miopenStatusSuccess;
}

miopenStatus_t miopenGetRNNParamsSize(miopenHandle_t handle, miopenRNNDescriptor_t rnnDesc,
                                      miopenTensorDescriptor_t xDesc, size_t *numBytes, miopenDataType_t dtype) {
    OPEN(context, h, handle);
    OPEN(network, n, rnnDesc);
    REQUIRE(numBytes);
    if (dtype != n->type) return bad_parameter("dtype is %d, but the RNN's type is %d", (int)dtype, (int)n->type);
    int64_t width;
    TRY(read_width(n, xDesc, &width));
    return rnn_weight_bytes(n, width, KILN_RNN_FORWARD, numBytes);
}

miopenStatus_t miopenGetRNNParamsDescriptor(miopenHandle_t handle, miopenRNNDescriptor_t rnnDesc,
                                            miopenTensorDescriptor_t xDesc, miopenTensorDescriptor_t wDesc,
                                            miopenDataType_t dtype) {
    size_t bytes;
    TRY(miopenGetRNNParamsSize(handle, rnnDesc, xDesc, &bytes, dtype));
    OPEN(network, n, rnnDesc);
    size_t columns = (size_t)(directions_of(n) * gates_of(n) * n->hidden);
    return miopenSetTensorDescriptorV2(wDesc, dtype, 2,
                                       (size_t[]){bytes / (size_t)element_bytes(dtype) / columns, columns}, NULL);
}

/* ---- One block ---- */

typedef enum { BIAS = 1, MATRIX = 2 } block_rank;

typedef struct {
    const network *n;
    int64_t offset;    /* in elements; -1 if the network lacks it */
    int64_t length[2]; /* a bias has one column */
} block;

static size_t bytes_of(block b) { return (size_t)(b.length[0] * b.length[1] * element_bytes(b.n->type)); }

static miopenStatus_t check_numbers(const network *n, int layer, int id, block_rank rank) {
    TRY(check_range(layer, 0, n->layers * directions_of(n) - 1, "layer"));
    return check_range(id, 0, 2 * gates_of(n) - 1, rank == BIAS ? "biasID" : "paramID");
}

static miopenStatus_t locate(miopenRNNDescriptor_t rnnDesc, miopenTensorDescriptor_t xDesc, int layer, int id,
                             block_rank rank, block *b) {
    OPEN(network, n, rnnDesc);
    int64_t width;
    TRY(check_numbers(n, layer, id, rank));
    TRY(read_width(n, xDesc, &width));
    kiln_rnn rnn = with_input(n, width);
    kiln_rnn_offsets at;
    TRY(from_kiln(kiln_rnn_locate(&rnn, layer, &at)));
    bool recurrent = id >= gates_of(n);
    if (layer >= directions_of(n)) width = directions_of(n) * n->hidden;
    if (rank == BIAS) *b = (block){n, recurrent ? at.recurrent_bias : at.input_bias, {n->hidden, 1}};
    else *b = (block){n, recurrent ? at.recurrent : at.input, {n->hidden, recurrent ? n->hidden : width}};
    if (b->offset >= 0) b->offset += id % gates_of(n) * b->length[0] * b->length[1];
    return miopenStatusSuccess;
}

/* What a call gives for a block that the network lacks. */
static miopenStatus_t absent(block_rank rank) {
    return rank == BIAS ? miopenStatusSuccess
                        : bad_parameter("with miopenRNNskip the first layer has no input matrices");
}

static miopenStatus_t describe(block b, block_rank rank, miopenTensorDescriptor_t descriptor) {
    return miopenSetTensorDescriptorV2(descriptor, b.n->type, (int)rank,
                                       (size_t[]){(size_t)b.length[0], (size_t)b.length[1]}, NULL);
}

miopenStatus_t miopenGetRNNLayerParamSize(miopenHandle_t handle, miopenRNNDescriptor_t rnnDesc, int layer,
                                          miopenTensorDescriptor_t xDesc, int paramID, size_t *numBytes) {
    OPEN(context, h, handle);
    REQUIRE(numBytes);
    block b;
    TRY(locate(rnnDesc, xDesc, layer, paramID, MATRIX, &b));
    *numBytes = b.offset < 0 ? 0 : bytes_of(b);
    return miopenStatusSuccess;
}

miopenStatus_t miopenGetRNNLayerBiasSize(miopenHandle_t handle, miopenRNNDescriptor_t rnnDesc, int layer, int biasID,
                                         size_t *numBytes) {
    OPEN(context, h, handle);
    OPEN(network, n, rnnDesc);
    REQUIRE(numBytes);
    TRY(check_numbers(n, layer, biasID, BIAS));
    *numBytes = (size_t)(n->hidden * element_bytes(n->type));
    return miopenStatusSuccess;
}

/* Which block a call means, and the descriptor that it brings for it. */
typedef struct {
    miopenRNNDescriptor_t rnn;
    miopenTensorDescriptor_t x;
    int layer, id;
    block_rank rank;
    miopenTensorDescriptor_t descriptor;
} request;

static miopenStatus_t get_offset(request r, size_t *offset) {
    block b;
    TRY(locate(r.rnn, r.x, r.layer, r.id, r.rank, &b));
    if (b.offset < 0) return absent(r.rank);
    TRY(describe(b, r.rank, r.descriptor));
    if (offset) *offset = (size_t)b.offset;
    return miopenStatusSuccess;
}

static miopenStatus_t get_block(miopenHandle_t handle, request r, const char *w, void *to) {
    OPEN(context, h, handle);
    block b;
    TRY(locate(r.rnn, r.x, r.layer, r.id, r.rank, &b));
    if (b.offset < 0) return absent(r.rank);
    if (!to) return describe(b, r.rank, r.descriptor);
    REQUIRE(w);
    TRY(describe(b, r.rank, r.descriptor));
    return from_kiln(kiln_copy(h->device, to, w + b.offset * element_bytes(b.n->type), bytes_of(b), h->stream));
}

static miopenStatus_t set_block(miopenHandle_t handle, request r, char *w, const void *from) {
    OPEN(context, h, handle);
    block b;
    TRY(locate(r.rnn, r.x, r.layer, r.id, r.rank, &b));
    if (b.offset < 0) return absent(r.rank);
    TRY(check_lengths(b.n, r.descriptor, r.rank == BIAS ? "biasDesc" : "paramDesc", (int)r.rank, b.length));
    REQUIRE(w);
    if (!from) return bad_parameter("%s is NULL", r.rank == BIAS ? "layerBias" : "layerParam");
    return from_kiln(kiln_copy(h->device, w + b.offset * element_bytes(b.n->type), from, bytes_of(b), h->stream));
}

miopenStatus_t miopenGetRNNLayerParamOffset(miopenRNNDescriptor_t rnnDesc, int layer, miopenTensorDescriptor_t xDesc,
                                            int paramID, miopenTensorDescriptor_t paramDesc, size_t *layerParamOffset) {
    return get_offset((request){rnnDesc, xDesc, layer, paramID, MATRIX, paramDesc}, layerParamOffset);
}

miopenStatus_t miopenGetRNNLayerBiasOffset(miopenRNNDescriptor_t rnnDesc, int layer, miopenTensorDescriptor_t xDesc,
                                           int biasID, miopenTensorDescriptor_t biasDesc, size_t *layerBiasOffset) {
    return get_offset((request){rnnDesc, xDesc, layer, biasID, BIAS, biasDesc}, layerBiasOffset);
}

miopenStatus_t miopenGetRNNLayerParam(miopenHandle_t handle, miopenRNNDescriptor_t rnnDesc, int layer,
                                      miopenTensorDescriptor_t xDesc, miopenTensorDescriptor_t wDesc, const void *w,
                                      int paramID, miopenTensorDescriptor_t paramDesc, void *layerParam) {
    UNREAD(tensor, wDesc);
    return get_block(handle, (request){rnnDesc, xDesc, layer, paramID, MATRIX, paramDesc}, w, layerParam);
}

miopenStatus_t miopenGetRNNLayerBias(miopenHandle_t handle, miopenRNNDescriptor_t rnnDesc, int layer,
                                     miopenTensorDescriptor_t xDesc, miopenTensorDescriptor_t wDesc, const void *w,
                                     int biasID, miopenTensorDescriptor_t biasDesc, void *layerBias) {
    UNREAD(tensor, wDesc);
    return get_block(handle, (request){rnnDesc, xDesc, layer, biasID, BIAS, biasDesc}, w, layerBias);
}

miopenStatus_t miopenSetRNNLayerParam(miopenHandle_t handle, miopenRNNDescriptor_t rnnDesc, int layer,
                                      miopenTensorDescriptor_t xDesc, miopenTensorDescriptor_t wDesc, void *w,
                                      int paramID, miopenTensorDescriptor_t paramDesc, const void *layerParam) {
    UNREAD(tensor, wDesc);
    return set_block(handle, (request){rnnDesc, xDesc, layer, paramID, MATRIX, paramDesc}, w, layerParam);
}

miopenStatus_t miopenSetRNNLayerBias(miopenHandle_t handle, miopenRNNDescriptor_t rnnDesc, int layer,
                                     miopenTensorDescriptor_t xDesc, miopenTensorDescriptor_t wDesc, void *w,
                                     int biasID, miopenTensorDescriptor_t biasDesc, const void *layerBias) {
    UNREAD(tensor, wDesc);
    return set_block(handle, (request){rnnDesc, xDesc, layer, biasID, BIAS, biasDesc}, w, layerBias);
}
