/* What stands behind a miopenRNNDescriptor_t, and what the two styles of call share. */
#pragma once

#include "dropout.h"
#include "tensor.h"

typedef struct {
    int hidden, layers;
    miopenRNNMode_t cell;
    miopenRNNInputMode_t input;
    miopenRNNDirectionMode_t direction;
    miopenRNNBiasMode_t bias;
    miopenRNNAlgo_t algorithm;
    miopenRNNPaddingMode_t padding;
    miopenDataType_t type;
    miopenDropoutDescriptor_t dropout_descriptor; /* only to hand back: it may have been destroyed */
    dropout_settings *dropout;                    /* may be NULL */
} network;

extern const object_kind network_kind;

static inline int64_t directions_of(const network *n) { return n->direction == miopenRNNbidirection ? 2 : 1; }
static inline int64_t element_bytes(miopenDataType_t type) { return type == miopenFloat ? 4 : 2; }

/* ---- descriptor.c ---- */

miopenStatus_t check_network_type(miopenDataType_t type);
kiln_type native_type(miopenDataType_t type);
/* Without the op, the tensors and the dropout. */
kiln_rnn network_to_native(const network *n);
/* Writes `rank` lengths of a dense tensor of the network's type, whose further axes have length 1. */
miopenStatus_t read_lengths(const network *n, miopenTensorDescriptor_t descriptor, const char *name, int rank,
                            int64_t *lengths);
/* The same for lengths that are known. */
miopenStatus_t check_lengths(const network *n, miopenTensorDescriptor_t descriptor, const char *name, int rank,
                             const int64_t *wanted);

/* ---- passes.c ---- */

/* x or dx, however it was described. */
typedef struct {
    miopenRNNBaseLayout_t layout;
    int64_t steps, batch, width;
    int64_t rows; /* the sum of the lengths */
    int32_t *lengths;
    bool keeps_padding;
} sequences;

/* A call, apart from its sequences. */
typedef struct {
    uint32_t op;
    kiln_rnn_args args;
    miopenTensorDescriptor_t hx, cx, hy, cy; /* in a backward pass, those of the gradients */
    size_t weight_bytes;                     /* what the caller says that w or dw has */
} rnn_call;

miopenStatus_t rnn_run(context *h, const network *n, const sequences *s, rnn_call *call);
/* The bytes of the flat weight buffer that a pass reads or writes. */
miopenStatus_t rnn_weight_bytes(const network *n, int64_t width, uint32_t op, size_t *bytes);
miopenStatus_t rnn_reserve_bytes(const network *n, const sequences *s, size_t *bytes);
/* Enough for each pass from KILN_RNN_FORWARD to `last_op`. */
miopenStatus_t rnn_workspace_bytes(context *h, const network *n, const sequences *s, uint32_t last_op, size_t *bytes);
